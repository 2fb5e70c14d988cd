"""Uniform replay of transitions, over one step or several."""

import sys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from rlbook.batch import Batch, as_array
from rlbook.replay import frames
from rlbook.replay.columns import columns_of, extras_in, to_columns, to_tree
from rlbook.replay.frames import Frames
from rlbook.replay.store import Arrays, Store
from rlbook.rules import Count, Fraction
from rlbook.trees import Tree, tree_map

UNKNOWN = -1  # the episode and step of a row from a checkpoint of version 1


class Transitions(NamedTuple):
    """A sample of N transitions, each field [N, ...]. The TD target is reward + discount V(s').

    reward, next_obs  over k steps: the discounted sum of the rewards, and the observation after.
    discount          γ^k, or 0 where the episode terminated.
    weight            what to multiply each loss by, to make up for how it was drawn. 1 if uniform.
    slot              where each is stored, for the replay's `reprioritize`, `extras` and `place`.
    """

    obs: Tree
    action: Tree
    reward: Tensor
    next_obs: Tree
    discount: Tensor
    weight: Tensor
    slot: Tensor

    def batch(self) -> Batch:
        """The sample as a Batch [N, 1] of one-step episodes. A discount of 0 is a termination."""
        terminated = self.discount == 0
        fields = {
            "obs": self.obs,
            "action": self.action,
            "reward": self.reward,
            "next_obs": self.next_obs,
            "terminated": terminated,
            "truncated": ~terminated,
        }
        return Batch(**tree_map(lambda x: x.unsqueeze(1), fields))


