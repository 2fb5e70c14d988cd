"""Scores over several seeds and tasks, with their uncertainty (Agarwal et al. 2021).

Scores are [seeds, tasks], or [seeds] for one task. Put all tasks on one scale first, such as the
share of a reference score.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rlbook._utils.checks import whole_number


@dataclass(frozen=True)
class Comparison:
    """The difference of two arms' mean scores, a − b, with its 95% Welch interval."""

    a: str
    b: str
    difference: float
    low: float
    high: float

    @property
    def beats(self) -> bool:
        """Whether a beats b: the whole interval lies above zero."""
        return self.low > 0

    def __repr__(self) -> str:
        if self.beats:
            verdict = f'"{self.a}" is higher'
        elif self.high < 0:
            verdict = f'"{self.b}" is higher'
        else:
            verdict = "no clear difference"
        interval = f"95% interval {self.low:.4g} to {self.high:.4g}"
        return f'"{self.a}" minus "{self.b}": {self.difference:.4g} ({interval}), so {verdict}'


def welch(a: np.ndarray, b: np.ndarray, names: tuple[str, str] = ("a", "b")) -> Comparison:
    """Compare two samples with one number per seed, by Welch's t interval.

    With as few as five seeds, a bootstrap would see a difference too often.
    """
    from scipy.special import stdtrit  # the quantiles of Student's t; slow to import

    a = np.asarray(a, float)
    b = np.asarray(b, float)
    if min(len(a), len(b)) < 2:
        raise ValueError("A comparison needs at least two seeds on each side. Run five or more.")
    difference = float(a.mean() - b.mean())

    # The variance of each mean, and of their difference.
    variance_a = a.var(ddof=1) / len(a)
    variance_b = b.var(ddof=1) / len(b)
    variance = variance_a + variance_b
    if variance == 0:
        return Comparison(*names, difference, low=difference, high=difference)

    # The Welch–Satterthwaite degrees of freedom.
    freedom = variance**2 / (variance_a**2 / (len(a) - 1) + variance_b**2 / (len(b) - 1))
    margin = float(stdtrit(freedom, 0.975) * np.sqrt(variance))  # 2.5% lies beyond each end
    return Comparison(*names, difference, low=difference - margin, high=difference + margin)


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the 95% t interval for the mean over seeds, of values [seeds, ...]."""
    from scipy.special import stdtrit

    seeds = len(values)
    if seeds < 2:
        raise ValueError("An interval needs at least two seeds. Run five or more.")
    margin = stdtrit(seeds - 1, 0.975) * values.std(0, ddof=1) / np.sqrt(seeds)
    return values.mean(0) - margin, values.mean(0) + margin


@dataclass(frozen=True)
class Estimate:
    """A number with its interval."""

    value: float
    low: float
    high: float
    level: float = 0.95

    def __repr__(self) -> str:
        return f"{self.value:.4g} ({self.level:.0%} interval {self.low:.4g} to {self.high:.4g})"


def iqm(scores: ArrayLike) -> float:
    """The interquartile mean: of N scores, all but the ⌊N / 4⌋ lowest and the ⌊N / 4⌋ highest."""
    ordered = np.sort(_table(scores), axis=None)
    cut = len(ordered) // 4
    return float(ordered[cut : len(ordered) - cut].mean())


def estimate(
    scores: ArrayLike,
    statistic: Callable[[np.ndarray], float] = iqm,
    *,
    level: float = 0.95,
    draws: int = 2000,
    seed: int = 0,
) -> Estimate:
    """A statistic of the scores, with a stratified bootstrap interval.

    Each task's seeds are resampled by themselves. With one task and under about ten seeds, such an
    interval is too narrow. Use `welch` there.

    Args:
        scores: [seeds, tasks], or [seeds] for one task.
        statistic: A function from such a table to one number.
        level: The interval's confidence level.
        draws: How many times the table is resampled.
        seed: The seed of those draws.
    """
    return _bootstrap(statistic, [_table(scores)], level, draws, seed)


def improvement(
    a: ArrayLike, b: ArrayLike, *, level: float = 0.95, draws: int = 2000, seed: int = 0
) -> Estimate:
    """The probability that a run of a scores above a run of b, on a task drawn at random.

    A tie counts half. It needs no common scale, and says nothing of how large the gain is. `a` and
    `b` are scores [seeds, tasks], and the other arguments are as in `estimate`.
    """
    a = _table(a)
    b = _table(b)
    if a.shape[1] != b.shape[1]:
        raise ValueError(
            f"Both need the same tasks as columns, but have {a.shape[1]} and {b.shape[1]}."
        )
    return _bootstrap(_share_of_wins, [a, b], level, draws, seed)


def _share_of_wins(a: np.ndarray, b: np.ndarray) -> float:
    outcomes = np.sign(a[:, None] - b)  # 1, 0 or −1, [seeds of a, seeds of b, tasks]
    return (outcomes.mean() + 1) / 2


def _bootstrap(
    statistic: Callable[..., float], tables: list[np.ndarray], level: float, draws: int, seed: int
) -> Estimate:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    if min(map(len, tables)) < 2:
        raise ValueError(
            "An interval needs at least two seeds, as the rows of [seeds, tasks]. Run five or more."
        )
    rng = np.random.default_rng(seed)
    values = []
    for _ in range(whole_number("draws", draws)):
        resampled = [_resampled(table, rng) for table in tables]
        values.append(statistic(*resampled))
    low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2]).tolist()
    return Estimate(float(statistic(*tables)), low, high, level)


def _resampled(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each column drawn from itself, with replacement."""
    rows = rng.integers(len(table), size=table.shape)
    return np.take_along_axis(table, rows, axis=0)


def _table(scores: ArrayLike) -> np.ndarray:
    """Checked scores, [seeds, tasks]."""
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
            "A score is not finite. "
            "Give a failed run the score that it deserves, such as the lowest."
        )
    return table.reshape(len(table), -1)
