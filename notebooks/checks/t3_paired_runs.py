"""Transfer problem T3: an interval and an exact test for runs that come in pairs."""

import itertools
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
from rlbook.course.exercise import Case, Exercise

Interval = tuple[np.ndarray, np.ndarray]


def _pairs(rng: np.random.Generator) -> Iterator[Case]:
    yield {"a": np.array([[11.0, 22.0, 36.0]]), "b": np.array([[10.0, 20.0, 30.0]])}
    yield {"a": np.array([[1.0, 5.0, 2.0, 7.0]]), "b": np.array([[4.0, 4.0, 8.0, 9.0]])}
    for shape in ((2, 2), (3, 5), (4, 4), (3, 10)):
        task = rng.uniform(0, 9, shape)
        yield {name: (task + rng.normal(size=shape)).round(1) for name in "ab"}


def _around(difference: np.ndarray, quantile: float, deviation: np.ndarray) -> Interval:
    reach = quantile * deviation / np.sqrt(difference.shape[1])
    return difference.mean(1) - reach, difference.mean(1) + reach


def _t(level: float, df: int) -> float:
    from scipy.special import (
        stdtrit,  # slow to import, and every chapter's first check imports this module
    )

    return stdtrit(df, (1 + level) / 2)


def paired_interval(a: np.ndarray, b: np.ndarray, level: float) -> Interval:
    return _around(a - b, _t(level, a.shape[1] - 1), (a - b).std(1, ddof=1))


def _interval_cases(rng: np.random.Generator) -> Iterator[Case]:
    levels = (0.95, 0.95, 0.8, 0.9, 0.99, 0.95)
    return (case | {"level": level} for case, level in zip(_pairs(rng), levels, strict=True))


interval = Exercise(
    "paired_interval",
    "T3",
    paired_interval,
    _interval_cases,
    hints=[
        "The tasks are independent of each other. Which one number from each task has the mean that you want?",
        "Take those numbers' mean and standard error, as in chapter 13. The interval leaves out half of 1 − level "
        "on each side, and estimating the mean uses up one degree of freedom.",
    ],
)
interval.mistake(
    "You add the two methods' variances, as if their scores were independent. They share their tasks."
)(
    lambda a, b, level: _around(
        a - b, _t(level, a.shape[1] - 1), np.sqrt(a.var(1, ddof=1) + b.var(1, ddof=1))
    )
)
interval.mistake(
    "Your variance divides by N, which is NumPy's default. A sample's needs `ddof=1`."
)(lambda a, b, level: _around(a - b, _t(level, a.shape[1] - 1), (a - b).std(1)))
interval.mistake("You leave all of 1 − level in each tail. The two tails must share it.")(
    lambda a, b, level: paired_interval(a, b, 2 * level - 1)
)
interval.mistake(
    "You count the degrees of freedom of 2N scores. How many independent samples are there?"
)(lambda a, b, level: _around(a - b, _t(level, 2 * a.shape[1] - 2), (a - b).std(1, ddof=1)))
interval.mistake(
    "You use the normal quantile. The deviation is estimated too, which calls for Student's t."
)(lambda a, b, level: _around(a - b, NormalDist().inv_cdf((1 + level) / 2), (a - b).std(1, ddof=1)))
interval.mistake("Your interval is for B minus A. It should be for A minus B.")(
    lambda a, b, level: paired_interval(b, a, level)
)


def _swapped(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A's mean minus B's under every swap, [G, 2^N]. The first column swaps nothing."""
    signs = np.array(list(itertools.product((1, -1), repeat=a.shape[1])))
    return (a - b) @ signs.T / a.shape[1]


def _at_least_first(x: np.ndarray) -> np.ndarray:
    return (x >= x[:, :1] - 1e-9).mean(1)


def swap_chance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _at_least_first(np.abs(_swapped(a, b)))


swaps = Exercise(
    "swap_chance",
    "T3",
    swap_chance,
    _pairs,
    hints=[
        "What does swapping one task's labels do to that task's difference?",
        "`itertools.product((1, -1), repeat=N)` lists the 2^N patterns. One matrix product then gives every "
        "pattern's total, in every study.",
    ],
)
swaps.mistake("You count one direction only. A swap that puts B as far ahead counts too.")(
    lambda a, b: _at_least_first(_swapped(a, b))
)
swaps.mistake(
    "You count only the swaps that lie further apart. Equal distances count, the real one among them."
)(lambda a, b: 1 - _at_least_first(-np.abs(_swapped(a, b))))
swaps.mistake("You count who won each task, and ignore by how much. Compare the means.")(
    lambda a, b: swap_chance(np.sign(a - b), 0 * b)
)
swaps.mistake(
    "You count the swaps whose means lie at most as far apart. The p-value counts the other side."
)(lambda a, b: _at_least_first(-np.abs(_swapped(a, b))))
