"""Telling whether settings, and all that the user's own code in them refers to, are as they were.

Every value is pickled into a hash, and never unpickled. Code, tensors and envs get a form of their own first, since
their pickles would differ between two processes that do the same.
"""

import copy
import dataclasses
import hashlib
import importlib
import importlib.util
import os
import pickle
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from torch import Tensor, nn

from rlbook._utils import sources
from rlbook._utils.origin import is_users, is_users_module
from rlbook.agents.base.agent import Agent
from rlbook.envs import Spaces
from rlbook.envs.serialized import space_to_json
from rlbook.envs.structured import Leaf, leaves_of
from rlbook.envs.vectors import NotesSettings
from rlbook.episodes import Episodes
from rlbook.replay.store import Store
from rlbook.runner.calls import COUNT
from rlbook.schedules import Linear, arguments_of
from rlbook.state import attributes, values
from rlbook.state.tensors import tensors_of

UNKNOWN = "cannot be compared"
IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, tuple)
# What Python has put into a class, and says nothing that the rest does not.
NOT_MEMBERS = ("_abc_impl", "_is_protocol", "_asdict", "_make", "_replace", "__annotate_func__")


def digests(settings: dict[str, Any]) -> dict[str, str]:
    """By name, a digest of each setting that is more than plain data, and of all the code and values behind it."""
    found = Digests()
    for name, value in settings.items():
        if isinstance(value, str):
            found.add_registered([value])
        elif not _is_plain(value):
            found.add(name, value)
    return dict(sorted(found.by_name.items()))


def task_of(env: Any) -> str | None:
    """A digest of what an env was made from: its id or code, its options and `set_attr`. None if that is not known."""
    settings: Any
    if isinstance(env, NotesSettings):
        recipe = env.env_fns[0]  # type: ignore[attr-defined]
        source, settings = recipe.source, (recipe.options, env.given)
    elif (
        isinstance(env, gym.Env | gym.vector.VectorEnv)
        and env.spec
        and not isinstance(env, gym.vector.VectorWrapper)
    ):
        wrappers = [(x.entry_point, x.kwargs) for x in env.spec.additional_wrappers]
        if any(
            arguments is None for _, arguments in wrappers
        ):  # such a wrapper does not record them
            return None
        source, settings = env.spec, ({}, wrappers or {})
    else:
        return None
    found = Digests()
    if isinstance(source, EnvSpec):
        found.add_registered([source.id])
        source = source.id, source.kwargs, source.max_episode_steps
    found.add("env", (source, settings))
    if UNKNOWN in found.by_name.values():
        return None
    return hashlib.sha256(repr(sorted(found.by_name.items())).encode()).hexdigest()[:12]


def _is_plain(value: Any) -> bool:
    """Whether its JSON form, or its name, says all that there is to it."""
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    if isinstance(value, type | FunctionType):
        return value.__module__.startswith("rlbook.") and "<" not in value.__qualname__
    return type(value) in (type(None), bool, int, float, str, Linear, range) or isinstance(
        value, np.number | np.bool_
    )


