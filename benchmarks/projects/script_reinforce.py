"""Flat-script style: REINFORCE with a baseline in one function, with one update per episode."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import nn


def train_reinforce(
    make_env: Callable[[], gym.Env], *, steps: int, gamma: float, seed: int, lr: float = 1e-3, hidden: int = 64
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    env = make_env()
    obs_dim, n_actions = env.observation_space.shape[0], int(env.action_space.n)

    policy, baseline = (
        nn.Sequential(
            nn.Linear(obs_dim, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, out)
        )
        for out in (n_actions, 1)
    )
    optimizer = torch.optim.Adam([*policy.parameters(), *baseline.parameters()], lr=lr)

    observations = torch.zeros(1024, obs_dim)
    actions = torch.zeros(1024, dtype=torch.long)
    rewards = np.zeros(1024)

    taken = 0
    while taken < steps:
        obs, _ = env.reset(seed=seed if taken == 0 else None)
        length, done = 0, False
        while not done:
            if length == len(rewards):  # The episode has outgrown the buffers: double them.
                observations = torch.cat([observations, torch.zeros_like(observations)])
                actions = torch.cat([actions, torch.zeros_like(actions)])
                rewards = np.concatenate([rewards, np.zeros_like(rewards)])
            observations[length] = torch.tensor(obs, dtype=torch.float32)
            with torch.no_grad():
                action = int(torch.multinomial(policy(observations[length]).softmax(-1), 1))
            obs, reward, terminated, truncated, _ = env.step(action)
            actions[length], rewards[length] = action, reward
            length += 1
            done = terminated or truncated
        taken += length

        returns = torch.zeros(length)
        running = 0.0
        for t in reversed(range(length)):
            running = float(rewards[t]) + gamma * running
            returns[t] = running

        # Not standardised: within one short episode, that would erase the signal.
        values = baseline(observations[:length]).squeeze(-1)
        advantages = returns - values.detach()
        log_probs = torch.distributions.Categorical(logits=policy(observations[:length])).log_prob(actions[:length])
        loss = -(advantages * log_probs).mean() + (values - returns).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    env.close()

    @torch.no_grad()
    def act(obs: np.ndarray) -> int:
        return int(policy(torch.tensor(obs, dtype=torch.float32)).argmax())

    @torch.no_grad()
    def value(obs: np.ndarray) -> float:
        return float(baseline(torch.tensor(obs, dtype=torch.float32)))

    return act, value
