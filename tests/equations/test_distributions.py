import math

import pytest
import torch
from helpers import close
from torch import distributions as oracle

from rlbook.distributions import Categorical, Gaussian, squashed_log_prob


@pytest.mark.parametrize("seed", range(5))
def test_formulas_match_torch(seed):
    rng = torch.Generator().manual_seed(seed)
    a, b, c, d = torch.randn(4, 5, 2, 3, generator=rng)

    def normal(mean, log_std):
        return oracle.Independent(oracle.Normal(mean, log_std.exp()), 1)

    for ours, other, theirs, their_other in [
        (Categorical(a), Categorical(b), oracle.Categorical(logits=a), oracle.Categorical(logits=b)),
        (Gaussian(a, c[0, 0]), Gaussian(b, d), normal(a, c[0, 0]), normal(b, d)),
    ]:
        action = ours.sample(rng)
        torch.testing.assert_close(ours.log_prob(action), theirs.log_prob(action))
        torch.testing.assert_close(ours.entropy(), theirs.entropy())
        torch.testing.assert_close(ours.kl(other), oracle.kl_divergence(theirs, their_other))
        torch.testing.assert_close(ours.mode(), theirs.mode)


def test_samples_have_the_right_distribution():
    rng, probs = torch.Generator().manual_seed(0), torch.tensor([0.1, 0.6, 0.3])
    close(Categorical(probs.log().expand(50_000, 3)).sample(rng).bincount() / 50_000, probs, 0.01)
    draws = Gaussian(torch.tensor([1.0, -2.0]).expand(50_000, 2), torch.tensor([0.5, 2.0]).log()).sample(rng)
    close(torch.cat([draws.mean(0), draws.std(0)]), (1, -2, 0.5, 2), 0.04)


def test_entropy_under_a_mask():
    logits, mask = torch.tensor([0, math.log(3), 5], requires_grad=True), torch.tensor([True, True, False])
    entropy = Categorical(logits, mask).entropy()
    close(entropy, 0.5623)
    close(torch.autograd.grad(entropy, logits)[0], (0.206, -0.206, 0))
    assert Categorical(logits.expand(5000, 3), mask).sample(torch.Generator().manual_seed(0)).max() == 1
    with pytest.raises(ValueError, match="allows no action"):
        Categorical(logits, mask & False)


@pytest.mark.parametrize(("mean", "log_std"), [(0.0, 0.0), (0.8, -1.5), (-1.0, -0.3)])
def test_the_squashed_density_integrates_to_one(mean, log_std):
    action = (torch.arange(200_000, dtype=torch.float64)[:, None] + 0.5) / 100_000 - 1
    density = squashed_log_prob(action.atanh(), torch.tensor([mean]), torch.tensor([log_std])).exp()
    close(2 * density.mean(), 1)


def test_the_squashed_density_matches_torch_and_outlasts_a_saturated_tanh():
    u, mean, log_std = torch.randn(3, 5, 2, generator=torch.Generator().manual_seed(0)).double()
    squashed = oracle.TransformedDistribution(oracle.Normal(mean, log_std.exp()), [oracle.TanhTransform()])
    close(squashed_log_prob(u, mean, log_std), squashed.log_prob(u.tanh()).sum(-1))
    far = torch.tensor([[20.0], [-20.0]])
    close(squashed_log_prob(far, far, torch.zeros(1)), (37.6948, 37.6948))


def test_an_old_gaussian_stays_put_when_its_parameter_moves():
    log_std = torch.nn.Parameter(torch.zeros(1))
    with torch.no_grad():
        old = Gaussian(torch.zeros(3, 1), log_std)
        log_std += 1
    close(old.std, (1, 1, 1))
