"""Dynamic programming: exact values for small tasks, to hold learned ones against."""

from dataclasses import dataclass

import torch
from torch import Tensor

__all__ = ["MDP", "action_values", "optimal_values", "policy_values"]


@dataclass(frozen=True, eq=False)
class MDP:
    """S states and A actions, in float64.

    transition  [S, A, S]  the probability of going on to s'. What a row lacks of 1 is the
                           probability of terminating.
    reward      [S, A]     the expected reward.
    start       [S]        the probability of starting in each state.
    """

    transition: Tensor
    reward: Tensor
    start: Tensor


def action_values(transition: Tensor, reward: Tensor, value: Tensor, gamma: float) -> Tensor:
    """Q(s, a) = r(s, a) + γ Σ_s' P(s'|s, a) V(s'). Returns [S, A]."""
    return reward + gamma * transition @ value


def policy_values(transition: Tensor, reward: Tensor, policy: Tensor, gamma: float) -> Tensor:
    """V^π [S] for a policy [S, A], by solving (I − γ P_π) V = r_π. Gradients flow through it."""
    chain = torch.einsum("sa,sat->st", policy, transition)
    system = torch.eye(len(chain), dtype=chain.dtype) - gamma * chain
    if gamma >= 1 and torch.linalg.matrix_rank(system.detach()) < len(chain):
        raise ValueError(
            "From some state this policy never terminates, so its values need gamma < 1."
        )
    return torch.linalg.solve(system, (policy * reward).sum(-1))


def optimal_values(transition: Tensor, reward: Tensor, gamma: float) -> Tensor:
    """V* [S], by value iteration: V ← max_a Q(s, a), until no value moves by more than 1e-12."""
    value = torch.zeros_like(reward[:, 0])
    for _ in range(100_000):
        before = value
        value = action_values(transition, reward, value, gamma).amax(-1)
        if (value - before).abs().max() <= 1e-12:
            return value
    raise ValueError(
        f"Value iteration did not settle in 100,000 sweeps with gamma = {gamma}. "
        "Use a smaller gamma."
    )
