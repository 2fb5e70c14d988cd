"""Grading a class, and every chapter for one learner."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from rlbook._utils.checks import whole_number
from rlbook.course import book
from rlbook.course.cells import Cell, read_cells
from rlbook.course.exercise import all_exercises, chapter_name
from rlbook.course.rerun.supervisor import Supervisor
from rlbook.course.rerun.task import Limits, Message, Task, helpers_in
from rlbook_tools.grader import analysis, gradebook, late, layouts, output, reports
from rlbook_tools.grader.grades import Grades, Result
from rlbook_tools.grader.roster import Matching, read_roster
from rlbook_tools.grader.sent import File, TooLarge, files_at
from rlbook_tools.grader.submissions import Submission, helpers_of, notebooks_for, place, stems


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
    """Mark every submission at `path`, and write the reports into `out`. The options are those of `rlbook grade`."""
    chapters = list(
        dict.fromkeys(map(chapter_name, [chapters] if isinstance(chapters, str) else chapters))
    )
    private = [file.resolve(strict=True) for file in private]
    if not private:  # private exercises may have a chapter of their own
        book.sources(chapters)
    roster = None if people is None else read_roster(people, encoding)
    gradebook.require_usable(roster, column)
    if out.resolve() == path.resolve():
        raise ValueError(
            f"--out is the folder of submissions itself. Give another, such as {out / 'marks'}."
        )
    with ExitStack() as stack:
        remarks: list[str] = []
        files = files_at(path, stack, [out, *private, *filter(None, [people])], remarks)
        supervisor = Supervisor(
            stack.enter_context(output.held(out)),
            jobs if jobs is None else whole_number("jobs", jobs),
        )
        stack.callback(supervisor.close)
        earlier = output.read(out) if add else None
        grades = Grades(
            ", ".join(chapters), 0, limits or Limits(), {}, [], remarks, show_cases=show_cases
        )
        grades.seed = whole_number(
            "seed", (earlier.grades.seed if earlier else 0) if seed is None else seed, least=0
        )
        grades.roster = people.name if people else None
        grades.column = earlier.grades.column if earlier and column is None else column
        model = Task(
            "",
            seed=grades.seed,
            private=list(map(str, private)),
            show_cases=show_cases,
            limits=grades.limits,
        )
        tasks = [replace(model, chapter=chapter) for chapter in chapters]
        _list_exercises(grades, tasks, supervisor)
        names = {name for person in roster.people for name in person.names} if roster else set()
        grades.layout, sent = _students(path, files, layout, student, names, grades)
        grades.students = len(sent)
        if earlier:
            sent = late.still_to_mark(earlier, grades, sent, is_named=student is not None)
        grades.results += _marked(sent, tasks, grades.points, supervisor)
        grades.results.sort(key=lambda x: (x.student.casefold(), x.student))
        book_file = None
        if roster:
            matching = Matching(roster, grades.results)
            grades.results += late.absent(matching, earlier)
            remarks += matching.remarks()
            book_file = gradebook.table(grades, matching, remarks)
        moved = reports.write(grades, out, book_file, earlier)
    if book_file:
        remarks.append(f"{out / book_file[0]} is for the gradebook's importer.")
    if moved:
        remarks.append(
            f"The earlier grading is whole in {moved}."
            + " To add late work to one, give --add." * (not add)
        )
    return grades


def progress(folder: Path) -> dict[str, Result]:
    """By notebook, the marks of each chapter and transfer problem that `folder` has, on the cases of `rl.check`."""
    if not folder.is_dir():
        raise ValueError(
            f"There is no folder {folder.absolute()}. Give the one with your notebooks."
        )
    paths = {
        stem: sorted(folder.glob(f"{stem[:2]}_*.ipynb")) for stem in stems() if stem[:2] != "00"
    }
    results = {stem: Result(stem) for stem in paths if paths[stem]}
    if not results:
        raise ValueError(
            f"{folder.absolute()} holds no chapter. Give the folder that `rlbook start` wrote."
        )
    helpers = helpers_in(folder)
    tasks = []
    for stem, result in results.items():
        files = [File.at(path) for path in paths[stem]]
        tasks += [
            (stem, Task(stem[:2], helpers=helpers).reading(cells))
            for _, cells in _readable(files, result, [])
        ]
    messages: dict[str, list[Message]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, closing(Supervisor(Path(scratch))) as supervisor:
        for stem, news in tqdm(
            supervisor.run(tasks), total=len(tasks), unit="notebook", leave=False, disable=None
        ):
            messages[stem] += news
    for stem, news in messages.items():
        results[stem].take(
            news, {x.name: x.points for x in all_exercises().values() if x.chapter == stem[:2]}
        )
    return results


def _list_exercises(grades: Grades, tasks: list[Task], supervisor: Supervisor) -> None:
    private: dict[str, str] = {}
    for task in tasks:
        ((_, messages),) = supervisor.run([(None, task)])
        listed = messages[0]
        if "points" not in listed:
            raise ValueError(
                f"The exercises cannot be used. Fix them, and grade again.\n{listed.get('broken', listed)}"
            )
        private |= listed["private"]
        # The tour's one exercise is a demonstration, which comes with its answer.
        points = {
            name: x
            for name, x in listed["points"].items()
            if task.chapter != "00" or name in private
        }
        if not points:
            raise ValueError(
                f"The chapter {task.chapter!r} has no exercise to mark. Check --chapter and --private."
            )
        grades.points |= points
    grades.is_secret = grades.seed != 0 or not private.keys().isdisjoint(grades.points)
    for name in sorted(private.keys() - grades.points.keys()):
        grades.remarks.append(
            f"The private checks of {name} belong to the chapter {private[name]}, which is not marked."
        )


def _students(
    path: Path,
    files: list[File],
    layout: str | None,
    student: str | None,
    names: set[str],
    grades: Grades,
) -> tuple[str, list[Submission]]:
    if student is not None and layout is not None:
        raise ValueError(
            "--student says that all is one student's, so there is no layout. Leave out one of the two."
        )
    if student is not None:
        layout, sent = "one student", [Submission(student, files)]
    else:
        layout, sent = layouts.students(
            files, layout, partial(_has_answers, grades.points), names, grades.remarks
        )
    if not sent:
        raise ValueError(
            f"{path} holds no submission. Give notebooks, a folder for each student, or a zip of those."
        )
    if path.is_file() and len(files) == 1 and files[0].parts == (path.name,):
        sent[0].shared = [File.at(x) for x in path.parent.glob("*.py")]
    return layout, sent


def _has_answers(exercises: Iterable[str], file: File) -> bool:
    try:
        cells = read_cells(file.read(), file.name)
    except ValueError:
        return True  # it may be a student's own, damaged
    names = "|".join(map(re.escape, exercises))
    return any(
        re.search(rf"(def|class) +({names})\b|({names}) *=", x.text)
        for x in cells
        if x.kind == "code"
    )


def _marked(
    sent: list[Submission], tasks: list[Task], points: dict[str, float], supervisor: Supervisor
) -> list[Result]:
    results = [
        Result(x.student, remarks=["Canvas marks it as late."] * x.late, name=x.name, id=x.id)
        for x in sent
    ]

    def work() -> Iterator[tuple[tuple[int, int], Task]]:
        for index, submission in enumerate(tqdm(sent, unit="student", leave=False, disable=None)):
            for number, task in enumerate(_tasks(submission, tasks, results[index])):
                yield (index, number), task

    messages: dict[int, list[Message]] = defaultdict(list)
    for (index, _), news in sorted(
        supervisor.run(work()), key=lambda ended: ended[0]
    ):  # not in the order of the race
        messages[index] += news
    for index, news in messages.items():
        results[index].take(news, points)
    return results


def _tasks(submission: Submission, models: list[Task], result: Result) -> list[Task]:
    """One for each notebook that can be read, and each chapter. If there is none, `result` says why."""
    errors: list[ValueError] = []
    files = submission.opened(errors)
    result.files, result.digest = [file.path for file in files[:1000]], submission.digest()
    try:
        chosen = [notebooks_for(model.chapter, files) for model in models]
    except TooLarge as error:
        chosen, errors = [[] for _ in models], [error, *errors]
    readable = dict(
        _readable(list(dict.fromkeys(file for own in chosen for file in own)), result, errors)
    )
    if not readable and not errors:
        came = _some(result.files) or "nothing"
        result.remarks.append(
            f"What came is {came}. Send the notebook itself, whose name ends in .ipynb."
        )
    if readable and (others := [file.path for file in files if not file.is_notebook]):
        result.remarks.append(f"Beside it came {_some(others)}.")
    helpers = helpers_of([*submission.shared, *files]) if readable else {}
    tasks, analyses = [], []
    for model, own in zip(models, chosen, strict=True):
        own, given = [file for file in own if file in readable], book.cells_of(model.chapter)
        if len(own) > 1:
            result.remarks.append(
                f"The marks are the best of {len(own)} notebooks: {', '.join(x.path for x in own)}."
            )
        texts = list(filter(None, (analysis.written(readable[file], given) for file in own)))
        if (
            own
            and not texts
            and any(analysis.is_asked(cells) for cells in [given, *map(readable.__getitem__, own)])
        ):
            result.remarks.append("It has no written analysis.")
        analyses += texts
        tasks += [
            replace(model, helpers=helpers, folder=place(x.parts[:-1])).reading(readable[x])
            for x in own
        ]
    result.analysis = "\n\n".join(dict.fromkeys(analyses))
    return tasks


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)


def _readable(
    files: list[File], result: Result, errors: list[ValueError]
) -> list[tuple[File, list[Cell]]]:
    """Each notebook with its cells. `result` is told of the others, and of the `errors` so far."""
    found = []
    for file in files:
        try:
            found.append((file, read_cells(file.read(), file.name)))
        except ValueError as error:
            errors.append(error)
    result.remarks += map(str, errors)
    if not found:
        result.status = (
            "no notebook"
            if not errors
            else "too large"
            if isinstance(errors[0], TooLarge)
            else "corrupt"
        )
    return found
