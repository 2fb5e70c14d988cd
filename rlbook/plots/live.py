"""A plot that redraws itself while an agent trains."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rlbook._utils.checks import suggest
from rlbook._utils.progress import in_notebook
from rlbook.agents.base.agent import Agent
from rlbook.history import INFO, History, Series
from rlbook.plots.canvas import COLORS, display_picture, panels, to_png
from rlbook.plots.curves import as_stored, bands, label_of, step_axes, trend
from rlbook.studies import Study

NOISELESS = ("epsilon", "alpha", "lr", "lam")  # a running mean would only lag behind these
MOST_POINTS = 2000  # that are drawn of a series

# It redraws once a second at most, and for no more than a tenth of the time.
SECONDS_APART = 1.0
DRAWING_SHARE = 0.1


class Panel(NamedTuple):
    metric: str
    ax: Axes
    points: Line2D
    mean: Line2D


class Live:
    """A watcher for `rl.train`: a panel per metric, with its points and their running mean.

    With `study`, that study's bands stand behind the run. Outside a notebook it draws once, at the
    end, and leaves the result in `figure`.
    """

    def __init__(
        self, *metrics: str, study: Study | None = None, arms: Sequence[str] | None = None
    ) -> None:
        self.metrics = metrics or ("episode_return",)
        self.axes = panels(*[("", "") for _ in self.metrics])
        self.figure = self.axes[0].figure
        self._panels = [
            _empty_panel(metric, ax, study, arms)
            for metric, ax in zip(self.metrics, self.axes, strict=True)
        ]
        self._stretch = 0  # the steps that each of the study's points averages over
        if study is not None:
            first_arm = (arms or study.arms)[0]
            steps, _ = study.curves(first_arm, self.metrics[0])
            self._stretch = steps[0]
        self._display_id: str | None = None  # of the picture in the notebook
        self._next_draw = 0.0  # a time; 0 until the first update of a run

    def __call__(self, agent: Agent) -> None:
        for metric in self.metrics:
            is_early = metric.startswith(INFO) and not agent.history.count("episode_return")
            if metric not in agent.history and _has_learned(agent) and not is_early:
                hint = suggest(metric, agent.history)
                raise ValueError(f"{type(agent).__name__} records no {metric!r}. {hint}")

        self.draw_if_due(agent.history, agent.steps, type(agent).__name__)

    def draw_if_due(self, history: History, steps: int, title: str) -> None:
        """As `draw`, unless it has drawn only a moment ago."""
        start = time.monotonic()
        if start < self._next_draw:
            return
        if in_notebook():
            self.draw(history, steps, title)
        seconds = time.monotonic() - start
        self._next_draw = start + max(SECONDS_APART, seconds / DRAWING_SHARE)

    def finish(self, agent: Agent) -> None:
        """Draw the whole run. `rl.train` calls it at the end."""
        if self._next_draw:
            self.draw(agent.history, agent.steps, type(agent).__name__)
        self._display_id = None  # a later run draws under its own cell
        self._next_draw = 0.0

    def draw(self, history: History, steps: int, title: str) -> None:
        """Show the history of `steps` env steps. `title` says whose it is, in the alt text."""
        for panel in self._panels:
            if panel.metric in history:
                self._fill(panel, history[panel.metric])

        picture = to_png(self.axes)
        names = ", ".join(map(label_of, self.metrics))
        alt = f"Training curves of {title} over {steps:,} env steps: {names}."
        if self._display_id is not None:
            display_picture(picture, alt, display_id=self._display_id, update=True)
        elif handle := display_picture(picture, alt, display_id=True):
            self._display_id = handle.display_id

    def _fill(self, panel: Panel, series: Series) -> None:
        panel.points.set_data(*_thinned(series))
        panel.mean.set_data(*_thinned(self._mean(panel.metric, series)))
        if panel.ax.collections:  # relim would forget the bands
            panel.ax.update_datalim(panel.points.get_xydata())
        else:
            panel.ax.relim()
        panel.ax.autoscale_view()

    def _mean(self, metric: str, series: Series) -> Series:
        if metric in NOISELESS or not len(series):
            return series
        if self._stretch:
            return as_stored(series, self._stretch)
        return trend(series)


def _empty_panel(metric: str, ax: Axes, study: Study | None, arms: Sequence[str] | None) -> Panel:
    step_axes(metric, ax)
    color = COLORS[0]
    label = None
    if study is not None:
        bands(study, metric, arms=arms, ax=ax)
        color = "black"
        label = "your run"
    (points,) = ax.plot([], [], ".", color=color, alpha=0.25, markersize=4, markeredgewidth=0)
    (mean,) = ax.plot([], [], color=color, linewidth=1.3, label=label)
    return Panel(metric, ax, points, mean)


def _thinned(series: Series) -> tuple[np.ndarray, np.ndarray]:
    stride = len(series) // MOST_POINTS + 1
    return series.steps[::stride], series.values[::stride]


def _has_learned(agent: Agent) -> bool:
    """Whether an update has recorded its metrics. Until then, a missing one may only be late."""
    update_metrics = [name for name in agent.history if not name.startswith(("episode_", INFO))]
    return not agent.warmup_left() and bool(update_metrics)
