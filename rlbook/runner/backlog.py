"""Rectangular batches from copies that drift apart, because each spends a step on its resets."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from rlbook.batch import Batch
from rlbook.runner.rows import Row

LIMIT = 1024  # rows that a copy may be ahead; one with longer episodes would gain for ever


class Entry(NamedTuple):
    time: int  # how many rows came before it
    row: Row


class Backlog:
    """For each copy, the rows in which it took a real step that no batch has had yet."""

    def __init__(self, n: int) -> None:
        self.queues: list[deque[Entry]] = [deque() for _ in range(n)]
        self._time = 0
        # Its newest row ends an episode, and the next one's first observation is yet to come.
        self._is_resetting = np.zeros(n, bool)
        # Some of its rows were dropped, so its next one does not follow the last batch.
        self._has_gap = np.zeros(n, bool)

    def add(self, row: Row) -> None:
        assert row.idle is not None
        ended = row.terminated | row.truncated
        if np.count_nonzero(ended):
            row.reset_obs = row.reset_obs.copy()  # a later row writes into it
        entry = Entry(self._time, row)
        self._time += 1
        for copy, queue in enumerate(self.queues):
            if not row.idle[copy]:
                queue.append(entry)
            elif queue:
                queue[-1].row.reset_obs[copy] = row.next_obs[copy]
        self._is_resetting = ended

    def ready(self) -> int:
        """How many finished rows every copy has."""
        pairs = zip(self.queues, self._is_resetting.tolist(), strict=True)
        return min(len(queue) - is_resetting for queue, is_resetting in pairs)

    def trim(self, keep: bool) -> None:
        """Drop the rows left from the last batch: all, or with `keep` those of a copy far ahead."""
        allowed = LIMIT if keep else 0
        for copy, queue in enumerate(self.queues):
            if len(queue) > allowed:
                queue.clear()
                self._has_gap[copy] = True
                self._is_resetting[copy] = False

    def take(self, horizon: int, stack: Callable[[list[Row]], Batch]) -> Batch:
        """The oldest `horizon` rows of each copy."""
        taken = [[queue.popleft() for queue in self.queues] for _ in range(horizon)]
        row_at = {entry.time: entry.row for entries in taken for entry in entries}
        times = sorted(row_at)
        rows = [row_at[time] for time in times]

        if len(rows) == horizon:  # the copies are in step, so no image need be copied again
            batch = stack(rows)
        else:
            # A copy's last row may end an episode where the newest does not, so keep `reset_obs`.
            rows[-1] = replace(rows[-1], reset_obs=rows[-1].reset_obs.copy())
            # Stack each row once, and then pick for every copy the times that are its own.
            place_of = {time: place for place, time in enumerate(times)}
            places = torch.tensor([[place_of[x.time] for x in entries] for entries in taken])
            copies = torch.arange(len(self.queues))
            batch = stack(rows).map(lambda x: x[places, copies])

        if batch.memory is None:  # a model would clear its memory at `first`; the policy did not
            batch.first[0] |= torch.from_numpy(self._has_gap)
        self._has_gap[:] = False
        return batch if batch.last[-1].any() else replace(batch, reset_obs=None)
