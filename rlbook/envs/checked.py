"""What an env's `reset` and `step` must return, with errors that name the env and the mend."""

from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlbook.envs.structured import Leaf, leaves_of
from rlbook.trees import leaf_at, spell


class Checked(gym.Wrapper):
    """Checks each result before anything casts or broadcasts it, which would hide the fault."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.name = env.spec.id if env.spec else type(env.unwrapped).__name__
        leaves = leaves_of(space := env.observation_space)
        self._leaves = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, Leaf)}
        self._shape = (
            space.shape if isinstance(space, Box) and space.low.dtype.kind == "f" else None
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        try:
            result = (
                self.env.reset(seed=seed, options=options) if options else self.env.reset(seed=seed)
            )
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

    def step(self, action: Any) -> Any:
        try:
            result = self.env.step(action)
        except ValueError as error:
            if "(expected 5, got 4)" not in str(
                error
            ):  # an inner wrapper has tripped over it first
                raise
            raise self._not_five() from error
        if not isinstance(result, tuple) or len(result) != 5:
            raise self._not_five()
        obs = result[0]
        if type(obs) is not np.ndarray or obs.shape != self._shape:
            self._check(obs)
        return result

    def _not_five(self) -> ValueError:
        return ValueError(
            f"{self.name}.step must return five values: obs, reward, terminated, truncated, info. "
            "If it returns `done`, split that into terminated (the task ended) and truncated (time ran out)."
        )

    def _check(self, obs: Any) -> None:
        for path, space in self._leaves.items():
            try:
                leaf = leaf_at(obs, path)
            except (IndexError, KeyError, TypeError):
                raise ValueError(
                    f"{self.name} returned an observation with no obs{spell(path)}, but its observation_space has "
                    "that part. Make the two agree."
                ) from None
            array = np.asarray(leaf)
            if (
                array.shape != space.shape
                or array.dtype.kind not in "biuf"
                or not can_hold(space, array)
            ):
                self._refuse(leaf, space, f" as obs{spell(path)}" if path else "")

    def _refuse(self, obs: Any, space: Any, place: str) -> NoReturn:
        array = np.asarray(obs)
        if array.shape != space.shape or array.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.name} returned the observation {obs!r} of shape {array.shape}{place}, but its "
                f"observation_space has shape {space.shape}. Make the two agree."
            )
        kind = ValueError if np.isfinite(array).all() else FloatingPointError
        raise kind(
            f"{self.name} returned {obs!r}{place}, which {space} cannot hold. Make the two agree."
        )


def can_hold(space: Any, array: np.ndarray) -> bool:
    """Whether an array of the right shape survives a cast to the space, and names only categories that it has."""
    if isinstance(space, Discrete):
        number = array.item()
        return bool(0 <= number - int(space.start) < int(space.n) and number % 1 == 0)
    if array.dtype != space.dtype and space.dtype.kind in "iu":
        with np.errstate(invalid="ignore"):
            if (array.astype(space.dtype) != array).any():
                return False
    if not isinstance(space, MultiDiscrete):
        return True
    return not (
        np.count_nonzero(array < space.start) or np.count_nonzero(array - space.start >= space.nvec)
    )
