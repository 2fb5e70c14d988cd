"""What a reward stream is, and the three that come from the env itself."""

from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any, ClassVar, Self

import torch
from torch import Tensor, nn

from rlbook import rules
from rlbook._utils.checks import suggest
from rlbook.batch import Batch
from rlbook.envs import Env, Spaces
from rlbook.envs.structured import ACTOR_KEY
from rlbook.history import Metrics
from rlbook.rules import Finite, Flag, Fraction
from rlbook.schedules import Scheduled


@dataclass(kw_only=True, eq=False)
class Stream(nn.Module):
    """Write `reward`, and if it has networks `build` and `learn`. Each agent gets its own copy."""

    weight: Annotated[Scheduled, Finite] = 1.0
    """What its advantage counts for in the policy's. At 0 it is only predicted."""
    gamma: Annotated[float | None, Fraction] = None
    """Its discount. None is the agent's."""
    episodic: bool = True
    """False lets its return run on through the ends of episodes."""
    scale: Annotated[bool | None, Flag] = None
    """Whether to divide it by the deviation of its return. None follows `scale_reward`."""

    # True: unless `scale` is set, it is divided by the same number as the env's whole reward.
    shares_scale: ClassVar[bool] = False

    def __new__(cls, *arguments: object, **settings: object) -> Self:
        stream = super().__new__(cls)
        nn.Module.__init__(stream)  # before the fields are set, since one may be a module
        return stream

    def __post_init__(self) -> None:
        annotations = rules.annotations_of(type(self))
        for field in fields(self):
            # `in` tries identity and then equality. In a worker process the class is a copy, whose
            # defaults are equal but no longer the same objects.
            if getattr(type(self), field.name, field.default) not in (field.default,):
                raise ValueError(
                    f"{type(self).__name__} sets {field.name}, which would be ignored. Give it a "
                    "type, as in `weight: float = 0.1`, and put @dataclass(kw_only=True, eq=False) "
                    "above the class."
                )
        for name, value in self.settings().items():
            setattr(self, name, rules.checked(name, value, annotations[name]))

    def build(self, spaces: Spaces) -> None:
        """Make its networks, whose first weights then come from the agent's seed."""

    def reward(self, batch: Batch) -> Tensor:
        """Its reward for each row, [T, B]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method reward(self, batch).")

    def rows(self, batch: Batch) -> Tensor | None:
        """The rows [T, B] (bool) in which the policy follows its advantage, or None for all."""
        return None

    def learn(self, batch: Batch, rng: torch.Generator) -> Metrics:
        """Learn from a batch whose rewards it has given, and return the numbers to record."""
        return {}

    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_json(self) -> dict[str, Any]:
        """Its settings, with its class as "kind". A user's class can never pass for one of ours."""
        kind = type(self).__name__
        if not type(self).__module__.startswith("rlbook.rewards."):
            kind += " (custom)"
        return {"kind": kind, **self.settings()}


@dataclass(kw_only=True, eq=False)
class EnvReward(Stream):
    """The env's own reward."""

    def reward(self, batch: Batch) -> Tensor:
        return batch.reward


@dataclass(eq=False)
class Component(Stream):
    """The part of the env's reward that it reports as `info["reward_components"][name]`.

    By default it is only predicted. Unless `scale` is set, it is divided by the same number as the
    whole reward, so that the parts still add up.
    """

    name: str
    """The component's name in the env's info."""
    _: KW_ONLY
    weight: Scheduled = 0.0
    shares_scale = True

    def reward(self, batch: Batch) -> Tensor:
        if f"reward/{self.name}" in batch.extras:
            return batch.extras[f"reward/{self.name}"]
        keys = [key for key in batch.extras if key.startswith("reward/")]
        if keys:
            reported = [key.removeprefix("reward/") for key in keys]
            raise ValueError(
                f"The env reports no reward component {self.name!r}. "
                f"{suggest(self.name, reported)} "
                "It must name each component at every step, also when that is 0."
            )
        if batch.reward.any():
            raise ValueError(
                f"Component({self.name!r}) needs an env whose step reports "
                "info['reward_components'], a dict from names to numbers that sum to the reward. "
                "This one reports none."
            )
        return batch.reward  # all 0, so there was nothing to report


@dataclass(eq=False)
class OwnReward(Component):
    """The reward of one actor in a `TurnEnv`. Only that actor's turns follow its advantage."""

    _: KW_ONLY
    weight: Scheduled = 1.0
    shares_scale = False  # between rivals, the whole reward is always 0

    def build(self, spaces: Spaces) -> None:
        names = [str(actor) for actor in spaces.actors]
        if self.name not in names:
            raise ValueError(f"This env has no actor {self.name!r}. {suggest(self.name, names)}")
        self.index = names.index(self.name)

    def reward(self, batch: Batch) -> Tensor:
        if f"reward/{self.name}" not in batch.extras and batch.reward.any():
            raise ValueError(
                "This env rewards only the team. "
                "Give rewards by actor, as in Move(actor, {actor: 1.0, ...})."
            )
        return super().reward(batch)

    def rows(self, batch: Batch) -> Tensor:
        return batch.obs[ACTOR_KEY] == self.index


def own_rewards(env: Env | Spaces) -> dict[str, Stream]:
    """The `rewards` with which each actor pursues its own reward. The team's is only predicted."""
    names = [str(actor) for actor in Spaces.of(env).actors]
    if not names:
        raise ValueError("Own rewards need an env with actors, a rl.envs.TurnEnv.")
    return {"env": EnvReward(weight=0.0), **{name: OwnReward(name) for name in names}}