class Replay(Store):
    """The latest `capacity` transitions, from any number of copies.

    A sample spans `n_step` steps, or fewer where the episode ended, was abandoned, or has not yet
    gone that far. uint8 images cost one frame a row, however many are stacked on their first axis.
    `len` counts the transitions held.
    """

    def __init__(self, capacity: int, *, gamma: float = 0.99, n_step: int = 1) -> None:
        super().__init__(capacity)
        self.gamma = Fraction("gamma", gamma)
        self.n_step = Count("n_step", n_step)
        self._open = np.zeros(0, bool)  # by copy: its newest row did not end an episode
        self._episodes = 0  # how many have begun
        self._frames: dict[str, Frames] = {}  # by the column of each image in `obs`

    def add(self, batch: Batch) -> None:
        """Store a batch [T, B], in order of time."""
        rows = self._columns(batch)
        last = as_array(batch.last)
        copies = batch.shape[1]
        previous = np.arange(self.written - copies, self.written)  # each copy's newest row so far

        # A row continues the one before it, unless an episode ended or was abandoned in between.
        continues = ~as_array(batch.first)
        continues[1:] &= ~last[:-1]
        continues[0] &= self._meets(previous, rows)
        rows |= self._places(continues, previous)

        # `ahead` says how many rows later the successor is stored, or 0. A successor is newer, so
        # it is never replaced first.
        rows["ahead"] = np.zeros(last.shape, np.int32)
        rows["ahead"][:-1] = copies * continues[1:]

        self._open = np.zeros(0, bool)  # in case of an interrupt, until the rows are in
        self._append(self._with_all_extras(_flattened(rows)), self._on_new_rows)
        linked = previous[continues[0] & (previous >= self.written - self.slots)]
        self.arrays["ahead"][linked % self.slots] = copies
        self._open = ~last[-1]

    def sample(self, size: int, rng: Generator | None = None) -> Transitions:
        """`size` transitions, drawn uniformly with replacement."""
        return self.read(self.draw(size, rng))

    def read(self, slots: np.ndarray) -> Transitions:
        """The transitions that start in these slots, with weights of 1."""
        reward = self.arrays["reward"][slots]
        discount = self.discount(slots)
        end = slots
        for _ in range(self.n_step - 1):
            ahead = self.arrays["ahead"][end]
            goes_on = ahead > 0
            end = (end + ahead) % self.slots
            reward += goes_on * discount * self.arrays["reward"][end]
            discount = np.where(goes_on, discount * self.discount(end), discount)
        return Transitions(
            obs=self._field("obs", slots),
            action=self._field("action", slots),
            reward=torch.from_numpy(reward),
            next_obs=self._field("next_obs", end),
            discount=torch.from_numpy(discount),
            weight=torch.from_numpy(np.ones_like(reward)),
            slot=torch.from_numpy(slots),
        )

    def extras(self, slot: Tensor) -> dict[str, Tensor]:
        """The `batch.extras` of a sample's rows. One that a row's batch lacked is 0."""
        slots = as_array(slot)
        return {name: torch.from_numpy(x[slots]) for name, x in extras_in(self.arrays).items()}

    def place(self, slot: Tensor) -> tuple[Tensor, Tensor]:
        """For a sample's rows, a number that tells their episode, and their step in it from 0.

        After a break in what was stored, the rest counts as a new episode. Both are −1 for rows
        that rlbook 1.0.0 saved.
        """
        slots = as_array(slot)
        episode = torch.from_numpy(self.arrays["episode"][slots])
        step = torch.from_numpy(self.arrays["step"][slots])
        return episode.long(), step.long()

    def future(self, slot: Tensor, rng: Generator | None = None) -> Tensor:
        """For each slot, one drawn uniformly from itself and the rest of its episode so far."""
        slots = as_array(slot)
        episodes = self.arrays["episode"]
        episode = episodes[slots]
        stride = self.arrays["ahead"][slots].astype(np.int64)  # it is the same all episode long
        newer = (self.written - 1 - slots) % self.slots  # how many rows were stored after each

        # Bisect for the number of steps that are left. It lies between `low` and `high`.
        low = np.zeros_like(slots)
        high = np.where((stride > 0) & (episode != UNKNOWN), newer // stride.clip(min=1), 0)
        for _ in range(int(high.max()).bit_length()):
            middle = (low + high + 1) // 2
            is_inside = episodes[(slots + middle * stride) % self.slots] == episode
            low = np.where(is_inside, middle, low)
            high = np.where(is_inside, high, middle - 1)

        draw = torch.rand(len(slots), generator=rng, dtype=torch.float64).numpy()
        steps = (draw * (low + 1)).astype(np.int64)
        return torch.from_numpy((slots + steps * stride) % self.slots)

    def discount(self, slots: np.ndarray, terminated: np.ndarray | None = None) -> np.ndarray:
        """The discount of one step from each slot, if it `terminated` as given, or as stored."""
        gamma = np.float32(self.gamma)
        goes_on = ~(self.arrays["terminated"][slots] if terminated is None else terminated)
        if "elapsed" in self.arrays:
            return goes_on * gamma ** self.arrays["elapsed"][slots]
        return goes_on * gamma

    def reprioritize(self, slot: Tensor, error: Tensor) -> None:
        """Take note of a sample's TD errors. Uniform replay has no use for them."""

    @property
    def nbytes(self) -> int:
        total = super().nbytes
        for name in self._frames:
            total += sum(map(sys.getsizeof, frames.distinct(*self._references(name).values())))
        return total

    def state(self) -> dict[str, Tensor]:
        state = super().state()
        for name, packer in self._frames.items():
            table, row_numbers = frames.to_table(self._references(name))
            state[f"frames/{name}"] = table
            state[f"shape/{name}"] = torch.tensor(packer.shape)
            state |= {f"rows/{column}": numbers for column, numbers in row_numbers.items()}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        if "rows/reward" in state and "rows/episode" not in state:
            unknown = torch.full_like(state["rows/reward"], UNKNOWN, dtype=torch.int32)
            state = {**state, "rows/episode": unknown, "rows/step": unknown}
        super().restore(state)
        self._open = np.zeros(0, bool)
        self._episodes = int(self.arrays["episode"].max()) + 1 if self.arrays else 0
        self._frames = {}
        for name in [key.removeprefix("frames/") for key in state if key.startswith("frames/")]:
            self._frames[name] = Frames(tuple(state[f"shape/{name}"].tolist()))
            table = frames.from_table(state[f"frames/{name}"])
            for column in (name, f"next_{name}"):
                self.arrays[column] = table[self.arrays[column]]

    def _on_new_rows(self, slots: np.ndarray) -> None:
        """For a subclass: it is called with the slots that new rows went to."""

    def _columns(self, batch: Batch) -> Arrays:
        """The batch as named arrays [T, B, ...], with references in place of its images."""
        rows = to_columns("obs", batch.obs) | to_columns("next_obs", batch.next_obs)
        if not self.arrays:
            images = [name for name in columns_of("obs", rows) if Frames.suit(rows[name])]
            self._frames = {name: Frames(rows[name].shape[2:]) for name in images}
        for name in self._frames.keys() & rows.keys():
            next_name = f"next_{name}"
            rows[name], rows[next_name] = self._frames[name].pack(rows[name], rows[next_name])

        rows |= to_columns("action", batch.action)
        rows["reward"] = as_array(batch.reward).astype(np.float32, copy=False)
        rows["terminated"] = as_array(batch.terminated)
        if batch.elapsed is not None:
            rows["elapsed"] = as_array(batch.elapsed).astype(np.float32)
        return rows | {f"extras/{name}": as_array(x) for name, x in batch.extras.items()}

    def _meets(self, previous: np.ndarray, rows: Arrays) -> np.ndarray:
        """By copy, whether the new rows start where the `previous` ones left an episode open."""
        copies = len(previous)
        if len(self._open) != copies:
            return np.zeros(copies, bool)
        meets = self._open & (previous >= self.written - self.slots)
        # The observations must agree too, since the caller may have left a batch out.
        for name in columns_of("obs", rows):
            stored = self.arrays.get(f"next_{name}")
            if stored is None or stored.shape[1:] != rows[name].shape[2:]:
                return np.zeros(copies, bool)  # `_append` refuses such rows, and says why
            differs = stored.take(previous % self.slots, 0) != rows[name][0]
            if np.count_nonzero(differs):  # quicker than any()
                meets &= ~differs.reshape(copies, -1).any(1)
        return meets

    def _places(self, continues: np.ndarray, previous: np.ndarray) -> Arrays:
        """The episode and the step of each new row, [T, B]."""
        time = np.arange(len(continues), dtype=np.int32)[:, None]
        old_episode = old_step = np.zeros(len(previous), np.int32)
        if np.count_nonzero(continues[0]):
            slots = previous % self.slots
            old_episode = self.arrays["episode"][slots]
            old_step = self.arrays["step"][slots]
        if np.count_nonzero(continues) == continues.size:  # the usual case: no episode begins
            return {"episode": old_episode[None].repeat(len(time), 0), "step": old_step + 1 + time}

        number = self._episodes - 1 + (~continues).cumsum().reshape(continues.shape)
        self._episodes = int(number[-1, -1]) + 1

        # Numbers and start times only grow, so a running maximum carries the latest down a column.
        episode = np.maximum.accumulate(np.where(continues, old_episode, number))
        start = np.maximum.accumulate(np.where(continues, -1 - old_step, time))
        return {"episode": episode.astype(np.int32), "step": (time - start).astype(np.int32)}

    def _with_all_extras(self, rows: Arrays) -> Arrays:
        """Extras may come and go, as after a warm-up. Rows that lack one get zeros."""
        if not self.arrays:
            return rows
        for name in extras_in(self.arrays | rows):
            column = f"extras/{name}"
            if column not in rows:
                rows[column] = _zeros_like(self.arrays[column], len(rows["reward"]))
            if column not in self.arrays:
                self.arrays[column] = _zeros_like(rows[column], len(self.arrays["reward"]))
            dtype = np.promote_types(self.arrays[column].dtype, rows[column].dtype)
            self.arrays[column] = self.arrays[column].astype(dtype, copy=False)
            rows[column] = rows[column].astype(dtype, copy=False)
        return rows

    def _field(self, field: str, slots: np.ndarray) -> Tree:
        if field in self.arrays and not self._frames:  # the usual case: one plain array
            return torch.from_numpy(self.arrays[field].take(slots, 0))
        leaves = {}
        for name in columns_of(field, self.arrays):
            leaves[name] = self.arrays[name].take(slots, 0)
            if packer := self._frames.get(name.removeprefix("next_")):
                leaves[name] = packer.unpack(leaves[name])
        return to_tree(leaves)

    def _references(self, name: str) -> Arrays:
        """An image's references in `obs` and `next_obs`, oldest first."""
        order = self._slots_by_age()
        return {column: self.arrays[column][order] for column in (name, f"next_{name}")}


def _flattened(rows: Arrays) -> Arrays:
    """[T, B, ...] as [T × B, ...]."""
    steps, copies = rows["reward"].shape
    return {name: x.reshape(steps * copies, *x.shape[2:]) for name, x in rows.items()}


def _zeros_like(array: np.ndarray, count: int) -> np.ndarray:
    return np.zeros((count, *array.shape[1:]), array.dtype)
