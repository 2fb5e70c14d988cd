"""The transfer problems: each solution against a naive oracle, each notebook's form, and a quick run."""

import itertools
import math
import re

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch.testing import assert_close

import rlbook as rl
from rlbook.course import book
from rlbook.course.cells import ANALYSIS
from rlbook.course.exercise import all_exercises, find
from rlbook.course.notebooks import from_chapter
from rlbook_tools.notebooks import SOLUTION, generate

each_problem = pytest.mark.parametrize("source", book.transfers(), ids=lambda source: source.stem)


def solution(name):
    return from_chapter(find(name).chapter, name)


def cases(name):
    return list(find(name).cases(np.random.default_rng(0)))


def exercises(source):
    return {name: e for name, e in all_exercises().items() if e.chapter == source.stem[:2]}


def test_each_part_has_a_problem():
    assert [source.stem[:2] for source in book.transfers()] == ["T1", "T2", "T3", "T4", "T5", "T6", "T7"]


@each_problem
def test_problem_has_its_parts(source):
    cells = generate(source, solved=False).cells
    text = "\n".join(cell.source for cell in cells)
    assert cells[0].source.startswith(f"# {source.stem[:2]} · ")
    assert cells[-2].source.startswith(f"{ANALYSIS}\n") and cells[-1].source.startswith("## Rubric\n")
    assert not [match for match in SOLUTION.finditer(source.read_text(encoding="utf-8")) if match[2].strip() in text]
    assert sorted(re.findall(r"rl\.check\((\w+)\)", text)) == sorted(exercises(source))
    rows = re.findall(r"\| (\d) \| (automatically|by the instructor) \|", cells[-1].source)
    assert [int(n) for n, who in rows if who == "automatically"] == [e.points for e in exercises(source).values()]
    assert sum(int(n) for n, who in rows if who == "by the instructor") == 4


@each_problem
def test_quick_run_calls_both_exercises(source, monkeypatch):
    monkeypatch.setenv("RLBOOK_BUDGET", "quick")
    namespace, called = {"__name__": "__main__"}, set()

    def spy(answer):
        return lambda *arguments: called.add(answer.__name__) or answer(*arguments)

    for cell in generate(source, solved=True).cells:
        if cell.cell_type == "code":
            exec(cell.source, namespace)
            for name in re.findall(r"rl\.check\((\w+)\)", cell.source):
                namespace[name] = spy(namespace[name])
    assert not namespace["chapter"].full and called == set(exercises(source))


@pytest.mark.parametrize("gamma", [0.3, 0.99, 1.0])
def test_held_reward_is_the_integral(gamma):
    durations = [0.0, 0.01, 1.0, 7.5]
    wanted = [integrate.quad(lambda u: -2 * gamma**u, 0, duration)[0] for duration in durations]
    got = solution("held_reward")(torch.full((4, 1), -2.0), torch.tensor(durations)[:, None], gamma)
    assert got.flatten().tolist() == pytest.approx(wanted, rel=1e-5)


def test_timed_advantages_average_over_the_alarm():
    def by_alarm(reward, value, next_value, duration, terminated, last, gamma, lam):
        mean, earned, clock = -value[0], 0.0, 0.0
        for t in range(len(reward)):
            earned, silent = earned + gamma**clock * reward[t], lam**clock
            clock += duration[t]
            estimate = earned + (0 if terminated[t] else gamma**clock * next_value[t])
            if last[t] or t == len(reward) - 1:
                return mean + silent * estimate
            mean += (silent - lam**clock) * estimate

    answer = solution("timed_advantages")
    for case in cases("timed_advantages"):
        *tensors, gamma, lam = case.values()
        got = answer(*case.values())
        for t, b in np.ndindex(got.shape):
            wanted = by_alarm(*(x[t:, b].tolist() for x in tensors), gamma, lam)
            assert got[t, b].item() == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("size", range(1, 7))
def test_subset_minimum_against_every_subset(size):
    q = torch.randint(5, (6, 3, 4), generator=torch.Generator().manual_seed(0)).float()
    minima = [q[list(subset)].amin(0) for subset in itertools.combinations(range(6), size)]
    assert_close(solution("subset_minimum")(q, size), torch.stack(minima).mean(0))


def test_jury_value_by_hand():
    # The juries' totals are (1, 5), (6, 3) and (7, 2), so the judges give 0, 1 and 0.
    q = torch.tensor([[[6.0, 0.0]], [[1.0, 2.0]], [[0.0, 3.0]]])
    assert_close(solution("jury_value")(q), torch.tensor([1 / 3]))


def test_paired_interval_against_scipy():
    answer = solution("paired_interval")
    for a, b, level in (case.values() for case in cases("paired_interval")):
        np.testing.assert_allclose(answer(a, b, level), stats.ttest_rel(a, b, axis=1).confidence_interval(level))


def test_swap_chance_by_hand():
    # Differences 1, 2, 6 give the totals ±9, ±7, ±5 and ±3. In the last row, rounding must not hide a tie.
    a = np.array([[1, 2, 6], [-1, 2, 6], [-1, -2, 6], [0, 0, 0], [0.1 + 0.2, -0.3, 0.5]])
    assert solution("swap_chance")(a, np.zeros_like(a)).tolist() == [2 / 8, 4 / 8, 1, 1, 6 / 8]