class Digests:
    """Each function and class of the user's own gets an entry, and so does each name that one of them reads."""

    def __init__(self) -> None:
        self.by_name: dict[str, str] = {}
        self._entered: dict[
            tuple[str, int], tuple[str, Any]
        ] = {}  # it holds each value, so that its id stays its own

    def add(self, name: str, value: Any, form: Any = None) -> str:
        """Enter a value, and return the name of its entry. `form()` gives what is digested in its place."""
        if (name, id(value)) in self._entered:
            return self._entered[name, id(value)][0]
        entry, number = name, 1
        while entry in self.by_name:
            entry = f"{name} ({(number := number + 1)})"
        self._entered[name, id(value)] = entry, value
        self.by_name[entry] = UNKNOWN
        digest = hashlib.sha256()
        with suppress(Exception):  # each type fails in a way of its own
            Hasher(SimpleNamespace(write=digest.update), self).dump(
                value if form is None else form()
            )
            self.by_name[entry] = digest.hexdigest()[:12]
        return entry

    def add_registered(self, texts: Iterable[Any]) -> None:
        """An id stands for what it is registered as. The ids of installed packages go by their names."""
        for spec in (
            gym.registry[text] for text in texts if isinstance(text, str) and text in gym.registry
        ):
            entry = spec.entry_point
            is_own = (
                is_users_module(entry.partition(":")[0])
                if isinstance(entry, str)
                else is_users(entry)
            )
            if is_own:
                creator = load_env_creator(entry) if isinstance(entry, str) else entry
                self.add(
                    spec.id,
                    spec,
                    lambda x=creator, spec=spec: (x, spec.kwargs, spec.max_episode_steps),
                )

    def function(self, function: FunctionType) -> Any:
        code = function.__code__
        read = {name: function.__globals__[name] for name in _globals_of(function)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that is not yet set
                read[name] = cell.cell_contents
        for written, names in sources.imports(code):
            name = importlib.util.resolve_name(written, function.__globals__.get("__package__"))
            if _is_importable_by_user(name):
                importlib.__import__(
                    name, fromlist=names
                )  # these may be modules that nothing has imported yet
                read[name] = importlib.import_module(name)
        used, whole = (
            sources.operands(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"),
            sources.used_whole(code),
        )
        entries = [
            entry
            for name, value in read.items()
            for entry in self._add_read(name, value, used, whole, ())
        ]
        texts = [x for each in sources.nested(code) for x in each.co_consts if isinstance(x, str)]
        self.add_registered(texts)
        if {"environ", "getenv"} & {*used, *read}:
            entries += [
                self.add(f"the variable {x}", os.environ[x])
                for x in texts
                if x.isidentifier() and x in os.environ
            ]
        return (
            sources.text_of(function),
            function.__defaults__,
            function.__kwdefaults__,
            vars(function),
            entries,
        )

    def _add_read(
        self, name: str, value: Any, used: list[str], whole: set[str], above: tuple[Any, ...]
    ) -> list[Any]:
        """Of a module of the user's own, the attributes that the function names count. If it hands it on, all do."""
        if isinstance(value, ModuleType):
            if not is_users_module(value.__name__) or value in above:
                return [value.__name__]
            names = (
                sorted(x for x in vars(value) if x[:2] != "__")
                if name.rpartition(".")[2] in whole
                else used
            )
            members = {f"{name}.{x}": vars(value)[x] for x in names if x in vars(value)}
            return [
                entry
                for x in members
                for entry in self._add_read(x, members[x], used, whole, (*above, value))
            ]
        if value is os.environ:
            return ["environ"]
        if isinstance(
            value, type | FunctionType
        ):  # one of the user's own gets an entry under its own name
            return [value]
        self.add_registered([value])
        return [self.add(name, value)]


class Hasher(pickle.Pickler):
    """A pickler whose output depends on what an object holds, and not on the process that built it."""

    def __init__(self, file: Any, digests: Digests) -> None:
        super().__init__(file, protocol=4)
        self.fast = True  # no memo, which would tell two equal strings from one
        self.digests = digests
        self._seen: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, value: Any) -> Any:
        """What stands for a value, or None for the value itself."""
        if type(value) in IMMUTABLE:
            return None
        if isinstance(value, FunctionType) and COUNT in vars(
            value
        ):  # a runner has since counted this method's calls
            return self.persistent_id(value.__wrapped__)  # type: ignore[attr-defined]
        if (form := self._named(value)) is not None:
            return form
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._content(value)

    def _named(self, value: Any) -> Any:
        """The form of what cannot change, or has an entry of its own."""
        match value:
            case type() if is_users(value):
                return self.digests.add(_short(value), value, lambda: _members(value))
            case type():
                return f"{value.__module__.partition('.')[0]}.{value.__qualname__}"
            case FunctionType() if is_users_module(value.__globals__.get("__name__", "__main__")):
                return self.digests.add(_short(value), value, lambda: self.digests.function(value))
            case ModuleType() if not is_users_module(value.__name__):
                return value.__name__
            case np.random.RandomState() if value is vars(np.random.mtrand)["_rand"]:
                return "NumPy's global generator"  # which scipy's distributions refer to, and each run seeds
            case np.dtype() | torch.dtype() | torch.device():
                return str(value)
            case np.generic():
                return str(value.dtype), value.tobytes()
            case Linear() if type(value) is Linear:
                return "Linear", tuple(arguments_of(value).items())
            case frozenset() | set():  # their order changes from one process to the next
                return "set", tuple(sorted(map(self._digest, value)))
        return None

    def _content(self, value: Any) -> Any:
        match value:
            case Tensor():
                flat = (
                    value.detach()
                    .cpu()
                    .to_dense()
                    .flatten()
                    .clone(memory_format=torch.contiguous_format)
                )
                return (
                    "tensor",
                    value.dtype,
                    tuple(value.shape),
                    flat.view(torch.uint8).numpy().tobytes(),
                )
            case np.ndarray() if type(value) is np.ndarray:
                return (
                    "array",
                    value.dtype,
                    value.shape,
                    value.tolist() if value.dtype.hasobject else value.tobytes(),
                )
            case _ if isinstance(value, values.GENERATORS):
                return "generator", values.generator_state(value)
            case FunctionType() if not hasattr(
                value, "__wrapped__"
            ):  # a library's, with what it was made from
                made_from = (
                    [cell.cell_contents for cell in value.__closure__ or ()]
                    if "<" in value.__qualname__
                    else []
                )
                return (value.__module__ or "").partition(".")[0], value.__qualname__, made_from
            case MethodType():
                return value.__func__, value.__self__
            case property():
                return value.fget, value.fset
            case cached_property():
                return (value.func,)
            case ModuleType():
                return ({name: x for name, x in vars(value).items() if not name.startswith("__")},)
            case gym.Space() if all(isinstance(leaf, Leaf) for leaf in leaves_of(value).values()):
                return type(value), space_to_json(value)
            case gym.Space():  # drawing from a space does not change it
                return type(value), {
                    name: x for name, x in vars(value).items() if name != "_np_random"
                }
            case gym.Env() | gym.vector.VectorEnv():
                return _env(value)
            case Store():
                return type(value), sorted(value.state().items())
            case Spaces():
                return value.observation, value.action
            case Episodes():
                return value.spaces, [(x.obs, x.action, x.reward, x.terminated) for x in value]
            case Agent():
                own = {path: getattr(*place) for path, place in attributes.state_of(value).items()}
                return type(value), vars(value.options), value.steps, tensors_of(value), own
            case nn.Module():  # without torch's empty tables of hooks, which differ between its versions
                held = {
                    name: x
                    for name, x in vars(value).items()
                    if name not in attributes.BOOKKEEPING or x
                }
                return type(value), dict(sorted(held.items()))
        if hasattr(value, "__wrapped__") and not is_users(
            type(value)
        ):  # a library's decorator around a function
            return (value.__wrapped__,)
        return None

    def _digest(self, value: Any) -> bytes:
        digest = hashlib.sha256()
        Hasher(SimpleNamespace(write=digest.update), self.digests).dump(value)
        return digest.digest()


def _short(code: Any) -> str:
    return str(code.__qualname__.rpartition("<locals>.")[2])


def _globals_of(function: FunctionType) -> list[str]:
    names = sources.operands(function.__code__, "LOAD_GLOBAL", "LOAD_NAME")
    return [
        name for name in names if name in function.__globals__ and not name.startswith(("__", "@"))
    ]


def _is_importable_by_user(name: str) -> bool:
    """Whether an import inside a function is of a file of the user's own. This imports nothing."""
    package = name.partition(".")[0]
    spec = importlib.util.find_spec(package) if package else None
    return spec is not None and "-packages" not in (spec.origin or "") and is_users_module(package)


def _members(kind: type) -> Any:
    """A class's bases, methods and constants. Of the special methods, those that Python wrote itself are left out."""
    members = {}
    for name, member in vars(kind).items():
        function = getattr(member, "__wrapped__", member)
        is_written = (
            isinstance(function, FunctionType) and function.__code__.co_filename != "<string>"
        )
        is_special = name.startswith("__") and name.endswith("__")
        is_field = name in getattr(kind, "_fields", ())  # of a named tuple, which `_fields` lists
        if (
            name not in NOT_MEMBERS
            and not is_field
            and (not is_special or (is_written and is_users(function)))
        ):
            members[name] = member
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    defaults = [
        (x.name, [y for y in (x.default, x.default_factory) if y is not dataclasses.MISSING])
        for x in fields
    ]
    return kind.__bases__, dict(sorted(members.items())), defaults


def _env(env: Any) -> Any:
    """An env is what it holds after a seeded reset, so that playing in it is no change. That is done to a copy."""
    if isinstance(env, SyncVectorEnv):
        return type(env), env.envs
    if isinstance(env, AsyncVectorEnv):
        return type(env), env.env_fns, getattr(env, "given", None)
    if isinstance(env, gym.vector.VectorWrapper):
        return type(env), {name: x for name, x in vars(env).items() if name != COUNT}
    layer = copy.deepcopy(env)
    if isinstance(
        env.unwrapped, gym.utils.EzPickle
    ):  # its copy is built anew, without the numbers that were set since
        settings = {
            name: x for name, x in vars(env.unwrapped).items() if type(x) in (bool, int, float, str)
        }
        vars(layer.unwrapped).update({name: x for name, x in settings.items() if name[0] != "_"})
    layer.reset(seed=0)
    layers = []
    while True:
        held = {
            name: x
            for name, x in vars(layer).items()
            if name not in ("env", COUNT, "_cached_spec", "spec")
        }
        if not isinstance(
            layer, OrderEnforcing | PassiveEnvChecker
        ):  # these only note which checks they have made
            layers.append((type(layer), dict(sorted(held.items()))))
        if not isinstance(layer, gym.Wrapper):
            return (layers,)
        layer = layer.env
