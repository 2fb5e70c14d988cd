"""The kinds of value that an attribute can hold, and what lies inside each."""

import enum
import random
import types
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rlbook._utils.origin import is_users
from rlbook.envs import Spaces

SCALARS = frozenset({type(None), bool, int, float, str})
ARRAYS = (Tensor, np.ndarray)
GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
COLLECTIONS = (list, tuple, set, frozenset, deque)
# What has no inside to change, and can be written down whole.
CONSTANTS = (np.generic, complex, bytes, range, slice, enum.Enum, PurePath, Spaces)
# What is part of how an agent is built. A checkpoint leaves it as the constructor made it.
FIXTURES = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.ModuleType,
    partial,
    type,
    gym.Space,
    np.ufunc,
    np.dtype,
    torch.dtype,
    torch.device,
)
CONTAINER_MODULES = ("builtins", "collections", "types")
REBUILT_FROM = (
    "rlbook.batch",
    "rlbook.distributions",
    "rlbook.episodes.dataset",
    "rlbook.history",
    "rlbook.nets",
    "rlbook.replay",
    "rlbook.schedules",
)


def is_leaf(value: Any) -> bool:
    return type(value) in SCALARS or isinstance(
        value, (*ARRAYS, *GENERATORS, *CONSTANTS, *FIXTURES)
    )


def is_record(value: Any) -> bool:
    """Whether an object's attributes are all that there is to it. A file's or a lock's are not, nor an env's."""
    if isinstance(value, gym.Env | gym.vector.VectorEnv):
        return False
    if isinstance(value, types.SimpleNamespace):
        return True
    kind = type(value)
    if kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__:
        return False
    try:
        object.__reduce_ex__(
            value, 2
        )  # Python refuses this where an object has state that it cannot see
    except TypeError:
        return False
    return True


def fields_of(value: Any) -> dict[str, Any]:
    """An object's attributes, also those in slots."""
    state = object.__getstate__(value)
    plain, slots = state if isinstance(state, tuple) else (state, None)
    return {**(plain or {}), **(slots or {})}


def items_of(value: Any) -> Iterator[tuple[str, Any]]:
    """What a container holds, each with the text that selects it: "[0]" or "['a']"."""
    if isinstance(value, dict):
        return (
            (f"[{key!r}]" if not isinstance(key, Tensor) else "[tensor]", x)
            for key, x in value.items()
        )
    if isinstance(value, COLLECTIONS):
        return ((f"[{index}]", x) for index, x in enumerate(value))
    return iter(())


def label_of(value: Any) -> str:
    """The name of a function or class, or else of the value's class."""
    named = value if isinstance(value, FIXTURES) and hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', None)}.{named.__qualname__}"


def may_rebuild(kind: type) -> bool:
    """Whether a file may ask for a new object of this class. It is given attributes, and none of its code runs."""
    if hasattr(kind, "__del__"):
        return False
    if (
        issubclass(kind, (*COLLECTIONS, dict, types.SimpleNamespace))
        and kind.__module__ in CONTAINER_MODULES
    ):
        return True
    ours = kind.__module__.startswith(REBUILT_FROM)
    return ours or is_users(kind) or issubclass(kind, tuple | enum.Enum | nn.Module)


def generator_state(generator: Any) -> Any:
    match generator:
        case torch.Generator():
            return generator.get_state()
        case np.random.Generator():
            return generator.bit_generator.state
        case np.random.RandomState():
            return generator.get_state(legacy=False)
    return generator.getstate()


def set_generator_state(generator: Any, state: Any) -> None:
    match generator:
        case torch.Generator():
            generator.set_state(state.cpu())
        case np.random.Generator():
            generator.bit_generator.state = state
        case np.random.RandomState():
            generator.set_state(state)
        case _:
            generator.setstate(state)
