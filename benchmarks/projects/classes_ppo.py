"""Object-oriented PPO: a shared trunk, normalised observations, scaled rewards and a clipped value loss."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical


class Config(NamedTuple):
    num_envs: int = 4
    horizon: int = 128
    epochs: int = 8
    minibatch_size: int = 128
    lr: float = 1e-3
    gae_lambda: float = 0.95
    policy_clip: float = 0.2
    value_clip: float = 0.2
    value_weight: float = 0.5
    entropy_weight: float = 0.01
    max_grad_norm: float = 0.5


class Step(NamedTuple):
    """One step of every env, or many of them stacked over time. Observations are normalised, and rewards are raw."""

    obs: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor
    next_obs: torch.Tensor
    terminated: torch.Tensor
    last: torch.Tensor


class Batch(NamedTuple):
    obs: torch.Tensor
    action: torch.Tensor
    old_log_prob: torch.Tensor
    old_value: torch.Tensor
    advantage: torch.Tensor
    target: torch.Tensor

    def minibatches(self, size: int) -> Iterator["Batch"]:
        for rows in torch.randperm(len(self.obs)).split(size):
            yield Batch(*(column[rows] for column in self))


class RunningMoments:
    """The mean and variance of all rows so far, from a faint prior of 0 and 1."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.mean = np.zeros(shape)
        self.var = np.ones(shape)
        self.count = 1.0

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.var + 1e-8)

    def update(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        share = len(rows) / self.count
        delta = rows.mean(axis=0) - self.mean
        self.mean = self.mean + share * delta
        self.var = (1 - share) * self.var + share * rows.var(axis=0) + share * (1 - share) * delta**2


class RewardScaler:
    """Tracks the spread of the running discounted return, which is the critic's unit."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.returns = np.zeros(num_envs)
        self.moments = RunningMoments(())

    @property
    def scale(self) -> float:
        return float(self.moments.std)

    def update(self, reward: np.ndarray, last: np.ndarray) -> None:
        self.returns = self.gamma * self.returns + reward
        self.moments.update(self.returns)
        self.returns[last] = 0.0


class EnvList:
    """Steps envs side by side. `obs` holds where each one stands, after any reset."""

    def __init__(self, make_env: Callable[[], gym.Env], count: int, seed: int) -> None:
        self.envs = [make_env() for _ in range(count)]
        self.obs = np.array([env.reset(seed=seed * count + i)[0] for i, env in enumerate(self.envs)], dtype=np.float64)
        self.num_actions = int(self.envs[0].action_space.n)

    def step(self, actions: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Returns the true successors, the rewards, and the flags terminated and last."""
        count = len(self.envs)
        successor, reward = np.zeros_like(self.obs), np.zeros(count)
        terminated, last = np.zeros(count, dtype=bool), np.zeros(count, dtype=bool)
        for i, env in enumerate(self.envs):
            successor[i], reward[i], terminated[i], truncated, _ = env.step(actions[i])
            last[i] = terminated[i] or truncated
            self.obs[i] = env.reset()[0] if last[i] else successor[i]
        return successor, reward, terminated, last

    def close(self) -> None:
        for env in self.envs:
            env.close()


class RolloutBuffer:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add(self, step: Step) -> None:
        self.steps.append(step)

    def drain(self) -> Step:
        """Empties the buffer, and returns its fields with the leading axes [time, env]."""
        stacked = Step(*(torch.stack(column) for column in zip(*self.steps, strict=True)))
        self.steps.clear()
        return stacked


class ActorCritic(nn.Module):
    def __init__(self, obs_size: int, num_actions: int, hidden: int = 64) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            self.linear(obs_size, hidden, 2**0.5), nn.Tanh(), self.linear(hidden, hidden, 2**0.5), nn.Tanh()
        )
        self.policy_head = self.linear(hidden, num_actions, 0.01)
        self.value_head = self.linear(hidden, 1, 1.0)

    @staticmethod
    def linear(inputs: int, outputs: int, gain: float) -> nn.Linear:
        layer = nn.Linear(inputs, outputs)
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
        return layer

    def forward(self, obs: torch.Tensor) -> tuple[Categorical, torch.Tensor]:
        features = self.trunk(obs)
        return Categorical(logits=self.policy_head(features)), self.value_head(features).squeeze(-1)


