import functools
import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import close

import rlbook as rl
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter
from rlbook.studies import welch


@functools.cache
def own(name):
    return from_chapter("23", name)


def test_the_cases_by_hand():
    close(own("plan_value")(torch.tensor([[1, 0, 0], [0, 0, 1.1]]), torch.full((2, 3), 0.9)), (1, 0.891))
    close(own("plan_value")(torch.ones(20), torch.full((20,), 0.99)), 18.2, 0.05)
    close(own("fit_elites")(torch.tensor([1.0, 2, 4]).view(1, 3, 1, 1), torch.tensor([[0.0, 1, 2]]), 2), (3, 1))
    obs, mean, std = torch.tensor([3.0]), torch.tensor([0.1, -5]), torch.tensor([0.2, 4])
    close(own("model_target")(obs, torch.tensor(-9.0), obs + 0.5, mean, std), (2, -1))
    close([x.item() for x in own("model_step")(obs, torch.tensor([2.0, -1, 0]), mean, std)], (3.5, -9, 0.5))


def test_the_known_model_is_gymnasiums_pendulum():
    env = gym.make("Pendulum-v1")
    batch = rl.Runner(env, seed=0).collect(rl.RandomAgent(env, seed=0).act, 150)
    next_obs, reward, ends = own("pendulum")(batch.obs, batch.action)
    close(next_obs, batch.next_obs), close(reward, batch.reward, 1e-3)
    assert not ends.any()


def test_a_further_round_never_makes_the_plan_worse():
    value_of = functools.partial(
        own("worth"), own("pendulum"), own("start_states")(20, torch.Generator().manual_seed(0))
    )
    plans = [own("search")(value_of, torch.zeros(20, 20, 1), torch.Generator().manual_seed(0), n) for n in range(5)]
    values = [value_of(plan[:, None]) for plan in plans]
    assert all((b >= a - 1e-3).all() and b.mean() > a.mean() for a, b in itertools.pairwise(values))


@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1"])
def test_the_planner_refits_on_all_its_rows_and_distilling_takes_no_real_step(task):
    env = rl.make(task, 2)
    planner = own("Planner")(env, seed=0, horizon=4, fit_steps=3)
    rl.train(planner, env, 16, progress=False)
    student = own("distil")(planner, 0, rounds=2, starts=2, steps=3)
    assert planner.steps == len(planner.rows[0]) == 16
    assert env.single_action_space.contains(student.predict(env.single_observation_space.sample().clip(-1, 1)))


def test_cem_beats_shooting_and_gains_more_from_more_plans():
    study = stored("23_search")
    assert all(study.compare(f"CEM, {n}", f"shooting, {n}").beats for n in (64, 256))
    shooting, cem = (study.compare(f"{name}, 256", f"{name}, 64").difference for name in ("shooting", "CEM"))
    assert shooting < 3 and cem > 7 and abs(study.compare("CEM, 64", "shooting, 256").difference) < 1


def test_errors_grow_with_the_horizon_and_are_smaller_for_the_change():
    study = stored("23_models")
    few, many, whole = (study.curves(arm, "error")[1] for arm in study.arms)
    np.testing.assert_allclose(many.mean(0)[[0, 19, 39]], (0.003, 0.07, 0.4), rtol=0.12)
    assert (few[:, 19] > 10).sum() == 1
    assert study.compare("2,000 steps", "whole state").beats and round(whole[:, 19].mean(), 2) == 0.21


def test_the_planner_beats_a_matched_sac_after_two_episodes():
    study = stored("23_two_episodes")
    gap = study.compare("planner", "SAC, matched")
    assert gap.beats and all((study.scores(arm, "real steps") == 400).all() for arm in study.arms)
    close([*(study.scores(arm).mean() for arm in study.arms), gap.low, gap.high], (-226, -963, 217, 1258), 0.5)
    assert [(study.scores(arm) > -400).sum() for arm in study.arms] == [5, 1]


def test_over_ten_episodes_the_planner_learns_sooner_than_sac_and_a_matched_one_nearly_catches_up():
    study = stored("23_pendulum")
    assert study.compare("planner", "SAC", "episode_return").beats
    assert study.compare("planner", "SAC, matched", "episode_return").beats
    assert round(study.scores("planner").mean() - study.scores("SAC, matched").mean()) == 33
    assert round(study.scores("planner").mean()) == -173 and (study.curves("planner")[1][:, 3] > -300).all()
    first_swing = {arm: (study.curves(arm)[1] > -400).argmax(1).mean() + 1 for arm in study.arms}
    assert 2 < first_swing["SAC, matched"] - first_swing["planner"] < 3 and round(first_swing["SAC"]) == 10


@pytest.mark.parametrize(("name", "arm"), [("23_pendulum", "planner"), ("23_threshold", "MPC")])
def test_planning_reaches_minus_300_within_3000_steps(name, arm):
    assert stored(name).scores(arm).min() > -300 and stored(name).scores(arm, "real steps").max() <= 3000


def test_the_student_keeps_the_gain_and_the_open_loop_loses_it():
    planner, student, blind, random = (
        stored("23_pendulum").scores("planner", name) for name in (None, "student", "open loop", "random")
    )
    assert ((student - random) / (planner - random)).min() > 0.99 and welch(student, planner).low < 0
    assert welch(planner, blind).beats and round(blind.mean()) == -734
    close(np.sort(stored("23_threshold").scores())[[0, -1]], (-192, -165), 0.5)
