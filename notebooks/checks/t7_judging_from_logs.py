"""T7: per-decision importance sampling, and the doubly robust estimate."""

from collections.abc import Iterator

import numpy as np
import torch
from rlbook.course.exercise import Case, Exercise
from torch import Tensor
from torch.nn.functional import pad

from .cases import floats


def _discounted(terms: Tensor, gamma: float) -> Tensor:
    return (terms * gamma ** torch.arange(terms.shape[1])).sum(1)


def _earlier(ratio: Tensor) -> Tensor:
    """The product of the ratios before each step."""
    return pad(ratio[:, :-1], (1, 0), value=1).cumprod(1)


def per_decision_return(reward: Tensor, ratio: Tensor, gamma: float) -> Tensor:
    return _discounted(_earlier(ratio) * ratio * reward, gamma)


def _episode_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"reward": torch.ones(1, 2), "ratio": torch.tensor([[2.0, 0.5]]), "gamma": 1.0}
    for shape, gamma in (((3, 3), 0.5), ((2, 5), 0.9)):
        ratio = floats(rng, *shape, low=0, high=2)
        yield {"reward": floats(rng, *shape), "ratio": ratio, "gamma": gamma}


per_decision = Exercise(
    "per_decision_return",
    "T7",
    per_decision_return,
    _episode_cases,
    hints=[
        "Which actions decide how likely it is that reward t is what it is?",
        "A later ratio has the mean 1, whatever came before it. So it adds only variance.",
    ],
)
per_decision.mistake("Each reward has only its own ratio. Earlier actions chose its state.")(
    lambda reward, ratio, gamma: _discounted(ratio * reward, gamma)
)
per_decision.mistake("Each reward lacks its own step's ratio, though it depends on that action.")(
    lambda reward, ratio, gamma: _discounted(_earlier(ratio) * reward, gamma)
)
per_decision.mistake("Every reward has all the ratios. The later ones add only variance.")(
    lambda reward, ratio, gamma: ratio.prod(1) * _discounted(reward, gamma)
)


def doubly_robust(reward: Tensor, ratio: Tensor, q: Tensor, value: Tensor, gamma: float) -> Tensor:
    return _discounted(_earlier(ratio) * (value + ratio * (reward - q)), gamma)


def _critic_cases(rng: np.random.Generator) -> Iterator[Case]:
    for case in _episode_cases(rng):
        q, value = floats(rng, 2, *case["reward"].shape, low=1, high=5)
        gamma = case.pop("gamma")
        yield case | {"q": q, "value": value, "gamma": gamma}


robust = Exercise(
    "doubly_robust",
    "T7",
    doubly_robust,
    _critic_cases,
    hints=[
        "First write the per-decision estimate as a recursion, from the last step backwards.",
        "Over the logged policy's actions in one state, what is the mean of ρ Q?",
    ],
)
robust.mistake("You subtract the critic, and never add its mean back, which is a bias.")(
    lambda r, ratio, q, value, gamma: doubly_robust(r, ratio, q, 0 * value, gamma)
)
robust.mistake("You weigh a step's value by its own ratio. It is already a mean under π.")(
    lambda r, ratio, q, value, gamma: doubly_robust(r, ratio, q, ratio * value, gamma)
)
robust.mistake(
    "You subtract the state's value. That is unbiased, but only Q cancels the action's luck."
)(lambda r, ratio, q, value, gamma: doubly_robust(r, ratio, value, value, gamma))
