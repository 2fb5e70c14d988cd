"""Gives an agent the attributes that `encoder` stored.

Nothing is imported, and no stored class's constructor runs.
"""

import copy
import io
import json
import random
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rlbook._utils.origin import is_users
from rlbook.envs import Spaces
from rlbook.envs.serialized import space_from_json
from rlbook.state import attributes, classes, values
from rlbook.state.encoder import Node
from rlbook.state.outline import entry_of, outline_of
from rlbook.state.shared_arrays import shared_array_ids

ABSENT = object()  # stands for no value, since None is one

FACTORIES = {
    kind.__name__: kind for kind in (int, float, bool, str, list, dict, set, tuple, deque, Counter)
}
"""The factories of a defaultdict that its name is enough for."""

BUILT_FROM_ARGUMENTS: dict[str, type] = {"complex": complex, "range": range, "slice": slice}

Change: TypeAlias = Callable[[], object]


class Misfit(Exception):
    """The agent lacks something that a stored attribute needs."""


def decode(agent: nn.Module, stored: dict[str, Tensor], keep_settings: bool) -> list[Change]:
    """The changes that give `agent` the stored attributes.

    They are only listed, so that a refusal changes nothing. Call each in turn to make them.

    Args:
        agent: The agent to load into.
        stored: The tensors that `encode` gave.
        keep_settings: Leave as this agent was built whatever the saved agent never changed.
    """
    tree = json.loads(stored["tree"].numpy().tobytes())
    settings = tree["settings"] if keep_settings else ()
    decoder = Decoder(agent, stored["bytes"], settings, tree["deleted"])
    holders = attributes.holders(agent)
    has_users_code = not all(map(attributes.is_library, holders.values()))

    for path, node in tree["attributes"].items():
        place, dot, name = path.rpartition(".")
        holder = holders.get(place + dot)
        if holder is None:
            raise Misfit(f"it has no {place}")
        try:
            value = decoder.value(node, getattr(holder, name, ABSENT), path)
        except Misfit as misfit:
            if has_users_code:
                raise
            # No code of rlbook's own reads it, so the agent is whole without it.
            warnings.warn(f"The loaded agent lacks {path}: {misfit}.", stacklevel=4)
        else:
            decoder.changes.append(partial(vars(holder).update, {name: value}))
    return [*decoder.changes, partial(attributes.note_as_built, agent, tree["settings"])]


