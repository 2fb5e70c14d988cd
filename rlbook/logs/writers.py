"""Watchers for `rl.train` that write an agent's history as it grows."""

import csv
import io
import itertools
import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rlbook._utils.checks import import_extra, whole_number
from rlbook._utils.files import write_atomically
from rlbook._utils.tables import as_text
from rlbook.agents.base.agent import Agent
from rlbook.history import History, Series
from rlbook.logs import events, parsers

HEADER = ("step", "metric", "value", "time"), (0, parsers.VERSION_KEY, parsers.VERSION, 0)


class Log:
    """Hands each new point of the history to `write`, once."""

    def __init__(self) -> None:
        self.history: History | None = None
        self.counts: dict[str, int] = {}

    def open(self, agent: Agent) -> dict[str, int]:
        """Get ready for this agent, and return how many points of each series need no writing."""
        return {name: agent.history.count(name) for name in agent.history}

    def write(self, agent: Agent, new: dict[str, Series]) -> None:
        raise NotImplementedError

    def start(self, agent: Agent) -> None:
        """Get ready for this agent. `rl.train` calls it first."""
        if agent.history is not self.history:
            self.counts, self.history = self.open(agent), agent.history

    def __call__(self, agent: Agent) -> None:
        self.flush(agent)

    def finish(self, agent: Agent) -> None:
        """Write what is left. `rl.train` calls it at the end."""
        self.flush(agent)

    def flush(self, agent: Agent) -> None:
        Log.start(self, agent)
        history, counts = agent.history, self.counts
        new = {
            name: history.since(name, n)
            for name in history
            if history.count(name) > (n := counts.get(name, 0))
        }
        if new:
            self.history = (
                None  # after a write that fails part of the way, `open` finds the place again
            )
            self.write(agent, new)
            self.history, self.counts = history, {name: history.count(name) for name in history}


class Stdout(Log):
    """Prints a line every `every` steps: the mean of each metric since the last line. By default, the usual ones."""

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
        self.metrics, self.every = metrics or self.USUAL, whole_number("every", every)

    def open(self, agent: Agent) -> dict[str, int]:
        self._steps, self._time = agent.steps, time.monotonic()
        return super().open(agent)

    def __call__(self, agent: Agent) -> None:
        self.start(agent)
        if agent.steps // self.every > self._steps // self.every:
            self.flush(agent)

    def write(self, agent: Agent, new: dict[str, Series]) -> None:
        speed = (agent.steps - self._steps) / max(time.monotonic() - self._time, 1e-9)
        means = [f"{name} {new[name].values.mean():.4g}" for name in self.metrics if name in new]
        print(
            f"step {agent.steps:>9,}",
            *means,
            *[f"{speed:,.0f} steps/s"] * bool(speed),
            sep="  |  ",
            flush=True,
        )
        self._steps, self._time = agent.steps, time.monotonic()


class CSV(Log):
    """Keeps `folder`/log.csv equal to the agent's history, with a row for each point: step, metric, value and time.

    A log that is there already is continued. If it has rows that the history lacks, as after a restart from a
    checkpoint, the whole file is first copied to log.csv.1, log.csv.2 and so on, and those rows are taken out.
    """

    def __init__(self, folder: str | os.PathLike) -> None:
        super().__init__()
        self.path = Path(folder).expanduser() / "log.csv"

    def start(self, agent: Agent) -> None:
        if not self.path.exists():
            self.history = None
        super().start(agent)

    def open(self, agent: Agent) -> dict[str, int]:
        counts: dict[str, int] = {}
        text = io.StringIO()
        (writer := csv.writer(text, lineterminator="\n")).writerows(HEADER)
        if self.path.exists() and self.path.stat().st_size:
            kind, table = parsers.open_table(self.path)
            if kind != "rlbook":
                raise ValueError(f"{self.path} is another program's log. Give another folder.")
            known, stale = dict(agent.history), False
            clock = table.keys.index("time") if "time" in table.keys else len(table.keys)
            for step, name, value, cells in parsers.own_rows(table):
                series, index = known.get(name, ()), counts.get(name, 0)
                if _holds(series, index, step, value):
                    writer.writerow(
                        [
                            step,
                            as_text(name),
                            value,
                            table.number("".join(cells[clock : clock + 1])) or 0,
                        ]
                    )
                    counts[name] = index + 1
                else:
                    stale = True
            if stale:
                copies = (self.path.with_name(f"log.csv.{number}") for number in itertools.count(1))
                shutil.copyfile(self.path, next(path for path in copies if not path.exists()))
        write_atomically(self.path, text.getvalue().encode())
        return counts

    def write(self, agent: Agent, new: dict[str, Series]) -> None:
        now, cells = round(time.time(), 1), {name: as_text(name) for name in new}
        rows = ((step, cells[name], value, now) for step, name, value in _points(new))
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


