"""Model-predictive control with a learned model (Nagabandi et al. 2018).

It plans by the cross-entropy method. Chapter 23 builds it. Plans are [B, N, H, D]: for each of B
copies, N candidates of H steps, each an action of D numbers. A discrete action is one-hot.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from rlbook import planning
from rlbook._utils.checks import name_of, shape_or_type
from rlbook.agents.base.adam_options import AdamOptions
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.hooks import Equation, hook
from rlbook.batch import Batch
from rlbook.distributions import Categorical
from rlbook.envs import Env, Spaces
from rlbook.exploration import normal_like
from rlbook.history import Metrics
from rlbook.nets import Dynamics
from rlbook.replay import Replay
from rlbook.rules import Count, CountOrZero, Fraction, Positive, Widths
from rlbook.schedules import Scheduled

# These keep the search from closing in on one plan too soon.
LEAST_VARIANCE = 0.01
EXTRA_FREQUENCY = 0.05

Cost = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(kw_only=True, frozen=True)
class MPCOptions(AdamOptions):
    horizon: int = 100
    normalize_obs: bool = False
    """It must stay False: the model always standardises its own inputs."""
    plan_length: Annotated[int, Count] = 20
    """Steps in a plan."""
    candidates: Annotated[int, Count] = 64
    """Plans tried at once."""
    iterations: Annotated[int, Count] = 2
    """Rounds of the cross-entropy method. One is random shooting."""
    elites: Annotated[int, Count] = 8
    """The best plans of a round, around which the next one draws."""
    cost: Cost | None = None
    """`cost(obs, action, next_obs)` gives a cost for each row. None uses the model's rewards."""
    gamma: Annotated[float, Fraction] = 0.99
    """γ: the discount within a plan."""
    hidden: Annotated[tuple[int, ...], Widths] = (64, 64)
    """The widths of the dense layers."""
    lr: Annotated[Scheduled, Positive] = 2e-3
    """Adam's learning rate."""
    gradient_steps: Annotated[int | None, Count] = None
    """Gradient steps in an update. None is one for each new transition."""
    batch_size: Annotated[int, Count] = 128
    """Transitions in a sample."""
    warmup: Annotated[int, CountOrZero] = 200
    """Transitions in the replay before learning starts. Until then, actions are uniform."""
    capacity: Annotated[int, Count] = 100_000
    """Transitions kept. Memory is taken as they come."""
    plan_value: Equation = hook(planning.plan_value, over_actions=True)
    """What a plan is worth, from its imagined rewards."""


