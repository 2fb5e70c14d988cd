"""Envs in which several actors take turns, as one ordinary env whose every `step` is a sub-step."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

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
from rlbook.trees import Path, Tree, unflatten


class Move(NamedTuple):
    """What came of one sub-step.

    actor    who acts next. At an episode's end, who would have: the final observation is that
             actor's.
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

    To an agent, the observation is a Dict of "actor" (an index into `actors`), each sub-step's own
    observation, and the masks and the state. The action has a key for each sub-step. Only the
    acting one's entries mean anything.

    Args:
        observations: Each sub-step's observation space, by name. A Dict may hold an "action_mask".
        actions: Each sub-step's action space, by name.
        agents: How many agents take a sub-step, where that is more than one.
        state: The space of what critics read and policies do not. With one, write `state` too.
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
                f"The sub-steps {list(observations)} have observations, but {list(actions)} have "
                "actions. Give each sub-step one space of each kind."
            )
        self.action_space = ByActor(actions, agents)
        self.actors = self.action_space.actors

        seen = dict(observations)
        masks: dict[str, gym.Space] = {}
        for name, space in observations.items():
            if isinstance(space, Dict) and MASK_KEY in space.spaces:
                seen[name] = _without_mask(space)
                masks[name] = space[MASK_KEY]
        # While it is not a sub-step's turn, it shows zeros, and its mask allows everything.
        self._idle = {name: _filled(space, 0) for name, space in seen.items()}
        self._free = {name: _filled(space, 1) for name, space in masks.items()}

        parts: dict[str, gym.Space] = {ACTOR_KEY: Discrete(len(self.actors)), **seen}
        if masks:
            parts[MASK_KEY] = Dict(masks)
        if state is not None:
            parts[STATE_KEY] = state
        self.observation_space = Dict(parts)
        self.actor = self.actors[0]
        self._has_state = state is not None

    def begin(self) -> Actor:
        """Start an episode, with any chance drawn from `self.np_random`, and say who acts first."""
        raise NotImplementedError(f"{type(self).__name__} needs a method begin(self).")

    def observe(self, actor: Actor) -> Tree:
        """What this actor sees now."""
        raise NotImplementedError(f"{type(self).__name__} needs a method observe(self, actor).")

    def move(self, actor: Actor, action: Tree) -> Move:
        """Take this actor's action."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a method move(self, actor, action)."
        )

    def state(self) -> Tree:
        """What a critic may know, whoever acts."""
        raise NotImplementedError(
            f"{type(self).__name__} has a state space, so it needs a method state(self)."
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        super().reset(seed=seed)
        return self._turn_to(self.begin()), {}

    def step(self, action: Tree) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        substep = self.actor.substep
        if not isinstance(action, Mapping) or substep not in action:
            raise ValueError(
                f"It is the turn of {self.actor}, so step needs {{{substep!r}: action}}."
            )
        move = self.move(self.actor, action[substep])
        if not isinstance(move, Move):
            raise ValueError(
                f"{type(self).__name__}.move must return rl.envs.Move(next_actor, ...), "
                f"not {move!r}."
            )

        info = {**move.info, ELAPSED_KEY: float(move.elapsed)}
        if isinstance(move.reward, Mapping):
            rewards = self._in_actor_order(move.reward)
            info[COMPONENTS_KEY] = dict(zip(map(str, self.actors), rewards, strict=True))
            reward = math.fsum(rewards)
        else:
            reward = float(move.reward)
        obs = self._turn_to(move.actor)
        return obs, reward, bool(move.terminated), bool(move.truncated), info

    def _in_actor_order(self, reward_by_actor: Mapping[Actor, float]) -> list[float]:
        """A reward for each of `actors`. One who is left out gets 0."""
        rewards = [0.0] * len(self.actors)
        for actor, reward in reward_by_actor.items():
            rewards[self.action_space.index(actor)] = float(reward)
        return rewards

    def _turn_to(self, actor: Actor) -> dict[str, Tree]:
        """Give this actor the turn, and return the observation of the whole env."""
        index = self.action_space.index(actor)
        self.actor = self.actors[index]
        name = self.actor.substep
        own = self.observe(self.actor)

        obs = _copies_of_others(self._idle, name)
        if self._free:
            obs[MASK_KEY] = _copies_of_others(self._free, name)
        if name in self._free:
            if not isinstance(own, Mapping) or MASK_KEY not in own:
                raise ValueError(
                    f"{type(self).__name__}.observe gave {self.actor} no {MASK_KEY}. "
                    "Its space has one."
                )
            own = dict(own)
            obs[MASK_KEY][name] = own.pop(MASK_KEY)
        obs[ACTOR_KEY] = index
        obs[name] = own
        if self._has_state:
            obs[STATE_KEY] = self.state()
        return obs


def _without_mask(space: Dict) -> Dict:
    if len(space) == 1:
        raise ValueError(
            f"The observation {space} holds only a mask. Give the actor something to see beside it."
        )
    return Dict({key: part for key, part in space.items() if key != MASK_KEY})


def _filled(space: gym.Space, value: int) -> dict[Path, np.ndarray]:
    """By path, the member of each leaf that lies nearest to `value`. A category gets its first."""
    leaves = {}
    for path, leaf in leaves_of(space).items():
        filled = np.full(leaf.shape or (), value)
        if isinstance(leaf, Box):
            filled = np.clip(filled, leaf.low, leaf.high)
        elif isinstance(leaf, Discrete | MultiDiscrete):
            filled = np.full(filled.shape, leaf.start)
        leaves[path] = filled.astype(leaf.dtype)[()]  # a NumPy scalar where the shape is ()
    return leaves


def _copies_of_others(fillers: dict[str, dict[Path, np.ndarray]], acting: str) -> dict[str, Tree]:
    """New arrays for every sub-step but the acting one."""
    return {
        name: unflatten({path: leaf.copy() for path, leaf in leaves.items()})
        for name, leaves in fillers.items()
        if name != acting
    }