class TensorBoard(Log):
    """Keeps the event files in `folder` equal to the agent's history.

    Files that are there already are continued. If they have points that the history lacks, as after a restart from a
    checkpoint, they are renamed to events.out.superseded.*, which TensorBoard does not read, and all is written anew.
    """

    def __init__(self, folder: str | os.PathLike) -> None:
        super().__init__()
        import_extra("tensorboard", "tensorboard")
        self.folder = Path(folder).expanduser()
        self._writer: events.Writer | None = None
        self._shown: dict[
            str, int
        ] = {}  # by metric: the step at which TensorBoard has its last point

    def open(self, agent: Agent) -> dict[str, int]:
        self._close()
        known, files = dict(agent.history), events.files_in(self.folder)
        times: dict[str, list[float]] = {
            name: [] for name in known
        }  # when each point that is there was written
        own, stale, self._shown = [], False, {}
        for file in files:
            found = [
                (event.step, point)
                for event in events.events_of(file)
                for point in events.points_of(event)
            ]
            if file.suffix != events.SUFFIX and not any(point[0] in known for _, point in found):
                continue  # another writer's, with tags of its own
            own.append(file)
            for shown, (name, step, value, wall_time) in found:
                if _holds(known.get(name, ()), len(times.get(name, ())), step, value, np.float32):
                    times[name].append(wall_time)
                    stale |= shown <= self._shown.get(name, -1)
                    self._shown[name] = shown
                else:
                    stale = True

        self._writer = events.Writer(self.folder)
        if stale:
            for file in own:
                file.rename(file.with_name(file.name.replace("tfevents", "superseded")))
            if own == files:
                self._writer.start_over()
            self._shown = {}
            for name, series in known.items():
                self._add(
                    name, Series(series.steps[: len(times[name])], series.values), times[name]
                )
        return {name: len(written) for name, written in times.items()}

    def write(self, agent: Agent, new: dict[str, Series]) -> None:
        assert self._writer is not None
        for name, series in new.items():
            self._add(name, series, itertools.repeat(time.time()))
        self._writer.flush()

    def _add(self, name: str, series: Series, times: Iterable[float]) -> None:
        assert self._writer is not None
        shown = events.apart(series.steps, self._shown.get(name, -1)).tolist()
        for at, *point in zip(
            shown, series.steps.tolist(), series.values.tolist(), times, strict=False
        ):
            self._writer.add((name, *point), at)  # type: ignore[arg-type]
            self._shown[name] = at

    def finish(self, agent: Agent) -> None:
        super().finish(agent)
        self._close()

    def _close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = self.history = None


def _holds(series: Any, index: int, step: int, value: float, precision: Any = np.float64) -> bool:
    """Whether this is the series' point `index`. As text, NaN equals NaN."""
    if index >= len(series) or series.steps[index] != step:
        return False
    return repr(float(precision(series.values[index]))) == repr(value)


def _points(new: dict[str, Series]) -> Iterable[tuple[int, str, float]]:
    each = (
        zip(x.steps.tolist(), itertools.repeat(name), x.values.tolist()) for name, x in new.items()
    )
    return sorted(itertools.chain(*each), key=lambda point: point[0])
