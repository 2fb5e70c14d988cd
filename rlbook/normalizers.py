"""Running statistics that keep observations and rewards near unit scale."""

import torch
from torch import Tensor, nn

from rlbook import ranks
from rlbook.estimators import discounted_sum

__all__ = ["RewardScaler", "RewardSize", "RunningMoments", "merge_moments"]

LIMIT = 10.0  # normalised observations are clipped here, so that one outlier cannot wreck an update
EPSILON = 1e-8  # joins the variance of an input that varies
STILL = 1e-4  # an input whose deviation is under this share of its unit counts as constant
ROUNDINGS = 1_000  # so does one that varies by fewer rounding errors of its mean: in float32, a ten-thousandth of it


def merge_moments(count: Tensor | float, mean: Tensor, var: Tensor, x: Tensor) -> tuple[Tensor | float, Tensor, Tensor]:
    """The count, mean and variance after the samples x [N, ...] join `count` earlier ones."""
    new_count, new_mean, new_var = ranks.moments(x)
    total = count + new_count
    share, shift = new_count / total, new_mean - mean
    within = (1 - share) * var + share * new_var
    between = share * (1 - share) * shift.square()
    return total, mean + share * shift, within + between


class RunningMoments(nn.Module):
    """The mean and variance of everything given to `update`. Calling it standardises, and changes nothing.

    An input that has hardly varied is divided by its `unit`, and not by its deviation. That would turn its first real
    change, however small, into a huge one.
    """

    count: Tensor
    mean: Tensor
    var: Tensor
    unit: Tensor
    padding: Tensor  # what joins the variance: EPSILON, or the unit's square where the input has hardly varied

    def __init__(self, *shape: int, unit: Tensor | float = 1.0) -> None:
        super().__init__()
        # In float32, a new batch would stop moving the mean after some millions of samples.
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("var", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("unit", (unit * self.var).clamp(min=EPSILON**0.5))
        self.register_buffer("padding", EPSILON * self.var)

    def update(self, x: Tensor) -> None:
        """Take in samples [..., *shape]."""
        count, mean, var = self.count, self.mean, self.var
        total, new_mean, new_var = merge_moments(count.item(), mean, var, x.double().reshape(-1, *mean.shape))
        count.fill_(total)
        mean.copy_(new_mean)
        var.copy_(new_var)
        unit = self.unit
        rounding = torch.finfo(x.dtype).eps if x.is_floating_point() else 0.0
        still = new_var.sqrt() < torch.add(STILL * unit, new_mean.abs(), alpha=ROUNDINGS * rounding)
        self.padding.copy_(unit.square().where(still, EPSILON))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * (self.var + self.padding).rsqrt()).clamp(-LIMIT, LIMIT).float()


class RewardScaler(nn.Module):
    """Divides rewards by the deviation of the discounted return so far, R_t = γ R_{t−1} + r_t.

    It neither shifts nor clips them, since either would change which policy is best.
    Unless `active`, rewards pass as they are.
    """

    unsaved = ("running",)  # a loaded agent starts new episodes

    def __init__(self, gamma: float, *, active: bool = True) -> None:
        super().__init__()
        self.gamma, self.active, self.moments = gamma, active, RunningMoments()
        self.running = torch.zeros(0)  # R of each copy's open episode

    @property
    def scale(self) -> Tensor:
        """What rewards are divided by. The size of the returns sets a floor, in case they hardly vary."""
        if not self.active:
            return self.moments.var.new_ones((), dtype=torch.float32)
        return torch.maximum(self.moments.var.sqrt(), self.moments.mean.abs() / 10).clamp(min=1e-8).float()

    def forward(self, reward: Tensor, first: Tensor) -> Tensor:
        """Take in rewards [T, B] and return them scaled. `first` marks where R starts again from 0."""
        if not self.active:
            return reward
        decay, term = self.gamma * ~first, reward.clone()
        if self.running.shape == reward.shape[1:]:
            term[0] += decay[0] * self.running
        returns = discounted_sum(term.flip(0), decay.flip(0))  # flipped, the backward sum runs forward
        self.running = returns[0]
        self.moments.update(returns)
        return reward / self.scale


class RewardSize(nn.Module):
    """The root mean square of all rewards so far. It needs no episodes, and costs little enough for every step.

    `scale` is 1 until a reward other than 0 has come, and always unless `active`.
    """

    totals: Tensor

    def __init__(self, *, active: bool = True) -> None:
        super().__init__()
        self.active = active
        self.register_buffer("totals", torch.zeros(2, dtype=torch.float64))  # the count, and the sum of squares

    def update(self, reward: Tensor) -> None:
        """Take in rewards of any shape."""
        if self.active:
            rewards = reward.flatten().tolist()
            self.totals.add_(self.totals.new_tensor([len(rewards), sum(r * r for r in rewards)]))

    @property
    def scale(self) -> float:
        """What rewards are divided by."""
        count, squares = self.totals.tolist() if self.active else (0, 0)
        return (squares / count) ** 0.5 if squares else 1.0
