"""Running tasks side by side, each in a worker process and a scratch folder, under limits."""

import importlib
import itertools
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from rlbook.course.exercise import all_exercises
from rlbook.course.rerun.job import Job
from rlbook.course.rerun.process import Pool
from rlbook.course.rerun.task import Message, Task

Key = TypeVar("Key")

# A fork has torch loaded already, which saves seconds. On other systems it is unsafe.
FORK = sys.platform == "linux"
POLL_EVERY = 0.02  # seconds


class Supervisor:
    """Runs up to `jobs` tasks at once, by default one for each core.

    It makes scratch folders in `parent`. Its tasks must all have the same private files.
    """

    def __init__(self, parent: Path, jobs: int | None = None, fork: bool | None = None) -> None:
        self.parent = parent
        self.jobs = jobs or cores()
        self.pool = Pool(FORK if fork is None else fork)
        if self.pool.fork:  # load these once, and not in each fork
            all_exercises()
            importlib.import_module("rlbook.plots")
            importlib.import_module("rlbook.widgets")

    def run(self, tasks: Iterable[tuple[Key, Task]]) -> Iterator[tuple[Key, list[Message]]]:
        """Each task's key and messages, as it ends."""
        waiting = iter(tasks)
        running: dict[Job, Key] = {}
        try:
            while True:
                for key, task in itertools.islice(waiting, self.jobs - len(running)):
                    running[Job(task, self.parent, self.pool)] = key
                if not running:
                    return
                time.sleep(POLL_EVERY)
                ended = [job for job in running if job.poll()]
                for job in ended:
                    yield running.pop(job), job.messages
        finally:
            for job in running:
                job.close()

    def close(self) -> None:
        """Stop the workers that are waiting for another task."""
        self.pool.close()


def cores() -> int:
    """How many this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
