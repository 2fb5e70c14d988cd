"""Flat-script style: SAC in one function, with a tuned temperature and actions kept in the env's units."""

import copy
import math
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import nn


def train_sac(
    make_env: Callable[[], gym.Env],
    *,
    steps: int,
    gamma: float,
    seed: int,
    lr: float = 3e-4,
    tau: float = 0.005,
    capacity: int = 1_000_000,
    minibatch: int = 128,
    warmup: int = 1000,
    initial_alpha: float = 1.0,
    hidden: int = 64,
) -> tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    env = make_env()
    obs_dim, act_dim = env.observation_space.shape[0], env.action_space.shape[0]
    low, high, dtype = env.action_space.low, env.action_space.high, env.action_space.dtype
    centre = torch.tensor((high + low) / 2, dtype=torch.float32)
    scale = torch.tensor((high - low) / 2, dtype=torch.float32)

    actor, q1, q2 = (
        nn.Sequential(
            nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, n_out)
        )
        for n_in, n_out in ((obs_dim, 2 * act_dim), (obs_dim + act_dim, 1), (obs_dim + act_dim, 1))
    )
    q1_target, q2_target = (copy.deepcopy(q).requires_grad_(False) for q in (q1, q2))
    critic_parameters = [*q1.parameters(), *q2.parameters()]
    target_parameters = [*q1_target.parameters(), *q2_target.parameters()]
    log_alpha = torch.tensor(math.log(initial_alpha), requires_grad=True)
    target_entropy = -act_dim
    actor_optimizer = torch.optim.Adam(actor.parameters(), lr=lr)
    critic_optimizer = torch.optim.Adam(critic_parameters, lr=lr)
    alpha_optimizer = torch.optim.Adam([log_alpha], lr=lr)

    def sample(s: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Draw an action in the env's units. Its log-density is on [-1, 1], as the target entropy is."""
        mean, log_std = actor(s).chunk(2, dim=-1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
        u = normal.rsample()
        log_slope = 2 * (math.log(2) - u - nn.functional.softplus(-2 * u))  # ln(1 - tanh(u)^2), stably.
        return centre + scale * u.tanh(), (normal.log_prob(u) - log_slope).sum(-1)

    capacity = min(capacity, steps)
    observations = np.zeros((capacity, obs_dim), dtype=np.float32)
    successors = np.zeros((capacity, obs_dim), dtype=np.float32)
    actions = np.zeros((capacity, act_dim), dtype=np.float32)
    rewards = np.zeros(capacity, dtype=np.float32)
    terminals = np.zeros(capacity, dtype=np.float32)

    obs, _ = env.reset(seed=seed)
    for step in range(1, steps + 1):
        slot = (step - 1) % capacity
        observations[slot] = obs
        if step <= warmup:
            action = rng.uniform(low, high)
        else:
            with torch.no_grad():
                action = sample(torch.from_numpy(observations[slot]))[0].numpy()
        action = np.clip(action.astype(dtype), low, high)  # Rounding can overshoot a bound.
        actions[slot] = action
        obs, reward, terminated, truncated, _ = env.step(action)
        rewards[slot], successors[slot], terminals[slot] = reward, obs, terminated
        if terminated or truncated:
            obs, _ = env.reset()
        if step < warmup:
            continue

        idx = rng.integers(min(step, capacity), size=minibatch)
        s, a, r, s_next, terminal = (
            torch.from_numpy(array[idx]) for array in (observations, actions, rewards, successors, terminals)
        )
        alpha = log_alpha.detach().exp()

        with torch.no_grad():
            a_next, log_prob_next = sample(s_next)
            sa_next = torch.cat([s_next, a_next], dim=-1)
            q_next = torch.min(q1_target(sa_next), q2_target(sa_next)).squeeze(-1)
            y = r + gamma * (1 - terminal) * (q_next - alpha * log_prob_next)
        sa = torch.cat([s, a], dim=-1)
        critic_loss = (q1(sa).squeeze(-1) - y).square().mean() + (q2(sa).squeeze(-1) - y).square().mean()
        critic_optimizer.zero_grad()
        critic_loss.backward()
        critic_optimizer.step()

        a_new, log_prob = sample(s)
        sa_new = torch.cat([s, a_new], dim=-1)
        actor_loss = (alpha * log_prob - torch.min(q1(sa_new), q2(sa_new)).squeeze(-1)).mean()
        actor_optimizer.zero_grad()
        actor_loss.backward()
        actor_optimizer.step()

        alpha_loss = -log_alpha * (log_prob.detach() + target_entropy).mean()
        alpha_optimizer.zero_grad()
        alpha_loss.backward()
        alpha_optimizer.step()

        with torch.no_grad():
            for target, source in zip(target_parameters, critic_parameters, strict=True):
                target.lerp_(source, tau)
    env.close()

    @torch.no_grad()
    def act(obs: np.ndarray) -> np.ndarray:
        mean = actor(torch.tensor(obs, dtype=torch.float32))[:act_dim]
        return np.clip((centre + scale * mean.tanh()).numpy().astype(dtype), low, high)

    @torch.no_grad()
    def value(obs: np.ndarray) -> float:
        sa = torch.tensor(np.concatenate([obs, act(obs)]), dtype=torch.float32)
        return float(torch.min(q1(sa), q2(sa)))

    return act, value
