"""What the runner reads from an info: the reward's parts, the time taken, an absorbing state."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlbook.envs.info_numbers import numbers_in
from rlbook.envs.structured import (
    ABSORBING_KEY,
    COMPONENTS_KEY,
    ELAPSED_KEY,
    RAW_REWARD_KEY,
    RUNNER_KEYS,
)
from rlbook.runner.rows import Info

SUM_TOLERANCE = 1e-5  # of the parts' size: how far their sum may be from the reward


def concerns_runner(info: Info) -> bool:
    """Whether an info holds anything for the runner."""
    return not info.keys().isdisjoint(RUNNER_KEYS)


class InfoReader:
    """Reads the infos of one env, one for each copy, and remembers what kinds it has met."""

    def __init__(self, env_name: str) -> None:
        self.env_name = env_name
        self.are_timed = False
        # Once an env has reported components, every later reward must be accounted for.
        self.are_required = False

    def elapsed(self, infos: Sequence[Info]) -> np.ndarray | None:
        """The env time [B] of each copy's step: 1, unless it says so. None if no copy does."""
        if not any(ELAPSED_KEY in info for info in infos):
            return None
        times = [info.get(ELAPSED_KEY, 1) for info in infos]
        for time in times:
            if not (isinstance(time, Real) and float(time) >= 0):
                raise ValueError(
                    f"{self.env_name} said that a step took the time {time!r}. "
                    "Give a number of at least 0."
                )
        self.are_timed = True
        return np.array(times, np.float32)

    def raw_rewards(self, infos: Sequence[Info], reward: np.ndarray) -> np.ndarray:
        """What each copy's step adds to its reported return: the reward, unless it says so."""
        raw = reward.copy()
        for copy, info in enumerate(infos):
            given = info.get(RAW_REWARD_KEY, raw[copy])
            if not (isinstance(given, Real) and math.isfinite(given)):
                raise ValueError(
                    f"{self.env_name} gave info[{RAW_REWARD_KEY!r}] = {given!r}. "
                    "Give a finite number, or use another key."
                )
            raw[copy] = given
        return raw

    def absorbed(self, infos: Sequence[Info]) -> np.ndarray | None:
        """Which copies [B] only looped in an absorbing state. None if no copy did."""
        flags = [bool(info.get(ABSORBING_KEY)) for info in infos]
        return np.array(flags) if any(flags) else None

    def components(self, infos: Sequence[Info], reward: np.ndarray) -> dict[str, Tensor]:
        """The reward's parts as extras "reward/NAME" [B]. A part that is left out is 0."""
        self.are_required = self.are_required or any(COMPONENTS_KEY in info for info in infos)
        if not self.are_required:
            return {}
        columns: dict[str, np.ndarray] = {}
        for copy, info in enumerate(infos):
            parts = self._parts(info.get(COMPONENTS_KEY, {}), reward[copy], copy)
            for name, value in parts.items():
                if name not in columns:
                    columns[name] = np.zeros(len(infos), np.float32)
                columns[name][copy] = value
        return {f"reward/{name}": torch.from_numpy(column) for name, column in columns.items()}

    def _parts(self, given: Any, reward: float, copy: int) -> dict[str, float]:
        """One copy's components, which must sum to its reward."""
        try:
            parts = {str(name): float(value) for name, value in given.items()}
        except (AttributeError, TypeError, ValueError):
            raise ValueError(
                f"{self.env_name} gave info[{COMPONENTS_KEY!r}] = {given!r}. "
                "Give a dict of names and numbers."
            ) from None

        total = sum(parts.values())
        size = sum(map(abs, parts.values()))
        if math.isfinite(total) and abs(total - reward) <= SUM_TOLERANCE * size:
            return parts
        message = (
            f"{self.env_name} gave the reward {reward:g} in copy {copy}, but its {COMPONENTS_KEY} "
            f"{parts} sum to {total:g}. Report every part. "
            "A wrapper that changes the reward must change the parts too."
        )
        if any(isinstance(value, np.integer) for value in given.values()):
            message += " Give floats: gymnasium's vector envs cast a part to the first copy's type."
        raise ValueError(message)


def as_extras(infos: Sequence[Info]) -> dict[str, Tensor]:
    """The numbers in each copy's info as extras "info/NAME" [B]. One that is left out is 0."""
    numbers = [numbers_in(info) for info in infos]
    names = dict.fromkeys(name for found in numbers for name in found)
    return {f"info/{name}": torch.tensor([x.get(name, 0.0) for x in numbers]) for name in names}


def by_copy(merged: Info, count: int) -> list[Info]:
    """A vector env's info as one for each copy, with nothing but what the runner reads."""
    keys = [key for key in RUNNER_KEYS if key in merged]
    return list(_unmerge(merged, keys, count))


def _unmerge(merged: Info, keys: list[str], count: int) -> list[dict[str, Any]]:
    """gymnasium keeps an array of values under `key`, and under `_key` which copies gave one."""
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for key in keys:
        values = merged[key]
        if isinstance(values, Mapping):
            names = [name for name in values if f"_{name}" in values]
            values = _unmerge(values, names, count)
            givers = [copy for copy in range(count) if values[copy]]
        else:
            givers = np.flatnonzero(merged.get(f"_{key}", ())).tolist()
        for copy in givers:
            infos[copy][key] = values[copy]
    return infos


def entries_of(merged: Info, copy: int, count: int) -> dict[str, Any]:
    """All that one copy gave in a vector env's info. An array with no mask is from every copy."""
    entries: dict[str, Any] = {}
    for key, values in merged.items():
        is_mask = str(key).startswith("_") and key[1:] in merged
        if is_mask or (f"_{key}" in merged and not merged[f"_{key}"][copy]):
            continue
        if isinstance(values, Mapping):
            entries[key] = entries_of(values, copy, count)
        elif isinstance(values, np.ndarray | Tensor) and values.shape == (count,):
            entries[key] = values[copy]
    return entries


def require_uncast_times(merged: Info, env_name: str) -> None:
    """Refuse times that gymnasium may have rounded down, as it merged the infos of the copies."""
    times = merged.get(ELAPSED_KEY)
    if times is None or times.dtype.kind not in "iu":
        return
    if np.count_nonzero(merged[f"_{ELAPSED_KEY}"]) > 1:
        raise ValueError(
            f"A copy in {env_name} gave info[{ELAPSED_KEY!r}] as an integer, so gymnasium has cast "
            "those of the others to integers too. Give floats, or build the env with rl.make."
        )
