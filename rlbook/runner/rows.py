"""The records of one step of all the copies, and how they become a Batch.

Every array has a row for each copy. Observations are packed: see `Packing`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlbook.batch import Batch
from rlbook.trees import Tree, tree_map

Info = Mapping[str, Any]
"""What one copy returned as its `info`."""


@dataclass(slots=True)
class Situation:
    """Where the copies stand before a step."""

    obs: np.ndarray
    first: np.ndarray  # an episode starts here
    memory: Tensor | None


@dataclass(slots=True)
class Choice:
    """What the policy returned."""

    action: Tree
    memory: Tensor | None
    extras: dict[str, Tensor]


@dataclass(slots=True)
class Outcome:
    """What the env returned. The arrays are new: no env holds on to them."""

    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    # For most envs, the rest stays empty.
    infos: Sequence[Info] = ()  # one for each copy, if any holds something for the runner
    idle: np.ndarray | None = None  # the copies that spent this step on a reset
    elapsed: np.ndarray | None = None  # from the infos
    raw_reward: np.ndarray | None = None  # likewise
    extras: dict[str, Tensor] = field(default_factory=dict)  # likewise


@dataclass(slots=True)
class Row:
    """One time step of a Batch, whose docstring explains the fields."""

    obs: np.ndarray
    action: Tree
    reward: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    first: np.ndarray
    memory: Tensor | None
    reset_obs: np.ndarray  # `next_obs` itself, if no episode ended
    extras: dict[str, Tensor]
    elapsed: np.ndarray | None
    # A Batch lacks these three.
    idle: np.ndarray | None  # the copies for which this row is no transition
    raw_reward: np.ndarray | None = None  # what counts in the return, if `reward` does not
    cut: np.ndarray | None = None  # the copies whose episode the runner cut off here


def stack(rows: list[Row], as_tensors: Callable[[np.ndarray], Tree], timed: bool) -> Batch:
    """T rows as a Batch [T, B].

    Args:
        rows: The rows, oldest first.
        as_tensors: From packed observations to tensors in the form of their space.
        timed: Whether the env has ever said how long a step took.
    """
    newest = rows[-1]
    reset_obs = None
    if newest.reset_obs is not newest.next_obs:
        reset_obs = as_tensors(np.array([row.reset_obs for row in rows]))
    return Batch(
        obs=as_tensors(np.array([row.obs for row in rows])),
        action=tree_map(_tensor, *[row.action for row in rows]),
        reward=torch.from_numpy(np.array([row.reward for row in rows], np.float32)),
        next_obs=as_tensors(np.array([row.next_obs for row in rows])),
        terminated=_tensor(*[row.terminated for row in rows]),
        truncated=_tensor(*[row.truncated for row in rows]),
        first=_tensor(*[row.first for row in rows]),
        elapsed=_elapsed(rows) if timed else None,
        memory=_memory(rows),
        reset_obs=reset_obs,
        extras=_extras(rows),
    )


def end_to_end(batch: Batch, rows: list[Row], counts: np.ndarray) -> Batch:
    """The transitions among the first `counts[copy]` rows of each copy, as one Batch [T, 1]."""
    keep = np.arange(len(rows)) < counts[:, None]  # [B, T]
    if rows[0].idle is not None:
        keep &= ~np.array([row.idle for row in rows]).T
    mask = torch.from_numpy(keep)
    return batch.map(lambda x: x.transpose(0, 1)[mask].unsqueeze(1))


def _tensor(*arrays: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(arrays))


def _elapsed(rows: list[Row]) -> Tensor:
    ones = np.ones(len(rows[0].reward), np.float32)
    return _tensor(*[ones if row.elapsed is None else row.elapsed for row in rows])


def _memory(rows: list[Row]) -> Tensor | None:
    newest = rows[-1].memory
    if newest is None:
        return None
    return _stack_or_zeros([row.memory for row in rows], like=newest)


def _extras(rows: list[Row]) -> dict[str, Tensor]:
    examples = {name: x for row in rows for name, x in row.extras.items()}
    return {
        name: _stack_or_zeros([row.extras.get(name) for row in rows], like=example)
        for name, example in examples.items()
    }


def _stack_or_zeros(tensors: list[Tensor | None], like: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(like) if x is None else x for x in tensors])
