"""A short description of a value, which shows whether it has changed without keeping a copy.

The outline of `{"lr": 0.1, "table": torch.zeros(9)}` at the path "config" is

    {"config": ("builtins.dict", 2), "config['lr']": 0.1, "config['table']": ("torch.Tensor",)}
"""

import json
import zlib
from collections.abc import Container
from functools import partial
from typing import TypeAlias

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rlbook.replay.store import Store
from rlbook.state import values

LONGEST_SETTING = 64  # a container with more items is data, and is not looked into
DESCRIBED_BY_REPR = (*values.CONSTANTS, gym.Space, np.dtype, torch.dtype, torch.device)

Outline: TypeAlias = dict[str, object]
"""The `entry_of` a value and of everything in it, by their paths."""


def outline_of(value: object, path: str = "", skipped: Container[int] = ()) -> Outline:
    """The numbers and texts in a value, and the names of whatever else it holds.

    Args:
        value: Anything that an attribute may hold.
        path: Where the value is. All paths in the outline start with this.
        skipped: The ids of objects to leave out.
    """
    outline: Outline = {}

    def enter(value: object, path: str, enclosing: tuple[int, ...]) -> None:
        if type(value) in values.SCALARS:
            outline[path] = value
        elif id(value) not in skipped and id(value) not in enclosing:  # a value may hold itself
            outline[path] = entry_of(value)
            for step, item in _inside(value).items():
                enter(item, path + step, (*enclosing, id(value)))

    enter(value, path, ())
    return outline


def entry_of(value: object) -> object:
    """What an outline notes of a value itself, apart from what it holds.

    A number, a text or None stands for itself. All else is a tuple that starts with a label.
    """
    if type(value) in values.SCALARS:
        return value
    if isinstance(value, DESCRIBED_BY_REPR):
        return values.label_of(type(value)), repr(value)
    if isinstance(value, partial):
        given = [value.func, *value.args, *value.keywords.values()]
        return values.label_of(value), repr([entry_of(x) for x in given])
    if isinstance(value, values.CONTAINERS):
        return values.label_of(value), len(value)
    return (values.label_of(value),)


def argument_of(value: object) -> str:
    """An argument of an agent's constructor, as a text to compare with another."""
    return json.dumps([outline_of(value), _checksum(value)])


def is_among_arguments(value: object, arguments: set[str]) -> bool:
    """Whether `argument_of(value)` is one of these."""
    # The checksum reads all the data, so it is worked out only if an outline matches.
    start = json.dumps([outline_of(value)]).removesuffix("]")
    if not any(argument.startswith(start) for argument in arguments):
        return False
    return argument_of(value) in arguments


def _inside(value: object) -> dict[str, object]:
    """The items or fields that an outline goes into, by what each adds to the path."""
    if isinstance(value, values.CONTAINERS):
        return dict(values.items_of(value)) if len(value) <= LONGEST_SETTING else {}
    if values.is_record(value):
        return {f".{name}": field for name, field in values.fields_of(value).items()}
    return {}


def _checksum(value: object) -> int:
    """It covers what an outline leaves out: the content of arrays and of long containers."""
    total = 0
    seen: set[int] = set()
    queue = [value]
    for item in queue:  # which grows meanwhile
        if type(item) in values.SCALARS:
            total = zlib.crc32(ascii(item).encode(), total)
            continue
        if id(item) in seen:
            continue
        seen.add(id(item))

        if isinstance(item, nn.Module | Store):
            continue  # a checkpoint stores networks and replays by other means
        if isinstance(item, Tensor) and item.layout == torch.strided:
            total = zlib.crc32(values.bytes_of(item).data, total)
        elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
            total = zlib.crc32(item.tobytes(), total)
        elif isinstance(item, dict):
            queue.extend(item.items())
        elif isinstance(item, values.COLLECTIONS):
            queue.extend(item)
        elif values.is_record(item):
            queue.extend(values.fields_of(item).values())
    return total
