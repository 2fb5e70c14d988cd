"""Scores [seeds, tasks] of several agents, with their uncertainty."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from rlbook._utils.checks import name_of
from rlbook.plots.canvas import GREY, labeled_axes, nth_color, nth_dashes
from rlbook.studies import Estimate, Study, estimate, improvement, iqm

Scores = Study | Mapping[str, ArrayLike]
PROBABILITY_LIMITS = (-0.02, 1.02)  # a margin keeps what lies at 0 or 1 off the frame


def estimates(
    scores: Scores, statistic: Callable[[np.ndarray], float] = iqm, *, ax: Axes | None = None
) -> Axes:
    """Each agent's `statistic`, in its 95% stratified bootstrap interval.

    Give a study, or score tables by name.
    """
    intervals = {name: estimate(table, statistic) for name, table in _tables(scores).items()}
    label = "interquartile mean" if statistic is iqm else name_of(statistic)
    return _bars(intervals, f"{label} of the scores, with 95% interval", ax)


def improvements(
    scores: Scores, pairs: Sequence[tuple[str, str]] | None = None, *, ax: Axes | None = None
) -> Axes:
    """For each pair of agents, the probability that a run of the first beats one of the second."""
    tables = _tables(scores)
    pairs = pairs or list(combinations(tables, 2))
    intervals = {f"{a} over {b}": improvement(tables[a], tables[b]) for a, b in pairs}
    ax = _bars(intervals, "probability of improvement, with 95% interval", ax)
    ax.axvline(0.5, color=GREY, linestyle=":")
    ax.set_xlim(PROBABILITY_LIMITS)
    return ax


def profiles(scores: Scores, *, ax: Axes | None = None) -> Axes:
    """For each agent, the share of all its runs that score above each level."""
    ax = labeled_axes(ax, "score", "share of runs above it")
    for index, (name, table) in enumerate(_tables(scores).items()):
        ax.ecdf(np.ravel(table), complementary=True, label=name, linestyle=nth_dashes(index))
    ax.set_ylim(PROBABILITY_LIMITS)
    return ax


def _tables(scores: Scores) -> Mapping[str, ArrayLike]:
    if isinstance(scores, Study):
        return {arm: scores.table([arm]) for arm in scores.arms}
    return scores


def _bars(intervals: Mapping[str, Estimate], label: str, ax: Axes | None) -> Axes:
    """A row for each interval, from the top down, with a tick at its estimate."""
    rows = len(intervals)
    ax = labeled_axes(ax, label, "", size=(6.4, 1.1 + 0.45 * rows))
    for row, interval in enumerate(intervals.values()):
        ax.hlines(row, interval.low, interval.high, color=nth_color(row), linewidth=12, alpha=0.5)
        ax.plot(interval.value, row, "k|", markersize=14)
    ax.set_ylim(rows - 0.5, -0.5)
    ax.set_yticks(range(rows), list(intervals))
    return ax
