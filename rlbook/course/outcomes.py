"""Running an answer on one case, and recording all that it does."""

import contextlib
import copy
import io
import warnings
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rlbook.course.differences import NUMERIC, difference
from rlbook.course.exercise import Answer, Case, Exercise

MOST_PRINTED = 1_000_000  # characters, on one case


class TooMuchOutput(Exception):
    """Ends an answer that keeps on printing."""


class Printed(io.StringIO):
    """Takes what an answer prints, up to a limit."""

    def write(self, text: str) -> int:
        if self.tell() + len(text) > MOST_PRINTED:
            raise TooMuchOutput(
                "It printed over a million characters. Is there a print in an endless loop?"
            )
        return super().write(text)


@dataclass
class Outcome:
    """What an answer did on one case."""

    result: object = None
    gradients: dict[str, Tensor] = field(default_factory=dict)  # by argument
    altered: list[str] = field(default_factory=list)  # the arguments that it changed in place
    error: Exception | None = None
    printed: str = ""


def run_case(exercise: Exercise, answer: Answer, case: Case) -> Outcome:
    """Call an answer on a copy of the case. It leaves torch's random state as it was."""
    arguments = copy.deepcopy(case)
    leaves = {name: arguments[name].requires_grad_() for name in exercise.gradients}
    for name, leaf in leaves.items():
        arguments[name] = leaf.clone()  # writing to a leaf itself raises a cryptic error

    outcome = Outcome()
    printed = Printed()
    with (
        contextlib.redirect_stdout(printed),
        warnings.catch_warnings(action="ignore"),
        torch.random.fork_rng([]),
        torch.enable_grad(),
    ):
        try:
            if exercise.drive:
                outcome.result = exercise.drive(answer, *arguments.values())
            else:
                outcome.result = answer(*arguments.values())
            outcome.gradients = _gradients(outcome.result, leaves)
        except Exception as error:
            outcome.error = error

    outcome.printed = printed.getvalue()
    if not exercise.drive:  # a drive may hand over things that are meant to change
        outcome.altered = _altered(case, arguments)
    return outcome


def _altered(before: Case, after: Case) -> list[str]:
    return [
        name
        for name, value in before.items()
        if _is_numeric(value) and difference(after[name], value, tolerance=0)
    ]


def _is_numeric(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    return isinstance(value, NUMERIC)


def _gradients(result: object, leaves: dict[str, Tensor]) -> dict[str, Tensor]:
    """For each leaf, the gradient of a weighted sum of all the numbers in `result`."""
    outputs = [part for part in _parts(result) if isinstance(part, Tensor) and part.requires_grad]
    if not leaves or not outputs:
        return {name: torch.zeros_like(leaf) for name, leaf in leaves.items()}
    sums = [_weighted_sum(output.flatten()) for output in outputs]
    total = sum(sums[1:], start=sums[0])
    gradients = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
    return dict(zip(leaves, gradients, strict=True))


def _parts(result: object) -> list[object]:
    if isinstance(result, dict):
        return list(result.values())
    if isinstance(result, tuple | list):
        return list(result)
    return [result]


def _weighted_sum(output: Tensor) -> Tensor:
    """With the weights 1, 1.1, ..., 1.6, 1, ..., since errors could cancel in a plain sum."""
    weights = 1 + 0.1 * (torch.arange(len(output)) % 7)
    return (output * weights).sum()
