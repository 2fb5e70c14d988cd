"""An arm's settings as version 1 of a study's file held them, so that such a file can be resumed.

That version has one digest for each function or class, which leaves some values out. Their names
are collected here, since nothing shows whether they have changed. Whatever goes into a digest here
must stay as it is, or no such file would match.
"""

import hashlib
import inspect
import json
from functools import partial
from types import CodeType, FunctionType, ModuleType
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
from rlbook.studies.plans import Plan
from rlbook.studies.results import Settings
from rlbook.studies.settings import describe

DATA = (int, float, str, Linear, np.generic, np.ndarray, Tensor, range)
GENERATED = "<string>"  # the file name of the methods that a dataclass writes


def described(settings: Settings, plan: Plan) -> tuple[Settings, list[str]]:
    """An arm's present settings in the form of version 1, and the names of what that leaves out."""
    walk = Walk()
    old = describe(plan, walk.show)

    # Of an env of the user's own that is registered as "module:Class", it has only that text.
    env = plan.get("env")
    is_own_id = isinstance(env, str) and env in settings["digests"]
    if is_own_id and isinstance(gym.registry[plan["env"]].entry_point, str):
        walk.unrecorded.add(plan["env"])
    return old, sorted(walk.unrecorded)


class Walk:
    """Follows settings through the user's own code, and notes what it cannot record.

    Each method returns JSON data. Its `name` is what a message would call the value, and "" leaves
    that to the keys of the next dict.
    """

    def __init__(self) -> None:
        self.unrecorded: set[str] = set()
        self._seen: set[int] = set()  # the ids of the code that the present setting has reached

    def show(self, value: object, name: str) -> object:
        """A setting. Code of the user's own appears as its name and a digest."""
        if isinstance(value, dict):
            return {str(key): self.show(item, name) for key, item in value.items()}
        if isinstance(value, Stream):
            return self.show({"kind": type(value), **value.settings()}, name)
        if not callable(value) or isinstance(value, Linear):
            return self._data(value, name)

        self._seen = set()
        content = self._content(value, name)
        if not isinstance(value, partial) and not is_users(value):
            return content
        digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()
        return f"{name_of(value)} {digest[:8]}"

    def _data(self, value: object, name: str) -> object:
        if isinstance(value, Linear) and type(value) is not Linear:
            self.unrecorded.add(name)  # the subclass's code
            value = Linear(value.start, value.end, value.steps)
        data = to_json(value)
        if '{"name": ' in json.dumps(data):  # what `to_json` makes of an object it does not know
            self.unrecorded.add(name)
        return data

    def _content(self, value: object, name: str) -> object:
        """Anything that code refers to."""
        if isinstance(value, DATA):
            return self._data(value, name)
        if isinstance(value, dict):
            return [[str(key), self._content(x, name or str(key))] for key, x in value.items()]
        if isinstance(value, list | tuple):
            return [self._content(item, name) for item in value]
        if isinstance(value, partial):
            return self._content([value.func, value.args, value.keywords], name)
        if callable(value):
            return self._callable(value, name)

        is_library = isinstance(value, ModuleType) and not is_users_module(value.__name__)
        if value is not None and not is_library:
            self.unrecorded.add(name)
        return None

    def _callable(self, value: Any, name: str) -> object:
        if id(value) in self._seen or not is_users(value):
            is_code = inspect.isclass(value) or inspect.isroutine(value)
            if not is_code or inspect.ismethod(value):
                self.unrecorded.add(name)  # what the object holds
            return name_of(value)

        self._seen.add(id(value))
        if inspect.isclass(value):
            return self._class(value)
        value = inspect.unwrap(value)
        if inspect.isfunction(value):
            return self._function(value, name)
        if inspect.ismethod(value):
            self.unrecorded.add(name)
        return self._content([type(value), getattr(value, "__dict__", None)], name)

    def _class(self, kind: type) -> object:
        """Its bases and its members. Of the special methods, only `__init__` is recorded."""
        members = {}
        for key, member in vars(kind).items():
            if key == "__init__" or not key.startswith("__"):
                members[key] = member
            elif _is_written_by_user(member):
                self.unrecorded.add(kind.__name__)
        return self._content([kind.__bases__, members], "")

    def _function(self, function: FunctionType, name: str) -> object:
        """Its source, its defaults, and the values that it reads from outside."""
        defaults = [function.__defaults__, function.__kwdefaults__]
        if function.__name__ == "__init__" and function.__code__.co_filename == GENERATED:
            parameters = list(inspect.signature(function).parameters)
            return self._content([parameters, *defaults], name)

        closure = dict(inspect.getclosurevars(function).nonlocals)
        loaded = sources.operands(function.__code__, "LOAD_GLOBAL")
        read = {key: function.__globals__[key] for key in loaded if key in function.__globals__}
        source = _source(function)
        values = [self._content(default, function.__name__) for default in defaults]
        values += [self._content(closure, ""), self._content(read, "")]
        return [source, values]


def _is_written_by_user(member: object) -> bool:
    if not inspect.isfunction(member):
        return False
    return inspect.unwrap(member).__code__.co_filename != GENERATED and is_users(member)


def _source(function: FunctionType) -> str:
    try:
        return sources.tidied(inspect.getsource(function))
    except OSError:  # it was typed at a prompt, say
        code = function.__code__
        constants = [x for x in code.co_consts if not isinstance(x, CodeType)]
        return repr((code.co_code, code.co_names, constants))
