"""SAC with a tuned temperature, in one file. It needs only PyTorch, NumPy and gymnasium."""

import copy
import math

import numpy as np
import torch
from torch import nn


def mlp(inputs, outputs, width=64):
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )


class Actor(nn.Module):
    """A Gaussian, squashed into [−1, 1]. Only the env ever sees other units."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.net = mlp(inputs, 2 * outputs)

    def forward(self, obs):
        """An action that a gradient can pass through, and its log-probability."""
        mean, log_std = self.net(obs).chunk(2, -1)
        log_std = log_std.clamp(-5, 2)
        noise = torch.randn_like(mean)
        u = mean + log_std.exp() * noise
        gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        # This is ln(1 − tanh² u), in a form that stays finite where the tanh rounds to 1.
        squash = 2 * (math.log(2) - u - nn.functional.softplus(-2 * u))
        return u.tanh(), (gaussian - squash).sum(-1)

    def greedy(self, obs):
        mean, _ = self.net(obs).chunk(2, -1)
        return mean.tanh()


class Critics(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.nets = nn.ModuleList([mlp(inputs, 1), mlp(inputs, 1)])

    def forward(self, obs, action):
        """Both estimates of Q, [2, B]."""
        x = torch.cat([obs, action], -1)
        return torch.stack([net(x).squeeze(-1) for net in self.nets])


def as_tensor(x):
    return torch.as_tensor(x, dtype=torch.float32)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])  # and no other network's
    optimizer.step()


def train_sac(make_env, *, steps, gamma, seed, lr=2e-3, batch_size=128, tau=0.02, warmup=300):
    torch.manual_seed(seed)
    env = make_env()
    obs, _ = env.reset(seed=seed)
    low, high = env.action_space.low, env.action_space.high
    size = env.observation_space.shape[0]
    dimensions = len(low)

    actor = Actor(size, dimensions)
    critics = Critics(size + dimensions)
    targets = copy.deepcopy(critics)
    log_alpha = torch.tensor(math.log(0.2), requires_grad=True)
    actor_optimizer = torch.optim.Adam(actor.parameters(), lr, fused=True)
    critic_optimizer = torch.optim.Adam(critics.parameters(), lr, fused=True)
    alpha_optimizer = torch.optim.Adam([log_alpha], lr, fused=True)

    shapes = [(size,), (dimensions,), (), (size,), ()]
    replay = [np.zeros((steps, *shape), np.float32) for shape in shapes]

    def to_env(action):
        return low + (action.numpy() + 1) / 2 * (high - low)

    def update(obs, action, reward, next_obs, terminated):
        alpha = log_alpha.detach().exp()
        with torch.no_grad():
            next_action, next_log_prob = actor(next_obs)
            soft_value = targets(next_obs, next_action).amin(0) - alpha * next_log_prob
            target = reward + gamma * (1 - terminated) * soft_value  # a time limit bootstraps
        descend(critic_optimizer, (critics(obs, action) - target).square().mean())

        new_action, log_prob = actor(obs)
        descend(actor_optimizer, (alpha * log_prob - critics(obs, new_action).amin(0)).mean())
        # α rises while the entropy is below its target, which is minus the number of dimensions.
        descend(alpha_optimizer, -log_alpha * (log_prob.detach().mean() - dimensions))

        with torch.no_grad():
            for old, new in zip(targets.parameters(), critics.parameters(), strict=True):
                old.lerp_(new, tau)

    for step in range(steps):
        obs = np.array(obs)  # a copy, since an env may reuse its array
        with torch.no_grad():
            action = 2 * torch.rand(dimensions) - 1 if step < warmup else actor(as_tensor(obs))[0]
        next_obs, reward, terminated, truncated, _ = env.step(to_env(action))

        row = (obs, action.numpy(), reward, next_obs, terminated)
        for column, entry in zip(replay, row, strict=True):
            column[step] = entry
        obs = env.reset()[0] if terminated or truncated else next_obs

        if step >= warmup:
            rows = torch.randint(step + 1, (batch_size,))
            update(*(torch.from_numpy(column)[rows] for column in replay))
    env.close()

    @torch.no_grad()
    def act(obs):
        return to_env(actor.greedy(as_tensor(obs)))

    @torch.no_grad()
    def value(obs):
        obs = as_tensor(obs)
        return float(critics(obs, actor.greedy(obs)).min())

    return act, value
