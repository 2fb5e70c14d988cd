"""A copy of an agent's attributes from before an update, to put back if the update fails."""

from collections import deque
from collections.abc import Callable, Container
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlbook.state import attributes, values

# An attribute is copied before every update, so one that is a replay in all but name would take all the time.
# Each of these sizes takes about as long to copy as the others, and together they may add up to one.
MOST_OBJECTS, MOST_ITEMS, MOST_BYTES = 1_000, 100_000, 16 * 2**20

Undo = Callable[[], Any]


class TooLarge(Exception):
    pass


class Backup:
    """`too_large` names the attributes that have outgrown the limits. Like a replay, they keep what was put in."""

    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.parts = {id(part): part for part in attributes.parts(agent).values()}
        in_use = {id(holder) for holder, _ in attributes.state_of(agent).values()}
        everyone = attributes.holders(agent)
        self.holders = {
            prefix: holder
            for prefix, holder in everyone.items()
            if isinstance(holder, torch.nn.Module)
            and (holder is agent or id(holder) in in_use or not attributes.is_library(holder))
        }
        # The user's own code may also set a number in one of torch's layers, such as a dropout's chance.
        has_users_code = not all(map(attributes.is_library, everyone.values()))
        self.settable = list((everyone if has_users_code else self.holders).values())
        self.too_large: set[str] = set()
        self._undo: list[Undo] = []

    def take(self) -> None:
        self._undo = [
            partial(_reset_holder, holder, vars(holder).copy()) for holder in self.settable
        ]
        for prefix, holder in self.holders.items():
            if holder._buffers and not attributes.is_library(
                holder
            ):  # `self.mean = ...` makes it a new tensor
                self._take_attribute(f"{prefix}buffers", holder._buffers)
            for name, value in attributes.attributes_of(holder, holder is self.agent).items():
                if type(value) not in values.SCALARS and prefix + name not in self.too_large:
                    self._take_attribute(prefix + name, value)

    def _take_attribute(self, path: str, value: Any) -> None:
        try:
            self._undo += _copies(value, self.parts)
        except TooLarge:
            self.too_large.add(path)

    def restore(self) -> None:
        for undo in self._undo:
            undo()


def _copies(value: Any, parts: Container[int]) -> list[Undo]:
    """For the value and for everything in it, a function that puts its present content back."""
    undo: list[Undo] = []
    queue, seen, size = [value], set(), 0.0
    for value in queue:
        if id(value) in parts or id(value) in seen:
            continue
        seen.add(id(value))
        size += _size(value)
        if size > 1:
            raise TooLarge
        if isinstance(value, Tensor):
            if value.is_leaf and value.layout == torch.strided:
                undo.append(partial(_refill_tensor, value, value.detach().clone()))
        elif isinstance(value, np.ndarray):
            if value.flags.writeable:
                undo.append(partial(np.copyto, value, value.copy()))
        elif isinstance(value, values.GENERATORS):
            undo.append(partial(values.set_generator_state, value, values.generator_state(value)))
        elif isinstance(value, (*values.COLLECTIONS, dict)):
            content = dict(value) if isinstance(value, dict) else list(value)
            if not isinstance(value, tuple | frozenset):
                undo.append(partial(_refill, value, content))
            items = content.values() if isinstance(content, dict) else content
            if not values.SCALARS.issuperset(map(type, items)):  # quick, where all are numbers
                queue += [
                    item
                    for item in items
                    if type(item) not in values.SCALARS and not np.isscalar(item)
                ]
        elif not values.is_leaf(value) and values.is_record(value):
            fields = values.fields_of(value)
            undo.append(partial(_reset_fields, value, fields))
            queue += [item for item in fields.values() if type(item) not in values.SCALARS]
    return undo


def _size(value: Any) -> float:
    """The share of the limits that a value takes, without what it holds."""
    if isinstance(value, np.ndarray) or (
        isinstance(value, Tensor) and value.layout == torch.strided
    ):
        return 1 / MOST_OBJECTS + value.nbytes / MOST_BYTES
    return 1 / MOST_OBJECTS + (
        len(value) / MOST_ITEMS if isinstance(value, (*values.COLLECTIONS, dict)) else 0
    )


def _refill(container: Any, content: Any) -> None:
    container.clear()
    if isinstance(container, list | deque):
        container.extend(content)
    else:
        container.update(content)


def _refill_tensor(tensor: Tensor, content: Tensor) -> None:
    if tensor.shape != content.shape:
        tensor.data = content
    elif not tensor.equal(
        content
    ):  # one that is expanded cannot be written to, and cannot have changed
        tensor.data.copy_(content)


def _reset_holder(holder: Any, fields: dict[str, Any]) -> None:
    # rlbook's own `unsaved` attributes belong to the episodes under way, which a failed update must not move on.
    unsaved = () if attributes.is_library(holder) else getattr(holder, "unsaved", ())
    _reset_fields(
        holder, fields | {name: vars(holder)[name] for name in unsaved if name in vars(holder)}
    )


def _reset_fields(record: Any, fields: dict[str, Any]) -> None:
    for name in values.fields_of(record).keys() - fields.keys():
        object.__delattr__(record, name)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
