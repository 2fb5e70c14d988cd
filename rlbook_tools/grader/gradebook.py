"""The marks as a file that Canvas or Moodle imports, made from the export that was given as the roster."""

import math
from typing import Any

from rlbook_tools.grader.grades import ABSENT, Grades, Result
from rlbook_tools.grader.roster import FIRST, LAST, Matching, Person, Roster

# The first columns of each system's export, which say who a row is.
CANVAS = {
    "student",
    "lastname",
    "firstname",
    "id",
    "sis_user_id",
    "sis_login_id",
    "integration_id",
    "root_account",
}
MOODLE = {*FIRST, *LAST, "id_number", "username", "email_address"}
WORKSHEET = {
    "identifier",
    "grade",
    "last_modified_(grade)",
}  # what the importer of a grading worksheet insists on

Rows = list[list[Any]]


def kind_of(roster: Roster) -> str | None:
    keys = set(roster.keys)
    if roster.is_canvas and "section" in keys:
        return "canvas"
    if keys >= WORKSHEET:
        return "worksheet"
    return "moodle" if "email_address" in keys and keys & set(FIRST) and keys & set(LAST) else None


def require_usable(roster: Roster | None, column: str | None) -> None:
    if column is None:
        return
    if roster is None or kind_of(roster) not in ("canvas", "moodle"):
        raise ValueError(
            "--column names an assignment in Canvas's or Moodle's gradebook. Give that export as --roster."
        )
    _column(roster, column)


def table(grades: Grades, matching: Matching, remarks: list[str]) -> tuple[str, Rows] | None:
    """The file's name and rows. Whoever has no sure mark is left out, since an empty cell would erase theirs."""
    roster = matching.roster
    if (kind := kind_of(roster)) is None:
        return None
    totals = {}
    absent = {result.student: result for result in grades.results if result.status in ABSENT}
    for person in roster.people:
        results = matching.sent.get(person, [])
        if (own := absent.get(person.label)) and own.edited is not None:  # as after an oral exam
            results = [own]
        if not results or any(result.is_withheld for result in results):
            continue
        if (total := _total(results)) is None:
            remarks.append(
                f"{person.label} has rows with different marks, and is left out of the gradebook's file."
            )
        else:
            totals[person] = total
    if kind == "worksheet":
        return "moodle.csv", _worksheet(roster, totals, grades.most, remarks)
    title, index = _column(roster, grades.column or f"rlbook {grades.chapter}")
    kept = [
        i
        for i, key in enumerate(roster.keys)
        if key in ({*CANVAS, "section"} if kind == "canvas" else MOODLE)
    ]
    rows: Rows = [[*(roster.header[i] for i in kept), title]]
    out_of = grades.most
    if kind == "canvas":
        possible = next((row for row in roster.other_rows if "Points Possible" in row[0]), None)
        if possible and index is not None:
            out_of = _number(possible[index]) or out_of
        rows.append(["    Points Possible", *[""] * (len(kept) - 1), out_of])
    rows += [
        [*(x.cells[i] for i in kept), _scaled(total, grades.most, out_of)]
        for x, total in totals.items()
    ]
    if out_of != grades.most:
        remarks.append(
            f"canvas.csv has the marks out of {out_of:g}, which is what {title} is worth."
        )
    return f"{kind}.csv", rows


def _total(results: list[Result]) -> float | None:
    """A person's rows may be of different chapters, or one may be of a file that could not be read."""
    if typed := {result.edited for result in results if result.edited is not None}:
        return typed.pop() if len(typed) == 1 else None
    points = {
        (name, x.points)
        for result in results
        for name, x in result.marks.items()
        if x.status != "absent"
    }
    return round(sum(x for _, x in points), 2) if len(points) == len(dict(points)) else None


def _column(roster: Roster, title: str) -> tuple[str, int | None]:
    """An assignment's heading and place, if the export has it. Canvas puts its id after the title."""
    fits = [
        i
        for i, x in enumerate(roster.header)
        if title.casefold() in (x.casefold(), x.rpartition(" (")[0].casefold())
    ]
    if len(fits) > 1:
        raise ValueError(
            f"{title!r} fits {' and '.join(roster.header[i] for i in fits)}. Give one whole, as --column."
        )
    return (roster.header[fits[0]], fits[0]) if fits else (title, None)


def _worksheet(
    roster: Roster, totals: dict[Person, float], most: float, remarks: list[str]
) -> Rows:
    keys = ("identifier", "full_name", "grade", "maximum_grade", "last_modified_(grade)")
    kept = [roster.keys.index(key) for key in keys if key in roster.keys]
    rows: Rows = [[roster.header[i] for i in kept]]
    scales = set()
    for person, total in totals.items():
        cells: dict[str, Any] = dict(zip(roster.keys, person.cells, strict=False))
        scales.add(out_of := _number(cells.get("maximum_grade", "")) or most)
        cells["grade"] = _scaled(total, most, out_of)
        rows.append([cells[roster.keys[i]] for i in kept])
    remarks += [
        f"moodle.csv has the marks out of {x:g}, the assignment's maximum grade."
        for x in scales - {most}
    ]
    return rows


def _scaled(total: float, most: float, out_of: float) -> float:
    return round(total * out_of / most, 2) if most else total


def _number(cell: str) -> float | None:
    try:
        return number if math.isfinite(number := float(cell.replace(",", "."))) else None
    except ValueError:
        return None
