"""The folder that a grading goes into. An earlier one there moves aside whole, and the two are never mixed."""

import itertools
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rlbook._utils.files import check_format, locked
from rlbook._utils.tables import Table, from_text
from rlbook.course.rerun.task import Limits
from rlbook_tools.grader.grades import Grades, Mark, Result

VERSION = 2
OURS = [
    "grades.csv",
    "mistakes.csv",
    "canvas.csv",
    "moodle.csv",
    "results.json",
    "index.html",
    "feedback",
]
OURS += ["gradescope", "grading.json"]
# A new grading is written as the draft. Each rename then records how far it has got towards its place.
DRAFT, READY, ARRIVING, LEAVING = ".draft", ".ready", ".arriving", ".leaving"


@contextmanager
def held(out: Path) -> Iterator[Path]:
    """Keep other graders out of `out`, and yield a scratch folder in it."""
    if out.is_file():
        raise ValueError(f"{out} is a file. Give a folder for --out.")
    made = [path for path in (out, *out.parents) if not path.exists()]
    try:
        with locked(
            out / ".lock",
            f"Another rlbook grade is writing into {out}. Wait for it, or give another --out.",
        ):
            _move_in(out)  # what a run that was stopped left half done
            if not (out / "grading.json").exists() and (
                taken := [name for name in OURS if (out / name).exists()]
            ):
                raise ValueError(
                    f"{out} has a {taken[0]} that rlbook did not write. Give another folder for --out."
                )
            _clear(out)
            try:
                (out / ".scratch").mkdir()
                yield out / ".scratch"
            finally:
                _clear(out)
    finally:
        for path in itertools.takewhile(
            lambda path: path.is_dir() and not any(path.iterdir()), made
        ):
            path.rmdir()


def _clear(out: Path) -> None:
    for name in (".scratch", DRAFT):
        shutil.rmtree(out / name, ignore_errors=True)


def publish(out: Path) -> Path | None:
    """Put the finished draft in place. Returns where the earlier grading now is, if there was one."""
    (out / DRAFT).rename(out / READY)
    return _move_in(out)


def _move_in(out: Path) -> Path | None:
    earlier = None
    try:
        if (out / READY).exists():
            for name in (name for name in OURS if (out / name).exists()):
                (out / LEAVING).mkdir(exist_ok=True)
                (out / name).rename(out / LEAVING / name)
            (out / READY).rename(out / ARRIVING)
        if (out / LEAVING).exists():
            (out / "earlier").mkdir(exist_ok=True)
            earlier = next(
                x for n in itertools.count(1) if not (x := out / "earlier" / str(n)).exists()
            )
            (out / LEAVING).rename(earlier)
        if (out / ARRIVING).exists():
            for path in sorted((out / ARRIVING).iterdir()):
                path.rename(out / path.name)
            (out / ARRIVING).rmdir()
    except OSError as error:
        raise ValueError(
            f"The new marks could not be moved into {out} ({error}). Nothing is lost. "
            "Close any of its files that a spreadsheet has open, and grade again."
        ) from None
    return earlier


@dataclass
class Earlier:
    """The grading that a folder holds, and its grades.csv as the instructor has left it."""

    grades: Grades
    header: list[str]
    rows: dict[str, list[str]]  # by student


def read(out: Path) -> Earlier:
    path = out / "grading.json"
    if not path.is_file():
        raise ValueError(f"{out} holds no grading to add to. Check --out, or leave out --add.")
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}). Grade the whole class again.") from None
    check_format(path, record, "grading", VERSION)
    fields = {
        key: value for key, value in record.items() if key not in ("format", "version", "rlbook")
    }
    results = [
        Result(**x | {"marks": {name: Mark(**y) for name, y in x["marks"].items()}})
        for x in fields["results"]
    ]
    fields.update(limits=Limits(**fields["limits"]), results=results)
    grades = Grades(**fields)
    table = Table(out / "grades.csv", lambda keys: keys >= {"student", "total"})
    if not table.names:
        raise ValueError(
            f"{table.path} has lost its columns student and total. Put them back, and add again."
        )
    earlier, student, total = (
        Earlier(grades, table.names, {}),
        table.column("student"),
        table.column("total"),
    )
    by_name = {row_name(result.student): result for result in results}
    for cells in table:
        cells += [""] * (len(table.names) - len(cells))
        name = row_name(from_text(cells[student]))
        if name in earlier.rows:
            raise table.fault(
                f"has {name} for the second time. Delete or rename one row, and add again."
            )
        earlier.rows[name] = [
            x if (number := table.number(x)) is None or "," not in x else f"{number:g}"
            for x in cells
        ]
        if result := by_name.get(name):
            typed = table.number(cells[total])
            result.is_withheld = typed is None or not math.isfinite(typed)
            if not result.is_withheld and typed != result.total:
                result.edited = typed
    return earlier


def row_name(student: str) -> str:
    """As grades.csv has it, also after a spreadsheet has dropped the zeros of a number."""
    name = "".join(x if x.isprintable() else " " for x in student).strip()
    return name.lstrip("0") if name.isdigit() else name
