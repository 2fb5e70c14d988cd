"""Object-oriented DQN: double Q-learning, a dueling head, 3-step returns and a soft target."""

import copy
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import nn


class Config(NamedTuple):
    n_step: int = 3
    capacity: int = 50_000
    batch_size: int = 64
    warmup: int = 500
    update_every: int = 2
    lr: float = 5e-4
    tau: float = 0.01
    final_epsilon: float = 0.05
    exploration_share: float = 0.2
    max_grad_norm: float = 10.0


class Batch(NamedTuple):
    """Transitions of up to n steps. `discount` is gamma to their length, or 0 after a termination."""

    obs: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor
    next_obs: torch.Tensor
    discount: torch.Tensor


class NStepReplay:
    """A ring of n-step transitions, none of which crosses an episode's end."""

    def __init__(self, capacity: int, obs_size: int, n_step: int, gamma: float, rng: np.random.Generator) -> None:
        self.capacity = capacity
        self.n_step = n_step
        self.gamma = gamma
        self.rng = rng
        self.obs = np.zeros((capacity, obs_size), dtype=np.float32)
        self.action = np.zeros(capacity, dtype=np.int64)
        self.reward = np.zeros(capacity, dtype=np.float32)
        self.next_obs = np.zeros((capacity, obs_size), dtype=np.float32)
        self.discount = np.zeros(capacity, dtype=np.float32)
        self.written = 0
        self.pending: deque[tuple[np.ndarray, int, float]] = deque()

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def add(
        self, obs: np.ndarray, action: int, reward: float, next_obs: np.ndarray, terminated: bool, truncated: bool
    ) -> None:
        self.pending.append((obs, action, reward))
        keep = 0 if terminated or truncated else self.n_step - 1
        while len(self.pending) > keep:
            self.store_oldest(next_obs, terminated)

    def store_oldest(self, next_obs: np.ndarray, terminated: bool) -> None:
        row = self.written % self.capacity
        self.reward[row] = sum(self.gamma**k * reward for k, (_, _, reward) in enumerate(self.pending))
        self.discount[row] = 0.0 if terminated else self.gamma ** len(self.pending)
        self.next_obs[row] = next_obs
        self.obs[row], self.action[row], _ = self.pending.popleft()
        self.written += 1

    def sample(self, size: int) -> Batch:
        rows = self.rng.integers(len(self), size=size)
        columns = (self.obs, self.action, self.reward, self.next_obs, self.discount)
        return Batch(*(torch.from_numpy(column[rows]) for column in columns))


class DuelingNetwork(nn.Module):
    def __init__(self, obs_size: int, num_actions: int, hidden: int = 128) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(obs_size, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())
        self.value_head = nn.Linear(hidden, 1)
        self.advantage_head = nn.Linear(hidden, num_actions)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        features = self.trunk(obs)
        advantage = self.advantage_head(features)
        return self.value_head(features) + advantage - advantage.mean(dim=-1, keepdim=True)


class Agent:
    def __init__(self, env: gym.Env, gamma: float, seed: int, config: Config) -> None:
        self.env = env
        self.config = config
        self.rng = np.random.default_rng(seed)
        obs_size = env.observation_space.shape[0]
        self.num_actions = int(env.action_space.n)
        self.online = DuelingNetwork(obs_size, self.num_actions)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.online.parameters(), lr=config.lr)
        self.replay = NStepReplay(config.capacity, obs_size, config.n_step, gamma, self.rng)
        self.obs = np.array(env.reset(seed=seed)[0], dtype=np.float32)

    @torch.no_grad()
    def q_values(self, obs: np.ndarray) -> torch.Tensor:
        return self.online(torch.as_tensor(obs, dtype=torch.float32))

    def act(self, obs: np.ndarray) -> int:
        return int(self.q_values(obs).argmax())

    def value(self, obs: np.ndarray) -> float:
        return float(self.q_values(obs).max())

    def epsilon(self, progress: float) -> float:
        return max(self.config.final_epsilon, 1 - progress / self.config.exploration_share)

    def collect_step(self, epsilon: float) -> None:
        action = int(self.rng.integers(self.num_actions)) if self.rng.random() < epsilon else self.act(self.obs)
        next_obs, reward, terminated, truncated, _ = self.env.step(action)
        self.replay.add(self.obs, action, float(reward), next_obs, terminated, truncated)
        self.obs = np.array(self.env.reset()[0] if terminated or truncated else next_obs, dtype=np.float32)

    @torch.no_grad()
    def td_target(self, batch: Batch) -> torch.Tensor:
        best = self.online(batch.next_obs).argmax(dim=1, keepdim=True)
        return batch.reward + batch.discount * self.target(batch.next_obs).gather(1, best).squeeze(1)

    def gradient_step(self, batch: Batch) -> None:
        q = self.online(batch.obs).gather(1, batch.action.unsqueeze(1)).squeeze(1)
        loss = nn.functional.smooth_l1_loss(q, self.td_target(batch))
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.online.parameters(), self.config.max_grad_norm)
        self.optimiser.step()

    @torch.no_grad()
    def move_target(self) -> None:
        for target, online in zip(self.target.parameters(), self.online.parameters(), strict=True):
            target.lerp_(online, self.config.tau)

    def learn(self, steps: int) -> None:
        for step in range(steps):
            self.collect_step(self.epsilon(step / steps))
            if len(self.replay) >= self.config.warmup and step % self.config.update_every == 0:
                self.gradient_step(self.replay.sample(self.config.batch_size))
                self.move_target()


def train_dqn(
    make_env: Callable[[], gym.Env], *, steps: int, gamma: float, seed: int, config: Config | None = None
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    env = make_env()
    agent = Agent(env, gamma, seed, config or Config())
    agent.learn(steps)
    env.close()
    return agent.act, agent.value
