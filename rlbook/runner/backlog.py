"""Rectangular batches from copies that drift apart, because each spends a step on its resets."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rlbook.batch import Batch

LIMIT = (
    1024  # rows that one copy may be ahead; with steadily longer episodes it would gain for ever
)

Row = dict[str, Any]


class Backlog:
    """For each copy, the rows in which it took a real step that no batch has had yet."""

    def __init__(self, n: int) -> None:
        self.queues: list[deque[Row]] = [deque() for _ in range(n)]
        self.resetting = np.zeros(
            n, bool
        )  # its newest row ends an episode, and the next has not shown itself
        self.broken, self.added = np.zeros(n, bool), 0

    def add(self, row: Row) -> None:
        row["order"], self.added = self.added, self.added + 1
        row["reset_obs"] = np.array(row.get("reset_obs", row["next_obs"]))
        for copy, queue in enumerate(self.queues):
            if not row["idle"][copy]:
                queue.append(row)
            elif queue:
                queue[-1]["reset_obs"][copy] = row["next_obs"][copy]
        self.resetting = row["terminated"] | row["truncated"]

    def ready(self) -> int:
        """How many finished rows every copy has."""
        return min(
            len(queue) - waits
            for queue, waits in zip(self.queues, self.resetting.tolist(), strict=True)
        )

    def trim(self, keep: bool) -> None:
        """Drop the rows that are left from the last batch: all, or with `keep` only those of a copy far ahead."""
        for copy, queue in enumerate(self.queues):
            if len(queue) > keep * LIMIT:
                queue.clear()
                self.broken[copy], self.resetting[copy] = True, False

    def take(self, horizon: int, stack: Callable[[list[Row]], Batch]) -> Batch:
        """The oldest `horizon` rows of each copy."""
        taken = [[queue.popleft() for queue in self.queues] for _ in range(horizon)]
        rows = {row["order"]: row for line in taken for row in line}
        places = {order: place for place, order in enumerate(sorted(rows))}
        index = torch.tensor([[places[row["order"]] for row in line] for line in taken])
        batch = stack([rows[order] for order in places]).map(
            lambda x: x[index, torch.arange(len(self.queues))]
        )
        if (
            batch.memory is None
        ):  # a model would clear its memory at `first`, which the policy did not
            batch.first[0] |= torch.from_numpy(self.broken)
        self.broken[:] = False
        return batch if batch.last[-1].any() else replace(batch, reset_obs=None)
