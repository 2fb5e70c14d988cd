"""An agent's attributes as a tree of JSON data, and the bytes of the arrays in it."""

import enum
import io
import json
from collections import defaultdict, deque
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlbook.envs import Spaces
from rlbook.envs.serialized import space_to_json
from rlbook.state import attributes, values


class Unstorable(Exception):
    pass


def encode(agent: Any) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors "tree" and "bytes" for a checkpoint, and a description of each attribute that had to be left out."""
    encoder, stored, left_out = Encoder(agent), {}, []
    for path, (holder, name) in attributes.state_of(agent).items():
        known = len(encoder.seen)
        try:
            stored[path] = encoder.attribute(getattr(holder, name), path)
        except (Unstorable, RecursionError) as error:
            left_out.append(
                str(error) if isinstance(error, Unstorable) else f"{path} (it is nested too deeply)"
            )
            encoder.seen = dict(
                list(encoder.seen.items())[:known]
            )  # nothing may refer into what is left out
    present = {path for outline in attributes.outlines(agent).values() for path in outline}
    deleted = sorted(encoder.built.keys() - present)
    tree = json.dumps(
        {"attributes": stored, "settings": encoder.settings, "deleted": deleted},
        separators=(",", ":"),
    )
    return {
        "tree": _as_tensor(tree.encode()),
        "bytes": _as_tensor(encoder.data.getvalue()),
    }, left_out


def _as_tensor(content: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())


class Encoder:
    """A number, a text or None stands for itself. Every other value becomes a dict with a "kind"."""

    def __init__(self, agent: Any) -> None:
        self.parts = {id(part): name for name, part in attributes.parts(agent).items()}
        self.built = {
            path: x for outline in agent._as_built.values() for path, x in outline.items()
        }
        self.settings: list[
            str
        ] = []  # the paths of the values that are still as they were built, all through
        self.changes = 0  # how many others it has met
        self.arguments = set(agent._arguments.values())
        self.seen: dict[
            int, tuple[int, Any]
        ] = {}  # it holds each value too, so that no other gets its id
        self.data = io.BytesIO()

    def attribute(self, value: Any, path: str) -> Any:
        node = self.node(value, path)
        # Data that came as an argument, such as demonstrations, is a setting too until it is changed.
        is_data = isinstance(node, dict) and node["kind"] in ("container", "array", "tensor")
        if is_data and path in self.built and self.settings[-1:] != [path]:
            start = json.dumps([attributes.outline(value)])[:-1]
            if (
                any(x.startswith(start) for x in self.arguments)
                and attributes.argument_of(value) in self.arguments
            ):
                self.settings.append(path)
        return node

    def node(self, value: Any, path: str) -> Any:
        before = self.changes
        node = self._node(value, path)
        if isinstance(value, values.CONSTANTS):
            self.changes = before  # its outline says all, whatever it is stored as
        is_whole = not isinstance(node, dict) or node["kind"] in ("container", "as built")
        is_whole |= isinstance(value, values.CONSTANTS)
        if (
            is_whole
            and self.changes == before
            and path in self.built
            and self.built[path] == attributes.entry_of(value)
        ):
            self.settings.append(path)
        elif not path.endswith(".keys()"):  # a key shows in the path of its item
            self.changes += 1
        return node

    def _node(self, value: Any, path: str) -> Any:
        if type(value) in values.SCALARS:
            return value
        if id(value) in self.parts:
            return {"kind": "part", "name": self.parts[id(value)]}
        if isinstance(value, values.CONSTANTS):
            return self._constant(value, path)
        if isinstance(value, values.FIXTURES):
            self._require_built(value, path)
            return {"kind": "as built"}
        if isinstance(value, tuple | frozenset):
            return self._container(value, path)
        if id(value) in self.seen:  # two names for one list must stay two names for one list
            return {"kind": "same", "id": self.seen[id(value)][0]}
        number = len(self.seen)
        self.seen[id(value)] = number, value
        return self._mutable(value, path) | {"id": number}

    def _constant(self, value: Any, path: str) -> dict[str, Any]:
        match value:
            case enum.Enum():
                return {
                    "kind": "enum",
                    "class": values.label_of(type(value)),
                    "value": self.node(value.value, path),
                }
            case np.generic():
                return {"kind": "numpy scalar", "array": self._array(np.asarray(value), path)}
            case complex():
                return {"kind": "complex", "arguments": [value.real, value.imag]}
            case bytes():
                return {"kind": "bytes", "array": self._array(np.frombuffer(value, np.uint8), path)}
            case range() | slice():
                arguments = [
                    self.node(x, f"{path}[]") for x in (value.start, value.stop, value.step)
                ]
                return {"kind": type(value).__name__, "arguments": arguments}
            case PurePath():
                return {"kind": "path", "text": self.node(str(value), path)}
        assert isinstance(value, Spaces)
        return {
            "kind": "spaces",
            "spaces": [space_to_json(value.observation), space_to_json(value.action)],
        }

    def _mutable(self, value: Any, path: str) -> dict[str, Any]:
        if isinstance(value, Tensor):
            return self._tensor(value, path)
        if isinstance(value, np.ndarray):
            return self._array(value, path)
        if isinstance(value, values.GENERATORS):
            kind = next(
                index for index, kind in enumerate(values.GENERATORS) if isinstance(value, kind)
            )
            return {
                "kind": "generator",
                "which": kind,
                "state": self.node(values.generator_state(value), f"{path}()"),
            }
        if isinstance(value, (*values.COLLECTIONS, dict)) or values.is_record(value):
            return self._container(value, path)
        raise Unstorable(f"{path} (a {type(value).__name__})")

    def _tensor(self, tensor: Tensor, path: str) -> dict[str, Any]:
        if tensor.layout != torch.strided or tensor.is_quantized:
            raise Unstorable(f"{path} (a sparse or quantised tensor)")
        flat = (
            tensor.detach()
            .cpu()
            .resolve_conj()
            .flatten()
            .clone(memory_format=torch.contiguous_format)
        )
        return {
            "kind": "parameter" if isinstance(tensor, nn.Parameter) else "tensor",
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "requires_grad": tensor.requires_grad and tensor.is_leaf,
            "array": self._array(flat.view(torch.uint8).numpy(), path),
        }

    def _array(self, array: np.ndarray, path: str) -> dict[str, Any]:
        if array.dtype == object:
            return {
                "kind": "objects",
                "shape": array.shape,
                "items": [self.node(x, f"{path}[]") for x in array.flat],
            }
        if array.dtype.hasobject or isinstance(array, np.ma.MaskedArray):
            raise Unstorable(f"{path} (an array with a mask, or with fields of objects)")
        start = self.data.tell()
        np.save(self.data, array, allow_pickle=False)
        return {"kind": "array", "start": start}

    def _container(self, value: Any, path: str) -> dict[str, Any]:
        if not values.may_rebuild(type(value)):
            self._require_built(value, path)
        node: dict[str, Any] = {"kind": "container", "class": values.label_of(type(value))}
        if isinstance(value, dict):
            node["keys"] = [self.node(key, f"{path}.keys()") for key in value]
        node["items"] = [self.node(item, path + step) for step, item in values.items_of(value)]
        if isinstance(value, deque):
            node["maxlen"] = value.maxlen
        if isinstance(value, defaultdict):
            node["factory"] = getattr(value.default_factory, "__name__", None)
        if fields := values.fields_of(value):
            node["fields"] = {
                name: self.node(item, f"{path}.{name}") for name, item in fields.items()
            }
        return node

    def _require_built(self, value: Any, path: str) -> None:
        """What a file cannot make must be there already when it is loaded."""
        built = self.built.get(path)
        entry = attributes.entry_of(value)
        if not (
            isinstance(built, tuple)
            and (built == entry or (built[0] == entry[0] and not values.is_leaf(value)))
        ):
            raise Unstorable(
                f"{path} (a {type(value).__name__} that the constructor did not put there)"
            )
