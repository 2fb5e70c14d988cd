"""Relabelled samples against a naive oracle, the envs that are refused, and learning from a sparse reward."""

import copy
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import SyncVectorEnv
from helpers import close, recorded, same, small, snapshot

import rlbook as rl
from rlbook.envs.goals import Goals
from rlbook.envs.tasks.bit_flip import BitFlip

AGENTS = [rl.DQN, rl.QRDQN, rl.DiscreteSAC, rl.DDPG, rl.TD3, rl.SAC, rl.IQL]


class Walk(gym.Env):
    """It achieves 10 × episode + step, and wants −1. Episodes have 3 steps, and `falls` makes the third terminate."""

    observation_space = Dict(achieved_goal=Box(-1, 1e6, (1,)), desired_goal=Box(-1, 1e6, (1,)))

    def __init__(self, continuous=False, falls=False):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)
        self.falls, self.episode = falls, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def observe(self):
        return {"achieved_goal": np.float32([10 * self.episode + self.time]), "desired_goal": np.float32([-1])}

    def step(self, action):
        self.time += 1
        obs, info, is_last = self.observe(), {"effort": self.time / 8}, self.time == 3
        reward = self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
        return obs, reward, is_last and self.falls, is_last and not self.falls, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(achieved_goal[0] == desired_goal[0]) - info["effort"]  # for one step at a time, and no more


