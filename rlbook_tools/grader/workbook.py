"""Marking every chapter in one learner's folder."""

import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from rlbook.course.exercise import all_exercises
from rlbook.course.projects.receipts import receipts_in
from rlbook.course.rerun.supervisor import Supervisor
from rlbook.course.rerun.task import Message, Task, helpers_in
from rlbook_tools.grader.files import File
from rlbook_tools.grader.grades import TOUR, Result
from rlbook_tools.grader.submissions import stems
from rlbook_tools.grader.tasks import read_notebooks


def progress(folder: Path) -> dict[str, Result]:
    """The marks of each notebook of the book in `folder`, on the cases of `rl.check`.

    They are by name, such as "04_advantages". A project is not trained again: it has the result of
    its saved check, if its code is still the same.
    """
    notebooks = _notebooks_in(folder)
    results = {stem: Result(stem) for stem in notebooks}
    helpers = helpers_in(folder)
    tasks = []
    for stem, files in notebooks.items():
        for file, cells in read_notebooks(files, results[stem], errors=[]).items():
            task = Task(stem[:2], helpers=helpers, receipts=receipts_in(file.read()))
            tasks.append((stem, task.reading(cells)))

    messages: dict[str, list[Message]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, closing(Supervisor(Path(scratch))) as supervisor:
        ended = supervisor.run(tasks)
        for stem, news in tqdm(ended, total=len(tasks), unit="notebook", leave=False, disable=None):
            messages[stem] += news

    for stem, news in messages.items():
        results[stem].take(news, _points_of(chapter=stem[:2]))
    return results


def _notebooks_in(folder: Path) -> dict[str, list[File]]:
    """A chapter has several once it was updated, or copied."""
    if not folder.is_dir():
        raise ValueError(
            f"There is no folder {folder.absolute()}. Give the one with your notebooks."
        )
    notebooks = {}
    for stem in stems():
        chapter = stem[:2]
        paths = sorted(folder.glob(f"{chapter}_*.ipynb"))
        if paths and chapter != TOUR:
            notebooks[stem] = [File.at(path) for path in paths]
    if not notebooks:
        raise ValueError(
            f"{folder.absolute()} holds no chapter. Give the folder that `rlbook start` wrote."
        )
    return notebooks


def _points_of(chapter: str) -> dict[str, float]:
    exercises = all_exercises().values()
    return {exercise.name: exercise.points for exercise in exercises if exercise.chapter == chapter}
