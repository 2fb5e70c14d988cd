"""Recurrent models: memory runs on across rollouts, stops at episode ends, and is what lets them learn."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import Scripted, close, column, small

import rlbook as rl
from rlbook.batch import minibatches
from rlbook.nets.memory import build_memory

KINDS = [("gru", (3,)), ("lstm", (3,)), ("convlstm", (2, 3, 4))]


class Halving(rl.nets.Memory):
    size = 1

    def cell(self, x, memory):
        return memory / 2 + x, memory / 2 + x


def test_by_hand():
    x, first = column(1.0, 0, 0, 0, 0)[..., None], column(True, False, False, False, True)
    close(Halving((1,), 1)(x, None, first)[1], (1, 0.5, 0.25, 0.125, 0))
    close(Halving((1,), 1)(x[2:4], torch.tensor([[[0.5]], [[99.0]]]), first[2:4])[1], (0.25, 0.125))


@pytest.mark.parametrize(("name", "shape"), KINDS)
def test_a_sequence_equals_its_steps_one_copy_at_a_time(name, shape):
    rng, net = torch.Generator().manual_seed(0), build_memory(name, shape, 2)
    x, first = torch.randn(7, 3, *shape, generator=rng), torch.rand(7, 3, generator=rng) < 0.3
    start = torch.randn(1, 3, net.size, generator=rng)
    output, _ = net(x, start, first)
    assert output.shape == (7, 3, *net.outputs)
    for copy in range(3):
        memory = start[0, copy]
        for t in range(7):
            wanted, memory = net(x[t, copy], None if first[t, copy] else memory)
            close(output[t, copy], wanted.detach())


def test_runs_keep_their_order_and_cover_each_row_once():
    x = torch.arange(24).view(2, 12).T  # a copy counts up in time
    parts = list(minibatches([x, {"twice": (2 * x,)}, None], 16, torch.Generator().manual_seed(0), run=4))
    assert [list(part[0].shape) for part in parts] == [[4, 4], [4, 2]]
    assert all((a.diff(dim=0) == 1).all() and (b["twice"][0] == 2 * a).all() and c is None for a, b, c in parts)
    assert sorted(torch.cat([part[0].flatten() for part in parts]).tolist()) == list(range(24))
    with pytest.raises(ValueError, match="runs of 5"):
        minibatches([x], 16, torch.Generator(), run=5)


@pytest.mark.parametrize("kind", [rl.PPO, rl.A2C])
def test_the_bootstrap_remembers_the_episode_also_at_a_time_limit(kind):
    env, calls = rl.make(rl.envs.Counter, length=8, max_episode_steps=3), []

    def advantage(reward, value, next_value, *rest):
        calls.append(next_value)
        return rl.estimators.gae(reward, value, next_value, *rest)

    agent = kind(env, **small(kind, horizon=4, memory="gru", normalize_obs=False, advantage=advantage))
    batch = rl.Runner(env, seed=0).collect(agent.act, 4)
    episode = torch.cat([batch.obs[:3], batch.next_obs[2:3]])
    wanted = agent.model.value(episode, None, torch.zeros(4, 1, dtype=torch.bool)).detach()
    agent.update(batch)
    close(calls[0][:3], wanted[1:])


class Cue(gym.Env):
    """Shows −1 or 1, then nothing for two steps. The last action must name the cue."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0]), float(self.time == 3 and action == self.cue), self.time == 3, False, {}


@pytest.mark.parametrize("memory", [None, "gru", "lstm"])
@pytest.mark.parametrize(("kind", "options"), [(rl.PPO, {"epochs": 4}), (rl.A2C, {})])
def test_only_an_agent_with_a_memory_names_the_cue(kind, options, memory):
    env = rl.make(Cue, 16)
    agent = kind(env, seed=0, horizon=4, hidden=(16,), memory=memory, memory_size=memory and 16, lr=0.01, **options)
    rl.train(agent, env, 5000, progress=False)
    close(rl.evaluate(agent, env, 400, seed=0).mean, 1 if memory else 0.5, 0 if memory else 0.1)
    for cue in (0, 1) if memory else ():
        agent.reset()
        assert [agent.predict([x]) for x in (2.0 * cue - 1, 0.0, 0.0)][-1] == cue


def test_the_last_action_and_reward_start_at_zero_and_are_not_cleared_afterwards():
    env = rl.envs.LastActionReward(Scripted(action=Discrete(3, start=-1), length=2))
    batch = rl.Runner(env, seed=0).collect(lambda obs, memory, explore: (torch.tensor([2]), None), 3)
    close(batch.obs["last_action"], [[0, 0, 0], [0, 0, 1], [0, 0, 0]])
    close(batch.obs["last_reward"], (0, 1, 0))
    close(batch.next_obs["last_action"], [[0, 0, 1]] * 3)
    with pytest.raises(ValueError, match="only once"):
        rl.envs.LastActionReward(env)
