"""Chapter 00: one exercise, already solved, to show how checks and hints work."""

from collections.abc import Iterator

import numpy as np
from rlbook.course.exercise import Case, Exercise


def best_so_far(scores: list[float]) -> list[float]:
    return np.maximum.accumulate(scores).tolist()


def _cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"scores": [1.0, 3.0, 2.0]}
    yield {"scores": [-5.0, -2.0, -4.0]}
    yield {"scores": [4.0, 1.0, 2.0, 6.0]}
    for count in (6, 12):
        yield {"scores": rng.uniform(-9, 9, count).round().tolist()}


best = Exercise(
    "best_so_far",
    "00",
    best_so_far,
    _cases,
    hints=[
        "What is the best score before you have seen any? Try your function on scores that are all negative.",
        "Start from `scores[0]`, or from `-math.inf`.",
    ],
)
best.mistake(
    "You start from a best of 0, which hides negative scores. Many tasks have nothing else."
)(lambda scores: [max(0.0, x) for x in best_so_far(scores)])
best.mistake("You look at later scores too. Each entry may use only the scores up to its own.")(
    lambda scores: [max(scores)] * len(scores)
)
best.mistake(
    "You compare each score with the one before it, and forget the rest. Carry the best one along."
)(lambda scores: [max(scores[max(index - 1, 0) : index + 1]) for index in range(len(scores))])
