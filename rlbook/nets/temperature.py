"""The price of entropy in soft actor-critic."""

import math

import torch
from torch import Tensor, nn

LEAST = 1e-8  # where the entropy never comes down to its target, α would otherwise sink to 0


class Temperature(nn.Module):
    """α, on the scale of the critic. A number as `alpha` fixes it, in the env's reward units, and None tunes it."""

    def __init__(self, alpha: float | None, initial_alpha: float, target_entropy: float) -> None:
        super().__init__()
        self.fixed, self.target_entropy = alpha, target_entropy
        self.log_alpha = nn.Parameter(torch.tensor(math.log(initial_alpha)), requires_grad=alpha is None)

    def alpha(self, reward_scale: float) -> float:
        """α for a critic whose rewards are divided by `reward_scale`."""
        return max(math.exp(self.log_alpha.item()), LEAST) if self.fixed is None else self.fixed / reward_scale

    def loss(self, entropy: Tensor) -> Tensor:
        """ln α (H − H_target): descending it lowers α while the mean entropy H is above its target."""
        return self.log_alpha * self.gradient(entropy)

    def gradient(self, entropy: Tensor) -> Tensor:
        """H − H_target: the gradient of `loss` with respect to ln α. It pushes α no lower than its floor."""
        excess = entropy.item() - self.target_entropy
        if self.log_alpha.item() < math.log(LEAST):
            excess = min(excess, 0.0)
        return self.log_alpha.new_tensor(excess)
