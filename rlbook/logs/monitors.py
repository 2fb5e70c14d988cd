"""The monitor.csv files of Stable-Baselines3 and baselines: one for each copy of the env.

A row is an episode, with its return r, its length l, and the seconds t from the job's start to its
end. A resumed job appends to each file, and its clock starts again.
"""

import re
from array import array
from typing import NamedTuple

import numpy as np

from rlbook._utils.tables import Table
from rlbook.history import Series
from rlbook.logs.points import Found
from rlbook.logs.tables import whole_rows

T_START = re.compile(r"t_start\W+?(\d+(?:[.,]\d+)?(?:e\+?\d+)?)", re.IGNORECASE)
TIME, RETURN, LENGTH = range(3)  # the columns of an array of episodes


class Monitor(NamedTuple):
    """One file."""

    start: float  # when its first job began
    jobs: list[np.ndarray]  # the episodes of each, [N, 3]


def read_monitors(tables: list[Table]) -> Found:
    """The episodes of all files in the order that they ended, at the running sum of lengths."""
    monitors = []
    for table in tables:
        start = _start_time(table, is_needed=len(tables) > 1)
        monitors.append(Monitor(start, _split_into_jobs(_episodes(table))))
    episodes = _by_time(_on_one_clock(monitors))
    steps = episodes[:, LENGTH].cumsum().astype(np.int64)
    return {
        "episode_return": Series(steps, episodes[:, RETURN]),
        "episode_length": Series(steps, episodes[:, LENGTH]),
    }


def _on_one_clock(monitors: list[Monitor]) -> np.ndarray:
    """All episodes. A job begins when the one before it last wrote to a file that it continues."""
    parts = []
    previous_end = 0.0
    for job in range(max(len(monitor.jobs) for monitor in monitors)):
        end = 0.0
        for monitor in monitors:
            if job >= len(monitor.jobs):
                continue
            episodes = monitor.jobs[job].copy()
            episodes[:, TIME] += monitor.start if job == 0 else previous_end
            parts.append(episodes)
            if job + 1 < len(monitor.jobs):
                end = max(end, episodes[-1, TIME])
        previous_end = end
    return np.concatenate(parts)


def _start_time(table: Table, is_needed: bool) -> float:
    match = T_START.search(table.above)
    if match:
        return float(match[1].replace(",", "."))
    if is_needed:
        raise ValueError(
            f"{table.path} has lost its first line, with t_start, so it cannot be merged with the "
            "other monitor files. Read it alone, or put that line back."
        )
    return 0.0


def _episodes(table: Table) -> np.ndarray:
    total = table.column("r")
    length = table.column("l")
    time = table.column("t")
    numbers = array("d")
    for cells in whole_rows(table):
        if cells[0].startswith("#") and "t_start" in "".join(cells):
            continue  # a later job's first line
        if table.unfinished and not cells[time]:
            continue  # cut off just after its last comma
        numbers.append(table.require(cells, time))
        numbers.append(table.require(cells, total))
        numbers.append(table.require(cells, length, whole=True))
    return np.frombuffer(numbers).reshape(-1, 3)


def _split_into_jobs(episodes: np.ndarray) -> list[np.ndarray]:
    """A new job begins where the time goes back, unless someone has sorted the rows."""
    restarts = np.flatnonzero(np.diff(episodes[:, TIME]) < 0) + 1
    too_many_restarts = len(restarts) > max(1, len(episodes) / 3)
    if too_many_restarts and any(_is_sorted(column) for column in episodes.T):
        return [_by_time(episodes)]
    return np.split(episodes, restarts)


def _is_sorted(column: np.ndarray) -> bool:
    """In either direction. A column that never changes does not count."""
    changes = np.diff(column)
    return bool(changes.any() and ((changes >= 0).all() or (changes <= 0).all()))


def _by_time(episodes: np.ndarray) -> np.ndarray:
    return episodes[np.argsort(episodes[:, TIME], kind="stable")]
