"""What is digested in place of a value whose pickle would differ between two equal runs.

A form is plain data, which may hold further values. Studies store their digests, so any change to
a form, even a list for a tuple, makes them count as out of date.
"""

import copy
import dataclasses
from functools import cached_property
from types import FunctionType, MethodType, ModuleType
from typing import TypeAlias

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from torch import Tensor, nn

from rlbook._utils.origin import is_users, is_users_module
from rlbook.agents.base.agent import Agent
from rlbook.envs import Spaces
from rlbook.envs.serialized import space_to_json
from rlbook.envs.structured import Leaf, leaves_of
from rlbook.episodes import Episodes
from rlbook.replay.store import Store
from rlbook.runner.calls import COUNT
from rlbook.schedules import arguments_of, is_data
from rlbook.state import attributes, values
from rlbook.state.tensors import tensors_of

Form: TypeAlias = str | tuple[object, ...]

# What Python has put into a class, and says nothing that the rest does not.
NOT_MEMBERS = ("_abc_impl", "_is_protocol", "_asdict", "_make", "_replace", "__annotate_func__")

# The functions of `np.random` are methods of this generator.
NUMPYS_GENERATOR = np.random.random.__self__  # type: ignore[attr-defined]


def of_constant(value: object) -> Form | None:
    """The form of a value that does not change, such as a library's class. None for any other."""
    match value:
        case type():
            package = value.__module__.partition(".")[0]  # a library may move it within itself
            return f"{package}.{value.__qualname__}"
        case ModuleType() if not is_users_module(value.__name__):
            return value.__name__
        case np.random.RandomState() if value is NUMPYS_GENERATOR:
            # scipy's distributions refer to it. Its state does not count, since each run seeds it.
            return "NumPy's global generator"
        case np.dtype() | torch.dtype() | torch.device():
            return str(value)
        case np.generic():
            return str(value.dtype), value.tobytes()
        case _ if is_data(value):
            return type(value).__name__, tuple(arguments_of(value).items())
    return None


def of_content(value: object) -> Form | None:
    """The form of what a value holds now, or None if its own pickle will do."""
    match value:
        case Tensor():
            content = values.bytes_of(value.detach().to_dense()).tobytes()
            return "tensor", value.dtype, tuple(value.shape), content
        case np.ndarray() if type(value) is np.ndarray:
            items = value.tolist() if value.dtype.hasobject else value.tobytes()
            return "array", value.dtype, value.shape, items
        case _ if isinstance(value, values.GENERATORS):
            return "generator", values.generator_state(value)
        case FunctionType() if not hasattr(value, "__wrapped__"):
            return _of_library_function(value)
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return value.fget, value.fset
        case cached_property():
            return (value.func,)
        case ModuleType():
            return ({name: x for name, x in vars(value).items() if not name.startswith("__")},)
        case gym.Space():
            return _of_space(value)
        case gym.Env() | VectorEnv():
            return _of_env(value)
        case Store():
            return type(value), sorted(value.state().items())
        case Spaces():
            return value.observation, value.action
        case Episodes():
            return value.spaces, [(x.obs, x.action, x.reward, x.terminated) for x in value]
        case Agent():
            state = attributes.state_of(value)
            options = value.options.settings() | value.options.replaced_hooks()
            by_name = dict(sorted(options.items()))  # the order of the fields is no part of it
            return type(value), by_name, value.steps, tensors_of(value), state
        case nn.Module():
            return _of_network(value)
    if hasattr(value, "__wrapped__") and not is_users(type(value)):
        return (value.__wrapped__,)  # a library's decorator around a function
    return None


def of_class(kind: type) -> Form:
    """The bases, methods and constants of a class of the user's own, and its fields' defaults."""
    members = {name: x for name, x in vars(kind).items() if _is_written_by_user(kind, name, x)}
    defaults = []
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            either = (field.default, field.default_factory)
            defaults.append((field.name, [x for x in either if x is not dataclasses.MISSING]))
    return kind.__bases__, _in_order(members), defaults


def _is_written_by_user(kind: type, name: str, member: object) -> bool:
    named_tuple_fields = getattr(kind, "_fields", ())  # `_fields` itself counts, and lists them
    if name in NOT_MEMBERS or name in named_tuple_fields:
        return False
    if not (name.startswith("__") and name.endswith("__")):
        return True
    function = getattr(member, "__wrapped__", member)
    if not isinstance(function, FunctionType):
        return False
    is_generated = function.__code__.co_filename == "<string>"  # as a dataclass's `__init__` is
    return not is_generated and is_users(function)


def _of_library_function(function: FunctionType) -> Form:
    """Its name. If another function made it, also the values that it was made from."""
    package = (function.__module__ or "").partition(".")[0]
    made_from = []
    if "<" in function.__qualname__:  # <locals> or <lambda>
        made_from = [cell.cell_contents for cell in function.__closure__ or ()]
    return package, function.__qualname__, made_from


def _of_space(space: gym.Space) -> Form:
    if all(isinstance(leaf, Leaf) for leaf in leaves_of(space).values()):
        return type(space), space_to_json(space)
    return type(space), _fields_without(space, "_np_random")  # sampling does not change a space


def _of_network(module: nn.Module) -> Form:
    # torch's empty tables of hooks differ between its versions.
    fields = {
        name: value
        for name, value in vars(module).items()
        if name not in attributes.BOOKKEEPING or value
    }
    return type(module), _in_order(fields)


def _of_env(env: gym.Env | VectorEnv) -> Form:
    """An env is what it holds after a seeded reset, so that playing in it is no change."""
    if isinstance(env, SyncVectorEnv):
        return type(env), env.envs
    if isinstance(env, AsyncVectorEnv):
        return type(env), env.env_fns, getattr(env, "given", None)
    if isinstance(env, VectorWrapper):
        return type(env), _fields_without(env, COUNT)

    layer = _copy_of_env(env)
    layer.reset(seed=0)
    layers = []
    while True:
        # These two wrappers only note which checks they have made.
        if not isinstance(layer, OrderEnforcing | PassiveEnvChecker):
            fields = _fields_without(layer, "env", COUNT, "_cached_spec", "spec")
            layers.append((type(layer), _in_order(fields)))
        if not isinstance(layer, gym.Wrapper):
            return (layers,)
        layer = layer.env


def _copy_of_env(env: gym.Env | VectorEnv) -> gym.Env | VectorEnv:
    twin = copy.deepcopy(env)
    if isinstance(env.unwrapped, gym.utils.EzPickle):
        # Such an env is copied by building it anew, which loses the numbers that were set since.
        for name, value in vars(env.unwrapped).items():
            if type(value) in (bool, int, float, str) and not name.startswith("_"):
                vars(twin.unwrapped)[name] = value
    return twin


def _fields_without(value: object, *skipped: str) -> dict[str, object]:
    return {name: field for name, field in vars(value).items() if name not in skipped}


def _in_order(fields: dict[str, object]) -> dict[str, object]:
    return dict(sorted(fields.items()))
