"""What grading writes. Whatever came from a student stays text: never a formula, HTML or a path."""

import csv
import io
import json
import re
import shutil
from decimal import Decimal
from pathlib import Path

import jinja2

from rlbook._utils.tables import as_text, from_text, key
from rlbook_tools.grader import output, record
from rlbook_tools.grader.gradebook import Row, Upload
from rlbook_tools.grader.grades import Grades, Mark, Result
from rlbook_tools.grader.record import Earlier, row_name

PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("rlbook_tools.grader"), autoescape=True, trim_blocks=True
)
PAGES.filters["number"] = "{:g}".format

BYTE_ORDER_MARK = "\ufeff"  # with it in front, Excel takes a file for UTF-8
NO_DATE = "-"  # Moodle's sign for an empty date, which must go back unescaped
LONGEST_PAGE_NAME = 50
RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


def write(grades: Grades, out: Path, upload: Upload | None, earlier: Earlier | None) -> Path | None:
    """Write all reports into `out`, and return where an earlier grading has gone, if there was one.

    Results that are carried over from `earlier` keep their rows and pages, with any edits.
    """
    draft = out / output.DRAFT
    if earlier:
        for folder in ("feedback", "gradescope"):
            if (out / folder).is_dir():
                shutil.copytree(out / folder, draft / folder, symlinks=True)
    name_pages(grades.results, taken={path.stem for path in draft.glob("feedback/*")})

    for result in grades.results:
        if earlier and earlier.holds(result):
            continue
        page = PAGES.get_template("feedback.html").render(grades=grades, result=result)
        _write(draft / "feedback" / f"{result.page}.html", page)
        _write(draft / "gradescope" / result.page / "results.json", _gradescope(grades, result))
    if len(grades.results) == 1:  # as on Gradescope, which grades one submission at a time
        _write(draft / "results.json", _gradescope(grades, grades.results[0]))

    rows = _merged_rows(grades, earlier) if earlier else _new_rows(grades)
    _write(draft / "grades.csv", BYTE_ORDER_MARK + _csv(rows))
    mistakes: list[Row] = [["students", "exercise", "mistake"]]
    mistakes += [[*mistake] for mistake in grades.mistakes()]
    _write(draft / "mistakes.csv", BYTE_ORDER_MARK + _csv(mistakes))
    if upload:
        _write(draft / upload.name, _csv(upload.rows, unescaped=(NO_DATE,)))
    _write(draft / "index.html", PAGES.get_template("class.html").render(grades=grades))
    _write(draft / "grading.json", record.to_json(grades))
    return output.publish(out)


def name_pages(results: list[Result], taken: set[str]) -> None:
    """Give each result that has none a file name, safe and different on any file system."""
    named = [result.page for result in results if result.page]
    taken = {name.casefold() for name in [*taken, *named]}
    for result in results:
        if not result.page:
            result.page = _page_name(result.student, taken)
            taken.add(result.page.casefold())


def _page_name(student: str, taken: set[str]) -> str:
    name = re.sub(r"[^\w-]+", "_", student)[:LONGEST_PAGE_NAME].strip("_-") or "student"
    number = f"_{len(taken)}"
    while name.casefold() in taken or RESERVED_ON_WINDOWS.fullmatch(name):
        if name.endswith(number):
            name += "_"
        else:
            name = name[:LONGEST_PAGE_NAME] + number
    return name


def _header(grades: Grades) -> list[str]:
    return ["student", "total", "max_points", "status", *grades.points]


def _row(grades: Grades, result: Result) -> Row:
    points = [result.marks.get(exercise, Mark()).points for exercise in grades.points]
    return [result.student, result.total, grades.max_points, result.status, *points]


def _new_rows(grades: Grades) -> list[Row]:
    return [[*_header(grades)], *(_row(grades, result) for result in grades.results)]


def _merged_rows(grades: Grades, earlier: Earlier) -> list[Row]:
    """grades.csv as the instructor has left it, with the new results in it."""
    columns = [from_text(name) for name in earlier.header]
    old_rows = {name: [_as_typed(cell) for cell in row] for name, row in earlier.rows.items()}
    empty_row: Row = [""] * len(columns)

    rows: list[Row] = [[*columns]]
    for result in grades.results:
        old_row = old_rows.pop(row_name(result.student), empty_row)
        if earlier.holds(result) and any(cell != "" for cell in old_row):
            rows.append(old_row)
        else:
            rows.append(_updated(old_row, columns, grades, result))

    # A row that never had a result is one that the instructor has added.
    had_result = {row_name(result.student) for result in earlier.grades.results}
    return rows + [row for name, row in old_rows.items() if name not in had_result]


def _updated(old_row: Row, columns: list[str], grades: Grades, result: Result) -> Row:
    """The row with the result in rlbook's columns. The instructor's own columns stay."""
    new_cells: dict[str, str | float | Decimal] = {}
    for name, cell in zip(_header(grades), _row(grades, result), strict=True):
        new_cells.setdefault(key(name), cell)  # an exercise may be called "total" too
    return [new_cells.get(key(name), old) for name, old in zip(columns, old_row, strict=True)]


def _as_typed(cell: str) -> str | float | Decimal:
    """A cell that was read back. A penalty such as -2 is a number, or it would be escaped."""
    text = from_text(cell)
    return Decimal(text) if re.fullmatch(r"-\d+(\.\d+)?", text) else text


def _csv(rows: list[Row], unescaped: tuple[str, ...] = ()) -> str:
    def formatted(cell: str | float | Decimal) -> str:
        if not isinstance(cell, str):
            return f"{cell:g}"
        if cell in unescaped:
            return cell
        return as_text(re.sub(r"[\x00-\x1f]", " ", cell))

    text = io.StringIO()
    csv.writer(text).writerows(map(formatted, row) for row in rows)
    return text.getvalue()


def _gradescope(grades: Grades, result: Result) -> str:
    # A student who saw each score at once could probe private cases by submitting again and again.
    visibility = "after_published" if grades.is_secret and not grades.show_cases else "visible"
    tests = [
        {
            "name": name,
            "score": mark.points,
            "max_score": grades.points[name],
            "status": "passed" if mark.status == "passed" else "failed",
            "output": mark.message,
            "visibility": visibility,
        }
        for name, mark in result.marks.items()
    ]
    results = {
        "score": result.total,
        "output": " ".join([f"Status: {result.status}.", *result.remarks]),
        "output_format": "text",
        "test_output_format": "text",
        "test_name_format": "text",
        "visibility": visibility,
        "stdout_visibility": "hidden",
        "tests": tests,
    }
    return json.dumps(results, indent=1)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # it may be a link to a file of the instructor's
    path.write_bytes(text.encode(errors="replace"))
