"""Counting the calls of an env's `step` and `reset`, by which the runner knows that someone else has used it.

The count is an attribute of the env, and the counting is added to the methods of its class. So the env keeps its
type, and is copied and pickled as before. Envs that no runner has watched are not counted.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

COUNT = "_rlbook_calls"


class Calls:
    """Watches `env`: itself, the env under its wrappers, and each of its copies that lives in this process."""

    def __init__(self, env: Any) -> None:
        core = env.unwrapped
        outer = [env, *core.envs] if isinstance(core, SyncVectorEnv) else [env]
        layers = {id(layer): layer for each in outer for layer in (each, each.unwrapped)}
        self._layers = list(layers.values())
        for layer in self._layers:
            _watch(
                layer,
                ("step_async", "reset_async")
                if isinstance(layer, AsyncVectorEnv)
                else ("step", "reset"),
            )

    def counts(self) -> list[int | None]:
        return [vars(layer).get(COUNT) for layer in self._layers]


def _watch(env: Any, names: Iterable[str]) -> None:
    vars(env).setdefault(COUNT, 0)
    for name in names:
        owner = next(base for base in type(env).__mro__ if name in vars(base))
        method = vars(owner)[name]
        if name in vars(env) or not inspect.isfunction(
            method
        ):  # this one env has a method of its own
            if getattr(own := getattr(env, name), "func", None) is not _call:
                setattr(env, name, functools.partial(_call, env, own))
        elif not hasattr(method, COUNT):
            setattr(owner, name, _counting(method))


def _counting(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def counted(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if COUNT in (attributes := self.__dict__):
            attributes[COUNT] += 1
        return method(self, *arguments, **keywords)

    setattr(counted, COUNT, True)
    return counted


def _call(env: Any, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    vars(env)[COUNT] = vars(env).get(COUNT, 0) + 1
    return method(*arguments, **keywords)
