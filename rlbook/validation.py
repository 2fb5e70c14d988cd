"""Checks of plain arguments, and the parts of errors that name the cause and the mend."""

import difflib
import importlib
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from numbers import Integral
from pathlib import Path
from types import ModuleType
from typing import Any


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int. NumPy integers and floats such as 5e4 count; booleans do not."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them all."""
    names = list(known)
    nearest = difflib.get_close_matches(str(word), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names) or 'nothing yet'}."


@cache
def in_package(filename: str) -> bool:
    """Whether code from this file is rlbook's own."""
    return Path(filename).is_relative_to(Path(__file__).parent)


def is_users(code: Any) -> bool:
    """Whether a function or class is the user's own, and not from rlbook, Python or an installed package."""
    return is_users_module(getattr(code, "__module__", None) or "builtins")


def is_users_module(name: str) -> bool:
    package = name.split(".")[0]
    installed = "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")
    return package == "__main__" or not (package == "rlbook" or package in sys.stdlib_module_names or installed)


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The part of an error's traceback that is neither in rlbook nor in another installed package."""
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not in_package(frame.filename) and "-packages" not in frame.filename]


def name_of(function: Any) -> str:
    """What to call a function, class or other callable in a message."""
    function = getattr(function, "func", function)  # functools.partial
    return getattr(function, "__name__", type(function).__name__)


def import_extra(module: str, extra: str) -> ModuleType:
    """A module that comes with an optional extra, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs the extra {extra!r} ({error}). In rlbook\'s folder, run: pip install -e ".[{extra}]"'
        ) from error
