"""The rules of tic-tac-toe and Connect Four, for a search. Chapter 33 plays them.

A search tries many moves from one position, so this is no env with a state of its own. Its methods
take a position, and `play` returns a new one.
"""

from collections.abc import Sequence

import numpy as np

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks import drawing

__all__ = ["InARow"]

Position = tuple[int, int]
"""The stones of the player to move, and those of the other. Each stone is a bit of the number."""

BITS = 63  # of a position's numbers, so that NumPy can hold them


class InARow:
    """Two players take turns to place a stone, and the first with `length` in a line wins.

    With `gravity`, a move is a column, and the stone falls as far as it can. Without, it is a cell:
    row × columns + column, from the top left. `InARow(3, 3, 3)` is tic-tac-toe, and
    `InARow(6, 7, 4, gravity=True)` is Connect Four.
    """

    start: Position = (0, 0)

    def __init__(self, rows: int, columns: int, length: int, *, gravity: bool = False) -> None:
        self.rows = whole_number("rows", rows)
        self.columns = whole_number("columns", columns)
        self.length = whole_number("length", length, least=2)
        self.gravity = gravity
        self.n_moves = columns if gravity else rows * columns

        # Bits count up each column in turn. A spare one above it stops lines from wrapping round.
        height = rows + 1
        if height * columns > BITS:
            raise ValueError(f"(rows + 1) × columns must be at most {BITS}. Use a smaller board.")
        self._places = height * np.arange(columns) + np.arange(rows)[::-1, None]
        self._directions = (1, height - 1, height, height + 1)
        self._bits = [1 << place for place in self._places.flatten().tolist()]
        self._all = sum(self._bits)
        self._columns = [sum(self._bits[column::columns]) for column in range(columns)]

    def moves(self, position: Position) -> list[int]:
        """The moves for which there is room."""
        taken = position[0] | position[1]
        return [move for move in range(self.n_moves) if not taken & self._bits[move]]

    def play(self, position: Position, move: int) -> Position:
        """The position after a move, as the other player sees it."""
        own, other = position
        if not 0 <= move < self.n_moves or (own | other) & self._bits[move]:
            raise ValueError(f"{move!r} is no move here. Choose from {self.moves(position)}.")
        if not self.gravity:
            return other, own | self._bits[move]
        free = self._columns[move] & ~(own | other)
        return other, own | (free & -free)  # the lowest bit

    def result(self, position: Position) -> float | None:
        """For the player to move: −1 if the other has just won, 0 for a draw, or else None."""
        own, other = position
        for direction in self._directions:
            starts = other  # the stones from which a line has come this far
            for _ in range(self.length - 1):
                starts = other & (starts >> direction)
            if starts:
                return -1.0
        return 0.0 if own | other == self._all else None

    def planes(self, positions: Sequence[Position]) -> np.ndarray:
        """[N, 2, rows, columns]: ones for the stones of the player to move, then of the other."""
        numbers = np.array(positions, np.int64)[..., None, None]
        return (numbers >> self._places & 1).astype(np.float32)

    def picture(self, position: Position, caption: str | None = None) -> np.ndarray:
        """The board, with discs for whoever began and squares for the other."""
        own, other = self.planes([position])[0]
        first, second = (own, other) if own.sum() == other.sum() else (other, own)
        board = drawing.Board(self.rows, self.columns, caption)
        for place in np.argwhere(first).tolist():
            board.disc(place, drawing.BLUE, 0.8)
        for place in np.argwhere(second).tolist():
            board.square(place, drawing.ORANGE, 0.7)
        return board.picture()
