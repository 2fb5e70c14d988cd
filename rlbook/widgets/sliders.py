"""A figure that follows its sliders."""

import html
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets

from rlbook._utils.checks import name_of, suggest
from rlbook.plots.canvas import Drawing, display_png, figure_of, to_png
from rlbook.widgets.view import View


class Slider:
    """What `slider` returns. `controls` holds the sliders by name, and `image` the present picture."""

    def __init__(
        self,
        draw: Callable[..., Drawing],
        alt: str,
        ranges: Mapping[str, Sequence[Any]],
        labels: Mapping[str, str],
    ) -> None:
        self.draw, self.alt = draw, alt
        parameters = inspect.signature(draw).parameters
        for name in ranges:
            if name not in parameters:
                raise TypeError(
                    f"{name_of(draw)} has no argument {name!r}. {suggest(name, parameters)}"
                )
        self.controls = {
            name: _control(labels.get(name, name), values, parameters[name].default)
            for name, values in ranges.items()
        }
        # Jupyter swallows an error raised inside a widget, so try both ends of each range out here first.
        for name, control in self.controls.items():
            for _, end in (control.options[0], control.options[-1]):
                figure_of(draw(**self.values | {name: end}))
            control.observe(self._redraw, "value")
        png, self.width = to_png(draw(**self.values))
        self.image = ipywidgets.Image(value=png, format="png", width=self.width)
        self.error = ipywidgets.HTML()
        self.widget = ipywidgets.VBox([*self.controls.values(), self.error, self.image])

    @property
    def values(self) -> dict[str, Any]:
        """Where each slider stands, by name."""
        return {name: control.value for name, control in self.controls.items()}

    def _redraw(self, change: Any) -> None:
        try:
            self.image.value, self.error.value = to_png(self.draw(**self.values))[0], ""
        except Exception as error:
            self.error.value = (
                f"<b>{html.escape(f'{name_of(self.draw)} failed at {self.values}: {error!r}')}</b>"
            )

    def _ipython_display_(self) -> None:
        setting = ", ".join(
            f"{control.description} = {control.label}" for control in self.controls.values()
        )
        display_png(
            bytes(self.image.value),
            self.width,
            f"{self.alt} Shown for {setting}.",
            widget=View(self.widget),
        )


def _control(label: str, values: Sequence[Any], start: Any) -> ipywidgets.SelectionSlider:
    if isinstance(values, tuple):
        if len(values) != 3 or not (values[0] < values[1] and values[2] > 0):
            raise ValueError(
                f"Give {label} as (low, high, step) or as a list of values, not {values!r}."
            )
        low, high, step = values
        values = [
            round(low + index * step, 10) for index in range(int((high - low) / step + 1e-9) + 1)
        ]
    values = list(values)
    if len(values) < 2:
        raise ValueError(f"The slider {label} needs at least two values, not {values!r}.")
    if start is not inspect.Parameter.empty and start not in values:
        raise ValueError(
            f"{label} starts at {start!r}, which is not one of its values. Change that default."
        )
    return ipywidgets.SelectionSlider(
        options=[
            (f"{value:g}" if isinstance(value, float) else str(value), value) for value in values
        ],
        index=values.index(start) if start in values else 0,
        description=label,
        continuous_update=False,  # a redraw is slower than a drag
        style={"description_width": "initial"},
        layout={"width": "32em", "max_width": "100%"},
    )


def slider(
    draw: Callable[..., Drawing],
    *,
    alt: str,
    labels: Mapping[str, str] | None = None,
    **ranges: Sequence[Any],
) -> Slider:
    """A slider for each keyword, above the figure that `draw(**values)` returns. End a cell with it to show it.

    A range is a tuple `(low, high, step)` or a list of values, and starts at `draw`'s default for that argument.
    `labels` gives sliders other names than their keywords. `alt` says what the figure shows.
    """
    if not ranges:
        raise ValueError("slider needs at least one range, as in lam=(0.0, 1.0, 0.05).")
    return Slider(draw, alt, ranges, labels or {})
