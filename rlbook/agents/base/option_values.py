"""Options' values as JSON data, for checkpoints, studies and runs."""

import math
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from rlbook._utils.checks import name_of
from rlbook.rules import OwnSchedule
from rlbook.schedules import KINDS, Piecewise, Ramp, arguments_of, is_data


class AbsentSchedule:
    """Stands for a schedule of the user's own, which a checkpoint knows only by name."""

    def __init__(self, option: str, name: str) -> None:
        self.option = option
        self.__name__ = name

    def __call__(self, step: int) -> NoReturn:
        raise ValueError(
            f"This agent was trained with a schedule of your own, {self.__name__}, and a "
            f"checkpoint holds no code. Pass it again: rl.load(path, {self.option}=...)."
        )


def to_json(value: Any) -> Any:
    """A value as JSON data. A function or class is reduced to its name, and cannot be read back."""
    if isinstance(value, np.generic | np.ndarray | Tensor):
        value = value.tolist()
    if hasattr(value, "to_json") and not isinstance(value, type):  # a reward stream, or episodes
        value = value.to_json()

    if is_data(value):
        return {type(value).__name__.lower(): arguments_of(value)}
    if isinstance(value, Ramp | Piecewise | OwnSchedule):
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


def from_json(value: Any, option: str) -> Any:
    """The inverse of `to_json`, for the numbers, lists, dicts and schedules in an option."""
    match value:
        case {"linear": {"start": _}} | {"cosine": {"start": _}} | {"piecewise": {"points": _}}:
            ((kind, arguments),) = value.items()
            return KINDS[kind](**arguments)
        case {"own schedule": str(name)}:
            return AbsentSchedule(option, name)
        case {"float": str(text)}:
            return float(text)
        case list():
            return [from_json(item, option) for item in value]
        case dict():
            return {key: from_json(item, option) for key, item in value.items()}
    return value
