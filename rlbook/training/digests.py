"""Digests that tell whether settings, and all that the user's own code in them uses, have changed.

Every value is pickled into a hash, and never unpickled. Code, tensors and envs are first given a
form of their own (see `digest_forms`). `references` finds the values that a function reads.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv, VectorWrapper

from rlbook._utils import sources
from rlbook._utils.origin import is_users, is_users_module
from rlbook.envs.vectors import NotesSettings
from rlbook.runner.calls import COUNT
from rlbook.schedules import KINDS
from rlbook.training import digest_forms
from rlbook.training.digest_forms import Form
from rlbook.training.references import References

UNKNOWN = "cannot be compared"
LENGTH = 12  # of a digest, in hexadecimal digits
IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, tuple)
PLAIN = (type(None), bool, int, float, str, range, *KINDS.values())


def digests(settings: dict[str, object]) -> dict[str, str]:
    """By name, a digest of each setting that is more than plain data.

    Each function, class and value of the user's own behind a setting gets a digest too. One that
    cannot be worked out is `UNKNOWN`.
    """
    table = DigestTable()
    for name, value in settings.items():
        if isinstance(value, str):
            table.add_env_ids([value])
        elif not _is_plain(value):
            table.add(name, value)
    return dict(sorted(table.by_name.items()))


def task_of(env: object) -> str | None:
    """A digest of what an env was made from: its id or code, its options and `set_attr`.

    It is None if that is not known.
    """
    origin = _origin_of(env)
    if origin is None:
        return None

    table = DigestTable()
    source = origin.source
    if isinstance(source, EnvSpec):
        table.add_env_ids([source.id])
        source = (source.id, source.kwargs, source.max_episode_steps)
    table.add("env", (source, (origin.options, origin.additions)))
    if UNKNOWN in table.by_name.values():
        return None
    text = repr(sorted(table.by_name.items()))
    return hashlib.sha256(text.encode()).hexdigest()[:LENGTH]


class Origin(NamedTuple):
    """What an env was made from."""

    source: object  # an EnvSpec, or the class or function that built it
    options: object  # the keywords of `rl.make`
    additions: object  # what `set_attr` gave it, or the wrappers that its spec lists


def _origin_of(env: object) -> Origin | None:
    if isinstance(env, NotesSettings):  # `rl.make` made it
        recipe = env.env_fns[0]  # type: ignore[attr-defined]
        return Origin(recipe.source, recipe.options, env.given)

    if not isinstance(env, gym.Env | VectorEnv) or isinstance(env, VectorWrapper) or not env.spec:
        return None
    wrappers = [(wrapper.entry_point, wrapper.kwargs) for wrapper in env.spec.additional_wrappers]
    if any(arguments is None for _, arguments in wrappers):  # a wrapper need not record them
        return None
    # With no wrappers, this is the origin of the same env from `rl.make`.
    return Origin(env.spec, {}, wrappers or {})


def _is_plain(value: object) -> bool:
    """Whether its JSON form, or its name, says all that there is to it."""
    match value:
        case dict() if type(value) is dict:
            return all(map(_is_plain, value.values()))
        case list() | tuple() if type(value) in (list, tuple):
            return all(map(_is_plain, value))
        case type() | FunctionType():
            is_top_level = "<" not in value.__qualname__  # neither <locals> nor <lambda>
            return value.__module__.startswith("rlbook.") and is_top_level
    return type(value) in PLAIN or isinstance(value, np.number | np.bool_)


class DigestTable:
    """Each function and class of the user's own gets an entry, and so does each name it reads.

    One entry refers to another by name only, so a change shows in the entry where it was made.
    """

    def __init__(self) -> None:
        self.by_name: dict[str, str] = {}
        self._entries: dict[tuple[str, int], str] = {}  # by the name and id of each value
        self._values: list[object] = []  # held, so that no other object gets one of their ids

    def add(self, name: str, value: object, form: Callable[[], Form] | None = None) -> str:
        """Enter a value, and return the name of its entry. `form()` is digested in its place."""
        key = (name, id(value))
        if key in self._entries:
            return self._entries[key]

        # The entry comes before its digest, since a function may refer to itself.
        entry = self._unused_name(name)
        self._entries[key] = entry
        self._values.append(value)
        self.by_name[entry] = UNKNOWN
        with suppress(Exception):  # each type fails in a way of its own
            digested = value if form is None else form()
            self.by_name[entry] = _hash(digested, self).hex()[:LENGTH]
        return entry

    def add_class(self, kind: type) -> str:
        """Enter a class of the user's own."""
        return self.add(_short_name(kind), kind, partial(digest_forms.of_class, kind))

    def add_function(self, function: FunctionType) -> str:
        """Enter a function of the user's own, and all that it reads."""
        return self.add(_short_name(function), function, partial(self._function_form, function))

    def add_env_ids(self, texts: Iterable[str]) -> None:
        """For each text that is the id of an env of the user's own, enter what is registered."""
        for text in texts:
            if text in gym.registry:
                self._add_spec(gym.registry[text])

    def _add_spec(self, spec: EnvSpec) -> None:
        creator: object = spec.entry_point
        if isinstance(creator, str):  # "module:name"
            if not is_users_module(creator.partition(":")[0]):
                return
            creator = load_env_creator(creator)
        elif not is_users(creator):
            return
        self.add(spec.id, spec, lambda: (creator, spec.kwargs, spec.max_episode_steps))

    def _function_form(self, function: FunctionType) -> Form:
        references = References(function)
        read = [self._add_reference(name, value) for name, value in references.values()]
        self.add_env_ids(references.texts)
        for name, text in references.environment():
            read.append(self.add(f"the variable {name}", text))
        source = sources.text_of(function)
        return source, function.__defaults__, function.__kwdefaults__, vars(function), read

    def _add_reference(self, name: str, value: object) -> object:
        """Enter a value that a function reads, and return what stands for it there."""
        if isinstance(value, ModuleType):
            return value.__name__
        if value is os.environ:
            return "environ"  # only the variables that the function names count
        if isinstance(value, type | FunctionType):
            return value  # one of the user's own gets an entry under its own name
        if isinstance(value, str):
            self.add_env_ids([value])
        return self.add(name, value)

    def _unused_name(self, name: str) -> str:
        entry = name
        number = 1
        while entry in self.by_name:
            number += 1
            entry = f"{name} ({number})"
        return entry


