"""A copy of an agent's attributes from before an update, to put back if the update fails.

Every object gets its old content back in place, since other things may refer to it.
"""

from collections import deque
from collections.abc import Callable, Collection, Container
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rlbook.state import attributes, values

# The copy is made before every update, so a list that serves as a replay would take all the time.
# Each of these amounts takes about as long to copy. An attribute's shares of them may add up to 1.
MOST_OBJECTS = 1_000
MOST_ITEMS = 100_000
MOST_BYTES = 16 * 2**20

Undo: TypeAlias = Callable[[], object]


class TooLarge(Exception):
    """An attribute has outgrown the limits."""


class Backup:
    """Call `take` before each update, and `restore` if it fails.

    `too_large` has the paths of the attributes that have outgrown the limits. Like a replay, they
    keep what a failed update put in.
    """

    def __init__(self, agent: nn.Module) -> None:
        self.agent = agent
        self.too_large: set[str] = set()
        self._undo: list[Undo] = []
        self._parts = {id(part): part for part in attributes.parts(agent).values()}

        # Looking into every layer would be slow, and most have nothing but their weights.
        self._modules = _modules_with_state(agent)
        self._buffers = {
            prefix: Buffers(module)
            for prefix, module in self._modules.items()
            if not attributes.is_library(module)
        }

        # The user's own code may also set a number in any other, such as a dropout's probability.
        holders = attributes.holders(agent)
        self._assignable: list[attributes.Holder] = list(self._modules.values())
        if not all(map(attributes.is_library, holders.values())):
            self._assignable = list(holders.values())

    def take(self) -> None:
        """Note which object each attribute holds, and copy what is inside those objects."""
        self._undo = [
            partial(_reset_holder, holder, vars(holder).copy()) for holder in self._assignable
        ]
        for prefix, buffers in self._buffers.items():
            if tensors := buffers.take():
                self._copy(f"{prefix}buffers", tensors)
        for prefix, module in self._modules.items():
            for name, value in attributes.attributes_of(module, module is self.agent).items():
                if type(value) not in values.SCALARS:
                    self._copy(prefix + name, value)

    def restore(self) -> None:
        """Put back what `take` found."""
        for undo in self._undo:
            undo()
        for buffers in self._buffers.values():
            buffers.restore()

    def _copy(self, path: str, value: object) -> None:
        if path in self.too_large:
            return
        try:
            self._undo += _copies(value, self._parts)
        except TooLarge:
            self.too_large.add(path)


class Buffers:
    """Which tensor each buffer of one module is. `self.mean = self.mean + x` makes it another."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._taken: dict[str, Tensor] = {}
        # A buffer may be None, and then only torch's `dir` lists it.
        self._known = set(nn.Module.__dir__(module))

    def take(self) -> dict[str, Tensor]:
        """Note the buffers' tensors, and return them by name."""
        self._taken = self._present()
        self._known.update(self._taken)
        return self._taken

    def restore(self) -> None:
        """Give each buffer the tensor that `take` found, and remove any that is new."""
        module = self.module
        for name in self._present().keys() - self._taken.keys():
            if name in self._known:
                setattr(module, name, None)
            else:
                delattr(module, name)
        for name, tensor in self._taken.items():
            if hasattr(module, name):
                setattr(module, name, tensor)  # this keeps its `persistent` flag
            else:
                module.register_buffer(name, tensor)

    def _present(self) -> dict[str, Tensor]:
        return dict(self.module.named_buffers(recurse=False, remove_duplicate=False))


def _modules_with_state(agent: nn.Module) -> dict[str, nn.Module]:
    """By prefix: the agent, the user's own modules, and others that have state in attributes."""
    state = attributes.state_of(agent)
    modules = {}
    for prefix, holder in attributes.holders(agent).items():
        if not isinstance(holder, nn.Module):
            continue
        names = attributes.attributes_of(holder, holder is agent)
        has_state = any(prefix + name in state for name in names)
        if holder is agent or has_state or not attributes.is_library(holder):
            modules[prefix] = holder
    return modules


def _copies(attribute: object, parts: Container[int]) -> list[Undo]:
    """For a value and for everything in it, a function that puts its present content back."""
    undo: list[Undo] = []
    seen: set[int] = set()
    share = 0.0
    queue = [attribute]
    for value in queue:  # which grows meanwhile
        if id(value) in parts or id(value) in seen:
            continue
        seen.add(id(value))
        share += _share_of_limits(value)
        if share > 1:
            raise TooLarge

        if isinstance(value, Tensor):
            if value.is_leaf and value.layout == torch.strided:
                undo.append(partial(_refill_tensor, value, value.detach().clone()))
        elif isinstance(value, np.ndarray):
            if value.flags.writeable:
                undo.append(partial(np.copyto, value, value.copy()))
        elif isinstance(value, values.GENERATORS):
            state = values.generator_state(value)
            undo.append(partial(values.set_generator_state, value, state))
        elif isinstance(value, dict):
            entries = dict(value)
            undo.append(partial(_refill_dict, value, entries))
            queue += _without_scalars(entries.values())
        elif isinstance(value, values.COLLECTIONS):
            items = list(value)
            if not isinstance(value, tuple | frozenset):
                undo.append(partial(_refill_collection, value, items))
            queue += _without_scalars(items)
        elif values.is_record(value):
            fields = values.fields_of(value)
            undo.append(partial(_reset_fields, value, fields))
            queue += [field for field in fields.values() if type(field) not in values.SCALARS]
    return undo


def _share_of_limits(value: object) -> float:
    """What it costs to copy one object, without the objects in it."""
    share = 1 / MOST_OBJECTS
    if isinstance(value, Tensor) and value.layout != torch.strided:
        return share  # a sparse tensor is not copied
    if isinstance(value, values.ARRAYS):
        return share + value.nbytes / MOST_BYTES
    if isinstance(value, values.CONTAINERS):
        return share + len(value) / MOST_ITEMS
    return share


def _without_scalars(items: Collection[object]) -> list[object]:
    if values.SCALARS.issuperset(map(type, items)):  # a quick way out for a long list of numbers
        return []
    return [item for item in items if type(item) not in values.SCALARS and not np.isscalar(item)]


def _refill_tensor(tensor: Tensor, content: Tensor) -> None:
    if tensor.shape != content.shape:
        tensor.data = content
    elif not tensor.equal(content):  # an expanded tensor cannot be written to, and never differs
        tensor.data.copy_(content)


def _refill_dict(table: dict, entries: dict) -> None:
    table.clear()
    table.update(entries)


def _refill_collection(collection: list | set | deque, items: list) -> None:
    collection.clear()
    if isinstance(collection, set):
        collection.update(items)
    else:
        collection.extend(items)


def _reset_holder(holder: attributes.Holder, fields: dict[str, object]) -> None:
    # What a user's class calls `unsaved` stays as it is now. In rlbook's own classes it belongs to
    # the episodes under way, which a failed update must not advance.
    if not attributes.is_library(holder):
        present = vars(holder)
        unsaved = getattr(holder, "unsaved", ())
        fields = fields | {name: present[name] for name in unsaved if name in present}
    _reset_fields(holder, fields)


def _reset_fields(record: object, fields: dict[str, object]) -> None:
    # `object`'s methods also work on a frozen dataclass, and run none of the class's own code.
    for name in values.fields_of(record).keys() - fields.keys():
        object.__delattr__(record, name)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
