"""Fetching a learner's answer from an earlier chapter's saved notebook."""

import atexit
import functools
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlbook.course.cells import read_cells
from rlbook.course.checker import examine
from rlbook.course.exercise import Exercise
from rlbook.course.rerun import parcels
from rlbook.course.rerun.marks import ranked
from rlbook.course.rerun.supervisor import Supervisor
from rlbook.course.rerun.task import Task, helpers_in


def fetch(exercise: Exercise, path: Path, recall: Callable[[str, Path], Any]) -> Any:
    """The answer, if it passes or is borrowed. Otherwise a ValueError says why not."""
    name = exercise.name
    try:
        cells = read_cells(path.read_bytes(), path.name)
    except OSError as error:
        raise ValueError(f"{path.name} cannot be read ({error}).") from None
    task = Task(exercise.chapter, helpers=helpers_in(path.parent), recall=name).reading(cells)
    ((_, messages),) = _supervisor().run([(name, task)])
    if broken := next((x["broken"] for x in messages if "broken" in x), None):
        raise ValueError(f"{path.name} could not be run.\n{broken}")
    if not (tries := ranked(messages, name)):
        raise ValueError(f"{path.name} does not define it.")
    best = next((x for x in tries if "parcel" in x and x["status"] == "passed"), None)
    best = best or next((x for x in tries if "parcel" in x), tries[0])
    if best["status"] == "blank":
        raise ValueError(f"The {name} in {path.name} is still blank.")
    if "parcel" not in best:
        raise ValueError(f"The {name} in {path.name} fails its check.\n\n{best['message']}")
    try:
        answer = parcels.unpack(best, lambda inner, folder: recall(inner, path.parent / folder))
    except (AttributeError, ImportError, TypeError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"The {name} in {path.name} passes, but cannot be carried into this notebook: {error}"
        ) from None
    if (verdict := examine(exercise, answer)).status == "wrong":
        raise ValueError(
            f"The {name} in {path.name} passes there, but not here.\n\n{verdict.message}"
        )
    return answer


@functools.cache
def _supervisor() -> Supervisor:
    """One for all calls, since a chapter may recall several answers. A kernel has threads, so it must not fork."""
    supervisor = Supervisor(Path(tempfile.gettempdir()), jobs=1, fork=False)
    atexit.register(supervisor.close)
    return supervisor
