"""Scores [seeds, tasks] of several agents, with their uncertainty."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rlbook._utils.checks import name_of
from rlbook.plots.canvas import COLORS, GREY, axes
from rlbook.plots.curves import DASHES
from rlbook.studies import Estimate, Study, estimate, improvement, iqm

Scores = Study | Mapping[str, Any]


def estimates(
    scores: Scores, statistic: Callable[[np.ndarray], Any] = iqm, *, ax: Axes | None = None
) -> Axes:
    """Each agent's `statistic`, in its 95% stratified bootstrap interval. Give a study, or score tables by name."""
    found = {name: estimate(table, statistic) for name, table in _named(scores).items()}
    name = "interquartile mean" if statistic is iqm else name_of(statistic)
    return _bars(found, f"{name} of the scores, with 95% interval", ax)


def improvements(
    scores: Scores, pairs: Sequence[tuple[str, str]] | None = None, *, ax: Axes | None = None
) -> Axes:
    """For each pair of agents, the probability that a run of the first beats a run of the second."""
    named = _named(scores)
    found = {
        f"{a} over {b}": improvement(named[a], named[b]) for a, b in pairs or combinations(named, 2)
    }
    ax = _bars(found, "probability of improvement, with 95% interval", ax)
    ax.axvline(0.5, color=GREY, linestyle=":")
    ax.set_xlim(-0.02, 1.02)
    return ax


def profiles(scores: Scores, *, ax: Axes | None = None) -> Axes:
    """For each agent, the share of all its runs that score above each level."""
    ax = ax or axes("", "")
    ax.set(xlabel=ax.get_xlabel() or "score", ylabel=ax.get_ylabel() or "share of runs above it")
    for index, (name, table) in enumerate(_named(scores).items()):
        ax.ecdf(np.ravel(table), complementary=True, label=name, linestyle=DASHES[index % 4])
    ax.set_ylim(-0.02, 1.02)
    return ax


def _named(scores: Scores) -> Mapping[str, Any]:
    return (
        {arm: scores.table([arm]) for arm in scores.arms} if isinstance(scores, Study) else scores
    )


def _bars(found: Mapping[str, Estimate], label: str, ax: Axes | None) -> Axes:
    ax = ax or axes("", "", size=(6.4, 1.1 + 0.45 * len(found)))
    for row, x in enumerate(found.values()):
        ax.hlines(row, x.low, x.high, color=COLORS[row % 6], linewidth=12, alpha=0.5)
        ax.plot(x.value, row, "k|", markersize=14)
    ax.set(xlabel=ax.get_xlabel() or label, ylim=(len(found) - 0.5, -0.5))
    ax.set_yticks(range(len(found)), list(found))
    return ax
