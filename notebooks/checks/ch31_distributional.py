"""Chapter 31: the categorical projection, the quantile loss, and CVaR."""

from collections.abc import Iterator

import numpy as np
import torch
from rlbook import losses
from rlbook.course.exercise import Case, Exercise
from torch import Tensor

from .cases import floats


def _places(values: Tensor, atoms: Tensor) -> Tensor:
    """Where each value lies, counted in atoms from the first."""
    return ((values - atoms[0]) / (atoms[1] - atoms[0])).clamp(0, len(atoms) - 1)


def _spread(atoms: Tensor, *parts: tuple[Tensor, Tensor]) -> Tensor:
    """Add up (place, probability) pairs."""
    result = torch.zeros(len(parts[0][0]), len(atoms))
    for place, probs in parts:
        result = result.scatter_add(1, place.long(), probs)
    return result


def project(values: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    at = _places(values, atoms)
    return _spread(atoms, (at.floor(), probs * (1 - at.frac())), (at.ceil(), probs * at.frac()))


def _projection_cases(rng: np.random.Generator) -> Iterator[Case]:
    halves, atoms = torch.tensor([[0.5, 0.5]]), torch.tensor([0.0, 2.0, 4.0])
    for values in ([1.0, 3.0], [0.5, 2.0], [-1.0, 7.0]):
        yield {"values": torch.tensor([values]), "probs": halves, "atoms": atoms}
    for rows, outcomes, count in ((3, 3, 3), (2, 4, 5)):
        probs = floats(rng, rows, outcomes, low=0.1, high=1)
        yield {
            "values": floats(rng, rows, outcomes, low=-2, high=3),
            "probs": probs / probs.sum(-1, keepdim=True),
            "atoms": torch.linspace(-1, 2, count),
        }


projection = Exercise(
    "project",
    "31",
    project,
    _projection_cases,
    hints=[
        "Clip the values to the atoms' range. `values[..., None] - atoms` then has every gap, [N, M, K].",
        "Each value's share for each atom is `(1 - gap.abs() / spacing).clamp(min=0)`.",
        "Multiply the shares by `probs[..., None]`, and sum over the M values.",
    ],
)


@projection.mistake(
    "A value that is exactly on an atom loses its probability. All of it stays there."
)
def _loses_exact_hits(values: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    at = _places(values, atoms)
    return _spread(atoms, (at.floor(), probs * (at.ceil() - at)), (at.ceil(), probs * at.frac()))


@projection.mistake("The further atom gets the larger share. The nearer one should.")
def _swaps_shares(values: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    at = _places(values, atoms)
    return _spread(atoms, (at.floor(), probs * at.frac()), (at.ceil(), probs * (1 - at.frac())))


projection.mistake("You round to the nearest atom, which changes the mean. Share between two.")(
    lambda y, p, z: _spread(z, (_places(y, z).round(), p))
)
projection.mistake("Values beyond the atoms lose probability. Clip them to the range first.")(
    lambda y, p, z: (
        p[..., None] * (1 - (y[..., None] - z).abs() / (z[1] - z[0])).clamp(min=0)
    ).sum(1)
)


def quantile_loss(quantiles: Tensor, target: Tensor) -> Tensor:
    return losses.quantile_loss(quantiles, target, 0.0)


def _quantile_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"quantiles": torch.tensor([[0.0, 2.0]]), "target": torch.tensor([[1.0, 4.0]])}
    yield {"quantiles": torch.tensor([[2.0, 0.0]]), "target": torch.tensor([[1.0]])}
    for rows, count, samples in ((3, 3, 3), (2, 4, 5)):
        target = (
            floats(rng, rows, samples) + 0.05
        )  # so that no error is 0, where a gradient is moot
        yield {"quantiles": floats(rng, rows, count), "target": target}


def _at_levels(quantiles: Tensor, target: Tensor, offset: float) -> Tensor:
    level = (torch.arange(quantiles.shape[-1]) + offset) / quantiles.shape[-1]
    error = target[:, None] - quantiles[..., None]
    return ((level[:, None] - (error < 0).float()) * error).mean(-1).sum(-1)


quantile = Exercise(
    "quantile_loss",
    "31",
    quantile_loss,
    _quantile_cases,
    hints=[
        "`target[:, None, :] - quantiles[:, :, None]` is u for every pair, [N, K, M].",
        "The levels are `(torch.arange(K) + 0.5) / K`. They go with the middle dimension, so use `level[:, None]`.",
        "Average over the M samples, and sum over the K quantiles.",
    ],
    gradients=["quantiles"],
)
quantile.mistake("Your u is θ − y, so the first output learns the highest quantile. It is y − θ.")(
    lambda q, y: quantile_loss(-q, -y)
)
quantile.mistake("Your levels are i / K. They are the midpoints, (i + ½) / K.")(
    lambda q, y: _at_levels(q, y, 0.0)
)
quantile.mistake("Your levels are (i + 1) / K, and the last one would grow for ever. Use i + ½.")(
    lambda q, y: _at_levels(q, y, 1.0)
)
quantile.mistake("You average over the quantiles. Sum over them, and average over the samples.")(
    lambda q, y: quantile_loss(q, y) / q.shape[-1]
)
quantile.mistake("You sort the quantiles. Each output keeps its own level, in order or not.")(
    lambda q, y: quantile_loss(q.sort(-1).values, y)
)


def cvar(quantiles: Tensor, share: float) -> Tensor:
    return _mean_of_first(quantiles.sort(-1).values, share)


def _mean_of_first(values: Tensor, share: float) -> Tensor:
    edges = torch.linspace(0, 1, values.shape[-1] + 1).clamp(max=share)
    return values @ edges.diff() / share


def _cvar_cases(rng: np.random.Generator) -> Iterator[Case]:
    for share in (0.5, 0.375, 1.0):
        yield {"quantiles": torch.tensor([2.0, -4.0, 6.0, 0.0]), "share": share}
    for shape, share in (((3, 5), 0.1), ((2, 3, 8), 0.3)):
        yield {"quantiles": floats(rng, *shape), "share": share}


risk = Exercise(
    "cvar",
    "31",
    cvar,
    _cvar_cases,
    hints=[
        "Sort along the last dimension. The share covers `share * K` of the values, which need not be whole.",
        "With `count = share * K`, the sorted values weigh `(count - torch.arange(K)).clamp(0, 1)`. Divide by `count`.",
    ],
)
risk.mistake("You take the first values as they come. Sort them first.")(_mean_of_first)
risk.mistake("You average the best outcomes, which seeks risk. Take the lowest.")(
    lambda q, share: -cvar(-q, share)
)
risk.mistake("You round the share down to whole values. Take a part of the next one too.")(
    lambda q, share: cvar(q, max(int(share * q.shape[-1]), 1) / q.shape[-1])
)
risk.mistake("You divide by K. Divide by the number of values that the share covers.")(
    lambda q, share: cvar(q, share) * share
)
