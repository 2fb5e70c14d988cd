"""What a worker is asked to do, and its limits."""

import ast
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from rlbook.course import book
from rlbook.course.cells import Cell

Message = dict[str, Any]

FIRST_PASS = 2  # seconds of CPU for a statement, until an answer turns out to need more
CLOCK, LEAST_CLOCK = (
    15,
    60,
)  # the limit by the clock: as a multiple of that on CPU time, and its least seconds
LARGEST_HELPER, ALL_HELPERS, MOST_HELPERS = (
    5_000_000,
    20_000_000,
    500,
)  # bytes in one, bytes in all, and files


@dataclass(frozen=True)
class Limits:
    """For each statement or try at an exercise: seconds of CPU, the MB of memory it adds, and the MB it writes."""

    seconds: float = 20
    memory: float = 1000
    output: float = 10

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ValueError(f"The limit on {name} must be above 0, not {value!r}.")

    @property
    def clock(self) -> float:
        """Far wider, so that a busy machine costs nobody a mark."""
        return min(max(CLOCK * self.seconds, LEAST_CLOCK), 86_400)


class Code(NamedTuple):
    """A code cell. `is_run` says that it is one of the hand-out's own runs, unedited."""

    text: str
    is_run: bool


@dataclass
class Task:
    """Mark a notebook's `cells`. With none, list the chapter's exercises instead, and check that they are sound."""

    chapter: str
    cells: list[Code] | None = None
    imports: list[str] = field(default_factory=list)  # the hand-out's, which stand in for lost ones
    helpers: dict[str, bytes] = field(
        default_factory=dict
    )  # the files that came with it, by relative path
    folder: str = ""  # where it lay among them
    seed: int = 0
    private: list[str] = field(default_factory=list)
    show_cases: bool = False  # whether messages may show cases that `rl.check` does not have
    recall: str | None = None  # mark this exercise alone, and send the answer back
    limits: Limits = field(default_factory=Limits)

    # When a step ends the process, a new one starts from the top, knowing this much.
    passed: set[str] = field(default_factory=set)
    stopped: dict[str, str] = field(default_factory=dict)  # the mishap, by step
    needed: list[str] | None = None  # in a second pass, the names that failing answers read

    def reading(self, cells: Iterable[Cell]) -> "Task":
        """The same task, for a notebook with these cells."""
        runs, imports = _handed_out(self.chapter)
        code = [
            Code(
                cell.text,
                is_run=cell.text.strip() in runs or ("run" in cell.tags and cell.is_as_handed_out),
            )
            for cell in cells
            if cell.kind == "code"
        ]
        return replace(self, cells=code, imports=imports, passed=set(), stopped={})


def helpers_among(files: Iterable[tuple[str, int, Callable[[], bytes]]]) -> dict[str, bytes]:
    """The files to put beside a notebook, from each one's path, size and reader: Python first, then the smallest."""
    chosen: dict[str, bytes] = {}
    room = ALL_HELPERS
    for path, size, read in sorted(
        files, key=lambda file: (not file[0].endswith(".py"), file[1], file[0])
    ):
        if size > min(room, LARGEST_HELPER) or len(chosen) == MOST_HELPERS:
            continue
        try:
            chosen[path] = read()
        except (OSError, ValueError):
            continue  # an answer that needs it will say so
        room -= len(chosen[path])
    return chosen


def helpers_in(folder: Path) -> dict[str, bytes]:
    """Those of a learner's own folder, and of the folders just inside it."""
    paths = [*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")]
    files = (path for path in paths if path.is_file() and path.suffix != ".pyc")
    return helpers_among(
        (x.relative_to(folder).as_posix(), x.stat().st_size, x.read_bytes) for x in files
    )


@functools.cache
def _handed_out(chapter: str) -> tuple[frozenset[str], list[str]]:
    """The text of a chapter's run cells, and its imports."""
    runs, imports = set(), []
    for cell in (x for x in book.cells_of(chapter) if x.kind == "code"):
        if "run" in cell.tags:
            runs.add(cell.text)
        nodes = ast.parse(cell.text).body
        imports += [
            ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)
        ]
    return frozenset(runs), imports
