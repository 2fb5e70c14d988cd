"""Minimal style: discrete PPO with one env, plain lists, ReLU networks and a high, constant learning rate."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import nn


def mlp(n_in: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, n_out))


def tensor(x: object) -> torch.Tensor:
    return torch.from_numpy(np.array(x, dtype=np.float32))


def gae(deltas: list[float], lasts: list[float], decay: float) -> torch.Tensor:
    advantages, a = [], 0.0
    for delta, last in zip(reversed(deltas), reversed(lasts), strict=True):
        a = delta + decay * (1 - last) * a
        advantages.append(a)
    return tensor(advantages[::-1])


def train_ppo(
    make_env: Callable[[], gym.Env], *, steps: int, gamma: float, seed: int, lr: float = 0.003, batch: int = 512
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    env = make_env()
    n_obs = env.observation_space.shape[0]
    policy, critic = mlp(n_obs, int(env.action_space.n)), mlp(n_obs, 1)
    optimizer = torch.optim.Adam([*policy.parameters(), *critic.parameters()], lr=lr)

    obs, _ = env.reset(seed=seed)
    for _ in range(0, steps, batch):
        rows = []
        for _ in range(batch):
            state = obs.copy()
            with torch.no_grad():
                action = int(torch.distributions.Categorical(logits=policy(tensor(state))).sample())
            obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((state, action, reward, obs.copy(), terminated, terminated or truncated))
            if terminated or truncated:
                obs, _ = env.reset()
        s, a, r, s2, term, last = map(tensor, zip(*rows, strict=True))
        a = a.long()

        with torch.no_grad():
            old_log_prob = torch.distributions.Categorical(logits=policy(s)).log_prob(a)
            v = critic(s).squeeze(-1)
            delta = r + gamma * (1 - term) * critic(s2).squeeze(-1) - v
            adv = gae(delta.tolist(), last.tolist(), gamma * 0.95)
            y = adv + v
            adv = (adv - adv.mean()) / (adv.std() + 1e-8)

        for _ in range(4):
            for i in torch.randperm(batch).split(64):
                dist = torch.distributions.Categorical(logits=policy(s[i]))
                ratio = (dist.log_prob(a[i]) - old_log_prob[i]).exp()
                gain = torch.min(ratio * adv[i], ratio.clamp(0.8, 1.2) * adv[i])
                loss = -gain + 0.5 * (critic(s[i]).squeeze(-1) - y[i]).pow(2) - 0.01 * dist.entropy()
                optimizer.zero_grad()
                loss.mean().backward()
                optimizer.step()
    env.close()

    def act(obs: np.ndarray) -> int:
        return int(policy(tensor(obs)).argmax())

    def value(obs: np.ndarray) -> float:
        return critic(tensor(obs)).item()

    return act, value
