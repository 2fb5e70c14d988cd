"""Where to cut off episodes that may never end, when whole ones are asked for."""

import warnings
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

EPISODE_CAP = 10_000  # how much of an endless episode counts
ENDLESS = 100_000  # an env that declares no time limit may still keep one itself, so it gets this long to show that


class Cap:
    """With `max_steps`, every episode is cut off there. Otherwise none is, unless the env proves to be endless.

    Then that episode, and every later one, counts for its first EPISODE_CAP steps.
    """

    def __init__(self, max_steps: int | None, copies: int, name: str) -> None:
        self.name, self.given = name, max_steps is not None
        self.counted, self.cut_at = (
            (EPISODE_CAP, ENDLESS) if max_steps is None else (max_steps, max_steps)
        )
        self._totals = np.zeros(copies)  # each copy's return after `counted` steps

    def cut(self, length: np.ndarray, total: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Which copies to cut off after this step. Their `length` and `total` are set back to what counts."""
        np.copyto(self._totals, total, where=length == self.counted)
        cut = (length >= self.cut_at) & ~ended
        if cut.any():
            self.cut_at = self.counted
            length[cut], total[cut] = self.counted, self._totals[cut]
            cause = "Raise max_steps." if self.given else (
                f"It declares no time limit, and one episode ran for {ENDLESS:,} steps. "
                "Give the env one with max_episode_steps, or pass max_steps."
            )  # fmt: skip
            message = f"An episode of {self.name} was cut off at the cap of {self.counted:,} steps. {cause}"
            warnings.warn(message, stacklevel=5)
        return cut


def declares_time_limit(env: Any) -> bool:
    """Whether every copy is under gymnasium's TimeLimit, or is registered with a limit."""
    core = env.unwrapped
    if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        return all(core.call("has_wrapper_attr", "_max_episode_steps"))
    if isinstance(env, VectorEnv):
        return bool(
            env.spec and (env.spec.max_episode_steps or env.spec.kwargs.get("max_episode_steps"))
        )
    return bool(env.has_wrapper_attr("_max_episode_steps"))
