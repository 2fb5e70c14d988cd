"""Giving an agent the attributes that the encoder stored. Nothing is imported, and no stored class's code runs."""

import copy
import io
import json
import random
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlbook._utils.origin import is_users
from rlbook.envs import Spaces
from rlbook.envs.serialized import space_from_json
from rlbook.state import attributes, values

ABSENT = object()
FACTORIES = {
    kind.__name__: kind for kind in (int, float, bool, str, list, dict, set, tuple, deque, Counter)
}


class Misfit(Exception):
    pass


def decode(agent: Any, stored: dict[str, Tensor], keep_settings: bool) -> list[Callable[[], Any]]:
    """The changes that give `agent` the stored attributes. They are only listed, so that a refusal changes nothing.

    With `keep_settings`, whatever the saved agent never changed stays as this agent was built.
    """
    tree = json.loads(stored["tree"].numpy().tobytes())
    decoder = Decoder(
        agent, stored["bytes"], tree["settings"] if keep_settings else (), tree["deleted"]
    )
    holders = attributes.holders(agent)
    for path, node in tree["attributes"].items():
        place, dot, name = path.rpartition(".")
        if (holder := holders.get(place + dot)) is None:
            raise Misfit(f"it has no {place}")
        try:
            value = decoder.value(node, getattr(holder, name, ABSENT), path)
        except Misfit as misfit:
            if not all(map(attributes.is_library, holders.values())):
                raise
            # No code of rlbook's own reads it, so the agent is whole without it.
            warnings.warn(f"The loaded agent lacks {path}: {misfit}.", stacklevel=4)
            continue
        decoder.changes.append(partial(vars(holder).__setitem__, name, value))
    return [*decoder.changes, partial(attributes.note_as_built, agent, tree["settings"])]


