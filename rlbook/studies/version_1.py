"""A study's settings as version 1 of its file held them, to compare such a file with the study that is asked for now.

It had one digest for each function or class, and that left some values out. Their names are collected here, since
nothing shows whether they have changed.
"""

import hashlib
import inspect
import json
from functools import partial
from types import CodeType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from rlbook._utils import sources
from rlbook._utils.checks import name_of
from rlbook._utils.origin import is_users, is_users_module
from rlbook.agents.base.option_values import to_json
from rlbook.rewards import Stream
from rlbook.schedules import Linear
from rlbook.studies.settings import describe

DATA = (int, float, str, Linear, np.generic, np.ndarray, Tensor, range)


def described(settings: dict[str, Any], plan: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Today's settings of an arm in that form, and the names of what the form leaves out."""
    walk = Walk()
    old = describe(plan, walk.identify)
    env = plan.get("env")
    if (
        isinstance(env, str)
        and env in settings["digests"]
        and isinstance(gym.registry[env].entry_point, str)
    ):
        walk.passed_over.add(
            env
        )  # the user's own class, registered as "module:Class", went by that text
    return old, sorted(walk.passed_over)


class Walk:
    def __init__(self) -> None:
        self.passed_over: set[str] = set()

    def identify(self, value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {str(key): self.identify(item, name) for key, item in value.items()}
        if isinstance(value, Stream):
            return self.identify({"kind": type(value), **value.settings()}, name)
        if not callable(value) or isinstance(value, Linear):
            return self._data(value, name)
        if not isinstance(value, partial) and not is_users(value):
            return self._content(value, name, set())
        text = json.dumps(self._content(value, name, set()))
        return f"{name_of(value)} {hashlib.sha256(text.encode()).hexdigest()[:8]}"

    def _data(self, value: Any, name: str) -> Any:
        if isinstance(value, Linear) and type(value) is not Linear:
            self.passed_over.add(name)
            value = Linear(value.start, value.end, value.steps)
        if '{"name": ' in json.dumps(data := to_json(value)):
            self.passed_over.add(name)
        return data

    def _content(self, value: Any, name: str, seen: set[int]) -> Any:
        if isinstance(value, DATA):
            return self._data(value, name)
        if isinstance(value, dict):
            return [
                [str(key), self._content(item, name or str(key), seen)]
                for key, item in value.items()
            ]
        if isinstance(value, list | tuple):
            return [self._content(item, name, seen) for item in value]
        if isinstance(value, partial):
            return self._content([value.func, value.args, value.keywords], name, seen)
        if not callable(value):
            if value is not None and not (
                isinstance(value, ModuleType) and not is_users_module(value.__name__)
            ):
                self.passed_over.add(name)
            return None
        if id(value) in seen or not is_users(value):
            if not (inspect.isclass(value) or inspect.isroutine(value)) or inspect.ismethod(value):
                self.passed_over.add(name)
            return name_of(value)
        seen.add(id(value))
        return self._code(value, name, seen)

    def _code(self, value: Any, name: str, seen: set[int]) -> Any:
        if inspect.isclass(value):
            members = {
                key: x
                for key, x in vars(value).items()
                if key == "__init__" or not key.startswith("__")
            }
            special = (
                x for key, x in vars(value).items() if key not in members and inspect.isfunction(x)
            )
            if any(
                inspect.unwrap(x).__code__.co_filename != "<string>" and is_users(x)
                for x in special
            ):
                self.passed_over.add(value.__name__)
            return self._content([value.__bases__, members], "", seen)
        value = inspect.unwrap(value)
        if not inspect.isfunction(value):
            if inspect.ismethod(value):
                self.passed_over.add(name)
            return self._content([type(value), getattr(value, "__dict__", None)], name, seen)
        defaults = [value.__defaults__, value.__kwdefaults__]
        if (
            value.__name__ == "__init__" and value.__code__.co_filename == "<string>"
        ):  # a dataclass wrote it
            return self._content([list(inspect.signature(value).parameters), *defaults], name, seen)
        read = (
            key
            for key in sources.operands(value.__code__, "LOAD_GLOBAL")
            if key in value.__globals__
        )
        outer = [
            dict(inspect.getclosurevars(value).nonlocals),
            {key: value.__globals__[key] for key in read},
        ]
        return [
            _source(value),
            self._content(defaults, value.__name__, seen) + self._content(outer, "", seen),
        ]


def _source(function: Any) -> str:
    try:
        return sources.tidied(inspect.getsource(function))
    except OSError:
        code = function.__code__
        return repr(
            (
                code.co_code,
                code.co_names,
                [x for x in code.co_consts if not isinstance(x, CodeType)],
            )
        )
