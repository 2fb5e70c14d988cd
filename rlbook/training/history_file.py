"""One file that holds a run's history for all its periodic checkpoints, so that none has to write it again.

It is rows of three float64 numbers: the metric's place in the history, the step and the value. A checkpoint says how
many points of each metric are its own, and has their checksum.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from rlbook._utils.files import write_atomically
from rlbook.history import History, Series

NAME = "history.bin"
NUMBER = np.dtype("<f8")


class HistoryFile:
    """Keeps `folder`/history.bin equal to a history that only grows."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self._written: History | None = None
        self._counts: dict[str, int] = {}
        self._digests: dict[str, Any] = {}

    def extend(self, history: History) -> dict[str, list[Any]]:
        """Write what is new. Returns, for a checkpoint to note, each metric's number of points and their checksum."""
        is_new = history is not self._written or not self.path.exists()
        if is_new:
            self._counts, self._digests = {}, {}
        self._written = None  # after a write that fails part of the way, the next starts over
        rows = []
        for place, name in enumerate(history):
            series = history.since(name, self._counts.get(name, 0))
            points = np.stack([series.steps, series.values], 1, dtype=NUMBER)
            self._counts[name] = history.count(name)
            self._digests.setdefault(name, hashlib.sha256()).update(points.tobytes())
            rows.append(np.insert(points, 0, place, axis=1).tobytes())
        if is_new:
            write_atomically(self.path, b"".join(rows))
        else:
            with self.path.open("ab") as file:
                file.writelines(rows)
                file.flush()
                os.fsync(file.fileno())
        self._written = history
        return {name: [self._counts[name], self._digests[name].hexdigest()] for name in history}


def read(folder: Path, noted: dict[str, list[Any]]) -> History | None:
    """The history that a checkpoint has noted, or None if the folder's file does not hold it."""
    if not (folder / NAME).is_file():
        return None
    numbers = np.fromfile(folder / NAME, NUMBER)
    rows = numbers[: len(numbers) // 3 * 3].reshape(
        -1, 3
    )  # a crash may have cut the last row short
    history = History()
    for place, (name, (count, checksum)) in enumerate(noted.items()):
        points = rows[rows[:, 0] == place, 1:][:count]
        if hashlib.sha256(points.tobytes()).hexdigest() != checksum:
            return None
        history.extend(name, Series(*points.T))
    return history
