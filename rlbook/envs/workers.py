"""The vector env that `rl.make` builds for backend="async": each copy in a process of its own.

`Workers` is what the user holds. Inside it is a `Pool`, which is gymnasium's async env, and is
replaced if its processes end. In each of those, a `WorkerCopy` wraps the user's env.
"""

import multiprocessing
import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv, VectorWrapper

from rlbook.envs.checked import Checked
from rlbook.envs.info_numbers import numbers_in
from rlbook.envs.structured import RUNNER_KEYS, StepResult
from rlbook.envs.vectors import Builder, NotesSettings
from rlbook.trees import Tree

UNGUARDED = 78  # the exit code of a worker that found itself running the user's whole script again
START_WAIT = 10.0  # seconds for all the workers to get that far
STOP_WAIT = 5.0  # seconds for all the workers to end when told to
ENVELOPE_KEY = "envelope"
ALWAYS_SENDABLE = (type(None), bool, int, float, str, np.number, np.bool_)


class Workers(NotesSettings, VectorWrapper):
    """gymnasium's async env, with no resets of its own, and new workers if the old ones end."""

    env: "Pool"

    def __init__(self, env_fns: Sequence[Builder]) -> None:
        self.env_fns = env_fns
        self.given = {}
        super().__init__(Pool(env_fns))

    @property
    def unwrapped(self) -> "Workers":
        return self  # a pool may be replaced, so nobody else should hold on to one

    def __getattr__(self, name: str) -> Any:
        """The rest of an AsyncVectorEnv, such as `step_wait` and `processes`."""
        if name == "env" or name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.env, name)

    def __repr__(self) -> str:
        return VectorEnv.__repr__(self)

    def running_pool(self) -> "Pool":
        """The pool, or a new one with a warning if its workers were stopped or have failed."""
        if not self.env.needs_replacing():
            return self.env
        stop(self.env)
        pool = Pool(self.env_fns)
        for name, values in self.given.items():
            pool.set_attr(name, values)
        self.env = pool
        warnings.warn(
            "This env's workers were stopped, and it has new ones. They have what set_attr gave, "
            "but lack any other change to the old copies.",
            stacklevel=2,
        )
        return pool

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple:
        self.running_pool()
        self.reset_async(seed, options)
        return self.env.reset_wait()

    def step(self, actions: Tree) -> tuple:
        self.step_async(actions)
        return self.env.step_wait()

    def reset_async(
        self, seed: Any = None, options: dict[str, Any] | None = None, *, sealed: bool = False
    ) -> None:
        """Begin a reset. With `sealed`, its infos are for `unseal` to read."""
        self.env.seal_infos(sealed)
        self.env.reset_async(seed, options)

    def step_async(self, actions: Tree, *, sealed: bool = False) -> None:
        """Begin a step. With `sealed`, its infos are for `unseal` to read."""
        self.env.seal_infos(sealed)
        self.env.step_async(actions)

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple:
        return self.running_pool().call(name, *arguments, **keywords)

    def get_attr(self, name: str) -> tuple:
        return self.running_pool().get_attr(name)

    def set_attr(self, name: str, values: object) -> None:
        self.running_pool().set_attr(name, values)
        self._note(name, values)

    def close(self, **keywords: Any) -> None:
        self.env.close(**keywords)
        self.env.was_closed_by_user = True


class Pool(AsyncVectorEnv):
    """One set of worker processes. It says when a script lacks its main guard."""

    def __init__(self, env_fns: Sequence[Builder]) -> None:
        self.was_closed_by_user = False
        self._seals_infos = False
        builders = [partial(_build_in_worker, build) for build in env_fns]
        try:
            super().__init__(builders, autoreset_mode=AutoresetMode.DISABLED)
        except RuntimeError as error:
            if "bootstrapping phase" in str(error):  # Python's refusal, inside the worker
                os._exit(UNGUARDED)  # the main process says it once, for all the workers
            raise
        except (EOFError, ConnectionError):
            lacks_main_guard = self._wait_for_unguarded()
            self.closed = True
            if not lacks_main_guard:
                raise
            raise RuntimeError(
                "With backend='async', each worker here starts by importing your script, and so "
                "ran rl.make again. Put the lines that make envs and train under "
                "`if __name__ == \"__main__\":`, or use backend='sync'."
            ) from None

    def needs_replacing(self) -> bool:
        return not self.was_closed_by_user and (self.closed or any_has_quit(self))

    def seal_infos(self, sealed: bool) -> None:
        """Tell the copies whether to seal their infos, if that is news to them."""
        if sealed != self._seals_infos:
            self.call("seal_infos", sealed)
            self._seals_infos = sealed

    def _wait_for_unguarded(self) -> bool:
        """End the workers of a failed start, and say whether one ran the user's script again."""
        processes = getattr(self, "processes", ())
        started = [process for process in processes if process.pid is not None]
        if not started:  # then it was the fork server that imported the script, and left
            return multiprocessing.get_start_method() == "forkserver"
        for process in started:
            process.join(START_WAIT / len(started))
            process.kill()
        return any(process.exitcode == UNGUARDED for process in started)


