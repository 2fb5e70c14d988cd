"""Our own log, progress files, TensorBoard's export and evaluations.npz, as series by name."""

import math
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlbook._utils.files import check_format
from rlbook._utils.tables import Table, from_text, key
from rlbook.history import Series
from rlbook.logs.points import Found, Points, to_series
from rlbook.logs.tables import cell_at, step_column, whole_rows

VERSION = 1
VERSION_KEY = "rlbook/log_version"  # the metric in our log's first row

ROW_NUMBERS = re.compile(r"|#|index|row|unnamed:_\d+")  # what pandas and people call that column
NO_VALUE = ("", "na", "n/a", "none")
CAPITALIZED_STEP_COLUMNS = ("TimestepsSoFar", "TotalEnvInteracts")  # as their libraries write them

# The arrays in evaluations.npz, and our names for their means.
EVALUATIONS = {
    "results": "evaluation_return",
    "ep_lengths": "evaluation_length",
    "successes": "evaluation_success",
}


class Row(NamedTuple):
    """A row of our own log."""

    step: int
    metric: str
    value: float
    cells: list[str]


def own_rows(table: Table) -> Iterator[Row]:
    step = table.column("step")
    metric = table.column("metric")
    value = table.column("value")
    for cells in whole_rows(table):
        name = cell_at(cells, metric)
        if not name:
            raise table.fault("names no metric. Fix or delete it.")
        number = table.require(cells, value)
        if key(name) == VERSION_KEY:
            version = int(number) if number.is_integer() else number
            check_format(table.path, {"format": "rlbook log", "version": version}, "log", VERSION)
        else:
            yield Row(int(table.require(cells, step, whole=True)), from_text(name), number, cells)


def read_own(table: Table) -> Found:
    points: dict[str, Points] = defaultdict(Points)
    for row in own_rows(table):
        points[row.metric].add(row.step, row.value)
    return to_series(points)


def read_progress(table: Table) -> Found:
    """A column for each metric. A blank is no point, and a column of text is no metric."""
    step = table.column(step_column(set(table.keys)) or "")
    metrics = [
        table.column(name)
        for name in table.keys
        if name != table.keys[step] and not ROW_NUMBERS.fullmatch(name)
    ]
    points: dict[int, Points] = defaultdict(Points)
    first_text: dict[int, ValueError] = {}  # by column, the error of its first cell of text
    for at, cells in _rows_by_step(table, step):
        for column in metrics:
            if cell_at(cells, column).lower() in NO_VALUE:
                continue
            try:
                value = table.require(cells, column)
            except ValueError as error:
                first_text.setdefault(column, error)
                continue
            if not math.isnan(value):
                points[column].add(at, value)

    text_among_numbers = first_text.keys() & points.keys()
    if text_among_numbers:
        raise first_text[min(text_among_numbers)]
    # If someone has changed the header's letter case, lower case is the best guess at the names.
    is_as_written = table.names[step] in (table.keys[step], *CAPITALIZED_STEP_COLUMNS)
    names = table.names if is_as_written else table.keys
    return to_series({names[column]: found for column, found in points.items()})


def _rows_by_step(table: Table, step: int) -> Iterator[tuple[float, list[str]]]:
    """Each row of a progress file that has a step, with that step. They must be in order."""
    latest = 0.0
    left_out = 0
    for cells in whole_rows(table):
        if not cell_at(cells, step):
            left_out += 1
            continue
        at = table.require(cells, step, whole=True)
        if at < latest:
            raise table.fault(
                f"goes back from step {latest:,.0f} to {at:,.0f}. "
                "If a second run starts there, put it in a file of its own. "
                f"If the rows were sorted, sort them by {table.names[step]} again."
            )
        latest = at
        yield at, cells
    if left_out:
        warnings.warn(
            f"{table.path} has {left_out} rows with no {table.names[step]}, which are left out.",
            stacklevel=2,
        )


def read_export(table: Table, name: str) -> Found:
    """TensorBoard's CSV export of the one metric `name`."""
    wall_time = table.column("wall_time")
    step = table.column("step")
    value = table.column("value")
    points = Points()
    for cells in whole_rows(table):
        if cell_at(cells, wall_time).isalpha():
            table.require(cells, wall_time)  # refuses a row of totals that someone has added
        points.add(table.require(cells, step, whole=True), table.require(cells, value))
    return {name: points.series()}


def read_evaluations(path: Path, max_bytes: float) -> Found:
    """Stable-Baselines3's evaluations.npz, as the mean over each evaluation's episodes."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= max_bytes:
            return _evaluation_means(path)
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or is not Stable-Baselines3's evaluations.npz, "
            f"with timesteps and results ({error})."
        ) from None
    raise ValueError(
        f"{path} unpacks to {size / 1e6:,.4g} MB. If it is the right one, raise max_megabytes."
    )


def _evaluation_means(path: Path) -> Found:
    found = {}
    with np.load(path, allow_pickle=False) as arrays:
        steps = arrays["timesteps"].astype(np.int64)
        for theirs, ours in EVALUATIONS.items():
            if theirs == "results" or theirs in arrays:  # only the results must be there
                by_episode = arrays[theirs].reshape(len(steps), -1)
                found[ours] = Series(steps, by_episode.mean(1))
    return found
