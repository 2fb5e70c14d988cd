"""A count of the calls of an env's `step` and `reset`, which shows that someone else has used it.

The count is an attribute of the env, and the counting is added to the methods of its class. So the
env keeps its type, and is copied and pickled as before. Envs that no runner has watched are not
counted.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlbook.envs import Env
from rlbook.envs.workers import Workers

COUNT = "_rlbook_calls"  # on an env, its count; on a method, the mark that it counts


class Calls:
    """Watches an env, the env under its wrappers, and each of its copies in this process."""

    def __init__(self, env: Env) -> None:
        outermost = [env]
        if isinstance(env.unwrapped, SyncVectorEnv):
            outermost += env.unwrapped.envs
        by_id = {id(layer): layer for outer in outermost for layer in (outer, outer.unwrapped)}
        self._layers = list(by_id.values())
        for layer in self._layers:
            _watch(layer)
        self.note()

    def note(self) -> None:
        """Remember the counts as they are now."""
        self._noted = self._counts()

    def have_changed(self) -> bool:
        """Whether there has been a call since the last `note`."""
        return self._counts() != self._noted

    def _counts(self) -> list[int | None]:
        return [vars(layer).get(COUNT) for layer in self._layers]


def _watch(env: Env) -> None:
    vars(env).setdefault(COUNT, 0)
    # An async env's `step` and `reset` go through these two, which a user may also call.
    is_async = isinstance(env, AsyncVectorEnv | Workers)
    names = ("step_async", "reset_async") if is_async else ("step", "reset")
    for name in names:
        owner = next(base for base in type(env).__mro__ if name in vars(base))
        method = vars(owner)[name]
        if name in vars(env) or not inspect.isfunction(method):
            _watch_own_method(env, name)
        elif not hasattr(method, COUNT):
            setattr(owner, name, _counting(method))


def _counting(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def counted(self: object, *arguments: Any, **keywords: Any) -> Any:
        attributes = self.__dict__
        if COUNT in attributes:
            attributes[COUNT] += 1
        return method(self, *arguments, **keywords)

    setattr(counted, COUNT, True)
    return counted


def _watch_own_method(env: Env, name: str) -> None:
    """For a method that this one env holds itself. Unlike a closure, a partial can be pickled."""
    method = getattr(env, name)
    is_watched = getattr(method, "func", None) is _call
    if not is_watched:
        setattr(env, name, functools.partial(_call, env, method))


def _call(env: Env, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    vars(env)[COUNT] = vars(env).get(COUNT, 0) + 1
    return method(*arguments, **keywords)
