"""The kinds of log, each read as series by name."""

import math
import re
import warnings
import zipfile
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rlbook._utils.files import check_format
from rlbook._utils.tables import Table, from_text, key
from rlbook.history import Series

VERSION, VERSION_KEY = 1, "rlbook/log_version"
# The column that counts env steps in a progress file, in the order of preference.
STEPS = (
    *(
        "time/total_timesteps",
        "misc/total_timesteps",
        "total_timesteps",
    ),  # Stable-Baselines3, and baselines' PPO
    *("total/steps", "timestepssofar"),  # baselines' DDPG and TRPO
    *(
        "num_env_steps_sampled_lifetime",
        "env_runners/num_env_steps_sampled_lifetime",
        "timesteps_total",
    ),  # RLlib
    "totalenvinteracts",  # Spinning Up
)

Found = dict[str, Series]


def kind_of(keys: set[str]) -> str | None:
    kinds = {
        "rlbook": {"step", "metric", "value"},
        "monitor": {"r", "l", "t"},
        "export": {"wall_time", "step", "value"},
    }
    return next(
        (kind for kind, wanted in kinds.items() if wanted <= keys),
        "progress" if steps_key(keys) else None,
    )


def steps_key(keys: set[str]) -> str | None:
    """baselines' DQN counts in "steps". In any other table, that could as well be an episode's length."""
    of_dqn = "steps" if {"steps", "mean_100_episode_reward"} <= keys else None
    return next((name for name in STEPS if name in keys), of_dqn)


def open_table(path: Path) -> tuple[str, Table]:
    table = Table(path, lambda keys: kind_of(keys) is not None)
    if not (kind := table.names and kind_of(set(table.keys))):
        found = f"It starts with {table.first[:80]!r}" if table.first else "It is empty"
        raise ValueError(
            f"{path} is not a log that rlbook knows. {found}. A log has the columns step, metric and value (ours); "
            f"r, l and t (monitor.csv); {STEPS[0]} or the like (progress.csv); "
            "or Wall time, Step and Value (TensorBoard's export)."
        )
    return kind, table


def whole_rows(table: Table) -> Iterator[list[str]]:
    """All but a last row that was cut off while it was written."""
    width = max(index for index, name in enumerate(table.names, 1) if name)
    for cells in table:
        if table.unfinished and len(cells) < width:
            warnings.warn(
                f"{table.path} ends in the middle of a row, which is left out.", stacklevel=2
            )
        else:
            yield cells


def own_rows(table: Table) -> Iterator[tuple[int, str, float, list[str]]]:
    """The step, metric and value of each row of our own log, and its cells."""
    step, metric, value = map(table.column, ("step", "metric", "value"))
    for cells in whole_rows(table):
        if metric >= len(cells) or not cells[metric]:
            raise table.fault("names no metric. Mend or delete it.")
        number = table.require(cells, value)
        if key(cells[metric]) == VERSION_KEY:
            version = int(number) if number.is_integer() else number
            check_format(table.path, {"format": "rlbook log", "version": version}, "log", VERSION)
        else:
            yield (
                int(table.require(cells, step, whole=True)),
                from_text(cells[metric]),
                number,
                cells,
            )


def read_own(table: Table) -> Found:
    points: dict[str, array] = defaultdict(lambda: array("d"))
    for step, name, value, _ in own_rows(table):
        points[name].fromlist([step, value])
    return in_order(points)


def read_monitors(tables: list[Table]) -> Found:
    """The episodes of all files in the order that they ended. Steps are the running sum of their lengths.

    A resumed job appends to each file, and its clock starts again. Its episodes follow all those of the job before.
    """
    files = [_jobs_in(table, alone=len(tables) == 1) for table in tables]
    # By job: when it last wrote to a file that the next one went on with.
    stopped: dict[int, float] = defaultdict(float)
    parts = []
    for job in range(max(len(jobs) for _, jobs in files)):
        for start, jobs in files:
            if job < len(jobs):
                parts.append(jobs[job] + [stopped[job - 1] if job else start, 0, 0])
                if job + 1 < len(jobs):
                    stopped[job] = max(stopped[job], parts[-1][-1, 0])
    episodes = np.concatenate(parts)
    _, returns, lengths = episodes[np.argsort(episodes[:, 0], kind="stable")].T
    steps = lengths.cumsum().astype(np.int64)
    return {"episode_return": Series(steps, returns), "episode_length": Series(steps, lengths)}


