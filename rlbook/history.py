"""What happened in a run: named series of numbers against env steps."""

import math
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from rlbook._utils.checks import suggest, whole_number

Metrics = Mapping[str, Tensor | float]
"""What an update returns: one number for each name."""

INFO = "info/"  # before the key of a number from an episode's last info


@dataclass(frozen=True, eq=False)
class Series:
    """One metric: `values[i]` was recorded after `steps[i]` transitions."""

    steps: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.steps)

    def recent(self, count: int = 20) -> float:
        """The mean of the last `count` values; NaN if there are none."""
        if not len(self):
            return math.nan
        return float(self.values[-whole_number("count", count) :].mean())

    def smoothed(self, steps: int) -> "Series":
        """Each value replaced by the mean of those recorded in the `steps` env steps up to it."""
        window = whole_number("steps", steps)
        start = np.searchsorted(self.steps, self.steps - window, side="right")
        end = np.searchsorted(self.steps, self.steps, side="right")

        def window_sums(x: np.ndarray) -> np.ndarray:
            total = np.concatenate([[0.0], np.cumsum(x)])
            return total[end] - total[start]

        # In a running total, one NaN would spoil every later mean, and not only those near it.
        is_finite = np.isfinite(self.values)
        means = window_sums(np.where(is_finite, self.values, 0)) / (end - start)
        return Series(self.steps, np.where(window_sums(~is_finite), np.nan, means))

    def binned(self, ends: np.ndarray) -> "Series":
        """The mean over each stretch of steps up to `ends[i]`. The last also takes what is beyond.

        An empty stretch repeats the one before it, or is NaN before the first value.
        """
        size = len(ends)
        stretch = np.minimum(np.searchsorted(ends, self.steps), size - 1)
        count = np.bincount(stretch, minlength=size)
        total = np.bincount(stretch, self.values, minlength=size)
        means = np.where(count > 0, total / np.maximum(count, 1), np.nan)
        last_filled = np.maximum.accumulate(np.where(count > 0, np.arange(size), 0))
        return Series(ends, means[last_filled])


class History(Mapping[str, Series]):
    """Metrics by name.

    "episode_return", "episode_length" and each "info/KEY" have a point per episode, and the rest
    one per update.
    """

    def __init__(self) -> None:
        # Steps and values take turns in one array, so that an interrupt cannot part them.
        self._columns = {name: array("d") for name in ("episode_return", "episode_length")}

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        """Add one point to each of these series."""
        for name, value in metrics.items():
            if name not in self._columns:
                self._columns[name] = array("d")
            self._columns[name].fromlist([step, value])

    def record_episode(
        self, step: int, total: float, length: int, info: Mapping[str, float]
    ) -> None:
        """Add an episode. A key that it lacks, or that earlier ones lacked, gets NaN there.

        To leave those out would be worse: a "success" that is only ever given when true would
        average 1.
        """
        point = {INFO + key: value for key, value in info.items()}
        for name in point:
            if name not in self:
                steps = self["episode_return"].steps
                self.extend(name, Series(steps, np.full(len(steps), math.nan)))
        missing = {name: math.nan for name in self if name.startswith(INFO)}
        self.record(step, {"episode_return": total, "episode_length": length} | missing | point)

    def extend(self, name: str, series: Series) -> None:
        """Add many points to one series."""
        points = np.stack([series.steps, series.values], 1, dtype=float)
        self._columns.setdefault(name, array("d")).frombytes(points.ravel().view(np.uint8).data)

    def count(self, name: str) -> int:
        """How many points a series has: 0 if there is no such series."""
        return len(self._columns.get(name, ())) // 2

    def since(self, name: str, index: int) -> Series:
        """A series from its point `index` on. This costs nothing for the earlier points."""
        if name not in self._columns:
            raise KeyError(f"This history has no {name!r}. {suggest(name, self)}")
        points = np.frombuffer(self._columns[name][2 * index :])
        return Series(points[::2].astype(np.int64), points[1::2].copy())

    def __getitem__(self, name: str) -> Series:
        return self.since(name, 0)

    def __contains__(self, name: object) -> bool:
        return name in self._columns  # Mapping's own would copy the whole series

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History) and self._columns == other._columns

    def __repr__(self) -> str:
        return f"History({', '.join(self)})"
