"""Options that change during training. They run on the agent's total step count.

Any function of the step is a schedule. Those here are also data, which a checkpoint or a config
file can hold.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeGuard

from rlbook._utils.checks import whole_number

__all__ = ["Cosine", "Linear", "Piecewise", "Scheduled"]


@dataclass(frozen=True, repr=False)
class Ramp:
    """From `start` to `end` over `steps` steps. A subclass says by which path."""

    start: float
    end: float
    steps: int
    after: int = 0

    def __post_init__(self) -> None:
        checked = {
            "start": _finite("start", self.start),
            "end": _finite("end", self.end),
            "steps": whole_number("A schedule's steps", self.steps),
            "after": whole_number("A schedule's after", self.after, least=0),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)  # the way to set a frozen dataclass's field

    def __call__(self, step: int) -> float:
        progress = min(max(step - self.after, 0) / self.steps, 1.0)
        share = self._share(progress)
        return (1 - share) * self.start + share * self.end

    def _share(self, progress: float) -> float:
        """How much of the way is done after this share of the time."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return _call_of(self)


class Linear(Ramp):
    """A straight line from `start` to `end` over `steps` steps, and `end` from then on.

    It holds `start` until the step `after`. So `after=agent.steps` starts it from the present step.
    """

    def _share(self, progress: float) -> float:
        return progress


class Cosine(Ramp):
    """As `Linear`, but along half a cosine: it leaves `start` slowly, and lands softly on `end`."""

    def _share(self, progress: float) -> float:
        return (1 - math.cos(math.pi * progress)) / 2


@dataclass(frozen=True, repr=False, init=False)
class Piecewise:
    """Straight lines through `points`, which give a value by step: `{0: 0, 1000: 1e-3, 9000: 0}`.

    With `hold`, each value stays until the next point instead. Before the first point and after the
    last, the value is theirs.
    """

    points: tuple[tuple[int, float], ...]
    hold: bool

    def __init__(
        self, points: Mapping[int, float] | Iterable[tuple[int, float]], hold: bool = False
    ) -> None:
        if not isinstance(hold, bool):
            raise ValueError(f"A schedule's hold must be True or False, not {hold!r}.")
        object.__setattr__(self, "points", _checked_points(points))
        object.__setattr__(self, "hold", hold)

    def __call__(self, step: int) -> float:
        passed = bisect_right(self.points, step, key=lambda point: point[0])
        last_step, last_value = self.points[max(passed - 1, 0)]
        if self.hold or passed in (0, len(self.points)):
            return last_value
        next_step, next_value = self.points[passed]
        return Linear(last_value, next_value, next_step - last_step, after=last_step)(step)

    def __repr__(self) -> str:
        return _call_of(self)


Schedule = Callable[[int], float]

Scheduled = float | Schedule
"""The type of an option that may be a constant or a schedule. `agent.now` gives its value."""

KINDS: dict[str, type] = {"linear": Linear, "cosine": Cosine, "piecewise": Piecewise}


def value_at(option: Scheduled, step: int) -> float:
    """The value of a constant or a schedule at `step`."""
    return option(step) if callable(option) else option


def is_data(value: object) -> TypeGuard[Ramp | Piecewise]:
    """Whether this is one of the schedules here. A subclass of one is code."""
    return type(value) in KINDS.values()


def arguments_of(schedule: Ramp | Piecewise) -> dict[str, Any]:
    """What builds this schedule again."""
    if isinstance(schedule, Piecewise):
        return {"points": [list(point) for point in schedule.points], "hold": schedule.hold}
    arguments = {"start": schedule.start, "end": schedule.end, "steps": schedule.steps}
    if schedule.after:  # studies name their arms by these, so it shows only where it is used
        arguments["after"] = schedule.after
    return arguments


def _call_of(schedule: Ramp | Piecewise) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in arguments_of(schedule).items())
    return f"{type(schedule).__qualname__}({arguments})"


def _checked_points(given: Any) -> tuple[tuple[int, float], ...]:
    try:
        pairs = [(step, x) for step, x in (given.items() if isinstance(given, Mapping) else given)]
    except (TypeError, ValueError):
        pairs = []
    points = sorted(
        (whole_number("A schedule's step", step, least=0), _finite("value", value))
        for step, value in pairs
    )
    if not points or len(dict(points)) < len(points):
        raise ValueError(
            f"Give one value for each of some steps, as in {{0: 1.0, 1000: 0.1}}, not {given!r}."
        )
    return tuple(points)


def _finite(name: str, value: float) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"A schedule's {name} must be a finite number, not {value!r}.")
    return float(value)
