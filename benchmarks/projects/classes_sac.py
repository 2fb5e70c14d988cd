"""Object-oriented SAC: a TransformedDistribution policy with TanhTransform, and a tuned temperature."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Independent, Normal, TanhTransform, TransformedDistribution


class Config(NamedTuple):
    capacity: int = 100_000
    batch_size: int = 128
    warmup: int = 500
    lr: float = 1e-3
    tau: float = 0.01
    initial_alpha: float = 0.2


class Batch(NamedTuple):
    obs: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor
    next_obs: torch.Tensor
    terminated: torch.Tensor


def mlp(inputs: int, outputs: int, hidden: int = 64) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    )


def descend(optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


class ReplayBuffer:
    """A ring of transitions, with actions in [-1, 1]."""

    def __init__(self, capacity: int, obs_size: int, action_size: int, rng: np.random.Generator) -> None:
        shapes = ((obs_size,), (action_size,), (), (obs_size,), ())
        self.columns = [np.zeros((capacity, *shape), dtype=np.float32) for shape in shapes]
        self.capacity = capacity
        self.rng = rng
        self.written = 0

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def add(self, obs: np.ndarray, action: np.ndarray, reward: float, next_obs: np.ndarray, terminated: bool) -> None:
        for column, item in zip(self.columns, (obs, action, reward, next_obs, terminated), strict=True):
            column[self.written % self.capacity] = item
        self.written += 1

    def sample(self, size: int) -> Batch:
        rows = self.rng.integers(len(self), size=size)
        return Batch(*(torch.from_numpy(column[rows]) for column in self.columns))


class Actor(nn.Module):
    def __init__(self, obs_size: int, action_size: int) -> None:
        super().__init__()
        self.net = mlp(obs_size, 2 * action_size)

    def forward(self, obs: torch.Tensor) -> TransformedDistribution:
        mean, log_std = self.net(obs).chunk(2, dim=-1)
        gaussian = Independent(Normal(mean, log_std.clamp(-5.0, 2.0).exp()), 1)
        # The cache lets log_prob reuse the unsquashed sample, where atanh of a saturated action would be infinite.
        return TransformedDistribution(gaussian, TanhTransform(cache_size=1))

    def sample(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        policy = self(obs)
        action = policy.rsample()
        return action, policy.log_prob(action)

    def greedy(self, obs: torch.Tensor) -> torch.Tensor:
        return self(obs).base_dist.mean.tanh()


class TwinCritic(nn.Module):
    def __init__(self, obs_size: int, action_size: int) -> None:
        super().__init__()
        self.first = mlp(obs_size + action_size, 1)
        self.second = mlp(obs_size + action_size, 1)

    def forward(self, obs: torch.Tensor, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        pair = torch.cat([obs, action], dim=-1)
        return self.first(pair).squeeze(-1), self.second(pair).squeeze(-1)

    def smaller(self, obs: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        return torch.minimum(*self(obs, action))


class Temperature:
    def __init__(self, initial: float, target_entropy: float, lr: float) -> None:
        self.log_alpha = torch.tensor(math.log(initial), requires_grad=True)
        self.target_entropy = target_entropy
        self.optimiser = torch.optim.Adam([self.log_alpha], lr=lr)

    @property
    def alpha(self) -> float:
        return math.exp(self.log_alpha.item())

    def update(self, log_prob: torch.Tensor) -> None:
        descend(self.optimiser, -self.log_alpha * (log_prob.detach() + self.target_entropy).mean())


class Agent:
    def __init__(self, env: gym.Env, gamma: float, seed: int, config: Config) -> None:
        self.env = env
        self.gamma = gamma
        self.config = config
        self.rng = np.random.default_rng(seed)
        self.space = env.action_space
        obs_size, action_size = env.observation_space.shape[0], self.space.shape[0]
        self.actor = Actor(obs_size, action_size)
        self.critic = TwinCritic(obs_size, action_size)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor_optimiser = torch.optim.Adam(self.actor.parameters(), lr=config.lr)
        self.critic_optimiser = torch.optim.Adam(self.critic.parameters(), lr=config.lr)
        self.temperature = Temperature(config.initial_alpha, -action_size, config.lr)
        self.replay = ReplayBuffer(config.capacity, obs_size, action_size, self.rng)
        self.obs = np.array(env.reset(seed=seed)[0], dtype=np.float32)

    def stretch(self, action: np.ndarray) -> np.ndarray:
        low, high = self.space.low, self.space.high
        return np.clip(low + (action + 1) / 2 * (high - low), low, high).astype(self.space.dtype)

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> np.ndarray:
        return self.stretch(self.actor.greedy(torch.as_tensor(obs, dtype=torch.float32)).numpy())

    @torch.no_grad()
    def value(self, obs: np.ndarray) -> float:
        state = torch.as_tensor(obs, dtype=torch.float32)
        return self.critic.smaller(state, self.actor.greedy(state)).item()

    def collect_step(self) -> None:
        with torch.no_grad():
            action = self.actor(torch.from_numpy(self.obs)).sample().numpy()
        next_obs, reward, terminated, truncated, _ = self.env.step(self.stretch(action))
        self.replay.add(self.obs, action, float(reward), next_obs, terminated)
        self.obs = np.array(self.env.reset()[0] if terminated or truncated else next_obs, dtype=np.float32)

    @torch.no_grad()
    def td_target(self, batch: Batch) -> torch.Tensor:
        action, log_prob = self.actor.sample(batch.next_obs)
        soft_value = self.target.smaller(batch.next_obs, action) - self.temperature.alpha * log_prob
        return batch.reward + self.gamma * (1 - batch.terminated) * soft_value

    def update_critic(self, batch: Batch) -> None:
        target = self.td_target(batch)
        first, second = self.critic(batch.obs, batch.action)
        descend(self.critic_optimiser, ((first - target).square() + (second - target).square()).mean())

    def update_actor_and_temperature(self, obs: torch.Tensor) -> None:
        action, log_prob = self.actor.sample(obs)
        descend(self.actor_optimiser, (self.temperature.alpha * log_prob - self.critic.smaller(obs, action)).mean())
        self.temperature.update(log_prob)

    @torch.no_grad()
    def move_target(self) -> None:
        for target, online in zip(self.target.parameters(), self.critic.parameters(), strict=True):
            target.lerp_(online, self.config.tau)

    def update(self) -> None:
        batch = self.replay.sample(self.config.batch_size)
        self.update_critic(batch)
        self.update_actor_and_temperature(batch.obs)
        self.move_target()

    def learn(self, steps: int) -> None:
        for _ in range(steps):
            self.collect_step()
            if len(self.replay) >= self.config.warmup:
                self.update()


def train_sac(
    make_env: Callable[[], gym.Env], *, steps: int, gamma: float, seed: int, config: Config | None = None
) -> tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    env = make_env()
    agent = Agent(env, gamma, seed, config or Config())
    agent.learn(steps)
    env.close()
    return agent.act, agent.value
