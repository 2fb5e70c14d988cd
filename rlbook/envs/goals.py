"""What an env with goals says of a step, for any goal: Gymnasium-Robotics' convention."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict
from gymnasium.vector import VectorEnv

from rlbook.envs.factory import Env
from rlbook.envs.spaces import Spaces

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"

Infos = list[dict[str, float]]


def require_goals(spaces: Spaces) -> None:
    """Refuse observations in which one goal could not take the place of the other."""
    space = spaces.observation
    if not isinstance(space, Dict) or not {ACHIEVED, DESIRED} <= set(space):
        raise ValueError(
            f"hindsight needs a Dict observation with {ACHIEVED!r} and {DESIRED!r}, but this env "
            f"has {space}. Remove any wrapper that flattens it."
        )
    achieved = space[ACHIEVED]
    desired = space[DESIRED]
    if achieved.shape is None or _form(achieved) != _form(desired):
        raise ValueError(
            f"hindsight puts {ACHIEVED} in the place of {DESIRED}, so they must be arrays of one "
            f"kind and shape. They are {achieved} and {desired}."
        )


def _form(goal: gym.Space) -> tuple:
    """Whole numbers differ from floats here, since a float in their place would be rounded."""
    return type(goal), goal.shape, np.dtype(goal.dtype).kind == "f"


class Goals:
    """An env's `compute_reward`, and its `compute_terminated` if it has one, for N steps at once.

    Each method takes goals [N, ...], and a list of the steps' infos.
    """

    def __init__(self, env: Env) -> None:
        self._copy = _one_copy(env)
        self.name = type(self._copy.unwrapped).__name__
        if not self._copy.has_wrapper_attr("compute_reward"):
            raise ValueError(
                "hindsight needs a method compute_reward(achieved_goal, desired_goal, info), and "
                f"{self.name} has none. Write it, and let `step` take its reward from there."
            )
        self._takes_arrays: dict[str, bool] = {}

    def reward(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        """The rewards [N]."""
        return self._ask("compute_reward", achieved, desired, infos).astype(np.float32)

    def terminated(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        """Whether each goal [N] would have ended the episode there. If the env cannot say, no."""
        if not self._copy.has_wrapper_attr("compute_terminated"):
            return np.zeros(len(achieved), bool)
        return self._ask("compute_terminated", achieved, desired, infos).astype(bool)

    def _ask(self, name: str, *steps: Any) -> np.ndarray:
        function = self._copy.get_wrapper_attr(name)
        if self._takes_arrays.get(name):
            return np.asarray(function(*steps))
        try:
            each = np.array([function(*step) for step in zip(*steps, strict=True)]).ravel()
        except KeyError as error:
            raise ValueError(
                f"{self.name}.{name} looks for {error}. Of a step's info, hindsight keeps single "
                "numbers alone, and recorded episodes keep nothing. Put it into the goals."
            ) from error

        # The convention promises one step at a time. A call for all is many times quicker, so it is
        # used once it has given the same answers, and those were not all alike.
        if name not in self._takes_arrays and len(np.unique(each)) > 1:
            self._takes_arrays[name] = _gives(function, steps, each)
        return each


def _gives(function: Callable[..., Any], arguments: tuple, wanted: np.ndarray) -> bool:
    try:
        found = np.asarray(function(*arguments))
    except Exception:  # the user's function was not written for arrays, and may fail in any way
        return False
    return found.shape == wanted.shape and np.allclose(found, wanted)


def infos_from(extras: Mapping[str, Any], count: int) -> Infos:
    """For each of `count` steps, the numbers that a runner kept as the extras "info/NAME"."""
    infos: Infos = [{} for _ in range(count)]
    for name, values in extras.items():
        if name.startswith("info/"):
            for info, value in zip(infos, values.flatten().tolist(), strict=True):
                info[name.removeprefix("info/")] = value
    return infos


def _one_copy(env: Env) -> gym.Env:
    if not isinstance(env, VectorEnv):
        return env
    inner = env.unwrapped
    if hasattr(inner, "envs"):
        return inner.envs[0]
    if hasattr(inner, "env_fns"):  # its copies are in other processes
        return inner.env_fns[0]()
    raise ValueError(
        f"hindsight asks one copy of the env for rewards, and {inner} has no separate copies. "
        "Build it with rl.make, and backend='sync' or 'async'."
    )
