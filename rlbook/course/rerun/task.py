"""What a worker is asked to do, its limits, and the messages that it sends back.

A task is done in steps. A step is one top-level statement, or one try at an exercise.

A message is a JSON object, of one of these kinds:

    {"step", ...}                a step begins. For a try, it also has "exercise",
                                 and a project's has the "seconds" that it may take.
    {"exercise", "status", ...}  how a try ended.
    {"needed"}                   the names for which the notebook should get a second pass.
    {"points", "private"}        the list of the exercises, for a task with no cells.
    {"broken"}                   the traceback of an error outside the notebook's code.
    {"finished", "again"}        the last, which says whether the worker can take another task.
"""

import ast
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from rlbook.course import book
from rlbook.course.cells import Cell

Message = dict[str, Any]
Send = Callable[[Message], None]

FIRST_PASS = 2  # seconds of CPU for a statement, until an answer turns out to need more

# The limit on a step by the clock.
CLOCK_FACTOR = 15  # times the limit on CPU time
LEAST_CLOCK = 60  # seconds
MOST_CLOCK = 86_400

# The limits on the files that are put beside a notebook.
LARGEST_HELPER = 5_000_000  # bytes
ALL_HELPERS = 20_000_000  # bytes
MOST_HELPERS = 500


@dataclass(frozen=True)
class Limits:
    """For each step: its seconds of CPU, the MB of memory that it adds, and the MB it writes."""

    seconds: float = 20
    memory: float = 1000
    output: float = 10

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ValueError(f"The limit on {name} must be above 0, not {value!r}.")

    def for_step(self, step: Message) -> "Limits":
        """A step may have more time of its own."""
        return replace(self, seconds=max(self.seconds, step.get("seconds", 0)))

    @property
    def clock(self) -> float:
        """Seconds by the clock: far more, so that a busy machine costs nobody a mark."""
        return min(max(CLOCK_FACTOR * self.seconds, LEAST_CLOCK), MOST_CLOCK)


class Code(NamedTuple):
    """A code cell. `is_run` says that it is one of the hand-out's own runs, unedited."""

    text: str
    is_run: bool


@dataclass
class Task:
    """Mark a notebook's `cells`. With none, list the chapter's exercises and check them instead.

    imports     the hand-out's import statements, which stand in for any that the student lost.
    helpers     the files that came with the notebook, by relative path.
    folder      where the notebook lay among them.
    private     the paths of the instructor's files with private exercises and cases.
    show_cases  whether messages may show cases that `rl.check` does not have.
    recall      an exercise to mark alone, and whose answer to send back.
    receipts    what the saved notebook's checks of projects said, to go by in place of training.

    When a step ends the process, a new one starts from the top, and knows this much:

    passed      the exercises that need no more tries.
    stopped     the steps to leave out, each with its mishap, such as "timeout".
    needed      in a second pass, the names that failing answers read. In the first, None.
    """

    chapter: str
    cells: list[Code] | None = None
    imports: list[str] = field(default_factory=list)
    helpers: dict[str, bytes] = field(default_factory=dict)
    folder: str = ""
    seed: int = 0
    private: list[str] = field(default_factory=list)
    show_cases: bool = False
    recall: str | None = None
    receipts: dict[tuple[str, str], str] | None = None
    limits: Limits = field(default_factory=Limits)

    passed: set[str] = field(default_factory=set)
    stopped: dict[str, str] = field(default_factory=dict)
    needed: list[str] | None = None

    def reading(self, cells: Iterable[Cell]) -> "Task":
        """The same task, for a notebook with these cells."""
        handout = _handout(self.chapter)
        code = [Code(cell.text, handout.is_run(cell)) for cell in cells if cell.kind == "code"]
        return replace(self, cells=code, imports=handout.imports, passed=set(), stopped={})

    @property
    def is_first_pass(self) -> bool:
        """The first pass leaves out the hand-out's runs, figures, and any slow statement."""
        return self.needed is None

    def slow_statements(self) -> list[str]:
        """The steps that ran out of time, apart from tries."""
        timeouts = [step for step, mishap in self.stopped.items() if mishap == "timeout"]
        return [step for step in timeouts if " " not in step]  # only a try's name has a space

    def stopped_tries(self, exercise: str) -> int:
        """How many tries at this exercise have ended a process."""
        return sum(step.startswith(f"{exercise} ") for step in self.stopped)


def statement_step(cell: int, number: int) -> str:
    """The name of the step that runs a cell's statement with this number, such as "3.1"."""
    return f"{cell}.{number}"


def try_step(exercise: str, origins: dict[str, str | None]) -> str:
    """The name of a try, such as "gae gae@5.1 td_errors@3.1".

    It says which step set each name that the answer reads, so it is the same in a new process.
    """
    return f"{exercise} " + " ".join(f"{name}@{origins[name]}" for name in sorted(origins))


class Handout(NamedTuple):
    """The text of a chapter's run cells, and its import statements."""

    runs: frozenset[str]
    imports: list[str]

    def is_run(self, cell: Cell) -> bool:
        """A cell of another edition, or of an instructor's own hand-out, is known by its id."""
        return cell.text.strip() in self.runs or ("run" in cell.tags and cell.is_as_handed_out)


@functools.cache
def _handout(chapter: str) -> Handout:
    cells = [cell for cell in book.cells_of(chapter) if cell.kind == "code"]
    runs = frozenset(cell.text for cell in cells if "run" in cell.tags)
    imports = [
        ast.unparse(node)
        for cell in cells
        for node in ast.parse(cell.text).body
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    return Handout(runs, imports)


# A file's path, its size, and a function that reads it.
HelperFile = tuple[str, int, Callable[[], bytes]]


def helpers_among(files: Iterable[HelperFile]) -> dict[str, bytes]:
    """The files to put beside a notebook, as far as they fit: Python first, then the smallest."""

    def priority(file: HelperFile) -> tuple[bool, int, str]:
        path, size, _ = file
        return not path.endswith(".py"), size, path

    chosen: dict[str, bytes] = {}
    room = ALL_HELPERS
    for path, size, read in sorted(files, key=priority):
        if size > min(room, LARGEST_HELPER) or len(chosen) == MOST_HELPERS:
            continue
        try:
            chosen[path] = read()
        except (OSError, ValueError):
            continue  # an answer that needs it will say so
        room -= len(chosen[path])
    return chosen


def helpers_in(folder: Path) -> dict[str, bytes]:
    """The helpers among the files of a learner's own folder, and of the folders just inside it."""
    paths = [*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")]
    return helpers_among(
        (path.relative_to(folder).as_posix(), path.stat().st_size, path.read_bytes)
        for path in paths
        if path.is_file() and path.suffix != ".pyc"
    )
