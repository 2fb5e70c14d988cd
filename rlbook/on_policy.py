"""What A2C, PPO and TRPO share: the model, the reward streams and acting, but no algorithm.

Images, memory, structured actions, actors and extra rewards are settled here, so that no `update` has a branch.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rlbook import seeding
from rlbook.agent import Agent, reading
from rlbook.batch import Batch, minibatches
from rlbook.distributions import Categorical, Joint
from rlbook.envs import Env
from rlbook.envs.structured import ACTOR_KEY
from rlbook.nets import ActorCritic, Adam, TurnActorCritic
from rlbook.nets.memory import MemoryChoice
from rlbook.nets.torsos import TorsoChoice
from rlbook.options import Options
from rlbook.rewards import Signal, Streams
from rlbook.schedules import Scheduled

SHORTEST_RUN = 16
# The model's options. It gets only those that were changed, so a model of one's own need not take the rest.
DESIGN = ("shared", "torso", "memory", "memory_size", "entropy_shares", "critic_per_substep")
STYLE = ("activation", "orthogonal", "initial_log_std")


@dataclass(kw_only=True, frozen=True)
class OnPolicyOptions(Options):
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    orthogonal: bool = True
    initial_log_std: float = 0.0
    shared: bool = False
    model: Callable[..., ActorCritic] | None = None
    torso: TorsoChoice = None
    memory: MemoryChoice = None
    memory_size: int | None = None
    critic_per_substep: bool = False
    rewards: Mapping[str, Any] | None = None
    gamma: float = 0.99
    entropy_weight: Scheduled = 0.0
    entropy_shares: Mapping[str, float] | None = None
    value_weight: float = 0.5
    max_grad_norm: float = 0.5
    normalize_obs: bool = True
    scale_reward: bool = True


class OnPolicyAgent(Agent):
    """Write `update`. `self.model(*self.inputs(batch))` gives the policy and the values of a batch."""

    options_type = OnPolicyOptions
    options: OnPolicyOptions

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        given = {name: x for name, x in vars(o).items() if name in (*DESIGN, *STYLE)}  # TRPO has only some
        design = {name: x for name, x in given.items() if x != getattr(OnPolicyOptions, name)}
        model: Any = getattr(o, "model", None) or (TurnActorCritic if self.spaces.actors else ActorCritic)
        if not callable(model) or isinstance(model, torch.nn.Module):
            raise ValueError(
                f"model must be a subclass of rl.nets.ActorCritic, not {model!r}. "
                "To load an agent with a model of your own, pass it again: rl.load(path, model=MyModel)."
            )
        if "critic_per_substep" in design and not self.spaces.actors:
            raise ValueError("critic_per_substep needs an env with actors, a rl.envs.TurnEnv. Leave it out.")
        with self.seeded():
            self.rewards = Streams(o.rewards, self.spaces, o.gamma, o.scale_reward)
            self.model = model(self.spaces, o.hidden, values=len(self.rewards), **design)
        self.optimizer = self.make_optimizer()
        if o.rewards:  # the agent's own copies, so that a checkpoint sees a weight that was changed later
            self.options = replace(o, rewards={**o.rewards, **self.rewards.named})

    def make_optimizer(self) -> Adam:
        """The optimiser of the whole model. A subclass may step only a part of it."""
        return Adam(self.model.parameters(), max_grad_norm=self.options.max_grad_norm)

    def conventions(self) -> dict[str, Any]:
        return super().conventions() | {"value heads": self.rewards.heads(), "activation": self.options.activation}

    def steady_layers(self) -> list[torch.nn.Module]:
        return list(self.modules())  # the update must be able to find the policy that acted, which dropout would hide

    def act(self, obs: Any, memory: Tensor | None = None, *, explore: bool = True) -> tuple[Any, Tensor | None]:
        policy, memory = self.model.step(self.encode(obs), memory)
        return policy.sample(self.rng) if explore else policy.mode(), memory

    def inputs(self, batch: Batch) -> tuple:
        """The model's arguments for a batch. A recurrent model also needs its memories, and where to clear them."""
        features = self.encode(batch.obs)
        return (features,) if self.model.memory is None else (features, batch.memory, batch.first)

    @torch.no_grad()
    def signals(self, batch: Batch, inputs: tuple, value: Tensor) -> list[Signal]:
        """For each reward stream, the (reward, value, next_value, discount, last) that its advantage is made from."""
        with seeding.evaluating(self.model):
            next_value = self.model.next_value(self.encode(batch.next_obs), *inputs)
            return self.rewards.signals(batch, value.detach(), next_value, lambda x: self.model.value(self.encode(x)))

    def minibatches(self, data: tuple, size: int, run: int | None = None) -> Iterator[tuple]:
        """One epoch, shuffled. A recurrent model gets runs of steps: by default, the shortest from 16 up that fit."""
        if self.model.memory is None:
            return minibatches(data, size, self.rng)
        steps = len(data[-1])
        fitting = (length for length in range(min(SHORTEST_RUN, steps), steps + 1) if steps % length == 0)
        return minibatches(data, size, self.rng, run or next(fitting))

    def means(self, batch: Batch, **by_row: Tensor) -> dict[str, Tensor]:
        """The mean of each tensor [T, B]. Where there are actors, also over each one's own turns, as "ACTOR/NAME"."""
        means = {name: x.mean() for name, x in by_row.items()}
        for index, actor in enumerate(self.spaces.actors):
            if (rows := batch.obs[ACTOR_KEY] == index).any():
                means |= {f"{actor}/{name}": x[rows].mean() for name, x in by_row.items()}
        return means

    @reading
    def values(self, obs: Any, memory: Tensor | None = None) -> dict[str, Tensor]:
        """The critic's estimate for each reward stream, in that stream's own units."""
        return self.rewards.unscaled(self.model.value(self.encode(obs), memory))

    def value(self, obs: Any, memory: Tensor | None = None) -> Tensor:
        """The first stream's estimate, which is the env's own reward unless that was removed."""
        return next(iter(self.values(obs, memory).values()))

    @torch.no_grad()
    @reading
    def inspect(self, obs: Any, memory: Tensor | None = None) -> dict[str, Tensor]:
        """What `rl.play` shows of each step: values, the chances of discrete actions, and the critic's last layer."""
        features = self.encode(obs)
        policy, values = self.model.policy(features, memory), self.values(obs, memory)
        shown = {"value" if name == "env" else f"value of {name}": value for name, value in values.items()}
        for path, part in (policy.parts if isinstance(policy, Joint) else {(): policy}).items():
            idle = path in getattr(policy, "active", ()) and not policy.active[path].any()
            if isinstance(choice := getattr(part, "each", part), Categorical) and not idle:
                shown[" ".join(["chances", *map(str, path)])] = choice.probs
        return shown | {"hidden features": self.model.hidden(features, memory)}