class Decoder:
    """Turns nodes into values. What must happen to the agent's own objects goes into `changes`.

    Its methods take a node, what the agent has at `present` in that place, and the place's path.
    """

    def __init__(
        self, agent: nn.Module, data: Tensor, settings: Iterable[str], deleted: Iterable[str]
    ) -> None:
        self.device: torch.device = vars(agent)["device"]
        self.parts = attributes.parts(agent)
        self.built = attributes.merged(attributes.outlines_as_built(agent))
        self.shared_arrays = shared_array_ids(agent)

        self.data = io.BytesIO(data.numpy().tobytes())
        self.kept = self.built.keys() & set(settings)  # the paths that stay as they were built
        self.deleted = set(deleted)

        self.changes: list[Change] = []
        self.made: dict[int, object] = {}  # by the number of its node
        self.referred_to: set[int] = set()  # the numbers that another node has asked for
        self.claimed = {id(part) for part in self.parts.values()}

    def value(self, node: object, present: object, path: str) -> object:
        """What belongs at `path`: a new object, or the present one with changes listed for it."""
        if path in self.kept:
            setting = self._as_built(present, path)
            if setting is not ABSENT:
                self._pass_over(node, setting, path)
                return setting

        if not isinstance(node, dict):
            return node
        if node["kind"] == "container":
            return self._container(node, present, path)
        value = self._leaf(node, present, path)
        if "id" in node:
            self.made[node["id"]] = value
        return value

    # Settings that the agent keeps

    def _as_built(self, present: object, path: str) -> object:
        """What the constructor put here, or ABSENT if the agent no longer has that."""
        built = self.built[path]
        if type(built) in values.SCALARS:
            return built
        if present is ABSENT or entry_of(present) != built:
            return ABSENT
        for inner_path, entry in outline_of(present, path).items():
            if self.built.get(inner_path, entry) != entry:
                return ABSENT
        return present

    def _pass_over(self, node: object, setting: object, path: str) -> None:
        """Decode a node that is not used, since a later one may refer to it or to a part of it."""
        if not isinstance(node, dict) or "id" not in node:
            return
        count = len(self.changes)
        kept = self.kept
        self.kept = set()
        with suppress(Misfit):
            self.value(node, ABSENT, path)
        self.kept = kept
        del self.changes[count:]
        self.made[node["id"]] = setting

    # Leaves

    def _leaf(self, node: Node, present: object, path: str) -> object:
        match node["kind"]:
            case "same":
                self.referred_to.add(node["id"])
                return self.made[node["id"]]
            case "part" if node["name"] in self.parts:
                return self.parts[node["name"]]
            case "as built" if present is not ABSENT:
                return present
            case "array":
                return self._placed(self._array(node), present)
            case "tensor" | "parameter":
                return self._placed(self._tensor(node), present)
            case "objects":
                items = [self.value(item, ABSENT, f"{path}[]") for item in node["items"]]
                return np.fromiter(items, object, len(items)).reshape(node["shape"])
            case "numpy scalar":
                return self._array(node["array"])[()]
            case "bytes":
                return self._array(node["array"]).tobytes()
            case "complex" | "range" | "slice":
                arguments = [self.value(x, ABSENT, f"{path}[]") for x in node["arguments"]]
                return BUILT_FROM_ARGUMENTS[node["kind"]](*arguments)
            case "path":
                return Path(node["text"])
            case "spaces" if isinstance(present, Spaces):
                return present
            case "spaces":
                return Spaces(*map(space_from_json, node["spaces"]))
            case "enum":
                value = self.value(node["value"], ABSENT, path)
                return self._class(node["class"], present, path)(value)
            case "generator":
                return self._generator(node, present, path)
        raise Misfit(f"it has no {node.get('name', path).rstrip('.')}")

    def _array(self, node: Node) -> np.ndarray:
        self.data.seek(node["start"])
        return np.load(self.data, allow_pickle=False)

    def _tensor(self, node: Node) -> Tensor:
        dtype = vars(torch)[node["dtype"]]  # `getattr` would import a submodule of that name
        tensor = torch.empty(node["shape"], dtype=dtype)
        content = torch.from_numpy(self._array(node["array"]))
        tensor.view(-1).view(torch.uint8).copy_(content)
        tensor = tensor.to(self.device)
        if node["kind"] == "parameter":
            return nn.Parameter(tensor, node["requires_grad"])
        return tensor.requires_grad_(node["requires_grad"])

    def _placed(self, array: Tensor | np.ndarray, present: object) -> object:
        """The new array, unless an optimiser or a view depends on the present one."""
        if not isinstance(present, values.ARRAYS) or type(present) is not type(array):
            return array
        fits = present.shape == array.shape and present.dtype == array.dtype
        if not (fits and id(present) in self.shared_arrays and self._claim(present)):
            return array
        if isinstance(present, Tensor):
            self.changes.append(partial(present.data.copy_, torch.as_tensor(array)))
        else:
            self.changes.append(partial(np.copyto, present, array))
        return present

    def _generator(self, node: Node, present: object, path: str) -> values.RandomGenerator:
        state = self.value(node["state"], ABSENT, f"{path}()")
        kind = values.GENERATORS[node["which"]]
        if isinstance(present, kind) and self._claim(present):
            generator = present
        else:
            generator = _new_generator(kind, state)
        # A state that does not fit must fail now, while nothing has been changed.
        values.set_generator_state(copy.deepcopy(generator), state)
        self.changes.append(partial(values.set_generator_state, generator, state))
        return generator

    # Containers and records

    def _container(self, node: Node, present: object, path: str) -> object:
        kind = self._class(node["class"], present, path)
        if issubclass(kind, tuple | frozenset):
            return _new_immutable(kind, self._items(node, present, path))

        # A record is changed in place, since a method or a closure may refer to it.
        if type(present) is kind and _is_mutable_record(kind) and self._claim(present):
            self.made[node["id"]] = present
            self._change_fields(node, present, path)
            return present

        made = _new_empty(kind)
        self.made[node["id"]] = made  # before it is filled, since it may hold itself
        if isinstance(made, dict):
            self._fill_dict(made, node, present, path)
        elif isinstance(made, list | set | deque):
            self._fill_collection(made, node, present, path)
        for name, field in node.get("fields", {}).items():
            value = self.value(field, getattr(present, name, ABSENT), f"{path}.{name}")
            object.__setattr__(made, name, value)  # at once, since a set may need its hash
        return self._moved_into_empty(made, node, present)

    def _change_fields(self, node: Node, record: object, path: str) -> None:
        fields = node.get("fields", {})
        for name in values.fields_of(record).keys() - fields.keys():
            if f"{path}.{name}" in self.deleted:
                self.changes.append(partial(object.__delattr__, record, name))
        for name, field in fields.items():
            value = self.value(field, getattr(record, name, ABSENT), f"{path}.{name}")
            self.changes.append(partial(object.__setattr__, record, name, value))

    def _fill_dict(self, table: dict, node: Node, present: object, path: str) -> None:
        factory = None
        if isinstance(table, defaultdict):
            factory = _default_factory(node, present, path)
            table.default_factory = factory

        old_items = present if isinstance(present, dict) else {}
        for key_node, item in zip(node["keys"], node["items"], strict=True):
            key = self.value(key_node, ABSENT, f"{path}.keys()")
            old = old_items.get(key, ABSENT)
            is_defaultdict = isinstance(item, dict) and "factory" in item
            if old is ABSENT and is_defaultdict and factory:
                old = factory()  # the inner factory may be code, which only the outer one can give
            table[key] = self.value(item, old, path + values.subscript(key))

    def _fill_collection(
        self, collection: list | set | deque, node: Node, present: object, path: str
    ) -> None:
        if isinstance(collection, deque):
            deque.__init__(collection, (), node["maxlen"])
        items = self._items(node, present, path)
        if isinstance(collection, set):
            collection.update(items)
        else:
            collection.extend(items)

    def _items(self, node: Node, present: object, path: str) -> list[object]:
        old_items = iter(present if isinstance(present, list | tuple | deque) else ())
        items = []
        for index, item in enumerate(node["items"]):
            old = next(old_items, ABSENT)
            items.append(self.value(item, old, path + values.subscript(index)))
        return items

    def _moved_into_empty(self, made: Any, node: Node, present: Any) -> object:
        """The new container, or the present one if that is empty and can take its items.

        A hook or the caller may hold a list that the constructor left empty. One with items may
        be a default that other agents share, so it is never written to.
        """
        kind = type(made)
        is_container = kind in (list, dict, set, deque)
        if not is_container or type(present) is not kind or len(present):
            return made
        if isinstance(made, deque) and present.maxlen != made.maxlen:
            return made
        if node["id"] in self.referred_to or not self._claim(present):
            return made
        add_all = present.update if isinstance(made, dict | set) else present.extend
        self.changes.append(partial(add_all, made))
        self.made[node["id"]] = present
        return present

    def _class(self, label: str, present: object, path: str) -> type:
        present_kind = type(present)
        if values.label_of(present_kind) == label:
            return present_kind
        # A class that has moved from a notebook into a file, or back, is still the same class.
        if is_users(present_kind) and label.endswith(f".{present_kind.__qualname__}"):
            return present_kind
        kind = self._all_classes.get(label)
        if kind is None or not classes.may_rebuild(kind):
            raise Misfit(f"{path} is a {label}, and that class is not defined here")
        return kind

    @cached_property
    def _all_classes(self) -> dict[str, type]:
        return classes.by_label()

    def _claim(self, present: object) -> bool:
        """Reserve an object for one stored value, and say whether it was still free.

        Two attributes may start out as one object, and have been saved as two.
        """
        is_free = id(present) not in self.claimed
        self.claimed.add(id(present))
        return is_free


