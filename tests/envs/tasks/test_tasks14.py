"""Autoscaling: its rules, its loads, its picture and its threshold rule."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rlbook as rl
from rlbook.envs.tasks.autoscaling import ADD, KEEP, LOADS, MOST, REMOVE, ROOM, Autoscaling


def threshold_rule(obs, low=0.0, high=1.25, urgency=0.5):
    """Add a server if the spare capacity is below `low`, and remove one if it is above `high`.

    Booting servers count as capacity, and `urgency` times the queue as load. `low` and `high` are tuned on the slow
    load. That load hardly tells one `urgency` from another, but with 0 the rule is slow to clear a long queue.
    """
    load, queue, *servers = np.asarray(obs).tolist()
    spare = sum(servers) - load - urgency * queue
    return ADD if spare < low else REMOVE if spare > high else KEEP


def play(env, policy, seed):
    obs, rewards, ends = [env.reset(seed=seed)[0]], [], (False, False)
    while not any(ends):
        seen, reward, *ends, _ = env.step(policy(obs[-1]))
        obs.append(seen), rewards.append(reward)
    assert ends == [False, True]
    return np.array(obs), np.array(rewards)


def score(policy):
    env = Autoscaling()
    return np.mean([play(env, policy, seed)[1].sum() for seed in range(200, 220)])


@pytest.mark.parametrize("load", LOADS)
def test_it_passes_both_checkers(load):
    check_env(gym.make("rlbook/Autoscaling-v0", load=load, render_mode="rgb_array").unwrapped)
    report = rl.check_env("rlbook/Autoscaling-v0", load=load, steps=600)
    assert report.ok and not report.named("note"), report


def test_a_new_server_is_paid_for_at_once_and_works_after_three_steps(monkeypatch):
    monkeypatch.setitem(LOADS, "slow", 0.0)
    env = Autoscaling()
    env.reset(seed=0)
    env.load, env.running = 4.5, 4
    steps = [env.step(action) for action in (ADD, *[KEEP] * 6, REMOVE)]
    assert [step[1] for step in steps] == [-2, -3, -4, -2, -1, 0, -0.5, -1]
    assert [step[0][2] for step in steps] == [4, 4, 4, 5, 5, 5, 5, 4]
    assert steps[1][0].tolist() == [4.5, 1, 4, 0, 1, 0]


def test_the_fleet_and_the_queue_keep_to_their_limits():
    most, _ = play(Autoscaling(), lambda obs: ADD, 0)
    assert most[:, 2:].sum(1).max() == most[-1, 2] == MOST
    least, rewards = play(Autoscaling(price=3), lambda obs: REMOVE, 0)
    assert least[:, 2].min() == 1 and least[:, 1].max() == ROOM
    assert rewards[-1] == pytest.approx(-3 * (ROOM + least[-1, 0] - 1))  # the jobs turned away count too


@pytest.mark.parametrize("load", LOADS)
def test_a_seed_gives_the_same_load_whatever_the_actions(load):
    env = Autoscaling(load, max_steps=30)
    a, b, other = (play(env, lambda obs, x=x: x, seed)[0][:, 0] for x, seed in ((ADD, 0), (REMOVE, 0), (ADD, 1)))
    assert len(a) == 31 and (a == b).all() and (a != other).any()


def test_the_three_loads():
    slow, fast, sine = (play(Autoscaling(load, max_steps=800), threshold_rule, 0)[0][:, 0] for load in LOADS)
    assert [np.diff(slow).std(), np.diff(fast).std()] == pytest.approx([0.15, 0.6], rel=0.15)
    assert all(x.min() >= 2 and x.max() <= 8 for x in (slow, fast, sine))
    np.testing.assert_allclose(sine[20:] + sine[:-20], 10, atol=1e-5)


def test_the_rule_is_competent_and_tuned():
    rng, tuned = np.random.default_rng(0), score(threshold_rule)
    assert tuned > -85 and max(score(lambda obs: KEEP), score(lambda obs: rng.integers(3))) < 3 * tuned
    for low, high in ((-0.5, 0.75), (0.5, 1.75), (0, 2), (0, 0.5)):
        assert score(partial(threshold_rule, low=low, high=high)) < tuned


def test_the_picture_follows_the_episode():
    env = Autoscaling("fast", render_mode="rgb_array")
    env.reset(seed=0)
    frames = [env.render()]
    for action in (ADD, *[REMOVE] * 70):
        env.step(action)
        frames += [env.render()] if env.time in (1, 71) else []
    assert all(frame.shape == (260, 360, 3) and frame.dtype == np.uint8 for frame in frames)
    assert len({frame.tobytes() for frame in frames}) == 3


@pytest.mark.parametrize("options", [{"load": "sin"}, {"price": -1}, {"price": float("nan")}, {"max_steps": 0}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Autoscaling(**options)


@pytest.mark.parametrize("action", [-1, 3, 0.5])
def test_bad_actions_are_refused(action):
    env = Autoscaling()
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not an action"):
        env.step(action)
