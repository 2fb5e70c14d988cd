"""What an env's `reset` and `step` must return, with errors that name the env and the fix."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import VectorEnv

from rlbook.envs.structured import Leaf, StepResult, leaves_of
from rlbook.trees import Path, Tree, leaf_at, spell

NUMBER_KINDS = "biuf"  # NumPy's letters for bool, int, unsigned and float


def env_name(env: gym.Env | VectorEnv) -> str:
    """What to call an env in a message: its id, or else its class."""
    spec = env.spec
    return spec.id if spec else type(env.unwrapped).__name__


class Checked(gym.Wrapper):
    """Checks each result before anything casts or broadcasts it, which would hide the fault."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.name = env_name(env)
        space = env.observation_space
        leaves = leaves_of(space)
        self._leaves = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, Leaf)}
        # In a Box of floats, an array of the right shape needs no closer look.
        holds_floats = isinstance(space, Box) and space.low.dtype.kind == "f"
        self._float_shape = space.shape if holds_floats else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        try:
            if options:
                result = self.env.reset(seed=seed, options=options)
            else:  # many envs are written without that argument
                result = self.env.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise ValueError(
                f"{self.name}: {error}. Write `def reset(self, *, seed=None, options=None)`."
            ) from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise ValueError(
                f"{self.name}.reset must return (obs, info). End it with `return obs, {{}}`."
            )
        self._check(result[0])
        return result

    def step(self, action: Tree) -> StepResult:
        try:
            result = self.env.step(action)
        except ValueError as error:
            if "(expected 5, got 4)" in str(error):  # an inner wrapper has tripped over it first
                raise self._not_five() from error
            raise
        if not isinstance(result, tuple) or len(result) != 5:
            raise self._not_five()
        obs = result[0]
        if type(obs) is not np.ndarray or obs.shape != self._float_shape:
            self._check(obs)
        return result

    def _not_five(self) -> ValueError:
        return ValueError(
            f"{self.name}.step must return five values: obs, reward, terminated, truncated, info. "
            "If it returns `done`, split that into terminated (the task ended) and truncated "
            "(time ran out)."
        )

    def _check(self, obs: Tree) -> None:
        for path, space in self._leaves.items():
            leaf = self._part(obs, path) if path else obs
            array = np.asarray(leaf)
            if array.shape != space.shape or array.dtype.kind not in NUMBER_KINDS:
                raise ValueError(
                    f"{self.name} returned the observation {leaf!r} of shape {array.shape}"
                    f"{_place(path)}, but its observation_space has shape {space.shape}. "
                    "Make the two agree."
                )
            if not can_hold(space, array):
                error_type = ValueError if np.isfinite(array).all() else FloatingPointError
                raise error_type(
                    f"{self.name} returned {leaf!r}{_place(path)}, which {space} cannot hold. "
                    "Make the two agree."
                )

    def _part(self, obs: Tree, path: Path) -> Tree:
        try:
            return leaf_at(obs, path)
        except (IndexError, KeyError, TypeError):
            raise ValueError(
                f"{self.name} returned an observation with no obs{spell(path)}, "
                "but its observation_space has that part. Make the two agree."
            ) from None


def can_hold(space: gym.Space, array: np.ndarray) -> bool:
    """Whether an array of the space's shape survives a cast, and names only its categories."""
    if isinstance(space, Discrete):
        number = array.item()
        return bool(0 <= number - int(space.start) < int(space.n) and number % 1 == 0)

    dtype = space.dtype
    if dtype is not None and array.dtype != dtype and dtype.kind in "iu":
        with np.errstate(invalid="ignore"):  # casting NaN warns
            if (array.astype(dtype) != array).any():
                return False

    if isinstance(space, MultiDiscrete):
        too_low = np.count_nonzero(array < space.start)
        too_high = np.count_nonzero(array - space.start >= space.nvec)
        return not (too_low or too_high)
    return True


def _place(path: Path) -> str:
    return f" as obs{spell(path)}" if path else ""
