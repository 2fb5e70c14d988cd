"""Telling whether an answer leaves its work to the library."""

import cProfile
import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

from rlbook._utils.origin import is_our_file
from rlbook.course.differences import difference
from rlbook.course.exercise import Answer, Exercise

SAME_RESULT = 1e-6  # the tolerance within which an answer returns what a library function did


class Watch:
    """Notes what an answer calls. Afterwards `lender` names the function that did its work, if any.

    That is the exercise's reference or a known mistake. Or it is a library function that is always
    given the answer's own arrays, and whose result the answer returns. Other help from the library
    is allowed.
    """

    def __init__(self, exercise: Exercise, answer: Answer) -> None:
        self.exercise = exercise
        self.answer = answer
        self.solutions = _codes(exercise.reference)  # and those of the known mistakes
        for mistake in exercise.mistakes:
            self.solutions |= _codes(mistake.answer)
        self.called: str | None = None  # the solution that it has called
        self.echoed: set[str] | None = None  # the functions whose result it has always returned

    def wrapped(self) -> Answer:
        """The answer, with its calls watched. A class is left as it is."""
        if isinstance(self.answer, type) or not callable(self.answer):
            return self.answer

        @functools.wraps(self.answer)
        def watched(*arguments: object, **keywords: object) -> object:
            return self._call(arguments, keywords)

        return watched

    def lender(self) -> str | None:
        """The name of the function or class that did the answer's work, or None."""
        # The answer may itself be a solution or a part of the library, or inherit from a solution.
        for ancestor in getattr(self.answer, "__mro__", [self.answer]):
            codes = _codes(ancestor)
            is_the_librarys = ancestor is self.answer and codes and all(map(_is_ours, codes))
            if codes & self.solutions or is_the_librarys:
                return getattr(ancestor, "__name__", self.exercise.name)
        if self.called:
            return self.called
        return min(self.echoed) if self.echoed else None

    def _call(self, arguments: tuple[object, ...], keywords: dict[str, object]) -> object:
        trace = Trace(self, arguments)
        with _profiled_by(trace):
            returned = self.answer(*arguments, **keywords)

        echoed = {name for name, result in trace.results if _is_same(returned, result)}
        self.echoed = echoed if self.echoed is None else self.echoed & echoed
        return returned


class Trace:
    """Follows one call of an answer. Python calls it as a profiler, at each call and return."""

    def __init__(self, watch: Watch, arguments: tuple[object, ...]) -> None:
        self.watch = watch
        self.arrays = {id(argument) for argument in arguments if hasattr(argument, "shape")}
        self.handed: set[CodeType] = set()  # functions that the case itself passes in
        for argument in filter(callable, arguments):
            self.handed |= _codes(argument)
        self.suspects: list[FrameType] = []  # calls of the library on all of those arrays
        self.results: list[tuple[str, object]] = []  # each suspect's name, and what it returned

    def __call__(self, frame: FrameType, event: str, result: object) -> None:
        code = frame.f_code
        if event == "return" and frame in self.suspects:
            self.results.append((code.co_name, result))
        if event != "call" or code in self.handed:
            return

        if code in self.watch.solutions and not self._is_under_handed(frame):
            is_unnamed = code.co_name == "<lambda>"
            self.watch.called = self.watch.exercise.name if is_unnamed else code.co_name
        elif self._is_suspect(frame):
            self.suspects.append(frame)

    def _is_suspect(self, frame: FrameType) -> bool:
        is_top_level = frame.f_code.co_qualname.isidentifier()  # no method, lambda or closure
        if not (self.arrays and is_top_level and _is_ours(frame.f_code)):
            return False
        return self.arrays <= {id(value) for value in frame.f_locals.values()}

    def _is_under_handed(self, frame: FrameType) -> bool:
        """Whether the call came by way of a function that the case passed in."""
        caller = frame.f_back
        while caller is not None and caller.f_code is not Watch._call.__code__:
            if caller.f_code in self.handed:
                return True
            caller = caller.f_back
        return False


@contextmanager
def _profiled_by(trace: Trace) -> Iterator[None]:
    """Afterwards, hand back to any profiler that was running, such as `%prun`'s."""
    before = sys.getprofile()
    sys.setprofile(trace)
    try:
        yield
    finally:
        # cProfile is written in C. It cannot be set like a function, and must be enabled again.
        sys.setprofile(before if callable(before) else None)
        if isinstance(before, cProfile.Profile):
            before.enable()


def _codes(answer: object) -> set[CodeType]:
    """A function's code, or that of a class's own methods."""
    if isinstance(answer, type):
        members = list(vars(answer).values())
    else:
        members = [getattr(answer, "func", answer)]  # it may be a functools.partial
    return {inspect.unwrap(member).__code__ for member in members if hasattr(member, "__code__")}


def _is_ours(code: CodeType) -> bool:
    return is_our_file(code.co_filename)


def _is_same(returned: object, result: object) -> bool:
    if result is None:
        return False
    try:
        return difference(returned, result, SAME_RESULT) is None
    except Exception:  # they may be anything
        return False
