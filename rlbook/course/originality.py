"""Telling whether an answer leaves its work to the library."""

import cProfile
import functools
import inspect
import sys
from types import CodeType, FrameType
from typing import Any

from rlbook._utils.origin import is_our_file
from rlbook.course.differences import difference
from rlbook.course.exercise import Answer, Exercise


class Watch:
    """Wraps an answer, and notes what it calls. Afterwards `lender` names the function that did its work, if any.

    That is the exercise's reference or a known mistake, or a library function that is always given the answer's own
    arrays, and whose result the answer returns. Other help from the library is allowed.
    """

    def __init__(self, exercise: Exercise, answer: Answer) -> None:
        self.exercise, self.answer = exercise, answer
        self.given = {
            code
            for x in [exercise.reference, *(m.answer for m in exercise.mistakes)]
            for code in _codes(x)
        }
        self.called: str | None = None
        self.echoed: set[str] | None = None  # the functions whose result it has returned every time

    def wrapped(self) -> Answer:
        if isinstance(self.answer, type) or not callable(self.answer):
            return self.answer
        return functools.wraps(self.answer)(
            lambda *arguments, **keywords: self._call(arguments, keywords)
        )

    def lender(self) -> str | None:
        for kind in getattr(self.answer, "__mro__", [self.answer]):
            own = _codes(kind)
            if own & self.given or (
                kind is self.answer and own and all(_in_package(code) for code in own)
            ):
                return getattr(kind, "__name__", self.exercise.name)
        return self.called or (min(self.echoed) if self.echoed else None)

    def _call(self, arguments: tuple, keywords: dict[str, Any]) -> Any:
        results: list[tuple[str, Any]] = []
        suspects: list[FrameType] = []
        arrays = {id(x) for x in arguments if hasattr(x, "shape")}
        handed = {code for x in arguments if callable(x) for code in _codes(x)}

        def note(frame: FrameType, event: str, result: Any) -> None:
            code = frame.f_code
            if event == "return" and frame in suspects:
                results.append((code.co_name, result))
            if event != "call" or code in handed:
                return
            if code in self.given and not _through(frame.f_back, handed):
                self.called = self.exercise.name if code.co_name == "<lambda>" else code.co_name
            elif (
                _in_package(code)
                and code.co_qualname.isidentifier()
                and arrays
                and arrays <= set(map(id, frame.f_locals.values()))
            ):
                suspects.append(frame)

        before = sys.getprofile()
        sys.setprofile(note)
        try:
            returned = self.answer(*arguments, **keywords)
        finally:
            _restore(before)
        same = {name for name, result in results if result is not None and _equal(returned, result)}
        self.echoed = same if self.echoed is None else self.echoed & same
        return returned


def _restore(profiler: Any) -> None:
    """Hand back to the profiler that was running, such as `%prun`'s. One written in C is no function to set."""
    sys.setprofile(profiler if callable(profiler) else None)
    if isinstance(profiler, cProfile.Profile):
        profiler.enable()


def _codes(answer: Any) -> set[CodeType]:
    """A function's code, or that of a class's own methods."""
    members = (
        vars(answer).values() if isinstance(answer, type) else [getattr(answer, "func", answer)]
    )
    return {inspect.unwrap(x).__code__ for x in members if hasattr(x, "__code__")}


def _in_package(code: CodeType) -> bool:
    return is_our_file(code.co_filename)


def _through(frame: FrameType | None, handed: set[CodeType]) -> bool:
    """Whether the call came by way of something that the exercise itself handed over."""
    while frame is not None and frame.f_code is not Watch._call.__code__:
        if frame.f_code in handed:
            return True
        frame = frame.f_back
    return False


def _equal(a: Any, b: Any) -> bool:
    try:
        return difference(a, b, 1e-6) is None
    except Exception:  # they may be anything
        return False
