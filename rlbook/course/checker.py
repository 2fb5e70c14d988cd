"""Running an answer on an exercise's cases, and saying what is wrong with it."""

import contextlib
import copy
import inspect
import io
import traceback
import warnings
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlbook._utils.origin import users_frames
from rlbook.course.dependencies import names_read
from rlbook.course.differences import NUMERIC, difference, size, text
from rlbook.course.exercise import Answer, Case, Exercise, all_exercises, find
from rlbook.course.originality import Watch

# What to do about the errors that torch words worst.
ADVICE = {
    "`-` operator, with a bool tensor": "The opposite of a bool tensor is ~mask. Multiplying by it counts True as 1.",
    "Boolean value of Tensor": "`if`, `not`, `and`, `or`, `min` and `max` need one number. On whole tensors use "
    "torch.where, ~, &, |, torch.minimum and torch.maximum.",
    "truth value of an array": "`if`, `not`, `and` and `or` need one number. On whole arrays use np.where, ~, & and |.",
    "mean(): could not infer output dtype": "Bools and integers have no mean in torch. Call .float() first.",
    "object is not callable": "Is a * missing before a bracket? Or does an argument hide a function of its name?",
    "NotImplementedError": "It calls a function that is still blank. Write that one first.",
}


MOST_PRINTED = 1_000_000  # characters, on one case


class TooMuchOutput(Exception):
    pass


class Printed(io.StringIO):
    def write(self, text: str) -> int:
        if self.tell() + len(text) > MOST_PRINTED:
            raise TooMuchOutput(
                "It printed over a million characters. Is there a print in an endless loop?"
            )
        return super().write(text)


@dataclass
class Outcome:
    """What an answer did on one case."""

    result: Any = None
    gradients: dict[str, Tensor] = field(default_factory=dict)
    altered: list[str] = field(default_factory=list)
    error: Exception | None = None
    printed: str = ""


@dataclass(frozen=True)
class Verdict:
    """What a check found.

    `status` is "passed", "blank", "wrong" or "borrowed". `mistake` is the known one's message, if any fits.
    `errors` names the types of the exceptions that the answer raised. `summary` is a failure's message with no case.
    """

    exercise: str
    status: str
    passed: int
    total: int
    message: str
    mistake: str | None = None
    errors: frozenset[str] = frozenset()
    summary: str = ""

    def _ipython_display_(self) -> None:
        pass  # `check` has printed it already


def examine(exercise: Exercise, answer: Answer, seed: int = 0) -> Verdict:
    """Compare values, shapes and gradients with the reference on cases drawn from `seed`. It prints nothing."""
    name = exercise.name
    cases = sorted(exercise.cases(np.random.default_rng(seed)), key=size)
    if getattr(answer, "borrowed", False):
        return Verdict(
            name,
            "borrowed",
            0,
            len(cases),
            f"{name} is the book's own answer. It works, but earns no marks.",
        )
    right = [_run(exercise, exercise.reference, case) for case in cases]
    if broken := next((outcome.error for outcome in right if outcome.error), None):
        raise ValueError(
            f"The reference of {name} fails on its own cases. Mend the exercise."
        ) from broken
    given = [_run(exercise, answer, case) for case in cases]
    faults = [_fault(exercise, *pair) for pair in zip(given, right, strict=True)]
    passed = faults.count(None)
    if passed == len(cases):
        return Verdict(name, "passed", passed, passed, f"✓ {name} passes all {passed} cases.")

    first = next(index for index, fault in enumerate(faults) if fault)
    if _is_blank(answer, given[first].error) and not passed:
        message = (
            f"{name} is not written yet. Replace its `raise NotImplementedError` line with your code, run that cell, "
            f'then run this one again.\n\nrl.hint("{name}") gives a hint. To skip it and go on with the book\'s '
            f'answer, run\n    {name} = rl.borrow("{name}")'
        )
        return Verdict(name, "blank", 0, len(cases), message)

    mistake, certain = _diagnose(exercise, cases, given, first)
    lines = [f"✗ {name} passes {passed} of {len(cases)} cases.", ""]
    summary = [lines[0], mistake if certain else None, _crash(given[first].error, briefly=True)]
    if mistake:
        lines += [
            mistake
            if certain
            else f"On the case below, your answer matches this mistake: {mistake}",
            "",
        ]
    lines += [
        "The smallest case that fails:",
        *_table(cases[first], given[first], right[first]),
        "",
        str(faults[first]),
    ]
    if given[first].printed:
        lines += ["", "Your code printed, on this case:", given[first].printed[:2000].rstrip()]
    lines += ["", f'rl.hint("{name}") gives a hint.']
    errors = frozenset(type(outcome.error).__name__ for outcome in given if outcome.error)
    brief = "\n\n".join(filter(None, summary))
    return Verdict(name, "wrong", passed, len(cases), "\n".join(lines), mistake, errors, brief)