class EndingWalk(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool((achieved_goal == desired_goal).all())  # given many steps, it still gives one answer


def samples_of(env, steps=90, **options):
    """What the gradient steps of an agent get, with no normaliser in the way."""
    seen = []

    class Spy(rl.DQN):
        def gradient_step(self, sample):
            seen.append(sample)
            return {}

    agent = Spy(env, **small(rl.DQN, hindsight=4, normalize_obs=False, gamma=0.5, horizon=5, batch_size=500, **options))
    rl.train(agent, env, steps, progress=False)
    return seen


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize("falls", [False, True])
@pytest.mark.parametrize("task", [Walk, EndingWalk])
def test_each_sample_is_what_the_env_would_have_given_for_its_goal(task, falls, prioritized):
    samples = samples_of(rl.make(task, 3, falls=falls), prioritized=prioritized)
    for sample in samples:
        (place, goal), (reached, next_goal) = sample.obs.T, sample.next_obs.T
        is_new = goal != -1
        assert torch.equal(goal, next_goal) and torch.equal(reached, place + 1)
        assert ((goal // 10 == place // 10) & (goal >= reached))[is_new].all()
        close(sample.reward, (reached == goal).float() - reached % 10 / 8)
        ends = (reached == goal) & (task is EndingWalk) | (reached % 10 == 3) & falls
        close(sample.discount, 0.5 * ~ends)
    close(torch.cat([sample.obs[:, 1] != -1 for sample in samples]).float().mean(), 4 / 5, 0.02)


@pytest.mark.parametrize(
    "build",
    [
        lambda: EndingWalk(),
        lambda: rl.make(EndingWalk, 2, backend="async"),
        lambda: SyncVectorEnv([EndingWalk] * 2),
        lambda: SyncVectorEnv([EndingWalk] * 2, autoreset_mode="SameStep"),
    ],
    ids=["plain", "async", "next-step", "same-step"],
)
def test_every_kind_of_env_gives_its_rewards_and_infos(build):
    env = build()
    sample = samples_of(env, 40)[-1]
    env.close()
    reached, goal = sample.next_obs.T
    close(sample.reward, (reached == goal).float() - reached % 10 / 8)
    assert (reached == goal).any()


@pytest.mark.parametrize(("copies", "capacity"), [(1, 100), (3, 100), (3, 31), (4, 10)])
def test_future_is_uniform_over_the_rest_of_the_episode_that_is_stored(copies, capacity):
    env = rl.make("CartPole-v1", copies, max_episode_steps=11)
    replay, runner, act = rl.replay.Replay(capacity), rl.Runner(env, seed=0), rl.RandomAgent(env, seed=0).act
    for horizon in (7, 1, 9, 4):
        replay.add(runner.collect(act, horizon))
        if horizon == 9:
            runner.restart()
    slots = torch.arange(len(replay))
    episode, step = replay.place(slots)
    drawn = replay.future(slots.repeat(1500), torch.Generator().manual_seed(0)).view(1500, -1)
    for slot in slots:
        wanted = slots[(episode == episode[slot]) & (step >= step[slot])].tolist()
        counts = Counter(drawn[:, slot].tolist())
        assert sorted(counts) == wanted
        close(np.array(list(counts.values())) / 1500, [1 / len(wanted)] * len(wanted), 0.055)


def test_a_function_is_given_arrays_only_once_that_has_given_the_same():
    shapes = []

    class Counting(BitFlip):
        def compute_reward(self, achieved_goal, desired_goal, info):
            shapes.append(achieved_goal.shape)
            return super().compute_reward(achieved_goal, desired_goal, info)

    goals, bits = Goals(Counting(2)), np.array([[0, 1], [1, 1]])
    for _ in range(2):
        close(goals.reward(bits, np.ones((2, 2)), [{}, {}]), (-1, 0))
    assert shapes == [(2,), (2,), (2, 2), (2, 2)]


def task_for(kind, n=2):
    return rl.make(EndingWalk, n, continuous=kind.actions == "bounded")


@pytest.mark.parametrize("kind", AGENTS)
def test_a_loaded_agent_trains_on_as_its_copy_does(kind, tmp_path):
    agent = kind(task_for(kind), **small(kind, hindsight=4))
    assert agent.options.n_step == 1 and not agent.options.scale_reward
    rl.train(agent, task_for(kind), 64, progress=False)
    rl.save(agent, tmp_path / "agent", replay=True)
    agents = [copy.deepcopy(agent), rl.load(tmp_path / "agent"), rl.load(tmp_path / "agent", hindsight=0)]
    for each in agents:
        rl.train(each, task_for(kind), 32, progress=False)
    copied, loaded, without = map(snapshot, agents)
    assert same(copied, loaded) and not same(copied, without)


def test_a_run_with_hindsight_resumes(tmp_path):
    config = {"steps": 64, "env": {"id": "rlbook/BitFlip-v0"}, "agent": {"name": "DQN", "hindsight": 4, "warmup": 8}}
    rl.run(config | {"log": {"to": []}}, out=tmp_path)
    agent = rl.run(tmp_path, {"steps": 128}, resume=True)
    assert (agent.steps, len(agent.replay), agent.options.hindsight) == (128, 128, 4)


def test_the_normaliser_covers_goals_that_only_hindsight_sets():
    agent = rl.DQN(Walk(), **small(rl.DQN, hindsight=4))
    rl.train(agent, Walk(), 32, progress=False)
    goals = torch.tensor([[50.0], [100.0]])
    first, second = agent.encode({"achieved_goal": goals, "desired_goal": goals})[:, 1]
    assert first < second < 3


def test_recorded_episodes_are_relabelled_too_but_a_loaded_agent_needs_the_env(tmp_path):
    env = rl.make("rlbook/BitFlip-v0", bits=4)
    agents = [rl.IQL(env, **small(rl.IQL, hindsight=k, scale_reward=False, normalize_obs=False)) for k in (0, 4)]
    for agent in agents:
        rl.fit(agent, recorded(env, 4), 1, progress=False)
    assert not same(*map(snapshot, agents))
    rl.save(agents[1], tmp_path / "agent")
    with pytest.raises(ValueError, match="into=it"):
        rl.fit(rl.load(tmp_path / "agent"), recorded(env), 1, progress=False)
    with pytest.raises(ValueError, match="looks for 'effort'"):
        rl.fit(rl.DQN(Walk(), hindsight=4), recorded(Walk()), 1, progress=False)


def test_what_hindsight_cannot_do_is_refused():
    class Silent(gym.Env):
        observation_space, action_space = Walk.observation_space, Discrete(2)

    class Unlike(Walk):
        observation_space = Dict(achieved_goal=Box(0, 1, (2,)), desired_goal=Box(0, 1, (3,)))

    class Rounded(Walk):
        observation_space = Dict(achieved_goal=Box(0, 9, (2,)), desired_goal=Box(0, 9, (2,), int))

    for env, options, message in (
        (Rounded(), {}, "one kind and shape"),
        (rl.make("CartPole-v1"), {}, "needs a Dict observation"),
        (Silent(), {}, "Silent has none"),
        (Unlike(), {}, "one kind and shape"),
        (Walk(), {"n_step": 3}, "needs n_step=1"),
    ):
        with pytest.raises(ValueError, match=message):
            rl.DQN(env, hindsight=4, **options)


def test_a_wrapper_that_changes_the_reward_is_found_out_before_anything_is_stored():
    env = gym.wrappers.TransformReward(Walk(), lambda reward: 10 * reward)
    agent = rl.DQN(env, hindsight=4)
    with pytest.raises(ValueError, match=r"gave the reward -1.25, but Walk.compute_reward gives -0.125"):
        rl.train(agent, env, 2000, progress=False)
    assert len(agent.replay) == 0


def test_it_learns_what_plain_dqn_cannot():
    env = rl.make("rlbook/BitFlip-v0", 8, bits=10)
    successes = []
    for hindsight in (4, 0):
        agent = rl.DQN(env, seed=0, hindsight=hindsight, gamma=0.9, gradient_period=16)
        rl.train(agent, env, 12_000, progress=False)
        successes.append(rl.evaluate(agent, env, 50, seed=0).info["is_success"].mean())
    assert successes[0] > 0.8 and successes[1] < 0.3
