"""IQL's expectiles and weights, and QR-DQN's quantiles, against hand values."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from helpers import Scripted, close, recorded, same, snapshot

import rlbook as rl
from rlbook.schedules import Linear


def test_the_losses_by_hand():
    close(rl.losses.expectile_loss(torch.tensor([2.0, -2.0, 0.0]), 0.9), (3.6, 0.4, 0))
    close(rl.losses.advantage_weight(torch.tensor([0.0, -1.0, 1e3]), math.log(2), 100), (1, 0.5, 100))
    quantiles, target = torch.tensor([[0.0, 2.0]]), torch.tensor([[1.0, 4.0]])
    close(rl.losses.quantile_loss(quantiles, target, 0), (0.25 + 1) / 2 + (0.25 + 1.5) / 2)
    close(rl.losses.quantile_loss(quantiles, target, 2), (0.25 * 0.25 + 0.25 * 3) / 2 + (0.25 * 0.25 + 0.75) / 2)


def test_the_quantile_loss_is_flat_at_the_quantiles():
    target = torch.randn(1, 40, generator=torch.Generator().manual_seed(0))
    ordered = target.sort().values
    quantiles = ((ordered[:, 4::10] + ordered[:, 5::10]) / 2).requires_grad_()
    close(torch.autograd.grad(rl.losses.quantile_loss(quantiles, target, 0).sum(), quantiles)[0], [0] * 4)


class Lottery(gym.Env):
    """Action 0 gives 100. Action 1 gives 0, 0, 200 or 600."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.choice([0, 0, 200, 600]) if action else 100), True, False, {}


def test_qrdqn_learns_a_distribution_in_the_envs_units_and_acts_on_its_mean():
    env = rl.make(Lottery, 16)
    agent = rl.QRDQN(env, seed=0, quantiles=4, hidden=(16,), epsilon=1.0, lr=Linear(0.01, 0, 5000), horizon=1)
    rl.train(agent, env, 5000, progress=False)
    close(agent.return_quantiles(torch.tensor(0)), [[100] * 4, [0, 0, 200, 600]], 15)
    assert agent.predict(0) == 1  # the median would choose the other


@pytest.mark.parametrize("continuous", [False, True])
def test_iql_finds_the_expectile_and_the_weighted_policy(continuous):
    """Three steps in four earn 0, and the other 4. The 0.9 expectile is 3, and the weights are e^−1.5 and e^0.5."""
    env = Scripted(Discrete(1), Box(-2, 2, (1,)) if continuous else Discrete(3))
    poor, good = ([[-1.0]], [[1.0]]) if continuous else ([0], [1])
    steps = [(poor, [0.0])] * 3 + [(good, [4.0])]
    data = rl.Episodes(env, [rl.episodes.Episode([0, 0], action, reward, True) for action, reward in steps])
    agent = rl.IQL(env, seed=0, hidden=(16,), expectile=0.9, beta=0.5, scale_reward=False, tau=0.5)
    rl.fit(agent, data, 400, lr=Linear(0.03, 0, 400), progress=False)
    share = 1 / (1 + 3 * math.exp(-2))
    policy = agent.policy(agent.encode(torch.tensor([0])))
    close(agent.value(torch.tensor(0)), 3, 0.1)
    if continuous:
        close(agent.predict(0), 2 * share - 1, 0.06)
        close(agent.q(torch.tensor([0, 0]), torch.tensor([[-0.5], [0.5]])), (0, 4), 0.1)
    else:
        close(policy.log_probs.exp(), (1 - share, share, 0), 0.03)


@pytest.mark.parametrize("space", [Box(-np.inf, np.inf, (1,)), MultiDiscrete([2, 2])])
def test_iql_refuses_other_actions(space):
    with pytest.raises(ValueError, match="IQL needs Discrete actions, or Box actions with finite bounds"):
        rl.IQL(Scripted(action=space))


@pytest.fixture
def config(tmp_path):
    recorded(rl.make("Pendulum-v1", max_episode_steps=32), path=tmp_path / "my data")
    text = 'steps = 8\nseed = 0\ndata = "my data"\nlog.to = "csv"\nevaluation = {every = 4, episodes = 1}\n'
    text += 'env = {id = "Pendulum-v1", max_episode_steps = 5}\nagent = {name = "IQL", hidden = [8], batch_size = 16}'
    (tmp_path / "offline.toml").write_text(text)
    return tmp_path / "offline.toml"


def test_a_config_with_data_fits_and_resumes(config, tmp_path):
    first = rl.run(config, out=tmp_path / "run")
    env = rl.make("Pendulum-v1")
    by_hand = rl.IQL(env, seed=0, hidden=(8,), batch_size=16)
    rl.fit(by_hand, rl.read_episodes(tmp_path / "my data"), 2, progress=False)
    assert same(snapshot(first), snapshot(by_hand)) and first.history.count("episode_return") == 0
    assert 'data = "../my data"' in (tmp_path / "run" / "config.toml").read_text()

    resumed = rl.run(tmp_path / "run", {"steps": 16}, resume=True)
    assert resumed.history["evaluation_return"].steps.tolist() == [4, 8, 12, 16]
    assert rl.read_history(tmp_path / "run")["q"].steps.tolist() == [4, 8, 12, 16]
    whole = rl.run(config, {"steps": 16}, out=tmp_path / "whole")
    close(resumed.actor.layers[0].weight, whole.actor.layers[0].weight.detach())


def test_cloning_runs_from_a_config_too(config, tmp_path):
    config.write_text(config.read_text().replace('"IQL"', '"BC"').replace(", batch_size = 16", ""))
    assert rl.run(config, out=tmp_path / "run").history.count("loss") == 8


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"agent": {"name": "PPO"}}, "an agent that can learn from a dataset"),
        ({"env.id": "MountainCarContinuous-v0"}, "These episodes have"),
        ({"data": "nowhere"}, "There is nothing at"),
    ],
)
def test_data_that_cannot_be_used_leaves_no_folder(config, tmp_path, overrides, message):
    config.write_text(config.read_text().replace(", batch_size = 16", ""))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        rl.run(config, overrides, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("task", "action"), [("CartPole-v1", torch.tensor([0])), ("Pendulum-v1", None)])
def test_iql_takes_an_action_for_q_only_where_actions_are_continuous(task, action):
    env = rl.make(task)
    with pytest.raises(ValueError, match="for discrete actions"):
        rl.IQL(env).q(torch.as_tensor(env.reset(seed=0)[0]), action)
