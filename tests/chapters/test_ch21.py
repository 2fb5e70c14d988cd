import itertools
import json
import math
import sys

import numpy as np
import pytest
import torch
from helpers import close, column

import rlbook as rl
from data.make import recipes
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter
from rlbook.envs.tasks.lane import Lane, driver
from rlbook_tools.notebooks import generate

CLONES = ("cloning", "cloning, more updates", "cloning, more of both")


def own(name):
    return from_chapter("21", name)


@pytest.fixture(scope="module")
def demonstrations():
    return rl.course.demonstrations("21_driver")


def test_the_line_by_hand():
    costs = own("line_costs")
    np.testing.assert_allclose(np.diff(costs(0.1, 0, 3), prepend=0), [0.1, 0.19, 0.271])
    np.testing.assert_allclose([costs(0.1, rho, 3)[-1] for rho in (0, 0.9)], [0.561, 0.3])
    np.testing.assert_allclose([costs(0.01, rho, 100)[-1] for rho in (0, 0.1, 0.99)], [37, 8.4, 1], rtol=0.01)
    small = costs(1e-6, 0, 100)
    assert small[-1] == pytest.approx(1e-6 * 100 * 101 / 2, rel=1e-3)
    assert small[49] / small[99] == pytest.approx(0.25, abs=0.01)


def test_the_lines_cost_is_the_mean_over_every_path():
    chance, total = [[0.8, 0.2], [0.3, 0.7]], 0
    for path in itertools.product((0, 1), repeat=5):
        total += sum(path) * math.prod(chance[a][b] for a, b in itertools.pairwise((0, *path)))
    assert own("line_costs")(0.2, 0.3, 5)[-1] == pytest.approx(total)


def test_the_spans_by_hand():
    first, last = (column(*(t in marked for t in range(6))) for marked in ((2, 5), (1, 4)))
    assert own("episode_spans")(first, last) == [(0, 2, 5)]


def test_cut_episodes_hold_only_true_transitions():
    env = rl.make("rlbook/Counter-v0", 2)
    runner, act, cut = rl.Runner(env, seed=0), rl.RandomAgent(env, seed=0).act, own("cut")
    runner.collect(act, 1)
    batch = runner.collect(act, 12)
    episodes = [cut(batch, *span) for span in own("episode_spans")(batch.first, batch.last)]
    assert len(episodes) == batch.last.sum() - 2 > 0
    assert all(x.obs[0] % 10 == 0 and (np.diff(x.obs, axis=0) == 1).all() for x in episodes)


def test_a_log_loses_its_bad_lines_and_nothing_else(tmp_path):
    good = {"states": [[0.1], [0.2]], "actions": [[1.0]], "rewards": [0.5], "terminated": False}
    bad = [good | {"states": [[0.1]]}, good | {"rewards": [math.nan]}, {"states": []}]
    lines = [json.dumps(good)[:20], *map(json.dumps, [good, *bad, good | {"terminated": True}]), ""]
    (tmp_path / "log").write_text("\n".join(lines))
    kept = list(own("read_log")(tmp_path / "log", "a test"))
    assert [(x.obs.tolist(), x.terminated) for x in kept] == [(good["states"], False), (good["states"], True)]


def test_the_stored_demonstrations_are_what_the_recipe_records(demonstrations):
    again = recipes("21", "DEMONSTRATIONS")["21_driver"]()
    assert sum(map(len, demonstrations)) == 1000 and "lane.driver" in demonstrations[0].source
    for a, b in zip(demonstrations, again, strict=True):
        np.testing.assert_allclose(a.obs, b.obs, atol=1e-6)
        np.testing.assert_allclose(a.action, [driver(state, True) for state in a.obs[:-1]], atol=1e-6)
    assert 0.5e-9 < demonstrations.batch().obs[..., 1].std() < 2e-9  # about a nanometre


def test_minari_gives_back_what_it_was_given(demonstrations, tmp_path):
    lane = Lane(continuous=True)
    episodes = demonstrations[:2].encoded(lane.encode, lane.observation_space)
    read = rl.read_episodes(own("write_minari")(episodes, tmp_path))
    assert read.to_json() == episodes.to_json()


def test_the_chapter_carries_on_without_minari(demonstrations, tmp_path, monkeypatch, capsys):
    cells = generate(*rl.course.book.sources(["21"]), solved=True).cells
    (cell,) = (cell.source for cell in cells if "def write_minari" in cell.source)
    monkeypatch.setitem(sys.modules, "minari", None)
    exec(
        "import tempfile\nfrom pathlib import Path\n" + cell, {"rl": rl, "vectors": demonstrations, "folder": tmp_path}
    )
    assert "pip install" in capsys.readouterr().out


def test_the_scales_and_the_loss_by_hand():
    close(torch.stack(own("input_scales")(torch.tensor([[1.0, 5.0], [5.0, 5.0]]), 1e-6)), [[3, 5], [2, 1]])
    policy = rl.distributions.Gaussian(torch.tensor([[1.0]]), torch.tensor([math.log(2)]))
    loss = own("cloning_loss")(policy.log_prob(torch.tensor([[4.0]])))
    close(loss, [9 / 8 + math.log(2) + math.log(2 * math.pi) / 2])


def test_a_student_of_two_ways_round_a_tree_drives_into_it():
    obs, labels = torch.ones(100, 6), torch.tensor([[-1.0], [1.0]]).repeat(50, 1)
    policy = own("clone")(obs, labels, 0, updates=100).policy(obs[:1])
    close(torch.cat([policy.mean, policy.std]).detach(), [[0], [1]], 0.1)


