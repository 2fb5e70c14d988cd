"""Minimal style: REINFORCE with one env, plain lists, ReLU networks and a high, constant learning rate."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import nn


def mlp(n_in: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, n_out))


def tensor(x: object) -> torch.Tensor:
    return torch.from_numpy(np.array(x, dtype=np.float32))


def rewards_to_go(rewards: list[float], gamma: float) -> list[float]:
    returns, g = [], 0.0
    for reward in reversed(rewards):
        g = reward + gamma * g
        returns.append(g)
    return returns[::-1]


def train_reinforce(
    make_env: Callable[[], gym.Env], *, steps: int, gamma: float, seed: int, lr: float = 0.01, batch: int = 100
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    env = make_env()
    n_obs = env.observation_space.shape[0]
    policy, baseline = mlp(n_obs, int(env.action_space.n)), mlp(n_obs, 1)
    optimizer = torch.optim.Adam([*policy.parameters(), *baseline.parameters()], lr=lr)

    obs, _ = env.reset(seed=seed)
    taken = 0
    while taken < steps:
        states, actions, rewards, returns = [], [], [], []
        while len(returns) < batch:  # Returns grow only at an end, so a batch is whole episodes.
            states.append(obs.copy())
            with torch.no_grad():
                actions.append(int(torch.distributions.Categorical(logits=policy(tensor(obs))).sample()))
            obs, reward, terminated, truncated, _ = env.step(actions[-1])
            rewards.append(float(reward))
            if terminated or truncated:
                returns += rewards_to_go(rewards, gamma)
                rewards = []
                obs, _ = env.reset()
        taken += len(returns)

        s = tensor(states)
        error = tensor(returns) - baseline(s).squeeze(-1)
        log_prob = torch.distributions.Categorical(logits=policy(s)).log_prob(torch.tensor(actions))
        loss = -(error.detach() * log_prob).mean() + error.pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    env.close()

    def act(obs: np.ndarray) -> int:
        return int(policy(tensor(obs)).argmax())

    def value(obs: np.ndarray) -> float:
        return baseline(tensor(obs)).item()

    return act, value
