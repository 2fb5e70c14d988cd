"""The kinds of value that an attribute can hold, and what lies inside each.

A value is a leaf, a container with items, or a record with fields. Anything else, such as a file
or an env, can be neither stored nor rolled back.
"""

import enum
import random
import types
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rlbook.envs import Spaces

SCALARS = frozenset({type(None), bool, int, float, str})
"""The types that JSON has. Ask `type(value) in SCALARS`, since JSON would lose a subclass."""

ARRAYS = (Tensor, np.ndarray)

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
"""A checkpoint names a kind of generator by its position here, so the order must stay."""

CONSTANTS = (np.generic, complex, bytes, range, slice, enum.Enum, PurePath, Spaces)
"""These cannot change in place, and are stored whole."""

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
"""These are part of how an agent is built. A checkpoint leaves them as the constructor set them."""

LEAVES = (*ARRAYS, *GENERATORS, *CONSTANTS, *FIXTURES)
COLLECTIONS = (list, tuple, set, frozenset, deque)
CONTAINERS = (list, tuple, set, frozenset, deque, dict)

RandomGenerator: TypeAlias = (
    torch.Generator | np.random.Generator | np.random.RandomState | random.Random
)


def is_leaf(value: object) -> bool:
    """Whether a value is taken as a whole, with no items or fields to look into."""
    return type(value) in SCALARS or isinstance(value, LEAVES)


def is_record(value: object) -> bool:
    """Whether a value is an object whose fields are all that there is to it.

    A leaf is none, nor is a file, a lock or an env.
    """
    if is_leaf(value) or isinstance(value, gym.Env | gym.vector.VectorEnv):
        return False
    if isinstance(value, types.SimpleNamespace):
        return True

    # A class that tells pickle how to rebuild it needs more than its fields.
    kind = type(value)
    if kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__:
        return False
    try:
        # From pickle's protocol 2 on, this fails for an object with state that Python cannot see.
        object.__reduce_ex__(value, 2)
    except TypeError:
        return False
    return True


def fields_of(value: object) -> dict[str, object]:
    """A new dict of an object's attributes, also those in slots."""
    state: Any = object.__getstate__(value)
    if isinstance(state, tuple):
        plain, slots = state
        return {**(plain or {}), **slots}
    return dict(state or {})


def items_of(value: object) -> Iterator[tuple[str, object]]:
    """What a container holds, each with the text that selects it: "[0]" or "['a']"."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield subscript(key), item
    elif isinstance(value, COLLECTIONS):
        for index, item in enumerate(value):
            yield subscript(index), item


def subscript(key: object) -> str:
    """What a key or an index adds to a path."""
    if isinstance(key, Tensor):  # torch's optimisers have the weights as keys, and these change
        return "[tensor]"
    return f"[{key!r}]"


def label_of(value: object) -> str:
    """The full name of a function or class, or else of the value's class."""
    has_name = isinstance(value, FIXTURES) and hasattr(value, "__qualname__")
    named: Any = value if has_name else type(value)
    return f"{getattr(named, '__module__', None)}.{named.__qualname__}"


def bytes_of(tensor: Tensor) -> np.ndarray:
    """A dense tensor's elements in order, as uint8. This also works for dtypes that NumPy lacks."""
    flat = tensor.detach().cpu().resolve_conj().flatten()
    # `view` needs a stride of 1, which `contiguous()` does not give to a single element.
    packed = flat.clone(memory_format=torch.contiguous_format)
    return packed.view(torch.uint8).numpy()


def generator_state(generator: RandomGenerator) -> object:
    """The state of a generator of torch's, NumPy's or Python's."""
    match generator:
        case torch.Generator():
            return generator.get_state()
        case np.random.Generator():
            return generator.bit_generator.state
        case np.random.RandomState():
            return generator.get_state(legacy=False)
        case _:
            return generator.getstate()


def set_generator_state(generator: RandomGenerator, state: Any) -> None:
    """Put back what `generator_state` gave."""
    match generator:
        case torch.Generator():
            generator.set_state(state.cpu())
        case np.random.Generator():
            generator.bit_generator.state = state
        case np.random.RandomState():
            generator.set_state(state)
        case _:
            generator.setstate(state)
