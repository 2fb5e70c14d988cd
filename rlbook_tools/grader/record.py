"""A grading as it is stored: grading.json, and grades.csv with the instructor's edits."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rlbook import __version__
from rlbook._utils.files import check_format
from rlbook._utils.tables import Table, from_text
from rlbook.course.rerun.task import Limits
from rlbook_tools.grader.grades import Grades, Mark, Result

VERSION = 2
HEADER = {"format": "rlbook grading", "version": VERSION, "rlbook": __version__}


@dataclass
class Earlier:
    """The grading that a folder holds, and its grades.csv as the instructor has left it."""

    grades: Grades
    header: list[str]
    rows: dict[str, list[str]]  # by `row_name`

    def holds(self, result: Result) -> bool:
        """Whether this very result is carried over from it, and was not marked anew."""
        return any(result is own for own in self.grades.results)


def to_json(grades: Grades) -> str:
    """The text of grading.json."""
    return json.dumps(HEADER | asdict(grades), indent=1)


def read(out: Path) -> Earlier:
    """The grading in `out`. Its results have any totals that the instructor has typed."""
    grades = _read_grades(out)
    table = Table(out / "grades.csv", lambda keys: keys >= {"student", "total"})
    if not table.names:
        raise ValueError(
            f"{table.path} has lost its columns student and total. Put them back, and add again."
        )
    student_column = table.column("student")
    total_column = table.column("total")

    results = {row_name(result.student): result for result in grades.results}
    rows: dict[str, list[str]] = {}
    for cells in table:
        cells += [""] * (len(table.names) - len(cells))
        name = row_name(from_text(cells[student_column]))
        if name in rows:
            raise table.fault(
                f"has {name} for the second time. Delete or rename one row, and add again."
            )
        rows[name] = [_with_decimal_point(cell, table) for cell in cells]
        if name in results:
            _take_typed_total(results[name], table.number(cells[total_column]))
    return Earlier(grades, table.names, rows)


def row_name(student: str) -> str:
    """A name as grades.csv has it, also after a spreadsheet has dropped its leading zeros."""
    name = "".join(char if char.isprintable() else " " for char in student).strip()
    return name.lstrip("0") if name.isdigit() else name


def _read_grades(out: Path) -> Grades:
    path = out / "grading.json"
    if not path.is_file():
        raise ValueError(f"{out} holds no grading to add to. Check --out, or leave out --add.")
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}). Grade the whole class again.") from None
    check_format(path, stored, "grading", VERSION)

    fields = {key: value for key, value in stored.items() if key not in HEADER}
    fields["limits"] = Limits(**fields["limits"])
    fields["results"] = [_result(result) for result in fields["results"]]
    return Grades(**fields)


def _result(fields: dict[str, Any]) -> Result:
    fields["marks"] = {exercise: Mark(**mark) for exercise, mark in fields["marks"].items()}
    return Result(**fields)


def _with_decimal_point(cell: str, table: Table) -> str:
    """A spreadsheet may have saved decimal commas, and the new grades.csv has points."""
    number = table.number(cell)
    if number is None or "," not in cell:
        return cell
    return f"{number:.15g}"


def _take_typed_total(result: Result, typed: float | None) -> None:
    result.is_withheld = typed is None or not math.isfinite(typed)
    if not result.is_withheld and typed != result.total:
        result.edited = typed