def _is_mutable_record(kind: type) -> bool:
    """An object of a frozen dataclass may be shared with others, so it is replaced instead."""
    declared_with = getattr(kind, "__dataclass_params__", None)
    is_frozen = getattr(declared_with, "frozen", False)
    return not is_frozen and not issubclass(kind, values.CONTAINERS)


def _new_empty(kind: Any) -> object:
    return kind.__new__(kind)


def _new_immutable(kind: type, items: list[object]) -> object:
    # A named tuple, or a class of the user's own, may have a constructor that takes other things.
    if is_users(kind) or hasattr(kind, "_fields"):
        base: Any = tuple if issubclass(kind, tuple) else frozenset
        return base.__new__(kind, items)
    return kind(items)


def _new_generator(kind: type, state: Any) -> values.RandomGenerator:
    if kind in (torch.Generator, random.Random):
        return kind()
    algorithms = {x.__name__: x for x in np.random.BitGenerator.__subclasses__()}
    algorithm = algorithms[state["bit_generator"]]
    return kind(algorithm())


def _default_factory(node: Node, present: object, path: str) -> Callable[[], object] | None:
    if isinstance(present, defaultdict):
        return present.default_factory
    if node["factory"] is None:
        return None
    if node["factory"] not in FACTORIES:
        raise Misfit(f"it has no defaultdict as {path}")
    return FACTORIES[node["factory"]]
