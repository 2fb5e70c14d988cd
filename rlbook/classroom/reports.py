"""What grading writes. Whatever came from a student stays text: never a formula, HTML or a path."""

import csv
import io
import json
import re
import shutil
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jinja2

from rlbook import __version__
from rlbook.classroom.marks import Mark, Result
from rlbook.classroom.supervising import Limits
from rlbook.files import write_atomically
from rlbook.tables import as_text

VERSION = 1
OURS = ("grades.csv", "mistakes.csv", "index.html", "feedback", "gradescope")
PAGES = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
PAGES.filters["g"] = "{:g}".format


@dataclass
class Grades:
    chapter: str
    seed: int
    limits: Limits
    points: dict[str, float]
    results: list[Result]
    remarks: list[str]

    @property
    def most(self) -> float:
        return round(sum(self.points.values()), 2)

    def mistakes(self) -> list[tuple[int, str, str]]:
        """How many students made each mistake, in which exercise, commonest first."""
        marks = ((name, mark) for result in self.results for name, mark in result.marks.items())
        made = Counter((name, x.mistake or "No known mistake fits.") for name, x in marks if x.status == "wrong")
        return sorted(((count, *key) for key, count in made.items()), key=lambda row: (-row[0], row[1:]))


def require_own(out: Path) -> None:
    """Refuse a folder in which grading would replace something that it did not write."""
    if out.is_file():
        raise ValueError(f"{out} is a file. Give a folder for --out.")
    if not (out / "grading.json").exists() and (taken := [name for name in OURS if (out / name).exists()]):
        raise ValueError(f"{out} has a {taken[0]} that rlbook did not write. Give another folder for --out.")


def write(grades: Grades, out: Path) -> None:
    record = {"format": "rlbook grading", "version": VERSION, "rlbook": __version__} | asdict(grades)
    _write(out / "grading.json", json.dumps(record, indent=1))
    rows: list[list[Any]] = [["student", "total", "max_points", "status", *grades.points]]
    for x in grades.results:
        rows.append(
            [x.student, x.total, grades.most, x.status, *(x.marks.get(n, Mark()).points for n in grades.points)]
        )
    _write(out / "grades.csv", _table(rows))
    _write(out / "mistakes.csv", _table([["students", "exercise", "mistake"], *grades.mistakes()]))
    for folder in ("feedback", "gradescope"):
        shutil.rmtree(out / folder, ignore_errors=True)
    names = _file_names(grades.results)
    for result, name in zip(grades.results, names, strict=True):
        _write(out / "feedback" / f"{name}.html", PAGES.get_template("feedback.html").render(g=grades, result=result))
        _write(out / "gradescope" / name / "results.json", json.dumps(_gradescope(grades, result), indent=1))
    if len(names) == 1:  # as on Gradescope, which grades one submission at a time
        _write(out / "results.json", json.dumps(_gradescope(grades, grades.results[0]), indent=1))
    _write(out / "index.html", PAGES.get_template("class.html").render(g=grades, names=names))


def _write(path: Path, text: str) -> None:
    write_atomically(path, text.encode(errors="replace"))


def _table(rows: list[Any]) -> str:
    def cell(value: Any) -> str:
        if not isinstance(value, str):
            return f"{value:g}"
        return as_text(re.sub(r"[\x00-\x1f]", " ", value))

    csv.writer(text := io.StringIO()).writerows([map(cell, row) for row in rows])
    return text.getvalue()


def _file_names(results: list[Result]) -> list[str]:
    """One for each student, safe and different on any file system."""
    names, taken = [], set[str]()
    for result in results:
        name = re.sub(r"[^\w-]+", "_", result.student)[:50].strip("_-") or "student"
        while name.casefold() in taken or re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name, re.I):
            name = f"{name[:50]}_{len(taken)}" if not name.endswith(f"_{len(taken)}") else f"{name}_"
        names.append(name)
        taken.add(name.casefold())
    return names


def _gradescope(grades: Grades, result: Result) -> dict[str, Any]:
    tests = [
        {
            "name": name,
            "score": mark.points,
            "max_score": grades.points[name],
            "status": "passed" if mark.status == "passed" else "failed",
            "output": mark.message,
        }
        for name, mark in result.marks.items()
    ]
    return {
        "score": result.total,
        "output": " ".join([f"Status: {result.status}.", *result.remarks]),
        **dict.fromkeys(["output_format", "test_output_format", "test_name_format"], "text"),
        "extra_data": {"seed": grades.seed},
        "tests": tests,
    }
