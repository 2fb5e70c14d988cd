"""Comparing an answer with the reference on all of an exercise's cases, for a verdict."""

from dataclasses import replace
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from rlbook.course.conversion import converted
from rlbook.course.dependencies import names_read
from rlbook.course.differences import size
from rlbook.course.exercise import Answer, Case, Exercise, all_exercises, find
from rlbook.course.faults import case_table, describe_error, fault_in
from rlbook.course.originality import Watch
from rlbook.course.outcomes import Outcome, run_case
from rlbook.course.projects.project import Project
from rlbook.course.projects.verdicts import verdict_on
from rlbook.course.verdict import Verdict, blank, borrowed, is_blank

MOST_SHOWN = 2000  # characters, of what an answer printed


class Comparison(NamedTuple):
    """An answer and the reference on one case. `fault` is None if they agree."""

    case: Case
    got: Outcome
    wanted: Outcome
    fault: str | None


class Diagnosis(NamedTuple):
    """A known mistake's message. It is certain if the mistake fits on every case."""

    mistake: str | None = None
    is_certain: bool = False


def examine(exercise: Exercise, answer: Answer, seed: int = 0) -> Verdict:
    """Compare values, shapes and gradients with the reference, on cases drawn from `seed`.

    It prints nothing.
    """
    if isinstance(exercise, Project):
        return verdict_on(exercise, answer, seed, for_marks=False)

    verdict = _examine_as_it_is(exercise, answer, seed)
    if verdict.status != "wrong" or isinstance(answer, type):
        return verdict
    second = _examine_as_it_is(exercise, converted(answer), seed)
    if (second.passed, bool(second.mistake)) <= (verdict.passed, bool(verdict.mistake)):
        return verdict
    note = " Its results are converted to tensors like its arguments." * (second.status == "passed")
    return replace(second, message=second.message + note, converts=True)


def _examine_as_it_is(exercise: Exercise, answer: Answer, seed: int) -> Verdict:
    name = exercise.name
    cases = sorted(exercise.cases(np.random.default_rng(seed)), key=size)
    total = len(cases)
    if getattr(answer, "borrowed", False):
        return borrowed(name, total)

    comparisons = _compare(exercise, answer, cases)
    failures = [comparison for comparison in comparisons if comparison.fault]
    if not failures:
        return Verdict(name, "passed", total, total, f"✓ {name} passes all {total} cases.")

    if len(failures) == total and is_blank(answer, failures[0].got.error):
        return blank(name, total)

    smallest = failures[0]
    passed = total - len(failures)
    diagnosis = _diagnose(exercise, comparisons, smallest)
    headline = _headline(name, passed, total)
    errors = [failure.got.error for failure in failures if failure.got.error]
    return Verdict(
        name,
        "wrong",
        passed,
        total,
        message=_message(name, headline, diagnosis, smallest),
        mistake=diagnosis.mistake,
        errors=frozenset(type(error).__name__ for error in errors),
        summary=_summary(headline, diagnosis, smallest),
    )


def mark(exercise: Exercise, answer: Answer, seed: int = 0) -> Verdict:
    """As `examine`, but an answer that leaves its work to the library counts as borrowed."""
    if isinstance(exercise, Project):
        return verdict_on(exercise, answer, seed, for_marks=True)

    watch = Watch(exercise, answer)
    verdict = examine(exercise, watch.wrapped(), seed)

    lender = watch.lender() if verdict.passed else None
    if lender:
        note = f"{exercise.name} leaves its work to the library's {lender}, so it earns no marks."
        if verdict.status == "wrong":
            return replace(verdict, passed=0, message=f"{note}\n\n{verdict.message}", summary=note)
        return Verdict(exercise.name, "borrowed", 0, verdict.total, note)

    if verdict.status == "wrong":
        return _blame_other_answers(exercise, answer, verdict, seed)
    return verdict


def _compare(exercise: Exercise, answer: Answer, cases: list[Case]) -> list[Comparison]:
    right = [run_case(exercise, exercise.reference, case) for case in cases]
    for outcome in right:
        if outcome.error:
            raise ValueError(
                f"The reference of {exercise.name} fails on its own cases. Fix the exercise."
            ) from outcome.error

    given = [run_case(exercise, answer, case) for case in cases]
    return [
        Comparison(case, got, wanted, fault_in(exercise, got, wanted))
        for case, got, wanted in zip(cases, given, right, strict=True)
    ]


