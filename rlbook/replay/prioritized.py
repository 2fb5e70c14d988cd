"""Prioritised replay (Schaul et al. 2016)."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Generator, Tensor

from rlbook.batch import as_array
from rlbook.replay.transitions import Replay, Transitions
from rlbook.rules import Count, Fraction

FLOOR = 1e-4  # added to each |δ|, so that no row is lost for good


class SumTree:
    """`size` numbers of at least 0, under a binary tree of their sums.

    Node 1 is the root, and node i has the children 2i and 2i + 1.
    """

    def __init__(self, size: int) -> None:
        self.size = Count("size", size)
        self.depth = (self.size - 1).bit_length()
        self.first_leaf = 2**self.depth
        self.nodes = np.zeros(2 * self.first_leaf)

    @property
    def total(self) -> float:
        """The sum of all the numbers."""
        return float(self.nodes[1])

    @property
    def leaves(self) -> np.ndarray:
        """The numbers themselves. Change them with `set`."""
        return self.nodes[self.first_leaf : self.first_leaf + self.size]

    def set(self, index: np.ndarray, value: np.ndarray | float) -> None:
        """Set these leaves, and the sums above them."""
        if not np.all(np.isfinite(value) & (value >= 0)):
            raise ValueError(f"Priorities must be finite and at least 0, not {value}.")
        self.leaves[index] = value
        left, right = self._children()
        node = self.first_leaf + np.asarray(index) % self.size
        # Each sum is made afresh, so neither a repeated index nor rounding builds up.
        for _ in range(self.depth):
            node //= 2
            self.nodes[node] = left[node] + right[node]

    def find(self, mass: np.ndarray) -> np.ndarray:
        """For each mass in [0, total), the leaf at which the running sum first exceeds it."""
        left, right = self._children()
        mass = np.array(mass, float)
        node = np.ones(len(mass), np.int64)
        for _ in range(self.depth):
            left_mass = left[node]
            # Rounding must not lead into an empty branch.
            go_right = (mass >= left_mass) & (right[node] > 0)
            mass -= left_mass * go_right
            node = 2 * node + go_right
        return node - self.first_leaf

    def _children(self) -> tuple[np.ndarray, np.ndarray]:
        """Views in which entry i is node i's left child, and its right."""
        return self.nodes[::2], self.nodes[1::2]


class PrioritizedReplay(Replay):
    """Draws row i with probability P(i) ∝ |δ_i|^α, where α is `priority_exponent`.

    A new row gets the largest priority seen so far.
    """

    def __init__(
        self,
        capacity: int,
        *,
        gamma: float = 0.99,
        n_step: int = 1,
        priority_exponent: float = 0.6,
    ) -> None:
        super().__init__(capacity, gamma=gamma, n_step=n_step)
        self.priority_exponent = Fraction("priority_exponent", priority_exponent)
        self.tree = SumTree(self.capacity)
        self.largest = 1.0

    def sample(
        self, size: int, rng: Generator | None = None, importance_exponent: float = 1.0
    ) -> Transitions:
        """One draw from each of `size` equal stretches of the total priority.

        The importance weights are P(i)^−β, scaled to at most 1. β is `importance_exponent`.
        """
        self._require_rows(size)
        offset = torch.rand(size, generator=rng, dtype=torch.float64).numpy()
        slots = self.tree.find((np.arange(size) + offset) * (self.tree.total / size))
        priority = self.tree.leaves[slots]
        weight = (priority.min() / priority) ** importance_exponent
        return self.read(slots)._replace(weight=torch.from_numpy(weight).float())

    def reprioritize(self, slot: Tensor, error: Tensor) -> None:
        """Give a sample's rows the priorities of their TD errors."""
        if error.shape != slot.shape:
            raise ValueError(
                f"Give one error per slot: shape {list(slot.shape)}, not {list(error.shape)}."
            )
        size = np.abs(as_array(error), dtype=float)
        if not np.isfinite(size).all():
            raise FloatingPointError("A TD error is not finite.")
        priority = (size + FLOOR) ** self.priority_exponent
        try:
            self.tree.set(as_array(slot), priority)
        except KeyboardInterrupt:  # or some sums would not match their leaves
            self.tree.set(as_array(slot), priority)
            raise
        self.largest = max(self.largest, priority.max())

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.tree.nodes.nbytes

    def state(self) -> dict[str, Tensor]:
        return super().state() | {
            "priority": torch.from_numpy(self.tree.leaves[self._slots_by_age()]),
            "largest": torch.tensor(self.largest, dtype=torch.float64),
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        self.tree = SumTree(self.capacity)
        self.largest = float(state.get("largest", 1.0))
        if not self.filled:
            return
        if "priority" in state:
            self.tree.set(self._slots_by_age(), state["priority"].numpy()[-self.filled :])
        else:  # the rows are a uniform replay's
            self.tree.set(self._slots_by_age(), self.largest)

    def _on_new_rows(self, slots: np.ndarray) -> None:
        self.tree.set(slots, self.largest)
