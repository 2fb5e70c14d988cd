"""Wrappers that change what an agent sees, so that no agent needs to know about it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, flatten, flatten_space

from rlbook.envs.structured import ABSORBING_KEY


class LastActionReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds "last_action" (one-hot if discrete) and "last_reward" to the observation. Both start each episode at 0.

    A recurrent agent can then learn within an episode (Wang et al. 2016). A Dict observation keeps its keys, and
    any other becomes "obs".
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        seen, flat = env.observation_space, flatten_space(env.action_space)
        self._keyed = isinstance(seen, Dict)
        own = dict(seen.spaces) if isinstance(seen, Dict) else {"obs": seen}
        new = {
            "last_action": Box(-np.inf, np.inf, flat.shape),
            "last_reward": Box(-np.inf, np.inf, (1,)),
        }
        if taken := sorted(own.keys() & new.keys()):
            raise ValueError(
                f"The observation already has {', '.join(taken)}. Wrap the env only once."
            )
        self.observation_space, self._blank = Dict(own | new), np.zeros(flat.shape or ())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._joined(obs, self._blank, 0.0), info

    def step(self, action: Any) -> Any:
        flat = flatten(self.env.action_space, action)
        obs, reward, *rest = self.env.step(action)
        return self._joined(obs, flat, float(reward)), reward, *rest

    def _joined(self, obs: Any, action: Any, reward: float) -> dict[str, Any]:
        new = {
            "last_action": np.array(action, np.float32),
            "last_reward": np.array([reward], np.float32),
        }
        return (dict(obs) if self._keyed else {"obs": obs}) | new


class Absorbing(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Turns a termination into a move to an absorbing state, whose value an agent then has to learn.

    The observation gains a last entry, which is 1 in that state, where all others are 0. One more step loops there
    for no reward, and is truncated, so both rows bootstrap. A time limit leads to no such state.
    The loop is flagged in `batch.extras["absorbing"]`, and counts in neither `steps` nor the episode's length.
    Put any time limit inside this wrapper. The idea is from Kostrikov et al. (2019).
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.observation_space, self._absorbed = with_flag(env.observation_space), False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._absorbed = False
        return self._flagged(obs), info

    def step(self, action: Any) -> Any:
        if self._absorbed:
            return self._flagged(None), 0.0, False, True, {ABSORBING_KEY: True}
        obs, reward, self._absorbed, truncated, info = self.env.step(action)
        return self._flagged(obs), reward, False, truncated and not self._absorbed, info

    def _flagged(self, obs: Any) -> np.ndarray:
        flagged = np.zeros(self.observation_space.shape or (), np.float32)
        flagged[:-1], flagged[-1] = (0, 1) if self._absorbed else (obs, 0)
        return flagged


def with_flag(space: gym.Space) -> Box:
    """The observation space of `Absorbing`."""
    if not (isinstance(space, Box) and len(space.shape) == 1):
        raise ValueError(
            f"Absorbing states need observations that are one vector, not {space}. "
            "Wrap the env in gymnasium.wrappers.FlattenObservation first."
        )
    low, high = np.append(np.minimum(space.low, 0), 0), np.append(np.maximum(space.high, 0), 1)
    return Box(low.astype(np.float32), high.astype(np.float32))
