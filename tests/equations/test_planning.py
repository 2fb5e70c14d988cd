"""The dynamics model, and planning in it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import Scripted, close, same, snapshot

import rlbook as rl
from rlbook.planning import elite_mean, plan_value

SMALL = {"seed": 0, "horizon": 8, "warmup": 8, "hidden": (8,), "plan_length": 3, "candidates": 8, "elites": 2}


class Slide(gym.Env):
    """A point far from the origin, pushed by the action. It pays for being near 1000."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, discrete=False):
        self.action_space = Discrete(3, start=-1) if discrete else Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 1000 + self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        self.x = self.x + np.float32(0.1 * action)
        return self.x, -((self.x.item() - 1000) ** 2), False, False, {}


def test_the_discount_compounds():
    close(plan_value(torch.tensor([[1, 0, 0], [0, 0, 1.1]]), torch.full((2, 3), 0.9)), [1, 0.891])
    close(plan_value(torch.tensor([1.0, 2, 4]), torch.tensor([0.5, 0, 0.5])), 2)


def test_each_state_has_its_own_elites():
    plans = torch.tensor([[1.0, 2, 4], [10, 20, 40]]).view(2, 3, 1, 1)
    close(elite_mean(plans, torch.tensor([[0.0, 1, 2], [-1, -3, -2]]), 2), [3, 25])


@pytest.mark.parametrize("discrete", [False, True])
def test_a_model_fitted_to_episodes_predicts_and_steers(discrete):
    def cost(obs, action, next_obs):
        assert action.shape[1:] == env.single_action_space.shape
        lowest.append(action.min().item())
        return (next_obs[:, 0] - 1000.5).abs()

    env, lowest = rl.make(Slide, 8, discrete=discrete, max_episode_steps=5), []
    data = rl.demonstrate(rl.RandomAgent(env, seed=0), env, 100, seed=0)
    agents = [rl.MPC(env, seed=0, hidden=(32,), plan_length=2, cost=own) for own in (None, cost)]
    rl.fit(agents[0], data, 150, lr=rl.schedules.Linear(0.03, 0, 300), progress=False)
    agents[1].load_state_dict(agents[0].state_dict())
    batch = data.batch()
    next_obs, reward, ends = agents[0].model(batch.obs, batch.action)
    close(next_obs, batch.next_obs, 0.02), close(reward, batch.reward, 0.15), close(ends.max(), 0, 0.05)
    assert agents[0].predict([1000.3]) < 0 < agents[1].predict([1000.2])
    assert min(lowest) == (-1 if discrete else -2)  # in the env's own units


def test_no_reward_is_planned_beyond_a_termination():
    agent = rl.MPC(Slide(), **SMALL)
    agent.model.forward = lambda obs, action: (obs, torch.ones(obs.shape[:2]), (action[..., 0] > 0).float())
    plans = torch.tensor([[-1.0, -1, -1], [-1, 1, -1]]).view(1, 2, 3, 1)
    close(agent.imagined_value(torch.zeros(1, 1), plans), [1 + 0.99 + 0.99**2, 1.99])


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1"])
def test_mpc_trains_saves_and_uses_its_hook(task, tmp_path):
    def trained(**options):
        env = rl.make(task, 2, max_episode_steps=5)
        agent = rl.MPC(env, **SMALL, gradient_steps=2, **options)
        assert "state_loss" in rl.train(agent, env, 32, progress=False)
        return agent

    agent, obs = trained(), gym.make(task).reset(seed=0)[0]
    assert same(snapshot(agent), snapshot(trained(plan_value=lambda *x: plan_value(*x))))
    assert not same(snapshot(agent), snapshot(trained(plan_value=lambda *x: -plan_value(*x))))
    rl.save(agent, tmp_path / "agent", replay=True)
    np.testing.assert_equal(rl.load(tmp_path / "agent").predict(obs), agent.predict(obs))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Slide(), {"cost": lambda obs, action, next_obs: obs}, r"returned shape \[24, 1\] for 24 rows"),
        (Slide(), {"cost": lambda obs, action, next_obs: 1.0}, "returned float"),
        (Slide(), {"cost": {"name": "my_cost"}}, "pass it again"),
        (Slide(), {"elites": 9}, "Lower elites"),
        (Slide(), {"normalize_obs": True}, "always standardises"),
        (Scripted(Discrete(3)), {}, "FlattenObservation"),
        (Scripted(action=Box(0, np.inf)), {}, "finite bounds"),
    ],
)
def test_what_cannot_work_is_refused(env, options, message):
    with pytest.raises(ValueError, match=message):
        rl.MPC(env, **SMALL | options).predict([0.0])
