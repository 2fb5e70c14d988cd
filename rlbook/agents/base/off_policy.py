"""What the agents that learn from replayed transitions share: storing them, and drawing them."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import torch
from gymnasium.spaces import Box
from torch import Tensor

from rlbook.agents.base.adam_options import AdamOptions
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.defaults import unless
from rlbook.batch import Batch
from rlbook.envs import Env, Spaces
from rlbook.envs.goals import ACHIEVED, DESIRED, Goals, require_goals
from rlbook.history import Metrics
from rlbook.nets import Critics, TorsoMLP
from rlbook.nets.mlp import Activation
from rlbook.nets.torsos import TorsoChoice
from rlbook.normalizers import RewardSize
from rlbook.replay import PrioritizedReplay, Replay, Transitions
from rlbook.replay.hindsight import Hindsight
from rlbook.rewards.registry import StreamChoices
from rlbook.rewards.relabel import Relabeller
from rlbook.rules import Count, CountOrZero, Fraction, Positive, Widths
from rlbook.runner import Runner
from rlbook.schedules import Linear, Scheduled
from rlbook.trees import Tree, tree_map


def several_steps(usual: int) -> Any:
    """A default for `n_step`. Rewards that are worked out as a sample is drawn need one step."""
    return unless(("rewards", "hindsight"), 1, usual)


@dataclass(kw_only=True, frozen=True)
class OffPolicyOptions(AdamOptions):
    """What the agents take that replay single transitions."""

    horizon: int = 1
    gradient_steps: Annotated[int | None, Count] = None
    """Gradient steps in an update. None leaves that to `gradient_period`."""
    gradient_period: Annotated[int, Count] = 1
    """New transitions for each gradient step, unless `gradient_steps` is given."""
    batch_size: Annotated[int, Count] = 128
    """Transitions in a sample."""
    warmup: Annotated[int, CountOrZero] = 1000
    """Transitions in the replay before learning starts. Until then, actions are uniform."""
    capacity: Annotated[int, Count] = 1_000_000
    """Transitions kept. Memory is taken as they come."""
    hidden: Annotated[tuple[int, ...], Widths] = (64, 64)
    """The widths of the dense layers."""
    activation: Activation = "relu"
    """In the dense layers: "tanh", "relu" or "silu"."""
    layer_norm: bool = False
    """Standardise the units of each of the critics' dense layers, which keeps Q from diverging."""
    torso: TorsoChoice = None
    """The layers that read images, by name or as a function of the spaces. None chooses."""
    lr: Annotated[Scheduled, Positive] = 1e-3
    """Adam's learning rate."""
    gamma: Annotated[float, Fraction] = 0.99
    """γ: the discount."""
    n_step: Annotated[int, Count] = 1
    """Rewards in a target before it bootstraps. They are not corrected for old policies."""
    prioritized: bool = False
    """Replay a transition more often the larger its TD error was."""
    priority_exponent: Annotated[float, Fraction] = 0.6
    """Prioritised replay's α: 0 is uniform."""
    importance_exponent: Annotated[Scheduled, Fraction] = Linear(0.4, 1.0, 100_000)
    """Prioritised replay's β: 1 makes up fully for how a sample was drawn."""
    hindsight: Annotated[int, CountOrZero] = 0
    """Relabelled goals for each real one, in an env with goals and a method `compute_reward`."""
    normalize_obs: bool = True
    # Real rewards may be all but absent, and so say nothing of the size of relabelled ones.
    scale_reward: bool = unless("hindsight", False, True)
    """Divide rewards by their root mean square so far. They are never shifted."""
    rewards: StreamChoices | None = None
    """Reward streams by name, beside the env's reward or in its place."""
    compile: bool = False
    """Compile each gradient step into one graph, which is quicker. It needs a C++ compiler."""

    def actor(self, spaces: Spaces, outputs: int) -> TorsoMLP:
        """An actor as these options describe it. Its outputs start near 0."""
        return TorsoMLP(
            spaces, self.hidden, outputs, torso=self.torso, activation=self.activation, gain=0.1
        )

    def critics(self, spaces: Spaces, count: int) -> Critics:
        """`count` critics as these options describe them. Their torso is not the actor's."""
        return Critics(
            spaces,
            self.hidden,
            count,
            torso=self.torso,
            activation=self.activation,
            layer_norm=self.layer_norm,
        )


