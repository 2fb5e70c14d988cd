"""`rl.fit` for agents that learn from a replay, and its watchers."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import close, recorded, same, small, snapshot, tasks_of

import rlbook as rl

KINDS = [rl.DQN, rl.QRDQN, rl.IQL, rl.DDPG, rl.TD3, rl.SAC, rl.DiscreteSAC]


class Thermostat(gym.Env):
    """In raw units. The right action follows the reading's side of 1,000, and is rewarded a step later."""

    observation_space = Box(0, 2000, (2,))

    def __init__(self, discrete):
        self.action_space = Discrete(2) if discrete else Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.float32([self.np_random.choice([995, 1005]), 0])
        return self.obs, {}

    def step(self, action):
        if self.obs[1]:
            return self.obs, float(self.obs[1]) - 1, True, False, {}
        share = float(np.squeeze(action)) / (1 if isinstance(self.action_space, Discrete) else 100)
        self.obs = np.float32([1000, 1 + 1000 * (share if self.obs[0] > 1000 else 1 - share)])
        return self.obs, 0.0, False, False, {}


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_from_random_play_in_raw_units(kind):
    env = Thermostat(kind.actions == "discrete")
    agent = kind(env, seed=0, hidden=(32,), n_step=1, lr=0.01, tau=0.05, capacity=10)  # so it must bootstrap
    rl.fit(agent, recorded(env, 200), 25, minibatch_size=40, progress=False)
    assert rl.evaluate(agent, env, seed=0).mean > 800  # random play gets 500


@pytest.mark.parametrize("kind", KINDS)
def test_it_counts_gradient_steps_and_leaves_the_replay_alone(kind, tmp_path):
    env = rl.make(tasks_of(kind)[0], max_episode_steps=5)
    episodes, agent, seen = recorded(env, 4), kind(env, **small(kind)), []
    options, replay = agent.options, agent.replay
    watch = [rl.runs.Evaluator(env, every=6, episodes=1), rl.logs.CSV(tmp_path), rl.runs.Checkpoints(tmp_path)]
    history = rl.fit(agent, episodes, 4, lr=0.1, watch=[*watch, lambda x: seen.append(x.steps)], progress=False)

    assert seen == history["value_loss"].steps.tolist() == [3, 6, 9, 12]  # 20 rows, in samples of 8
    assert history is agent.history and history["evaluation_return"].steps.tolist() == [6, 12]
    assert rl.read_history(tmp_path / "log.csv") == history
    assert (agent.options, agent.replay, len(replay)) == (options, replay, 0)
    close(agent.obs_moments.mean, episodes.batch().obs.mean((0, 1)))
    assert agent.scaler.scale == pytest.approx(episodes.batch().reward.square().mean().sqrt().item())
    assert same(snapshot(rl.load(tmp_path / "latest.safetensors")), snapshot(agent))


def test_dqns_hard_copy_keeps_its_period_in_gradient_steps():
    env = rl.make("CartPole-v1", max_episode_steps=4)
    agent, moved = rl.DQN(env, **small(rl.DQN, target_period=6, gradient_period=2)), []
    rl.fit(agent, recorded(env), 7, watch=lambda x: moved.append(x.target.net.layers[0].bias.clone()), progress=False)
    assert [not torch.equal(a, b) for a, b in pairwise(moved)] == [False, True, False, False, True, False]


def test_a_seed_or_a_rate_changes_the_result():
    env = rl.make("Pendulum-v1", max_episode_steps=8)

    def fitted(**options):
        agent = rl.TD3(env, **small(rl.TD3))
        rl.fit(agent, recorded(env), 2, progress=False, **options)
        return snapshot(agent)

    assert same(fitted(), fitted()) and not same(fitted(), fitted(seed=1)) and not same(fitted(), fitted(lr=0.1))


def test_cloning_takes_watchers_too():
    env = rl.make("CartPole-v1", max_episode_steps=4)
    agent = rl.BC(env, seed=0)
    history = rl.fit(agent, recorded(env), 4, watch=[rl.runs.Evaluator(env, every=2, episodes=1)], progress=False)
    assert history["evaluation_return"].steps.tolist() == [2, 4] and history.count("loss") == agent.steps == 4


def test_refusals_change_nothing():
    env = rl.make("Pendulum-v1", max_episode_steps=4)
    agent, episodes = rl.SAC(env, seed=0), recorded(env)
    before = snapshot(agent)
    for data, options, words in [
        (torch.zeros(4, 3), {}, "Episodes or a Batch"),
        (recorded(rl.make("CartPole-v1")), {}, "These episodes have"),
        (episodes, {"held_out": episodes}, "no held_out"),
    ]:
        with pytest.raises(ValueError, match=words):
            rl.fit(agent, data, 1, **options)
    assert same(snapshot(agent), before)
    with pytest.raises(ValueError, match="an agent that replays transitions"):
        rl.fit(rl.PPO(env), episodes, 1)


def test_going_on_in_an_env_keeps_the_datasets_statistics(tmp_path):
    env = rl.make("Pendulum-v1", 4)
    agent = rl.IQL(env, seed=0, warmup=0, batch_size=2000, hidden=(4,))
    rl.fit(agent, rl.demonstrate(rl.RandomAgent(env, seed=0), env, 8, seed=0), 1, progress=False)
    rl.save(agent, tmp_path / "agent")
    for each in (agent, rl.load(tmp_path / "agent")):
        rl.train(each, env, 4, progress=False)
        assert each.obs_moments.count == 1604
        rl.train(each, rl.make("Pendulum-v1", 4, g=3.0), 4, progress=False)
        assert each.obs_moments.count == 1004
