"""Learning curves of single runs and of studies."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from rlbook.history import History, Series
from rlbook.plots.canvas import labeled_axes, nth_color, nth_dashes
from rlbook.studies import Study
from rlbook.studies.statistics import mean_interval

LABELS = {
    "kl": "KL from the old policy (nats)",
    "entropy": "entropy (nats)",
    "grad_norm": "gradient norm",
    "lam": "λ",
    "q": "mean Q",
    "alpha": "α",
    "epsilon": "ε",
}


def label_of(metric: str) -> str:
    return LABELS.get(metric, metric.replace("_", " "))


def step_axes(metric: str, ax: Axes | None = None) -> Axes:
    """Axes for a metric against env steps, which are written as in 20k."""
    ax = labeled_axes(ax, "env steps", label_of(metric))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return ax


def trend(series: Series) -> Series:
    """A running mean over a twenty-fifth of the run."""
    steps = int(series.steps.max(initial=0))
    return series.smoothed(steps // 25 + 1)


def as_stored(series: Series, stretch: float) -> Series:
    """The means over each `stretch` of steps, as a study stores its curves.

    Smoothed in any other way, a run would seem noisier than the study's runs, and ahead of them.
    """
    ends = np.arange(stretch, series.steps[-1] + stretch, stretch)
    return series.binned(ends)


def curves(
    runs: History | Mapping[str, History], metric: str = "episode_return", *, ax: Axes | None = None
) -> Axes:
    """A running mean of `metric`, for one history or for several by name."""
    histories = {"": runs} if isinstance(runs, History) else runs
    is_mapping = isinstance(histories, Mapping)
    if not is_mapping or not all(isinstance(x, Mapping) for x in histories.values()):
        raise ValueError(
            f"curves takes a history, or a dict of them by name, not {runs!r}. "
            "rl.read_history reads one."
        )
    ax = step_axes(metric, ax)
    for index, (name, history) in enumerate(histories.items()):
        line = trend(history[metric])
        ax.plot(line.steps, line.values, label=name or None, linestyle=nth_dashes(index))
    return ax


def bands(
    study: Study,
    metric: str = "episode_return",
    *,
    arms: Sequence[str] | None = None,
    own: History | Mapping[str, History] | None = None,
    interval: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each arm's mean over seeds, in a band from its lowest seed to its highest.

    `arms` picks some of the study's. `own` is a history of yours, or several by name, to draw in
    black in front of them. With `interval`, the band is the mean's 95% t interval at each step,
    which narrows as seeds are added.
    """
    ax = step_axes(metric, ax)
    for arm in arms or study.arms:
        steps, values = study.curves(arm, metric)
        index = study.arms.index(arm)  # so an arm keeps its colour in every figure
        color = nth_color(index)
        label = f"{arm} ({len(values)} seeds{', 95% interval' if interval else ''})"
        low, high = mean_interval(values) if interval else (values.min(0), values.max(0))
        ax.fill_between(steps, low, high, color=color, alpha=0.18, linewidth=0)
        ax.plot(steps, values.mean(0), color=color, linestyle=nth_dashes(index), label=label)

    if isinstance(own, History):
        _draw_own_runs(ax, {"your run": own}, metric, stretch=steps[0])
    elif own:
        _draw_own_runs(ax, own, metric, stretch=steps[0])
    return ax


def _draw_own_runs(ax: Axes, runs: Mapping[str, History], metric: str, stretch: float) -> None:
    for index, (name, history) in enumerate(runs.items()):
        series = history[metric]
        if not len(series):
            continue
        line = as_stored(series, stretch) if stretch else series  # evaluations start at step 0
        dashes = nth_dashes(index)
        ax.plot(line.steps, line.values, color="black", linewidth=1.2, linestyle=dashes, label=name)


def scores(
    study: Study,
    metric: str | None = None,
    *,
    arms: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each seed's score, and a bar at each arm's mean."""
    label = "evaluation return" if metric is None else f"mean {label_of(metric)}"
    ax = labeled_axes(ax, "arm (a dot per seed)", label)
    arms = arms or study.arms
    for index, arm in enumerate(arms):
        values = study.scores(arm, metric)
        color = nth_color(index)
        spread = np.linspace(-0.15, 0.15, len(values))  # so that equal scores do not overlap
        ax.scatter(index + spread, values, color=color, s=22)
        ax.hlines(values.mean(), index - 0.28, index + 0.28, color=color)
    ax.set_xticks(range(len(arms)), arms, fontsize=9)
    return ax
