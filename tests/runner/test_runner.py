import types
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import Scripted, close, zeros

import rlbook as rl
from rlbook.envs import Counter

UNEVEN = [lambda: Counter(2), lambda: Counter(3, truncate=True)]


def test_rows_on_the_counter_and_the_place_between_calls():
    runner = rl.Runner(rl.make("rlbook/Counter-v0"), seed=0)
    one, episodes, two = runner.collect(zeros, 3), runner.episodes, runner.collect(zeros, 2)
    close(torch.cat([one.obs, two.obs]), (10, 11, 20, 21, 30))
    close(torch.cat([one.next_obs, two.next_obs]), (11, 12, 21, 22, 31))
    assert torch.cat([one.first, two.first]).flatten().tolist() == [True, False, True, False, True]
    assert (episodes, runner.episodes, runner.steps) == ([(2, 0, 2, 2, {})], [(4, 0, 2, 2, {})], 5)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_every_autoreset_mode_gives_the_same_rows(vector, mode):
    with closing(vector(UNEVEN, autoreset_mode=mode)) as env:
        batch = rl.Runner(env, seed=0).collect(zeros, 7)
    close(batch.obs.transpose(0, 1), [(10, 11, 20, 21, 30, 31, 40), (10, 11, 12, 20, 21, 22, 30)])
    close(batch.next_obs, batch.obs + 1)
    assert batch.terminated.nonzero().tolist() == [[1, 0], [3, 0], [5, 0]]
    assert batch.truncated.nonzero().tolist() == [[2, 1], [5, 1]]


def test_backends_agree():
    batches = []
    for backend in ("sync", "async"):
        with closing(rl.make("CartPole-v1", 2, backend=backend)) as env:
            batches.append(rl.Runner(env, seed=3).collect(rl.RandomAgent(env, seed=0).act, 60))
    assert batches[0].last.any() and torch.equal(batches[0].next_obs, batches[1].next_obs)


def test_vector_wrappers_are_applied():
    env = gym.wrappers.vector.ClipReward(rl.make(Counter, 2), max_reward=0.5)
    batch = rl.Runner(env, seed=0).collect(zeros, 5)
    assert (batch.reward == 0.5).all() and torch.equal(batch.next_obs, batch.obs + 1)


class Reusing(Counter):
    def _observe(self):
        self.array = getattr(self, "array", np.zeros(1, np.float32))
        self.array[:] = super()._observe()
        return self.array


@pytest.mark.parametrize("backend", ["sync", "async"])
def test_an_env_that_reuses_its_array(backend):
    with closing(rl.make(Reusing, backend=backend)) as env:
        batch = rl.Runner(env, seed=0).collect(zeros, 3)
    close(torch.cat([batch.obs, batch.next_obs]), (10, 11, 20, 11, 12, 21))


def test_a_policy_that_works_in_place_cannot_alter_rows():
    action = torch.zeros(1, dtype=torch.long)

    def act(obs, memory, *, explore):
        obs.zero_()
        return action.fill_(1 - action[0]), None, {"note": action}

    batch = rl.Runner(Counter(), seed=0).collect(act, 3)
    close(torch.cat([batch.obs[..., 0], batch.action, batch.extras["note"]]), (10, 11, 20, 1, 0, 1, 1, 0, 1))


def halving(obs, memory, *, explore):
    memory = (0 if memory is None else memory / 2) + (obs % 10 == 0).float()
    return zeros(obs, None, explore=explore)[0], memory, {"after": memory}


def test_memory_is_carried_across_calls():
    runner = rl.Runner(Counter(8), seed=0)
    close(torch.cat([runner.collect(halving, 2).extras["after"] for _ in range(2)]), (1, 0.5, 0.25, 0.125))


def test_memory_is_cleared_per_copy():
    batch = rl.Runner(SyncVectorEnv(UNEVEN), seed=0).collect(halving, 4)
    close(batch.memory.transpose(0, 1), [(0, 1, 0, 1), (0, 1, 0.5, 0)])


def test_neighbouring_seeds_share_no_env_seed():
    seeds = []
    for seed in (0, 1):
        env = rl.make(Scripted, 2)
        rl.Runner(env, seed=np.int64(seed)).collect(zeros, 1)
        seeds += [copy.seeds[0] for copy in env.envs]
    assert len(set(seeds)) == 4


