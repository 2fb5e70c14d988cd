"""Watchers for `rl.train` that write an agent's history as it grows."""

import csv
import io
import itertools
import os
import shutil
import time
from pathlib import Path

import numpy as np

from rlbook._utils.checks import whole_number
from rlbook._utils.files import write_atomically
from rlbook._utils.tables import as_text
from rlbook.agents.base.agent import Agent
from rlbook.history import History, Series
from rlbook.logs import parsers
from rlbook.logs.tables import Kind, cell_at, open_table

HEADER = ("step", "metric", "value", "time")
VERSION_ROW = (0, parsers.VERSION_KEY, parsers.VERSION, 0)


class Log:
    """Hands each new point of the history to `write`, once."""

    def __init__(self) -> None:
        self.history: History | None = None  # the one for which the log is open
        self.counts: dict[str, int] = {}  # how many points of each series are written

    def open(self, agent: Agent) -> dict[str, int]:
        """Get ready for this agent, and return how many points of each series need no writing."""
        return _counts(agent.history)

    def write(self, agent: Agent, new: dict[str, Series]) -> None:
        raise NotImplementedError

    def start(self, agent: Agent) -> None:
        """Get ready for this agent. `rl.train` calls it first."""
        self._ensure_open(agent)

    def __call__(self, agent: Agent) -> None:
        self.flush(agent)

    def finish(self, agent: Agent) -> None:
        """Write what is left. `rl.train` calls it at the end."""
        self.flush(agent)

    def flush(self, agent: Agent) -> None:
        self._ensure_open(agent)
        history = agent.history
        new = {}
        for name in history:
            written = self.counts.get(name, 0)
            if history.count(name) > written:
                new[name] = history.since(name, written)
        if not new:
            return

        self.history = None  # if the write fails part of the way, `open` finds the place again
        self.write(agent, new)
        self.counts = _counts(history)
        self.history = history

    def _ensure_open(self, agent: Agent) -> None:
        if agent.history is not self.history:
            self.counts = self.open(agent)
            self.history = agent.history


class Stdout(Log):
    """Prints a line every `every` steps, with the mean of each metric since the last line.

    If no `metrics` are named, it shows the usual ones.
    """

    USUAL = (
        "episode_return",
        "evaluation_return",
        "entropy",
        "kl",
        "explained_variance",
        "q",
        "value_loss",
    )

    def __init__(self, *metrics: str, every: int = 10_000) -> None:
        super().__init__()
        self.metrics = metrics or self.USUAL
        self.every = whole_number("every", every)

    def open(self, agent: Agent) -> dict[str, int]:
        self._start_interval(agent)
        return super().open(agent)

    def __call__(self, agent: Agent) -> None:
        self.start(agent)
        if agent.steps // self.every > self._steps // self.every:
            self.flush(agent)

    def write(self, agent: Agent, new: dict[str, Series]) -> None:
        seconds = max(time.monotonic() - self._time, 1e-9)  # a coarse clock may not have moved
        speed = (agent.steps - self._steps) / seconds
        parts = [f"step {agent.steps:>9,}"]
        parts += [f"{name} {new[name].values.mean():.4g}" for name in self.metrics if name in new]
        if speed:
            parts.append(f"{speed:,.0f} steps/s")
        print("  |  ".join(parts), flush=True)
        self._start_interval(agent)

    def _start_interval(self, agent: Agent) -> None:
        self._steps = agent.steps
        self._time = time.monotonic()


class CSV(Log):
    """Keeps `folder`/log.csv equal to the agent's history: a row of step, metric, value and time.

    A log that is there already is continued. If it has rows that the history lacks, as after a
    restart from a checkpoint, the whole file is first copied to log.csv.1, log.csv.2 and so on, and
    those rows are taken out.
    """

    def __init__(self, folder: str | os.PathLike) -> None:
        super().__init__()
        self.path = Path(folder).expanduser() / "log.csv"

    def start(self, agent: Agent) -> None:
        if not self.path.exists():
            self.history = None  # if it was deleted since the last call, all is written again
        super().start(agent)

    def open(self, agent: Agent) -> dict[str, int]:
        # The file is always written anew, since a spreadsheet may have saved it in its own way.
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([HEADER, VERSION_ROW])
        counts = {}
        if self.path.exists() and self.path.stat().st_size:
            counts = self._carry_over(agent.history, text)
        write_atomically(self.path, text.getvalue().encode())
        return counts

    def write(self, agent: Agent, new: dict[str, Series]) -> None:
        now = round(time.time(), 1)
        rows = []
        for name, series in new.items():
            cell = as_text(name)
            for step, value in zip(series.steps.tolist(), series.values.tolist(), strict=True):
                rows.append((step, cell, value, now))
        rows.sort(key=lambda row: row[0])
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)

    def _carry_over(self, history: History, text: io.StringIO) -> dict[str, int]:
        """Add to `text` the file's rows that the history has too, and count them by metric."""
        kind, table = open_table(self.path)
        if kind is not Kind.OWN:
            raise ValueError(f"{self.path} is another program's log. Give another folder.")
        clock = table.keys.index("time") if "time" in table.keys else None
        writer = csv.writer(text, lineterminator="\n")
        known = dict(history)
        counts: dict[str, int] = {}
        is_stale = False
        for row in parsers.own_rows(table):
            index = counts.get(row.metric, 0)
            if not has_point(known.get(row.metric), index, row.step, row.value):
                is_stale = True
                continue
            written_at = None if clock is None else table.number(cell_at(row.cells, clock))
            writer.writerow([row.step, as_text(row.metric), row.value, written_at or 0])
            counts[row.metric] = index + 1
        if is_stale:
            self._back_up()
        return counts

    def _back_up(self) -> None:
        names = (self.path.with_name(f"log.csv.{number}") for number in itertools.count(1))
        shutil.copyfile(self.path, next(path for path in names if not path.exists()))


def has_point(
    series: Series | None, index: int, step: int, value: float, precision: type = np.float64
) -> bool:
    """Whether the series' point `index` is this one, which a log has stored with that precision."""
    if series is None or index >= len(series) or series.steps[index] != step:
        return False
    stored = float(precision(series.values[index]))
    return repr(stored) == repr(value)  # as text, NaN equals NaN


def _counts(history: History) -> dict[str, int]:
    return {name: history.count(name) for name in history}
