import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import close

import rlbook as rl
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter


def own(name):
    return from_chapter("08", name)


def test_the_worked_examples():
    t, q = torch.tensor, torch.zeros(4)
    td_target, passes = own("td_target"), []
    for _ in range(3):
        for state in range(3):
            q[state] = td_target(float(state == 2), q[state + 1], 0.9 * (state < 2))
        passes.append(q[:3].tolist())
    close(passes, [[0, 0, 1], [0, 0.9, 1], [0.81, 0.9, 1]])
    close(own("polyak")(t(2.0), t(6.0), 0.25), 3)
    close(own("double_q_value")(t([[1.0, 3, 2]]), t([[5.0, 4, 6]])), 4)
    close(own("dueling")(t([10.0, 0, 0]), t([[1.0, 3], [1, 3], [5, 7]])), [[9, 11], [-1, 1], [-1, 1]])
    close(torch.cat([own("importance_weights")(t([2.0, 8]), beta) for beta in (1, 0.5)]), (1, 0.25, 1, 0.5))


def test_the_huber_loss_clips_the_slope_and_so_misses_the_lotterys_mean():
    huber_loss, q = own("huber_loss"), torch.tensor([0.5, -3.0], requires_grad=True)
    loss = huber_loss(q, torch.zeros(2), 1.0)
    close(loss, (0.125, 2.5))
    close(torch.autograd.grad(loss.sum(), q)[0], (0.5, -1))
    values, reward = torch.linspace(-2, 2, 401), torch.tensor([9.0] + [-1.0] * 9)
    best = [values[huber_loss(values[:, None], reward, clip).sum(1).argmin()] for clip in (1.0, math.inf)]
    close(best, (-0.89, 0), 0.011)


def test_an_independent_judge_removes_the_bias_of_the_maximum():
    tosses = torch.tensor(list(itertools.product([-1.0, 1.0], repeat=4)))
    first, second = tosses.split(2, dim=1)
    close([own("double_q_value")(first, judge).mean() for judge in (first, second)], (0.5, 0))


def test_a_correlated_judge_keeps_its_share_of_the_bias():
    choosing, fresh = torch.randn(2, 20_000, 4, generator=torch.Generator().manual_seed(0))
    bias = own("double_q_value")(choosing, 0.7 * choosing + 0.51**0.5 * fresh).mean()
    close(bias, 0.7 * choosing.amax(-1).mean(), 0.02)


def test_the_ring_draws_only_what_it_holds():
    ring, rng = own("Ring")(3), torch.Generator().manual_seed(0)
    for row in range(8):
        ring.add(row)
        assert set(ring.sample(60, rng)) == set(range(max(row - 2, 0), row + 1))


def test_the_sliders_answer():
    two_states, corridor = own("two_states"), own("corridor")

    def growth(*lag):
        error = two_states(*lag).abs().amax(-1)
        return error[-100:].max() / error[:100].max()

    assert growth(1, 1.0) > 1e10 and growth(5, 1.0) > 100 and 1 < growth(10, 1.0) < 2 and growth(1, 0.1) > 1
    assert growth(20, 1.0) < 0.1 and growth(1, 0.05) < 0.1
    first = corridor(20, 1.0)[:, 0]
    assert not first[:140].any() and first[140] > 0 and not corridor(100, 1.0)[:, 0].any()
    close(first[-1], 0.95**7)


def test_a_target_network_cannot_save_a_single_weight():
    x, often = torch.tensor([[1.0], [2.0]]), torch.tensor([10, 1]) / 11
    path = own("fit")(torch.ones(1), x, torch.zeros(2), often, 100, 1.0)
    close(path[99::100, 0], (19 / 14) ** np.arange(1, 6), 1e-3)


def test_the_chapters_sum_tree_is_the_librarys():
    set_leaf, find_leaf, rng = own("set_leaf"), own("find_leaf"), random.Random(0)
    tree, library = [0] * 16, rl.replay.SumTree(8)
    for _ in range(30):
        row, priority = rng.randrange(8), rng.randrange(4)
        set_leaf(tree, row, priority)
        library.set(np.array([row]), float(priority))
        found = [find_leaf(tree, point) for point in range(tree[1])]
        assert found == np.repeat(range(8), tree[8:]).tolist() == library.find(np.arange(library.total)).tolist()


