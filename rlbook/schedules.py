"""Options that change during training. They are data, and run on the agent's absolute step count."""

import math
from dataclasses import dataclass
from numbers import Real

from rlbook.validation import whole_number

__all__ = ["Linear"]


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
        for name in ("start", "end"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not math.isfinite(value):
                raise ValueError(f"A schedule's {name} must be a finite number, not {value!r}.")
            object.__setattr__(self, name, float(value))
        object.__setattr__(self, "steps", whole_number("A schedule's steps", self.steps))
        object.__setattr__(self, "after", whole_number("A schedule's after", self.after, least=0))

    def __call__(self, step: int) -> float:
        progress = min(max(step - self.after, 0) / self.steps, 1.0)
        return (1 - progress) * self.start + progress * self.end

    def __repr__(self) -> str:
        # Studies name their arms by this, so `after` shows only where it is used.
        arguments = ", ".join(f"{name}={value!r}" for name, value in arguments_of(self).items())
        return f"{type(self).__qualname__}({arguments})"


Scheduled = float | Linear


def value_at(option: Scheduled, step: int) -> float:
    """The value of a constant or a schedule at `step`."""
    return option(step) if isinstance(option, Linear) else option


def arguments_of(schedule: Linear) -> dict[str, float]:
    """What builds this schedule again."""
    arguments = {"start": schedule.start, "end": schedule.end, "steps": schedule.steps}
    return arguments | {"after": schedule.after} if schedule.after else arguments
