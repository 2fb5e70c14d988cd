"""Replay of whole stretches of time, for estimators that follow a trace."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Generator, Tensor

from rlbook.batch import Batch
from rlbook.replay.columns import columns_of, extras_in, to_columns, to_tree
from rlbook.replay.store import Arrays, Store
from rlbook.rules import Count

FIELDS = ("obs", "action", "reward", "terminated", "truncated", "first", "elapsed", "memory")


class SegmentReplay(Store):
    """The latest `capacity` transitions, as segments: `length` steps of one copy, with extras.

    Each observation is stored once. s' is the next row's observation, so it is kept only where that
    is not so: at the end of an episode, and of the segment.
    """

    def __init__(self, capacity: int, length: int) -> None:
        super().__init__(capacity)
        self.row_length = Count("length", length)
        self.slots = self.capacity // self.row_length
        if not self.slots:
            raise ValueError(
                f"capacity={capacity} cannot hold one segment of {length} steps. Raise it."
            )
        self.ends: dict[int, Arrays] = {}  # by slot: the successors that are kept, in order of time

    def add(self, batch: Batch) -> None:
        """Store each column of a batch [length, B] as a segment."""
        steps, copies = batch.shape
        if steps != self.row_length:
            raise ValueError(
                f"This replay holds segments of {self.row_length} steps. Collect with that horizon."
            )
        rows = _transposed(_columns(batch))
        next_obs = _transposed(to_columns("obs", batch.next_obs))

        kept = np.zeros((copies, steps), bool)  # the steps whose successor must be stored
        kept[:, -1] = True
        for name, successors in next_obs.items():
            differs = successors != np.roll(rows[name], -1, 1)
            kept |= differs.reshape(copies, steps, -1).any(-1)
        ends = [
            {name: successors[copy][kept[copy]] for name, successors in next_obs.items()}
            for copy in range(copies)
        ]

        def store_ends(slots: np.ndarray) -> None:
            self.ends.update(zip(slots.tolist(), ends[-len(slots) :], strict=True))

        self._append(rows | {"kept": kept}, store_ends)

    def sample(self, size: int, rng: Generator | None = None) -> Batch:
        """A Batch [length, size]. Each column draws its own segment."""
        return self.read(self.draw(size, rng))

    def read(self, slots: np.ndarray) -> Batch:
        """The segments in these slots, side by side."""
        rows = {name: array[slots] for name, array in self.arrays.items()}
        kept = rows.pop("kept")
        for name in columns_of("obs", rows):
            next_obs = np.roll(rows[name], -1, 1)
            next_obs[kept] = np.concatenate([self.ends[slot][name] for slot in slots.tolist()])
            rows[f"next_{name}"] = next_obs
        rows = {name: np.ascontiguousarray(x) for name, x in _transposed(rows).items()}

        fields = {}
        for field in (*FIELDS, "next_obs"):
            if names := columns_of(field, rows):
                fields[field] = to_tree({name: rows[name] for name in names})
        extras = {name: torch.from_numpy(x) for name, x in extras_in(rows).items()}
        return Batch(**fields, extras=extras)

    @property
    def nbytes(self) -> int:
        ends = (array for arrays in self.ends.values() for array in arrays.values())
        return super().nbytes + sum(array.nbytes for array in ends)

    def state(self) -> dict[str, Tensor]:
        state = super().state()
        ends = [self.ends[slot] for slot in self._slots_by_age().tolist()]
        for name in columns_of("obs", self.arrays):
            state[f"ends/{name}"] = torch.from_numpy(np.concatenate([end[name] for end in ends]))
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        ends = self._stored_ends(state)
        super().restore(state)
        newest = ends[len(ends) - self.filled :]
        self.ends = dict(zip(self._slots_by_age().tolist(), newest, strict=True))

    def _stored_ends(self, state: Mapping[str, Tensor]) -> list[Arrays]:
        """Each stored segment's successors, oldest segment first."""
        if "rows/kept" not in state:
            return []
        kept = state["rows/kept"].numpy()
        if kept.shape[1] != self.row_length:
            raise ValueError(
                f"The stored replay has segments of {kept.shape[1]} steps, not {self.row_length}. "
                "Keep that horizon, or load with replay=False."
            )
        ends: list[Arrays] = [{} for _ in kept]
        boundaries = kept.sum(1).cumsum()[:-1]
        for key in [key for key in state if key.startswith("ends/")]:
            for end, part in zip(ends, np.split(state[key].numpy(), boundaries), strict=True):
                end[key.removeprefix("ends/")] = part.copy()
        return ends


def _columns(batch: Batch) -> Arrays:
    columns: Arrays = {}
    for field in FIELDS:
        if (tree := getattr(batch, field)) is not None:
            columns |= to_columns(field, tree)
    for name, extra in batch.extras.items():
        # A batch need not have all the reward components, and these rows must be alike.
        if not name.startswith("reward/"):
            columns |= to_columns(f"extras/{name}", extra)
    return columns


def _transposed(columns: Arrays) -> Arrays:
    """[T, B, ...] as [B, T, ...], or back."""
    return {name: array.swapaxes(0, 1) for name, array in columns.items()}
