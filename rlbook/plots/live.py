"""A plot that redraws itself while an agent trains."""

import time
from collections.abc import Sequence
from typing import Any

from rlbook._utils.checks import suggest
from rlbook.agents.base.agent import Agent
from rlbook.history import History, Series
from rlbook.plots.canvas import COLORS, display_png, in_notebook, panels, to_png
from rlbook.plots.curves import as_stored, bands, label_of, step_axes, trend
from rlbook.studies import Study

SETTINGS = (
    "epsilon",
    "alpha",
    "lr",
    "lam",
)  # these have no noise, so a running mean would only lag behind them


class Live:
    """A watcher for `rl.train`: a panel per metric, with its points and their running mean.

    With `study`, that study's bands stand behind the run. Outside a notebook it draws once, at the end, and leaves
    the result in `figure`.
    """

    def __init__(
        self, *metrics: str, study: Study | None = None, arms: Sequence[str] | None = None
    ) -> None:
        self.metrics = metrics or ("episode_return",)
        self.axes = panels(*[("", "")] * len(self.metrics))
        self.figure = self.axes[0].figure
        self._lines = []
        for metric, ax in zip(self.metrics, self.axes, strict=True):
            step_axes(metric, ax)
            if study is not None:
                bands(study, metric, arms=arms, ax=ax)
            color = COLORS[0] if study is None else "black"
            (points,) = ax.plot(
                [], [], ".", color=color, alpha=0.25, markersize=4, markeredgewidth=0
            )
            (line,) = ax.plot(
                [], [], color=color, linewidth=1.3, label=None if study is None else "your run"
            )
            self._lines.append((points, line))
        self._stretch = study.curves((arms or study.arms)[0], self.metrics[0])[0][0] if study else 0
        self._handle: Any = None
        self._due = 0.0

    def __call__(self, agent: Agent) -> None:
        for metric in self.metrics:
            if metric not in agent.history and _has_learned(agent):
                raise ValueError(
                    f"{type(agent).__name__} records no {metric!r}. {suggest(metric, agent.history)}"
                )
        if (start := time.monotonic()) >= self._due:
            if in_notebook():
                self._draw(agent)
            # Once a second at most, and never more than a tenth of the time.
            self._due = start + max(1.0, 10 * (time.monotonic() - start))

    def finish(self, agent: Agent) -> None:
        """Draw the whole run. `rl.train` calls it at the end."""
        if self._due:
            self._draw(agent)
        self._handle, self._due = None, 0.0  # a later run draws under its own cell

    def _mean(self, metric: str, series: Series) -> Series:
        if metric in SETTINGS or not len(series):
            return series
        return as_stored(series, self._stretch) if self._stretch else trend(series)

    def _draw(self, agent: Agent) -> None:
        for metric, ax, (points, line) in zip(self.metrics, self.axes, self._lines, strict=True):
            if metric not in agent.history:
                continue
            series: Series = agent.history[metric]
            mean, stride = self._mean(metric, series), len(series) // 2000 + 1
            points.set_data(series.steps[::stride], series.values[::stride])
            line.set_data(*(x[:: len(mean) // 2000 + 1] for x in (mean.steps, mean.values)))
            if ax.collections:  # relim would forget the bands
                ax.update_datalim(points.get_xydata())
            else:
                ax.relim()
            ax.autoscale_view()
        names = ", ".join(map(label_of, self.metrics))
        alt = f"Training curves of {type(agent).__name__} over {agent.steps:,} env steps: {names}."
        target = (
            {"display_id": True}
            if self._handle is None
            else {"display_id": self._handle.display_id, "update": True}
        )
        self._handle = display_png(*to_png(self.axes), alt, **target) or self._handle


def _has_learned(agent: Agent) -> bool:
    """Until it has, a missing metric may only be late."""
    return not agent.warmup_left() and not set(agent.history) <= set(History())
