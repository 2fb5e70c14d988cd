"""REINFORCE with a baseline, in one file. It needs only PyTorch, NumPy and gymnasium."""

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical


def mlp(inputs, outputs, last_gain=1.0, width=64):
    last = nn.Linear(width, outputs)
    with torch.no_grad():
        last.weight *= last_gain
        last.bias.zero_()
    return nn.Sequential(
        nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), last
    )


def as_tensor(x):
    return torch.as_tensor(np.asarray(x), dtype=torch.float32)


def rewards_to_go(rewards, gamma):
    """G_t = r_t + γ G_{t+1}, for one episode."""
    returns = []
    total = 0.0
    for reward in reversed(rewards):
        total = reward + gamma * total
        returns.append(total)
    return returns[::-1]


@torch.no_grad()
def play_episode(env, policy, rng):
    """The observations, actions and rewards of one episode, with actions drawn from the policy."""
    observations, actions, rewards = [], [], []
    obs, _ = env.reset()
    while True:
        # Adding Gumbel noise to the logits and taking the largest draws from their softmax.
        logits = policy(as_tensor(obs)).numpy()
        action = int(np.argmax(logits + rng.gumbel(size=len(logits))))
        observations.append(np.array(obs))  # a copy, since an env may reuse its array
        actions.append(action)

        obs, reward, terminated, truncated, _ = env.step(action)
        rewards.append(float(reward))
        if terminated or truncated:
            return observations, actions, rewards


def collect(env, policy, rng, gamma, at_least):
    """Whole episodes, as rows of observation, action and return."""
    observations, actions, returns = [], [], []
    while len(actions) < at_least:
        seen, taken, rewards = play_episode(env, policy, rng)
        observations += seen
        actions += taken
        returns += rewards_to_go(rewards, gamma)  # episode by episode, so no return runs on
    return as_tensor(observations), torch.tensor(actions), as_tensor(returns)


def descend(optimizer, loss, lr):
    optimizer.param_groups[0]["lr"] = lr
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train_reinforce(make_env, *, steps, gamma, seed, batch_size=400, lr=5e-3, baseline_steps=5):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    env = make_env()
    env.reset(seed=seed)  # later resets go on from this seed

    size = env.observation_space.shape[0]
    policy = mlp(size, env.action_space.n, last_gain=0.01)  # so that it starts nearly uniform
    baseline = mlp(size, 1)
    policy_optimizer = torch.optim.Adam(policy.parameters())
    baseline_optimizer = torch.optim.Adam(baseline.parameters())

    # Returns grow with 1 / (1 − γ), and a network learns numbers near 1 soonest.
    scale = 1 / np.sqrt(1 - min(gamma, 0.999))

    def values(obs):
        return scale * baseline(obs).squeeze(-1)  # [N], never [N, 1]

    taken = 0
    while taken < steps:
        rate = lr * (1 - taken / steps)  # it falls to 0, so that the policy settles
        obs, action, returns = collect(env, policy, rng, gamma, batch_size)
        taken += len(action)

        with torch.no_grad():  # the policy's loss must not pull at the baseline
            advantage = returns - values(obs)
            advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        log_prob = Categorical(logits=policy(obs)).log_prob(action)
        descend(policy_optimizer, -(advantage * log_prob).mean(), rate)

        # The policy gets one step, since the batch is then no longer its own. The baseline may have more.
        for _ in range(baseline_steps):
            descend(baseline_optimizer, (values(obs) - returns).square().mean(), rate)
    env.close()

    @torch.no_grad()
    def act(obs):
        return int(policy(as_tensor(obs)).argmax())

    @torch.no_grad()
    def value(obs):
        return float(values(as_tensor(obs)))

    return act, value
