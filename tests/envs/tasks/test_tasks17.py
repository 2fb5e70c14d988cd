import itertools
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.utils.env_checker import check_env

import rlbook as rl

POLE, BANDIT = "rlbook/BlindCartPole-v0", "rlbook/MetaBandit-v0"


def episode(env, policy, seed):
    """The return of `policy(observations, actions, rewards)`, which sees all that has happened."""
    seen, actions, rewards, over = [env.reset(seed=seed)[0]], [], [], False
    while not over:
        actions.append(policy(seen, actions, rewards))
        obs, reward, terminated, truncated, _ = env.step(actions[-1])
        seen.append(obs)
        rewards.append(reward)
        over = terminated or truncated
    return sum(rewards)


def mean_return(env, policy, episodes):
    return np.mean([episode(env, policy, seed) for seed in range(episodes)])


@pytest.mark.parametrize("task", [POLE, BANDIT])
def test_it_passes_gymnasiums_checks_and_draws_itself(task, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = gym.make(task, render_mode="rgb_array").unwrapped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)
    env.reset(seed=0)
    before = env.render()
    for _ in range(5):
        env.step(1)
    assert before.dtype == np.uint8 and before.shape == env.render().shape and (before != env.render()).any()
    env.close()


@pytest.mark.parametrize(
    ("task", "setting", "value"),
    [
        *((POLE, "max_steps", value) for value in (0, 2.5, "long")),
        *((BANDIT, "pulls", value) for value in (0, True)),
        *((BANDIT, "chances", value) for value in (0.9, [0.9], (1.1, 0), (-0.1, 0), (np.nan, 0), "ab", [[0, 1]] * 2)),
        *((task, "render_mode", "ansi") for task in (POLE, BANDIT)),
    ],
)
def test_a_bad_setting_is_named(task, setting, value):
    with pytest.raises(ValueError, match=setting):
        gym.envs.registration.load_env_creator(gym.spec(task).entry_point)(**{setting: value})


def test_the_blind_pole_is_cartpole_without_its_velocities():
    blind, whole = gym.make(POLE), gym.make("CartPole-v1")
    assert (blind.reset(seed=3)[0] == whole.reset(seed=3)[0][[0, 2]]).all()
    terminated = False
    while not terminated:
        (obs, *rest), (state, *wanted) = blind.step(1), whole.step(1)
        assert (obs == state[[0, 2]]).all() and rest == wanted and obs in blind.observation_space
        terminated = rest[1]


@pytest.mark.parametrize(("task", "setting"), [(POLE, "max_steps"), (BANDIT, "pulls")])
def test_the_time_limit_truncates(task, setting):
    env = gym.make(task, **{setting: 3})
    for _ in range(2):
        env.reset(seed=0)
        assert [env.step(step % 2)[2:4] for step in range(3)] == [(False, False), (False, False), (False, True)]


def test_two_observations_keep_the_pole_up():
    def look_ahead(seen, *_):
        return int(seen[-1][1] + 10 * (seen[-1][1] - seen[-2:][0][1]) > 0)

    assert mean_return(gym.make(POLE), look_ahead, 20) >= 195


def test_no_linear_rule_of_one_observation_does_however_noisy():
    rules = np.array(list(itertools.product((-1, -0.3, -0.1, 0, 0.1, 0.3, 1), (0, 0.01, 0.02, 0.04, 0.08, 0.2))))
    weight, noise = rules.repeat(100, 0).T
    env, rng = CartPoleVectorEnv(len(weight), 200), np.random.default_rng(0)  # the same physics, many at once
    state, alive, returns = env.reset(seed=0)[0], np.ones(len(weight), bool), np.zeros(len(weight))
    while alive.any():
        push = state[:, 2] + weight * state[:, 0] + noise * rng.logistic(size=len(weight)) > 0
        state, _, terminated, truncated, _ = env.step(push.astype(int))
        returns += alive
        alive &= ~(terminated | truncated)
    assert 40 < returns.reshape(-1, 100).mean(1).max() < 60


def test_the_arms_are_shuffled_for_each_episode():
    env = gym.make(BANDIT, chances=(1, 0, 0), pulls=6)
    env.reset(seed=0)
    paid = []
    for _ in range(300):
        env.reset()
        paid.append([env.step(arm)[1] for arm in (0, 1, 2) * 2])
    paid = np.array(paid)
    assert (paid[:, :3] == paid[:, 3:]).all() and (paid.sum(1) == 2).all()
    np.testing.assert_allclose(paid.mean(0), 1 / 3, atol=0.1)


@pytest.mark.parametrize("action", [-1, 2, 0.5])
def test_an_arm_that_is_not_there_is_refused(action):
    env = gym.make(BANDIT).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="an arm from 0 to 1"):
        env.step(action)


def test_the_bandit_needs_the_rewards_and_pays_for_remembering_them():
    def vote(_, actions, rewards):
        return int(sum(1 if arm == paid else -1 for arm, paid in zip(actions, rewards, strict=True)) > 0)

    def win_stay(_, actions, rewards):
        return int(actions[-1] == rewards[-1]) if actions else 0

    env = gym.make(BANDIT).unwrapped
    assert mean_return(env, vote, 2000) == pytest.approx(17.375, abs=0.2)
    assert mean_return(env, win_stay, 2000) == pytest.approx(16.08, abs=0.2)
    assert mean_return(env, lambda _, actions, rewards: len(actions) % 2, 100) == pytest.approx(10, abs=0.5)
    assert mean_return(env, lambda *_: 0, 400) == pytest.approx(10, abs=1.3)  # 18 or 2, by the toss of a coin


def test_a_long_episode_is_drawn_at_one_size_through_the_wrapper():
    env = rl.envs.LastActionReward(gym.make(BANDIT, pulls=23, render_mode="rgb_array"))
    played = rl.play(rl.RandomAgent(env, seed=0), env, seed=0)
    assert len(set(played.frames)) == 23 and played.animation()
