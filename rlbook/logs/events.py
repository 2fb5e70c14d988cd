"""TensorBoard's event files, read and written with its own package.

TensorBoard keeps one point of a tag for each step. Episodes that end on one step are therefore written to the steps
just before it, and each notes its true step in a field that TensorBoard does not read.
"""

import time
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlbook._utils.checks import import_extra
from rlbook.logs.parsers import Found, in_order

SUFFIX, TRUE_STEP = ".rlbook", "rlbook step "

Point = tuple[str, int, float, float]  # tag, step, value and wall time


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*tfevents*"))


def read_events(path: Path) -> Found:
    """The scalars in an event file, or in a folder's. Those that a restart superseded are left out."""
    points: dict[str, array] = defaultdict(lambda: array("d"))
    for file in files_in(path) if path.is_dir() else [path]:
        for event in events_of(file):
            if event.session_log.status == event.session_log.START:
                for series in points.values():
                    _forget(series, event.step)
            for tag, step, value, _ in points_of(event, points.keys()):
                _forget(
                    points[tag], step + 1
                )  # as in TensorBoard, a tag that goes back starts again from there
                points[tag].fromlist([step, value])
    return in_order({name: series for name, series in points.items() if series})


def _forget(series: array, step: int) -> None:
    while series and series[-2] >= step:
        del series[-2:]


def events_of(file: Path) -> Iterator[Any]:
    loading = import_extra("tensorboard.backend.event_processing.event_file_loader", "tensorboard")
    is_empty = True
    for event in loading.LegacyEventFileLoader(str(file)).Load():
        is_empty = False
        yield event
    if is_empty and file.stat().st_size:
        raise ValueError(f"{file} is damaged, or is no TensorBoard event file. Check the path.")


def points_of(event: Any, scalars: Any = ()) -> Iterator[Point]:
    """An event's scalars. Only the first tensor of a tag says that it is one, so pass the tags that did."""
    for entry in event.summary.value:
        step = (
            int(entry.node_name.removeprefix(TRUE_STEP))
            if entry.node_name.startswith(TRUE_STEP)
            else event.step
        )
        if entry.HasField("simple_value"):
            yield entry.tag, step, entry.simple_value, event.wall_time
        elif entry.metadata.plugin_data.plugin_name == "scalars" or entry.tag in scalars:
            decoding = import_extra("tensorboard.util.tensor_util", "tensorboard")
            yield entry.tag, step, decoding.make_ndarray(entry.tensor).item(), event.wall_time


def apart(steps: np.ndarray, after: int) -> np.ndarray:
    """Rising steps, all beyond `after`, that lie at these or just before them wherever there is room."""
    place = np.arange(len(steps))
    latest = np.minimum.accumulate((steps - place)[::-1])[::-1]
    return np.maximum(latest, after + 1) + place


class Writer:
    """A new event file in `folder`."""

    def __init__(self, folder: Path) -> None:
        writing = import_extra("tensorboard.summary.writer.event_file_writer", "tensorboard")
        self._event = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard").Event
        newest = max((file.stat().st_mtime for file in folder.glob("events.out.*")), default=0)
        while int(time.time()) <= newest < time.time():
            time.sleep(
                0.05
            )  # TensorBoard reads files in the order of their names, which count whole seconds
        self._file = writing.EventFileWriter(str(folder), filename_suffix=SUFFIX)
        self.flush, self.close = self._file.flush, self._file.close

    def start_over(self) -> None:
        """Have a TensorBoard that is running forget what it has read. It ignores the first such event that it meets."""
        for _ in range(2):
            event = self._event(wall_time=time.time(), step=0)
            event.session_log.status = event.session_log.START
            self._file.add_event(event)

    def add(self, point: Point, shown_at: int) -> None:
        tag, step, value, wall_time = point
        event = self._event(wall_time=wall_time, step=shown_at)
        event.summary.value.add(
            tag=tag, simple_value=value, node_name="" if step == shown_at else f"{TRUE_STEP}{step}"
        )
        self._file.add_event(event)
