"""Chapter 34: a table model's errors, branched rollouts, and a dream's λ-returns and weights."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from rlbook.course.exercise import Case, Exercise
from torch import Tensor

from .cases import column, floats

Model = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
Policy = Callable[[Tensor], Tensor]
Rollouts = tuple[Tensor, ...]


def model_errors(
    q: np.ndarray, reward: np.ndarray, successor: np.ndarray, gamma: float
) -> np.ndarray:
    errors = np.zeros_like(q)
    for pair in map(tuple, np.argwhere(successor >= 0)):
        errors[pair] = reward[pair] + gamma * q[successor[pair]].max() - q[pair]
    return errors


def _table_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {
        "q": np.array([[0.5, 0.0], [-1.0, 2.0]]),
        "reward": np.array([[1.0, 0.0], [0.0, 0.0]]),
        "successor": np.array([[1, -1], [0, -1]]),
        "gamma": 0.5,
    }
    for states, actions in ((3, 3), (5, 2)):
        q, reward = rng.uniform(-2, 2, (2, states, actions)).round(1)
        successor = rng.integers(-1, states, (states, actions))
        yield {"q": q, "reward": reward, "successor": successor, "gamma": 0.9}


errors = Exercise(
    "model_errors",
    "34",
    model_errors,
    _table_cases,
    hints=[
        "`q.max(-1)` is each state's value. Indexed by `successor`, it gives each pair's next value.",
        "An index of −1 reads the last state, so finish with `np.where(successor >= 0, error, 0.0)`.",
    ],
)
errors.mistake("Untried pairs get an error, from the last state's value. Theirs must be 0.")(
    lambda q, r, s, gamma: model_errors(q, r, s % len(q), gamma)
)
errors.mistake("You treat state 0 as untried. Only a successor of −1 means that.")(
    lambda q, r, s, gamma: model_errors(q, r, s, gamma) * (s > 0)
)
errors.mistake("You return the target. Subtract the present Q, to get the error.")(
    lambda q, r, s, gamma: model_errors(q, r + q, s, gamma)
)
errors.mistake("You return sizes. The update needs the sign too.")(lambda *x: abs(model_errors(*x)))


def branch(models: Sequence[Model], policy: Policy, obs: Tensor, members: Tensor) -> Rollouts:
    action = policy(obs)
    rows = [models[m](obs[[b]], action[[b]]) for b, m in enumerate(members[0].tolist())]
    next_obs, reward = (torch.cat(part) for part in zip(*rows, strict=True))
    first = tuple(x[None] for x in (obs, action, reward, next_obs))
    if len(members) == 1:
        return first
    return _joined([first, branch(models, policy, next_obs, members[1:])])


def _joined(parts: list[Rollouts]) -> Rollouts:
    return tuple(torch.cat(field) for field in zip(*parts, strict=True))


def adds(obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """The state plus the action. The reward is the state's first entry."""
    return obs + action, obs[:, 0]


def subtracts(obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """The state minus the action. The reward is minus the action."""
    return obs - action, -action[:, 0]


def halves(obs: Tensor) -> Tensor:
    return obs[:, :1] / 2


def _branch_cases(rng: np.random.Generator) -> Iterator[Case]:
    parts = {"models": [adds, subtracts], "policy": halves}
    yield parts | {"obs": torch.tensor([[4.0], [8.0]]), "members": torch.tensor([[0, 1], [1, 1]])}
    for steps, rollouts in ((1, 3), (3, 4)):
        members = torch.tensor(rng.integers(2, size=(steps, rollouts)))
        yield parts | {"obs": floats(rng, rollouts, 2), "members": members}


branching = Exercise(
    "branch",
    "34",
    branch,
    _branch_cases,
    hints=[
        "Loop over the rows of `members`. Keep each step's four tensors, and go on from its `next_obs`.",
        "Stack the models' answers to [models, B, ...]. Then `[member, torch.arange(B)]` picks each rollout's own.",
    ],
)
branching.mistake("A rollout keeps its first model. Each step has its own row of `members`.")(
    lambda models, policy, obs, members: branch(models, policy, obs, members[:1].expand_as(members))
)
branching.mistake(
    "All your rollouts share one model in a step. Each has its own entry of `members`."
)(lambda models, pi, obs, members: branch(models, pi, obs, members[:, :1].expand_as(members)))
branching.mistake("Every step starts from the real state. Go on from the predicted one.")(
    lambda models, pi, obs, members: _joined(
        [branch(models, pi, obs, row[None]) for row in members]
    )
)


def lambda_returns(reward: Tensor, next_value: Tensor, discount: Tensor, lam: float) -> Tensor:
    if len(reward) == 1:
        return reward + discount * next_value
    later = lambda_returns(reward[1:], next_value[1:], discount[1:], lam)
    first = reward[:1] + discount[:1] * torch.lerp(next_value[:1], later[:1], lam)
    return torch.cat([first, later])


def _return_cases(rng: np.random.Generator) -> Iterator[Case]:
    steps = {"reward": column(1, 1), "next_value": column(4, 2), "discount": column(0.5, 0.5)}
    yield steps | {"lam": 0.5}
    for horizon, lam in ((3, 0.9), (4, 0.0), (4, 1.0)):
        yield {
            "reward": floats(rng, horizon, 3),
            "next_value": floats(rng, horizon, 3),
            "discount": floats(rng, horizon, 3, low=0.2, high=1),
            "lam": lam,
        }


returns = Exercise(
    "lambda_returns",
    "34",
    lambda_returns,
    _return_cases,
    hints=[
        "Go backwards. What follows the last step is `next_value[-1]`.",
        "Collect the returns in a list, reverse it, and `torch.stack` it. That keeps the gradients.",
    ],
    gradients=["reward", "next_value", "discount"],
)
returns.mistake("Your returns carry no gradient from the values, so the actor cannot see past H.")(
    lambda r, v, d, lam: lambda_returns(r, v.detach(), d, lam)
)
returns.mistake("Your λ and 1 − λ are swapped. λ weighs the later return.")(
    lambda r, v, d, lam: lambda_returns(r, v, d, 1 - lam)
)
returns.mistake(
    "You start the recursion from 0. After the last step, the critic takes over fully."
)(lambda r, v, d, lam: lambda_returns(r, torch.cat([v[:-1], (1 - lam) * v[-1:]]), d, lam))
returns.mistake("Your discounts carry no gradient, so the actor cannot learn to avoid an ending.")(
    lambda r, v, d, lam: lambda_returns(r, v, d.detach(), lam)
)


def step_weights(discount: Tensor) -> Tensor:
    return _products(discount.detach())


def _products(discount: Tensor) -> Tensor:
    return torch.stack([discount[:step].prod(0) for step in range(len(discount))])


def _weight_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"discount": column(0.5, 0.8, 0.0)}
    for shape in ((3, 3), (4, 2)):
        yield {"discount": floats(rng, *shape, low=0, high=1)}


weights = Exercise(
    "step_weights",
    "34",
    step_weights,
    _weight_cases,
    hints=[
        "Step t's own discount is not in its weight. Put a row of ones first, and drop the last row.",
        "Then take `cumprod(0)`, and detach it.",
    ],
    gradients=["discount"],
)
weights.mistake("Each weight includes its own step's discount. The first step always happens.")(
    lambda d: d.detach().cumprod(0)
)
weights.mistake("Your weights carry a gradient, so a loss could be lowered by ending the dream.")(
    _products
)
weights.mistake("Each weight is only the discount before it. Multiply all the earlier ones.")(
    lambda d: torch.cat([torch.ones_like(d[:1]), d[:-1]]).detach()
)
