"""Pictures of grid tasks, in the book's colour-blind-safe palette."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
YELLOW = "#F0E442"

FLOOR = "#FFFFFF"
SHADE = "#E4E4E4"
LINE = "#BBBBBB"
WALL = "#555555"

# In pixels. Cells are sized for the board to fit BOARD_SIDE, but stay within their own limits.
BOARD_SIDE = 350
SMALLEST_CELL = 4
LARGEST_CELL = 40
CAPTION_HEIGHT = 22


def checked_render_mode(render_mode: str | None) -> str | None:
    """`render_mode`, or a ValueError if a task that only returns pictures cannot offer it."""
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
    return render_mode


class Board:
    """A grid of floor to draw on, with a line of text below it unless `caption` is None.

    A place is (row, column), and may lie between cells. A `size` is a share of a cell's side.
    `side` is that side in pixels, and `draw` is Pillow's pen, for any other shape.
    """

    def __init__(self, height: int, width: int, caption: str | None = None) -> None:
        side_to_fit = BOARD_SIDE // max(height, width)
        self.side = min(max(side_to_fit, SMALLEST_CELL), LARGEST_CELL)
        right = width * self.side
        bottom = height * self.side
        margin = 0 if caption is None else CAPTION_HEIGHT

        # One more pixel each way holds the last cell's outline.
        self.image = Image.new("RGB", (right + 1, bottom + 1 + margin), FLOOR)
        self.draw = ImageDraw.Draw(self.image)
        for place in np.ndindex(height, width):
            self.fill(place, FLOOR)
        if caption:
            self.draw.text((2, bottom + 12), caption, "black", anchor="lm", font_size=14)

    def center(self, place: Sequence[float]) -> tuple[float, float]:
        """The pixel (x, y) in the middle of a cell."""
        row, column = place
        return (column + 0.5) * self.side, (row + 0.5) * self.side

    def box(self, place: Sequence[float], size: float = 1.0) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of a square around a cell's middle, in pixels."""
        x, y = self.center(place)
        half = size * self.side / 2
        return x - half, y - half, x + half, y + half

    def fill(self, place: Sequence[float], color: str) -> None:
        """Paint a whole cell, and keep its outline."""
        self.draw.rectangle(self.box(place), color, LINE)

    def square(self, place: Sequence[float], color: str, size: float = 0.6) -> None:
        self.draw.rectangle(self.box(place, size), color)

    def disc(self, place: Sequence[float], color: str, size: float = 0.65) -> None:
        self.draw.ellipse(self.box(place, size), color)

    def ring(self, place: Sequence[float], color: str, size: float = 0.9) -> None:
        self.draw.ellipse(self.box(place, size), outline=color, width=max(self.side // 12, 1))

    def triangle(self, place: Sequence[float], color: str, size: float = 0.75) -> None:
        left, top, right, bottom = self.box(place, size)
        self.draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], color)

    def cross(self, place: Sequence[float], color: str, size: float = 0.5) -> None:
        left, top, right, bottom = self.box(place, size)
        self.draw.line([left, top, right, bottom], color, 2)
        self.draw.line([left, bottom, right, top], color, 2)

    def label(self, place: Sequence[float], text: str, color: str = "black") -> None:
        font_size = max(self.side * 0.45, 6)
        self.draw.text(self.center(place), text, color, anchor="mm", font_size=font_size)

    def picture(self) -> np.ndarray:
        """What `render` returns: [height, width, 3], uint8."""
        return np.asarray(self.image)
