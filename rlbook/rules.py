"""What an option may be. A field carries its rule in its type: `Annotated[float, Positive]`.

A rule is a function `rule(name, value)` that returns the value, tidied, or raises ValueError. The
type says the rest: with `| None` it may be None, and with `Scheduled` a schedule's values
follow the rule, or are 0. `bool` and `Literal[...]` need no rule.
"""

import inspect
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np

from rlbook._utils.checks import name_of, whole_number
from rlbook.schedules import Linear, Piecewise, Ramp, Schedule

__all__ = ["Count", "Finite", "Fraction", "Limit", "NonNegative", "Positive", "Share", "Widths"]

Rule = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Number:
    """A real number for which `holds` is true. `wanted` says so in words."""

    wanted: str
    holds: Callable[[float], bool]

    def __call__(self, name: str, value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, Real) or not self.holds(float(value)):
            raise ValueError(f"{name} must be {self.wanted}, not {value!r}.")
        return float(value)


@dataclass(frozen=True)
class Whole:
    """A whole number of at least `least`."""

    least: int

    def __call__(self, name: str, value: object) -> int:
        return whole_number(name, value, self.least)


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _widths(name: str, value: object) -> tuple[int, ...]:
    """The widths of a network's hidden layers."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ValueError(f"{name} must list the layer widths, as in [64, 64], not {value!r}.")
    return tuple(whole_number(f"Each width in {name}", width) for width in value)


def _weights_by_name(name: str, value: object) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise ValueError(
            f"{name} must give a number by name, as in {{'pixel': 0.1}}, not {value!r}."
        )
    return {key: NonNegative(f"{name}[{key!r}]", weight) for key, weight in value.items()}


Finite = Number("a finite number", math.isfinite)
"""Any finite number."""
Positive = Number("a finite number above 0", lambda x: 0 < x < math.inf)
"""A finite number above 0, such as a learning rate. A schedule may end at 0."""
NonNegative = Number("a finite number of at least 0", lambda x: 0 <= x < math.inf)
"""A finite number of at least 0, such as the weight of a loss."""
Limit = Number("a number above 0, or math.inf for no limit", lambda x: x > 0)
"""A number above 0, or `math.inf` for no limit."""
Fraction = Number("a number from 0 to 1", lambda x: 0 <= x <= 1)
"""A number from 0 to 1, such as a discount."""
Share = Number("a number above 0 and at most 1", lambda x: 0 < x <= 1)
"""A number above 0 and at most 1, such as Polyak's τ."""
Count = Whole(least=1)
"""A whole number of at least 1."""
Widths: Rule = _widths
"""The widths of a network's hidden layers."""
CountOrZero = Whole(least=0)
Flag = _flag
WeightsByName = _weights_by_name


def checked(name: str, value: object, annotation: object) -> Any:
    """`value` as the option `name` holds it, if it follows the rule in its annotation."""
    if annotation is bool:
        return _flag(name, value)
    if get_origin(annotation) is Literal:
        return _one_of(name, value, get_args(annotation))
    if get_origin(annotation) is not Annotated:
        return value

    kind, rule, *_ = get_args(annotation)
    if value is None and NoneType in get_args(kind):
        return None
    if takes_schedule(annotation):
        return _scheduled(name, value, rule)
    return rule(name, value)


def takes_schedule(annotation: object) -> bool:
    """Whether an option of this type may be a schedule."""
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return Schedule in get_args(annotation) or Linear in get_args(annotation)


def annotations_of(kind: type) -> dict[str, object]:
    """The annotation of each field of a class, with its rule.

    A subclass that names a field again only to change its default keeps the base's rule.
    """
    found: dict[str, object] = {}
    for base in reversed(kind.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            if isinstance(annotation, str) and name in getattr(base, "__dataclass_fields__", ()):
                annotation = _evaluated(annotation, base)
            if name not in found or get_origin(annotation) in (Annotated, Literal):
                found[name] = annotation
    return found


def _evaluated(annotation: str, owner: type) -> object:
    """`from __future__ import annotations` leaves them as text. Only those with a rule matter."""
    if (
        annotation in ("bool", "Scheduled")
        or "Annotated[" in annotation
        or "Literal[" in annotation
    ):
        return eval(annotation, vars(sys.modules[owner.__module__]))
    return annotation


def _one_of(name: str, value: object, choices: tuple[object, ...]) -> object:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


class OwnSchedule:
    """A user's function of the step. Its values are checked as they come."""

    def __init__(self, option: str, function: Schedule, rule: Rule) -> None:
        self.option = option
        self.function = function
        self.rule = rule
        self.__name__ = name_of(function)
        try:
            inspect.signature(function).bind("step")
        except TypeError:
            raise ValueError(
                f"{option} must be a number or a function of the step alone, as in "
                f"lambda step: 1e-3 * 0.5 ** (step / 100_000), and {self.__name__} is not."
            ) from None
        except ValueError:
            pass  # a built-in function has no signature to check

    def __call__(self, step: int) -> float:
        value = self.function(step)
        if getattr(value, "ndim", None) == 0:  # a number of NumPy's or torch's
            value = value.item()  # type: ignore[attr-defined]
        return _zero_or(self.rule, f"At step {step:,}, {self.option}={self.__name__}", value)

    def __repr__(self) -> str:
        return self.__name__


def _scheduled(name: str, value: Any, rule: Rule) -> object:
    if isinstance(value, Ramp):
        rule(f"The start of {name}'s schedule", value.start)
        _zero_or(rule, f"The end of {name}'s schedule", value.end)
        return value
    if isinstance(value, Piecewise):
        for step, point in value.points:
            _zero_or(rule, f"At step {step:,}, {name}'s schedule", point)
        return value
    if isinstance(value, OwnSchedule):
        value = value.function
    if callable(value):
        return OwnSchedule(name, value, rule)
    return rule(name, value)


def _zero_or(rule: Rule, name: str, value: Any) -> float:
    """A rate or a range may fade away, or warm up from nothing."""
    if isinstance(value, Real) and not isinstance(value, bool) and value == 0:
        return 0.0
    return rule(name, value)
