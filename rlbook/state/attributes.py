"""Which attributes of an agent are state of its own, and which are still as it was built."""

import json
import zlib
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rlbook.nets import Adam
from rlbook.replay.store import Store
from rlbook.state import values

BOOKKEEPING = frozenset(
    vars(nn.Module())
)  # torch's own: weights, submodules, hooks and the training flag
LONGEST_SETTING = 64  # a container with more entries is data, and no list of settings

Outline = dict[str, Any]


def holders(agent: nn.Module) -> dict[str, Any]:
    """The agent, its modules and their public optimisers, by the prefix of their attributes: "", "model." and so on."""
    found: dict[str, Any] = {}
    for place, module in agent.named_modules():
        prefix = f"{place}." if place else ""
        found[prefix] = module
        for name, value in vars(module).items():
            if isinstance(value, Adam | torch.optim.Optimizer) and not name.startswith("_"):
                found[f"{prefix}{name}."] = value
    return found


def replays(agent: nn.Module) -> dict[str, Store]:
    """The replays that are attributes of the agent or of its modules."""
    held = (
        (prefix + name, x)
        for prefix, holder in holders(agent).items()
        for name, x in vars(holder).items()
    )
    return {name: value for name, value in held if isinstance(value, Store)}


def parts(agent: Any) -> dict[str, Any]:
    """What a checkpoint covers by other means, by name. An attribute that holds one of these only refers to it."""
    found = holders(agent) | replays(agent)
    found |= {name: getattr(agent, name) for name in ("options", "spaces", "rng", "history")}
    found |= dict(agent.named_parameters()) | dict(agent.named_buffers())
    return found


def is_library(holder: Any) -> bool:
    return type(holder).__module__.startswith(("rlbook.", "torch."))


def attributes_of(holder: Any, is_agent: bool) -> dict[str, Any]:
    """The attributes in which a holder may keep state."""
    if isinstance(holder, Adam):  # its moments are among the agent's tensors
        return {
            "_lr": holder.lr,
            "max_grad_norm": holder.max_grad_norm,
            "weight_decay": holder.weight_decay,
        }
    found = vars(holder)
    if not is_library(holder):
        found = _shared_by_class(type(holder)) | found
    elif not is_agent:
        found = {name: value for name, value in found.items() if not name.startswith("_")}
    skipped = {*getattr(holder, "unsaved", ()), *getattr(holder, "_UNSAVED", ())}
    if is_agent:
        skipped |= {"rng", "steps"}
    if isinstance(holder, torch.optim.Optimizer):
        skipped |= {
            "step",
            "defaults",
        }  # a scheduler wraps the first, and param_groups repeats the second
    return {
        name: value
        for name, value in found.items()
        if name not in BOOKKEEPING and name not in skipped
    }


def _shared_by_class(kind: type) -> dict[str, Any]:
    """Lists, dicts and arrays that stand in a class's body can be changed in place, and so hold state too."""
    bases = [
        base
        for base in reversed(kind.__mro__)
        if not base.__module__.startswith(("rlbook.", "torch."))
    ]
    members = {
        name: value
        for base in bases
        for name, value in vars(base).items()
        if not name.startswith("__")
    }
    mutable = (list, dict, set, Tensor, np.ndarray)
    return {name: value for name, value in members.items() if isinstance(value, mutable)}


def outlines(agent: nn.Module) -> dict[str, Outline]:
    """For each attribute, the numbers and texts in it by their paths, and the names of whatever else it holds."""
    referred = set(map(id, parts(agent).values()))
    found: dict[str, Outline] = {}
    for prefix, holder in holders(agent).items():
        found[prefix] = {}  # shows that this holder was there
        for name, value in attributes_of(holder, holder is agent).items():
            found[prefix + name] = _outline(value, prefix + name, referred, ())
    return found


def outline(value: Any, path: str = "") -> Outline:
    """The numbers and texts in one value, and the names of whatever else it holds."""
    return _outline(value, path, set(), ())


def checksum(value: Any) -> int:
    """Of the data in a value, which an outline leaves out: its arrays, and the entries of long containers."""
    total, queue, seen = 0, [value], set()
    for item in queue:
        if type(item) in values.SCALARS:
            total = zlib.crc32(ascii(item).encode(), total)
        elif id(item) in seen or isinstance(
            item, nn.Module | Store
        ):  # these are stored by other means
            continue
        elif isinstance(item, Tensor) and item.layout == torch.strided:
            total = zlib.crc32(
                item.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data, total
            )
        elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
            total = zlib.crc32(item.tobytes(), total)
        elif isinstance(item, (*values.COLLECTIONS, dict)):
            queue += item.items() if isinstance(item, dict) else item
        elif not values.is_leaf(item) and values.is_record(item):
            queue += values.fields_of(item).values()
        seen.add(id(item))
    return total


def entry_of(value: Any) -> Any:
    """What an outline notes of a value itself, apart from what it holds."""
    if type(value) in values.SCALARS:
        return value
    if isinstance(value, (*values.CONSTANTS, gym.Space, np.dtype, torch.dtype, torch.device)):
        return values.label_of(type(value)), repr(value)
    if isinstance(value, partial):
        given = [value.func, *value.args, *value.keywords.values()]
        return values.label_of(value), repr([entry_of(x) for x in given])
    if isinstance(value, (*values.COLLECTIONS, dict)):
        return values.label_of(value), len(value)
    return (values.label_of(value),)


def _outline(value: Any, path: str, referred: set[int], above: tuple[int, ...]) -> Outline:
    if type(value) in values.SCALARS:
        return {path: value}
    if id(value) in referred or id(value) in above:
        return {}
    found: Outline = {path: entry_of(value)}
    inside = {}
    if isinstance(value, (*values.COLLECTIONS, dict)):
        inside = dict(values.items_of(value)) if len(value) <= LONGEST_SETTING else {}
    elif not values.is_leaf(value) and values.is_record(value):
        inside = {f".{name}": x for name, x in values.fields_of(value).items()}
    for step, item in inside.items():
        found |= _outline(item, path + step, referred, (*above, id(value)))
    return found


def argument_of(value: Any) -> str:
    """An argument of the constructor, in a form to compare with another."""
    return json.dumps([outline(value), checksum(value)])


def note_as_built(agent: Any, settings: list[str]) -> None:
    """After loading, a setting of the saved agent's is a setting still, and not something that this one has changed."""
    chosen = set(settings)
    for name, now in outlines(agent).items():
        if taken := {path: entry for path, entry in now.items() if path in chosen}:
            before = agent._as_built.get(name, {})
            agent._as_built[name] = {path: x for path, x in before.items() if path in now} | taken


def state_of(agent: Any) -> dict[str, tuple[Any, str]]:
    """By dotted name, the holder and the attribute of everything that a checkpoint must add to the weights.

    That is all that a class of the user's own keeps. Of torch's and rlbook's modules, it is what has been changed.
    """
    built, present = agent._as_built, outlines(agent)
    found = {}
    for prefix, holder in holders(agent).items():
        for name, value in attributes_of(holder, holder is agent).items():
            path = prefix + name
            changed = prefix in built and built.get(path) != present[path]
            own = not is_library(holder) and name in vars(holder)
            of_optimizer = isinstance(holder, torch.optim.Optimizer) or name == "_lr"
            if own or changed or of_optimizer or isinstance(value, values.ARRAYS):
                found[path] = holder, name
    return found
