"""Pictures of grid tasks, in the book's colour-blind-safe palette."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442",
)  # fmt: skip
FLOOR, SHADE, LINE, WALL = "#FFFFFF", "#E4E4E4", "#BBBBBB", "#555555"


class Board:
    """A grid of floor to draw on. A place is (row, column), and `size` is a share of a cell's side."""

    def __init__(self, height: int, width: int, caption: str | None = None) -> None:
        self.side = side = max(min(40, 350 // max(height, width)), 4)
        self.image = Image.new(
            "RGB", (width * side + 1, height * side + 1 + 22 * (caption is not None)), FLOOR
        )
        self.draw = ImageDraw.Draw(self.image)
        for place in np.ndindex(height, width):
            self.fill(place, FLOOR)
        if caption:
            self.draw.text((2, height * side + 12), caption, "black", anchor="lm", font_size=14)

    def box(self, place: Sequence[float], size: float = 1.0) -> tuple[float, float, float, float]:
        x, y, half = (
            (place[1] + 0.5) * self.side,
            (place[0] + 0.5) * self.side,
            size * self.side / 2,
        )
        return x - half, y - half, x + half, y + half

    def fill(self, place: Sequence[float], colour: str) -> None:
        self.draw.rectangle(self.box(place), colour, LINE)

    def square(self, place: Sequence[float], colour: str, size: float = 0.6) -> None:
        self.draw.rectangle(self.box(place, size), colour)

    def disc(self, place: Sequence[float], colour: str, size: float = 0.65) -> None:
        self.draw.ellipse(self.box(place, size), colour)

    def ring(self, place: Sequence[float], colour: str, size: float = 0.9) -> None:
        self.draw.ellipse(self.box(place, size), outline=colour, width=max(self.side // 12, 1))

    def triangle(self, place: Sequence[float], colour: str, size: float = 0.75) -> None:
        left, top, right, bottom = self.box(place, size)
        self.draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], colour)

    def label(self, place: Sequence[float], text: str, colour: str = "black") -> None:
        self.draw.text(
            self.box(place, 0)[:2], text, colour, anchor="mm", font_size=max(self.side * 0.45, 6)
        )

    def picture(self) -> np.ndarray:
        """What `render` returns: [height, width, 3], uint8."""
        return np.asarray(self.image)
