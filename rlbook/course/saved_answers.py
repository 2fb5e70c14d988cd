"""Fetching a learner's answer from an earlier chapter's saved notebook."""

import atexit
import functools
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path

from rlbook.course.cells import read_cells
from rlbook.course.checker import examine
from rlbook.course.conversion import converted
from rlbook.course.exercise import Answer, Exercise
from rlbook.course.rerun import parcels
from rlbook.course.rerun.marks import ranked
from rlbook.course.rerun.supervisor import Supervisor
from rlbook.course.rerun.task import Message, Task, helpers_in


def fetch(exercise: Exercise, path: Path, recall: Callable[[str, Path], Answer]) -> Answer:
    """The answer in the notebook at `path`, if it passes or is borrowed.

    Otherwise a ValueError says why not. `recall(name, folder)` fetches any answer that the
    notebook had itself recalled.
    """
    tries = _tries(exercise, path)
    if not tries:
        raise ValueError(f"{path.name} does not define it.")

    the_answer = f"The {exercise.name} in {path.name}"
    best = _best(tries)
    if best["status"] == "blank":
        raise ValueError(f"{the_answer} is still blank.")
    if "parcel" not in best:
        raise ValueError(f"{the_answer} fails its check.\n\n{best['message']}")

    try:
        answer = parcels.unpack(best, lambda name, folder: recall(name, path.parent / folder))
    except (AttributeError, ImportError, TypeError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"{the_answer} passes, but cannot be carried into this notebook: {error}"
        ) from None

    verdict = examine(exercise, answer)
    if verdict.status == "wrong":
        raise ValueError(f"{the_answer} passes there, but not here.\n\n{verdict.message}")
    return converted(answer) if verdict.converts else answer


def _tries(exercise: Exercise, path: Path) -> list[Message]:
    """Run the notebook, and return its tries at the exercise, best first."""
    try:
        cells = read_cells(path.read_bytes(), path.name)
    except OSError as error:
        raise ValueError(f"{path.name} cannot be read ({error}).") from None

    task = Task(exercise.chapter, helpers=helpers_in(path.parent), recall=exercise.name)
    ((_, messages),) = _supervisor().run([(exercise.name, task.reading(cells))])
    for message in messages:
        if "broken" in message:
            raise ValueError(f"{path.name} could not be run.\n{message['broken']}")
    return ranked(messages, exercise.name)


def _best(tries: list[Message]) -> Message:
    """The learner's own right answer, or else a borrowed one, or else the best failure."""
    usable = [each for each in tries if "parcel" in each]
    own = [each for each in usable if each["status"] == "passed"]
    return (own or usable or tries)[0]


@functools.cache
def _supervisor() -> Supervisor:
    """One for all calls, since a chapter may recall several answers."""
    # A kernel has threads, so it must not fork.
    supervisor = Supervisor(Path(tempfile.gettempdir()), jobs=1, fork=False)
    atexit.register(supervisor.close)
    return supervisor
