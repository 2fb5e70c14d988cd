import pytest
import torch
from helpers import close

from rlbook.exploration import epsilon_greedy, epsilon_mix, ornstein_uhlenbeck, smoothed_action


def test_by_hand():
    close(epsilon_mix(torch.tensor([[0.9, 0.1]]), 0.2), (0.82, 0.18))
    close(ornstein_uhlenbeck(torch.tensor([1.0, -2]), torch.tensor([0.0, 1]), 0.15, 0.2), (0.85, -1.5))
    action, normal = torch.tensor([0.0, 0, 0.9, -0.9]), torch.tensor([1.0, -9, 1, 9])
    close(smoothed_action(action, normal, 0.2, 0.5), (0.2, -0.5, 1, -0.4))


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
@pytest.mark.parametrize("copies", [1, 50])
def test_epsilon_greedy_draws_with_the_mixed_chances(epsilon, copies):
    rng, greedy = torch.Generator().manual_seed(0), torch.ones(copies, dtype=torch.long)
    actions = torch.cat([epsilon_greedy(greedy, 3, epsilon, rng) for _ in range(5000 // copies)])
    shares = actions.bincount(minlength=3) / len(actions)
    assert (shares - epsilon_mix(torch.tensor([0.0, 1, 0]), epsilon)).abs().max() < 0.03
