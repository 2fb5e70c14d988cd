"""Losses, one value per sample. The agent weights and averages them.

N stands for any leading shape, such as [T, B], and A counts the discrete actions.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, mse_loss, smooth_l1_loss

__all__ = [
    "advantage_weight",
    "approx_kl",
    "bradley_terry_loss",
    "clipped_surrogate",
    "clipped_value_loss",
    "cloning_loss",
    "dpo_loss",
    "expectile_loss",
    "huber_loss",
    "k3_estimate",
    "quantile_loss",
    "score_loss",
    "softmax_kl",
    "truncated_loss",
]


def score_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The loss whose gradient is minus the policy gradient (Williams 1992).

    −A log π(a|s), with A held constant.

    Args:
        log_prob: log π(a|s) of the action taken, [N].
        advantage: A, or a return, [N].

    Returns:
        The losses, [N].
    """
    return -advantage.detach() * log_prob


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's clipped objective, as a loss (Schulman et al. 2017).

    −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A).

    Args:
        ratio: ρ = π(a|s) / π_old(a|s), [N].
        advantage: A, [N].
        clip: ε. Once ρ has moved this far in the direction that A favours, its gradient is 0.

    Returns:
        The losses, [N].
    """
    unclipped = ratio * advantage
    clipped = ratio.clamp(1 - clip, 1 + clip) * advantage
    return -torch.minimum(unclipped, clipped)


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """The critic's squared error, with the clipping of PPO's code (Engstrom et al. 2020).

    ½ max((V − y)², (V_clip − y)²), where V_clip is V held within `clip` of the old value.

    Args:
        value: V(s), [N].
        old_value: V(s) before the update, [N].
        target: y, [N].
        clip: How far V may move towards y before its gradient stops. `math.inf` gives ½ (V − y)².

    Returns:
        The losses, [N].
    """
    error = (value - target).square()
    if clip < math.inf:
        clipped_value = old_value + (value - old_value).clamp(-clip, clip)
        error = torch.maximum(error, (clipped_value - target).square())
    return 0.5 * error


def approx_kl(ratio: Tensor) -> Tensor:
    """ρ − 1 − ln ρ. It is never negative, and its mean over actions from π_old is KL(π_old ‖ π)."""
    log_ratio = ratio.clamp(min=1e-30).log()  # a ratio can underflow to 0
    return ratio - 1 - log_ratio


def huber_loss(q: Tensor, target: Tensor, clip: float) -> Tensor:
    """The loss whose gradient is the clipped TD error (Mnih et al. 2015).

    ½ δ² while |δ| ≤ `clip`, and a straight line beyond, where δ = Q − y.

    Args:
        q: Q(s, a) of the action taken, [N].
        target: y, [N].
        clip: Where the loss turns straight. `math.inf` gives half the squared error.

    Returns:
        The losses, [N].
    """
    if clip == math.inf:
        return 0.5 * (q - target).square()
    return torch.nn.functional.huber_loss(q, target, reduction="none", delta=clip)


def weighted_squared_error(q: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """The mean of w ½ (Q − y)², for Q [N] or several critics' [count, N], and y and w [N].

    The weights make up for how a replay drew its sample. From a uniform one, they are all 1.
    """
    return 0.5 * (weight * mse_loss(q, target.expand_as(q), reduction="none")).mean()


def softmax_kl(log_probs: Tensor, q: Tensor, alpha: float) -> Tensor:
    """The policy loss of soft actor-critic, summed over discrete actions (Christodoulou 2019).

    KL(π ‖ softmax(Q / α)).

    Args:
        log_probs: log π(a|s) for every action, [N, A].
        q: Q(s, a) for every action, [N, A].
        alpha: α, the temperature.

    Returns:
        The losses, [N].
    """
    probs = log_probs.exp()
    best_log_probs = (q / alpha).log_softmax(-1)
    return (probs * (log_probs - best_log_probs)).sum(-1)


def truncated_loss(
    probs: Tensor, behavior: Tensor, action: Tensor, q: Tensor, target: Tensor, truncation: float
) -> Tensor:
    """ACER's truncated importance sampling with bias correction (Wang et al. 2017).

    −min(c, ρ_a) (Q^ret − V) log π(a) − Σ_b max(0, π(b) − c μ(b)) (Q(b) − V) log π(b),
    with ρ = π / μ and V = Σ π Q. The sum puts back, by the critic, what cutting ρ off at c takes
    away. Only log π carries a gradient.

    Args:
        probs: π(b|s) for every action, [N, A].
        behavior: μ(b|s), the probabilities that the agent acted by, [N, A].
        action: a, the index of the action taken, [N].
        q: Q(s, b) for every action, [N, A].
        target: Q^ret, the return of the action taken, [N].
        truncation: c.

    Returns:
        The losses, [N].
    """
    with torch.no_grad():
        value = (probs * q).sum(-1, keepdim=True)
        taken = action.unsqueeze(-1)
        ratio = probs.gather(-1, taken) / behavior.gather(-1, taken)
        sampled = ratio.clamp(max=truncation) * (target.unsqueeze(-1) - value)

        cut_off = torch.zeros_like(probs)
        if truncation < math.inf:  # ∞ × 0 would be NaN
            cut_off = (probs - truncation * behavior).clamp(min=0)
        correction = cut_off * (q - value)
        weight = correction.scatter_add(-1, taken, sampled)
    return -(weight * probs.log()).sum(-1)


def cloning_loss(log_prob: Tensor) -> Tensor:
    """The negative log-likelihood of behaviour cloning (see Ross et al. 2011).

    −log π(a|s): the cross-entropy, or for a Gaussian policy a scaled squared error.

    Args:
        log_prob: log π(a|s) of the demonstrator's action, [N].

    Returns:
        The losses, [N].
    """
    return -log_prob


def k3_estimate(log_prob: Tensor, reference_log_prob: Tensor) -> Tensor:
    """The estimate of KL(π ‖ π_ref) that GRPO adds to its loss (Shao et al. 2024).

    ρ − 1 − ln ρ, with ρ = π_ref(a|s) / π(a|s). It is never negative, and its mean over actions from
    π is the KL.

    Args:
        log_prob: log π(a|s) of an action drawn from π, [N].
        reference_log_prob: log π_ref(a|s) of that action, [N].

    Returns:
        The estimates, [N].
    """
    log_ratio = reference_log_prob - log_prob
    return log_ratio.expm1() - log_ratio


def bradley_terry_loss(chosen_reward: Tensor, rejected_reward: Tensor) -> Tensor:
    """The negative log-likelihood of a preference, by which a reward model is fitted.

    −log σ(r_chosen − r_rejected).

    Args:
        chosen_reward: The reward of the completion that was preferred, [N].
        rejected_reward: That of the other, [N].

    Returns:
        The losses, one for each pair, [N].
    """
    if chosen_reward.shape != rejected_reward.shape:
        raise ValueError(
            "Each chosen completion needs one rejected one, but their shapes are "
            f"{list(chosen_reward.shape)} and {list(rejected_reward.shape)}."
        )
    return -logsigmoid(chosen_reward - rejected_reward)


def dpo_loss(chosen_log_ratio: Tensor, rejected_log_ratio: Tensor, beta: float) -> Tensor:
    """Direct preference optimisation (Rafailov et al. 2023).

    −log σ(β (chosen − rejected)): the Bradley-Terry loss, with β log(π / π_ref) as the reward.

    Args:
        chosen_log_ratio: log π − log π_ref of the whole completion that was preferred, [N].
        rejected_log_ratio: That of the other, [N].
        beta: β, the weight of the KL to the reference in the objective that this stands for.

    Returns:
        The losses, one for each pair, [N].
    """
    return bradley_terry_loss(beta * chosen_log_ratio, beta * rejected_log_ratio)


def expectile_loss(error: Tensor, expectile: float) -> Tensor:
    """The loss by which IQL fits V to an upper expectile of Q (Kostrikov et al. 2021).

    |τ − 1(u < 0)| u².

    Args:
        error: u, the target minus the estimate, [N].
        expectile: τ. At 0.5 the best estimate is the mean, and towards 1 it nears the maximum.

    Returns:
        The losses, [N].
    """
    return torch.where(error < 0, 1 - expectile, expectile) * error.square()


def advantage_weight(advantage: Tensor, beta: float, max_weight: float) -> Tensor:
    """How much an action counts in advantage-weighted regression (see Kostrikov et al. 2021).

    min(exp(β A), `max_weight`).

    Args:
        advantage: A, [N].
        beta: β, the inverse temperature. At 0, all actions count alike.
        max_weight: The cap, so that a few lucky actions do not make up the whole loss.

    Returns:
        The weights, [N].
    """
    return (beta * advantage).exp().clamp(max=max_weight)


def quantile_loss(quantiles: Tensor, target: Tensor, kappa: float) -> Tensor:
    """The loss of quantile regression, for a whole distribution (Dabney et al. 2018).

    Σ_i mean_j |τ_i − 1(u_ij < 0)| |u_ij|, with u_ij = y_j − θ_i and τ_i = (i + ½) / K.

    Args:
        quantiles: θ, the estimates of the quantiles at the K levels τ_i, [N, K].
        target: y, equally likely samples of what is to be estimated, [N, M].
        kappa: κ. Above 0, |u| becomes the Huber loss of u, divided by κ.

    Returns:
        The losses, [N].
    """
    count = quantiles.shape[-1]
    level = (torch.arange(count, device=quantiles.device) + 0.5) / count
    error = target.unsqueeze(-2) - quantiles.unsqueeze(-1)  # [N, K, M]
    with torch.no_grad():
        signed_weight = level.unsqueeze(-1) - (error < 0).to(error.dtype)
    if kappa == 0:
        return (signed_weight * error).mean(-1).sum(-1)  # the two have the same sign
    size = smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=kappa)
    return (signed_weight.abs() * size).mean(-1).sum(-1)
