"""One file with a run's history, so that its periodic checkpoints need not each write it again.

The file is rows of three float64 numbers: the metric's place in the history, the step and the
value. A checkpoint notes how many points of each metric are its own, and their checksum.
"""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from rlbook._utils.files import write_atomically
from rlbook.history import History, Series

NAME = "history.bin"
NUMBER = np.dtype("<f8")
COLUMNS = 3


class Share(NamedTuple):
    """A checkpoint's share of one metric: the first `points` in the file. In JSON it is a list."""

    points: int
    checksum: str


class RunningHash(Protocol):
    """What `hashlib.sha256()` returns, which has no public type."""

    def update(self, data: bytes, /) -> None: ...
    def hexdigest(self) -> str: ...


class HistoryFile:
    """Keeps `folder`/history.bin equal to a history that only grows."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self._written: History | None = None
        self._counts: dict[str, int] = {}
        self._hashes: dict[str, RunningHash] = {}

    def extend(self, history: History) -> dict[str, Share]:
        """Write what is new, and return what a checkpoint must note of each metric."""
        starts_over = history is not self._written or not self.path.exists()
        if starts_over:
            self._counts = {}
            self._hashes = {}

        self._written = None  # after a write that fails part of the way, the next starts over
        rows = self._new_rows(history)
        if starts_over:
            write_atomically(self.path, rows)
        else:
            self._append(rows)
        self._written = history
        return {name: Share(self._counts[name], self._hashes[name].hexdigest()) for name in history}

    def _new_rows(self, history: History) -> bytes:
        """The points that are not yet in the file. They are counted and hashed as written."""
        blocks = []
        for place, name in enumerate(history):
            series = history.since(name, self._counts.get(name, 0))
            points = np.stack([series.steps, series.values], 1, dtype=NUMBER)
            self._counts[name] = history.count(name)
            self._hashes.setdefault(name, hashlib.sha256()).update(points.tobytes())
            blocks.append(np.insert(points, 0, place, axis=1).tobytes())
        return b"".join(blocks)

    def _append(self, rows: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(rows)
            file.flush()
            os.fsync(file.fileno())


def read(folder: Path, shares: dict[str, Share]) -> History | None:
    """The history that a checkpoint has noted, or None if the folder's file does not hold it."""
    path = folder / NAME
    if not path.is_file():
        return None
    numbers = np.fromfile(path, NUMBER)
    whole_rows = len(numbers) // COLUMNS  # a crash may have cut the last row short
    rows = numbers[: whole_rows * COLUMNS].reshape(-1, COLUMNS)

    history = History()
    for place, (name, (count, checksum)) in enumerate(shares.items()):
        of_metric = rows[rows[:, 0] == place]
        points = of_metric[:count, 1:]
        if hashlib.sha256(points.tobytes()).hexdigest() != checksum:
            return None
        history.extend(name, Series(*points.T))
    return history
