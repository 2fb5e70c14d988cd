"""The vector envs that `rl.make` builds."""

import multiprocessing
import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

UNGUARDED = 78  # the exit code of a worker that found itself running the user's whole script again
PLAIN = (type(None), bool, int, float, str, np.number, np.bool_)


class NotesSettings:
    """Keeps in `given` what `set_attr` gave the copies, which is a part of their task."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.given: dict[str, Any] = {}
        super().__init__(*arguments, **options)

    def set_attr(self, name: str, values: Any) -> None:
        super().set_attr(name, values)  # type: ignore[misc]
        self.given.pop(name, None)  # so that they stand in the order that they were last given
        self.given[name] = values


class InProcess(NotesSettings, SyncVectorEnv):
    """gymnasium's sync env."""


class Workers(NotesSettings, AsyncVectorEnv):
    """gymnasium's async env. It says when a script lacks its main guard."""

    def __init__(self, env_fns: Sequence[Callable[[], gym.Env]], **options: Any) -> None:
        try:
            super().__init__(env_fns, **options)
        except RuntimeError as error:
            if "bootstrapping phase" in str(error):  # Python's refusal, inside the worker
                os._exit(UNGUARDED)  # the main process says it once, for all the workers
            raise
        except (EOFError, ConnectionError):
            if not self._lacks_main_guard():
                raise
            raise RuntimeError(
                "With backend='async', each worker here starts by importing your script, and so ran rl.make again. "
                "Put the lines that make envs and train under `if __name__ == \"__main__\":`, or use backend='sync'."
            ) from None

    def _lacks_main_guard(self) -> bool:
        """Stops the workers. Where none was started, it was the fork server that imported the script and left."""
        started = [
            process for process in vars(self).get("processes", ()) if process.pid is not None
        ]
        for process in started:
            process.join(10 / len(started))
            process.kill()
        self.closed = True
        if not started:
            return multiprocessing.get_start_method() == "forkserver"
        return any(process.exitcode == UNGUARDED for process in started)

    def set_attrs_again(self) -> None:
        """Give new workers what the old ones were given."""
        for name, values in list(self.given.items()):
            self.set_attr(name, values)


class SendableInfo(gym.Wrapper):
    """Leaves out of an info what cannot be sent to the main process, such as a lock or a lambda."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, _sendable(info)

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, _sendable(info or {})


def _sendable(info: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in info.items()
        if isinstance(value, PLAIN) or _survives_pickling(value)
    }


def _survives_pickling(value: Any) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:  # each type fails in a way of its own
        return False
    return True
