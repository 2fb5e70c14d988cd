"""From submissions to tasks for the workers, and from the workers' messages to results."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tqdm import tqdm

from rlbook.course import book
from rlbook.course.cells import Cell, read_cells
from rlbook.course.rerun.supervisor import Supervisor
from rlbook.course.rerun.task import Message, Task
from rlbook_tools.grader import analysis
from rlbook_tools.grader.files import File, TooLarge
from rlbook_tools.grader.grades import Result
from rlbook_tools.grader.submissions import Submission, helpers_of, notebooks_for, scratch_path

MOST_RECORDED = 1000  # of a student's file names, in grading.json
MOST_NAMED = 10  # of them, in a remark


def mark_all(
    submissions: list[Submission],
    chapter_tasks: list[Task],
    points: dict[str, float],
    supervisor: Supervisor,
) -> list[Result]:
    """A result for each submission. `chapter_tasks` has each chapter's task, with no notebook."""
    results = [_new_result(submission) for submission in submissions]

    # A generator, so that only the notebooks being marked are in memory.
    def numbered_tasks() -> Iterator[tuple[tuple[int, int], Task]]:
        with_bar = tqdm(submissions, unit="student", leave=False, disable=None)
        for student, submission in enumerate(with_bar):
            for number, task in enumerate(_tasks(submission, chapter_tasks, results[student])):
                yield (student, number), task

    ended = dict(supervisor.run(numbered_tasks()))
    messages: dict[int, list[Message]] = defaultdict(list)
    for student, number in sorted(ended):  # feedback must not depend on which task ended first
        messages[student] += ended[student, number]
    for student, news in messages.items():
        results[student].take(news, points)
    return results


def read_notebooks(
    files: Iterable[File], result: Result, errors: list[ValueError]
) -> dict[File, list[Cell]]:
    """The cells of each notebook that can be read.

    `result` gets a remark on each of the others and on the `errors` so far, which they join. If no
    notebook can be read, its status says why.
    """
    readable = {}
    for file in files:
        try:
            readable[file] = read_cells(file.read(), file.name)
        except ValueError as error:
            errors.append(error)
    result.remarks += map(str, errors)
    if not readable:
        result.status = _why_unread(errors)
    return readable


def _why_unread(errors: list[ValueError]) -> str:
    if not errors:
        return "no notebook"
    return "too large" if isinstance(errors[0], TooLarge) else "corrupt"


def _new_result(submission: Submission) -> Result:
    result = Result(submission.student, name=submission.name, id=submission.id)
    if submission.late:
        result.remarks.append("Canvas marks it as late.")
    return result


def _tasks(submission: Submission, chapter_tasks: list[Task], result: Result) -> list[Task]:
    """One for each chapter and each of its readable notebooks. `result` is told what was found."""
    errors: list[ValueError] = []
    files = submission.opened(errors)
    result.files = [file.path for file in files[:MOST_RECORDED]]
    result.digest = submission.digest()

    try:
        by_chapter = {task.chapter: notebooks_for(task.chapter, files) for task in chapter_tasks}
    except TooLarge as error:
        by_chapter = {}
        errors.insert(0, error)  # the first error gives the status
    wanted = dict.fromkeys(file for notebooks in by_chapter.values() for file in notebooks)
    readable = read_notebooks(wanted, result, errors)
    if not readable:
        if not errors:
            came = _some(result.files) or "nothing"
            result.remarks.append(
                f"What came is {came}. Send the notebook itself, whose name ends in .ipynb."
            )
        return []

    if others := [file.path for file in files if not file.is_notebook]:
        result.remarks.append(f"Beside it came {_some(others)}.")
    helpers = helpers_of([*submission.shared, *files])

    tasks = []
    analyses = []
    for task in chapter_tasks:
        notebooks = {file: readable[file] for file in by_chapter[task.chapter] if file in readable}
        if len(notebooks) > 1:
            paths = ", ".join(file.path for file in notebooks)
            result.remarks.append(f"The marks are the best of {len(notebooks)} notebooks: {paths}.")
        analyses += _analyses(task.chapter, list(notebooks.values()), result)
        for file, cells in notebooks.items():
            placed = replace(task, helpers=helpers, folder=scratch_path(file.folders))
            tasks.append(placed.reading(cells))
    result.analysis = "\n\n".join(dict.fromkeys(analyses))
    return tasks


def _analyses(chapter: str, notebooks: list[list[Cell]], result: Result) -> list[str]:
    """The written analyses in a chapter's notebooks. `result` is told if one is due and missing."""
    given = book.cells_of(chapter)
    texts = [analysis.written(cells, given) for cells in notebooks]
    is_asked = any(analysis.is_asked(cells) for cells in [given, *notebooks])
    if notebooks and is_asked and not any(texts):
        result.remarks.append("It has no written analysis.")
    return [text for text in texts if text]


def _some(names: list[str]) -> str:
    listed = ", ".join(names[:MOST_NAMED])
    more = len(names) - MOST_NAMED
    return f"{listed} and {more} more" if more > 0 else listed
