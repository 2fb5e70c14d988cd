"""What grading writes. Whatever came from a student stays text: never a formula, HTML or a path."""

import csv
import io
import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from rlbook import __version__
from rlbook._utils.tables import as_text, from_text, key
from rlbook_tools.grader import output
from rlbook_tools.grader.gradebook import Rows
from rlbook_tools.grader.grades import Grades, Mark, Result

PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True
)
PAGES.filters["g"] = "{:g}".format


def write(
    grades: Grades, out: Path, book: tuple[str, Rows] | None, earlier: output.Earlier | None
) -> Path | None:
    """Results that are `earlier`'s own keep their rows and pages. Returns where an earlier grading has gone."""
    draft = out / output.DRAFT
    kept = {id(x) for x in earlier.grades.results} if earlier else set()
    for folder in ("feedback", "gradescope") if earlier else ():
        if (out / folder).is_dir():
            shutil.copytree(out / folder, draft / folder, symlinks=True)
    name_pages(grades.results, taken={x.stem for x in draft.glob("feedback/*")})
    for result in (x for x in grades.results if id(x) not in kept):
        page = PAGES.get_template("feedback.html").render(g=grades, result=result)
        _write(draft / "feedback" / f"{result.page}.html", page)
        _write(draft / "gradescope" / result.page / "results.json", _gradescope(grades, result))
    if len(grades.results) == 1:  # as on Gradescope, which grades one submission at a time
        _write(draft / "results.json", _gradescope(grades, grades.results[0]))
    # With this mark in front, Excel takes a file for UTF-8.
    _write(draft / "grades.csv", "\ufeff" + _table(_rows(grades, earlier, kept)))
    _write(
        draft / "mistakes.csv",
        "\ufeff" + _table([["students", "exercise", "mistake"], *grades.mistakes()]),
    )
    if book:
        _write(draft / book[0], _table(book[1], keep=("-",)))  # Moodle's sign for an empty date
    _write(draft / "index.html", PAGES.get_template("class.html").render(g=grades))
    record = {
        "format": "rlbook grading",
        "version": output.VERSION,
        "rlbook": __version__,
    } | asdict(grades)
    _write(draft / "grading.json", json.dumps(record, indent=1))
    return output.publish(out)


def _rows(grades: Grades, earlier: output.Earlier | None, kept: set[int]) -> Rows:
    header = ["student", "total", "max_points", "status", *grades.points]
    old = {name: list(map(from_text, row)) for name, row in earlier.rows.items()} if earlier else {}
    columns = list(map(from_text, earlier.header)) if earlier else header
    ours = {key(name): index for index, name in reversed(list(enumerate(header)))}
    rows: Rows = [columns]
    for result in grades.results:
        before = old.pop(output.row_name(result.student), [""] * len(columns))
        points = (result.marks.get(name, Mark()).points for name in grades.points)
        row = [result.student, result.total, grades.most, result.status, *points]
        if not earlier:
            rows.append(row)
        elif id(result) in kept and any(before):
            rows.append([_as_typed(cell) for cell in before])
        else:  # the instructor's own columns stay
            cells = zip(map(key, columns), before, strict=True)
            rows.append(
                [row[ours[name]] if name in ours else _as_typed(cell) for name, cell in cells]
            )
    gone = {output.row_name(x.student) for x in earlier.grades.results} if earlier else set()
    typed_in = [list(map(_as_typed, row)) for name, row in old.items() if name not in gone]
    return rows + typed_in


def _as_typed(cell: str) -> Any:
    return float(cell) if re.fullmatch(r"-\d+(\.\d+)?", cell) else cell  # a penalty is no formula


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # it may be a link to a file of the instructor's
    path.write_bytes(text.encode(errors="replace"))


def _table(rows: list[Any], keep: tuple[str, ...] = ()) -> str:
    def cell(value: Any) -> str:
        if not isinstance(value, str):
            return f"{value:g}"
        return value if value in keep else as_text(re.sub(r"[\x00-\x1f]", " ", value))

    csv.writer(text := io.StringIO()).writerows([map(cell, row) for row in rows])
    return text.getvalue()


def name_pages(results: list[Result], taken: set[str]) -> None:
    """Give each result that has none a file name, safe and different on any file system."""
    taken = {name.casefold() for name in [*taken, *(x.page for x in results if x.page)]}
    for result in (x for x in results if not x.page):
        name = re.sub(r"[^\w-]+", "_", result.student)[:50].strip("_-") or "student"
        while name.casefold() in taken or re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name, re.I):
            name = (
                f"{name[:50]}_{len(taken)}" if not name.endswith(f"_{len(taken)}") else f"{name}_"
            )
        result.page = name
        taken.add(name.casefold())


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
    record = {
        "score": result.total,
        "output": " ".join([f"Status: {result.status}.", *result.remarks]),
        **dict.fromkeys(["output_format", "test_output_format", "test_name_format"], "text"),
        "visibility": visibility,
        "stdout_visibility": "hidden",
        "tests": tests,
    }
    return json.dumps(record, indent=1)
