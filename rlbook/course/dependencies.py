"""Which of a notebook's names an answer reads when it is called."""

import builtins
import functools
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType

from rlbook._utils.sources import operands

Namespace = dict[str, object]


def names_read(answer: object, names: Namespace) -> set[str]:
    """The globals that an answer reads, itself or through its helpers, whether set or not."""
    found: set[str] = set()
    seen: set[int] = set()
    queue = [answer]
    for value in queue:  # it grows as helpers are found
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType) and value.__globals__ is names:
            read = operands(value.__code__, "LOAD_GLOBAL")
            found.update(read)
            queue += [names[name] for name in read if name in names]
        queue += _held_by(value)
    return found


def _held_by(value: object) -> Iterator[object]:
    """What a function, class or wrapper holds, and so may call without reading a global."""
    if isinstance(value, FunctionType):
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the variable is not set yet
                yield cell.cell_contents
    elif isinstance(value, type):
        for base in value.__mro__:
            if base.__module__ == "__main__":
                yield from vars(base).values()
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())


def is_data(name: str, names: Namespace) -> bool:
    """Whether a name is missing, or holds anything but a module, a function or a class."""
    if name not in names:
        return not hasattr(builtins, name)
    return not isinstance(names[name], ModuleType | FunctionType | type)
