"""Envs in which several actors take turns, as one ordinary env whose every `step` is a sub-step."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from rlbook.envs.structured import (
    ACTOR_KEY,
    COMPONENTS_KEY,
    ELAPSED_KEY,
    MASK_KEY,
    STATE_KEY,
    Actor,
    ByActor,
    leaves_of,
)
from rlbook.trees import unflatten


class Move(NamedTuple):
    """What came of one sub-step.

    actor    who acts next. At an episode's end, who would have: the final observation is that actor's.
    reward   one number for the team, or a number by actor, whose sum is the team's.
    elapsed  the env time that passed. A step is the sub-steps up to one at which this is not 0.
    info     numbers in it become the step's statistics in a record.
    """

    actor: Actor
    reward: float | Mapping[Actor, float] = 0.0
    elapsed: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: Mapping[str, Any] = {}


class TurnEnv(gym.Env):
    """Write `begin`, `observe` and `move`. They become an env that any runner can step.

    `observations` and `actions` give the spaces of each sub-step by its name, and `agents` how many agents take it.
    An observation that is a Dict may hold an "action_mask". With a `state` space, write `state` too: critics read it,
    and policies do not.

    To an agent, the observation is a Dict of "actor" (an index into `actors`), each sub-step's own observation, and
    the masks and the state. The action has a key for each sub-step. Only the acting one's entries mean anything.
    """

    action_space: ByActor

    def __init__(
        self,
        observations: Mapping[str, gym.Space],
        actions: Mapping[str, gym.Space],
        agents: Mapping[str, int] | None = None,
        state: gym.Space | None = None,
    ) -> None:
        if observations.keys() != actions.keys():
            raise ValueError(
                f"The sub-steps {list(observations)} have observations, but {list(actions)} have actions. "
                "Give each sub-step one space of each kind."
            )
        self.action_space = ByActor(actions, agents)
        self.actors = self.action_space.actors
        masks = {
            name: x[MASK_KEY]
            for name, x in observations.items()
            if isinstance(x, Dict) and MASK_KEY in x.keys()
        }  # noqa: SIM118
        seen = {name: _without_mask(x) if name in masks else x for name, x in observations.items()}
        self._idle = {name: _filled(space, 0) for name, space in seen.items()}
        self._free = {name: _filled(space, 1) for name, space in masks.items()}
        more = ({MASK_KEY: Dict(masks)} if masks else {}) | (
            {} if state is None else {STATE_KEY: state}
        )
        self.observation_space = Dict({ACTOR_KEY: Discrete(len(self.actors)), **seen, **more})
        self.actor, self._has_state = self.actors[0], state is not None

    def begin(self) -> Actor:
        """Start an episode, with any chance drawn from `self.np_random`, and say who acts first."""
        raise NotImplementedError(f"{type(self).__name__} needs a method begin(self).")

    def observe(self, actor: Actor) -> Any:
        """What this actor sees now."""
        raise NotImplementedError(f"{type(self).__name__} needs a method observe(self, actor).")

    def move(self, actor: Actor, action: Any) -> Move:
        """Take this actor's action."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a method move(self, actor, action)."
        )

    def state(self) -> Any:
        """What a critic may know, whoever acts."""
        raise NotImplementedError(
            f"{type(self).__name__} has a state space, so it needs a method state(self)."
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._turn_to(self.begin()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not isinstance(action, Mapping) or self.actor.substep not in action:
            raise ValueError(
                f"It is the turn of {self.actor}, so step needs {{{self.actor.substep!r}: action}}."
            )
        move = self.move(self.actor, action[self.actor.substep])
        if not isinstance(move, Move):
            raise ValueError(
                f"{type(self).__name__}.move must return rl.envs.Move(next_actor, ...), not {move!r}."
            )
        reward, info = move.reward, {**move.info, ELAPSED_KEY: float(move.elapsed)}
        if isinstance(reward, Mapping):
            paid = {
                self.action_space.index(actor): float(amount) for actor, amount in reward.items()
            }
            info[COMPONENTS_KEY] = {
                str(actor): paid.get(index, 0.0) for index, actor in enumerate(self.actors)
            }
            reward = math.fsum(paid.values())
        return (
            self._turn_to(move.actor),
            float(reward),
            bool(move.terminated),
            bool(move.truncated),
            info,
        )

    def _turn_to(self, actor: Actor) -> dict[str, Any]:
        index = self.action_space.index(actor)
        self.actor = self.actors[index]
        name, own = self.actor.substep, self.observe(self.actor)
        obs: dict[str, Any] = {key: _copy(x) for key, x in self._idle.items() if key != name}
        if self._free:
            obs[MASK_KEY] = {key: _copy(x) for key, x in self._free.items() if key != name}
        if name in self._free:
            if not isinstance(own, Mapping) or MASK_KEY not in own:
                raise ValueError(
                    f"{type(self).__name__}.observe gave {self.actor} no {MASK_KEY}. Its space has one."
                )
            own = dict(own)
            obs[MASK_KEY][name] = own.pop(MASK_KEY)
        return (
            obs
            | {ACTOR_KEY: index, name: own}
            | ({STATE_KEY: self.state()} if self._has_state else {})
        )


def _without_mask(space: Any) -> Dict:
    if len(space) == 1:
        raise ValueError(
            f"The observation {space} holds only a mask. Give the actor something to see beside it."
        )
    return Dict({key: part for key, part in space.items() if key != MASK_KEY})


def _filled(space: gym.Space, value: int) -> dict[Any, Any]:
    """By path, the member of each leaf that lies nearest to `value`."""
    leaves = {}
    for path, leaf in leaves_of(space).items():
        low = leaf.low if isinstance(leaf, Box) else getattr(leaf, "start", 0)
        high = leaf.high if isinstance(leaf, Box) else getattr(leaf, "start", 1)
        leaves[path] = np.clip(np.full(leaf.shape or (), value), low, high).astype(leaf.dtype)
    return leaves


def _copy(leaves: dict[Any, Any]) -> Any:
    return (
        leaves[()].copy()
        if () in leaves
        else unflatten({path: x.copy() for path, x in leaves.items()})
    )
