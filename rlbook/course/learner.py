"""The four calls that a learner makes: check, hint, borrow and recall."""

import functools
import os
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

from rlbook._utils.checks import whole_number
from rlbook.course.checker import Verdict, mark
from rlbook.course.exercise import Answer, find

_hints_given: Counter[str] = Counter()


class CheckFailed(Exception):
    """Stops a notebook at an exercise that is blank or wrong."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()  # IPython shows this in place of a traceback into the checker


def check(answer: Answer, name: str | None = None, *, seed: int = 0, stop: bool = True) -> Verdict:
    """Check an answer against the exercise of the same name, or the one called `name`.

    A blank or wrong answer stops the notebook, unless `stop=False`. Another `seed` draws other cases.
    """
    if isinstance(answer, str):
        raise ValueError(f"Pass the function itself, without quotes: rl.check({answer}).")
    report = mark(find(name or answer), answer, seed)
    if stop and report.status in ("blank", "wrong"):
        raise CheckFailed(_wrapped(report.message))
    print(_wrapped(report.message))
    return report


def hint(exercise: str | Answer, number: int | None = None) -> None:
    """Print an exercise's next hint, or the one with this `number`. Each gives away more than the last."""
    found = find(exercise)
    _hints_given[found.name] += number is None
    count = len(found.hints)
    shown = min(
        _hints_given[found.name] if number is None else whole_number("number", number), count
    )
    more = (
        "Ask again for the next."
        if shown < count
        else f'To skip it: {found.name} = rl.borrow("{found.name}")'
    )
    print(_wrapped(f"Hint {shown} of {count} for {found.name}: {found.hints[shown - 1]}\n{more}"))


def borrow(name: str) -> Any:
    """The book's own answer, to go on without yours: `gae = rl.borrow("gae")`. It earns no marks."""
    borrowed = lend(name)
    print(f"Using the book's {borrowed.__name__} in place of yours. It earns no marks.")
    return borrowed


def lend(name: str) -> Any:
    exercise = find(name)
    reference: Any = exercise.reference
    if isinstance(reference, type):
        borrowed: Any = type(exercise.name, (reference,), {})
    else:
        borrowed = functools.wraps(reference)(
            lambda *arguments, **keywords: reference(*arguments, **keywords)
        )
    borrowed.__name__, borrowed.borrowed = exercise.name, True
    return borrowed


def is_lent(value: Any, name: str) -> bool:
    return callable(value) and getattr(value, "borrowed", None) is True and value.__name__ == name


def recall(name: str, folder: str | os.PathLike = ".") -> Any:
    """Your own answer from an earlier chapter's notebook in `folder`, once it has passed its check.

    That notebook runs in another process, in a copy of its folder, without its training and its figures.
    """
    from rlbook.course.saved_answers import fetch  # it loads IPython

    exercise = find(name)
    name, paths = (
        exercise.name,
        sorted(Path(folder).glob(f"{exercise.chapter}_*.ipynb"), key=lambda path: path.stem),
    )
    problems = []
    for path in paths:
        try:
            answer = fetch(exercise, path, recall)
        except ValueError as error:
            problems.append(str(error))
            continue
        if getattr(answer, "borrowed", False):
            return borrow(name)
        print(f"✓ Using your {name} from {path.name}.")
        return answer
    missing = f"There is no {exercise.chapter}_*.ipynb in this folder."
    raise CheckFailed(
        _wrapped(
            f"This chapter uses your {name} from chapter {exercise.chapter}. {(problems or [missing])[0]}\n\n"
            "Write it in that chapter and save the notebook in this folder. Or go on with the book's answer, "
            "by changing this line to\n"
            f'    {name} = rl.borrow("{name}")'
        )
    )


def _wrapped(message: str) -> str:
    """Prose wrapped to fit a notebook. Indented lines are data or code, and stay whole."""
    return "\n".join(
        line if line.startswith(" ") else textwrap.fill(line, 100) for line in message.splitlines()
    )
