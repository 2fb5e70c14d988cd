"""Flat-script style: PPO in one function, with a same-step SyncVectorEnv and orthogonal initialisation."""

import math
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical


def train_ppo(
    make_env: Callable[[], gym.Env],
    *,
    steps: int,
    gamma: float,
    seed: int,
    lr: float = 3e-4,
    n_envs: int = 4,
    horizon: int = 512,
    epochs: int = 10,
    minibatch: int = 64,
    lam: float = 0.95,
    clip: float = 0.2,
    value_coef: float = 0.5,
    entropy_coef: float = 0.01,
    max_grad_norm: float = 0.5,
    hidden: int = 64,
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    envs = gym.vector.SyncVectorEnv([make_env] * n_envs, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    obs_dim, n_actions = envs.single_observation_space.shape[0], int(envs.single_action_space.n)

    actor, critic = (
        nn.Sequential(
            nn.Linear(obs_dim, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, out)
        )
        for out in (n_actions, 1)
    )
    for net, head_gain in ((actor, 0.01), (critic, 1.0)):
        for layer, gain in ((net[0], math.sqrt(2)), (net[2], math.sqrt(2)), (net[4], head_gain)):
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)
    parameters = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=lr, eps=1e-5)

    observations = torch.zeros(horizon, n_envs, obs_dim)
    successors = torch.zeros(horizon, n_envs, obs_dim)
    actions = torch.zeros(horizon, n_envs, dtype=torch.long)
    old_log_probs = torch.zeros(horizon, n_envs)
    rewards = torch.zeros(horizon, n_envs)
    terminals = torch.zeros(horizon, n_envs)
    lasts = torch.zeros(horizon, n_envs)
    advantages = torch.zeros(horizon, n_envs)
    batch = horizon * n_envs

    obs, _ = envs.reset(seed=seed)  # Env i gets seed + i.
    for _ in range(math.ceil(steps / batch)):
        for t in range(horizon):
            observations[t] = torch.as_tensor(obs)
            with torch.no_grad():
                dist = Categorical(logits=actor(observations[t]))
                action = dist.sample()
                actions[t], old_log_probs[t] = action, dist.log_prob(action)
            obs, reward, terminated, truncated, info = envs.step(action.numpy())
            last = terminated | truncated
            rewards[t] = torch.as_tensor(reward)
            terminals[t] = torch.as_tensor(terminated)
            lasts[t] = torch.as_tensor(last)
            successors[t] = torch.as_tensor(obs)
            for i in np.flatnonzero(last):  # There, obs is already the next episode's first.
                successors[t, i] = torch.tensor(info["final_obs"][i])

        with torch.no_grad():
            values = critic(observations).squeeze(-1)
            deltas = rewards + gamma * (1 - terminals) * critic(successors).squeeze(-1) - values
            running = torch.zeros(n_envs)
            for t in reversed(range(horizon)):
                running = deltas[t] + gamma * lam * (1 - lasts[t]) * running
                advantages[t] = running
            b_targets = (advantages + values).flatten()
            b_advantages = ((advantages - advantages.mean()) / (advantages.std() + 1e-8)).flatten()
        b_obs, b_actions, b_log_probs = observations.flatten(0, 1), actions.flatten(), old_log_probs.flatten()

        for _ in range(epochs):
            for idx in torch.randperm(batch).split(minibatch):
                dist = Categorical(logits=actor(b_obs[idx]))
                ratio = (dist.log_prob(b_actions[idx]) - b_log_probs[idx]).exp()
                surrogate = torch.min(ratio * b_advantages[idx], ratio.clamp(1 - clip, 1 + clip) * b_advantages[idx])
                value_loss = (critic(b_obs[idx]).squeeze(-1) - b_targets[idx]).square().mean()
                loss = -surrogate.mean() + value_coef * value_loss - entropy_coef * dist.entropy().mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, max_grad_norm)
                optimizer.step()
    envs.close()

    @torch.no_grad()
    def act(obs: np.ndarray) -> int:
        return int(actor(torch.tensor(obs, dtype=torch.float32)).argmax())

    @torch.no_grad()
    def value(obs: np.ndarray) -> float:
        return float(critic(torch.tensor(obs, dtype=torch.float32)))

    return act, value