class Hasher(pickle.Pickler):
    """A pickler whose output depends on what an object holds, and not on the process it is in."""

    def __init__(self, write: Callable[[bytes], object], table: DigestTable) -> None:
        super().__init__(SimpleNamespace(write=write), protocol=4)
        self.fast = True  # no memo, which would tell two equal strings from one
        self.table = table
        self._numbers: dict[int, int] = {}  # by id, for each mutable value in the order met
        self._values: list[object] = []  # held, so that no other object gets one of their ids

    def persistent_id(self, value: object) -> Form | None:
        """pickle asks this of every value, and writes the answer in its place unless it is None."""
        if type(value) in IMMUTABLE:
            return None
        if isinstance(value, FunctionType):
            if COUNT in vars(value):  # a runner has wrapped this method, to count its calls
                return self.persistent_id(vars(value)["__wrapped__"])
            if is_users_module(value.__globals__.get("__name__", "__main__")):
                return self.table.add_function(value)
        if isinstance(value, type) and is_users(value):
            return self.table.add_class(value)
        if isinstance(value, set | frozenset):  # their order changes from one process to the next
            return "set", tuple(sorted(_hash(item, self.table) for item in value))
        constant = digest_forms.of_constant(value)
        if constant is not None:
            return constant

        # With no memo, pickle itself would never finish a value that holds itself.
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)]
        self._numbers[id(value)] = len(self._numbers)
        self._values.append(value)
        return digest_forms.of_content(value)


def _hash(value: object, table: DigestTable) -> bytes:
    digest = hashlib.sha256()
    Hasher(digest.update, table).dump(value)
    return digest.digest()


def _short_name(code: type | FunctionType) -> str:
    """Its name without the function that it was defined in."""
    return code.__qualname__.rpartition("<locals>.")[2]
