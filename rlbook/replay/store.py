"""The ring buffer that every kind of replay keeps its rows in."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Generator, Tensor

from rlbook._utils.checks import whole_number

Arrays = dict[str, np.ndarray]


class Store:
    """Named arrays with a slot per row. When they are full, each new row replaces the oldest.

    `len` counts the transitions held, and `added` those ever stored.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = whole_number("capacity", capacity)
        self.row_length = 1  # transitions in a row
        self.slots = self.capacity
        self.arrays: Arrays = {}
        self.written = 0  # rows; the next one goes to the slot `written % slots`

    @property
    def filled(self) -> int:
        """The number of slots in use."""
        return min(self.written, self.slots)

    def __len__(self) -> int:
        return self.filled * self.row_length

    @property
    def added(self) -> int:
        """The number of transitions ever stored."""
        return self.written * self.row_length

    @property
    def nbytes(self) -> int:
        """The memory that the rows held take up."""
        return sum(array[: self.filled].nbytes for array in self.arrays.values())

    def draw(self, size: int, rng: Generator | None = None) -> np.ndarray:
        """`size` slots, each drawn uniformly and independently."""
        self._require_rows(size)
        return torch.randint(self.filled, (size,), generator=rng).numpy()

    def state(self) -> dict[str, Tensor]:
        """The rows held, oldest first, for a checkpoint."""
        order = self._slots_by_age()
        state = {
            f"rows/{name}": torch.from_numpy(array[order])
            for name, array in self.arrays.items()
            if array.dtype != object  # a subclass that holds objects stores them itself
        }
        return state | {"written": torch.tensor(self.written)}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Hold what `state` gave and nothing else. If that is too much, keep the newest."""
        rows = {
            name.removeprefix("rows/"): tensor.numpy()
            for name, tensor in state.items()
            if name.startswith("rows/")
        }
        self.arrays = {}
        self.written = 0
        if not rows:
            return
        count = len(rows["reward"])
        if count >= self.slots:  # each row goes back to its old slot, so that a seed draws the same
            self.written = int(state["written"]) - count
        self._append(rows)

    def _slots_by_age(self) -> np.ndarray:
        """The slots in use, oldest first."""
        return np.arange(self.written - self.filled, self.written) % self.slots

    def _require_rows(self, size: int) -> None:
        if size < 1 or not self.written:
            whole_number("A sample's size", size)
            raise ValueError("This replay is empty. Add a batch before you sample.")

    def _append(self, rows: Arrays, then: Callable[[np.ndarray], None] | None = None) -> None:
        """Write rows [N, ...], and call `then` with their slots. A second call must do no harm."""
        self._require_alike(rows)
        self._make_room(rows)
        count = len(rows["reward"])
        kept = min(count, self.slots)
        end = self.written + count
        slots = np.arange(end - kept, end) % self.slots

        def write() -> None:
            for name, array in self.arrays.items():
                array[slots] = rows[name][-kept:]
            self.written = end
            if then is not None:
                then(slots)

        try:
            write()
        except KeyboardInterrupt:  # or a slot could hold half of an old row and half of a new one
            write()
            raise

    def _require_alike(self, rows: Arrays) -> None:
        held = {name: _layout(array) for name, array in self.arrays.items()}
        given = {name: _layout(array) for name, array in rows.items()}
        if not held or held == given:
            return
        name = next(name for name in held | given if held.get(name) != given.get(name))
        raise ValueError(
            f"In this replay's rows {name} is {_described(self.arrays.get(name))}, but in the "
            f"batch it is {_described(rows.get(name))}. Use a new replay for it."
        )

    def _make_room(self, rows: Arrays) -> None:
        """The arrays double until they reach `slots`, so a large capacity is free at first."""
        arrays = self.arrays or {name: array[:0] for name, array in rows.items()}
        needed = min(self.written + len(rows["reward"]), self.slots)
        if len(arrays["reward"]) >= needed:
            return
        length = min(2 * needed, self.slots)
        try:
            grown = {name: np.zeros((length, *x.shape[1:]), x.dtype) for name, x in arrays.items()}
        except MemoryError:
            raise ValueError(
                f"There is no memory for {length * self.row_length:,} transitions. "
                f"Lower capacity={self.capacity:,}."
            ) from None
        for name, array in arrays.items():
            grown[name][: len(array)] = array
        self.arrays = grown


def _layout(array: np.ndarray) -> tuple[tuple[int, ...], object]:
    """Floats of any width can share an array. Integers could overflow it."""
    return array.shape[1:], float if array.dtype.kind == "f" else array.dtype


def _described(array: np.ndarray | None) -> str:
    return "absent" if array is None else f"{list(array.shape[1:])} {array.dtype}"
