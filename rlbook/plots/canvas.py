"""Labelled axes in the book's style, and their way to the screen."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from rlbook._utils.progress import in_notebook

if TYPE_CHECKING:
    from IPython.display import DisplayHandle

COLORS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
"""Okabe and Ito's colour-blind-safe blue, vermilion, green, orange, purple, sky blue and black."""
GREY = "#777777"
"""For reference lines, and whatever else should stay in the background."""
DASHES = ("-", "--", "-.", ":")  # a second cue beside colour

# A figure is drawn larger than it is shown, to stay sharp on dense screens.
DPI = 130
SCREEN_DPI = 96

# In inches.
WIDTH_BY_COLUMNS = {1: 6.4, 2: 8.8, 3: 9.6}
SINGLE_ROW_HEIGHT = 3.2
ROW_HEIGHT = 2.7

Drawing = Figure | Axes | Sequence[Axes]


class Canvas(Figure):
    """A figure with labelled lines gets a legend if it has none, however it is drawn or saved."""

    def draw(self, renderer: RendererBase) -> None:
        _add_legend(self)
        super().draw(renderer)


def panels(*labels: tuple[str, ...], size: tuple[float, float] | None = None) -> list[Axes]:
    """A figure with a panel for each `(x label, y label)` or `(x label, y label, title)`.

    Up to three stand in a row. `size` is the whole figure's width and height, in inches.
    """
    columns = 2 if len(labels) == 4 else min(len(labels), 3)
    rows = math.ceil(len(labels) / columns)
    height = SINGLE_ROW_HEIGHT if rows == 1 else ROW_HEIGHT * rows
    figure = Canvas(size or (WIDTH_BY_COLUMNS[columns], height), layout="constrained")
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


def labeled_axes(ax: Axes | None, x: str, y: str, size: tuple[float, float] | None = None) -> Axes:
    """`ax` with these labels where it has none of its own, or a new figure if it is None."""
    ax = ax or axes("", "", size=size)
    ax.set(xlabel=ax.get_xlabel() or x, ylabel=ax.get_ylabel() or y)
    return ax


def nth_color(index: int) -> str:
    """The palette over and over, without black, which is kept for the reader's own run."""
    colors = COLORS[:-1]
    return colors[index % len(colors)]


def nth_dashes(index: int) -> str:
    return DASHES[index % len(DASHES)]


def figure_of(drawing: Drawing) -> Figure:
    """The figure behind a figure, its axes, or a list of them."""
    first = drawing[0] if isinstance(drawing, Sequence) and drawing else drawing
    if not isinstance(first, Figure | Axes):
        raise ValueError(
            f"Expected a matplotlib figure or axes, not {drawing!r}. "
            "Return what rl.plots.axes gave you."
        )
    return first.figure  # type: ignore[return-value]


def _add_legend(figure: Figure) -> None:
    """Panels that show the same things share one below them, where it hides no curve."""
    if figure.legends or any(ax.get_legend() for ax in figure.axes):
        return
    labeled_panels = []
    entries: list[tuple[str, Artist]] = []
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        if handles:
            labeled_panels.append(ax)
            entries += zip(labels, handles, strict=True)

    if _can_share_legend(entries):
        by_label = dict(entries)
        figure.legend(
            by_label.values(),
            by_label.keys(),
            loc="outside lower center",
            ncols=4,
            fontsize=9,
            frameon=False,
        )
    else:
        for ax in labeled_panels:
            ax.legend(fontsize=9, framealpha=0.8)


def _can_share_legend(entries: list[tuple[str, Artist]]) -> bool:
    """Whether a label comes up twice, while labels and looks match one to one."""
    pairs = {(label, _look(label, handle)) for label, handle in entries}
    labels = {label for label, _ in pairs}
    looks = {look for _, look in pairs}
    return len(labels) < len(entries) and len(labels) == len(looks) == len(pairs)


def _look(label: str, handle: Artist) -> str:
    """What tells a line from others. Anything else is taken to look as its label says."""
    if isinstance(handle, Line2D):
        return f"{handle.get_color()}{handle.get_linestyle()}"
    return label


class Picture(NamedTuple):
    png: bytes
    width: int  # to show it at, in screen pixels


def to_png(drawing: Drawing) -> Picture:
    """The drawing as a small PNG. A figure with labelled lines gets a legend if it has none."""
    figure = figure_of(drawing)
    _add_legend(figure)
    raw = io.BytesIO()
    figure.savefig(raw, format="png", dpi=DPI, facecolor="white", pil_kwargs={"compress_level": 0})
    image = Image.open(raw).convert("RGB")

    # A palette makes a plot a third of the size. Maximum coverage keeps rare colours, and white,
    # as they are.
    small = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    file = io.BytesIO()
    small.save(file, "png")
    return Picture(file.getvalue(), width=round(image.width * SCREEN_DPI / DPI))


def display_picture(
    picture: Picture,
    alt: str,
    *,
    view: Mapping[str, object] | None = None,
    **display_options: object,
) -> "DisplayHandle | None":
    """Show a picture, if this is a notebook. The other keywords are for IPython's `display`.

    Given the `view` of a widget too, a live notebook shows that, and a static viewer the picture.
    """
    from IPython.display import display

    if not in_notebook():
        return None
    data = {**(view or {}), "image/png": picture.png, "text/plain": f"Figure: {alt}"}
    metadata = {"image/png": {"alt": alt, "width": picture.width}}
    return display(data, metadata=metadata, raw=True, **display_options)


def show(drawing: Drawing, *, alt: str) -> None:
    """Show a figure in a notebook. `alt` says what it shows, for a reader who cannot see it.

    In a script there is nowhere to show it: call `ax.figure.savefig(path)`.
    """
    display_picture(to_png(drawing), alt)
