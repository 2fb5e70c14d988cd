"""Carrying an answer from a worker to the learner's kernel, with the helpers that it uses."""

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

import cloudpickle

from rlbook._utils.origin import is_users
from rlbook.course.exercise import Answer
from rlbook.course.rerun.task import Message

CachedFunction = type(functools.cache(len))  # the class has no public name
Recall = Callable[[str, str], Answer]  # of an exercise's name and a folder


class Packer(cloudpickle.Pickler):
    """Pickles a notebook's functions and classes by value."""

    def persistent_id(self, value: object) -> tuple[str, str] | None:
        """What the notebook had itself recalled goes by name and folder, to be recalled in turn."""
        if callable(value) and hasattr(value, "__dict__"):
            return vars(value).get("recalled")
        return None

    def reducer_override(self, value: object) -> object:
        if isinstance(value, CodeType):
            # cloudpickle would drop the name of its cell, by which its source is found.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, CachedFunction) and is_users(value.__wrapped__):
            # It would be pickled by its name, which the other notebook does not have.
            parameters = value.cache_parameters()
            return _cached, (value.__wrapped__, parameters["maxsize"], parameters["typed"])
        return super().reducer_override(value)


class Unpacker(pickle.Unpickler):
    """Loads what a `Packer` wrote."""

    def __init__(self, packed: bytes, recall: Recall) -> None:
        super().__init__(io.BytesIO(packed))
        self.recall = recall

    def persistent_load(self, key: tuple[str, str]) -> Answer:
        name, folder = key
        return self.recall(name, folder)


def pack(answer: Answer, folder: Path) -> Message:
    """The fields to add to a try's message. `folder` has the notebook's own modules."""
    for module in modules_in(folder):  # their files are copies, which will be gone
        cloudpickle.register_pickle_by_value(module)
    packed = io.BytesIO()
    try:
        Packer(packed).dump(answer)
    except Exception as error:
        reason = "It passes, but uses something that cannot be carried into another notebook"
        return {"status": "wrong", "message": f"{reason}: {error}"}
    return {"parcel": base64.b64encode(packed.getvalue()).decode(), "cells": _cell_sources()}


def unpack(message: Message, recall: Recall) -> Answer:
    """The answer that `pack` put into a message."""
    for filename, lines in message["cells"].items():
        linecache.cache[filename] = (0, None, lines, filename)
    return Unpacker(base64.b64decode(message["parcel"]), recall).load()


def modules_in(folder: Path) -> list[ModuleType]:
    """The modules that were imported from files in a folder."""
    found = []
    for module in list(sys.modules.values()):
        file = None if module is None else vars(module).get("__file__")
        if isinstance(file, str) and file.startswith(str(folder)):
            found.append(module)
    return found


def _cell_sources() -> dict[str, list[str]]:
    """Each cell's lines, for tracebacks, and for a study to tell whether the code has changed."""
    sources = {}
    for filename, entry in linecache.cache.items():
        if filename.startswith("<ipython") and len(entry) > 1:  # a lazy entry has no lines
            _, _, lines, _ = entry
            sources[filename] = lines
    return sources


def _cached(function: Answer, maxsize: int | None, typed: bool) -> Answer:
    return functools.lru_cache(maxsize, typed)(function)
