"""Whether a notebook has changed its process in a way that the next notebook could feel."""

import sys
import threading
import warnings
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from rlbook.course.exercise import all_exercises
from rlbook.runner.calls import COUNT

ABSENT = object()


class Baseline:
    """The process as it is now: its modules' names, the methods of torch's and rlbook's classes, and its settings."""

    def __init__(self) -> None:
        modules = {
            name: x
            for name, x in sys.modules.items()
            if isinstance(x, ModuleType) and name[0] != "_"
        }
        del modules["sys"]  # what matters of it is among the settings
        taught = (
            x
            for name, x in modules.items()
            if name.startswith(("rlbook", "torch.nn", "torch.dist", "gymnasium"))
        )
        classes = {x for module in taught for x in vars(module).values() if _is_class(x)}
        self.owners = [
            (owner, dict(vars(owner)))
            for owner in [*modules.values(), *classes, *all_exercises().values()]
        ]
        self.settings = _settings()

    def holds(self) -> bool:
        if _settings() != self.settings:
            return False
        for owner, before in self.owners:
            now = vars(owner)
            changed = [name for name, value in before.items() if now.get(name, ABSENT) is not value]
            changed = [name for name in changed if not _only_counts(now.get(name), before[name])]
            added = [
                name for name in now.keys() - before.keys() if not isinstance(now[name], ModuleType)
            ]
            # Libraries keep their caches under private names, which a notebook has no cause to set.
            if any(name[0] != "_" or callable(before.get(name)) for name in [*changed, *added]):
                return False
        return True


def _only_counts(method: Any, before: Any) -> bool:
    """A runner wraps an env's `step` and `reset` to count their calls, which changes nothing else."""
    return (
        isinstance(method, FunctionType)
        and COUNT in vars(method)
        and vars(method)["__wrapped__"] is before
    )


def _is_class(value: Any) -> bool:
    return issubclass(type(value), type)


def _settings() -> list[Any]:
    return [
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_anomaly_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_float32_matmul_precision(),
        repr(vars(torch._tensor_str.PRINT_OPTS)),
        np.geterr(),
        np.get_printoptions(),
        [x for x in warnings.filters if x[0] == "error"],
        sys.getrecursionlimit(),
        sys.gettrace(),
        sys.getprofile(),
        [x for x in threading.enumerate() if not type(x).__module__.startswith("tqdm")],
    ]
