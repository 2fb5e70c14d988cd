"""Chapter 32: which step gives a goal, relabelling, and a sparse reward."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from rlbook.course.exercise import Case, Exercise
from torch import Tensor

from .cases import floats

Obs = dict[str, Tensor]
Reached = Callable[[Tensor, Tensor], Tensor]
Relabelled = tuple[Obs, Obs, Tensor, Tensor]


def final_rows(last: Tensor) -> Tensor:
    return torch.tensor([row + last.tolist()[row:].index(True) for row in range(len(last))])


def _last_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"last": torch.tensor([False, True, False, False, True])}
    yield {"last": torch.tensor([True, True, False, True])}
    for rows in (1, 9):
        yield {"last": torch.tensor([*(rng.random(rows - 1) < 0.3).tolist(), True])}


final = Exercise(
    "final_rows",
    "32",
    final_rows,
    _last_cases,
    hints=[
        "Walk backwards, and remember the latest row in which `last` was True. A final row is its own answer.",
        "With no loop: `last.nonzero()[:, 0]` lists the ends, and `torch.searchsorted` finds the next for each row.",
    ],
)
final.mistake("Every row gets the very last one. Each episode has an end of its own.")(
    lambda last: torch.full((len(last),), len(last) - 1)
)
final.mistake("An episode's final row gets the end of the next episode. It is its own end.")(
    lambda last: torch.cat([final_rows(last)[1:], torch.tensor([len(last) - 1])])
)
final.mistake("Your rows are one too late, and so belong to the next episode.")(
    lambda last: final_rows(last) + 1
)


def future_rows(final: Tensor, uniform: Tensor) -> Tensor:
    return _between(torch.arange(len(final)), final, uniform)


def _between(first: Tensor, last: Tensor, uniform: Tensor) -> Tensor:
    return first + ((last + 1 - first) * uniform).floor().long()


def _future_cases(rng: np.random.Generator) -> Iterator[Case]:
    ends = torch.tensor([1, 1, 4, 4, 4])
    for draws in ([0.0, 0.0, 0.4, 0.3, 0.9], [0.95, 0.95, 0.95, 0.95, 0.2]):
        yield {"final": ends, "uniform": torch.tensor(draws)}
    for case in _last_cases(rng):
        uniform = floats(rng, len(case["last"]), low=0, high=0.9) + 0.013  # clear of the edges
        yield {"final": final_rows(case["last"]), "uniform": uniform}


future = Exercise(
    "future_rows",
    "32",
    future_rows,
    _future_cases,
    hints=[
        "Row t has `final[t] - t + 1` rows to choose from.",
        "Multiply that count by the draw, round down with `.long()`, and add t.",
    ],
)
future.mistake("You never draw the episode's final row. The count is final − t + 1.")(
    lambda final, u: torch.arange(len(final)) + (u * (final - torch.arange(len(final)))).long()
)
future.mistake("You never draw the row itself, whose goal is the one that is reached at once.")(
    lambda final, u: _between((torch.arange(len(final)) + 1).minimum(final), final, u)
)
future.mistake("You return how far ahead the row is. Add t, to get the row itself.")(
    lambda final, u: future_rows(final, u) - torch.arange(len(final))
)
future.mistake("You draw from row 0 on, so goals come from the past and from other episodes.")(
    lambda final, u: _between(torch.zeros_like(final), final, u)
)


def all_equal(achieved: Tensor, desired: Tensor) -> Tensor:
    return (achieved == desired).all(-1)


def _for_goal(obs: Obs, next_obs: Obs, goal: Tensor, success: Tensor) -> Relabelled:
    before, after = ({**each, "desired_goal": goal} for each in (obs, next_obs))
    return before, after, torch.where(success, 0.0, -1.0), success


def relabel(obs: Obs, next_obs: Obs, rows: Tensor, reached: Reached) -> Relabelled:
    achieved = next_obs["achieved_goal"]
    return _for_goal(obs, next_obs, achieved[rows], reached(achieved, achieved[rows]))


def _episode(path: Tensor, rows: list[int], **others: Tensor) -> Case:
    parts = {"achieved_goal": path, "desired_goal": torch.full_like(path, 9), **others}
    return {
        "obs": {key: x[:-1].clone() for key, x in parts.items()},
        "next_obs": {key: x[1:].clone() for key, x in parts.items()},
        "rows": torch.tensor(rows),
        "reached": all_equal,
    }


def _relabel_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _episode(torch.tensor([[0], [1], [2]]), [1, 1])
    yield _episode(torch.tensor([[0], [1], [2], [1]]), [2, 2, 2])  # it is there early, by chance
    rows = [int(rng.integers(row, 5)) for row in range(5)]
    yield _episode(torch.tensor(rng.integers(2, size=(6, 2))), rows, observation=floats(rng, 6, 3))


relabelling = Exercise(
    "relabel",
    "32",
    relabel,
    _relabel_cases,
    hints=[
        'The new goals are `next_obs["achieved_goal"][rows]`.',
        '`obs | {"desired_goal": goal}` is a new dict, and leaves `obs` as it was.',
        "Ask `reached` about each step's own achieved goal in `next_obs`. The reward is that, as a float, minus 1.",
    ],
)


@relabelling.mistake("Your goals come from `obs`. What a step achieved is in its `next_obs`.")
def _goal_before_step(obs: Obs, next_obs: Obs, rows: Tensor, reached: Reached) -> Relabelled:
    goal = obs["achieved_goal"][rows]
    return _for_goal(obs, next_obs, goal, reached(next_obs["achieved_goal"], goal))


@relabelling.mistake("You judge the state before the step. The reward is for where it arrived.")
def _judges_before_step(obs: Obs, next_obs: Obs, rows: Tensor, reached: Reached) -> Relabelled:
    goal = next_obs["achieved_goal"][rows]
    return _for_goal(obs, next_obs, goal, reached(obs["achieved_goal"], goal))


@relabelling.mistake(
    "Only the row that gave the goal succeeds. Another may be there too: ask `reached`."
)
def _judges_by_row(obs: Obs, next_obs: Obs, rows: Tensor, reached: Reached) -> Relabelled:
    goal = next_obs["achieved_goal"][rows]
    return _for_goal(obs, next_obs, goal, rows == torch.arange(len(rows)))


@relabelling.mistake("`next_obs` keeps the old goal, so the target is the value of another task.")
def _keeps_next_goal(obs: Obs, next_obs: Obs, rows: Tensor, reached: Reached) -> Relabelled:
    before, _, reward, success = relabel(obs, next_obs, rows, reached)
    return before, next_obs, reward, success


@relabelling.mistake("Your rewards are 1 and 0. This env's are 0 and −1, and the two must agree.")
def _other_rewards(obs: Obs, next_obs: Obs, rows: Tensor, reached: Reached) -> Relabelled:
    before, after, reward, success = relabel(obs, next_obs, rows, reached)
    return before, after, reward + 1, success


def sparse_reward(achieved: np.ndarray, desired: np.ndarray, radius: float) -> np.ndarray:
    return (np.sqrt(np.square(achieved - desired).sum(-1)) <= radius) - 1.0


def _reward_cases(rng: np.random.Generator) -> Iterator[Case]:
    points = np.array([[0.0, 0.25], [0.0, -0.5], [0.375, 0.375], [0.625, 0.0]])
    yield {"achieved": points, "desired": np.zeros((4, 2)), "radius": 0.5}
    for shape in ((2,), (2, 3, 2)):
        achieved, desired = rng.uniform(-1, 1, (2, *shape)).round(1)
        yield {"achieved": achieved, "desired": desired, "radius": 0.95}


def _as_array(answer: Callable[..., object], *arguments: object) -> np.ndarray:
    """For one pair of points, a plain number will do."""
    return np.asarray(answer(*arguments), float)


sparse = Exercise(
    "sparse_reward",
    "32",
    sparse_reward,
    _reward_cases,
    hints=[
        "`np.linalg.norm(achieved - desired, axis=-1)` gives one distance for each pair.",
        "A comparison gives bools. Subtracting 1.0 turns them into 0 and −1.",
    ],
    drive=_as_array,
)
sparse.mistake("You take one distance over all the pairs. Give `axis=-1`.")(
    lambda a, d, radius: (np.linalg.norm(a - d) <= radius) - 1.0
)
sparse.mistake("Your rewards are 1 and 0. They should be 0 and −1.")(
    lambda *x: sparse_reward(*x) + 1
)
sparse.mistake("You compare the squared distance with the radius. Take its root.")(
    lambda a, d, radius: sparse_reward(a, d, radius**0.5)
)
sparse.mistake("A distance of exactly `radius` counts as there. Use <=.")(
    lambda a, d, radius: sparse_reward(a, d, radius - 1e-9)
)