class Decoder:
    """Each method takes a node, and what the agent has at present in that place."""

    def __init__(
        self, agent: Any, data: Tensor, settings: Iterable[str], deleted: Iterable[str]
    ) -> None:
        self.device, self.parts = agent.device, attributes.parts(agent)
        self.data = io.BytesIO(data.numpy().tobytes())
        self.built = {
            path: x for outline in agent._as_built.values() for path, x in outline.items()
        }
        self.kept = self.built.keys() & set(settings)
        self.views = _shared_memory(agent)
        self.made: dict[int, Any] = {}
        self.referred: set[int] = set()
        self.deleted = set(deleted)
        self.reused: set[int] = set(map(id, self.parts.values()))
        self.changes: list[Callable[[], Any]] = []
        self.classes = cache(_classes)

    def value(self, node: Any, present: Any, path: str) -> Any:
        if path in self.kept and (kept := self._as_built(present, path)) is not ABSENT:
            if isinstance(node, dict) and "id" in node:
                self._note(node, kept, path)
            return kept
        if not isinstance(node, dict):
            return node
        if node["kind"] == "container":
            return self._container(node, present, path)
        value = self._leaf(node, present, path)
        if "id" in node:
            self.made[node["id"]] = value
        return value

    def _as_built(self, present: Any, path: str) -> Any:
        if type(self.built[path]) in values.SCALARS:
            return self.built[path]
        is_unchanged = present is not ABSENT and attributes.entry_of(present) == self.built[path]
        inside = attributes.outline(present, path).items() if is_unchanged else ()
        return (
            present
            if is_unchanged and all(self.built.get(key, x) == x for key, x in inside)
            else ABSENT
        )

    def _note(self, node: dict[str, Any], kept: Any, path: str) -> None:
        """Another attribute may refer to a stored value that is not used, or to something in it."""
        changes, settings = len(self.changes), self.kept
        self.kept = set()
        with suppress(Misfit):
            self.value(node, ABSENT, path)
        del self.changes[changes:]
        self.kept, self.made[node["id"]] = settings, kept

    def _leaf(self, node: dict[str, Any], present: Any, path: str) -> Any:
        match node["kind"]:
            case "same":
                self.referred.add(node["id"])
                return self.made[node["id"]]
            case "part" if node["name"] in self.parts:
                return self.parts[node["name"]]
            case "as built" if present is not ABSENT:
                return present
            case "array":
                return self._filled(present, self._array(node))
            case "tensor" | "parameter":
                return self._filled(present, self._tensor(node))
            case "objects":
                items = [self.value(item, ABSENT, f"{path}[]") for item in node["items"]]
                return np.fromiter(items, object, len(items)).reshape(node["shape"])
            case "numpy scalar":
                return self._array(node["array"])[()]
            case "bytes":
                return self._array(node["array"]).tobytes()
            case "complex" | "range" | "slice":
                kind: Any = {"complex": complex, "range": range, "slice": slice}[node["kind"]]
                return kind(*(self.value(x, ABSENT, f"{path}[]") for x in node["arguments"]))
            case "path":
                return Path(node["text"])
            case "spaces":
                return (
                    present
                    if isinstance(present, Spaces)
                    else Spaces(*map(space_from_json, node["spaces"]))
                )
            case "enum":
                value = self.value(node["value"], ABSENT, path)
                return self._class(node["class"], present, path)(value)
            case "generator":
                return self._generator(node, present, path)
        raise Misfit(f"it has no {node.get('name', path).rstrip('.')}")

    def _array(self, node: dict[str, Any]) -> np.ndarray:
        self.data.seek(node["start"])
        return np.load(self.data, allow_pickle=False)

    def _tensor(self, node: dict[str, Any]) -> Tensor:
        tensor = torch.empty(node["shape"], dtype=vars(torch)[node["dtype"]])
        tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(self._array(node["array"])))
        tensor = tensor.to(self.device)
        if node["kind"] == "parameter":
            return nn.Parameter(tensor, node["requires_grad"])
        return tensor.requires_grad_(node["requires_grad"])

    def _filled(self, present: Any, array: Any) -> Any:
        """A new array, unless something else depends on the present one: an optimiser, or a view of it."""
        if type(present) is not type(array) or (present.shape, present.dtype) != (
            array.shape,
            array.dtype,
        ):
            return array
        if id(present) not in self.views or not self._claim(present):
            return array
        fill: Any = (
            present.data.copy_ if isinstance(present, Tensor) else partial(np.copyto, present)
        )
        self.changes.append(partial(fill, array))
        return present

    def _generator(self, node: dict[str, Any], present: Any, path: str) -> Any:
        state, kind = (
            self.value(node["state"], ABSENT, f"{path}()"),
            values.GENERATORS[node["which"]],
        )
        if not (isinstance(present, kind) and self._claim(present)):
            present = _new_generator(kind, state)
        values.set_generator_state(
            copy.deepcopy(present), state
        )  # a state of another kind should fail now
        self.changes.append(partial(values.set_generator_state, present, state))
        return present

    def _container(self, node: dict[str, Any], present: Any, path: str) -> Any:
        kind = self._class(node["class"], present, path)
        if issubclass(kind, tuple | frozenset):
            items = self._items(node, present, path)
            base: Any = tuple if issubclass(kind, tuple) else frozenset
            return (
                base.__new__(kind, items)
                if is_users(kind) or hasattr(kind, "_fields")
                else kind(items)
            )

        # An object is changed in place, since a method or a closure may refer to it. A frozen one may be shared.
        is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        in_place = (
            type(present) is kind
            and not issubclass(kind, (*values.COLLECTIONS, dict))
            and not is_frozen
        )
        made = self.made[node["id"]] = (
            present if in_place and self._claim(present) else kind.__new__(kind)
        )
        if made is present:
            gone = values.fields_of(present).keys() - node.get("fields", {}).keys()
            self.changes += [
                partial(object.__delattr__, present, x)
                for x in gone
                if f"{path}.{x}" in self.deleted
            ]
        if issubclass(kind, defaultdict):
            made.default_factory = self._factory(node, present, path)
        if issubclass(kind, deque):
            deque.__init__(made, (), node["maxlen"])
        if issubclass(kind, dict):
            factory = made.default_factory if isinstance(made, defaultdict) else None
            for key, item in self._entries(node, present, factory, path):
                made[key] = item
        elif issubclass(kind, values.COLLECTIONS):
            (made.update if issubclass(kind, set) else made.extend)(
                self._items(node, present, path)
            )
        for name, field in node.get("fields", {}).items():
            value = self.value(field, getattr(present, name, ABSENT), f"{path}.{name}")
            change = partial(object.__setattr__, made, name, value)
            if made is present:
                self.changes.append(change)
            else:
                change()  # at once, since a set or a dict may need its hash
        # A hook, or the caller, may hold the list that the constructor left empty. A full one may be a shared default.
        is_plain = kind in (list, dict, set) or (
            kind is deque and getattr(present, "maxlen", 0) == node["maxlen"]
        )
        if (
            is_plain
            and type(present) is kind
            and not present
            and node["id"] not in self.referred
            and self._claim(present)
        ):
            self.changes.append(
                partial(present.update if kind in (dict, set) else present.extend, made)
            )
            made = self.made[node["id"]] = present
        return made

    def _items(self, node: dict[str, Any], present: Any, path: str) -> list[Any]:
        olds = iter(present if isinstance(present, list | tuple | deque) else ())
        return [
            self.value(item, next(olds, ABSENT), f"{path}[{index}]")
            for index, item in enumerate(node["items"])
        ]

    def _entries(
        self, node: dict[str, Any], present: Any, factory: Any, path: str
    ) -> Iterator[tuple[Any, Any]]:
        olds = present if isinstance(present, dict) else {}
        for stored_key, item in zip(node["keys"], node["items"], strict=True):
            key = self.value(stored_key, ABSENT, f"{path}.keys()")
            old = olds.get(key, ABSENT)
            if old is ABSENT and factory and isinstance(item, dict) and "factory" in item:
                old = factory()  # a defaultdict of defaultdicts, whose inner factory is code
            yield (
                key,
                self.value(
                    item,
                    old,
                    f"{path}[{key!r}]" if not isinstance(key, Tensor) else f"{path}[tensor]",
                ),
            )

    def _factory(self, node: dict[str, Any], present: Any, path: str) -> Any:
        if isinstance(present, defaultdict):
            return present.default_factory
        if node["factory"] is None or node["factory"] in FACTORIES:
            return FACTORIES.get(node["factory"])
        raise Misfit(f"it has no defaultdict as {path}")

    def _class(self, label: str, present: Any, path: str) -> Any:
        if values.label_of(type(present)) == label:
            return type(present)
        # A class that has moved from a notebook into a file, or back, is still meant.
        if is_users(type(present)) and label.endswith(f".{type(present).__qualname__}"):
            return type(present)
        if (kind := self.classes().get(label)) is None or not values.may_rebuild(kind):
            raise Misfit(f"{path} is a {label}, and that class is not defined here")
        return kind

    def _claim(self, present: Any) -> bool:
        """Whether this object is still free to take a stored value. Two attributes may start out as one object."""
        is_free = id(present) not in self.reused
        self.reused.add(id(present))
        return is_free


