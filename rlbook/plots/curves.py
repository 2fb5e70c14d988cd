"""Learning curves of single runs and of studies."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from rlbook.history import History, Series
from rlbook.plots.canvas import COLORS, axes
from rlbook.studies import Study

LABELS = {
    "kl": "KL from the old policy (nats)",
    "entropy": "entropy (nats)",
    "grad_norm": "gradient norm",
    "lam": "λ",
    "q": "mean Q",
    "alpha": "α",
    "epsilon": "ε",
}
DASHES = ("-", "--", "-.", ":")  # a second cue beside colour


def label_of(metric: str) -> str:
    return LABELS.get(metric, metric.replace("_", " "))


def step_axes(metric: str, ax: Axes | None = None) -> Axes:
    ax = ax or axes("", "")
    ax.set(xlabel=ax.get_xlabel() or "env steps", ylabel=ax.get_ylabel() or label_of(metric))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return ax


def trend(series: Series) -> Series:
    """A running mean over a twenty-fifth of the run."""
    return series.smoothed(int(series.steps.max(initial=0)) // 25 + 1)


def as_stored(series: Series, stretch: float) -> Series:
    """Averaged over the same stretches as a study's curves, or it would seem noisier than they are, and ahead."""
    return series.binned(np.arange(stretch, series.steps[-1] + stretch, stretch))


def curves(
    runs: History | Mapping[str, History], metric: str = "episode_return", *, ax: Axes | None = None
) -> Axes:
    """A running mean of `metric`, for one history or for several by name."""
    named = {"": runs} if isinstance(runs, History) else runs
    if not isinstance(named, Mapping) or not all(
        isinstance(history, Mapping) for history in named.values()
    ):
        raise ValueError(
            f"curves takes a history, or a dict of them by name, not {runs!r}. rl.read_history reads one."
        )
    ax = step_axes(metric, ax)
    for index, (name, history) in enumerate(named.items()):
        line = trend(history[metric])
        ax.plot(line.steps, line.values, label=name or None, linestyle=DASHES[index % 4])
    return ax


def bands(
    study: Study,
    metric: str = "episode_return",
    *,
    arms: Sequence[str] | None = None,
    own: History | Mapping[str, History] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each arm's mean over seeds, in a band from its lowest seed to its highest, behind your `own` runs."""
    ax = step_axes(metric, ax)
    for arm in arms or study.arms:
        steps, values = study.curves(arm, metric)
        index = study.arms.index(arm)  # so an arm keeps its colour in every figure
        color = COLORS[index % 6]
        ax.fill_between(steps, values.min(0), values.max(0), color=color, alpha=0.18, linewidth=0)
        ax.plot(
            steps,
            values.mean(0),
            color=color,
            linestyle=DASHES[index % 4],
            label=f"{arm} ({len(values)} seeds)",
        )
    for index, (name, history) in enumerate(
        ({"your run": own} if isinstance(own, History) else own or {}).items()
    ):
        if len(series := history[metric]):
            line = as_stored(series, steps[0])
            ax.plot(
                line.steps,
                line.values,
                color="black",
                linewidth=1.2,
                linestyle=DASHES[index % 4],
                label=name,
            )
    return ax


def scores(study: Study, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A dot for each seed's score, and a bar at each arm's mean."""
    ax = ax or axes("", "")
    label = "evaluation return" if metric is None else f"mean {label_of(metric)}"
    ax.set(xlabel=ax.get_xlabel() or "arm (a dot per seed)", ylabel=ax.get_ylabel() or label)
    for index, arm in enumerate(study.arms):
        values, color = study.scores(arm, metric), COLORS[index % 6]
        ax.scatter(index + np.linspace(-0.15, 0.15, len(values)), values, color=color, s=22)
        ax.hlines(values.mean(), index - 0.28, index + 0.28, color=color)
    ax.set_xticks(range(len(study.arms)), study.arms, fontsize=9)
    return ax
