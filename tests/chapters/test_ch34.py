import functools

import numpy as np
import torch
from helpers import close, column, snapshot

import rlbook as rl
from rlbook.course import stored
from rlbook.course.notebooks import from_chapter
from rlbook.studies import welch


@functools.cache
def own(name):
    return from_chapter("34", name)


def test_the_cases_by_hand():
    q, reward = np.array([[0.0], [0], [1], [0]]), np.array([[0.0], [0], [1], [0]])
    close(own("model_errors")(q, reward, np.array([[1], [2], [3], [-1]]), 0.9), (0, 0.9, 0, 0))
    close(own("lambda_returns")(column(1, 1), column(4, 2), column(0.5, 0.5), 0.5), (2.5, 2))


def test_lambda_returns_are_chapter_4s():
    reward, value, discount = torch.rand(3, 6, 2, generator=torch.Generator().manual_seed(0))
    advantage = rl.estimators.gae(reward[1:], value[:-1], value[1:], discount[1:], torch.zeros(5, 2).bool(), 0.7)
    close(own("lambda_returns")(reward[1:], value[1:], discount[1:], 0.7), advantage + value[:-1])


def test_the_true_pendulum_is_gymnasiums():
    env = rl.make("Pendulum-v1", 4)
    batch = rl.Runner(env, seed=0).collect(rl.RandomAgent(env, seed=0).act, 50)
    next_obs, reward = own("true_pendulum")(batch.obs.flatten(0, 1), batch.action.flatten(0, 1))
    close(next_obs, batch.next_obs)
    close(reward, batch.reward)


def test_the_dreamer_acts_on_the_states_that_it_trained_on_and_dreams_with_its_model_frozen():
    agent = own("Dreamer")(own("lanes")(), seed=0)
    frame, action, *_, mask = data = own("drives")(agent, 4, 0)
    starts = own("fit_model")(agent, data, 2)
    assert len(starts) == mask.sum()
    hidden = torch.zeros(1, own("HIDDEN"))
    for t in range(4):
        close(state := torch.cat([agent.vision(frame[:1, t]), hidden], -1), starts[t])
        hidden = agent.world.remember(state, action[:1, t])

    before = snapshot(agent)
    own("learn_in_dream")(agent, starts, 1)
    changed = {name.split(".")[0] for name, x in snapshot(agent).items() if not torch.equal(x, before[name])}
    assert changed == {"actor", "critic", "actor_optimizer", "critic_optimizer"}


def test_planning_saves_real_steps_in_the_maze():
    study = stored("34_maze")
    close([-study.scores(arm).mean() for arm in study.arms], (2900, 380, 200), 5)
    assert study.compare(*study.arms[:0:-1]).beats and study.compare(*study.arms[1::-1]).beats
    reached = [
        own("dyna")(7, n, prioritised, 2)[1][-1][18].any() for n, prioritised in ((1, True), (2, True), (20, False))
    ]
    assert reached == [False, True, False]


def test_mbpo_needs_under_half_of_sacs_real_steps():
    study, steps = stored("34_pendulum"), "steps to −200"
    close([study.scores(arm, steps).mean() for arm in study.arms], (440, 840, 1140))
    assert all(study.compare(arm, "MBPO", steps).beats for arm in study.arms[1:])
    close(study.scores("MBPO").min(), -533, 0.5)


def test_the_dreamer_drives_the_real_lane():
    study = stored("34_dream")
    close([study.scores("Dreamer", name).mean() for name in (None, "whole")], (94.47, 1), 0.005)
    assert welch(study.scores("Dreamer"), study.scores("Dreamer", "before")).beats


def test_over_50_steps_the_model_overrates_the_trained_policy_alone():
    study = stored("34_exploit")
    trained, random = (study.scores("50 steps", name) for name in ("trained", "random"))
    close([trained.mean(), random.mean(), (trained > 0).sum()], (0.6, 0, 18), 0.02)
    assert study.compare("50 steps", "5 steps", "trained").beats and welch(trained, random).beats
    assert study.scores("200 steps", "trained").min() < -3 and study.scores("200 steps", "trained").max() > 3
