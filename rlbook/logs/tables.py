"""Logs that are tables: which kind a file is, and its rows."""

import warnings
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from rlbook._utils.tables import Table

# The column that counts env steps in a progress file, in the order of preference.
STEP_COLUMNS = (
    "time/total_timesteps",  # Stable-Baselines3
    "misc/total_timesteps",  # baselines' PPO
    "total_timesteps",
    "total/steps",  # baselines' DDPG
    "timestepssofar",  # baselines' TRPO
    "num_env_steps_sampled_lifetime",  # RLlib, as are the next two
    "env_runners/num_env_steps_sampled_lifetime",
    "timesteps_total",
    "totalenvinteracts",  # Spinning Up
)


class Kind(Enum):
    OWN = auto()  # our log.csv, with a row for each point
    MONITOR = auto()  # a row for each episode
    EXPORT = auto()  # one metric, downloaded from TensorBoard
    PROGRESS = auto()  # a column for each metric


def kind_of(keys: set[str]) -> Kind | None:
    """The kind of log that has these columns."""
    if {"step", "metric", "value"} <= keys:
        return Kind.OWN
    if {"r", "l", "t"} <= keys:
        return Kind.MONITOR
    if {"wall_time", "step", "value"} <= keys:
        return Kind.EXPORT
    if step_column(keys):
        return Kind.PROGRESS
    return None


def step_column(keys: set[str]) -> str | None:
    for name in STEP_COLUMNS:
        if name in keys:
            return name
    # baselines' DQN counts in "steps". In any other table, that could be an episode's length.
    if {"steps", "mean_100_episode_reward"} <= keys:
        return "steps"
    return None


def is_log(path: Path) -> bool:
    return bool(Table(path, _is_header).names)


def open_table(path: Path) -> tuple[Kind, Table]:
    table = Table(path, _is_header)
    kind = kind_of(set(table.keys)) if table.names else None
    if kind is None:
        found = f"It starts with {table.first[:80]!r}" if table.first else "It is empty"
        raise ValueError(
            f"{path} is not a log that rlbook knows. {found}. "
            "A log has the columns step, metric and value (ours); r, l and t (monitor.csv); "
            f"{STEP_COLUMNS[0]} or the like (progress.csv); "
            "or Wall time, Step and Value (TensorBoard's export)."
        )
    return kind, table


def _is_header(keys: set[str]) -> bool:
    return kind_of(keys) is not None


def whole_rows(table: Table) -> Iterator[list[str]]:
    """All but a last row that was cut off while it was written."""
    width = max(number for number, name in enumerate(table.names, 1) if name)
    for cells in table:
        if table.unfinished and len(cells) < width:
            warnings.warn(
                f"{table.path} ends in the middle of a row, which is left out.", stacklevel=2
            )
        else:
            yield cells


def cell_at(cells: list[str], column: int) -> str:
    """A spreadsheet may leave out the empty cells at the end of a row."""
    return cells[column] if column < len(cells) else ""
