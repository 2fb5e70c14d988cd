"""Minimal style: SAC with one env, a deque, ReLU networks, a fixed temperature and a high, constant learning rate."""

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


def sample(actor: nn.Module, s: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean, log_std = actor(s).chunk(2, -1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
    u = normal.rsample()
    a = u.tanh()
    return a, (normal.log_prob(u) - (1 - a.pow(2) + 1e-6).log()).sum(-1)


def both_q(critics: nn.ModuleList, s: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
    return torch.stack([critic(torch.cat([s, a], -1)).squeeze(-1) for critic in critics])


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train_sac(
    make_env: Callable[[], gym.Env],
    *,
    steps: int,
    gamma: float,
    seed: int,
    lr: float = 0.003,
    batch: int = 64,
    alpha: float = 0.2,
) -> tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], float]]:
    random.seed(seed)
    torch.manual_seed(seed)
    env = make_env()
    low, high = env.action_space.low, env.action_space.high
    n_obs, n_act = env.observation_space.shape[0], len(low)
    actor = mlp(n_obs, 2 * n_act)
    critics = nn.ModuleList(mlp(n_obs + n_act, 1) for _ in range(2))
    targets = copy.deepcopy(critics)
    actor_optimizer = torch.optim.Adam(actor.parameters(), lr=lr)
    critic_optimizer = torch.optim.Adam(critics.parameters(), lr=lr)
    replay = deque(maxlen=100_000)

    def stretch(a: np.ndarray) -> np.ndarray:
        return np.clip(low + (a + 1) / 2 * (high - low), low, high)  # The clip is only for rounding.

    obs, _ = env.reset(seed=seed)
    for t in range(1, steps + 1):
        state = obs.copy()
        with torch.no_grad():
            action = sample(actor, tensor(state))[0].numpy()
        obs, reward, terminated, truncated, _ = env.step(stretch(action))
        replay.append((state, action, reward, obs.copy(), terminated))
        if terminated or truncated:
            obs, _ = env.reset()
        if t < 500:
            continue

        s, a, r, s2, term = map(tensor, zip(*random.sample(replay, batch), strict=True))
        with torch.no_grad():
            a2, log_prob2 = sample(actor, s2)
            y = r + gamma * (1 - term) * (both_q(targets, s2, a2).amin(0) - alpha * log_prob2)
        descend(critic_optimizer, (both_q(critics, s, a) - y).pow(2).sum(0).mean())
        new_a, log_prob = sample(actor, s)
        descend(actor_optimizer, (alpha * log_prob - both_q(critics, s, new_a).amin(0)).mean())
        with torch.no_grad():
            for slow, fast in zip(targets.parameters(), critics.parameters(), strict=True):
                slow.lerp_(fast, 0.005)
    env.close()

    def greedy(obs: np.ndarray) -> torch.Tensor:
        return actor(tensor(obs))[:n_act].tanh().detach()

    def act(obs: np.ndarray) -> np.ndarray:
        return stretch(greedy(obs).numpy())

    def value(obs: np.ndarray) -> float:
        return both_q(critics, tensor(obs), greedy(obs)).min().item()

    return act, value
