"""Minimal style: DQN with one env, a deque, a ReLU network, small minibatches and a high, constant learning rate."""

import copy
import random
from collections import deque
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import nn


def mlp(n_in: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, n_out))


def tensor(x: object) -> torch.Tensor:
    return torch.from_numpy(np.array(x, dtype=np.float32))


def train_dqn(
    make_env: Callable[[], gym.Env], *, steps: int, gamma: float, seed: int, lr: float = 0.003, batch: int = 32
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    random.seed(seed)
    torch.manual_seed(seed)
    env = make_env()
    n_actions = int(env.action_space.n)
    q = mlp(env.observation_space.shape[0], n_actions)
    target = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), lr=lr)
    replay = deque(maxlen=50_000)

    def act(obs: np.ndarray) -> int:
        return int(q(tensor(obs)).argmax())

    def value(obs: np.ndarray) -> float:
        return q(tensor(obs)).max().item()

    obs, _ = env.reset(seed=seed)
    for t in range(1, steps + 1):
        state = obs.copy()
        epsilon = max(0.05, 1 - 2 * t / steps)
        action = random.randrange(n_actions) if random.random() < epsilon else act(state)
        obs, reward, terminated, truncated, _ = env.step(action)
        replay.append((state, action, reward, obs.copy(), terminated))
        if terminated or truncated:
            obs, _ = env.reset()

        if t >= 500 and t % 2 == 0:
            s, a, r, s2, term = map(tensor, zip(*random.sample(replay, batch), strict=True))
            with torch.no_grad():
                y = r + gamma * (1 - term) * target(s2).max(-1).values
            loss = (q(s)[torch.arange(batch), a.long()] - y).pow(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if t % 250 == 0:
            target.load_state_dict(q.state_dict())
    env.close()
    return act, value