def any_has_quit(pool: AsyncVectorEnv) -> bool:
    """Whether a worker has left in good order, as it does after an error or Ctrl-C reached it."""
    if None in pool.parent_pipes:  # it has reported its error, and may still be closing its env
        return True
    return any(process.exitcode == 0 for process in pool.processes)


def stop(pool: AsyncVectorEnv) -> None:
    """End all the workers, whatever they are doing. `close` would talk to them first, and fail."""
    for process in pool.processes:
        process.terminate()
    for process in pool.processes:
        process.join(STOP_WAIT / pool.num_envs)
        process.kill()
        process.join()
    pool.closed = True


@dataclass
class Envelope:
    """An info that gymnasium passes on unopened.

    It merges plain infos into arrays, casting each entry to the first copy's type and shape, and
    fails where it cannot.
    """

    info: dict[str, Any]


def unseal(merged: Mapping[str, Any], count: int) -> list[Mapping[str, Any]]:
    """From the merged info of a sealed step, each copy's entries for the runner."""
    envelopes = merged.get(ENVELOPE_KEY, [None] * count)
    return [{} if envelope is None else envelope.info for envelope in envelopes]


class WorkerCopy(gym.Wrapper):
    """Makes sure that a copy's infos and errors can be sent to the main process."""

    _seals_infos = False

    def seal_infos(self, sealed: bool) -> None:
        """From now on, send only what the runner reads, in an `Envelope`. Or stop doing so."""
        self._seals_infos = sealed

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        obs, info = _with_sendable_errors(self.env.reset, seed=seed, options=options)
        return obs, self._outgoing(info)

    def step(self, action: Tree) -> StepResult:
        obs, reward, terminated, truncated, info = _with_sendable_errors(self.env.step, action)
        return obs, reward, terminated, truncated, self._outgoing(info or {})

    def get_wrapper_attr(self, name: str) -> Any:
        """What the pool's `call`, `get_attr` and `render` ask for. The worker calls any method."""
        value = _with_sendable_errors(super().get_wrapper_attr, name)
        return partial(_with_sendable_errors, value) if callable(value) else value

    def _outgoing(self, info: dict[str, Any]) -> dict[str, Any]:
        if not self._seals_infos:
            return _sendable(info)
        entries = _sendable({key: info[key] for key in RUNNER_KEYS if key in info})
        entries |= numbers_in(info)
        return {ENVELOPE_KEY: Envelope(entries)} if entries else {}


def _build_in_worker(build: Builder) -> WorkerCopy:
    # gymnasium also builds one copy in the main process, for its spaces. Only workers are daemons.
    if multiprocessing.current_process().daemon:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to act on
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return WorkerCopy(Checked(build()))  # the runner cannot see what the env itself returned


def _with_sendable_errors(function: Callable, /, *arguments: Any, **keywords: Any) -> Any:
    """An error that cannot be pickled would never arrive, and gymnasium would wait for ever."""
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        if _survives_pickling(error):
            raise
        stand_in = RuntimeError(f"A copy in a worker process raised {error!r}.")
        stand_in.add_note(traceback.format_exc())
    # Out here it has no context. Some libraries, such as dask, have that pickled with an error.
    raise stand_in


def _sendable(info: dict[str, Any]) -> dict[str, Any]:
    """The info without what cannot be pickled, such as a lock or a lambda."""
    return {
        key: value
        for key, value in info.items()
        if isinstance(value, ALWAYS_SENDABLE) or _survives_pickling(value)
    }


def _survives_pickling(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:  # each type fails in a way of its own
        return False
    return True