def _jobs_in(table: Table, alone: bool) -> tuple[float, list[np.ndarray]]:
    """A monitor file's t_start, and for each job that wrote to it the rows of t, return and length."""
    start = re.search(r"t_start\W+?(\d+(?:[.,]\d+)?(?:e\+?\d+)?)", table.above, re.I)
    if not start and not alone:
        raise ValueError(
            f"{table.path} has lost its first line, with t_start, so it cannot be merged with the other monitor "
            "files. Read it alone, or put that line back."
        )
    r, length, t = map(table.column, "rlt")
    numbers = array("d")
    for cells in whole_rows(table):
        is_header = cells[0].startswith("#") and "t_start" in "".join(
            cells
        )  # of a job that wrote its own
        if not is_header and not (table.unfinished and not cells[t]):
            numbers.fromlist(
                [
                    table.require(cells, t),
                    table.require(cells, r),
                    table.require(cells, length, whole=True),
                ]
            )
    rows = np.frombuffer(numbers).reshape(-1, 3)
    restarts = np.flatnonzero(np.diff(rows[:, 0]) < 0) + 1
    is_sorted = any(
        (column >= 0).all() or (column <= 0).all()
        for column in np.diff(rows, axis=0).T
        if column.any()
    )
    if is_sorted and len(restarts) > max(
        1, len(rows) / 3
    ):  # by a spreadsheet: no job restarts so often
        rows, restarts = rows[np.argsort(rows[:, 0], kind="stable")], restarts[:0]
    return float(start[1].replace(",", ".")) if start else 0.0, np.split(rows, restarts)


def read_progress(table: Table) -> Found:
    """A column for each metric. A blank is no point, and a column of text no metric."""
    step = table.column(steps_key(set(table.keys)) or "")
    index = re.compile(r"|#|index|row|unnamed:_\d+")
    metrics = [
        table.column(name)
        for name in table.keys
        if not index.fullmatch(name) and name != table.keys[step]
    ]
    points: dict[int, array] = defaultdict(lambda: array("d"))
    text: dict[int, ValueError] = {}
    undated, latest = 0, 0.0
    for cells in whole_rows(table):
        if step >= len(cells) or not cells[step]:
            undated += 1
            continue
        at = table.require(cells, step, whole=True)
        if at < latest:
            raise table.fault(
                f"goes back from step {latest:,.0f} to {at:,.0f}. If a second run starts there, put it in a file of "
                f"its own. If the rows were sorted, sort them by {table.names[step]} again."
            )
        latest = at
        for column in metrics:
            if (
                column < len(cells)
                and cells[column]
                and cells[column].lower() not in ("na", "n/a", "none")
            ):
                try:
                    if not math.isnan(number := table.require(cells, column)):
                        points[column].fromlist([at, number])
                except ValueError as error:
                    text.setdefault(column, error)
    if mixed := text.keys() & points.keys():
        raise text[min(mixed)]
    if undated:
        warnings.warn(
            f"{table.path} has {undated} rows with no {table.names[step]}, which are left out.",
            stacklevel=2,
        )
    recased = table.names[step] not in (table.keys[step], "TimestepsSoFar", "TotalEnvInteracts")
    return in_order(
        {(table.keys if recased else table.names)[column]: x for column, x in points.items()}
    )


def read_export(table: Table, name: str) -> Found:
    (clock, step, value), points = map(table.column, ("wall_time", "step", "value")), array("d")
    for cells in whole_rows(table):
        if "".join(cells[clock : clock + 1]).isalpha():  # a row of totals
            table.require(cells, clock)
        points.fromlist([table.require(cells, step, whole=True), table.require(cells, value)])
    return in_order({name: points})


def read_evaluations(path: Path, most_bytes: float) -> Found:
    """Stable-Baselines3's evaluations.npz: for each evaluation, its step and each episode's return and length."""
    names = {
        "results": "evaluation_return",
        "ep_lengths": "evaluation_length",
        "successes": "evaluation_success",
    }
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= most_bytes:
            with np.load(path, allow_pickle=False) as arrays:
                steps = arrays["timesteps"].astype(np.int64)
                held = ["results", *(name for name in names if name in arrays)]
                return {
                    names[name]: Series(steps, arrays[name].reshape(len(steps), -1).mean(1))
                    for name in held
                }
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or is not Stable-Baselines3's evaluations.npz, with timesteps and results ({error})."
        ) from None
    raise ValueError(
        f"{path} unpacks to {size / 1e6:,.4g} MB. If it is the right one, raise max_megabytes."
    )


def in_order(points: dict[str, array]) -> Found:
    """It empties `points` as it goes, so that a long log is never held twice."""
    found = {}
    for name in list(points):
        steps, values = np.frombuffer(points.pop(name)).reshape(-1, 2).T
        order = np.argsort(steps, kind="stable")
        found[name] = Series(steps[order].astype(np.int64), values[order])
    return found
