"""Sums over the processes of a torch.distributed group, which are called ranks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

in_step = False
"""True while `rl.train` runs an update on several ranks at once.

Optimisers and running moments then pool their inputs, so that their state stays the same on every
rank. No equation looks at this.
"""


def size() -> int:
    """How many ranks there are: 1 with no process group."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_world_size()
    return 1


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if size() > 1 else 0


@contextmanager
def joined() -> Iterator[None]:
    """Be a rank of the gloo group that torchrun has set up, if it has."""
    if size() > 1 or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    dist.init_process_group("gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def gathered(value: T) -> list[T]:
    """Each rank's value, in order of rank."""
    values = [value] * size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def mean(x: Tensor) -> Tensor:
    """The mean of x over all ranks."""
    total = x.detach().clone()
    dist.all_reduce(total)
    return total / size()


def moments(x: Tensor) -> tuple[int, Tensor, Tensor]:
    """The count, mean and variance of the samples x [N, ...] of all ranks."""
    own_var, own_mean = torch.var_mean(x, 0, correction=0)
    own = torch.stack([torch.full_like(own_mean, len(x)), own_mean, own_var])
    each = [torch.empty_like(own) for _ in range(size())]
    dist.all_gather(each, own)

    counts, means, variances = torch.stack(each, 1)
    shares = counts / counts.sum(0)
    joint_mean = (shares * means).sum(0)
    joint_var = (shares * (variances + (means - joint_mean).square())).sum(0)
    return int(counts.sum(0).max()), joint_mean, joint_var


def standardize(x: Tensor) -> Tensor:
    """As `estimators.standardize`, by the mean and deviation over all ranks."""
    _, joint_mean, joint_var = moments(x.flatten().double())
    return (x - joint_mean.item()) / (joint_var.sqrt().item() + 1e-8)


def mean_gradients(
    parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Each gradient's mean over the ranks. None counts as 0, unless it is None on every rank."""
    flat = [
        (torch.zeros_like(parameter) if gradient is None else gradient).flatten()
        for parameter, gradient in zip(parameters, gradients, strict=True)
    ]
    is_given = flat[0].new_tensor([gradient is not None for gradient in gradients])

    # One message for everything, since each costs a round trip.
    message = [*flat, is_given]
    *means, share_given = mean(torch.cat(message)).split([len(part) for part in message])
    return [
        gradient.view(parameter.shape) if share > 0 else None
        for parameter, gradient, share in zip(parameters, means, share_given.tolist(), strict=True)
    ]
