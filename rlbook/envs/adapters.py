"""Wrappers that change what an agent sees, so that no agent needs to know about it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, flatten, flatten_space

from rlbook.envs.info_numbers import numbers_in
from rlbook.envs.structured import ABSORBING_KEY, StepResult
from rlbook.trees import Tree


class LastActionReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds "last_action" (one-hot if discrete) and "last_reward" to the observation.

    Both start each episode at 0. A recurrent agent can then learn within an episode (Wang et al.
    2016). A Dict observation keeps its keys, and any other becomes "obs".
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        space = env.observation_space
        self._keyed = isinstance(space, Dict)
        own = dict(space.spaces) if isinstance(space, Dict) else {"obs": space}

        action_shape = flatten_space(env.action_space).shape or ()
        added = {
            "last_action": Box(-np.inf, np.inf, action_shape),
            "last_reward": Box(-np.inf, np.inf, (1,)),
        }
        taken = sorted(own.keys() & added.keys())
        if taken:
            raise ValueError(
                f"The observation already has {', '.join(taken)}. Wrap the env only once."
            )
        self.observation_space = Dict(own | added)
        self._blank = np.zeros(action_shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._joined(obs, self._blank, 0.0), info

    def step(self, action: Tree) -> StepResult:
        flat_action = flatten(self.env.action_space, action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        joined = self._joined(obs, flat_action, float(reward))
        return joined, reward, terminated, truncated, info

    def _joined(self, obs: Tree, flat_action: Tree, reward: float) -> dict[str, Tree]:
        own = dict(obs) if self._keyed else {"obs": obs}
        return own | {
            "last_action": np.array(flat_action, np.float32),
            "last_reward": np.array([reward], np.float32),
        }


class Absorbing(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Turns a termination into a move to an absorbing state, whose value an agent has to learn.

    The observation gains a last entry, which is 1 in that state, where all others are 0. One more
    step loops there for no reward, and is truncated, so both rows bootstrap. A time limit leads to
    no such state. The loop is flagged in `batch.extras["absorbing"]`, and counts in neither `steps`
    nor the episode's length.

    Put any time limit inside this wrapper. The idea is from Kostrikov et al. (2019).
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.observation_space = with_flag(env.observation_space)
        self._absorbed = False
        self._last_numbers: dict[str, float] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._absorbed = False
        return self._flagged(obs), info

    def step(self, action: Tree) -> StepResult:
        if self._absorbed:
            return self._flagged(None), 0.0, False, True, self._last_numbers | {ABSORBING_KEY: True}
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._absorbed = terminated
        if terminated:  # the loop is now the last step, so it reports on the episode
            self._last_numbers = numbers_in(info or {})
        return self._flagged(obs), reward, False, truncated and not terminated, info

    def _flagged(self, obs: Tree) -> np.ndarray:
        flagged = np.zeros(self.observation_space.shape or (), np.float32)
        if self._absorbed:
            flagged[-1] = 1
        else:
            flagged[:-1] = obs
        return flagged


def with_flag(space: gym.Space) -> Box:
    """The observation space of `Absorbing`."""
    if not (isinstance(space, Box) and len(space.shape) == 1):
        raise ValueError(
            f"Absorbing states need observations that are one vector, not {space}. "
            "Wrap the env in gymnasium.wrappers.FlattenObservation first."
        )
    # The bounds widen to take in 0, which the absorbing state has everywhere but in its flag.
    low = np.append(np.minimum(space.low, 0), 0)
    high = np.append(np.maximum(space.high, 0), 1)
    return Box(low.astype(np.float32), high.astype(np.float32))
