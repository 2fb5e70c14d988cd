"""The vector env that `rl.make` builds by default, and what it shares with the async one."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv

Builder = Callable[[], gym.Env]


class NotesSettings:
    """Keeps in `given` what `set_attr` gave the copies, which is a part of their task."""

    given: dict[str, Any]

    def _note(self, name: str, values: object) -> None:
        self.given.pop(name, None)  # so that they stand in the order that they were last given
        self.given[name] = values


class InProcess(NotesSettings, SyncVectorEnv):
    """gymnasium's sync env, with no resets of its own."""

    def __init__(self, env_fns: Sequence[Builder]) -> None:
        self.given = {}
        super().__init__(env_fns, autoreset_mode=AutoresetMode.DISABLED)

    def set_attr(self, name: str, values: object) -> None:
        super().set_attr(name, values)
        self._note(name, values)
