"""Labelled axes in the book's style, and their way to the screen."""

import io
import sys
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

COLORS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
"""Okabe and Ito's colour-blind-safe palette: blue, vermilion, green, orange, purple, sky blue, black."""
GREY = "#777777"
"""For reference lines, and whatever else should stay in the background."""
DPI, SCREEN_DPI = 130, 96  # drawn larger than shown, to stay sharp on dense screens

Drawing = Figure | Axes | Sequence[Axes]


class Canvas(Figure):
    """A figure with labelled lines gets a legend if it has none, however it is drawn or saved."""

    def draw(self, renderer: Any) -> None:
        _add_legend(self)
        super().draw(renderer)


def panels(*labels: tuple[str, ...], size: tuple[float, float] | None = None) -> list[Axes]:
    """A figure with a panel for each `(x label, y label)` or `(x label, y label, title)`, up to three in a row."""
    columns = 2 if len(labels) == 4 else min(len(labels), 3)
    rows = -(-len(labels) // columns)
    figure = Canvas(
        size or ((6.4, 8.8, 9.6)[columns - 1], 3.2 if rows == 1 else 2.7 * rows),
        layout="constrained",
    )
    for index, (x, y, *title) in enumerate(labels):
        ax = figure.add_subplot(rows, columns, index + 1, xlabel=x, ylabel=y, axisbelow=True)
        ax.set_title("".join(title), fontsize=10.5)
        ax.set_prop_cycle(color=COLORS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    return figure.axes


def axes(x: str, y: str, title: str = "", *, size: tuple[float, float] | None = None) -> Axes:
    """A figure with one panel."""
    return panels((x, y, title), size=size)[0]


def figure_of(drawing: Any) -> Figure:
    """The figure behind a figure, its axes, or a list of them."""
    first = drawing[0] if isinstance(drawing, Sequence) and drawing else drawing
    if not isinstance(first, Figure | Axes):
        raise ValueError(
            f"Expected a matplotlib figure or axes, not {drawing!r}. Return what rl.plots.axes gave you."
        )
    return first.figure  # type: ignore[return-value]


def _add_legend(figure: Figure) -> None:
    """One legend under panels that show the same things, where it hides no curve. Otherwise one in each panel."""
    if figure.legends or any(ax.get_legend() for ax in figure.axes):
        return
    labelled = [ax for ax in figure.axes if ax.get_legend_handles_labels()[0]]
    entries = [
        entry for ax in labelled for entry in zip(*ax.get_legend_handles_labels(), strict=True)
    ]
    handles = {label: handle for handle, label in entries}
    looks = {
        (label, f"{h.get_color()}{h.get_linestyle()}" if isinstance(h, Line2D) else label)
        for h, label in entries
    }
    if len(entries) > len(handles) == len(looks) == len({look for _, look in looks}):
        figure.legend(
            handles.values(),
            handles,
            loc="outside lower center",
            ncols=4,
            fontsize=9,
            frameon=False,
        )
    else:
        for ax in labelled:
            ax.legend(fontsize=9, framealpha=0.8)


def to_png(drawing: Drawing) -> tuple[bytes, int]:
    """The picture, and the width to show it at. A figure with labelled lines gets a legend if it has none."""
    figure = figure_of(drawing)
    _add_legend(figure)
    raw, packed = io.BytesIO(), io.BytesIO()
    figure.savefig(raw, format="png", dpi=DPI, facecolor="white", pil_kwargs={"compress_level": 0})
    image = Image.open(raw).convert("RGB")
    # A palette makes a plot a third of the size. Maximum coverage keeps rare colours, and white, as they are.
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(packed, "png")
    return packed.getvalue(), round(image.width * SCREEN_DPI / DPI)


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def display_png(
    png: bytes, width: int, alt: str, *, widget: Any = None, **display_options: Any
) -> Any:
    """Show a picture. With a widget too, a live notebook shows the widget and a static viewer the picture."""
    from IPython.display import display

    if not in_notebook():
        return None
    data = {"image/png": png, "text/plain": f"Figure: {alt}"}
    if widget is not None:
        data = widget._repr_mimebundle_() | data
    return display(
        data, metadata={"image/png": {"alt": alt, "width": width}}, raw=True, **display_options
    )


def show(drawing: Drawing, *, alt: str) -> None:
    """Show a figure in a notebook. `alt` says what it shows, for a reader who cannot see it.

    In a script there is nowhere to show it: call `ax.figure.savefig(path)`.
    """
    display_png(*to_png(drawing), alt)
