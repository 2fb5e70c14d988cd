"""A figure that follows its sliders."""

import html
import inspect
from collections.abc import Callable, Mapping, Sequence

import ipywidgets

from rlbook._utils.checks import name_of, suggest
from rlbook.plots.canvas import Drawing, Picture, display_picture, figure_of, to_png
from rlbook.widgets.view import view_of

Range = tuple[float, float, float] | Sequence[object]
"""`(low, high, step)`, or a list of values."""


def slider(
    draw: Callable[..., Drawing],
    *,
    alt: str,
    labels: Mapping[str, str] | None = None,
    **ranges: Range,
) -> "Slider":
    """A slider for each keyword, above the figure that `draw(**values)` returns.

    End a cell with it to show it.

    Args:
        draw: A function that returns a figure or its axes. Each slider starts at its default.
        alt: What the figure shows, for a reader who cannot see it.
        labels: Other names for the sliders than their keywords.
        ranges: For arguments of `draw`, a tuple `(low, high, step)` or a list of values.
    """
    if not ranges:
        raise ValueError("slider needs at least one range, as in lam=(0.0, 1.0, 0.05).")
    return Slider(draw, alt, ranges, labels or {})


class Slider:
    """What `slider` returns. `controls` holds the sliders by name, and `image` the picture."""

    def __init__(
        self,
        draw: Callable[..., Drawing],
        alt: str,
        ranges: Mapping[str, Range],
        labels: Mapping[str, str],
    ) -> None:
        self.draw = draw
        self.alt = alt
        parameters = inspect.signature(draw).parameters
        for name in ranges:
            if name not in parameters:
                hint = suggest(name, parameters)
                raise TypeError(f"{name_of(draw)} has no argument {name!r}. {hint}")
        self.controls = {
            name: _control(labels.get(name, name), values, start=parameters[name].default)
            for name, values in ranges.items()
        }
        self._try_the_ends()

        picture = to_png(draw(**self.values))
        self.width = picture.width
        self.image = ipywidgets.Image(value=picture.png, format="png", width=picture.width)
        self.error = ipywidgets.HTML()
        self.widget = ipywidgets.VBox([*self.controls.values(), self.error, self.image])
        for control in self.controls.values():
            control.observe(self._redraw, "value")

    @property
    def values(self) -> dict[str, object]:
        """Where each slider stands, by name."""
        return {name: control.value for name, control in self.controls.items()}

    def _try_the_ends(self) -> None:
        """Jupyter swallows an error raised inside a widget, so draw at each range's ends here."""
        for name, control in self.controls.items():
            for _, end in (control.options[0], control.options[-1]):
                values = {**self.values, name: end}
                figure_of(self.draw(**values))

    def _redraw(self, change: object) -> None:
        try:
            self.image.value = to_png(self.draw(**self.values)).png
        except Exception as error:
            message = f"{name_of(self.draw)} failed at {self.values}: {error!r}"
            self.error.value = f"<b>{html.escape(message)}</b>"
        else:
            self.error.value = ""

    def _ipython_display_(self) -> None:
        setting = ", ".join(f"{x.description} = {x.label}" for x in self.controls.values())
        picture = Picture(bytes(self.image.value), self.width)
        display_picture(picture, f"{self.alt} Shown for {setting}.", view=view_of(self.widget))


def _control(label: str, given: Range, start: object) -> ipywidgets.SelectionSlider:
    values = _spaced(label, given) if isinstance(given, tuple) else list(given)
    if len(values) < 2:
        raise ValueError(f"The slider {label} needs at least two values, not {values!r}.")
    if start is inspect.Parameter.empty:
        index = 0
    elif start in values:
        index = values.index(start)
    else:
        raise ValueError(
            f"{label} starts at {start!r}, which is not one of its values. Change that default."
        )
    return ipywidgets.SelectionSlider(
        options=[(_text(value), value) for value in values],
        index=index,
        description=label,
        continuous_update=False,  # a redraw is slower than a drag
        style={"description_width": "initial"},
        layout={"width": "32em", "max_width": "100%"},
    )


def _spaced(label: str, given: tuple) -> list[object]:
    """The values of `(low, high, step)`, with `high` if a step lands on it."""
    if len(given) != 3 or not (given[0] < given[1] and given[2] > 0):
        raise ValueError(
            f"Give {label} as (low, high, step) or as a list of values, not {given!r}."
        )
    low, high, step = given
    # In floats, 0.3 / 0.1 falls just short of 3, and 3 × 0.1 is just over 0.3.
    count = int((high - low) / step + 1e-9) + 1
    return [round(low + index * step, 10) for index in range(count)]


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
