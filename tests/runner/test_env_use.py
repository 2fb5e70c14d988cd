"""Long episodes, envs that others use too, and what async workers must survive."""

import collections
import copy
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import closing

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import Scripted, Spy, close, same, zeros

import rlbook as rl
from rlbook.envs import Counter
from rlbook.runner import cap
from rlbook.trees import flatten


class Year(gym.Env):
    """It pays 1 a step, and keeps its own time limit if it is given one."""

    def __init__(self, limit=math.inf):
        self.observation_space, self.action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)
        self.limit = limit

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, False, self.time >= self.limit, {}


@pytest.fixture
def low_cap(monkeypatch):
    monkeypatch.setattr(cap, "EPISODE_CAP", 10)
    monkeypatch.setattr(cap, "ENDLESS", 100)


def every_return(options, **limit):
    """One episode's return from each thing that plays whole episodes."""
    agent = rl.RandomAgent(env := rl.make(Year, **options), seed=0)
    rl.runs.Evaluator(env, episodes=1, **limit).evaluate(agent)
    settings = {"steps": 1, "seeds": 1, "episodes": 1, "jobs": 1, "progress": False, "options": {"horizon": 1}}
    return [
        rl.evaluate(agent, env, 1, **limit).mean,
        agent.history["evaluation_return"].recent(),
        rl.demonstrate(agent, env, 1, **limit).returns[0],
        rl.study(rl.RandomAgent, Year, env_options=options, **settings, **limit).scores()[0],
    ]


@pytest.mark.filterwarnings("error")
def test_a_year_of_half_hours_is_played_whole():
    env = rl.make(Year, limit=17_520)
    assert rl.evaluate(Spy(env), env, 1).lengths.tolist() == [17_520]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("options", "length"), [({"limit": 100}, 100), ({"max_episode_steps": 175}, 175)])
def test_an_env_with_a_time_limit_is_never_cut(options, length, low_cap):
    assert every_return(options) == [length] * 4
    assert rl.Runner(rl.make(Year, **options)).collect_episodes(zeros).shape == (length, 1)


@pytest.mark.filterwarnings("error")
def test_a_declared_limit_is_found_in_every_kind_of_env(low_cap):
    limited = [gym.make("MountainCar-v0"), rl.make(Year, backend="async", max_episode_steps=200)]
    limited.append(AsyncVectorEnv([lambda: gym.wrappers.TimeLimit(Year(), 200)]))
    for env in [*limited, gym.vector.VectorWrapper(rl.make("MountainCar-v0"))]:
        with closing(env):
            assert rl.evaluate(Spy(env), env, 1).lengths.tolist() == [200]
    assert cap.declares_time_limit(gym.make_vec("CartPole-v1", 2))


@pytest.mark.parametrize(("limit", "length"), [({}, 10), ({"max_steps": 150}, 150)])
def test_an_endless_env_is_cut_at_a_cap_that_can_be_set_everywhere(limit, length, low_cap):
    with pytest.warns(UserWarning, match=f"cap of {length} steps"):
        assert every_return({}, **limit) == [length] * 4


def test_endless_episodes_all_count_alike_and_only_the_first_runs_long(low_cap):
    env = rl.make(Year, 2)
    with pytest.warns(UserWarning, match="one episode ran for 100 steps"):
        episodes = rl.demonstrate(Spy(env), env, 6)
    assert all(x.obs[:, 0].tolist() == list(range(11)) and not x.terminated for x in episodes) and len(episodes) == 6
    assert env.envs[0]._rlbook_calls < 130


def test_a_config_sets_the_cap(tmp_path):
    config = {"steps": 8, "env.id": "CliffWalking-v1", "agent.name": "RandomAgent", "evaluation.max_steps": 5}
    with pytest.warns(UserWarning, match="cap of 5"):
        assert rl.run(config, out=tmp_path).history["evaluation_length"].recent() == 5
        assert rl.runs.evaluate_run(tmp_path).lengths.max() == 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["sync", "async"])
