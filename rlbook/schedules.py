"""Options that change during training. They are data, and run on the agent's total step count."""

import math
from dataclasses import dataclass
from numbers import Real

from rlbook._utils.checks import whole_number

__all__ = ["Linear", "Scheduled"]


@dataclass(frozen=True, repr=False)
class Linear:
    """A straight line from `start` to `end` over `steps` steps, and `end` from then on.

    It holds `start` until the step `after`. So `after=agent.steps` starts it from the present step.
    """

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
        return (1 - progress) * self.start + progress * self.end

    def __repr__(self) -> str:
        # Studies name their arms by this, so `after` shows only where it is used.
        arguments = ", ".join(f"{name}={value!r}" for name, value in arguments_of(self).items())
        return f"{type(self).__qualname__}({arguments})"


Scheduled = float | Linear
"""The type of an option that may be a constant or a schedule. `agent.now` gives its value."""


def value_at(option: Scheduled, step: int) -> float:
    """The value of a constant or a schedule at `step`."""
    return option(step) if isinstance(option, Linear) else option


def arguments_of(schedule: Linear) -> dict[str, float]:
    """What builds this schedule again."""
    arguments = {"start": schedule.start, "end": schedule.end, "steps": schedule.steps}
    if schedule.after:
        arguments["after"] = schedule.after
    return arguments


def _finite(name: str, value: float) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"A schedule's {name} must be a finite number, not {value!r}.")
    return float(value)
