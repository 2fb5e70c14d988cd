"""Noise for policies that have none of their own."""

import torch
from torch import Generator, Tensor

__all__ = ["epsilon_greedy", "epsilon_mix", "ornstein_uhlenbeck", "smoothed_action"]


def epsilon_greedy(
    greedy: Tensor, n_actions: int, epsilon: float, rng: Generator | None = None
) -> Tensor:
    """Each of the greedy actions [B], replaced with probability ε by a uniform one."""
    draws = torch.rand(*greedy.shape, generator=rng)
    if min(draws.tolist()) >= epsilon:  # the usual case, which needs no more tensors
        return greedy
    uniform = torch.randint(n_actions, greedy.shape, generator=rng)
    return torch.where(draws < epsilon, uniform, greedy.cpu())


def epsilon_mix(probs: Tensor, epsilon: float) -> Tensor:
    """μ = (1 − ε) π + ε / A: follow π [..., A], or with probability ε act uniformly."""
    return (1 - epsilon) * probs + epsilon / probs.shape[-1]


def ornstein_uhlenbeck(noise: Tensor, normal: Tensor, theta: float, sigma: float) -> Tensor:
    """One step of the noise that DDPG explores with (Lillicrap et al. 2016).

    x ← x − θ x + σ ξ.

    Args:
        noise: x, each copy's noise at the last step, [B, D].
        normal: ξ, standard normal draws, [B, D].
        theta: θ, the share that fades at each step. 1 forgets the past: plain Gaussian noise.
        sigma: σ.

    Returns:
        The new noise, [B, D].
    """
    return (1 - theta) * noise + sigma * normal


def smoothed_action(action: Tensor, normal: Tensor, sigma: float, clip: float) -> Tensor:
    """Target policy smoothing (Fujimoto et al. 2018).

    clip(a + clip(σ ξ, −c, c), −1, 1). The target then cannot rest on a narrow peak of the critic.

    Args:
        action: a, the target actor's action on [−1, 1], [N, D].
        normal: ξ, standard normal draws, [N, D].
        sigma: σ.
        clip: c.

    Returns:
        The actions to evaluate, [N, D].
    """
    noise = (sigma * normal).clamp(-clip, clip)
    return (action + noise).clamp(-1, 1)


def normal_like(x: Tensor, rng: Generator | None = None) -> Tensor:
    """Standard normal draws in the shape of x. Made on the CPU, they are the same on any device."""
    return torch.randn(x.shape, generator=rng).to(x.device)
