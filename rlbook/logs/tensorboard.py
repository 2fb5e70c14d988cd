"""The watcher for `rl.train` that writes an agent's history for TensorBoard."""

import os
import time
from pathlib import Path

import numpy as np

from rlbook._utils.checks import import_extra
from rlbook.agents.base.agent import Agent
from rlbook.history import History, Series
from rlbook.logs import events
from rlbook.logs.events import Scalar
from rlbook.logs.writers import Log, has_point


class TensorBoard(Log):
    """Keeps the event files in `folder` equal to the agent's history.

    Files that are there already are continued. If they have points that the history lacks, as after
    a restart from a checkpoint, they are renamed to events.out.superseded.*, which TensorBoard does
    not read, and all is written anew.
    """

    def __init__(self, folder: str | os.PathLike) -> None:
        super().__init__()
        import_extra("tensorboard", "tensorboard")
        self.folder = Path(folder).expanduser()
        self._writer: events.Writer | None = None
        self._last_shown: dict[str, int] = {}  # by metric, where TensorBoard draws its last point

    def open(self, agent: Agent) -> dict[str, int]:
        self._close()
        existing = ExistingEvents(self.folder, agent.history)
        self._writer = events.Writer(self.folder)
        if existing.is_stale:
            self._supersede(existing, self._writer)
        else:
            self._last_shown = existing.last_shown
        return {name: len(times) for name, times in existing.wall_times.items()}

    def write(self, agent: Agent, new: dict[str, Series]) -> None:
        assert self._writer is not None
        for name, series in new.items():
            self._add(self._writer, name, series, [time.time()] * len(series))
        self._writer.flush()

    def finish(self, agent: Agent) -> None:
        super().finish(agent)
        self._close()

    def _supersede(self, existing: "ExistingEvents", writer: events.Writer) -> None:
        """Put the old files aside, and write again those of their points that the history has."""
        for file in existing.own_files:
            file.rename(file.with_name(file.name.replace("tfevents", "superseded")))
        if not existing.has_other_files:  # TensorBoard would forget their points too
            writer.start_over()
        self._last_shown = {}
        for name, times in existing.wall_times.items():
            series = existing.known[name]
            count = len(times)
            self._add(writer, name, Series(series.steps[:count], series.values[:count]), times)

    def _add(self, writer: events.Writer, name: str, series: Series, times: list[float]) -> None:
        shown = events.distinct_steps(series.steps, after=self._last_shown.get(name, -1))
        columns = series.steps.tolist(), series.values.tolist(), times, shown.tolist()
        for step, value, wall_time, shown_at in zip(*columns, strict=True):
            writer.add(Scalar(name, step, value, wall_time, shown_at))
            self._last_shown[name] = shown_at

    def _close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None
        self.history = None


class ExistingEvents:
    """How far the event files in a folder agree with a history."""

    def __init__(self, folder: Path, history: History) -> None:
        self.known = dict(history)
        # By metric, when each point that agrees was written, and where the last one is drawn.
        self.wall_times: dict[str, list[float]] = {name: [] for name in history}
        self.last_shown: dict[str, int] = {}
        self.own_files: list[Path] = []
        self.has_other_files = False  # of another writer, with tags of its own
        self.is_stale = False
        for file in events.files_in(folder):
            self._compare_file(file)

    def _compare_file(self, file: Path) -> None:
        scalars = [x for event in events.events_of(file) for x in events.scalars_of(event)]
        if file.suffix != events.SUFFIX and not any(x.tag in self.known for x in scalars):
            self.has_other_files = True
            return
        self.own_files.append(file)
        for scalar in scalars:
            self._compare_scalar(scalar)

    def _compare_scalar(self, scalar: Scalar) -> None:
        name = scalar.tag
        index = len(self.wall_times.get(name, ()))
        if not has_point(self.known.get(name), index, scalar.step, scalar.value, np.float32):
            self.is_stale = True
            return
        if scalar.shown_at <= self.last_shown.get(name, -1):  # it hides an earlier point
            self.is_stale = True
        self.wall_times[name].append(scalar.wall_time)
        self.last_shown[name] = scalar.shown_at