def mark(exercise: Exercise, answer: Answer, seed: int = 0) -> Verdict:
    """As `examine`, but an answer that leaves its work to the library counts as borrowed."""
    watch = Watch(exercise, answer)
    report = examine(exercise, watch.wrapped(), seed)
    if report.status == "borrowed" or not report.passed or not (lender := watch.lender()):
        return (
            _with_its_cause(exercise, answer, report, seed) if report.status == "wrong" else report
        )
    message = f"{exercise.name} leaves its work to the library's {lender}, so it earns no marks."
    if report.status == "wrong":
        return replace(report, passed=0, message=f"{message}\n\n{report.message}", summary=message)
    return Verdict(exercise.name, "borrowed", 0, report.total, message)


def _with_its_cause(exercise: Exercise, answer: Answer, report: Verdict, seed: int) -> Verdict:
    """An answer may be right, and fail only because it calls the learner's wrong answer to another exercise."""
    methods = vars(answer).values() if isinstance(answer, type) else [answer]
    names: dict[str, Any] = next(
        (x.__globals__ for x in methods if isinstance(x, FunctionType)), {}
    )
    called = sorted(
        names_read(answer, names) & names.keys() & all_exercises().keys() - {exercise.name}
    )
    own = {
        name: names[name]
        for name in called
        if examine(find(name), names[name]).status in ("wrong", "blank")
    }
    if not own:
        return report
    try:
        names.update({name: find(name).reference for name in own})
        is_right = examine(exercise, answer, seed).status == "passed"
    finally:
        names.update(own)
    listed = " and ".join(own)
    if not is_right:
        cause = f"It calls your {listed}, which does not pass its own check. Fix that first."
        return replace(
            report, message=f"{cause}\n\n{report.message}", summary=f"{cause}\n\n{report.summary}"
        )
    message = (
        f"✗ {exercise.name} passes {report.passed} of {report.total} cases.\n\n"
        f"The fault is in your {listed}, which it calls. With that put right, your {exercise.name} passes them all."
    )
    return replace(
        report,
        message=message,
        summary=message,
        mistake=f"It is right, but calls a wrong {listed}.",
    )


def _is_blank(answer: Answer, error: Exception | None) -> bool:
    """Whether the answer itself is unwritten, and not some other function that it calls."""
    if not isinstance(error, NotImplementedError):
        return False
    code = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)][-1]
    return code is getattr(inspect.unwrap(answer), "__code__", code)


def _run(exercise: Exercise, answer: Answer, case: Case) -> Outcome:
    arguments, outcome, printed = copy.deepcopy(case), Outcome(), Printed()
    leaves = {name: arguments[name].requires_grad_() for name in exercise.gradients}
    arguments |= {
        name: leaf.clone() for name, leaf in leaves.items()
    }  # a write to a leaf has a cryptic error
    with (
        contextlib.redirect_stdout(printed),
        warnings.catch_warnings(),
        torch.random.fork_rng([]),
        torch.enable_grad(),
    ):
        warnings.simplefilter("ignore")
        try:
            call = (exercise.drive, answer) if exercise.drive else (answer,)
            outcome.result = call[0](*call[1:], *arguments.values())
            outcome.gradients = _gradients(outcome.result, leaves)
        except Exception as error:
            outcome.error = error
    outcome.printed = printed.getvalue()
    if not exercise.drive:  # a drive may hand over things that are meant to change
        outcome.altered = [
            n for n, x in case.items() if _is_data(x) and difference(arguments[n], x, 0)
        ]
    return outcome


