"""Options' values as JSON data, for checkpoints, studies and runs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from rlbook._utils.checks import name_of
from rlbook.schedules import Linear, arguments_of


@dataclass(frozen=True)
class AbsentSchedule:
    """Stands for a subclass of `Linear` that a checkpoint knows only by name."""

    name: str


def to_json(value: Any) -> Any:
    """A value as JSON data. A function or class is reduced to its name, and cannot be read back."""
    if isinstance(value, np.generic | np.ndarray | Tensor):
        value = value.tolist()
    if hasattr(value, "to_json") and not isinstance(value, type):  # a reward stream, or episodes
        value = value.to_json()

    if type(value) is Linear:
        return {"linear": arguments_of(value)}
    if isinstance(value, Linear):  # a subclass is code
        return {"own schedule": name_of(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}  # JSON has no infinity
    if isinstance(value, list | tuple | range):
        return [to_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    return {"name": name_of(value)}


def from_json(value: Any) -> Any:
    """The inverse of `to_json`, for numbers, lists, dicts and schedules."""
    match value:
        case {"linear": {"start": _} as arguments}:
            return Linear(**arguments)
        case {"own schedule": str(name)}:
            return AbsentSchedule(name)
        case {"float": str(text)}:
            return float(text)
        case list():
            return [from_json(item) for item in value]
        case dict():
            return {key: from_json(item) for key, item in value.items()}
    return value