def _diagnose(exercise: Exercise, comparisons: list[Comparison], shown: Comparison) -> Diagnosis:
    """The known mistake that behaves like the answer: on all cases, or else on the one shown."""
    likely = []
    for mistake in exercise.mistakes:
        if not _behaves_like(exercise, mistake.answer, shown):
            continue
        if all(_behaves_like(exercise, mistake.answer, each) for each in comparisons):
            return Diagnosis(mistake.message, is_certain=True)
        likely.append(mistake.message)

    # One small case can match by chance, so a guess needs enough numbers behind it, and no rival.
    if len(likely) == 1 and size(shown.got.result) > 1:
        return Diagnosis(likely[0])
    return Diagnosis()


def _behaves_like(exercise: Exercise, wrong_answer: Answer, comparison: Comparison) -> bool:
    outcome = run_case(exercise, wrong_answer, comparison.case)
    return fault_in(exercise, comparison.got, outcome) is None


def _headline(name: str, passed: int, total: int) -> str:
    return f"✗ {name} passes {passed} of {total} cases."


def _message(name: str, headline: str, diagnosis: Diagnosis, shown: Comparison) -> str:
    paragraphs = [headline]
    if diagnosis.mistake and diagnosis.is_certain:
        paragraphs.append(diagnosis.mistake)
    elif diagnosis.mistake:
        paragraphs.append(
            f"On the case below, your answer matches this mistake: {diagnosis.mistake}"
        )

    table = case_table(shown.case, shown.got, shown.wanted)
    paragraphs.append("\n".join(["The smallest case that fails:", *table]))
    paragraphs.append(str(shown.fault))
    if shown.got.printed:
        printed = shown.got.printed[:MOST_SHOWN].rstrip()
        paragraphs.append(f"Your code printed, on this case:\n{printed}")
    paragraphs.append(f'rl.hint("{name}") gives a hint.')
    return "\n\n".join(paragraphs)


def _summary(headline: str, diagnosis: Diagnosis, shown: Comparison) -> str:
    paragraphs = [headline]
    if diagnosis.mistake and diagnosis.is_certain:
        paragraphs.append(diagnosis.mistake)
    if shown.got.error:
        paragraphs.append(describe_error(shown.got.error, hide_case=True))
    return "\n\n".join(paragraphs)


def _blame_other_answers(
    exercise: Exercise, answer: Answer, verdict: Verdict, seed: int
) -> Verdict:
    """An answer may fail only because it calls the learner's wrong answer to another exercise."""
    names = _namespace_of(answer)
    called = names_read(answer, names) & names.keys() & all_exercises().keys()
    failing = {
        name: names[name]
        for name in sorted(called - {exercise.name})
        if examine(find(name), names[name]).status in ("wrong", "blank")
    }
    if not failing:
        return verdict

    # Check it once more, with the references standing in for those answers.
    try:
        names.update({name: find(name).reference for name in failing})
        is_right = examine(exercise, answer, seed).status == "passed"
    finally:
        names.update(failing)

    listed = " and ".join(failing)
    if not is_right:
        cause = f"It calls your {listed}, which does not pass its own check. Fix that first.\n\n"
        return replace(verdict, message=cause + verdict.message, summary=cause + verdict.summary)

    message = (
        f"{_headline(exercise.name, verdict.passed, verdict.total)}\n\n"
        f"The fault is in your {listed}, which it calls. "
        f"With that put right, your {exercise.name} passes them all."
    )
    mistake = f"It is right, but calls a wrong {listed}."
    return replace(verdict, message=message, summary=message, mistake=mistake)


def _namespace_of(answer: Answer) -> dict[str, Any]:
    """The globals of the notebook that defines a function, or a class's methods."""
    members = vars(answer).values() if isinstance(answer, type) else [answer]
    for member in members:
        if isinstance(member, FunctionType):
            return member.__globals__
    return {}