def test_two_runners_on_one_env_store_no_false_row():
    env = rl.make(Counter, length=8)
    one, two = rl.Runner(env, seed=0), rl.Runner(env, seed=1)
    for runner, horizon in ((one, 2), (two, 5), (one, 2)):
        batch = runner.collect(zeros, horizon)
        assert torch.equal(batch.next_obs, batch.obs + 1) and batch.first[0].all()


def test_whole_episodes_are_laid_end_to_end():
    runner = rl.Runner(SyncVectorEnv([lambda: Counter(2), lambda: Counter(7)]), seed=0)
    batch = runner.collect_episodes(zeros, 3)
    close(batch.obs, (10, 11, 20, 21, 10, 11, 12, 13, 14, 15, 16))
    assert batch.shape == (11, 1) and batch.last.flatten().nonzero().flatten().tolist() == [1, 3, 10]
    assert [episode.length for episode in runner.episodes] == [2, 2, 7] and runner.steps == 14


def broken(**methods):
    return type("Broken", (Counter,), methods)()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (broken(step=lambda self, a: (self._observe(), 0.0, False, {})), "Broken.step must return five"),
        (broken(reset=lambda self, seed: self._observe()), r"Broken.reset must return \(obs, info\)"),
        (broken(reset=lambda self: (self._observe(), {})), "Broken.*seed=None"),
        (gym.wrappers.TimeLimit(broken(step=lambda self, a: (0, 0, 0, {})), 5), "Broken.step must return five"),
        (gym.wrappers.TransformObservation(Counter(), lambda x: 3, gym.spaces.Discrete(3)), "3, which Discrete"),
        (gym.wrappers.TransformObservation(Counter(), lambda x: x / 3, gym.spaces.Box(0, 9, (1,), int)), "cannot hold"),
        (broken(_observe=lambda self: np.zeros(3)), r"Broken returned.*shape \(3,\).*shape \(1,\)"),
        (broken(step=lambda self, a: (self._observe(), [1, 2], False, False, {})), "one float and two bools"),
    ],
)
def test_a_broken_env_is_named(env, message):
    with pytest.raises(ValueError, match=message):
        rl.Runner(env).collect(zeros, 2)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda obs, memory, explore: torch.zeros(1), r"\(action, memory\)"),
        (lambda obs, memory, explore: (torch.zeros(2, dtype=torch.long), None), "one per copy"),
        (lambda obs, memory, explore: (torch.tensor([2]), None), "from 0 to 1"),
        (lambda obs, memory, explore: (torch.tensor([0.5]), None), "integer"),
    ],
)
def test_a_broken_policy_is_told_why(act, message):
    with pytest.raises(ValueError, match=message):
        rl.Runner(Counter()).collect(act, 1)


def test_copies_must_be_separate_objects():
    env = Counter()
    with pytest.raises(ValueError, match="same object"):
        rl.Runner(rl.make(lambda: env, 2))


@pytest.mark.filterwarnings("ignore:.*ERROR")  # gymnasium reports a worker's error as warnings too
def test_a_broken_env_in_a_worker_is_named():
    env = rl.make(lambda: broken(step=lambda self, a: (0.0, 0.0, False, False, {})), backend="async")
    with pytest.raises(ValueError, match=r"Broken returned.*shape \(\)"):
        rl.Runner(env).collect(zeros, 2)
    env.close(terminate=True)


@pytest.mark.parametrize("holder", [dict, lambda **x: {"inner": types.SimpleNamespace(**x)}])
def test_a_reset_by_hand_is_noticed_wherever_the_state_is_kept(holder):
    class Hidden(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 99, ()), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.state = holder(time=torch.zeros(()))
            return 0.0, {}

        def step(self, action):
            time = self.state["time"] if holder is dict else self.state["inner"].time
            return time.add_(1).item(), 0.0, False, False, {}

    runner = rl.Runner(Hidden(), seed=0)
    runner.collect(zeros, 3)
    runner.env.action_space.sample()
    close(runner.collect(zeros, 1).obs, 3)
    runner.env.reset()
    batch = runner.collect(zeros, 3)
    close(batch.next_obs, batch.obs + 1)


def test_a_reward_beyond_float32_is_not_stored_as_infinity():
    env = gym.wrappers.TransformReward(Counter(), lambda _: 1e39)
    with pytest.raises(FloatingPointError, match=r"reward 1e\+39 in copy 0"):
        rl.Runner(env, seed=0).collect(rl.RandomAgent(env, seed=0).act, 1)