class MPC(Agent):
    """At each step, try many plans in the model, and take the first action of the best."""

    off_policy = True
    options_type = MPCOptions
    options: MPCOptions

    def __init__(self, env: Env | Spaces, **options: Any) -> None:
        super().__init__(env, **options)
        _require_plannable(self.options, self.spaces)
        with self.seeded():
            self.model = Dynamics(self.spaces, self.options.hidden)
        self.optimizer = self.options.adam(self.model.parameters())
        self.replay = Replay(self.options.capacity, gamma=1.0)

    # Planning

    def act(
        self, obs: Tensor, memory: Tensor | None = None, *, explore: bool = True
    ) -> tuple[Tensor, Tensor | None]:
        """The memory [B, H × D] is the best plan so far. It draws plans even if not exploring."""
        o = self.options
        obs = obs.to(self.device)
        if explore and not self.optimizer.count:  # the model knows nothing yet
            return self.random_action(len(obs)), None

        shape = len(obs), o.plan_length, self.spaces.n_actions
        best = obs.new_zeros(shape).float() if memory is None else memory.view(shape)
        mean = torch.zeros_like(best)
        std = torch.ones_like(best)
        for _ in range(o.iterations):
            plans = self._draw_plans(mean, std)
            plans[:, 0] = best  # so that a round never ends with a worse plan
            value = self.imagined_value(obs, plans)
            best = planning.elite_mean(plans, value, 1)
            mean = planning.elite_mean(plans, value, o.elites)
            variance = planning.elite_mean(plans.square(), value, o.elites) - mean.square()
            std = variance.clamp(min=LEAST_VARIANCE).sqrt()

        rest = torch.cat([best[:, 1:], best[:, -1:]], 1)  # its last action repeats
        return self._actions_of(best[:, 0]), rest.flatten(1)

    @torch.no_grad()
    def imagined_value(self, obs: Tensor, plans: Tensor) -> Tensor:
        """What the model thinks each plan is worth, [B, N]. All of them go through it together."""
        o = self.options
        actions = self._actions_of(plans)
        states = [obs.float().unsqueeze(1).expand(-1, plans.shape[1], -1)]
        rewards = []
        end_chances = []
        for action in actions.unbind(2):
            state, reward, end_chance = self.model(states[-1], action)
            states.append(state)
            rewards.append(reward)
            end_chances.append(end_chance)

        reward = torch.stack(rewards, -1)
        if o.cost is not None:
            path = torch.stack(states, 2)
            reward = -self._costs(o.cost, path[:, :, :-1], actions, path[:, :, 1:]).view_as(reward)
        return o.plan_value(reward, o.gamma * (1 - torch.stack(end_chances, -1)))

    def _draw_plans(self, mean: Tensor, std: Tensor) -> Tensor:
        """For discrete actions, `mean` holds their frequencies among the elites."""
        mean = mean.unsqueeze(1).expand(-1, self.options.candidates, -1, -1)
        if self.spaces.discrete:
            actions = Categorical((mean + EXTRA_FREQUENCY).log()).sample(self.rng)
            return self.spaces.action_features(actions)
        return (mean + std.unsqueeze(1) * normal_like(mean, self.rng)).clamp(-1, 1)

    def _actions_of(self, plans: Tensor) -> Tensor:
        return plans.argmax(-1) if self.spaces.discrete else plans

    def _costs(self, cost: Cost, obs: Tensor, action: Tensor, next_obs: Tensor) -> Tensor:
        """The user's cost of each imagined step. It gets rows, with actions as the env would."""
        for_env = self.spaces.to_env(action.flatten(0, 2).numpy(force=True))
        taken = torch.from_numpy(for_env).to(self.device)
        result = cost(obs.flatten(0, 2), taken, next_obs.flatten(0, 2))
        if not isinstance(result, Tensor) or result.shape != (len(taken),):
            raise ValueError(
                f"cost={name_of(cost)} returned {shape_or_type(result)} for {len(taken)} rows. "
                f"Return a tensor [{len(taken)}], with one cost for each. "
                f"Its actions come as {list(taken.shape)}."
            )
        if result.isnan().any():
            raise FloatingPointError(
                f"cost={name_of(cost)} returned NaN. Imagined states can lie outside the space."
            )
        return result.float()

    # Learning the model

    def update(self, batch: Batch) -> Metrics:
        o = self.options
        self.replay.add(batch)
        self.model.prepare(batch)
        if self.warmup_left():
            return {}
        for _ in range(o.gradient_steps or batch.reward.numel()):
            rows = self.replay.sample(o.batch_size, self.rng).batch()
            by_row = self.loss(rows.map(lambda tensor: tensor.to(self.device)))
            terms = {name: term.mean() for name, term in by_row.items()}
            self.optimizer.minimize(torch.stack(list(terms.values())).sum(), self.now(o.lr))
        return terms

    def prepare(self, data: Batch) -> None:
        """Add the data to the moments that standardise the model's inputs and targets."""
        self.model.prepare(data)

    def loss(self, rows: Batch) -> dict[str, Tensor]:
        """The model's, so that `rl.fit` can train it on recorded episodes too."""
        return self.model.loss(rows)

    def warmup_left(self) -> int:
        return max(self.options.warmup - self.replay.added, 0)


def _require_plannable(o: MPCOptions, spaces: Spaces) -> None:
    if not (spaces.discrete or spaces.bounded):
        raise ValueError(
            f"MPC needs Discrete actions or a Box with finite bounds, not {spaces.action}. "
            "Use rl.PPO."
        )
    if o.elites > o.candidates:
        raise ValueError(
            f"elites={o.elites} are picked from candidates={o.candidates}. Lower elites."
        )
    if o.normalize_obs:
        raise ValueError("MPC's model always standardises its own inputs. Leave out normalize_obs.")
    if not (o.cost is None or callable(o.cost)):
        raise ValueError(
            f"cost must be a function of (obs, action, next_obs), not {o.cost!r}. "
            "To load an agent that has one, pass it again: rl.load(path, cost=my_cost)."
        )