def test_every_walk_holds_what_the_blind_cliff_gives():
    env, walked = own("BlindCliff")(), Counter()
    for actions in itertools.product((0, 1), repeat=10):
        cell, _ = env.reset()
        for action in actions:
            successor, reward, terminated, _, _ = env.step(action)
            walked[cell, action, reward, successor, terminated] += 1
            cell = successor
            if terminated:
                break
    batch = own("every_walk")()
    fields = (batch.obs, batch.action, batch.reward, batch.next_obs, batch.terminated)
    assert Counter(zip(*(field.flatten().tolist() for field in fields), strict=True)) == walked
    assert batch.shape == (2046, 1) and batch.reward.sum() == 1


def test_only_full_weights_find_the_lotterys_value():
    without, partial, full = map(own("lottery_value"), (0.0, 0.4, 1.0))
    close([without, full], (1.5, 0), 1e-3)
    assert full + 0.5 < partial < without


@pytest.mark.parametrize("additions", [False, True])
def test_the_chapters_dqn_is_the_librarys(additions):
    env, beta = rl.make("CartPole-v1", 2), rl.schedules.Linear(0.4, 1, 200)
    shared = own("CARTPOLE") | {"seed": 0, "warmup": 32, "gradient_steps": 1, "hidden": (16,), "tau": 0.1}
    switches = {"double": additions, "dueling": additions, "prioritized": additions, "n_step": 3 if additions else 1}
    same = {"scale_reward": False, "error_clip": 10, "max_grad_norm": math.inf, "priority_exponent": 0.6}
    agents = (
        own("MyRainbow")(env, period=1, **shared, **(own("ALL_FOUR") | {"beta": beta} if additions else {})),
        rl.DQN(env, target_period=8, importance_exponent=beta, layer_norm=False, **shared, **switches, **same),
    )
    runner, walker = rl.Runner(env, seed=0), rl.RandomAgent(env, seed=0)
    for _ in range(30):  # the same rows for both, since they spend their random numbers differently in `act`
        batch = runner.collect(walker.act, horizon=4)
        for agent in agents:
            agent.train_on(batch)
            agent.steps += 8
    assert agents[0].count == 27
    torch.testing.assert_close(*(list(agent.critic.parameters()) for agent in agents), atol=1e-4, rtol=0)


def test_claims_on_the_blind_cliff():
    study = stored("08_blind_cliff")
    for slower, faster in itertools.pairwise(("uniform", "prioritised, β annealed", "prioritised, β = 0")):
        assert study.compare(slower, faster, "largest_error").beats
    assert study.compare("uniform", "prioritised, β = 0", "largest_error").beats
    steps, error = study.curves("prioritised, β = 0", "largest_error")
    assert error[:, steps >= 320].max() < 0.05 < study.curves("uniform", "largest_error")[1][:, -1].mean()


def test_claims_on_the_target_network():
    study = stored("08_cartpole")
    assert study.compare("DQN", "no target", "episode_return").beats and study.scores("no target").max() < 11
    steps, q = study.curves("no target", "q")
    assert q[:, steps <= 2000][:, -1].min() > 100 and q[:, -1].min() > 1e5
    assert all(np.nanmax(study.curves(arm, "q")[1]) < 100 for arm in study.arms if arm != "no target")
    close(study.curves("DQN", "q")[1][:, -1], [(1 - 0.99**56) / 0.01] * 5, 7)
    close(study.curves("DQN", "q")[1][:, -1].mean(), 47, 1)


def test_claims_on_the_clip():
    study = stored("08_no_clip")
    anchored, loose = (np.nanmax(study.curves(arm, "q")[1], 1) for arm in ("DQN", "no target"))
    assert anchored.max() < 100 < loose.min() and loose.max() < 300 and study.scores("no target").min() > 100
    tie = study.compare("DQN", "no target", "episode_return")
    assert tie.low < 0 < tie.high


def test_claims_on_the_four_additions():
    study = stored("08_cartpole")
    for arm in ("double", "dueling", "3 steps", "prioritised", "all four"):
        for tie in (study.compare(arm, "DQN", "episode_return"), study.compare(arm, "DQN")):
            assert tie.low < 0 < tie.high
    assert study.compare("3 steps", "DQN", "q").beats and study.compare("all four", "DQN", "q").beats
    returns = study.curves("DQN")[1]
    assert ((np.nanmax(returns, axis=1) == 500) & (returns[:, -1] < 400)).any()  # reached, and lost again


def test_claims_on_breakout():
    study = stored("08_breakout")
    close([study.scores(arm).mean() for arm in ("DQN", "all four")], [6, 18], 0.5)
    assert all(study.compare(arm, "DQN").beats for arm in ("5 steps", "all four"))
    assert study.compare("DQN", "double").beats
    for tie in (study.compare("dueling", "DQN"), study.compare("prioritised", "DQN")):
        assert tie.low < 0 < tie.high
