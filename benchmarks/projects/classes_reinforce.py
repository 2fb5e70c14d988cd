"""Object-oriented REINFORCE: batches of whole episodes, a learned baseline and standardised advantages."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical


def mlp(inputs: int, outputs: int, hidden: int = 64) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, outputs)
    )


def as_tensor(x: np.ndarray | list) -> torch.Tensor:
    return torch.tensor(np.asarray(x), dtype=torch.float32)


class EpisodeBuffer:
    """Whole episodes, laid end to end, with each step's discounted return."""

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
        self.obs: list[np.ndarray] = []
        self.actions: list[int] = []
        self.returns: list[float] = []
        self.open_rewards: list[float] = []

    def __len__(self) -> int:
        return len(self.actions)

    def add(self, obs: np.ndarray, action: int, reward: float) -> None:
        self.obs.append(obs)
        self.actions.append(action)
        self.open_rewards.append(reward)

    def end_episode(self) -> None:
        total, backward = 0.0, []
        for reward in reversed(self.open_rewards):
            total = reward + self.gamma * total
            backward.append(total)
        self.returns.extend(reversed(backward))
        self.open_rewards.clear()

    def tensors(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return as_tensor(self.obs), torch.tensor(self.actions), as_tensor(self.returns)


class Agent:
    def __init__(self, env: gym.Env, gamma: float, seed: int, lr: float, baseline_steps: int) -> None:
        self.env = env
        self.gamma = gamma
        self.baseline_steps = baseline_steps
        self.reset_seed: int | None = seed
        obs_size = env.observation_space.shape[0]
        self.policy = mlp(obs_size, int(env.action_space.n))
        self.baseline = mlp(obs_size, 1)
        self.policy_optimiser = torch.optim.Adam(self.policy.parameters(), lr=lr)
        self.baseline_optimiser = torch.optim.Adam(self.baseline.parameters(), lr=lr)

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> int:
        return int(self.policy(as_tensor(obs)).argmax())

    @torch.no_grad()
    def value(self, obs: np.ndarray) -> float:
        return self.baseline(as_tensor(obs)).item()

    @torch.no_grad()
    def sample(self, obs: np.ndarray) -> int:
        return int(Categorical(logits=self.policy(as_tensor(obs))).sample())

    def play_episode(self, buffer: EpisodeBuffer) -> None:
        obs, _ = self.env.reset(seed=self.reset_seed)
        self.reset_seed = None
        done = False
        while not done:
            state = np.array(obs, dtype=np.float32)  # A copy: the env may reuse its array.
            action = self.sample(state)
            obs, reward, terminated, truncated, _ = self.env.step(action)
            buffer.add(state, action, float(reward))
            done = terminated or truncated
        buffer.end_episode()

    def collect(self, min_steps: int) -> EpisodeBuffer:
        buffer = EpisodeBuffer(self.gamma)
        while len(buffer) < min_steps:
            self.play_episode(buffer)
        return buffer

    @torch.no_grad()
    def advantages(self, obs: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
        raw = returns - self.baseline(obs).squeeze(-1)
        return (raw - raw.mean()) / (raw.std(correction=0) + 1e-8)

    def update_policy(self, obs: torch.Tensor, actions: torch.Tensor, advantages: torch.Tensor) -> None:
        loss = -(advantages * Categorical(logits=self.policy(obs)).log_prob(actions)).mean()
        self.policy_optimiser.zero_grad()
        loss.backward()
        self.policy_optimiser.step()

    def update_baseline(self, obs: torch.Tensor, returns: torch.Tensor) -> None:
        for _ in range(self.baseline_steps):
            loss = (self.baseline(obs).squeeze(-1) - returns).square().mean()
            self.baseline_optimiser.zero_grad()
            loss.backward()
            self.baseline_optimiser.step()

    def learn(self, steps: int, batch_steps: int) -> None:
        taken = 0
        while taken < steps:
            buffer = self.collect(batch_steps)
            taken += len(buffer)
            obs, actions, returns = buffer.tensors()
            self.update_policy(obs, actions, self.advantages(obs, returns))
            self.update_baseline(obs, returns)


def train_reinforce(
    make_env: Callable[[], gym.Env],
    *,
    steps: int,
    gamma: float,
    seed: int,
    batch_steps: int = 500,
    lr: float = 3e-3,
    baseline_steps: int = 10,
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    torch.manual_seed(seed)
    env = make_env()
    agent = Agent(env, gamma, seed, lr, baseline_steps)
    agent.learn(steps, batch_steps)
    env.close()
    return agent.act, agent.value
