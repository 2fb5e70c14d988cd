"""A user's own code, as a config file names it: "file.py:Name" or "package.module:Name".

The paths to it, and to a config's `data`, count from the config file's folder.
"""

import importlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from rlbook._utils.checks import suggest

FILE_REFERENCE = re.compile(r"(?P<path>.+\.py):(?P<name>[^:]+)")


def absolute(data: Any, folder: Path) -> Any:
    """Config data whose paths counted from `folder`, with whole paths."""
    return _with_paths(data, lambda path: (folder / path).resolve())


def relative(data: Any, folder: Path) -> Any:
    """Config data with paths that count from `folder`, so that a project can be moved."""
    start = folder.resolve()

    def from_start(path: Path) -> Path:
        if path.drive != start.drive:  # on Windows, no relative path leads to another drive
            return path
        return Path(os.path.relpath(path, start))

    return _with_paths(data, from_start)


def _with_paths(data: object, change: Callable[[Path], Path], under: str = "") -> object:
    if isinstance(data, dict):
        return {key: _with_paths(item, change, f"{under}{key}.") for key, item in data.items()}
    if isinstance(data, str) and under == "data.":
        return change(Path(data).expanduser()).as_posix()
    if isinstance(data, str) and (match := FILE_REFERENCE.fullmatch(data)):
        path = change(Path(match["path"]))
        return f"{path.as_posix()}:{match['name']}"
    return data


def resolve(reference: str) -> Any:
    """The object that a reference names. If the name is an id that the module registers, the id."""
    place, name = reference.rsplit(":", 1)
    try:
        if place.endswith(".py"):
            module = _import_file(Path(place))
        else:
            module = importlib.import_module(place)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{reference} cannot be imported: {error}. For a file, write 'my_file.py:{name}'."
        ) from error

    if not name.isidentifier():  # such as "Maze-v0"
        return name
    if not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise ValueError(f"{place} has no {name!r}. {suggest(name, public)}")
    return getattr(module, name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Its path counts from the config file's folder.")
    # As when Python runs the file: it can import its neighbours, and workers can import it.
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    module = importlib.import_module(path.stem)
    if Path(module.__file__ or "").resolve() != path:
        raise ValueError(f"Another module is called {path.stem} already. Rename {path}.")
    return module