def test_the_teacher_drives_with_chance_beta():
    uniform = (torch.arange(100) + 0.5) / 100
    for beta in (0, 0.25, 1):
        assert own("mixed_action")(torch.ones(100, 1), torch.zeros(100, 1), uniform, beta).mean() == beta


def test_dagger_labels_every_state_by_the_teacher_and_keeps_the_earlier_rounds():
    dagger, teacher = own("dagger"), own("Teacher")(Lane("raw", continuous=True), seed=0)
    (_, (first, _)), (_, (obs, labels)) = (dagger(0, rounds=rounds, updates=50) for rounds in (1, 2))
    assert len(obs) == len(labels) == 400 and torch.equal(obs[:200], first)
    assert first[:, 0].abs().max() < 1e-6 < 0.01 < obs[200:, 0].abs().max()
    offset, heading, bend = 2 * obs[:, 0], 0.5 * obs[:, 1], 0.06 * obs[:, 3]
    close(labels[:, 0], (2.5 * (bend - (offset + 4 * heading.sin()) / 8)).atan() / 0.3, 0.05)
    right, left = teacher.act(torch.tensor([[0, x, 0, 7, 0, 0] for x in (-0.3, 0.3)]))[0]
    assert (right - left).item() / 2 == pytest.approx(0.31, abs=0.005)


def test_a_road_test_counts_only_each_cars_first_episode():
    lane = Lane(continuous=True)
    student = own("Student")(torch.zeros(1, 6), 0, 1e-6)
    _, rewards, driving = own("road_test")(student, 0, episodes=3, steps=80, env=lane)
    result = rl.evaluate(student, own("roads")(3, "state", max_steps=80), 3, seed=1000)
    assert sorted(driving.sum(0).tolist()) == sorted(result.lengths) and not driving[-1].any()
    np.testing.assert_allclose(sorted(rewards.sum(0)), sorted(result.returns), rtol=1e-5)


def test_cloning_degrades_where_dagger_with_as_many_labels_does_not():
    study = stored("21_dagger")
    assert [set(study.scores(arm, "labels")) for arm in ("DAgger", *CLONES)] == [{1000}] * 3 + [{10_000}]
    assert all(len(run["returns"]) == 100 for run in study.runs)
    assert all(study.compare("DAgger", arm).beats for arm in CLONES)
    gap, means = study.compare("DAgger", "cloning"), [study.scores(arm).mean() for arm in ("cloning", "DAgger")]
    np.testing.assert_allclose([*means, gap.low, gap.high], [88.9, 99.7, 7.6, 14.0], atol=0.05)
    assert all(study.compare("DAgger", arm).difference < gap.difference / 5 for arm in CLONES[1:])
    off = np.sort(study.scores("cloning", "off the road"))
    assert off.mean() == pytest.approx(0.2, abs=0.02) and off[-2:].sum() > 0.9 * off.sum()
    assert not study.scores("DAgger", "off the road").any()


def test_the_error_in_the_teachers_states_hides_the_fault():
    study = stored("21_dagger")
    there, here = ({x: study.scores(x, name).mean() for x in study.arms} for name in ("teacher's states", "own states"))
    assert there[CLONES[2]] < there[CLONES[1]] < there["cloning"] < min(there["DAgger"], 0.01)
    assert here["cloning"] / there["cloning"] == pytest.approx(40, abs=5)
    assert 0.5 < here["DAgger"] / there["DAgger"] < 2
    assert all(np.abs(study.scores(arm, "pull")).max() < 0.02 for arm in CLONES)


def test_the_rounds_in_which_dagger_learns_to_steer_back():
    pulls = [stored("21_variants").scores(f"DAgger to round {i}", "pull") for i in (1, 2)]
    pulls.append(stored("21_dagger").scores("DAgger", "pull"))
    assert [(each > 0.1).sum() for each in pulls] == [3, 4, 5]


def test_a_clones_cost_compounds():
    study = stored("21_dagger")
    cost = {arm: study.curves(arm, "cost")[1].mean(0)[[0, 9, 29]] for arm in study.arms}  # 10, 100 and 300 steps
    short, full, long = cost["DAgger"]
    assert full / short == pytest.approx(18, abs=0.5)
    assert all(cost[arm][1] / cost[arm][0] > 170 and cost[arm][2] / cost[arm][1] > long / full for arm in CLONES)
    assert all(cost[arm][0] < short and cost[arm][1] > full for arm in CLONES[1:])


def test_cloning_works_from_scattered_starts_and_from_pictures():
    variants, dagger = stored("21_variants"), stored("21_dagger").scores("DAgger").mean()
    for arm in ("rl.BC, scattered starts", "rl.BC, pictures"):
        assert variants.scores(arm).mean() >= dagger and variants.scores(arm, "pull").min() > 0.3
    assert variants.scores("rl.BC, pictures", "pull").min() > 0.5


def test_what_breaking_it_does():
    variants, study = stored("21_variants"), stored("21_dagger")
    arms = ("every input standardised", "rl.BC, centre line", "rl.BC, not standardised", "self-taught")
    np.testing.assert_allclose([variants.scores(arm).mean() for arm in arms], [19.8, 90.5, 88.5, 54.6], atol=0.05)
    assert variants.scores(arms[0], "teacher's states").max() < 0.02
    assert variants.scores(arms[0], "off the road").mean() > 0.95
    assert rl.studies.welch(study.scores("cloning"), variants.scores("self-taught")).beats
    assert np.abs(variants.scores("self-taught", "pull")).max() < 0.02
