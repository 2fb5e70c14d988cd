"""Which of a notebook's names an answer reads when it is called."""

import builtins
import functools
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from rlbook._utils.sources import operands


def names_read(answer: Any, names: dict[str, Any]) -> set[str]:
    """By itself or through its helpers, whether `names` has them or not."""
    found: set[str] = set()
    queue, seen = [answer], set()
    for value in queue:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType):
            own = operands(value.__code__, "LOAD_GLOBAL") if value.__globals__ is names else []
            found.update(own)
            queue += [names[name] for name in own if name in names]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    queue.append(cell.cell_contents)
        elif isinstance(value, type):
            queue += [
                x
                for kind in value.__mro__
                if kind.__module__ == "__main__"
                for x in vars(kind).values()
            ]
        elif isinstance(value, staticmethod | classmethod):
            queue.append(value.__func__)
        elif isinstance(value, property):
            queue.append(value.fget)
        elif isinstance(value, functools.partial):
            queue += [value.func, *value.args, *value.keywords.values()]
    return found


def is_data(name: str, names: dict[str, Any]) -> bool:
    """Whether it is missing, or anything but a module, a function or a class."""
    if name not in names:
        return not hasattr(builtins, name)
    return not isinstance(names[name], ModuleType | FunctionType | type)
