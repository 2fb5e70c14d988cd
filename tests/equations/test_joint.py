"""Distributions over actions with parts, against sums over every action."""

import itertools
import math

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from helpers import Scripted, close

import rlbook as rl
from rlbook.distributions import Categorical, Categoricals, Joint
from rlbook.envs import Cell, Conditional, Spaces

USED = {("pixel",): (("function",), torch.tensor([False, True, True]))}
ACTIONS = [{"function": torch.tensor(f), "pixel": torch.tensor(p)} for f in range(3) for p in range(4 if f else 1)]


def joint(seed, **options):
    logits = torch.randn(7, generator=torch.Generator().manual_seed(seed)).requires_grad_()
    return Joint({("function",): Categorical(logits[:3]), ("pixel",): Categorical(logits[3:])}, USED, **options), logits


@pytest.mark.parametrize("seed", range(5))
def test_entropy_and_kl_equal_sums_over_the_actions_that_differ(seed):
    (p, _), (q, _) = joint(seed), joint(seed + 100)
    log_p, log_q = (torch.stack([side.log_prob(action) for action in ACTIONS]).detach() for side in (p, q))
    close(log_p.exp().sum(), 1)
    close(p.entropy(), -(log_p.exp() * log_p).sum())
    close(p.kl(q), (log_p.exp() * (log_p - log_q)).sum())


def test_an_unused_argument_gets_no_gradient():
    policy, logits = joint(0)
    (slope,) = torch.autograd.grad(policy.log_prob({"function": torch.tensor(0), "pixel": torch.tensor(2)}), logits)
    assert slope[:3].all() and not slope[3:].any()


def test_entropy_shares_by_hand():
    parts = {("function",): Categorical(torch.zeros(3)), ("pixel",): Categorical(torch.zeros(4))}
    close(Joint(parts, USED, {"pixel": 0.1}).entropy(), math.log(3) + 0.1 * 2 / 3 * math.log(4))


def test_several_choices_equal_their_product_under_a_mask():
    logits, mask = torch.arange(6.0).sin(), torch.tensor([1, 1, 1, 0, 1, 1]).bool()
    policy, first, last = Categoricals(logits, [2, 3, 1], mask), logits[:2].softmax(0), logits[[2, 4]].softmax(0)
    for a, (b, chance) in itertools.product(range(2), zip((0, 2), last, strict=True)):
        close(policy.log_prob(torch.tensor([a, b, 0])).exp(), first[a] * chance)
    close(policy.entropy(), -(first * first.log()).sum() - (last * last.log()).sum())
    draws = Categoricals(logits.expand(500, 6), [2, 3, 1], mask).sample(torch.Generator().manual_seed(0))
    assert [column.unique().tolist() for column in draws.T] == [[0, 1], [0, 2], [0]]


def test_an_argument_needs_no_legal_value_while_nothing_legal_uses_it():
    action = Conditional({"f": Discrete(2, start=5), "x": Discrete(2)}, used={"x": ("f", [6])})
    spaces = Spaces(Dict(action_mask=Dict(f=MultiBinary(2), x=MultiBinary(2))), action)
    assert spaces.legal(torch.tensor([1.0, 0, 0, 0]))["x",].all()
    with pytest.raises(ValueError, match=r"\['x'\] allows no action"):
        spaces.legal(torch.tensor([1.0, 1, 0, 0]))


@pytest.mark.parametrize(
    ("used", "message"),
    [
        ({"pixl": ("f", [0])}, "Did you mean 'pixel'"),
        ({"pixel": ("f", [2])}, "Make the two agree"),
        ({"pixel": ("force", [0])}, "must be a Discrete"),
        ({"pixel": ("f", [0]), "f": ("pixel", [0])}, "always counts"),
        ({"pixel": "f"}, "must be like"),
    ],
)
def test_bad_conditions(used, message):
    with pytest.raises(ValueError, match=message):
        Conditional({"f": Discrete(2), "pixel": Cell(2, 2), "force": Box(0, 1)}, used)


def test_fullyconv_moves_its_clicks_with_the_picture():
    model = rl.PPO(Scripted(MultiBinary((9, 11)), Cell(9, 11)), seed=0, torso="fullyconv").model
    screens = torch.zeros(2, 9, 11)
    screens[0, 3, 4] = screens[1, 5, 6] = 1
    logits = model.policy(screens.flatten(1)).log_probs.detach().view(2, 9, 11)
    assert logits[0].std() > 0
    close(logits[0, :7, 1:8] - logits[0, 3, 4], logits[1, 2:, 3:10] - logits[1, 5, 6], 1e-6)