def test_episodes_go_on_through_a_curriculum(backend):
    with closing(rl.make(Year, 2, backend=backend, limit=6)) as env:
        agent = Spy(env, horizon=2)
        for level in range(15):
            env.set_attr("level", level)
            rl.train(agent, env, 4, watch=[lambda agent: env.get_attr("time")], progress=False)
    assert agent.history["episode_length"].values.tolist() == [6] * 10


class Queued(gym.Env):
    def __init__(self):
        self.observation_space, self.action_space = gym.spaces.Box(0, 999, (1,)), gym.spaces.Discrete(2)
        self.times = collections.deque([0], maxlen=1)

    def reset(self, *, seed=None, options=None):
        self.times.append(0)
        return np.float32(self.times), {}

    def step(self, action):
        self.times.append(self.times[0] + 1)
        return np.float32(self.times), 0.0, False, False, {}


class Rebound(Queued):
    def __init__(self):
        super().__init__()
        self.step = self.move

    def move(self, action):
        self.times.append(self.times[0] + 1)
        return np.float32(self.times), 0.0, False, False, {}


USES = {
    "plain": (Queued, lambda env: env.step(0)),
    "its own method": (Rebound, lambda env: env.step(0)),
    "under a wrapper": (lambda: gym.wrappers.TimeLimit(Queued(), 99), lambda env: env.unwrapped.reset()),
    "the last copy": (lambda: rl.make(Queued, 3), lambda env: env.envs[2].step(0)),
    "gymnasium's": (lambda: SyncVectorEnv([Queued] * 2), lambda env: env.envs[1].reset()),
    "wrapped copies": (lambda: gym.vector.VectorWrapper(rl.make(Queued, 2)), lambda env: env.env.envs[1].step(0)),
    "rl.make's async": (lambda: rl.make(Queued, backend="async"), lambda env: (env.step_async([0]), env.step_wait())),
    "async": (lambda: AsyncVectorEnv([Queued]), lambda env: (env.step_async([0]), env.step_wait())),
}


@pytest.mark.parametrize("name", USES)
def test_a_call_by_hand_stores_no_false_row_however_the_state_is_kept(name):
    make, use = USES[name]
    with closing(make()) as env:
        agent = Spy(env)
        for by_hand in (lambda env: None, use, use):
            rl.train(agent, env, 1, progress=False)
            by_hand(env)
        rl.train(agent, env, 1, progress=False)
    assert all(torch.equal(batch.next_obs, batch.obs + 1) for batch in agent.batches)
    assert [bool(batch.first.any()) for batch in agent.batches] == [True, False, True, True]


@pytest.mark.parametrize("kind", [Queued, Rebound, lambda: gym.make("CartPole-v1")])
@pytest.mark.parametrize(
    "copied", [copy.deepcopy, *(lambda x, by=by: by.loads(by.dumps(x)) for by in (pickle, cloudpickle))]
)
def test_a_counted_env_copies_and_pickles_and_its_copy_is_its_own(kind, copied):
    runner = rl.Runner(env := kind(), seed=0)
    reached = runner.collect(zeros, 2).next_obs[-1]
    twin = copied(env)
    foreseen = twin.step(0)[0]
    batch = runner.collect(zeros, 1)
    assert type(twin) is type(env) is type(kind()) and not runner.outside_uses
    close(torch.cat([batch.obs[0], batch.next_obs[0]]), [reached[0].numpy(), foreseen])


