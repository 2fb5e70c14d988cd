"""An agent's attributes as two tensors for a checkpoint.

"bytes" has the arrays, end to end in NumPy's format. "tree" is JSON text, with these keys:

    attributes  a node for each attribute, by its path
    settings    the paths of the values that are still as they were built, with all that they hold
    deleted     the paths that the agent had when it was built, and has no longer

As a node, a number, a text or None stands for itself. Every other value is a dict with a "kind".
"""

import enum
import io
import json
from collections import defaultdict, deque
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rlbook.envs import Spaces
from rlbook.envs.serialized import space_to_json
from rlbook.state import attributes, classes, values
from rlbook.state.outline import entry_of, is_among_arguments

Node: TypeAlias = dict[str, Any]
"""The JSON form of a value that is no scalar. Its other keys depend on its "kind"."""


class Unstorable(Exception):
    """A value cannot go into a checkpoint. The message gives its path, and says what it is."""


class Encoded(NamedTuple):
    """The tensors "tree" and "bytes", and a description of each attribute that they lack."""

    tensors: dict[str, Tensor]
    left_out: list[str]


class Seen(NamedTuple):
    """A mutable value that has been stored, and the number by which other nodes refer to it."""

    number: int
    value: object  # held, so that no other object gets its id


def encode(agent: nn.Module) -> Encoded:
    """Every attribute that holds state, as far as it can be stored."""
    encoder = Encoder(agent)
    nodes = {}
    left_out = []
    for path, value in attributes.state_of(agent).items():
        known = len(encoder.seen)
        try:
            nodes[path] = encoder.attribute(value, path)
        except Unstorable as error:
            left_out.append(str(error))
            encoder.forget_after(known)
        except RecursionError:
            left_out.append(f"{path} (it is nested too deeply)")
            encoder.forget_after(known)

    present = attributes.merged(attributes.outlines(agent))
    tree = {
        "attributes": nodes,
        "settings": encoder.settings,
        "deleted": sorted(encoder.built.keys() - present.keys()),
    }
    tensors = {
        "tree": _as_tensor(json.dumps(tree, separators=(",", ":")).encode()),
        "bytes": _as_tensor(encoder.data.getvalue()),
    }
    return Encoded(tensors, left_out)


