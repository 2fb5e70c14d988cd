"""Checks of plain arguments, and the parts of error messages that name the cause and the fix."""

import difflib
import importlib
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType
from typing import Any

from torch import Tensor


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int. NumPy integers and floats such as 5e4 count; booleans do not."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if is_whole and not isinstance(value, bool) and value >= least:
        return int(value)
    raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them all."""
    names = list(known)
    nearest = difflib.get_close_matches(str(word), names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names) or 'nothing yet'}."


def name_of(function: object) -> str:
    """What to call a function, class or other callable in a message."""
    function = getattr(function, "func", function)  # functools.partial
    return getattr(function, "__name__", type(function).__name__)


def shape_or_type(value: object) -> str:
    """For a message about a wrong result: "shape [8, 1]" for a tensor, or else its type's name."""
    if isinstance(value, Tensor):
        return f"shape {list(value.shape)}"
    return type(value).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    """A module that comes with an optional extra, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs the extra {extra!r} ({error}). "
            f'In rlbook\'s folder, run: pip install -e ".[{extra}]"'
        ) from error
