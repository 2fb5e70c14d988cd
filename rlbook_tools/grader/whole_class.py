"""Grading a class, from its submissions to the reports."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rlbook._utils.checks import whole_number
from rlbook.course import book
from rlbook.course.cells import read_cells
from rlbook.course.exercise import chapter_name
from rlbook.course.rerun.supervisor import Supervisor
from rlbook.course.rerun.task import Limits, Task
from rlbook_tools.grader import gradebook, late, layouts, output, record, reports, tasks
from rlbook_tools.grader.files import File, files_at
from rlbook_tools.grader.grades import TOUR, Grades, alphabetical
from rlbook_tools.grader.matches import Matching
from rlbook_tools.grader.roster import Roster, read_roster
from rlbook_tools.grader.submissions import Submission


def grade(
    path: Path,
    chapters: str | Sequence[str],
    out: Path,
    *,
    seed: int | None = None,
    private: Iterable[Path] = (),
    people: Path | None = None,
    encoding: str | None = None,
    column: str | None = None,
    layout: str | None = None,
    student: str | None = None,
    add: bool = False,
    show_cases: bool = False,
    limits: Limits | None = None,
    jobs: int | None = None,
) -> Grades:
    """Mark every submission, and write the reports. This runs the students' code, with no sandbox.

    Args:
        path: A notebook, or a folder or zip of submissions.
        chapters: One or several: the book's, transfer problems or private ones.
        out: The folder for the reports. An earlier grading in it moves aside whole.
        seed: For the cases. By default that of the grading added to, or 0, as in `rl.check`.
        private: Python files with more exercises or cases.
        people: The roster, to show who is missing.
        encoding: The roster's, if it is not UTF-8.
        column: The assignment in the gradebook. By default a new one.
        layout: "files", "folders", "canvas" or "moodle", if the names do not make it clear.
        student: The one student whose work all of `path` is.
        add: Add late work to the grading in `out`, and keep the instructor's edits.
        show_cases: Let feedback show a private case that fails.
        limits: On each try's time, memory and output.
        jobs: Students at a time. By default one for each core.
    """
    private = [file.resolve(strict=True) for file in private]
    chapters = _chapter_names(chapters)
    if not private:  # private exercises may have a chapter of their own
        book.sources(chapters)  # refuses one that the book lacks
    roster = None if people is None else read_roster(people, encoding)
    gradebook.require_usable(roster, column)
    if out.resolve() == path.resolve():
        raise ValueError(
            f"--out is the folder of submissions itself. Give another, such as {out / 'marks'}."
        )
    if jobs is not None:
        jobs = whole_number("jobs", jobs)
    instructors_own = [out, *private]
    if people:
        instructors_own.append(people)

    with ExitStack() as stack:
        remarks: list[str] = []
        files = files_at(path, stack, instructors_own, remarks)
        scratch = stack.enter_context(output.held(out))
        supervisor = Supervisor(scratch, jobs)
        stack.callback(supervisor.close)

        earlier = record.read(out) if add else None
        if seed is None:
            seed = earlier.grades.seed if earlier else 0
        if column is None and earlier:
            column = earlier.grades.column
        grades = Grades(
            chapter=", ".join(chapters),
            seed=whole_number("seed", seed, least=0),
            limits=limits or Limits(),
            points={},
            results=[],
            remarks=remarks,
            show_cases=show_cases,
            roster=people.name if people else None,
            column=column,
        )
        chapter_tasks = [_chapter_task(chapter, grades, private) for chapter in chapters]
        _list_exercises(grades, chapter_tasks, supervisor)

        grades.layout, submissions = _submissions(path, files, layout, student, roster, grades)
        grades.students = len(submissions)
        if earlier:
            is_named = student is not None
            submissions = late.still_to_mark(earlier, grades, submissions, is_named)
        grades.results += tasks.mark_all(submissions, chapter_tasks, grades.points, supervisor)
        grades.results.sort(key=lambda result: alphabetical(result.student))

        upload = None
        if roster:
            matching = Matching(roster, grades.results)
            grades.results += late.absent(matching, earlier)
            grades.remarks += matching.remarks()
            upload = gradebook.upload_for(grades, matching)
        moved_to = reports.write(grades, out, upload, earlier)

    # These remarks are for whoever ran the command, and are not in the reports.
    if upload:
        grades.remarks.append(f"{out / upload.name} is for the gradebook's importer.")
    if moved_to:
        advice = "" if add else " To add late work to one, give --add."
        grades.remarks.append(f"The earlier grading is whole in {moved_to}.{advice}")
    return grades


def _chapter_names(chapters: str | Sequence[str]) -> list[str]:
    if isinstance(chapters, str):
        chapters = [chapters]
    return list(dict.fromkeys(chapter_name(chapter) for chapter in chapters))


def _chapter_task(chapter: str, grades: Grades, private: list[Path]) -> Task:
    """A task with no notebook yet. Run as it is, it lists the chapter's exercises."""
    return Task(
        chapter,
        seed=grades.seed,
        private=[str(file) for file in private],
        show_cases=grades.show_cases,
        limits=grades.limits,
    )