class OffPolicyAgent(Agent):
    """Write `act` and `gradient_step`. `update` is `store`, and after the warm-up `learn`.

    For another kind of replay, write `make_replay`, or set `agent.replay`.
    """

    off_policy = True
    options_type = OffPolicyOptions
    options: OffPolicyOptions

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        self.replay = self.make_replay()
        self.scaler = RewardSize(active=o.scale_reward).to(self.device)
        self._uncounted: list[Tensor] = []  # rewards that the replay holds and the scaler lacks

        self.rewards: Relabeller | None = None  # by default, the env's reward is used as stored
        if o.rewards is not None:
            if self.replay.n_step > 1:
                raise ValueError("Reward streams score one step at a time, so they need n_step=1.")
            with self.seeded():
                self.rewards = Relabeller(o.rewards, self.spaces)
            self.options = replace(o, rewards={**o.rewards, **self.rewards.named})

        self._hindsight: Hindsight | None = None  # a loaded agent has none until it meets an env
        if o.hindsight:
            require_goals(self.spaces)
            if self.replay.n_step > 1:
                raise ValueError(
                    "hindsight needs n_step=1. The steps that followed were taken for another "
                    "goal, so they say little of what the policy would do for the new one."
                )
            if not isinstance(env, Spaces):
                self._hindsight = Hindsight(Goals(env), o.hindsight)

    def make_replay(self) -> Replay:
        """The replay that a new agent starts with."""
        o = self.options
        if o.prioritized:
            return PrioritizedReplay(
                o.capacity, gamma=o.gamma, n_step=o.n_step, priority_exponent=o.priority_exponent
            )
        return Replay(o.capacity, gamma=o.gamma, n_step=o.n_step)

    def update(self, batch: Batch) -> Metrics:
        o = self.options
        gradient_steps = o.gradient_steps or self.times_due(o.gradient_period, batch)
        self.store(batch)
        if self.warmup_left() or not gradient_steps:
            return {}
        return self.learn(gradient_steps)

    def store(self, batch: Batch) -> None:
        """Add a rollout to the replay, as the env gave it, and its rewards to their scale."""
        if self.options.hindsight:
            self._present_hindsight().require_same_rewards(batch)
        self.replay.add(batch)

        # This list usually has just the one item. But when `rl.train` undoes a failed update, the
        # scaler goes back and the replay does not. That update's rewards are then still listed.
        self._uncounted.append(self._reward_of(batch))
        for reward in self._uncounted:
            self.scaler.update(reward)
        self._uncounted = []  # a new list, so that the old one can be put back

    def learn(self, gradient_steps: int) -> Metrics:
        """Take gradient steps on samples from the replay, and return the last one's metrics."""
        metrics: Metrics = {}
        for _ in range(gradient_steps):
            sample = self.sample()
            if self.options.hindsight:
                sample = self._present_hindsight().relabel(sample, self.replay, self.rng)
            metrics = self.gradient_step(self._prepared(sample))
        if self.rewards is not None:
            # The streams learn from the replay too, so that their rewards hold for old rows.
            sample = self._on_device(self.replay.sample(self.options.batch_size, self.rng))
            metrics = {**metrics, **self.rewards.learn(sample.batch(), self.rng)}
        return metrics

    def learn_offline(self) -> Metrics:
        """One gradient step of `rl.fit`, in which no new transition comes to keep time by."""
        return self.learn(1)

    def sample(self) -> Transitions:
        """Draw one sample from the replay, as it was stored."""
        if isinstance(self.replay, PrioritizedReplay):
            beta = self.now(self.options.importance_exponent)
            return self.replay.sample(self.options.batch_size, self.rng, beta)
        return self.replay.sample(self.options.batch_size, self.rng)

    def gradient_step(self, sample: Transitions) -> Metrics:
        """Learn from one sample, whose observations come encoded and whose rewards come scaled."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a method gradient_step(self, sample)."
        )

    def warmup_left(self) -> int:
        return max(self.options.warmup - self.replay.added, 0)

    def times_due(self, period: int, batch: Batch) -> int:
        """How often a period of so many transitions runs out in a rollout not yet stored."""
        return (self.seen + batch.reward.numel()) // period - self.seen // period

    @property
    def seen(self) -> int:
        """Transitions so far, also those that reached the replay other than through `rl.train`."""
        return max(self.steps, self.replay.added)

    @property
    def warming_up(self) -> bool:
        """Whether it should still act at random, because it has learned nothing yet.

        This agrees with `warmup_left`, except in an agent that was loaded without its replay. That
        one must fill a replay again before it learns, but has a policy to fill it with.
        """
        return self.seen < self.options.warmup

    def encode_action(self, action: Tree) -> Tensor:
        """Continuous actions [..., D] as a critic's input. They must be on [−1, 1]."""
        action = torch.as_tensor(action, device=self.device).float()
        if action.shape[-1:] != (self.spaces.n_actions,) or (action.abs() > 1).any():
            raise ValueError(
                f"Give actions of shape [..., {self.spaces.n_actions}] on [−1, 1], where −1 and 1 "
                f"stand for the bounds of {self.spaces.action}. These have shape "
                f"{list(action.shape)} and reach {action.abs().max():g}."
            )
        return action

    def in_reward_units(self, value: Tensor) -> Tensor:
        """A critic's output with the reward scale undone."""
        return value.detach() * self.scaler.scale

    def _meet(self, runner: Runner) -> None:
        if self.options.hindsight:
            self._hindsight = Hindsight(Goals(runner.env), self.options.hindsight)
            runner.keeps_infos = True  # compute_reward may read them

    def _present_hindsight(self) -> Hindsight:
        if self._hindsight is None:
            raise ValueError(
                "hindsight needs the env's compute_reward, and a checkpoint holds no code. "
                "Build an agent for the env, and call rl.load(path, into=it)."
            )
        return self._hindsight

    def _count_inputs(self, obs: Tree) -> None:
        super()._count_inputs(obs)
        if self.options.hindsight:  # or new goals could lie far outside the range of the real ones
            super()._count_inputs(obs | {DESIRED: obs[ACHIEVED]})

    def _prepared(self, sample: Transitions) -> Transitions:
        """A sample as the networks take it. Old rows get the present scales."""
        sample = self._on_device(sample)
        reward = sample.reward
        if self.rewards is not None:
            reward = self._reward_of(sample.batch()).squeeze(1)
        is_continuous = isinstance(self.spaces.action, Box)
        return sample._replace(
            obs=self.encode(sample.obs),
            action=sample.action.float() if is_continuous else sample.action,
            reward=reward / self.scaler.scale,
            next_obs=self.encode(sample.next_obs),
        )

    def _reward_of(self, batch: Batch) -> Tensor:
        if self.rewards is None:
            return batch.reward
        return self.rewards.reward(batch, self.steps)

    def _on_device(self, sample: Transitions) -> Transitions:
        if self.device.type == "cpu":
            return sample
        return Transitions(*tree_map(lambda tensor: tensor.to(self.device), sample))
