"""The classes that a checkpoint may name, and how one is found without importing anything."""

import enum
from collections import deque
from types import SimpleNamespace

from torch import nn

from rlbook._utils.origin import is_users
from rlbook.state import values

CONTAINER_MODULES = ("builtins", "collections", "types")
OUR_DATA_MODULES = (
    "rlbook.batch",
    "rlbook.distributions",
    "rlbook.episodes.dataset",
    "rlbook.history",
    "rlbook.nets",
    "rlbook.replay",
    "rlbook.schedules",
)


def may_rebuild(kind: type) -> bool:
    """Whether a file may ask for a new object of this class.

    The object is only given its items and fields. Its constructor does not run.
    """
    if hasattr(kind, "__del__"):  # this would run later, on whatever the file put in
        return False
    is_container = issubclass(kind, (*values.CONTAINERS, SimpleNamespace))
    if is_container and kind.__module__ in CONTAINER_MODULES:
        return True
    if kind.__module__.startswith(OUR_DATA_MODULES) or is_users(kind):
        return True
    return issubclass(kind, tuple | enum.Enum | nn.Module)


def by_label() -> dict[str, type]:
    """Every class that exists now. Of one that was defined twice, as in a notebook, the later."""
    found = {}
    seen: set[int] = set()
    queue: deque[type] = deque([object])
    while queue:
        # `base.__subclasses__()` would fail where the base is `type` itself.
        subclasses: list[type] = type.__subclasses__(queue.popleft())
        for kind in subclasses:
            if id(kind) not in seen:
                seen.add(id(kind))
                found[values.label_of(kind)] = kind
                queue.append(kind)
    return found
