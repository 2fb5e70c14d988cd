"""Training a project's answer, for longer if need be, and finding the first rung that fails."""

from typing import NamedTuple, NoReturn

from rlbook._utils import seeding
from rlbook._utils.progress import progress_bar
from rlbook.course.exercise import Answer
from rlbook.course.projects import rungs
from rlbook.course.projects.project import Project
from rlbook.course.projects.tracks import Foul
from rlbook.course.projects.trial import Trial, run_trial

CERTAIN = (rungs.playing, rungs.ratio)  # a longer run would not change these
FEW_STEPS = 50  # of an optimiser


class Climb(NamedTuple):
    """How many rungs a trial passed, and the `fault` at the next one, if there is one."""

    trial: Trial
    passed: int
    fault: str | None


def climb(project: Project, answer: Answer, seed: int, progress: bool = False) -> Climb:
    """The run that got furthest, and of equals the longest."""
    climbs: list[Climb] = []
    for number, steps in enumerate(project.budgets):
        label = f"Training {project.name}" + " for longer" * (number > 0)
        with progress_bar(desc=label, total=steps, unit="step", disable=not progress) as bar:
            trial = run_trial(
                answer,
                project.layout,
                steps,
                seeding.derive(seed, "project", number) % 2**16,  # a learner may add to it
                for_ratios=number == 0 and rungs.ratio in project.rungs,
                on_step=bar.update,
            )
        latest = _judge(project, trial)
        if latest.fault is None or project.rungs[latest.passed] in CERTAIN:
            return latest
        climbs.append(latest)
        if number > 0 and trial.listener.updates >= project.enough:
            break
    return max(reversed(climbs), key=lambda each: each.passed)


def first_error(project: Project, answer: Answer) -> Exception | None:
    """What the answer raises, if it is stopped at its first step."""

    def stop() -> NoReturn:
        raise Foul

    return run_trial(answer, project.layout, project.budgets[0], 0, on_step=stop).error


def _judge(project: Project, trial: Trial) -> Climb:
    for passed, rung in enumerate(project.rungs):
        if fault := rung(trial):
            return Climb(trial, passed, fault)
    return Climb(trial, len(project.rungs), None)


def title(rung: rungs.Rung) -> str:
    return rung.__name__.replace("_", " ")


def report(project: Project, result: Climb) -> str:
    """What to tell the learner of a climb that failed."""
    titles = [title(rung) for rung in project.rungs]
    lines = [f"✗ {project.name} passes {result.passed} of {len(titles)} rungs.", ""]
    lines += [f"    ✓ {each}" for each in titles[: result.passed]]
    lines += [f"    ✗ {titles[result.passed]}", "", str(result.fault)]
    if project.rungs[result.passed] not in CERTAIN:
        lines += ["", _pace(result.trial)]
    return "\n".join(lines)


def _pace(trial: Trial) -> str:
    logbook = trial.logbook
    updates = trial.listener.updates
    pace = (
        f"With steps={logbook.budget:,}, it took {logbook.steps:,} env steps and {updates:,} "
        "optimiser steps."
    )
    if logbook.steps < logbook.budget / 2 or updates < FEW_STEPS:
        return f"{pace} That is too few to learn from, which may be the whole cause."
    return f"{pace} Settings outside the specification's can also fail a rung."