class Encoder:
    """Turns values into nodes. Meanwhile it gathers their arrays in `data`, and the `settings`."""

    def __init__(self, agent: nn.Module) -> None:
        self.part_names = {id(part): name for name, part in attributes.parts(agent).items()}
        self.built = attributes.merged(attributes.outlines_as_built(agent))
        self.arguments: set[str] = set(vars(agent)["_arguments"].values())
        self.data = io.BytesIO()
        self.settings: list[str] = []
        self.non_settings = 0  # how many values it has met that are no settings
        self.seen: dict[int, Seen] = {}  # by id

    def attribute(self, value: object, path: str) -> object:
        """The node of a whole attribute. It raises Unstorable if any of it cannot be stored."""
        node = self._encode(value, path)

        # Data that came as an argument, such as demonstrations, is a setting until it is changed.
        is_data = isinstance(node, dict) and node["kind"] in ("container", "array", "tensor")
        is_listed = self.settings[-1:] == [path]
        may_be_argument = is_data and not is_listed and path in self.built
        if may_be_argument and is_among_arguments(value, self.arguments):
            self.settings.append(path)
        return node

    def forget_after(self, count: int) -> None:
        """Keep only the first `count` values seen. No node may refer into what is left out."""
        while len(self.seen) > count:
            self.seen.popitem()

    def _encode(self, value: object, path: str) -> object:
        """The node of a value. It also notes whether the value is a setting."""
        before = self.non_settings
        node = self._node(value, path)

        # An outline shows all of a scalar, a constant or a fixture, but nothing of an array.
        if isinstance(value, values.CONSTANTS):
            self.non_settings = before  # the pieces that it is stored as do not count
            outline_decides = True
        elif isinstance(node, dict):
            holds_only_settings = self.non_settings == before
            outline_decides = node["kind"] in ("container", "as built") and holds_only_settings
        else:
            outline_decides = True

        if outline_decides and path in self.built and self.built[path] == entry_of(value):
            self.settings.append(path)
        elif not path.endswith(".keys()"):  # a changed key shows in the path of its item
            self.non_settings += 1
        return node

    def _node(self, value: object, path: str) -> object:
        if type(value) in values.SCALARS:
            return value
        if id(value) in self.part_names:
            return {"kind": "part", "name": self.part_names[id(value)]}
        if isinstance(value, values.CONSTANTS):
            return self._constant(value, path)
        if isinstance(value, values.FIXTURES):
            self._require_built(value, path)
            return {"kind": "as built"}
        if isinstance(value, tuple | frozenset):
            return self._container(value, path)

        # Two names for one list must stay two names for one list.
        if id(value) in self.seen:
            return {"kind": "same", "id": self.seen[id(value)].number}
        number = len(self.seen)
        self.seen[id(value)] = Seen(number, value)
        return self._mutable(value, path) | {"id": number}

    def _constant(self, value: object, path: str) -> Node:
        match value:
            case enum.Enum():
                label = values.label_of(type(value))
                return {"kind": "enum", "class": label, "value": self._encode(value.value, path)}
            case np.generic():
                return {"kind": "numpy scalar", "array": self._array(np.asarray(value), path)}
            case complex():
                return {"kind": "complex", "arguments": [value.real, value.imag]}
            case bytes():
                return {"kind": "bytes", "array": self._array(np.frombuffer(value, np.uint8), path)}
            case range() | slice():
                bounds = (value.start, value.stop, value.step)
                arguments = [self._encode(bound, f"{path}[]") for bound in bounds]
                return {"kind": type(value).__name__, "arguments": arguments}
            case PurePath():
                return {"kind": "path", "text": self._encode(str(value), path)}
        assert isinstance(value, Spaces)
        spaces = [space_to_json(value.observation), space_to_json(value.action)]
        return {"kind": "spaces", "spaces": spaces}

    def _mutable(self, value: object, path: str) -> Node:
        if isinstance(value, Tensor):
            return self._tensor(value, path)
        if isinstance(value, np.ndarray):
            return self._array(value, path)
        if isinstance(value, values.GENERATORS):
            return self._generator(value, path)
        if isinstance(value, values.CONTAINERS) or values.is_record(value):
            return self._container(value, path)
        raise Unstorable(f"{path} (a {type(value).__name__})")

    def _tensor(self, tensor: Tensor, path: str) -> Node:
        if tensor.layout != torch.strided or tensor.is_quantized:
            raise Unstorable(f"{path} (a sparse or quantised tensor)")
        return {
            "kind": "parameter" if isinstance(tensor, nn.Parameter) else "tensor",
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "requires_grad": tensor.requires_grad and tensor.is_leaf,
            "array": self._array(values.bytes_of(tensor), path),
        }

    def _array(self, array: np.ndarray, path: str) -> Node:
        if array.dtype == object:
            items = [self._encode(item, f"{path}[]") for item in array.flat]
            return {"kind": "objects", "shape": array.shape, "items": items}
        if array.dtype.hasobject or isinstance(array, np.ma.MaskedArray):
            raise Unstorable(f"{path} (an array with a mask, or with fields of objects)")
        start = self.data.tell()
        np.save(self.data, array, allow_pickle=False)
        return {"kind": "array", "start": start}

    def _generator(self, generator: values.RandomGenerator, path: str) -> Node:
        which = [isinstance(generator, kind) for kind in values.GENERATORS].index(True)
        state = self._encode(values.generator_state(generator), f"{path}()")
        return {"kind": "generator", "which": which, "state": state}

    def _container(self, value: object, path: str) -> Node:
        """One kind of node serves containers and records, since a subclass of list may be both."""
        if not classes.may_rebuild(type(value)):
            self._require_built(value, path)

        node: Node = {"kind": "container", "class": values.label_of(type(value))}
        if isinstance(value, dict):
            node["keys"] = [self._encode(key, f"{path}.keys()") for key in value]
        node["items"] = [self._encode(item, path + step) for step, item in values.items_of(value)]
        if isinstance(value, deque):
            node["maxlen"] = value.maxlen
        if isinstance(value, defaultdict):
            node["factory"] = getattr(value.default_factory, "__name__", None)
        if fields := values.fields_of(value):
            node["fields"] = {
                name: self._encode(field, f"{path}.{name}") for name, field in fields.items()
            }
        return node

    def _require_built(self, value: object, path: str) -> None:
        """What a file cannot make must be there already when it is loaded."""
        built = self.built.get(path)
        entry = entry_of(value)
        if isinstance(built, tuple) and isinstance(entry, tuple):
            # A container or a record is filled from the file, so only its label must match.
            matches = built == entry if values.is_leaf(value) else built[0] == entry[0]
            if matches:
                return
        raise Unstorable(
            f"{path} (a {type(value).__name__} that the constructor did not put there)"
        )


def _as_tensor(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())
