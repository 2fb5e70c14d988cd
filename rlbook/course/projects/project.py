"""A project: an exercise whose answer is a whole training program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from rlbook.course.exercise import Cases, Exercise
from rlbook.course.projects.rungs import Rung
from rlbook.course.projects.tracks import Layout


@dataclass(eq=False, kw_only=True)
class Project(Exercise):
    """Its answer is `train(make_env, *, steps, gamma, seed)`, which returns `act, value`.

    layout   the env that it is trained on.
    rungs    what is asked of the result, from the simplest up.
    budgets  the steps of each run. A slow learner is not a wrong one, so a run that fails is
             followed by a longer one.
    enough   the optimiser steps after which slowness no longer explains a second failure.
    seconds  of CPU, that `rlbook grade` allows for all of those runs.
    """

    layout: Layout
    rungs: Sequence[Rung]
    budgets: Sequence[int]
    enough: int
    seconds: float = 300
    # A plain default would be a method, which is a new object each time that it is read.
    cases: Cases = field(default_factory=lambda: lambda rng: (), init=False)

    def add_cases(self, more: Cases) -> NoReturn:
        raise ValueError(
            f"{self.name} is a project, which has rungs and no cases. "
            "To grade it on other random numbers, give --seed."
        )