def _list_exercises(grades: Grades, chapter_tasks: list[Task], supervisor: Supervisor) -> None:
    """Fill in `grades.points` and `is_secret`. Private files run in a worker, never here."""
    private: dict[str, str] = {}  # the chapter of each exercise that has private checks
    for task in chapter_tasks:
        [(_, messages)] = supervisor.run([(None, task)])
        listed = messages[0]
        if "points" not in listed:
            fault = listed.get("broken", listed)
            raise ValueError(f"The exercises cannot be used. Fix them, and grade again.\n{fault}")
        private |= listed["private"]
        points = listed["points"]
        if task.chapter == TOUR:
            points = {name: worth for name, worth in points.items() if name in private}
        if not points:
            raise ValueError(
                f"The chapter {task.chapter!r} has no exercise to mark. "
                "Check --chapter and --private."
            )
        grades.points |= points

    grades.is_secret = grades.seed != 0 or any(name in private for name in grades.points)
    for name in sorted(private.keys() - grades.points.keys()):
        grades.remarks.append(
            f"The private checks of {name} belong to the chapter {private[name]}, "
            "which is not marked."
        )


def _submissions(
    path: Path,
    files: list[File],
    layout: str | None,
    student: str | None,
    roster: Roster | None,
    grades: Grades,
) -> tuple[str, list[Submission]]:
    """The layout, and what each student sent."""
    if student is not None and layout is not None:
        raise ValueError(
            "--student says that all is one student's, so there is no layout. "
            "Leave out one of the two."
        )
    if student is not None:
        layout = "one student"
        submissions = [Submission(student, files)]
    else:
        has_answers = partial(_has_answers, grades.points)
        names = roster.spellings if roster else set()
        layout, submissions = layouts.students(files, layout, has_answers, names, grades.remarks)
    if not submissions:
        raise ValueError(
            f"{path} holds no submission. "
            "Give notebooks, a folder for each student, or a zip of those."
        )

    is_one_notebook = path.is_file() and [file.parts for file in files] == [(path.name,)]
    if is_one_notebook:  # it may import the Python files that lie beside it
        submissions[0].shared = [File.at(helper) for helper in path.parent.glob("*.py")]
    return layout, submissions


def _has_answers(exercises: Iterable[str], file: File) -> bool:
    """Whether a notebook defines any of these exercises."""
    try:
        cells = read_cells(file.read(), file.name)
    except ValueError:
        return True  # it may be a student's own, damaged
    names = "|".join(map(re.escape, exercises))
    definition = re.compile(rf"(def|class) +({names})\b|({names}) *=")
    return any(definition.search(cell.text) for cell in cells if cell.kind == "code")
