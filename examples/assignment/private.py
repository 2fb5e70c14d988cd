"""The checks of task.py. Keep this file from students."""

import torch

import rlbook as rl

SHAPES = [(2, 1), (3, 2), (5, 3), (8, 2), (16, 4)]


def normal(rng, shape):
    return torch.tensor(rng.normal(size=shape), dtype=torch.float32)


def error_cases(rng):
    for shape in SHAPES:
        tensors = {name: normal(rng, shape) for name in ("reward", "value", "next_value")}
        yield tensors | {"average": float(rng.uniform(0.5, 2))}


errors = rl.course.Exercise(
    "differential_errors",
    chapter="average",
    reference=lambda reward, value, next_value, average: reward - average + next_value - value,
    cases=error_cases,
    hints=["Split the first term off the sum that defines V.", "The average takes the place of the discount."],
    points=2,
)


@errors.mistake("You leave the average out. Without a discount, the values would then grow without end.")
def no_average(reward, value, next_value, average):
    return reward + next_value - value


@errors.mistake("You add the average. A step is good by how far its reward lies above it.")
def added(reward, value, next_value, average):
    return reward + average + next_value - value


def advantage_cases(rng):
    for shape in SHAPES:
        last = torch.tensor(rng.random(shape) < 0.3)
        last[0, 0] = len(last) > 2  # so that from any seed, the longer cases have a reset to stop at
        yield {"delta": normal(rng, shape), "last": last, "lam": float(rng.uniform(0.5, 1))}


def summed(delta, last, lam):
    return rl.estimators.discounted_sum(delta, lam * ~last)


advantages = rl.course.Exercise(
    "differential_advantages",
    chapter="average",
    reference=summed,
    cases=advantage_cases,
    hints=["Work backwards from the last step.", "Each step adds its error to λ times the next step's advantage."],
    points=3,
)


@advantages.mistake("Your sum runs on past a reset, into steps that the action did not lead to.")
def past_resets(delta, last, lam):
    return summed(delta, torch.zeros_like(last), lam)
