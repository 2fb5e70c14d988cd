"""Which attributes of an agent hold state, and which are still as it was built.

A holder is an object whose attributes count: the agent, a module in it, or an optimiser. A part is
something that a checkpoint covers by other means, such as a holder, a parameter or a replay.
"""

from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rlbook.nets import Adam
from rlbook.replay.store import Store
from rlbook.state import values
from rlbook.state.outline import Outline, outline_of

BOOKKEEPING = frozenset(vars(nn.Module()))
"""torch's own attributes in every module: weights, submodules, hooks and the training flag."""

LIBRARIES = ("rlbook.", "torch.")
MUTABLE = (list, dict, set, Tensor, np.ndarray)

Holder: TypeAlias = nn.Module | Adam | torch.optim.Optimizer


def holders(agent: nn.Module) -> dict[str, Holder]:
    """The agent, its modules and their public optimisers, by prefix: "", "model." and so on."""
    found: dict[str, Holder] = {}
    for place, module in agent.named_modules():
        prefix = f"{place}." if place else ""
        found[prefix] = module
        for name, value in vars(module).items():
            if isinstance(value, Adam | torch.optim.Optimizer) and not name.startswith("_"):
                found[f"{prefix}{name}."] = value
    return found


def replays(agent: nn.Module) -> dict[str, Store]:
    """The replays that are attributes of the agent or of its modules, by path."""
    found = {}
    for prefix, holder in holders(agent).items():
        for name, value in vars(holder).items():
            if isinstance(value, Store):
                found[prefix + name] = value
    return found


def parts(agent: nn.Module) -> dict[str, object]:
    """The agent's parts, by name. An attribute that holds one of these only refers to it."""
    found: dict[str, object] = {**holders(agent), **replays(agent)}
    for name in ("options", "spaces", "rng", "history"):
        found[name] = getattr(agent, name)
    found.update(agent.named_parameters())
    found.update(agent.named_buffers())
    return found


def is_library(value: object) -> bool:
    """Whether an object's class is rlbook's or torch's."""
    return type(value).__module__.startswith(LIBRARIES)


def attributes_of(holder: Holder, is_agent: bool) -> dict[str, object]:
    """The attributes in which a holder may keep state, by name."""
    if isinstance(holder, Adam):  # its moments are among the agent's tensors
        return {
            "_lr": holder.lr,
            "max_grad_norm": holder.max_grad_norm,
            "weight_decay": holder.weight_decay,
        }

    found = vars(holder)
    if not is_library(holder):
        found = _mutable_class_attributes(type(holder)) | found
    elif not is_agent:
        found = {name: value for name, value in found.items() if not name.startswith("_")}

    skipped = {*getattr(holder, "unsaved", ()), *getattr(holder, "_UNSAVED", ())}
    if is_agent:
        skipped |= {"rng", "steps"}  # a checkpoint has places of its own for these
    if isinstance(holder, torch.optim.Optimizer):
        # A scheduler wraps `step` in a function, and `param_groups` repeats `defaults`.
        skipped |= {"step", "defaults"}
    return {
        name: value
        for name, value in found.items()
        if name not in BOOKKEEPING and name not in skipped
    }


def state_of(agent: nn.Module) -> dict[str, object]:
    """By path, the value of every attribute that a checkpoint must add to the weights.

    That is all that a class of the user's own keeps, all of a torch optimiser, Adam's learning
    rate, and every array. Of the rest, it is what has changed since the agent was built.
    """
    built = outlines_as_built(agent)
    present = outlines(agent)
    state = {}
    for prefix, holder in holders(agent).items():
        for name, value in attributes_of(holder, holder is agent).items():
            path = prefix + name
            has_changed = prefix in built and built.get(path) != present[path]
            is_users_own = not is_library(holder) and name in vars(holder)
            is_optimizers = isinstance(holder, torch.optim.Optimizer) or name == "_lr"
            is_array = isinstance(value, values.ARRAYS)  # an outline would not show a change
            if has_changed or is_users_own or is_optimizers or is_array:
                state[path] = getattr(holder, name)
    return state


def outlines(agent: nn.Module) -> dict[str, Outline]:
    """The outline of each attribute as it is now, by the attribute's path."""
    part_ids = {id(part) for part in parts(agent).values()}
    found: dict[str, Outline] = {}
    for prefix, holder in holders(agent).items():
        found[prefix] = {}  # shows that this holder was there
        for name, value in attributes_of(holder, holder is agent).items():
            found[prefix + name] = outline_of(value, prefix + name, skipped=part_ids)
    return found


def outlines_as_built(agent: nn.Module) -> dict[str, Outline]:
    """The `outlines` that `construction.note` has kept in the agent."""
    return vars(agent)["_as_built"]


def merged(by_attribute: dict[str, Outline]) -> Outline:
    """The outlines of all attributes as one."""
    return {path: entry for outline in by_attribute.values() for path, entry in outline.items()}


def note_as_built(agent: nn.Module, settings: list[str]) -> None:
    """Count the present values at these paths as if the constructor had set them.

    After loading, a setting of the saved agent's is then still a setting, and not a change.
    """
    paths = set(settings)
    built = outlines_as_built(agent)
    for attribute, present in outlines(agent).items():
        loaded = {path: entry for path, entry in present.items() if path in paths}
        if loaded:
            before = built.get(attribute, {})
            remaining = {path: entry for path, entry in before.items() if path in present}
            built[attribute] = remaining | loaded


def _mutable_class_attributes(kind: type) -> dict[str, object]:
    """A list, dict or array in the body of a user's class can change in place, and so be state."""
    members: dict[str, object] = {}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith(LIBRARIES):
            members.update(vars(base))
    return {
        name: value
        for name, value in members.items()
        if not name.startswith("__") and isinstance(value, MUTABLE)
    }
