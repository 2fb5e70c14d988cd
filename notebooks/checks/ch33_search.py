"""Chapter 33: UCB, the signs of a backup, PUCT, AlphaZero's loss and Elo."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from rlbook.course.exercise import Case, Exercise
from torch import Tensor
from torch.nn.functional import cross_entropy

from .cases import floats


def ucb_scores(total: np.ndarray, visits: np.ndarray, c: float) -> np.ndarray:
    return _optimistic(total, visits, c, math.log(max(visits.sum(), 1)))


def _optimistic(total: np.ndarray, visits: np.ndarray, c: float, growth: float) -> np.ndarray:
    arms = zip(total, visits, strict=True)
    return np.array([w / n + c * math.sqrt(growth / n) if n else math.inf for w, n in arms])


def _counts(rng: np.random.Generator, arms: int) -> Case:
    visits = rng.integers(1, 20, arms).astype(float)
    return {"total": (visits * rng.uniform(-1, 1, arms)).round(), "visits": visits}


def _ucb_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"total": np.array([6.0, 0.0]), "visits": np.array([9.0, 1.0]), "c": 1.0}
    yield {"total": np.array([-1.0, 0.0]), "visits": np.array([3.0, 0.0]), "c": 0.0}
    yield {"total": np.zeros(3), "visits": np.zeros(3), "c": 1.0}
    for c in (0.5, 2.0):
        yield _counts(rng, 4) | {"c": c}


ucb = Exercise(
    "ucb_scores",
    "33",
    ucb_scores,
    _ucb_cases,
    hints=[
        "t is `visits.sum()`. Keep it and each N at 1 or more, so that nothing divides by 0.",
        "Work out the formula with those, and then use `np.where(visits > 0, scores, np.inf)`.",
    ],
)
ucb.mistake("An arm that was never pulled gets a finite score, and may never be tried.")(
    lambda w, n, c: np.where(n > 0, ucb_scores(w, n, c), 0.0)
)
ucb.mistake("Your bonus grows with t. It should grow with ln t.")(
    lambda w, n, c: _optimistic(w, n, c, n.sum())
)
ucb.mistake("You use an arm's summed reward. Divide by its pulls, to get its mean.")(
    lambda w, n, c: ucb_scores(w * n, n, c)
)
ucb.mistake("Your c is under the root. It multiplies the root.")(
    lambda w, n, c: ucb_scores(w, n, c**0.5)
)


def mover_values(value: float, moves: int) -> list[float]:
    return [*mover_values(-value, moves - 1), -value] if moves else []


def _line_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"value": -1.0, "moves": 2}
    for moves in (1, 3, 4):
        yield {"value": round(rng.uniform(0.1, 1), 1), "moves": moves}


movers = Exercise(
    "mover_values",
    "33",
    mover_values,
    _line_cases,
    hints=[
        "Start from the end. The last move was made by the other player, so it is worth −value.",
        "Move i, counted from 0, is `moves - i` changes of turn from the end. Each one flips the sign.",
    ],
)
movers.mistake("The sign never changes, so each player would work for the other half of the time.")(
    lambda value, moves: [-value] * moves
)
movers.mistake("Every sign is reversed. `value` is for the player who did not make the last move.")(
    lambda value, moves: mover_values(-value, moves)
)
movers.mistake("Your list runs from the last move to the first. Put the first move first.")(
    lambda value, moves: mover_values(value, moves)[::-1]
)


def puct_scores(total: np.ndarray, visits: np.ndarray, prior: np.ndarray, c: float) -> np.ndarray:
    return _means(total, visits) + c * prior * np.sqrt(visits.sum() + 1) / (visits + 1)


def _means(total: np.ndarray, visits: np.ndarray) -> np.ndarray:
    return total / visits.clip(min=1)


def _puct_cases(rng: np.random.Generator) -> Iterator[Case]:
    prior = {"prior": np.array([0.75, 0.25])}
    yield {"total": np.array([-1.5, 0.0]), "visits": np.array([3.0, 0.0])} | prior | {"c": 1.0}
    yield {"total": np.zeros(2), "visits": np.zeros(2)} | prior | {"c": 1.5}
    for c in (0.5, 2.0):
        yield _counts(rng, 4) | {"prior": rng.permutation([0.1, 0.2, 0.3, 0.4]), "c": c}


puct = Exercise(
    "puct_scores",
    "33",
    puct_scores,
    _puct_cases,
    hints=[
        "An unvisited move has a total of 0, so `total / np.maximum(visits, 1)` gives it the mean 0.",
        "The root is over the node's visits in all, plus 1. The divisor, 1 + N, is outside it.",
    ],
)
puct.mistake(
    "With no visits, all your bonuses are 0, and the prior has no say. Add 1 under the root."
)(lambda w, n, p, c: _means(w, n) + c * p * np.sqrt(n.sum()) / (1 + n))
puct.mistake("Your bonus ignores the prior, so the network's policy steers nothing.")(
    lambda w, n, p, c: puct_scores(w, n, np.ones_like(p), c)
)
puct.mistake("Your 1 + N is under the root, as in UCB. Here it is outside.")(
    lambda w, n, p, c: _means(w, n) + c * p * np.sqrt((1 + n.sum()) / (1 + n))
)
puct.mistake("You divide the total by 1 + N. The mean divides by N, wherever N is not 0.")(
    lambda w, n, p, c: puct_scores(w * n / (1 + n), n, p, c)
)


def alphazero_loss(logits: Tensor, value: Tensor, visits: Tensor, outcome: Tensor) -> Tensor:
    return _loss(logits, visits / visits.sum(-1, keepdim=True), value, outcome)


def _loss(logits: Tensor, target: Tensor, value: Tensor, outcome: Tensor) -> Tensor:
    return cross_entropy(logits, target, reduction="none") + (value - outcome).square()


def _loss_cases(rng: np.random.Generator) -> Iterator[Case]:
    row = {"logits": [[1.0, 0.0]], "value": [0.5], "visits": [[3.0, 1.0]], "outcome": [-1.0]}
    yield {name: torch.tensor(x) for name, x in row.items()}
    for rows, moves in ((3, 3), (2, 5)):
        visits = torch.tensor(rng.integers(4, size=(rows, moves))) + torch.eye(rows, moves)
        yield {
            "logits": floats(rng, rows, moves),
            "value": floats(rng, rows, low=-1, high=1),
            "visits": visits,
            "outcome": torch.tensor(rng.integers(-1, 2, rows)).float(),
        }


loss = Exercise(
    "alphazero_loss",
    "33",
    alphazero_loss,
    _loss_cases,
    hints=[
        "Divide each row of `visits` by its sum, to get π.",
        "ln P is `logits.log_softmax(-1)`. Sum π ln P over the moves, and subtract that from the squared error.",
    ],
    gradients=["logits", "value"],
)
loss.mistake(
    "You use the counts as they are, so the policy's term swamps the value's. Use shares."
)(lambda logits, v, n, z: _loss(logits, n, v, z))
loss.mistake("You take a softmax of the counts. π is each count divided by their sum.")(
    lambda logits, v, n, z: _loss(logits, n.softmax(-1), v, z)
)
loss.mistake("You learn only the most visited move. The target is the share of every move.")(
    lambda logits, v, n, z: _loss(logits, n.argmax(-1), v, z)
)
loss.mistake("The value's term is missing, so the search has no judge of its leaves.")(
    lambda logits, v, n, z: alphazero_loss(logits, z, n, z)
)


def elo_gap(points: np.ndarray) -> float:
    return 400 * math.log10((points.sum() + 0.5) / ((1 - points).sum() + 0.5))


def _match_cases(rng: np.random.Generator) -> Iterator[Case]:
    for points in ([1.0, 1.0, 0.5, 0.0], [1.0, 1.0], [0.0, 0.0, 0.0]):
        yield {"points": np.array(points)}
    yield {"points": rng.integers(3, size=9) / 2}


elo = Exercise(
    "elo_gap",
    "33",
    elo_gap,
    _match_cases,
    hints=[
        "With the extra draw, p is (the sum of the points + ½) / (the games + 1).",
        "The odds are p / (1 − p), and d is 400 times their logarithm to base 10.",
    ],
)
elo.mistake("You take the natural logarithm. Elo's is to base 10.")(
    lambda points: elo_gap(points) * math.log(10)
)
elo.mistake("Your sign is reversed. The player who scores more than half has the higher rating.")(
    lambda points: -elo_gap(points)
)
elo.mistake("You count only the wins. A draw gives half a point.")(
    lambda points: elo_gap(np.floor(points))
)
