"""Running a notebook's cells in order, and trying each answer as it stands at its check."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import torch

from rlbook._utils.sources import operands
from rlbook.course import checker, learner
from rlbook.course.checker import Verdict
from rlbook.course.dependencies import is_data, names_read
from rlbook.course.exercise import Exercise, is_private
from rlbook.course.rerun import parcels, restraints
from rlbook.course.rerun.marks import MISHAPS
from rlbook.course.rerun.shell import Shell
from rlbook.course.rerun.task import Message, Task

TRIES = 16  # the most at one exercise
STOPS = 2  # and the most of those that may end the process
ABSENT = object()


class Moment(NamedTuple):
    """The notebook's names at one time, and the step that had set each."""

    names: dict[str, Any]
    origins: dict[str, str]


class Early(NamedTuple):
    """A statement that read a name before it was set."""

    name: str
    code: CodeType
    cell: int


class Marker:
    """It sends a message before each step, which is a statement or a try at an exercise, and after each try.

    `public` has the exercises as `rl.check` knows them, without private cases.
    """

    def __init__(
        self,
        task: Task,
        exercises: dict[str, Exercise],
        public: dict[str, Exercise],
        shell: Shell,
        send: Callable[[Message], None],
    ) -> None:
        self.task, self.exercises, self.public, self.shell, self.send = (
            task,
            exercises,
            public,
            shell,
            send,
        )
        self.names = shell.user_ns
        self.last = Moment({}, {})  # after the latest statement
        self.cell, self.count, self.step = 0, 0, ""
        self.definitions: dict[str, list[Moment]] = defaultdict(list)  # by exercise
        self.right: dict[str, Any] = {}
        self.tried: set[str] = set()
        self.tries: Counter[str] = Counter()
        self.lent: list[Any] = []  # what the present try has borrowed
        self.early: list[Early] = []
        self.cut_short: set[str] = set()  # the names in statements that slow work has ended
        self.failures: dict[str, str] = {}  # why a name is not set
        self.needed: set[str] = (
            set()
        )  # names that failing answers read, and that slow work may have set
        shell.statement = self.statement

    def run(self) -> None:
        cells = self.task.cells or []
        with restraints.refusing(
            "training", "the outside", *["drawing"] * (self.task.needed is None)
        ):
            self._seed()
            self.shell.run_cell("\n".join(self.task.imports))
            for self.cell, code in enumerate(cells, 1):
                if not self.unpassed():
                    return
                if not code.is_run or self._mentions_needed(code.text, self.task.needed or ()):
                    self._run_cell(code.text, later="\n".join(x.text for x in cells[self.cell :]))
            self._run_early_statements()
            self._try_other_definitions()
        self._ask_for_second_pass()

    def unpassed(self) -> list[str]:
        return [name for name in self.exercises if name not in self.task.passed]

    # Running the cells

    def _run_cell(self, text: str, later: str) -> None:
        self.count = 0
        self.send({"step": f"{self.cell}.0"})  # even parsing can be made to hang
        if f"{self.cell}.0" in self.task.stopped:
            return
        before = self.last.origins
        if isinstance(error := self.shell.run_cell(text).error_before_exec, SyntaxError):
            self._note_syntax_error(text, error)
        for name in self.unpassed():
            if name in self.names and self.last.origins.get(name) != before.get(name):
                self.definitions[name].append(self.last)
                if not re.search(rf"check\(\s*{name}\b", later):  # or it is tried there
                    self._try_here(name, self.names[name])

    @contextmanager
    def statement(self, code: CodeType, cell: int | None = None) -> Iterator[bool]:
        cell = cell or self.cell
        self.count += 1
        self.step = step = f"{self.cell}.{self.count}"
        self.send({"step": step})
        if mishap := self.task.stopped.get(step):
            self._note_failure(code, cell, MISHAPS[mishap])
        try:
            yield not mishap and bool(self.unpassed())
        except restraints.LeftOut as error:
            self._note_failure(code, cell, f"{error}.")
            self.cut_short.update(code.co_names)
        except BaseException as error:
            self._note_failure(code, cell, f"it raised {type(error).__name__}: {error}"[:500])
            if isinstance(error, NameError) and error.name and error.name not in self.names:
                self.early.append(Early(error.name, code, cell))
        changed = [
            name
            for name, value in self.names.items()
            if self.last.names.get(name, ABSENT) is not value
        ]
        self.last = Moment(dict(self.names), self.last.origins | dict.fromkeys(changed, step))
        for name in self.exercises.keys() & changed:
            self.definitions[name].append(self.last)

    def _run_early_statements(self) -> None:
        """Cells may have been run in another order than they stand in."""
        self.cell, self.count = self.cell + 1, 0
        while self.unpassed() and (
            ready := next((x for x in self.early if x.name in self.names), None)
        ):
            self.early.remove(ready)
            with self.statement(ready.code, ready.cell) as wanted:
                if wanted:
                    exec(ready.code, self.names)

    def _note_failure(self, code: CodeType, cell: int, why: str) -> None:
        for name in operands(code, "STORE_NAME"):
            self.failures[name] = f"Code cell {cell} did not set {name}: {why}"

    def _note_syntax_error(self, text: str, error: SyntaxError) -> None:
        for match in re.finditer(r"(?:def|class) +(\w+)|^(\w+) *=", text, re.MULTILINE):
            name = match[1] or match[2]
            self.failures[name] = (
                f"The cell with {name} has a syntax error: {error.msg}, in line {error.lineno}."
            )
            if name in self.exercises:
                self.send({"exercise": name, "status": "wrong", "message": self.failures[name]})

    # What the notebook calls in place of rlbook's own

    def check(self, answer: Any, name: str | None = None, **options: Any) -> Verdict:
        name = name or getattr(answer, "__name__", "")
        if name in self.exercises:
            self._try_here(name, answer, at_check=True)
            self.send({"step": self.step, "resumed": True})
        return Verdict(name, "passed" if name in self.task.passed else "wrong", 0, 0, "")

    def borrow(self, name: str) -> Any:
        self.lent.append(borrowed := learner.lend(name))
        return borrowed

    def recall(self, name: str, folder: Any = ".") -> Any:
        """An earlier chapter's notebook is not here, and is not what is being marked."""
        borrowed = self.borrow(name)
        if (
            name != self.task.recall
        ):  # or a notebook that recalls its own answer would do so for ever
            borrowed.recalled = (name, str(folder))
        return borrowed

    # Trying the answers

    def _try_here(self, name: str, answer: Any, at_check: bool = False) -> None:
        if mishap := self._try(name, answer, self.last.origins, at_check):
            # Or each cell and answer that calls it would use up its own time in the same way.
            def stopped(*arguments: Any, **keywords: Any) -> None:
                raise RuntimeError(f"It calls {name}, which was stopped. {MISHAPS[mishap]}")

            if self.names.get(name) is answer:
                self.names[name] = stopped
                self.last = Moment(dict(self.names), self.last.origins | {name: "stopped"})

    def _try_other_definitions(self) -> None:
        """Where a name is set more than once, the file does not say which the student meant."""
        end = self.last
        for name in self.unpassed():
            if not self.definitions[name]:
                self.needed.add(name)
                if name in self.failures:
                    self.send({"exercise": name, "status": "wrong", "message": self.failures[name]})
            for moment in reversed(self.definitions[name]):
                own = {name: moment.names[name]}
                mended = Moment(  # with the helpers as they ended up, and no blank copy hiding a right answer
                    end.names | self.right | own,
                    end.origins | dict.fromkeys(self.right, "right") | {name: moment.origins[name]},
                )
                for names, origins in (moment, mended):
                    self.names.clear()
                    self.names.update(names)
                    if origins[name] != "stopped":
                        self._try(name, names[name], origins)

    def _try(
        self, name: str, answer: Any, origins: dict[str, str], at_check: bool = False
    ) -> str | None:
        """Returns the mishap, if this very try has ended an earlier process."""
        if name in self.task.passed:
            self.right.setdefault(name, answer)
            return None
        read = names_read(answer, self.names)
        data = {x for x in read if is_data(x, self.names)}
        held_as = [x for x, value in self.names.items() if value is answer]
        step = f"{name} " + " ".join(f"{x}@{origins.get(x)}" for x in sorted({*read, *held_as}))
        if step in self.task.stopped:
            return self.task.stopped[step]
        stops = sum(x.startswith(f"{name} ") for x in self.task.stopped)
        may_differ = data or not held_as or at_check  # data can change in place
        if (
            (step in self.tried and not may_differ)
            or self.tries[name] >= TRIES + at_check * TRIES
            or stops >= STOPS
        ):
            return None
        self.tried.add(step)
        self.tries[name] += 1
        self.send({"step": step, "exercise": name})
        with restraints.refusing("the outside"):
            outcome = self._outcome(self.exercises[name], answer, read)
        if outcome["status"] == "passed":
            self.task.passed.add(name)
            self.right[name] = answer
        elif outcome["status"] == "wrong":
            self.needed |= data
        self.send({"exercise": name, "at_check": at_check, **outcome})
        return None

    def _outcome(self, exercise: Exercise, answer: Any, read: set[str]) -> Message:
        name = exercise.name
        self.lent = [self.names.get(x) for x in read]
        try:
            verdict = self._mark(exercise, answer, self.task.seed)
            if isinstance(answer, type) and any(
                learner.is_lent(x, name) for x in self.lent
            ):  # `mark` cannot see this
                return {
                    "status": "borrowed",
                    "message": f"{name} uses the book's own, so it earns no marks.",
                }
            message = self._message(exercise, answer, verdict)
        except restraints.WantsInput:
            return {"status": "input"}
        except (SystemExit, KeyboardInterrupt):
            return {"status": "exit"}
        except BaseException as error:  # as when its result cannot even be compared
            return {"status": "wrong", "message": f"Checking {name} raised {type(error).__name__}."}
        limit = (
            "output"
            if "TooMuchOutput" in verdict.errors
            else "memory"
            if "MemoryError" in verdict.errors
            else None
        )
        unset = [x for x in sorted(read) if x in self.failures and x not in self.names]
        causes = [self.failures[x] for x in unset[:3]] if "NameError" in verdict.errors else []
        outcome = {
            "status": limit or verdict.status,
            "share": verdict.passed / verdict.total,
            "message": "\n\n".join([*causes, message])[:5000],
            "mistake": verdict.mistake,
        }
        if self.task.recall and verdict.status in ("passed", "borrowed"):
            outcome |= parcels.pack(answer, self.shell.top)
        return outcome

    def _mark(self, exercise: Exercise, answer: Any, seed: int) -> Verdict:
        self._seed()
        if self.task.recall:  # the learner may use what earns no marks
            return checker.examine(exercise, answer, seed)
        return checker.mark(exercise, answer, seed)

    def _message(self, exercise: Exercise, answer: Any, verdict: Verdict) -> str:
        if verdict.status == "blank":
            return "It is still blank."
        public = self.public.get(exercise.name)
        is_secret = self.task.seed != 0 or is_private(exercise, public)
        if verdict.status != "wrong" or self.task.show_cases or not is_secret:
            return verdict.message.split("\n\nrl.hint(")[0]
        if public and (shown := self._mark(public, answer, 0)).status == "wrong":
            return (
                f"{verdict.summary}\n\nOn the cases of rl.check:\n"
                + shown.message.split("\n\nrl.hint(")[0]
            )
        return f"{verdict.summary}\n\nThe cases are private, so none is shown."

    def _seed(self) -> None:
        random.seed(self.task.seed)
        np.random.seed(self.task.seed % 2**32)
        torch.manual_seed(self.task.seed % 2**32)

    # A second pass

    def _ask_for_second_pass(self) -> None:
        """If a failing answer reads what the cells that were left out, or cut short, may have set."""
        if self.task.needed is not None or not self.unpassed() or not self.needed:
            return
        for early in reversed(
            self.early
        ):  # and what the statements that would have set those were missing
            if not self.needed.isdisjoint(early.code.co_names):
                self.needed.add(early.name)
        was_cut = any(
            " " not in step and mishap == "timeout" for step, mishap in self.task.stopped.items()
        )
        was_cut |= not self.cut_short.isdisjoint(self.needed)
        if was_cut or any(
            x.is_run and self._mentions_needed(x.text, self.needed) for x in self.task.cells or ()
        ):
            self.send({"needed": sorted(self.needed)})

    @staticmethod
    def _mentions_needed(text: str, needed: Iterable[str]) -> bool:
        return not set(re.findall(r"\w+", text)).isdisjoint(needed)
