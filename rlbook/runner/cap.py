"""Where to cut off episodes that may never end, when whole ones are asked for."""

import warnings

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from rlbook.envs import Env
from rlbook.envs.workers import Workers
from rlbook.runner.copies import Copies
from rlbook.runner.rows import Outcome

EPISODE_CAP = 10_000  # how many steps of an endless episode count
ENDLESS = 100_000  # an env that declares no time limit may keep one itself, and gets this long


class Cap:
    """With `max_steps`, every episode is cut off there.

    Otherwise none is, unless the env proves to be endless. Then that episode, and every later one,
    counts for its first EPISODE_CAP steps.
    """

    def __init__(self, max_steps: int | None, copies: int, name: str) -> None:
        self.name = name
        self.max_steps = max_steps
        self.counted = max_steps or EPISODE_CAP
        self.cut_at = max_steps or ENDLESS
        self._totals = np.zeros(copies)  # each copy's return after `counted` steps

    def cut(self, outcome: Outcome, length: np.ndarray, total: np.ndarray) -> np.ndarray:
        """Truncate the episodes that have reached the cap, and say in which copies.

        Their `length` and `total` are set back, in place, to what counts.
        """
        np.copyto(self._totals, total, where=length == self.counted)
        cut = (length >= self.cut_at) & ~(outcome.terminated | outcome.truncated)
        if cut.any():
            self.cut_at = self.counted
            outcome.truncated[cut] = True
            length[cut] = self.counted
            total[cut] = self._totals[cut]
            warnings.warn(self._warning(), stacklevel=5)  # the line that called rl.evaluate
        return cut

    def _warning(self) -> str:
        event = f"An episode of {self.name} was cut off at the cap of {self.counted:,} steps."
        if self.max_steps:
            return f"{event} Raise max_steps."
        return (
            f"{event} It declares no time limit, and one episode ran for {ENDLESS:,} steps. "
            "Give the env one with max_episode_steps, or pass max_steps."
        )


def cap_for(env: Env, copies: Copies, max_steps: int | None) -> Cap | None:
    """The cap for this env's episodes, or None if its own time limit is all that they need."""
    if max_steps is None and declares_time_limit(env):
        return None
    return Cap(max_steps, copies.n, copies.name)


def declares_time_limit(env: Env) -> bool:
    """Whether every copy is under gymnasium's TimeLimit, or is registered with a limit."""
    if isinstance(env, gym.Env):
        return _is_under_time_limit(env)
    core = env.unwrapped
    if isinstance(core, SyncVectorEnv):
        return all(map(_is_under_time_limit, core.envs))
    if isinstance(core, AsyncVectorEnv | Workers):
        # A copy in another process can only describe itself: "<TimeLimit<CartPoleEnv instance>>".
        return all("<TimeLimit<" in description for description in core.call("__str__"))
    if env.spec is None:
        return False
    return bool(env.spec.max_episode_steps or env.spec.kwargs.get("max_episode_steps"))


def _is_under_time_limit(env: gym.Env) -> bool:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, TimeLimit):
            return True
        env = env.env
    return False
