"""The points of a log, gathered while it is read."""

from array import array

import numpy as np

from rlbook.history import Series

Found = dict[str, Series]
"""What a log holds, by metric."""


class Points:
    """One metric's points so far, at 16 bytes each, since a log may have millions."""

    def __init__(self) -> None:
        self._numbers = array("d")  # steps and values take turns

    def __len__(self) -> int:
        return len(self._numbers) // 2

    def add(self, step: float, value: float) -> None:
        self._numbers.fromlist([step, value])

    def rewind(self, step: int) -> None:
        """Drop the last points, as far back as they lie at `step` or beyond."""
        while self._numbers and self._numbers[-2] >= step:
            del self._numbers[-2:]

    def series(self) -> Series:
        """In the order of their steps."""
        steps, values = np.frombuffer(self._numbers).reshape(-1, 2).T
        order = np.argsort(steps, kind="stable")
        return Series(steps[order].astype(np.int64), values[order])


def to_series(points: dict[str, Points]) -> Found:
    """It empties `points` as it goes, so that a long log is never held twice."""
    return {name: points.pop(name).series() for name in list(points)}