class Chatty(Counter):
    """Its infos are of every shape, and the first copy reports whole numbers where the others do not."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        return super().reset(seed=seed)[0], self.info()

    def info(self):
        odd = [None, 1, 0.5, "text", np.zeros(self.rng.integers(4)), {"inner": None}, [1]]
        return {name: odd[self.rng.integers(len(odd))] for name in ("x", "_x", "y")}

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        part = [0, 0.7][self.rng.integers(2)]
        reported = {"reward_components": {"part": part}, "discount_steps": [1, 0.5][self.rng.integers(2)]}
        return obs, part, terminated, truncated, self.info() | reported


class Unsendable(Chatty):
    def info(self):
        return super().info() | {"lock": threading.Lock(), "call": lambda: 0, "final_obs": 3}


class Quiet(Chatty):
    """Only what the runner reads."""

    def info(self):
        return {}


class Floating(Quiet):
    def step(self, action):
        *outcome, info = super().step(action)
        parts = {"part": float(info["reward_components"]["part"])}
        return *outcome, {"reward_components": parts, "discount_steps": float(info["discount_steps"])}


def rows_of(env):
    with closing(env):
        batch = rl.Runner(env, seed=0).collect(zeros, 20)
    return flatten({name: x for name, x in vars(batch).items() if x is not None})


def test_sync_and_async_give_the_same_rows_for_any_infos():
    assert same(rows_of(rl.make(Unsendable, 3, backend="async")), rows_of(rl.make(Unsendable, 3)))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_gymnasiums_own_async_env_gives_the_same_rows_for_infos_that_it_can_merge(mode):
    assert same(rows_of(AsyncVectorEnv([Floating] * 3, autoreset_mode=mode)), rows_of(rl.make(Floating, 3)))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("kind", "fix"), [(Chatty, r"rl\.make"), (Quiet, "Give floats")])
def test_infos_that_gymnasiums_own_async_env_would_garble_are_refused_with_the_fix(kind, fix, mode):
    with pytest.raises(Exception, match=fix):  # gymnasium's own errors are of several types
        rows_of(AsyncVectorEnv([kind] * 3, autoreset_mode=mode))


def test_a_step_by_hand_gives_gymnasiums_merged_infos_also_after_a_runner():
    with closing(rl.make(Floating, 2, backend="async")) as env:
        runner = rl.Runner(env, seed=0)
        for _ in range(2):
            assert runner.collect(zeros, 1).elapsed is not None
            assert env.step(np.zeros(2, int))[-1]["_discount_steps"].tolist() == [True, True]


class Interrupting(Year):
    def step(self, action):
        if self.time == 3 and (how := vars(self).pop("how", None)):
            os.kill(os.getppid(), signal.SIGINT) if how == "interrupt" else os._exit(1)
        return super().step(action)

    def arm(self, how):
        self.how = how


@pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 14), reason="the workers' parent must be this")
def test_workers_outlive_an_interrupt_and_new_ones_get_what_set_attr_gave():
    with closing(rl.make(Interrupting, backend="async")) as env:
        agent, first = Spy(env), env.processes[0].pid
        env.set_attr("limit", 5), env.call("arm", "interrupt")
        with pytest.raises(KeyboardInterrupt):
            rl.train(agent, env, 99, progress=False)
        env.call("arm", "die")
        assert env.processes[0].pid == first
        with pytest.raises(RuntimeError, match="died"):
            rl.train(agent, env, 99, progress=False)
        with pytest.warns(UserWarning, match="They have what set_attr gave"):
            assert rl.train(agent, env, 6, progress=False)["episode_length"].values.tolist() == [5]


@pytest.mark.skipif(os.name != "posix", reason="forkserver")
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_script_with_no_main_guard_is_told_what_to_add(method, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import multiprocessing, rlbook as rl\n"
        f"multiprocessing.set_start_method({method!r}, force=True)\n"
        "rl.make('CartPole-v1', 2, backend='async')\n"
    )
    said = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120).stderr
    assert said.count("Traceback") == said.count('if __name__ == "__main__":') == 1 and said.count("\n") < 15


def test_a_vector_env_gets_a_seed_that_any_can_take():
    from ale_py.vector_env import AtariVectorEnv

    with closing(AtariVectorEnv("pong", 2, num_threads=1)) as env:
        for seed in range(6):
            assert rl.Runner(env, seed=seed).collect(rl.RandomAgent(env, seed=0).act, 2).shape == (2, 2)


def test_a_short_play_says_that_it_is_only_the_start():
    env = Scripted()
    env.render_mode, env.render = "rgb_array", lambda: np.zeros((4, 4, 3))
    assert "the first 2 steps of an episode" in repr(rl.play(Spy(env), env, max_steps=2))
    assert "an episode of 3 steps" in repr(rl.play(Spy(env), env))
