"""Double DQN with n-step returns, in one file. It needs only PyTorch, NumPy and gymnasium."""

import copy
from collections import deque

import numpy as np
import torch
from torch import nn


def q_network(inputs, outputs, width=128):
    """LayerNorm keeps Q from running away in states that the replay seldom shows."""
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.LayerNorm(width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.LayerNorm(width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )


def as_tensor(obs):
    return torch.as_tensor(obs, dtype=torch.float32)


class Replay:
    """The latest rows, each of observation, action, return, later observation and discount."""

    def __init__(self, capacity, size):
        shapes = [(size,), (), (), (size,), ()]
        self.columns = [np.zeros((capacity, *shape), np.float32) for shape in shapes]
        self.capacity = capacity
        self.added = 0

    def add(self, *row):
        for column, entry in zip(self.columns, row, strict=True):
            column[self.added % self.capacity] = entry
        self.added += 1

    def sample(self, count, rng):
        rows = rng.integers(min(self.added, self.capacity), size=count)
        return [torch.from_numpy(column[rows]) for column in self.columns]


def store_oldest(window, replay, next_obs, terminated, gamma):
    """Turn the oldest step of the window into a row, with the rewards of all the steps in it."""
    total = sum(gamma**k * reward for k, (_, _, reward) in enumerate(window))
    discount = 0.0 if terminated else gamma ** len(window)  # a time limit still bootstraps
    obs, action, _ = window.popleft()
    replay.add(obs, action, total, next_obs, discount)


def td_loss(q, target_q, batch):
    obs, action, total, next_obs, discount = batch
    with torch.no_grad():
        best = q(next_obs).argmax(-1, keepdim=True)  # one network chooses, and the other values
        target = total + discount * target_q(next_obs).gather(-1, best).squeeze(-1)
    taken = q(obs).gather(-1, action.long().unsqueeze(-1)).squeeze(-1)  # [B], as the target is
    return nn.functional.smooth_l1_loss(taken, target)


def train_dqn(
    make_env,
    *,
    steps,
    gamma,
    seed,
    n_step=5,
    lr=1e-3,
    batch_size=128,
    period=4,
    tau=0.005,
    warmup=500,
):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    env = make_env()
    obs, _ = env.reset(seed=seed)

    size = env.observation_space.shape[0]
    q = q_network(size, env.action_space.n)
    target_q = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), fused=True)
    replay = Replay(min(steps, 50_000), size)
    window = deque()  # the steps that are still waiting for their later rewards

    @torch.no_grad()
    def act(obs):
        return int(q(as_tensor(obs)).argmax())

    @torch.no_grad()
    def value(obs):
        return float(q(as_tensor(obs)).max())

    for step in range(steps):
        # Random actions blur n-step returns, so ε falls early.
        epsilon = np.interp(step, [warmup, warmup + steps / 10], [1.0, 0.03])
        action = int(rng.integers(env.action_space.n)) if rng.random() < epsilon else act(obs)
        obs = np.array(obs)  # a copy, since an env may reuse its array
        next_obs, reward, terminated, truncated, _ = env.step(action)

        window.append((obs, action, float(reward)))
        if len(window) == n_step:
            store_oldest(window, replay, next_obs, terminated, gamma)
        obs = next_obs
        if terminated or truncated:
            while window:  # no return may run on into the next episode
                store_oldest(window, replay, next_obs, terminated, gamma)
            obs, _ = env.reset()

        if step >= warmup and step % period == 0:
            optimizer.param_groups[0]["lr"] = lr * (1 - step / steps)  # so that the policy settles
            optimizer.zero_grad()
            td_loss(q, target_q, replay.sample(batch_size, rng)).backward()
            optimizer.step()
            with torch.no_grad():
                for old, new in zip(target_q.parameters(), q.parameters(), strict=True):
                    old.lerp_(new, tau)
    env.close()
    return act, value