def _new_generator(kind: type, state: Any) -> Any:
    if kind in (torch.Generator, random.Random):
        return kind()
    known = {x.__name__: x for x in np.random.BitGenerator.__subclasses__()}
    return kind(known[state["bit_generator"]]())


def _classes() -> dict[str, type]:
    """Every class that exists now, by its label. Of one that was defined twice, as in a notebook, the later."""
    found: dict[str, type] = {}
    queue, seen = deque([object]), set()
    while queue:
        for kind in type.__subclasses__(queue.popleft()):
            if id(kind) not in seen:
                seen.add(id(kind))
                found[values.label_of(kind)] = kind
                queue.append(kind)
    return found


def _shared_memory(agent: Any) -> set[int]:
    """The ids of the agent's arrays that an optimiser may hold, or that share their memory with another."""
    by_memory: dict[int, set[int]] = defaultdict(set)
    held: set[int] = set()
    queue = [x for holder in attributes.holders(agent).values() for x in vars(holder).values()]
    seen = set()
    for value in queue:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Tensor):
            with suppress(NotImplementedError):  # a sparse one has no such memory
                by_memory[value.untyped_storage().data_ptr()].add(id(value))
            held |= {id(value)} if value.requires_grad and value.is_leaf else set()
        elif isinstance(value, np.ndarray):
            if value.flags.writeable:
                by_memory[id(value if value.base is None else value.base)].add(id(value))
        elif isinstance(value, (*values.COLLECTIONS, dict)):
            queue.extend(item for _, item in values.items_of(value))
        elif not values.is_leaf(value) and values.is_record(value):
            queue.extend(values.fields_of(value).values())
    return held.union(*(ids for ids in by_memory.values() if len(ids) > 1))
