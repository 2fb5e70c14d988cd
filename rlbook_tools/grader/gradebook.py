"""The marks as a file that Canvas or Moodle imports, made from the export given as the roster."""

import math
from decimal import Decimal
from typing import Literal, NamedTuple

from rlbook_tools.grader.grades import ABSENT, Grades, Result
from rlbook_tools.grader.matches import Matching
from rlbook_tools.grader.roster import FIRST, LAST, Person, Roster

# The columns of each system's export that say who a row is.
CANVAS = {
    "student",
    "lastname",
    "firstname",
    "id",
    "sis_user_id",
    "sis_login_id",
    "integration_id",
    "root_account",
    "section",
}
MOODLE = {*FIRST, *LAST, "id_number", "username", "email_address"}

# Moodle also has a grading worksheet for one assignment. Its importer insists on the first set.
WORKSHEET_NEEDS = {"identifier", "grade", "last_modified_(grade)"}
WORKSHEET = ("identifier", "full_name", "grade", "maximum_grade", "last_modified_(grade)")

Row = list[str | float | Decimal]
Totals = dict[Person, float]


class Upload(NamedTuple):
    """A file for a gradebook's importer."""

    name: str
    rows: list[Row]


def require_usable(roster: Roster | None, column: str | None) -> None:
    """Refuse a --column that cannot be used, before anything is marked."""
    if column is None:
        return
    if roster is None or _kind_of(roster) not in ("canvas", "moodle"):
        raise ValueError(
            "--column names an assignment in Canvas's or Moodle's gradebook. "
            "Give that export as --roster."
        )
    _assignment(roster, column)  # refuses a title that fits several


def upload_for(grades: Grades, matching: Matching) -> Upload | None:
    """The file for the system that exported the roster, if one did. It may add to the remarks."""
    roster = matching.roster
    match _kind_of(roster):
        case "canvas":
            return Upload("canvas.csv", _canvas(roster, _totals(grades, matching), grades))
        case "moodle":
            return Upload("moodle.csv", _moodle(roster, _totals(grades, matching), grades))
        case "worksheet":
            return Upload("moodle.csv", _worksheet(roster, _totals(grades, matching), grades))
    return None


def _kind_of(roster: Roster) -> Literal["canvas", "moodle", "worksheet"] | None:
    keys = set(roster.keys)
    if roster.is_canvas and "section" in keys:
        return "canvas"
    if keys >= WORKSHEET_NEEDS:
        return "worksheet"
    if "email_address" in keys and keys & set(FIRST) and keys & set(LAST):
        return "moodle"
    return None


def _totals(grades: Grades, matching: Matching) -> Totals:
    """Whoever has no sure mark is left out, since an empty cell would erase the gradebook's."""
    absent = {result.student: result for result in grades.results if result.status in ABSENT}
    totals = {}
    for person in matching.roster.people:
        results = matching.sent.get(person, [])
        own_row = absent.get(person.label)
        if own_row and own_row.edited is not None:  # a mark with no file, as after an oral exam
            results = [own_row]
        if not results or any(result.is_withheld for result in results):
            continue
        total = _agreed_total(results)
        if total is None:
            grades.remarks.append(
                f"{person.label} has rows with different marks, "
                "and is left out of the gradebook's file."
            )
        else:
            totals[person] = total
    return totals


def _agreed_total(results: list[Result]) -> float | None:
    """The total of one person's rows, or None if they disagree.

    They may be of different chapters, or one may be of a file that could not be read.
    """
    typed = {result.edited for result in results if result.edited is not None}
    if typed:
        return typed.pop() if len(typed) == 1 else None

    points: dict[str, float] = {}
    for result in results:
        for exercise, mark in result.marks.items():
            if mark.status == "absent":
                continue
            if exercise in points and points[exercise] != mark.points:
                return None
            points[exercise] = mark.points
    return round(sum(points.values()), 2)


def _canvas(roster: Roster, totals: Totals, grades: Grades) -> list[Row]:
    title, index = _assignment(roster, _wanted_title(grades))
    out_of = _points_possible(roster, index) or grades.max_points
    if out_of != grades.max_points:
        grades.remarks.append(
            f"canvas.csv has the marks out of {out_of:g}, which is what {title} is worth."
        )
    header, *people = _with_marks(roster, CANVAS, title, totals, grades.max_points, out_of)
    gap = [""] * (len(header) - 2)
    return [header, ["    Points Possible", *gap, out_of], *people]


def _points_possible(roster: Roster, index: int | None) -> float | None:
    """What Canvas says that the assignment in this column is worth."""
    if index is None:
        return None
    for row in roster.other_rows:
        if "Points Possible" in row[0]:
            return _number(row[index])
    return None


def _moodle(roster: Roster, totals: Totals, grades: Grades) -> list[Row]:
    title, _ = _assignment(roster, _wanted_title(grades))
    return _with_marks(roster, MOODLE, title, totals, grades.max_points, grades.max_points)


def _with_marks(
    roster: Roster, keys: set[str], title: str, totals: Totals, max_points: float, out_of: float
) -> list[Row]:
    """The roster's columns that have these keys, and then a column of marks."""
    kept = [index for index, key in enumerate(roster.keys) if key in keys]
    rows: list[Row] = [[*(roster.header[index] for index in kept), title]]
    for person, total in totals.items():
        rows.append([*(person.cells[index] for index in kept), _scaled(total, max_points, out_of)])
    return rows


def _worksheet(roster: Roster, totals: Totals, grades: Grades) -> list[Row]:
    keys = [key for key in WORKSHEET if key in roster.keys]
    rows: list[Row] = [[roster.header[roster.keys.index(key)] for key in keys]]
    scales = set()
    for person, total in totals.items():
        cells = dict(zip(roster.keys, person.cells, strict=False))
        out_of = _number(cells.get("maximum_grade", "")) or grades.max_points
        scales.add(out_of)
        mark = _scaled(total, grades.max_points, out_of)
        rows.append([mark if key == "grade" else cells[key] for key in keys])
    for out_of in scales - {grades.max_points}:
        grades.remarks.append(
            f"moodle.csv has the marks out of {out_of:g}, the assignment's maximum grade."
        )
    return rows


def _wanted_title(grades: Grades) -> str:
    return grades.column or f"rlbook {grades.chapter}"


def _assignment(roster: Roster, title: str) -> tuple[str, int | None]:
    """An assignment's heading, and its column if the export has it already."""
    fits = []
    for index, heading in enumerate(roster.header):
        without_id = heading.rpartition(" (")[0]  # Canvas writes "Homework 2 (88)"
        if title.casefold() in (heading.casefold(), without_id.casefold()):
            fits.append(index)
    if not fits:
        return title, None
    if len(fits) > 1:
        headings = " and ".join(roster.header[index] for index in fits)
        raise ValueError(f"{title!r} fits {headings}. Give one whole, as --column.")
    return roster.header[fits[0]], fits[0]


def _scaled(total: float, max_points: float, out_of: float) -> float:
    return round(total * out_of / max_points, 2) if max_points else total


def _number(cell: str) -> float | None:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
