"""TensorBoard's event files, read and written with its own package.

TensorBoard keeps one point of a tag for each step. Episodes that end on one step are therefore
shown at the steps just before it, and each notes its true step in a field that TensorBoard does
not read.
"""

import time
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlbook._utils.checks import import_extra
from rlbook.logs.points import Found, Points, to_series

SUFFIX = ".rlbook"  # of the files that we write
TRUE_STEP = "rlbook step "  # how such a note starts

Event = Any  # a protobuf message, whose class is generated and comes with an optional package


class Scalar(NamedTuple):
    tag: str
    step: int
    value: float
    wall_time: float
    shown_at: int  # the step at which TensorBoard draws it


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*tfevents*"))


def read_events(path: Path) -> Found:
    """The scalars in an event file or a folder, without those that a restart has superseded."""
    files = files_in(path) if path.is_dir() else [path]
    points: dict[str, Points] = defaultdict(Points)
    for file in files:
        for event in events_of(file):
            if event.session_log.status == event.session_log.START:
                for earlier in points.values():
                    earlier.rewind(event.step)
            for scalar in scalars_of(event, known_tags=points):
                # As in TensorBoard, a tag that goes back starts again from there.
                points[scalar.tag].rewind(scalar.step + 1)
                points[scalar.tag].add(scalar.step, scalar.value)
    return to_series({tag: kept for tag, kept in points.items() if kept})


def events_of(file: Path) -> Iterator[Event]:
    loaders = import_extra("tensorboard.backend.event_processing.event_file_loader", "tensorboard")
    is_empty = True
    for event in loaders.LegacyEventFileLoader(str(file)).Load():
        is_empty = False
        yield event
    if is_empty and file.stat().st_size:
        raise ValueError(f"{file} is damaged, or is no TensorBoard event file. Check the path.")


def scalars_of(event: Event, known_tags: Container[str] = ()) -> Iterator[Scalar]:
    """An event's scalars.

    Some writers store them as tensors, and mark only a tag's first one as a scalar. `known_tags`
    are the tags that were marked so far.
    """
    for entry in event.summary.value:
        if entry.HasField("simple_value"):
            value = entry.simple_value
        elif entry.metadata.plugin_data.plugin_name == "scalars" or entry.tag in known_tags:
            tensors = import_extra("tensorboard.util.tensor_util", "tensorboard")
            value = tensors.make_ndarray(entry.tensor).item()
        else:
            continue
        step = event.step
        if entry.node_name.startswith(TRUE_STEP):
            step = int(entry.node_name.removeprefix(TRUE_STEP))
        yield Scalar(entry.tag, step, value, event.wall_time, shown_at=event.step)


def distinct_steps(steps: np.ndarray, after: int) -> np.ndarray:
    """Rising steps beyond `after`, each at the given one or just before it where there is room.

    With after=0, [5, 5, 5, 9] gives [3, 4, 5, 9]. With after=3, it gives [4, 5, 6, 9].
    """
    # Steps rise strictly if, less their indices, they never fall.
    index = np.arange(len(steps))
    never_falling = np.minimum.accumulate((steps - index)[::-1])[::-1]
    return np.maximum(never_falling, after + 1) + index


class Writer:
    """A new event file in `folder`."""

    def __init__(self, folder: Path) -> None:
        writers = import_extra("tensorboard.summary.writer.event_file_writer", "tensorboard")
        self._event_type = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard").Event
        _wait_for_a_later_name(folder)
        self._file = writers.EventFileWriter(str(folder), filename_suffix=SUFFIX)

    def add(self, scalar: Scalar) -> None:
        note = "" if scalar.step == scalar.shown_at else f"{TRUE_STEP}{scalar.step}"
        event = self._event_type(wall_time=scalar.wall_time, step=scalar.shown_at)
        event.summary.value.add(tag=scalar.tag, simple_value=scalar.value, node_name=note)
        self._file.add_event(event)

    def start_over(self) -> None:
        """Have a TensorBoard that is running forget what it has read."""
        for _ in range(2):  # it ignores the first such event that it meets
            event = self._event_type(wall_time=time.time(), step=0)
            event.session_log.status = event.session_log.START
            self._file.add_event(event)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _wait_for_a_later_name(folder: Path) -> None:
    """TensorBoard reads files in the order of their names, which hold the time in whole seconds."""
    newest = max((file.stat().st_mtime for file in folder.glob("events.out.*")), default=0)
    while int(time.time()) <= newest < time.time():
        time.sleep(0.05)
