"""Whether a notebook has changed its process in a way that the next notebook could feel."""

import sys
import threading
import warnings
from collections.abc import Mapping
from types import FunctionType, ModuleType

import numpy as np
import torch

from rlbook.course.exercise import all_exercises
from rlbook.runner.calls import COUNT

ABSENT = object()

# The modules whose classes a notebook might patch, by the start of their names.
TAUGHT = ("rlbook", "torch.nn", "torch.dist", "gymnasium")


class Baseline:
    """The process as it is now: its settings, and the attributes of what a notebook could patch."""

    def __init__(self) -> None:
        self.attributes = [(owner, dict(vars(owner))) for owner in _patchable()]
        self.settings = _settings()

    def holds(self) -> bool:
        """Whether the process is still as it was."""
        if any(_is_patched(before, vars(owner)) for owner, before in self.attributes):
            return False  # first, since reading the settings calls functions that may be patched
        return _settings() == self.settings


def _patchable() -> list[object]:
    """The modules, the classes of the libraries that the book teaches, and the exercises."""
    modules = {
        name: module
        for name, module in sys.modules.items()
        if isinstance(module, ModuleType) and not name.startswith("_")
    }
    del modules["sys"]  # what matters of it is among the settings

    classes: set[object] = set()
    for name, module in modules.items():
        if name.startswith(TAUGHT):
            classes.update(filter(_is_class, vars(module).values()))
    return [*modules.values(), *classes, *all_exercises().values()]


def _is_class(value: object) -> bool:
    # isinstance would read `__class__`, which some of torch's deprecated objects warn about.
    return issubclass(type(value), type)


def _is_patched(before: Mapping[str, object], now: Mapping[str, object]) -> bool:
    changed = [
        name
        for name, value in before.items()
        if now.get(name, ABSENT) is not value and not _only_counts(now.get(name), value)
    ]
    # Importing a submodule adds it to its package, which does no harm.
    added = [name for name in now.keys() - before.keys() if not isinstance(now[name], ModuleType)]

    # Libraries keep their caches under private names, so there only a replaced function counts.
    return any(not name.startswith("_") or callable(before.get(name)) for name in changed + added)


def _only_counts(method: object, before: object) -> bool:
    """A runner wraps an env's `step` and `reset` to count their calls, which does no harm."""
    return (
        isinstance(method, FunctionType)
        and COUNT in vars(method)
        and vars(method)["__wrapped__"] is before
    )


def _settings() -> list[object]:
    threads = threading.enumerate()
    return [
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_anomaly_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_float32_matmul_precision(),
        # torch has no get_printoptions, so see how it prints a short tensor and a long one.
        [repr(torch.linspace(0, 1 / 3, size, device="cpu")) for size in (30, 1001)],
        np.geterr(),
        np.get_printoptions(),
        [rule for rule in warnings.filters if rule[0] == "error"],
        sys.getrecursionlimit(),
        sys.gettrace(),
        sys.getprofile(),
        # Any progress bar leaves tqdm's monitor thread behind.
        [thread for thread in threads if not type(thread).__module__.startswith("tqdm")],
    ]
