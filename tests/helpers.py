"""Small envs and agents that several test files use."""

import time

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import rlbook as rl
from rlbook.state.tensors import tensors_of

ON_POLICY = [rl.REINFORCE, rl.A2C, rl.PPO, rl.TRPO]
OFF_POLICY = [rl.DQN, rl.QRDQN, rl.DDPG, rl.TD3, rl.SAC, rl.DiscreteSAC, rl.ACER, rl.IQL]
LEARNERS = ON_POLICY + OFF_POLICY
TASKS = ["CartPole-v1", "Pendulum-v1"]


def tasks_of(kind):
    return {"discrete": TASKS[:1], "bounded": TASKS[1:]}.get(kind.actions, TASKS)


PAIRS = [pytest.param(kind, task, id=f"{kind.__name__}-{task}") for kind in LEARNERS for task in tasks_of(kind)]


def small(kind, **options):
    """Options with which a few dozen steps make a few quick updates."""
    replay = {"warmup": 8, "batch_size": 8, "gradient_steps": 4, "capacity": 80} if kind in OFF_POLICY else {}
    return {"seed": 0, "horizon": 16, "hidden": (8,)} | replay | options


def column(*values):
    return torch.tensor(values, dtype=torch.bool if isinstance(values[0], bool) else torch.float32)[:, None]


def close(got, wanted, tolerance=1e-4):
    np.testing.assert_allclose(torch.as_tensor(got).detach().flatten(), np.ravel(wanted), rtol=0, atol=tolerance)


def snapshot(agent):
    return {name: tensor.clone() for name, tensor in tensors_of(agent).items()}


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def trained(kind=rl.PPO, task=None, steps=64, n=2, **options):
    env = rl.make(task or tasks_of(kind)[0], n, max_episode_steps=12)
    agent = kind(env, **small(kind, **options))
    rl.train(agent, env, steps, progress=False)
    return agent, env


def recorded(env, count=2, **options):
    return rl.demonstrate(rl.RandomAgent(env, seed=0), env, count, seed=0, **options)


def zeros(obs, memory, *, explore):
    return torch.zeros(len(obs), dtype=torch.long), None


class Scripted(gym.Env):
    """Any spaces, with episodes of `length` steps that pay 1. It asserts that each action is valid, and keeps them."""

    def __init__(self, observation=None, action=None, length=3):
        self.observation_space = Box(-1, 1, (2,)) if observation is None else observation
        self.action_space = Discrete(2) if action is None else action
        self.length, self.actions, self.seeds = length, [], []

    def reset(self, *, seed=None, options=None):
        self.time = 0
        if seed is not None:
            self.seeds.append(seed)
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.time += 1
        return self.observation_space.sample(), 1.0, self.time >= self.length, False, {}


class Spy(rl.Agent):
    """Learns nothing, and keeps the batches that it is given."""

    def __init__(self, env, **options):
        super().__init__(env, **{"seed": 0, "horizon": 3} | options)
        self.batches = []

    def act(self, obs, memory, *, explore):
        return zeros(obs, memory, explore=explore)

    def update(self, batch):
        self.batches.append(batch)
        return {}


class CellAgent(rl.Agent):
    """As a learner might write one: plain torch layers, dropout and a torch optimiser."""

    def __init__(self, env, seed=0):
        super().__init__(env, seed=seed, horizon=8)
        with self.seeded():
            self.net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.5), torch.nn.Linear(8, 2))
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.01, momentum=0.9)

    def act(self, obs, memory, *, explore):
        policy = rl.distributions.Categorical(self.net(self.encode(obs)))
        return policy.sample(self.rng) if explore else policy.mode(), None

    def update(self, batch):
        loss = -rl.distributions.Categorical(self.net(self.encode(batch.obs))).log_prob(batch.action).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss}


def until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("It never came about.")
