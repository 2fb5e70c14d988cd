"""Stock cutting: choose a board, and then choose how to cut it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Actor
from rlbook.envs.tasks import drawing
from rlbook.envs.turns import Move, TurnEnv

__all__ = ["CATALOGUE", "SHEETS", "Cutting", "offcuts"]

Size = tuple[int, int]
CHOOSE, CUT = Actor("choose"), Actor("cut")
CATALOGUE = (2, 3), (2, 4), (3, 4)
"""The sizes of the pieces that can be ordered."""
SHEETS = (4, 8), (5, 8)
"""The sizes of the sheets that they are cut from."""


def offcuts(board: Size, order: Size, turn: int, saw: int) -> list[Size] | None:
    """The two pieces left when the order is cut from a corner, each with its short side first. None if it won't fit.

    With `turn`, the order lies the other way. The first cut runs right across the board if `saw` is 0, or else down it.
    """
    (height, width), (tall, wide) = board, order[::-1] if turn else order
    if tall > height or wide > width:
        return None
    below, beside = (height - tall, wide if saw else width), (height if saw else tall, width - wide)
    return [(min(piece), max(piece)) for piece in (below, beside)]


class Cutting(TurnEnv):
    """A workshop fills `orders` orders for rectangles, drawn evenly from a `catalogue`. Each takes two sub-steps.

    choose  sees the order and the rack's `slots` offcuts, smallest first. It takes one that is large enough, or with
            the last action a new sheet, which costs 1. That is one of `sheets`, and nobody knows which until then.
    cut     sees the order and that board. It picks {"turn", "saw"}, as `offcuts` describes.

    The cost is paid when the step ends. A piece that no order fits is scrapped, as are the smallest if the rack
    overflows. Every size has its short side first, and an empty slot is (0, 0). The episode ends in a truncation.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        sheets: Sequence[Size] = SHEETS,
        catalogue: Sequence[Size] = CATALOGUE,
        slots: int = 4,
        orders: int = 24,
        render_mode: str | None = None,
    ) -> None:
        self.sheets, self.catalogue = (
            [_size(sheet) for sheet in sheets],
            [_size(order) for order in catalogue],
        )
        self.slots, self.orders = whole_number("slots", slots), whole_number("orders", orders)
        fit = [_fits(order, sheet) for order in self.catalogue for sheet in self.sheets]
        if not fit or not all(fit):
            raise ValueError(
                f"catalogue must list sizes that fit on each of the sheets {sheets}, not {catalogue!r}."
            )
        self.render_mode, self.largest = render_mode, np.max(self.sheets, 0).tolist()
        sides = [side + 1 for side in self.largest]
        order, rack = Discrete(len(self.catalogue)), MultiDiscrete(sides * self.slots)
        observations = {
            "choose": Dict(order=order, rack=rack, action_mask=MultiBinary(self.slots + 1)),
            "cut": Dict(
                order=order, board=MultiDiscrete(sides), action_mask=Dict(turn=MultiBinary(2))
            ),
        }
        actions = {
            "choose": Discrete(self.slots + 1),
            "cut": Dict(turn=Discrete(2), saw=Discrete(2)),
        }
        super().__init__(observations, actions, state=rack)

    def begin(self) -> Actor:
        self.rack: list[Size] = [(0, 0)] * self.slots
        self.board: Size | None = None
        self.filled = self.used = 0
        self.last_cut: tuple[Size, Size, int] | None = None
        self.order = int(self.np_random.integers(len(self.catalogue)))
        return CHOOSE

    def state(self) -> np.ndarray:
        return np.array(self.rack).ravel()

    def observe(self, actor: Actor) -> dict[str, Any]:
        order = self.catalogue[self.order]
        if self.board is None:
            mask = np.array([*(_fits(order, board) for board in self.rack), 1], np.int8)
            return {"order": self.order, "rack": self.state(), "action_mask": mask}
        mask = np.array(
            [offcuts(self.board, order, turn, 0) is not None for turn in (0, 1)], np.int8
        )
        return {"order": self.order, "board": np.array(self.board), "action_mask": {"turn": mask}}

    def move(self, actor: Actor, action: Any) -> Move:
        """A masked action is replaced: a board that is too small by a new sheet, and a turn by no turn."""
        order = self.catalogue[self.order]
        if self.board is None:
            self.bought = int(action) == self.slots or not _fits(order, self.rack[int(action)])
            sheet = self.sheets[self.np_random.integers(len(self.sheets))]
            self.board = sheet if self.bought else self.rack.pop(int(action))
            self.rack = [(0, 0)] * (self.slots - len(self.rack)) + self.rack
            return Move(CUT)
        saw = int(action["saw"])
        turn = int(action["turn"]) if offcuts(self.board, order, int(action["turn"]), saw) else 0
        scrap = self._shelve(offcuts(self.board, order, turn, saw) or [])
        self.last_cut, self.board = (self.board, (order[turn], order[1 - turn]), saw), None
        self.filled, self.used = self.filled + 1, self.used + self.bought
        self.order = int(self.np_random.integers(len(self.catalogue)))
        info = {"sheets": float(self.bought), "scrap": scrap}
        return Move(CHOOSE, 0.0 - self.bought, 1, truncated=self.filled >= self.orders, info=info)

    def _shelve(self, pieces: list[Size]) -> float:
        """Put pieces on the rack, and return the area that is scrapped."""
        everything = [*self.rack, *pieces]
        useful = [piece for piece in pieces if any(_fits(order, piece) for order in self.catalogue)]
        self.rack = sorted(self.rack + useful, key=lambda x: (x[0] * x[1], x))[-self.slots :]
        return float(sum(a * b for a, b in everything) - sum(a * b for a, b in self.rack))

    def render(self) -> Any:
        (height, width), order = self.largest, self.catalogue[self.order]
        caption = f"{self.filled} orders from {self.used} sheets. Next: {self.actor.substep}"
        canvas = drawing.Board(2 * height + 7, max(self.slots, 3) * (width + 1) + 1, caption)
        canvas.draw.rectangle(
            (0, 0, canvas.image.width, (2 * height + 7) * canvas.side), drawing.FLOOR
        )

        def place(row: float, slot: int, size: Size, colour: str | None, title: str = "") -> None:
            x, y, side = (slot * (width + 1) + 1) * canvas.side, row * canvas.side, canvas.side
            for cell in np.ndindex(size) if colour else ():
                canvas.fill((row + cell[0], slot * (width + 1) + 1 + cell[1]), colour or "")
            if any(size):
                canvas.draw.rectangle((x, y, x + size[1] * side, y + size[0] * side), None, "black")
            canvas.draw.text((x, y - 2), title, "black", anchor="lb", font_size=12)

        for slot, piece in enumerate(self.rack):
            place(height + 6, slot, piece, drawing.ORANGE, "" if slot else "rack")
        place(3, 0, order, drawing.BLUE, "order")
        place(3, 1, self.board or (0, 0), drawing.ORANGE, "on the saw")
        if self.last_cut:
            board, laid, saw = self.last_cut
            place(3, 2, board, drawing.SHADE, "last cut")
            place(3, 2, (board[0], laid[1]) if saw else (laid[0], board[1]), None)
            place(3, 2, laid, drawing.SKY)
        return canvas.picture()


def _size(size: Any) -> Size:
    if np.shape(size) != (2,):
        raise ValueError(f"A size is two whole numbers, as in (2, 3), not {size!r}.")
    short, long = sorted(whole_number("Each side", side) for side in size)
    return short, long


def _fits(order: Size, board: Size) -> bool:
    return order[0] <= board[0] and order[1] <= board[1]
