"""Running statistics that keep observations and rewards near unit scale."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlbook._utils import ranks
from rlbook.batch import as_array
from rlbook.estimators import discounted_sum

__all__ = ["RewardScaler", "RewardSize", "RunningMoments", "merge_moments"]

LIMIT = 10.0  # normalised observations are clipped here, so that one outlier cannot wreck an update
EPSILON = 1e-8  # joins the variance of an input that varies

# An input counts as constant if its deviation is under this share of its unit...
CONSTANT_SHARE = 1e-4
# ...or under this many rounding errors of its mean, which in float32 is a ten-thousandth of it.
CONSTANT_ROUNDINGS = 1_000

Array = TypeVar("Array", Tensor, np.ndarray)


class Moments(NamedTuple, Generic[Array]):
    """How many samples there were, and their mean and variance."""

    samples: float
    mean: Array
    var: Array


def merge_moments(count: float, mean: Tensor, var: Tensor, x: Tensor) -> Moments[Tensor]:
    """The count, mean and variance after the samples x [N, ...] join `count` earlier ones."""
    return _merged(Moments(count, mean, var), _moments_of(x))


def _moments_of(x: Tensor) -> Moments[Tensor]:
    var, mean = torch.var_mean(x, 0, correction=0)
    return Moments(x.shape[0], mean, var)


def _merged(old: Moments[Array], new: Moments[Array]) -> Moments[Array]:
    """The variance of two groups is the variance within them, plus that between their means."""
    total = old.samples + new.samples
    share = new.samples / total
    shift = new.mean - old.mean
    within = (1 - share) * old.var + share * new.var
    between = share * (1 - share) * shift**2
    return Moments(total, old.mean + share * shift, within + between)


def _write(buffer: Tensor, values: ArrayLike) -> None:
    """Store an update that was worked out in NumPy, which is quicker on so few numbers."""
    buffer.copy_(torch.from_numpy(np.asarray(values)))


class RunningMoments(nn.Module):
    """The mean and variance of all that `update` was given. Calling it standardises by those.

    An input that has hardly varied is divided by its `unit`, and not by its deviation. That would
    turn its first real change, however small, into a huge one.
    """

    count: Tensor
    mean: Tensor
    var: Tensor
    unit: Tensor
    padding: Tensor  # what joins the variance: EPSILON, or unit² where the input has hardly varied

    def __init__(self, *shape: int, unit: Tensor | float = 1.0) -> None:
        super().__init__()
        # In float32, a new batch would stop moving the mean after some millions of samples.
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("var", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("unit", (unit * self.var).clamp(min=EPSILON**0.5))
        self.register_buffer("padding", EPSILON * self.var)

    def forward(self, x: Tensor) -> Tensor:
        standardized = (x - self.mean) * (self.var + self.padding).rsqrt_()
        return standardized.float().clamp(-LIMIT, LIMIT)

    def update(self, x: Tensor) -> None:
        """Add samples [..., *shape]."""
        self.assign(self.including(x), x.dtype)

    def present(self) -> Moments[np.ndarray]:
        """The moments as they are now."""
        return Moments(self.count.item(), as_array(self.mean), as_array(self.var))

    def including(self, x: Tensor) -> Moments[np.ndarray]:
        """What the moments would be with these samples too. It changes nothing."""
        old = self.present()
        samples = x.double().reshape(-1, *old.mean.shape)
        count, mean, var = ranks.moments(samples) if ranks.in_step else _moments_of(samples)
        return _merged(old, Moments(count, as_array(mean), as_array(var)))

    def assign(self, moments: Moments[np.ndarray], dtype: torch.dtype) -> None:
        """Adopt the moments of samples that came in this dtype."""
        unit = as_array(self.unit)
        rounding = torch.finfo(dtype).eps if dtype.is_floating_point else 0.0
        noise = CONSTANT_SHARE * unit + CONSTANT_ROUNDINGS * rounding * abs(moments.mean)
        varies = np.sqrt(moments.var) >= noise

        _write(self.count, moments.samples)
        _write(self.mean, moments.mean)
        _write(self.var, moments.var)
        _write(self.padding, np.where(varies, EPSILON, unit**2))


class ReturnStatistics(NamedTuple):
    """A reward scaler's state: the moments of the returns, and each copy's return so far."""

    moments: Moments[np.ndarray]
    running: Tensor


class RewardScaler(nn.Module):
    """Divides rewards by the deviation of the discounted return so far, R_t = γ R_{t−1} + r_t.

    It neither shifts nor clips them, since either would change which policy is best. Unless
    `active`, rewards pass as they are.
    """

    unsaved = ("running",)  # a loaded agent starts new episodes

    def __init__(self, gamma: float, *, active: bool = True) -> None:
        super().__init__()
        self.gamma = gamma
        self.active = active
        self.moments = RunningMoments()
        self.running = torch.zeros(0)  # R of each copy's open episode

    @property
    def scale(self) -> Tensor:
        """What rewards are divided by."""
        return self.scale_for(self.moments.present())

    def forward(self, reward: Tensor, first: Tensor) -> Tensor:
        """Add rewards [T, B] to the statistics, and return them scaled. R restarts at `first`."""
        if not self.active:
            return reward
        self.assign(self.including(reward, first))
        return reward / self.scale

    def including(self, reward: Tensor, first: Tensor) -> ReturnStatistics:
        """What the statistics would be with these rewards too. It changes nothing."""
        decay = self.gamma * ~first
        term = reward.clone()
        if self.running.shape == reward.shape[1:]:  # the same copies go on from the last batch
            term[0] += decay[0] * self.running
        returns = discounted_sum(term.flip(0), decay.flip(0))  # flipped, the sum runs forward
        return ReturnStatistics(self.moments.including(returns), running=returns[0])

    def assign(self, statistics: ReturnStatistics) -> None:
        """Adopt what `including` gave."""
        self.running = statistics.running
        self.moments.assign(statistics.moments, statistics.running.dtype)

    def scale_for(self, returns: Moments[np.ndarray]) -> Tensor:
        """The deviation of the returns. Their size sets a floor, in case they hardly vary."""
        scale = max(np.sqrt(returns.var), abs(returns.mean) / 10, 1e-8) if self.active else 1.0
        return torch.tensor(scale, dtype=torch.float32, device=self.moments.var.device)


class RewardSize(nn.Module):
    """The root mean square of all rewards so far. It needs no episodes, and is cheap to update.

    `scale` is 1 until a reward other than 0 has come, and always unless `active`.
    """

    totals: Tensor  # the count, and the sum of squares

    def __init__(self, *, active: bool = True) -> None:
        super().__init__()
        self.active = active
        self.register_buffer("totals", torch.zeros(2, dtype=torch.float64))

    def update(self, reward: Tensor) -> None:
        """Add rewards of any shape."""
        if self.active:
            rewards = reward.flatten().tolist()  # for a step's few rewards, Python beats torch
            totals = self.totals
            count, squares = totals.tolist()
            _write(totals, [count + len(rewards), squares + sum(r * r for r in rewards)])

    @property
    def scale(self) -> float:
        """What rewards are divided by."""
        count, squares = self.totals.tolist()
        if not self.active or squares == 0:
            return 1.0
        return (squares / count) ** 0.5
