"""Stock cutting: choose a board, and then choose how to cut it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Actor
from rlbook.envs.tasks import drawing
from rlbook.envs.turns import Move, TurnEnv
from rlbook.trees import Tree

__all__ = ["CATALOGUE", "SHEETS", "Cutting", "offcuts"]

Size = tuple[int, int]

CHOOSE = Actor("choose")
CUT = Actor("cut")
EMPTY = (0, 0)  # a slot of the rack with nothing in it

CATALOGUE = (2, 3), (2, 4), (3, 4)
"""The sizes of the pieces that can be ordered."""
SHEETS = (4, 8), (5, 8)
"""The sizes of the sheets that they are cut from."""


def offcuts(board: Size, order: Size, turn: int, saw: int) -> list[Size] | None:
    """The two pieces left when the order is cut from a corner, or None if it won't fit.

    With `turn`, the order lies the other way. The first cut runs right across the board if `saw` is
    0, or else down it. Each piece has its short side first.
    """
    height, width = board
    order_height, order_width = order[::-1] if turn else order
    if order_height > height or order_width > width:
        return None
    if saw:
        below = (height - order_height, order_width)
        beside = (height, width - order_width)
    else:
        below = (height - order_height, width)
        beside = (order_height, width - order_width)
    return [(min(piece), max(piece)) for piece in (below, beside)]


class LastCut(NamedTuple):
    """What the picture shows of the latest order that was filled."""

    board: Size
    order: Size  # as it lay on the board
    saw: int


class Cutting(TurnEnv):
    """A workshop fills `orders` orders for rectangles, drawn evenly from a `catalogue`.

    Each order takes two sub-steps:

    choose  sees the order and the rack's `slots` offcuts, smallest first. It takes one that is
            large enough, or with the last action a new sheet, which costs 1. That is one of
            `sheets`, and nobody knows which until then.
    cut     sees the order and that board. It picks {"turn", "saw"}, as `offcuts` describes.

    The cost comes as a negative reward when the step ends. A piece that no order fits is scrapped,
    as are the smallest if the rack overflows. Every size has its short side first, and an empty
    slot is (0, 0). The episode ends in a truncation.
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
        self.sheets = [_checked_size(sheet) for sheet in sheets]
        self.catalogue = [_checked_size(order) for order in catalogue]
        self.slots = whole_number("slots", slots)
        self.orders = whole_number("orders", orders)
        self.render_mode = render_mode
        fits = [_fits(order, sheet) for order in self.catalogue for sheet in self.sheets]
        if not fits or not all(fits):
            raise ValueError(
                f"catalogue must list sizes that fit on each of the sheets {sheets}, "
                f"not {catalogue!r}."
            )

        self.largest = np.max(self.sheets, 0).tolist()
        lengths = [side + 1 for side in self.largest]  # how many each side can have, with 0
        order = Discrete(len(self.catalogue))
        rack = MultiDiscrete(lengths * self.slots)
        board = MultiDiscrete(lengths)
        observations = {
            "choose": Dict(order=order, rack=rack, action_mask=MultiBinary(self.slots + 1)),
            "cut": Dict(order=order, board=board, action_mask=Dict(turn=MultiBinary(2))),
        }
        actions = {
            "choose": Discrete(self.slots + 1),
            "cut": Dict(turn=Discrete(2), saw=Discrete(2)),
        }
        super().__init__(observations, actions, state=rack)

    def begin(self) -> Actor:
        self.rack: list[Size] = [EMPTY] * self.slots
        self.board: Size | None = None  # what lies on the saw, between choosing and cutting
        self.filled = 0  # orders
        self.used = 0  # sheets
        self.last_cut: LastCut | None = None
        self.order = int(self.np_random.integers(len(self.catalogue)))
        return CHOOSE

    def state(self) -> np.ndarray:
        return np.array(self.rack).ravel()

    def observe(self, actor: Actor) -> Tree:
        order = self.catalogue[self.order]
        if self.board is None:
            can_take = [_fits(order, board) for board in self.rack]
            mask = np.array([*can_take, True], np.int8)  # a new sheet is always allowed
            return {"order": self.order, "rack": self.state(), "action_mask": mask}

        can_lie = [offcuts(self.board, order, turn, saw=0) is not None for turn in (0, 1)]
        mask = np.array(can_lie, np.int8)
        return {"order": self.order, "board": np.array(self.board), "action_mask": {"turn": mask}}

    def move(self, actor: Actor, action: Tree) -> Move:
        """A masked action is replaced: too small a board by a new sheet, and a turn by no turn."""
        if self.board is None:
            return self._choose(int(action))
        return self._cut(self.board, int(action["turn"]), int(action["saw"]))

    def render(self) -> np.ndarray:
        """Above, the order, the board on the saw and the last cut. Below, the rack."""
        height, width = self.largest
        rows = 2 * height + 7
        spacing = width + 1
        columns = range(1, max(self.slots, 3) * spacing + 1, spacing)  # where pieces begin
        caption = f"{self.filled} orders from {self.used} sheets. Next: {self.actor.substep}"
        canvas = drawing.Board(rows, columns[-1] + spacing, caption)
        canvas.draw.rectangle((0, 0, canvas.image.width, rows * canvas.side), drawing.FLOOR)

        rack_row = height + 6
        for column, piece in zip(columns, self.rack, strict=False):
            _draw_piece(canvas, (rack_row, column), piece, drawing.ORANGE)
        _write_title(canvas, (rack_row, columns[0]), "rack")

        order_corner, saw_corner, cut_corner = [(3, column) for column in columns[:3]]
        _draw_piece(canvas, order_corner, self.catalogue[self.order], drawing.BLUE)
        _write_title(canvas, order_corner, "order")
        _draw_piece(canvas, saw_corner, self.board or EMPTY, drawing.ORANGE)
        _write_title(canvas, saw_corner, "on the saw")
        if self.last_cut:
            _draw_cut(canvas, cut_corner, self.last_cut)
        return canvas.picture()

    def _choose(self, slot: int) -> Move:
        """Put a board on the saw. No time passes."""
        order = self.catalogue[self.order]
        self.bought = slot == self.slots or not _fits(order, self.rack[slot])

        # It is drawn even if it is not bought, so that a seed gives every policy the same orders.
        sheet = self.sheets[self.np_random.integers(len(self.sheets))]
        if self.bought:
            self.board = sheet
        else:
            self.board = self.rack.pop(slot)
            self.rack = [EMPTY, *self.rack]
        return Move(CUT)

    def _cut(self, board: Size, turn: int, saw: int) -> Move:
        """Fill the order and draw the next, which ends the step."""
        order = self.catalogue[self.order]
        pieces = offcuts(board, order, turn, saw)
        if pieces is None:
            turn = 0
            pieces = offcuts(board, order, turn, saw)
        assert pieces is not None  # the board was chosen to fit the order as it comes
        scrap = self._shelve(pieces)

        self.last_cut = LastCut(board, (order[turn], order[1 - turn]), saw)
        self.board = None
        self.filled += 1
        self.used += self.bought
        self.order = int(self.np_random.integers(len(self.catalogue)))

        reward = -1.0 if self.bought else 0.0
        info = {"sheets": float(self.bought), "scrap": scrap}
        return Move(CHOOSE, reward, elapsed=1, truncated=self.filled >= self.orders, info=info)

    def _shelve(self, pieces: list[Size]) -> float:
        """Put pieces on the rack, and return the area that is scrapped."""
        area_before = _total_area(self.rack + pieces)
        useful = [piece for piece in pieces if any(_fits(order, piece) for order in self.catalogue)]
        by_area = sorted(self.rack + useful, key=lambda size: (size[0] * size[1], size))
        self.rack = by_area[-self.slots :]
        return float(area_before - _total_area(self.rack))


