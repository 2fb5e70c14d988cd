"""The arrays that loading must fill in place, because something else depends on them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from torch import Tensor, nn

from rlbook.state import attributes, values


def shared_array_ids(agent: nn.Module) -> set[int]:
    """The ids of the arrays that an optimiser may hold, or that share memory with another."""
    shared = set()
    by_memory: dict[int, set[int]] = defaultdict(set)
    for array in _arrays_in(agent):
        if isinstance(array, Tensor):
            if array.requires_grad and array.is_leaf:
                shared.add(id(array))
            with suppress(NotImplementedError):  # a sparse tensor has no such storage
                by_memory[array.untyped_storage().data_ptr()].add(id(array))
        elif array.flags.writeable:
            owner = array if array.base is None else array.base
            by_memory[id(owner)].add(id(array))

    for ids in by_memory.values():
        if len(ids) > 1:
            shared |= ids
    return shared


def _arrays_in(agent: nn.Module) -> Iterator[Tensor | np.ndarray]:
    """Every array that the agent holds, at any depth."""
    queue: list[object] = []
    for holder in attributes.holders(agent).values():
        queue.extend(vars(holder).values())

    seen: set[int] = set()
    for value in queue:  # which grows meanwhile
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, values.ARRAYS):
            yield value
        elif isinstance(value, values.CONTAINERS):
            queue.extend(item for _, item in values.items_of(value))
        elif values.is_record(value):
            queue.extend(values.fields_of(value).values())