def test_advice_reward_lowers_every_action_value_by_its_advice():
    mdp, gamma, rng = rl.envs.GridWorld(slip=0.2).mdp, 0.9, torch.Generator().manual_seed(0)
    advice, logits = torch.randn(2, *mdp.reward.shape, generator=rng, dtype=torch.float64)
    policy, answer = logits.softmax(1), solution("advice_reward")
    s, a, after = torch.cartesian_prod(*map(torch.arange, mdp.transition.shape)).T
    going, ending = (
        answer(advice[s], a, advice[after], policy[after], torch.full(s.shape, discount, dtype=torch.float64))
        for discount in (gamma, 0.0)
    )
    extra = (mdp.transition * going.view_as(mdp.transition)).sum(-1)
    extra += (1 - mdp.transition.sum(-1)) * ending.view_as(mdp.transition)[..., 0]

    def q(reward):
        value = rl.tabular.policy_values(mdp.transition, reward, policy, gamma)
        return rl.tabular.action_values(mdp.transition, reward, value, gamma)

    assert_close(q(mdp.reward + extra), q(mdp.reward) - advice)


def test_advised_policy_by_hand():
    shaped_q, advice = torch.tensor([[2.0, 0.0, 1.0, 9.0]]), torch.tensor([[-1.0, 3.0, 2.0, 0.0]])
    got = solution("advised_policy")(shaped_q, advice, torch.tensor([[True, True, True, False]]), 0.3)
    assert_close(got, torch.tensor([[0.1, 0.45, 0.45, 0.0]]))


def test_soft_plan_weights_maximise_the_objective():
    value, temperature = torch.tensor([[1.0, -2.0, 0.5], [1003.0, 1000.0, 1004.0]]).double(), torch.tensor([0.7, 2.0])
    weights = solution("soft_plan_weights")(value, temperature).requires_grad_()
    ((weights * value).sum(1) - temperature * (weights * (3 * weights).log()).sum(1)).sum().backward()
    # The objective is concave, so it is highest where moving weight from one plan to another gains nothing.
    assert_close(weights.grad, weights.grad[:, :1].expand(2, 3))
    assert weights.sum(1).tolist() == pytest.approx([1, 1])


def test_temperature_for_size_by_hand():
    # Weights of 1/4 and 3/4 have the size 1 / (1/16 + 9/16) = 1.6, and need a gap of τ ln 3.
    gaps = torch.tensor([1e-4, 1.0, 1e4], dtype=torch.float64)
    got = solution("temperature_for_size")(torch.stack([0 * gaps, gaps], 1), 1.6)
    assert_close(got, gaps / math.log(3), rtol=1e-4, atol=0)


def test_team_advantage_against_every_team():
    reward = torch.tensor(list(itertools.product([0.0, 1.0], repeat=5)))
    for k in range(1, 6):
        wanted = torch.zeros_like(reward)
        for team in itertools.combinations(range(5), k):
            for member in team:
                others = reward[:, [x for x in team if x != member]].sum(1) > 0
                wanted[:, member] += (reward[:, list(team)].amax(1) - others.float()) / math.comb(4, k - 1)
        assert_close(solution("team_advantage")(reward, k), wanted)


def test_best_guesses_leave_nothing_to_gain():
    for q, k in (case.values() for case in cases("best_guesses")):
        policy = solution("best_guesses")(q, k)
        gain = q * (1 - policy) ** (k - 1)  # the objective is concave, so equal gains mark its top
        assert policy.min() >= 0 and policy.sum().item() == pytest.approx(1)
        assert_close(gain[policy > 0], gain.max().expand(int((policy > 0).sum())))
    assert_close(solution("best_guesses")(torch.tensor([0.1, 0.6, 0.3]), 2), torch.tensor([0, 2 / 3, 1 / 3]))


def test_both_estimates_from_logs_are_unbiased_over_all_episodes():
    reward_of, policy, tables = (from_chapter("T7", name) for name in ("REWARD", "POLICY", "exact_q"))
    draws = torch.tensor(list(itertools.product((0, 1), repeat=6)))  # each is as likely as any other
    action, worsens, wear = draws[:, :3], draws[:, 3:], torch.zeros(64, 3, dtype=torch.long)
    for t in (1, 2):
        wear[:, t] = (wear[:, t - 1] + worsens[:, t]) * (1 - action[:, t - 1])
    reward, ratio, truth = reward_of[wear, action], 2 * policy[wear, action], policy[0] @ tables(3)[0, 0]
    wrong = torch.randn(4, 2, generator=torch.Generator().manual_seed(0))
    critic = wrong[wear, action], (policy * wrong).sum(-1)[wear]
    assert_close(solution("per_decision_return")(reward, ratio, 0.95).mean(), truth)
    assert_close(solution("doubly_robust")(reward, ratio, *critic, 0.95).mean(), truth)
