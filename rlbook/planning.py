"""Scoring plans, and refitting a distribution to the best of them. A plan is H actions in a row."""

import torch
from torch import Tensor

__all__ = ["elite_mean", "plan_value"]


def plan_value(reward: Tensor, discount: Tensor) -> Tensor:
    """The return that a model predicts for a plan (Nagabandi et al. 2018).

    Σ_t γ_0 ⋯ γ_{t−1} r_t. The discounts compound.

    Args:
        reward: r_t of each imagined step, for N plans from each of B states, [B, N, H].
        discount: γ_t, times the probability that the episode goes on, [B, N, H].

    Returns:
        Each plan's value, [B, N].
    """
    earlier = torch.cat([torch.ones_like(discount[..., :1]), discount[..., :-1]], -1)
    return (earlier.cumprod(-1) * reward).sum(-1)


def elite_mean(plans: Tensor, value: Tensor, count: int) -> Tensor:
    """The mean of the best plans, to which the cross-entropy method refits.

    Of one-hot actions that is their frequencies, and of squares it leads to their variance.

    Args:
        plans: N plans from each of B states, [B, N, H, D].
        value: Their values, [B, N].
        count: How many of the best count as elites.

    Returns:
        The elites' mean, [B, H, D].
    """
    best = value.topk(count, -1).indices
    state = torch.arange(len(plans), device=plans.device)[:, None]
    return plans[state, best].mean(1)
