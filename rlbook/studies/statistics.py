"""Scores over several seeds and tasks, with their uncertainty (Agarwal et al. 2021).

Scores are [seeds, tasks], or [seeds] for one task. Put all tasks on one scale first, such as the share of a reference.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbook._utils.checks import whole_number


@dataclass(frozen=True)
class Estimate:
    """A number with its bootstrap interval."""

    value: float
    low: float
    high: float
    level: float = 0.95

    def __repr__(self) -> str:
        return f"{self.value:.4g} ({self.level:.0%} interval {self.low:.4g} to {self.high:.4g})"


def iqm(scores: Any) -> float:
    """The interquartile mean: of N scores, leave out the ⌊N / 4⌋ lowest and as many of the highest."""
    ordered = np.sort(_table(scores), axis=None)
    cut = len(ordered) // 4
    return float(ordered[cut : len(ordered) - cut].mean())


def estimate(
    scores: Any,
    statistic: Callable[[np.ndarray], Any] = iqm,
    *,
    level: float = 0.95,
    draws: int = 2000,
    seed: int = 0,
) -> Estimate:
    """A statistic of the scores, with a stratified bootstrap interval: each task's seeds are drawn again by themselves.

    With one task and under about ten seeds, such an interval is too narrow. Use `welch` there.
    """
    return _bootstrap(statistic, [_table(scores)], level, draws, seed)


def improvement(
    a: Any, b: Any, *, level: float = 0.95, draws: int = 2000, seed: int = 0
) -> Estimate:
    """The probability that a run of a scores above a run of b, on a task drawn at random. A tie counts half.

    It needs no common scale, and says nothing of how large the gain is.
    """
    a, b = _table(a), _table(b)
    if a.shape[1] != b.shape[1]:
        raise ValueError(
            f"Both need the same tasks as columns, but have {a.shape[1]} and {b.shape[1]}."
        )
    return _bootstrap(
        lambda a, b: (np.sign(a[:, None] - b).mean() + 1) / 2, [a, b], level, draws, seed
    )


def _bootstrap(
    statistic: Callable[..., Any], tables: list[np.ndarray], level: float, draws: int, seed: int
) -> Estimate:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    if min(map(len, tables)) < 2:
        raise ValueError(
            "An interval needs at least two seeds, as the rows of [seeds, tasks]. Run five or more."
        )
    rng = np.random.default_rng(seed)
    again = [
        statistic(*(np.take_along_axis(x, rng.integers(len(x), size=x.shape), 0) for x in tables))
        for _ in range(whole_number("draws", draws))
    ]
    low, high = np.quantile(again, [(1 - level) / 2, (1 + level) / 2]).tolist()
    return Estimate(float(statistic(*tables)), low, high, level)


def _table(scores: Any) -> np.ndarray:
    try:
        table = np.asarray(scores, float)
    except (TypeError, ValueError):
        raise ValueError(
            "Scores must be numbers [seeds, tasks], with equally many seeds for each task."
        ) from None
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(
            f"Scores must be [seeds, tasks] or [seeds], not of shape {list(table.shape)}."
        )
    if not np.isfinite(table).all():
        raise ValueError(
            "A score is not finite. Give a failed run the score that it deserves, such as the lowest."
        )
    return table.reshape(len(table), -1)