def _is_data(value: Any) -> bool:
    return (
        all(map(_is_data, value)) if isinstance(value, list | tuple) else isinstance(value, NUMERIC)
    )


def _gradients(result: Any, leaves: dict[str, Tensor]) -> dict[str, Tensor]:
    parts = (
        result.values()
        if isinstance(result, dict)
        else result
        if isinstance(result, tuple | list)
        else [result]
    )
    outputs = [part.flatten() for part in parts if isinstance(part, Tensor) and part.requires_grad]
    if not leaves or not outputs:
        return {name: torch.zeros_like(leaf) for name, leaf in leaves.items()}
    # Unequal weights, or errors that cancel in a plain sum would go unseen. The first is 1.
    total = sum((output * (1 + 0.1 * (torch.arange(len(output)) % 7))).sum() for output in outputs)
    found = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)  # type: ignore[arg-type]
    return dict(zip(leaves, found, strict=True))


def _fault(exercise: Exercise, got: Outcome, wanted: Outcome) -> str | None:
    if got.error or wanted.error:
        same = type(got.error) is type(wanted.error) and str(got.error) == str(wanted.error)
        return (
            None if same else _crash(got.error) if got.error else "It should have raised an error."
        )
    if fault := difference(got.result, wanted.result, exercise.tolerance):
        return fault
    if got.altered and not wanted.altered:
        return (
            f"The result is right, but your code changed its argument `{got.altered[0]}`, which the caller needs. "
            "Both x += y and x[i] = y work in place: write x = x + y, or start from a copy."
        )
    for name, gradient in wanted.gradients.items():
        if difference(got.gradients[name], gradient, 10 * exercise.tolerance):
            if not gradient.any():
                return f"The values are right, but a gradient reaches `{name}`, which should be held constant here."
            if not got.gradients[name].any():
                return f"The values are right, but no gradient reaches `{name}`. Look for detach, item or torch.tensor."
            weights = (
                " (with the outputs weighted 1, 1.1, 1.2, ...)" if size(wanted.result) > 1 else ""
            )
            return (
                f"The values are right, but the gradient for `{name}` is {text(got.gradients[name])} "
                f"where it should be {text(gradient)}{weights}."
            )
    return None


def _crash(error: Exception | None, briefly: bool = False) -> str | None:
    """The error, at the last line of the learner's own code. Its words may quote a case, so `briefly` omits them."""
    if error is None:
        return None
    own = [frame for frame in users_frames(error) if frame.line]
    if briefly:  # a line of a private check must not show either
        own = [frame for frame in own if frame.filename.startswith("<")]
    place = f"\n    in {own[-1].name}, line {own[-1].lineno}:  {own[-1].line}" if own else ""
    advice = "".join(
        f"\n{mend}" for symptom, mend in ADVICE.items() if symptom in f"{error!r} {error}"
    )
    who = "Your code" if own else "Calling your function, or using its result,"
    words = "" if briefly and not isinstance(error, NameError) else f": {error}"
    return f"{who} raised {type(error).__name__}{words}{place}{advice}"


def _diagnose(
    exercise: Exercise, cases: list[Case], given: list[Outcome], first: int
) -> tuple[str | None, bool]:
    """The known mistake that behaves like the answer: on every case if possible, or else on the one shown."""
    likely = []
    for mistake in exercise.mistakes:
        outcomes = (_run(exercise, mistake.answer, case) for case in cases)
        same = [_fault(exercise, *pair) is None for pair in zip(given, outcomes, strict=True)]
        if all(same):
            return mistake.message, True
        if same[first]:
            likely.append(mistake.message)
    # One small case can match by chance, so a guess needs enough numbers behind it, and no rival.
    return likely[0] if len(likely) == 1 and size(given[first].result) > 1 else None, False


def _table(case: Case, got: Outcome, wanted: Outcome) -> list[str]:
    rows = [
        *case.items(),
        ("expected", wanted.result),
        *([] if got.error else [("you return", got.result)]),
    ]
    width = max(len(name) for name, _ in rows)
    between = ",\n" + " " * (width + 8)  # a dict gets a line per key
    lines = [f"    {name:{width}} = {text(value, between)}" for name, value in rows]
    return [*lines[: len(case)], "", *lines[len(case) :]]