def _checked_size(size: Sequence[int]) -> Size:
    if np.shape(size) != (2,):
        raise ValueError(f"A size is two whole numbers, as in (2, 3), not {size!r}.")
    short, long = sorted(whole_number("Each side", side) for side in size)
    return short, long


def _fits(order: Size, board: Size) -> bool:
    """Both have their short side first, so a turn cannot help."""
    return order[0] <= board[0] and order[1] <= board[1]


def _total_area(pieces: list[Size]) -> int:
    return sum(height * width for height, width in pieces)


# The rest is the picture. A corner is the (row, column) of a piece's top left cell.


def _draw_cut(canvas: drawing.Board, corner: tuple[int, int], cut: LastCut) -> None:
    """The board, the strip that the first cut took from it, and the order in that strip."""
    height, width = cut.board
    order_height, order_width = cut.order
    strip = (height, order_width) if cut.saw else (order_height, width)
    _draw_piece(canvas, corner, cut.board, drawing.SHADE)
    _write_title(canvas, corner, "last cut")
    _draw_outline(canvas, corner, strip)
    _draw_piece(canvas, corner, cut.order, drawing.SKY)


def _draw_piece(canvas: drawing.Board, corner: tuple[int, int], size: Size, color: str) -> None:
    if size == EMPTY:
        return
    row, column = corner
    for down, right in np.ndindex(size):
        canvas.fill((row + down, column + right), color)
    _draw_outline(canvas, corner, size)


def _draw_outline(canvas: drawing.Board, corner: tuple[int, int], size: Size) -> None:
    left, top, _, _ = canvas.box(corner)
    height, width = size
    box = (left, top, left + width * canvas.side, top + height * canvas.side)
    canvas.draw.rectangle(box, outline="black")


def _write_title(canvas: drawing.Board, corner: tuple[int, int], title: str) -> None:
    left, top, _, _ = canvas.box(corner)
    canvas.draw.text((left, top - 2), title, "black", anchor="lb", font_size=12)
