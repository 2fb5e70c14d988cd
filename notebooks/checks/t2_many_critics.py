"""Transfer problem T2: targets from an ensemble of critics."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from rlbook.course.exercise import Case, Exercise
from torch import Tensor

from .cases import floats


def _by_rank(q: Tensor, weights: list[int]) -> Tensor:
    """A weighted mean over the critics, whose first weight goes to the lowest."""
    return torch.einsum(
        "n,nba->ba", q.new_tensor([weight / sum(weights) for weight in weights]), q.sort(0).values
    )


def subset_minimum(q: Tensor, size: int) -> Tensor:
    return _by_rank(q, [math.comb(above, size - 1) for above in reversed(range(len(q)))])


def _subset_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"q": torch.tensor([4.0, 1.0, 10.0]).view(3, 1, 1), "size": 2}
    yield {"q": torch.tensor([2.0, 5.0, 2.0, -1.0]).view(4, 1, 1), "size": 2}
    for critics, size in ((3, 1), (4, 4), (5, 2), (7, 3), (40, 20)):
        yield {"q": floats(rng, critics, 2, 3), "size": size}


subset = Exercise(
    "subset_minimum",
    "T2",
    subset_minimum,
    _subset_cases,
    hints=[
        "List the three pairs of the values 1, 4 and 10. How often is each value the minimum?",
        "Sort the critics, for each state and action. A value is a subset's minimum if it is in the subset, and all "
        "the other members come from above it. Count those subsets.",
    ],
)
subset.mistake("You take the lowest of all the critics. Most subsets do not hold that one.")(
    lambda q, size: q.amin(0)
)
subset.mistake("You use only the first `size` critics. Average over every subset.")(
    lambda q, size: q[:size].amin(0)
)
subset.mistake(
    "You average the `size` lowest values. That is not the mean of the subsets' minima."
)(lambda q, size: q.sort(0).values[:size].mean(0))
subset.mistake("Your weights run the wrong way, which gives the mean of the subsets' maxima.")(
    lambda q, size: -subset_minimum(-q, size)
)
subset.mistake("You draw with replacement. A subset holds `size` different critics.")(
    lambda q, size: _by_rank(
        q, [(above + 1) ** size - above**size for above in reversed(range(len(q)))]
    )
)


def _judged(q: Tensor, opinion: Tensor) -> Tensor:
    """The mean of each critic's Q for the action that its row of `opinion` prefers."""
    return q.gather(-1, opinion.expand_as(q).argmax(-1, keepdim=True)).mean((0, 2))


def jury_value(q: Tensor) -> Tensor:
    return _judged(q, q.sum(0) - q)


def _jury_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"q": torch.tensor([[[3.0, 1.0]], [[0.0, 4.0]]])}
    yield {"q": torch.tensor([[[6.0, 0.0]], [[1.0, 2.0]], [[0.0, 3.0]]])}
    for critics, states, actions in ((2, 3, 3), (3, 4, 2), (4, 4, 4), (6, 8, 5)):
        # Each action has its own last digit, so that no jury's totals can tie.
        yield {"q": floats(rng, critics, states, actions) + 0.001 * torch.arange(actions)}


jury = Exercise(
    "jury_value",
    "T2",
    jury_value,
    _jury_cases,
    hints=[
        "With two critics this is double Q-learning both ways round, averaged. Work the smallest case by hand.",
        "A jury's total is the ensemble's total less its judge's Q. `argmax` then gives an action for each judge "
        "and state, and `gather` reads the judge's Q for it.",
    ],
)
jury.mistake(
    "The judge sits on its own jury, so its error helps choose the action that it values."
)(lambda q: q.mean(0).amax(-1))
jury.mistake("Each critic values its own favourite action. The others must choose for it.")(
    lambda q: q.amax(-1).mean(0)
)
jury.mistake("The jury values its own choice. Only the judge's Q should be read.")(
    lambda q: ((q.sum(0) - q) / (len(q) - 1)).amax(-1).mean(0)
)
jury.mistake("Your judge chooses and your jury values. It should be the other way round.")(
    lambda q: _judged((q.sum(0) - q) / (len(q) - 1), q)
)
jury.mistake("One neighbour chooses for each judge. The jury is all the other critics.")(
    lambda q: _judged(q, q.roll(1, 0))
)
