"""What the runner reads from a step's info: the parts of its reward, the time that it took, and whether it was real."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlbook.envs.structured import ABSORBING_KEY, ELAPSED_KEY
from rlbook.envs.structured import COMPONENTS_KEY as KEY


def reports(info: Any) -> bool:
    """Whether an info holds anything for the runner."""
    return KEY in info or ELAPSED_KEY in info or ABSORBING_KEY in info


def elapsed(infos: Sequence[Mapping[str, Any]], env: str) -> np.ndarray | None:
    """The env time [B] that each copy's step took, which is 1 unless it says so. None if none does."""
    if not any(ELAPSED_KEY in info for info in infos):
        return None
    times = [info.get(ELAPSED_KEY, 1) for info in infos]
    for time in times:
        if not (isinstance(time, Real) and 0 <= float(time) < math.inf):
            raise ValueError(
                f"{env} said that a step took the time {time!r}. Give a finite number of at least 0."
            )
    return np.array(times, np.float32)


def components(
    infos: Sequence[Mapping[str, Any]], reward: np.ndarray, env: str
) -> dict[str, Tensor]:
    """Extras "reward/NAME" [B], from each copy's info. A component that is left out is 0."""
    found: dict[str, np.ndarray] = {}
    for copy, info in enumerate(infos):
        try:
            parts = {str(name): float(value) for name, value in info.get(KEY, {}).items()}
        except (AttributeError, TypeError, ValueError):
            raise ValueError(
                f"{env} gave info[{KEY!r}] = {info[KEY]!r}. Give a dict of names and numbers."
            ) from None
        total, size = sum(parts.values()), sum(map(abs, parts.values()))
        if not (math.isfinite(total) and abs(total - reward[copy]) <= 1e-5 * size):
            raise ValueError(
                f"{env} gave the reward {reward[copy]:g} in copy {copy}, but its {KEY} {parts} sum to {total:g}. "
                "Report every part. A wrapper that changes the reward must change the parts too."
            )
        for name, value in parts.items():
            found.setdefault(f"reward/{name}", np.zeros(len(infos), np.float32))[copy] = value
    return {name: torch.from_numpy(values) for name, values in found.items()}


@contextmanager
def unmerged(env: Any) -> Iterator[list[dict[str, Any]]]:
    """In this block, a Sync or AsyncVectorEnv leaves each copy's info in the list, as the copy gave it.

    Merging would cast each entry to the first copy's type and shape, or fail where it cannot.
    """
    infos: list[dict[str, Any]] = [{} for _ in range(env.num_envs)]

    def keep(merged: dict[str, Any], info: dict[str, Any] | None, copy: int) -> dict[str, Any]:
        infos[copy].update(info or {})
        return merged

    env._add_info = keep
    try:
        yield infos
    finally:
        del env._add_info


def by_copy(info: Mapping[str, Any], count: int, same_step: bool = False) -> list[dict[str, Any]]:
    """A vector env's info as one for each copy, with nothing but what the runner reads."""
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    parts = info.get(KEY, {})
    for name in (name for name in parts if f"_{name}" in parts):
        for copy in np.flatnonzero(parts[f"_{name}"]):
            infos[copy].setdefault(KEY, {})[name] = parts[name][copy]
    for key in (ELAPSED_KEY, ABSORBING_KEY):
        for copy in np.flatnonzero(info.get(f"_{key}", ())):
            infos[copy][key] = info[key][copy]
    if same_step and "final_obs" in info:  # with the ending step's own info beside it
        final = info.get("final_info")
        finals = by_copy(final if isinstance(final, Mapping) else {}, count)
        for own, final_obs, final_info in zip(infos, info["final_obs"], finals, strict=True):
            own |= {"final_obs": final_obs, "final_info": own | final_info}
    return infos
