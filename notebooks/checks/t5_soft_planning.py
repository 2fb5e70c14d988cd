"""Transfer problem T5: soft weights for plans, and the temperature that gives them an effective size."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from rlbook.course.exercise import Case, Exercise
from torch import Tensor

from .cases import floats


def soft_plan_weights(value: Tensor, temperature: Tensor) -> Tensor:
    return (value / temperature[:, None]).softmax(1)


def _weight_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"value": torch.tensor([[0.0, 2.0]]), "temperature": torch.tensor([2.0])}
    yield {
        "value": torch.tensor([[2000.0, 2001.0], [-3000.0, -3002.0]]),
        "temperature": torch.tensor([1.0, 2.0]),
    }
    for problems, plans in ((1, 5), (3, 3), (2, 6), (4, 8)):
        yield {"value": floats(rng, problems, plans), "temperature": floats(rng, problems, low=0.2)}


weights = Exercise(
    "soft_plan_weights",
    "T5",
    soft_plan_weights,
    _weight_cases,
    hints=[
        "The KL is Σ w log(N w). Add a Lagrange multiplier for Σ w = 1, and set the derivative for each w to 0.",
        "Adding one number to all of a problem's values changes no weight. Use that to keep `exp` in range.",
    ],
)
weights.mistake(
    "You multiply by the temperature. A high one should bring the weights closer to uniform."
)(lambda value, temperature: soft_plan_weights(value, 1 / temperature))
weights.mistake("You favour the lowest values, as if they were costs.")(
    lambda value, temperature: soft_plan_weights(-value, temperature)
)
weights.mistake(
    "You normalise over the problems. Each problem's weights must add up to 1 over its plans."
)(lambda value, temperature: (value / temperature[:, None]).softmax(0))


@weights.mistake(
    "Your `exp` overflows or underflows on large values. Shift each problem's values first."
)
def _unshifted(value: Tensor, temperature: Tensor) -> Tensor:
    raw = (value / temperature[:, None]).exp()
    return raw / raw.sum(1, keepdim=True)


def _effective_size(weight: Tensor) -> Tensor:
    return 1 / weight.square().sum(1)


def _bisect(
    value: Tensor, size: float, measure: Callable[[Tensor], Tensor], halvings: int = 40
) -> Tensor:
    """The temperature at which `measure` of the weights reaches `size`, by halving a range of its logarithm."""
    exponent = torch.zeros_like(value[:, 0])
    for halving in range(halvings):
        too_few = measure(soft_plan_weights(value, 10**exponent)) < size
        exponent = exponent + torch.where(too_few, 3.0, -3.0) / 2**halving
    return 10**exponent


def temperature_for_size(value: Tensor, size: float) -> Tensor:
    return _bisect(value, size, _effective_size)


def _size_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"value": torch.tensor([[0.0, 1.0]], dtype=torch.float64), "size": 1.6}
    for scales, plans, size in (
        ([1], 4, 2.0),
        ([1, 10], 5, 3.5),
        ([0.1, 1, 1000], 8, 2.0),
        ([1, 3, 9], 16, 12.0),
    ):
        distinct = np.array(
            [scale * (rng.choice(60, plans, replace=False) - 30) / 10 for scale in scales]
        )
        yield {"value": torch.tensor(distinct), "size": size}


temperature = Exercise(
    "temperature_for_size",
    "T5",
    temperature_for_size,
    _size_cases,
    hints=[
        "Find the variance of Σ w x, for independent x of variance 1. Set it equal to 1 / K.",
        "The effective size rises with the temperature, so bisect. Keep a low and a high end for each problem, and "
        "move them with `torch.where`. The range spans twelve powers of ten, so halve it in the logarithm.",
    ],
    tolerance=2e-4,
)
temperature.mistake(
    "You measure the size by the exponential of the entropy. Derive it from the mean's variance."
)(lambda value, size: _bisect(value, size, lambda w: torch.special.entr(w).sum(1).exp()))
temperature.mistake(
    "You measure the size by the largest weight alone. Every weight adds to the mean's variance."
)(lambda value, size: _bisect(value, size, lambda w: 1 / w.amax(1)))
temperature.mistake("You return 1 / τ. The values are divided by the temperature.")(
    lambda value, size: 1 / temperature_for_size(value, size)
)
temperature.mistake(
    "You find one temperature for the mean size of all problems. Each needs its own."
)(lambda value, size: _bisect(value, size, lambda w: _effective_size(w).mean().expand(len(w))))
