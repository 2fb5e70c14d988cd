"""Carrying an answer from a worker to the learner's own kernel, with the helpers and constants that it uses."""

import base64
import functools
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from rlbook._utils.origin import is_users
from rlbook.course.rerun.task import Message

CACHED: Any = type(functools.cache(len))


class Packer(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        """What the notebook had itself recalled goes by name, to be recalled in turn."""
        return (
            vars(value).get("recalled") if callable(value) and hasattr(value, "__dict__") else None
        )

    def reducer_override(self, value: Any) -> Any:
        if isinstance(
            value, CodeType
        ):  # cloudpickle would drop the name of its cell, by which its source is found
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, CACHED) and is_users(
            value.__wrapped__
        ):  # it would go by a name that is not there
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def modules_in(folder: Path) -> list[ModuleType]:
    """Those that were imported from files in it."""
    files = (
        (module, vars(module).get("__file__"))
        for module in list(sys.modules.values())
        if module is not None
    )
    return [
        module for module, file in files if isinstance(file, str) and file.startswith(str(folder))
    ]


def pack(answer: Any, folder: Path) -> Message:
    for module in modules_in(folder):  # their files are copies, which will be gone
        cloudpickle.register_pickle_by_value(module)
    packed = io.BytesIO()
    try:
        Packer(packed).dump(answer)
    except Exception as error:
        reason = (
            f"It passes, but uses something that cannot be carried into another notebook: {error}"
        )
        return {"status": "wrong", "message": reason}
    # For tracebacks, and for a study to tell whether the code has changed.
    cells = {
        name: entry[2]
        for name, entry in linecache.cache.items()
        if name.startswith("<ipython") and entry[2:]
    }  # type: ignore[misc]
    return {"parcel": base64.b64encode(packed.getvalue()).decode(), "cells": cells}


def unpack(message: Message, recall: Callable[[str, str], Any]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: tuple[str, str]) -> Any:
            return recall(*key)

    for name, lines in message["cells"].items():
        linecache.cache[name] = (0, None, lines, name)
    return Unpacker(io.BytesIO(base64.b64decode(message["parcel"]))).load()
