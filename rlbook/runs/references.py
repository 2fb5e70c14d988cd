"""A user's own code, as a config file names it: "file.py:Name" or "package.module:Name"."""

import importlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlbook._utils.checks import suggest

FILE = re.compile(r"(.+\.py):([^:]+)")


def moved(value: Any, move: Callable[[str], Any]) -> Any:
    """Config data, with `move` applied to the path in each reference to a file."""
    if isinstance(value, dict):
        return {key: moved(item, move) for key, item in value.items()}
    if isinstance(value, str) and (match := FILE.fullmatch(value)):
        return f"{Path(move(match[1])).as_posix()}:{match[2]}"
    return value


def absolute(value: Any, folder: Path) -> Any:
    return moved(value, lambda path: (folder / path).resolve())


def relative(value: Any, folder: Path) -> Any:
    def move(path: str) -> str:
        return (
            os.path.relpath(path, folder.resolve())
            if Path(path).drive == folder.resolve().drive
            else path
        )

    return moved(value, move)


def resolve(reference: str) -> Any:
    """The object that a reference names. If the name is an id that the module registers, that id."""
    place, name = reference.rsplit(":", 1)
    path = Path(place)
    if is_file := place.endswith(".py"):
        if not path.is_file():
            raise ValueError(
                f"There is no file {path}. Its path counts from the config file's folder."
            )
        if str(path.parent) not in sys.path:
            sys.path.insert(
                0, str(path.parent)
            )  # as when Python runs it, so its neighbours and workers find it
    try:
        module = importlib.import_module(path.stem if is_file else place)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{reference} cannot be imported: {error}. For a file, write 'my_file.py:{name}'."
        ) from error
    if is_file and Path(module.__file__ or "").resolve() != path:
        raise ValueError(f"Another module is called {path.stem} already. Rename {path}.")
    if not name.isidentifier():
        return name
    if not hasattr(module, name):
        raise ValueError(
            f"{place} has no {name!r}. {suggest(name, (x for x in vars(module) if x[0] != '_'))}"
        )
    return getattr(module, name)
