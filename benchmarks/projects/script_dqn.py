"""Flat-script style: DQN in one function, with hard target copies and plain one-step targets."""

import copy
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import nn


def train_dqn(
    make_env: Callable[[], gym.Env],
    *,
    steps: int,
    gamma: float,
    seed: int,
    lr: float = 3e-4,
    capacity: int = 1_000_000,
    minibatch: int = 32,
    warmup: int = 1000,
    train_every: int = 4,
    copy_every: int = 1000,
    final_epsilon: float = 0.1,
    decay_share: float = 0.1,
    hidden: int = 128,
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    env = make_env()
    obs_dim, n_actions = env.observation_space.shape[0], int(env.action_space.n)

    q = nn.Sequential(
        nn.Linear(obs_dim, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, n_actions)
    )
    q_target = copy.deepcopy(q).requires_grad_(False)
    optimizer = torch.optim.Adam(q.parameters(), lr=lr)

    capacity = min(capacity, steps)
    observations = np.zeros((capacity, obs_dim), dtype=np.float32)
    successors = np.zeros((capacity, obs_dim), dtype=np.float32)
    actions = np.zeros(capacity, dtype=np.int64)
    rewards = np.zeros(capacity, dtype=np.float32)
    terminals = np.zeros(capacity, dtype=np.float32)

    obs, _ = env.reset(seed=seed)
    for step in range(1, steps + 1):
        slot = (step - 1) % capacity
        observations[slot] = obs
        progress = min(1.0, max(0, step - warmup) / (decay_share * steps))  # Epsilon is 1 through the warm-up.
        if rng.random() < 1 + progress * (final_epsilon - 1):
            action = int(rng.integers(n_actions))
        else:
            with torch.no_grad():
                action = int(q(torch.from_numpy(observations[slot])).argmax())
        obs, reward, terminated, truncated, _ = env.step(action)
        actions[slot], rewards[slot], successors[slot], terminals[slot] = action, reward, obs, terminated
        if terminated or truncated:
            obs, _ = env.reset()

        if step >= warmup and step % train_every == 0:
            idx = rng.integers(min(step, capacity), size=minibatch)
            s, a, r, s_next, terminal = (
                torch.from_numpy(array[idx]) for array in (observations, actions, rewards, successors, terminals)
            )
            with torch.no_grad():
                y = r + gamma * (1 - terminal) * q_target(s_next).amax(-1)
            loss = nn.functional.smooth_l1_loss(q(s).gather(1, a[:, None]).squeeze(1), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if step % copy_every == 0:
            q_target.load_state_dict(q.state_dict())
    env.close()

    @torch.no_grad()
    def act(obs: np.ndarray) -> int:
        return int(q(torch.tensor(obs, dtype=torch.float32)).argmax())

    @torch.no_grad()
    def value(obs: np.ndarray) -> float:
        return float(q(torch.tensor(obs, dtype=torch.float32)).max())

    return act, value