class Agent:
    def __init__(self, envs: EnvList, gamma: float, config: Config) -> None:
        self.envs = envs
        self.gamma = gamma
        self.config = config
        obs_size = envs.obs.shape[1]
        self.net = ActorCritic(obs_size, envs.num_actions)
        self.optimiser = torch.optim.Adam(self.net.parameters(), lr=config.lr, eps=1e-5)
        self.obs_moments = RunningMoments((obs_size,))
        self.reward_scaler = RewardScaler(config.num_envs, gamma)
        self.buffer = RolloutBuffer()

    def normalise(self, obs: np.ndarray) -> torch.Tensor:
        scaled = (np.asarray(obs) - self.obs_moments.mean) / self.obs_moments.std
        return torch.tensor(np.clip(scaled, -10.0, 10.0), dtype=torch.float32)

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> int:
        policy, _ = self.net(self.normalise(obs))
        return int(policy.logits.argmax())

    @torch.no_grad()
    def value(self, obs: np.ndarray) -> float:
        _, value = self.net(self.normalise(obs))
        return value.item() * self.reward_scaler.scale

    @torch.no_grad()
    def collect_step(self) -> None:
        self.obs_moments.update(self.envs.obs)
        obs = self.normalise(self.envs.obs)
        policy, _ = self.net(obs)
        action = policy.sample()
        successor, reward, terminated, last = self.envs.step(action.tolist())
        self.reward_scaler.update(reward, last)
        reward, terminated, last = (torch.tensor(x, dtype=torch.float32) for x in (reward, terminated, last))
        self.buffer.add(Step(obs, action, reward, self.normalise(successor), terminated, last))

    def gae(self, delta: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
        advantage, running = torch.zeros_like(delta), torch.zeros_like(delta[0])
        for t in reversed(range(len(delta))):
            running = delta[t] + self.gamma * self.config.gae_lambda * (1 - last[t]) * running
            advantage[t] = running
        return advantage

    @torch.no_grad()
    def prepare(self, rollout: Step) -> Batch:
        policy, value = self.net(rollout.obs)
        _, next_value = self.net(rollout.next_obs)
        reward = rollout.reward / self.reward_scaler.scale  # One scale for the whole batch, which `value` undoes.
        delta = reward + self.gamma * (1 - rollout.terminated) * next_value - value
        advantage = self.gae(delta, rollout.last)
        target = advantage + value
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        columns = (rollout.obs, rollout.action, policy.log_prob(rollout.action), value, advantage, target)
        return Batch(*(column.flatten(0, 1) for column in columns))

    def policy_loss(self, policy: Categorical, batch: Batch) -> torch.Tensor:
        ratio = (policy.log_prob(batch.action) - batch.old_log_prob).exp()
        clipped = ratio.clamp(1 - self.config.policy_clip, 1 + self.config.policy_clip)
        return -torch.min(ratio * batch.advantage, clipped * batch.advantage).mean()

    def value_loss(self, value: torch.Tensor, batch: Batch) -> torch.Tensor:
        clipped = batch.old_value + (value - batch.old_value).clamp(-self.config.value_clip, self.config.value_clip)
        return torch.max((value - batch.target).square(), (clipped - batch.target).square()).mean()

    def gradient_step(self, batch: Batch) -> None:
        policy, value = self.net(batch.obs)
        loss = (
            self.policy_loss(policy, batch)
            + self.config.value_weight * self.value_loss(value, batch)
            - self.config.entropy_weight * policy.entropy().mean()
        )
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.net.parameters(), self.config.max_grad_norm)
        self.optimiser.step()

    def update(self) -> None:
        batch = self.prepare(self.buffer.drain())
        for _ in range(self.config.epochs):
            for minibatch in batch.minibatches(self.config.minibatch_size):
                self.gradient_step(minibatch)

    def learn(self, steps: int) -> None:
        for _ in range(0, steps, self.config.horizon * self.config.num_envs):
            for _ in range(self.config.horizon):
                self.collect_step()
            self.update()


def train_ppo(
    make_env: Callable[[], gym.Env], *, steps: int, gamma: float, seed: int, config: Config | None = None
) -> tuple[Callable[[np.ndarray], int], Callable[[np.ndarray], float]]:
    config = config or Config()
    torch.manual_seed(seed)
    envs = EnvList(make_env, config.num_envs, seed)
    agent = Agent(envs, gamma, config)
    agent.learn(steps)
    envs.close()
    return agent.act, agent.value
