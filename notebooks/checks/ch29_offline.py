"""Chapter 29: TD3+BC's actor loss, CQL's penalty, and IQL's expectile loss and weights."""

from collections.abc import Iterator

import numpy as np
import torch
from rlbook.course.exercise import Case, Exercise
from rlbook.losses import advantage_weight, expectile_loss
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from .cases import floats


def td3bc_loss(q: Tensor, action: Tensor, data_action: Tensor, alpha: float) -> Tensor:
    return mse_loss(action, data_action) - alpha * q.mean() / q.detach().abs().mean()


def _actor_cases(rng: np.random.Generator) -> Iterator[Case]:
    actions = {"action": torch.tensor([[0.5], [0.0]]), "data_action": torch.tensor([[0.0], [1.0]])}
    yield {"q": torch.tensor([3.0, -1.0])} | actions | {"alpha": 2.5}
    for rows, size in ((4, 2), (5, 3)):
        action, data_action = floats(rng, 2, rows, size, low=-1, high=1)
        q = floats(rng, rows, low=-5, high=20)
        yield {"q": q, "action": action, "data_action": data_action, "alpha": 1.5}


actor = Exercise(
    "td3bc_loss",
    "29",
    td3bc_loss,
    _actor_cases,
    hints=[
        "Work out λ first. It is a number for the whole minibatch, and carries no gradient.",
        "λ is `alpha / q.abs().mean().detach()`. Add the mean squared gap between the actions to −λ mean(Q).",
    ],
    gradients=["q", "action"],
)
actor.mistake("The gradient passes through your λ, and cancels that of Q. Detach it.")(
    lambda q, a, b, alpha: mse_loss(a, b) - alpha * q.mean() / q.abs().mean()
)
actor.mistake("You do not divide by the size of Q, so the cloning term fades as Q grows.")(
    lambda q, a, b, alpha: mse_loss(a, b) - alpha * q.mean()
)
actor.mistake("You take the size of the mean Q. It is the mean of the sizes: `q.abs().mean()`.")(
    lambda q, a, b, alpha: mse_loss(a, b) - alpha * q.mean() / q.detach().mean().abs()
)
actor.mistake("Your loss rises with Q. The actor must climb it, so that term is negative.")(
    lambda q, a, b, alpha: td3bc_loss(-q, a, b, alpha)
)
actor.mistake("You sum the squared gaps over an action's entries. Here they are averaged.")(
    lambda q, a, b, alpha: td3bc_loss(q, a, b, alpha) + (a.shape[-1] - 1) * mse_loss(a, b)
)


def cql_penalty(q: Tensor, action: Tensor) -> Tensor:
    return cross_entropy(q, action, reduction="none")


def _penalty_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"q": torch.tensor([[0.0, 0.0], [2.0, -1.0]]), "action": torch.tensor([0, 1])}
    yield {"q": torch.tensor([[200.0, 199.0]]), "action": torch.tensor([1])}
    for rows, actions in ((3, 3), (5, 4)):
        action = torch.tensor(rng.integers(actions, size=rows))
        yield {"q": floats(rng, rows, actions), "action": action}


def _taken(q: Tensor, action: Tensor) -> Tensor:
    return q.gather(-1, action[:, None])[:, 0]


penalty = Exercise(
    "cql_penalty",
    "29",
    cql_penalty,
    _penalty_cases,
    hints=[
        "`q.logsumexp(-1)` is the soft maximum of each row.",
        "`q.gather(-1, action[:, None])[:, 0]` is Q of the data's action. Subtract it.",
    ],
    gradients=["q"],
)
penalty.mistake("You never push the data's action back up, so all the values sink together.")(
    lambda q, a: q.logsumexp(-1)
)
penalty.mistake("Your sign is reversed, which raises the actions that were never tried.")(
    lambda q, a: -cql_penalty(q, a)
)
penalty.mistake("You take the plain maximum. The soft one pushes down every action, by its share.")(
    lambda q, a: q.amax(-1) - _taken(q, a)
)
penalty.mistake("exp(Q) overflows for large values. `logsumexp` does not.")(
    lambda q, a: q.exp().sum(-1).log() - _taken(q, a)
)


def _expectile_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"error": torch.tensor([2.0, -2.0]), "expectile": 0.9}
    for expectile in (0.5, 0.7, 0.2):
        yield {"error": floats(rng, 6), "expectile": expectile}


expectile = Exercise(
    "expectile_loss",
    "29",
    expectile_loss,
    _expectile_cases,
    hints=[
        "Each squared error gets one of two weights, by the sign of the error.",
        "`torch.where(error < 0, 1 - expectile, expectile)` is that weight.",
    ],
    gradients=["error"],
)
expectile.mistake("Your weights are swapped, so V tends to the worst action. τ goes with u > 0.")(
    lambda u, tau: expectile_loss(u, 1 - tau)
)
expectile.mistake("You weigh |u|, which gives a quantile. An expectile weighs u².")(
    lambda u, tau: (tau - (u < 0).float()) * u
)
expectile.mistake("Your weight is negative where u < 0, so that loss has no minimum. Take |·|.")(
    lambda u, tau: (tau - (u < 0).float()) * u**2
)
expectile.mistake("You halve the loss. This one has no factor of ½.")(
    lambda u, tau: expectile_loss(u, tau) / 2
)


def _weight_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"advantage": torch.tensor([0.0, -1.0, 3.0]), "beta": 2.0, "max_weight": 4.0}
    for beta in (0.0, 0.5, 3.0):
        yield {"advantage": floats(rng, 6), "beta": beta, "max_weight": 100.0}


weight = Exercise(
    "advantage_weight",
    "29",
    advantage_weight,
    _weight_cases,
    hints=[
        "An action with an advantage of 0 weighs 1, whatever β is.",
        "Take exp(β A) first, and then `clamp(max=max_weight)`.",
    ],
)
weight.mistake("Your weights have no cap, so one lucky action can outweigh a minibatch.")(
    lambda a, beta, most: (beta * a).exp()
)
weight.mistake("You divide by β. Here it is the inverse temperature, and multiplies.")(
    lambda a, beta, most: (a / max(beta, 1e-9)).exp().clamp(max=most)
)
weight.mistake("You weigh by β A, which is negative for poor actions. Take its exponential.")(
    lambda a, beta, most: (beta * a).clamp(max=most)
)
weight.mistake("You cap the exponent. The cap is on the weight itself.")(
    lambda a, beta, most: (beta * a).clamp(max=most).exp()
)
