"""Chapter 03: hand values, the estimators against the exact gradient, and the claims of its study."""

import math

import pytest
import torch
from torch.testing import assert_close

import rlbook as rl
from rlbook.course import examine, stored
from rlbook.course.book_checks.cases import column
from rlbook.course.exercise import find
from rlbook.course.notebooks import from_chapter

GAMMA = 0.9
ROOM = {"layout": ["S..", "..G"], "step_reward": -1.0}
MDP = rl.envs.GridWorld(**ROOM).mdp


def test_return_stops_at_a_time_limit():
    returns = from_chapter("03", "reward_to_go")(
        column(1, 1, 10, 10), column(0.9, 0.9, 0.9, 0), column(False, True, False, True)
    )
    assert_close(returns, column(1.9, 1, 19, 10))


def test_bandit_estimates_by_hand():
    estimates = from_chapter("03", "bandit_estimates")
    for baseline, wanted in {0: [-0.25, 2.25], 1.5: [0.125, 1.125], 2.5: [0.375, 0.375], 6: [1.25, -2.25]}.items():
        assert estimates(baseline).tolist() == pytest.approx(wanted)


def test_gaussian_by_hand_and_its_scores():
    log_prob = from_chapter("03", "gaussian_log_prob")
    mean, log_std = torch.zeros(1, 1, 1, requires_grad=True), torch.tensor([math.log(0.1)], requires_grad=True)
    assert log_prob(mean, log_std, mean).item() == pytest.approx(1.38, abs=0.005)
    scores = torch.autograd.grad(log_prob(mean, log_std, torch.full((1, 1, 1), 0.2)).sum(), (mean, log_std))
    assert [score.item() for score in scores] == pytest.approx([0.2 / 0.1**2, 2**2 - 1], rel=1e-5)


def returns_by_definition(reward, discount, last):
    returns = torch.zeros_like(reward)
    for start, copy in torch.ones_like(last).nonzero().tolist():
        weight = 1.0
        for t in range(start, len(reward)):
            returns[start, copy] += weight * reward[t, copy]
            weight = weight * discount[t, copy]
            if last[t, copy]:
                break
    return returns


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("categorical_log_prob", lambda z, a: torch.distributions.Categorical(logits=z).log_prob(a)),
        ("categorical_log_prob", lambda z, a: z.gather(2, a[..., None])[..., 0] - z.logsumexp(2)),
        ("gaussian_log_prob", lambda m, s, a: torch.distributions.Normal(m, s.exp()).log_prob(a).sum(-1)),
        ("score_loss", lambda log_prob, a: -(log_prob * a.detach().clone())),
        ("reward_to_go", returns_by_definition),
    ],
)
def test_other_right_answers_pass(name, answer):
    for seed in range(4):
        report = examine(find(name), answer, seed)
        assert report.status == "passed", report.message


def exact_gradient(theta):
    values = rl.tabular.policy_values(MDP.transition, MDP.reward, theta.softmax(-1), GAMMA)
    return torch.autograd.grad(MDP.start @ values, theta)[0]


def expected_estimate(theta, fade):
    """E[Σ_t fade^t A_t u_t], by counting each state's visits."""
    policy = theta.softmax(-1)
    values = rl.tabular.policy_values(MDP.transition, MDP.reward, policy, GAMMA)
    advantage = rl.tabular.action_values(MDP.transition, MDP.reward, values, GAMMA) - values[:, None]
    chain = torch.einsum("sa,sat->st", policy, MDP.transition)
    visits = torch.linalg.solve(torch.eye(len(chain)) - fade * chain.T, MDP.start)
    return visits[:, None] * policy * advantage


def test_only_the_discounted_estimate_is_a_gradient():
    theta = torch.randn(6, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    assert_close(expected_estimate(theta, GAMMA), exact_gradient(theta))

    def asymmetry(fade):  # a gradient's Jacobian is a Hessian, so it is symmetric
        jacobian = torch.autograd.functional.jacobian(lambda x: expected_estimate(x, fade), theta).reshape(24, 24)
        return (jacobian - jacobian.T).abs().max()

    assert asymmetry(GAMMA) < 1e-10 and asymmetry(1.0) > 1e-2


def test_estimators_against_the_exact_gradient():
    log_prob, loss, to_go = (from_chapter("03", x) for x in ("categorical_log_prob", "score_loss", "reward_to_go"))
    env = rl.make(rl.envs.GridWorld, n=32, **ROOM)
    walk = rl.Runner(env, seed=1).collect_episodes(rl.RandomAgent(env, seed=1).act, 1_000)
    episode, starts = walk.first.cumsum(0) - 1, walk.first.flatten().nonzero().flatten()
    fade = GAMMA ** (torch.arange(len(episode))[:, None] - starts[episode])
    returns = to_go(walk.reward, walk.discount(GAMMA), walk.last)
    theta = torch.zeros_like(MDP.reward, requires_grad=True)
    v = rl.tabular.policy_values(MDP.transition, MDP.reward, theta.softmax(-1), GAMMA)
    q = rl.tabular.action_values(MDP.transition, MDP.reward, v, GAMMA)

    def variance_about(mean, multiplier):
        tables = torch.zeros(len(starts), 6, 4, requires_grad=True)
        sample = -torch.autograd.grad(loss(log_prob(tables[episode, walk.obs], walk.action), multiplier).sum(), tables)[
            0
        ]
        assert ((sample.mean(0) - mean).abs() <= 4.5 * sample.std(0) / len(sample) ** 0.5 + 1e-9).all()
        return sample.var(0).sum()

    exact, usual = exact_gradient(theta), expected_estimate(theta, 1.0)
    whole = variance_about(exact, returns[walk.first][episode])
    future = variance_about(exact, fade * returns)
    centred = variance_about(exact, fade * (returns - v[walk.obs]))
    assert 4 < whole / future < 8 and 4 < future / centred < 8
    assert variance_about(0, fade * (returns - q[walk.obs, walk.action])) < centred
    variance_about(usual, returns - v[walk.obs])
    stretch = (usual / exact)[:5]
    assert_close(stretch, stretch[:, :1].expand(5, 4))
    assert stretch.min() > 1.5 and stretch[:, 0].argmin() == 0


def test_a_bonus_locks_in_the_worse_arm_unless_a_baseline_cancels_it():
    train = from_chapter("03", "train_bandits")
    plain, bonus, cured = ((train(*case)[-1] > 0.5).float().mean() for case in ((0, False), (20, False), (20, True)))
    assert plain > 0.98 and cured > 0.98 and 0.35 < bonus < 0.65


def test_baseline_wins_during_training_but_not_clearly_at_the_end():
    study = stored("03_baseline")
    during, final = study.compare("baseline", "no baseline", "episode_return"), study.compare("baseline", "no baseline")
    assert during.beats
    assert final.low < 0 and final.difference > during.difference
    scores = study.scores("no baseline")
    assert (scores > 480).sum() == 2 and (scores < 150).sum() == 3
