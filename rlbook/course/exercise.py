"""What an exercise is, and the register that finds one by name."""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from rlbook._utils.checks import suggest
from rlbook.course import book_checks

# Each exercise has arguments and a result of its own.
Answer = Callable[..., Any]
Case = dict[str, Any]
Cases = Callable[[np.random.Generator], Iterable[Case]]
F = TypeVar("F", bound=Answer)

_REGISTER: dict[str, "Exercise"] = {}


@dataclass(frozen=True)
class Mistake:
    """A known wrong answer, and what to tell a learner whose answer behaves like it."""

    answer: Answer
    message: str


@dataclass(eq=False)
class Exercise:
    """A function or class for a learner to write. Creating one registers it under `name`.

    chapter    one of the book's, such as "04" or 4, or a name of your own, such as "midterm".
    reference  a right answer.
    cases      `cases(rng)` yields dicts of arguments, which are passed by position. The first
               should be small enough to work by hand, and between them they must expose every
               known mistake, from any seed.
    hints      two or more, from a nudge to nearly the answer.
    gradients  the arguments to compare gradients for, also where the right gradient is zero.
    drive      `drive(answer, *arguments)` gives the result to compare, where a plain call will not
               do: for a class, an env to step, or a choice among ties. It may return a dict, whose
               keys then name what differs.
    points     what it is worth to `rlbook grade`, which gives the share of the cases that an
               answer passes.
    """

    name: str
    chapter: str
    reference: Answer
    cases: Cases
    hints: Sequence[str]
    gradients: Sequence[str] = ()
    drive: Callable[..., object] | None = None
    tolerance: float = 1e-4
    mistakes: list[Mistake] = field(default_factory=list)
    points: float = 1.0

    def __post_init__(self) -> None:
        self.chapter = chapter_name(self.chapter)
        if isinstance(self.hints, str) or len(self.hints) < 2:
            raise ValueError(f"The exercise {self.name!r} needs a list of at least two hints.")
        namesake = _REGISTER.get(self.name)
        if namesake and namesake.chapter != self.chapter:
            raise ValueError(
                f"Chapter {namesake.chapter} has an exercise {self.name!r}. Use another name."
            )
        _REGISTER[self.name] = self

    def add_cases(self, more: Cases) -> None:
        """Check answers on these cases too. It works as a decorator."""
        cases = self.cases
        self.cases = lambda rng: [*cases(rng), *more(rng)]

    def mistake(self, message: str) -> Callable[[F], F]:
        """Decorate a wrong answer. `message` speaks to the learner, and names the mistake."""

        def register(answer: F) -> F:
            self.mistakes.append(Mistake(answer, message))
            return answer

        return register


def chapter_name(given: object) -> str:
    """One spelling for each chapter.

    That is "04" for 4, "4" and "04_advantages", "T1" for "t1", and "exam" for "Exam".
    """
    name = str(given).strip()
    if isinstance(given, bool) or not isinstance(given, int | str) or not name:
        raise ValueError(
            f'A chapter is a number or a name, such as "04" or "midterm", not {given!r}.'
        )
    if match := re.fullmatch(r"(\d{1,2}|[PT]\d)(_.*)?", name.upper()):
        return match[1].zfill(2)
    return name.lower()


def is_private(exercise: Exercise, public: Exercise | None) -> bool:
    """Whether it is checked otherwise than `public`, its namesake in the book, if there is one."""
    return (
        public is None
        or exercise.cases is not public.cases
        or exercise.reference is not public.reference
        or exercise.drive is not public.drive
    )


def all_exercises() -> Mapping[str, Exercise]:
    """The book's exercises, and any that were defined since."""
    for module in pkgutil.iter_modules(book_checks.__path__):
        importlib.import_module(f"{book_checks.__name__}.{module.name}")
    return _REGISTER


def find(target: str | Answer) -> Exercise:
    """The exercise with this name, or with this function's name."""
    name = target if isinstance(target, str) else getattr(target, "__name__", None)
    if name is None:
        raise ValueError(
            f"Pass the function itself, as in rl.check(gae), not a {type(target).__name__}."
        )
    known = all_exercises()
    if name not in known:
        raise ValueError(
            f"No exercise is called {name!r}. Keep the name that the notebook gave. "
            f"{suggest(name, known)}"
        )
    return known[name]
