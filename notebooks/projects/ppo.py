"""PPO for discrete or continuous actions, in one file. It needs only PyTorch, NumPy and gymnasium."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical, Independent, Normal


def mlp(inputs, outputs, last_gain, width=64):
    layers = [nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


class Moments:
    """The mean and standard deviation of all the rows so far."""

    def __init__(self):
        self.count, self.mean, self.var, self.std = 0, 0.0, 1.0, 1.0

    def update(self, x):
        self.count += len(x)
        share = len(x) / self.count
        gap = x.mean(0) - self.mean
        within = (1 - share) * self.var + share * x.var(0, correction=0)
        self.mean = self.mean + share * gap
        self.var = within + share * (1 - share) * gap**2
        self.std = (self.var + 1e-8).sqrt()


class ActorCritic(nn.Module):
    def __init__(self, env):
        super().__init__()
        self.space = env.action_space
        self.is_discrete = isinstance(self.space, gym.spaces.Discrete)
        inputs = env.observation_space.shape[0]
        outputs = self.space.n if self.is_discrete else self.space.shape[0]
        self.actor = mlp(inputs, outputs, last_gain=0.01)  # so that no action starts ahead
        self.critic = mlp(inputs, 1, last_gain=1.0)
        self.log_std = nn.Parameter(-torch.ones(outputs))
        self.obs = Moments()
        self.returns = Moments()

    def scaled(self, obs):
        obs = torch.as_tensor(obs, dtype=torch.float32)
        return ((obs - self.obs.mean) / self.obs.std).clamp(-10, 10)

    def policy(self, obs):
        output = self.actor(self.scaled(obs))
        if self.is_discrete:
            return Categorical(logits=output, validate_args=False)
        gaussian = Normal(output, self.log_std.exp(), validate_args=False)
        return Independent(gaussian, 1, validate_args=False)  # which sums over the dimensions

    def value(self, obs):
        """In reward units. The network itself gives numbers near 1."""
        return self.returns.std * self.critic(self.scaled(obs)).squeeze(-1)

    def to_env(self, action):
        if self.is_discrete:
            return action.numpy()[()]
        low, high = self.space.low, self.space.high
        return low + (action.numpy().clip(-1, 1) + 1) / 2 * (high - low)


def collect(model, envs, obs, horizon):
    """Step each env `horizon` times. It returns columns [T, B, ...], and keeps `obs` up to date."""
    rows = []
    for _ in range(horizon):
        action = model.policy(obs).sample()
        results = [env.step(a)[:4] for env, a in zip(envs, model.to_env(action), strict=True)]
        next_obs, reward, terminated, truncated = map(np.array, zip(*results, strict=True))
        last = terminated | truncated
        rows.append((obs.copy(), action.numpy(), reward, next_obs, terminated, last))

        obs[:] = next_obs  # the row keeps the final observation, and only `obs` gets the reset's
        for index in np.flatnonzero(last):
            obs[index], _ = envs[index].reset()
    return [torch.as_tensor(np.array(column)).float() for column in zip(*rows, strict=True)]


def gae(reward, value, next_value, terminated, last, gamma, lam):
    advantage = reward + gamma * (1 - terminated) * next_value - value  # a time limit bootstraps
    for t in reversed(range(len(reward) - 1)):
        advantage[t] += gamma * lam * (1 - last[t]) * advantage[t + 1]  # but it stops the trace
    return advantage


def train_ppo(make_env, *, steps, gamma, seed, copies=16, horizon=64, clip=0.2):
    torch.manual_seed(seed)
    envs = [make_env() for _ in range(copies)]
    obs = np.array([env.reset(seed=copies * seed + i)[0] for i, env in enumerate(envs)])
    model = ActorCritic(envs[0])
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-5, foreach=True)
    lr, epochs, lam, beta = (3e-3, 4, 0.98, 0.01) if model.is_discrete else (1e-3, 10, 0.9, 0.0)

    for taken in range(0, steps, copies * horizon):
        optimizer.param_groups[0]["lr"] = lr * (1 - taken / steps)
        with torch.no_grad():  # all of this stays fixed through the epochs
            x, action, reward, next_x, terminated, last = collect(model, envs, obs, horizon)
            old_log_prob = model.policy(x).log_prob(action).flatten()
            value = model.value(x)
            advantage = gae(reward, value, model.value(next_x), terminated, last, gamma, lam)
            target = (advantage + value).flatten()
            advantage = ((advantage - advantage.mean()) / (advantage.std() + 1e-8)).flatten()
            x, action = x.flatten(0, 1), action.flatten(0, 1)
            model.returns.update(target)

        for _ in range(epochs):
            for rows in torch.randperm(len(x)).split(256):
                policy = model.policy(x[rows])
                ratio = (policy.log_prob(action[rows]) - old_log_prob[rows]).exp()
                clipped = ratio.clamp(1 - clip, 1 + clip)
                surrogate = torch.minimum(ratio * advantage[rows], clipped * advantage[rows])
                error = (model.value(x[rows]) - target[rows]) / model.returns.std
                loss = -surrogate + 0.25 * error.square() - beta * policy.entropy()

                optimizer.zero_grad()
                loss.mean().backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=True)
                optimizer.step()
        model.obs.update(x)  # only now: these statistics are a part of the policy that acted

    @torch.no_grad()
    def act(obs):
        return model.to_env(model.policy(obs).mode)

    @torch.no_grad()
    def value(obs):
        return float(model.value(obs))

    return act, value
