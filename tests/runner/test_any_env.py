"""Vector envs of every kind, on seeded draws of spaces, episode lengths and horizons."""

import copy
import multiprocessing
import os
import signal
import threading
import time
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import ClipReward, DictInfoToList, NormalizeObservation, RecordEpisodeStatistics
from helpers import LEARNERS, Scripted, Spy, close, same, small, snapshot, tasks_of, zeros
from spaces import ACTIONS, OBSERVATIONS

import rlbook as rl
from rlbook.envs import Counter
from rlbook.envs.workers import WorkerCopy, Workers
from rlbook.runner import backlog
from rlbook.trees import flatten

NEXT, SAME = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
pytestmark = pytest.mark.filterwarnings("ignore:.*ERROR")  # gymnasium reports a worker's error as warnings too


class Drawn(Scripted):
    """Episodes of random length, which end in either way and pay at random."""

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.length = self.np_random.integers(1, 6)
        return super().reset(seed=seed)

    def step(self, action):
        obs, _, ends, *_ = super().step(action)
        cut = self.np_random.random() < 0.5
        return obs, self.np_random.normal(), ends and not cut, ends and cut, {}


def sealed(makers, mode=NEXT):
    """It resets by itself, and the wrapper stops the runner from resetting one copy."""
    return gym.vector.VectorWrapper(SyncVectorEnv(makers, autoreset_mode=mode))


KINDS = {
    f"{name}-{mode.name}": partial(kind, autoreset_mode=mode)
    for name, kind in {"async": AsyncVectorEnv, "piped": partial(AsyncVectorEnv, shared_memory=False)}.items()
    for mode in AutoresetMode
} | {f"sealed-{mode.name}": partial(sealed, mode=mode) for mode in AutoresetMode}
REFUSED = "piped-NEXT_STEP"


@pytest.mark.parametrize("wrap", [lambda env: env, gym.vector.VectorWrapper])
def test_an_async_env_that_would_reset_twice_is_refused_with_the_fix(wrap):
    with closing(wrap(KINDS[REFUSED]([Counter]))) as env, pytest.raises(ValueError, match="shared_memory=True"):
        rl.Runner(env)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != REFUSED])
@pytest.mark.parametrize("seed", range(4))
def test_every_kind_gives_the_transitions_of_a_plain_loop(seed, kind):
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    spaces = [each[rng.integers(len(each))] for each in (OBSERVATIONS, ACTIONS)]
    n, horizons = rng.integers(1, 4), rng.integers(1, 7, 4).tolist()
    makers = [lambda: Drawn(*copy.deepcopy(spaces))] * n

    def rows(env):
        with closing(env):
            runner, act = rl.Runner(env, seed=seed), rl.RandomAgent(env, seed=0).act
            batches = [runner.collect(act, horizon, off_policy=True) for horizon in horizons]
        return [flatten({k: x for k, x in vars(b).items() if k != "action" and x is not None}) for b in batches]

    for got, wanted in zip(rows(KINDS[kind](makers)), rows(SyncVectorEnv(makers)), strict=True):
        assert same(got, wanted)


UNEVEN = [partial(Counter, 1), partial(Counter, 3, truncate=True), partial(Counter, 8)]


class Dated(Spy):
    """Stores with each row how many updates came before it."""

    def act(self, obs, memory, *, explore):
        return *zeros(obs, None, explore=explore), {"policy": torch.full((len(obs),), len(self.batches))}


@pytest.mark.parametrize("horizon", [1, 2, 5])
def test_drifting_copies_give_no_false_row_and_none_from_an_older_policy(horizon):
    env = sealed(UNEVEN)
    agent = Dated(env, horizon=horizon)
    history = rl.train(agent, env, 200, progress=False)
    for index, batch in enumerate(agent.batches):
        assert batch.shape == (horizon, 3) and (batch.extras["policy"] == index).all()
        close(batch.next_obs, batch.obs + 1)
    rows = {name: torch.cat([getattr(b, name) for b in agent.batches]) for name in ("obs", "next_obs", "first")}
    follows = (rows["obs"][1:] == rows["next_obs"][:-1])[..., 0]
    assert torch.equal(follows, ~rows["first"][1:]) and agent.steps > rows["first"].numel()
    assert set(history["episode_length"].values) == set(history["episode_return"].values) == {1, 3, 8}


def test_a_copy_that_gets_ever_further_ahead_takes_no_more_memory(monkeypatch):
    monkeypatch.setattr(backlog, "LIMIT", 6)
    runner = rl.Runner(sealed(UNEVEN[::2]), seed=0)
    batches = [runner.collect(zeros, 1, off_policy=True) for _ in range(80)]
    assert max(map(len, runner._backlog.queues)) <= 8
    obs, first = (torch.cat([getattr(b, name) for b in batches]) for name in ("obs", "first"))
    assert (
        torch.equal(obs[1:, :, 0] == obs[:-1, :, 0] + 1, ~first[1:]) and (first[:, 1] & (obs[:, 1, 0] % 10 > 0)).any()
    )


def test_memory_starts_empty_in_each_episode_of_a_drifting_copy():
    def counting(obs, memory, *, explore):
        return zeros(obs, None, explore=explore)[0], torch.ones(len(obs), 1) + (0 if memory is None else memory)

    runner = rl.Runner(sealed(UNEVEN), seed=0)
    for _ in range(6):
        batch = runner.collect(counting, 4)
        close(batch.memory, batch.obs % 10)
        assert torch.equal(batch.first, batch.obs[..., 0] % 10 == 0)


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_whole_episodes_evaluation_and_recording_skip_the_resets(mode):
    env = sealed(UNEVEN, mode)
    batch = rl.Runner(env, seed=0).collect_episodes(zeros, 6)
    close(batch.next_obs, batch.obs + 1)
    assert torch.equal(batch.first[1:], batch.last[:-1]) and batch.last[-1]
    assert sorted(rl.evaluate(rl.RandomAgent(env), env, 6).lengths) == [1, 1, 3, 3, 8, 8]
    assert all((np.diff(x.obs[:, 0]) == 1).all() for x in rl.demonstrate(rl.RandomAgent(env), env, 6))


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_an_episode_is_cut_at_the_cap_where_no_single_copy_can_be_reset(mode):
    env = sealed(UNEVEN, mode)
    with pytest.warns(UserWarning, match="cap of 5"):
        episodes = rl.demonstrate(rl.RandomAgent(env), env, 12, max_steps=5)
    assert sorted(len(x.reward) for x in episodes) == [1] * 4 + [3] * 4 + [5] * 4
    assert all(x.obs[0, 0] % 10 == 0 and (np.diff(x.obs[:, 0]) == 1).all() for x in episodes)


@pytest.mark.parametrize("kind", [*LEARNERS, rl.MPC])
def test_every_agent_trains_on_an_env_that_cannot_reset_one_copy(kind):
    if (task := tasks_of(kind)[0]) == "CartPole-v1":
        env = gym.make_vec(task, 3, max_episode_steps=12)
    else:
        env = NormalizeObservation(gym.make_vec(task, 3, "sync", max_episode_steps=12))
    agent = kind(env, **small(kind) | ({"warmup": 8, "plan_length": 2, "gradient_steps": 2} if kind is rl.MPC else {}))
    before = snapshot(agent)
    assert rl.train(agent, env, 100, progress=False)["episode_length"].values.max() == 12
    assert not same(before, snapshot(agent)) and len(rl.evaluate(agent, env, 4).returns) == 4


def test_native_cartpoles_rows_obey_its_physics_and_ppos_first_ratio_is_one():
    env, ratios, twin = gym.make_vec("CartPole-v1", 4), [], gym.make("CartPole-v1").unwrapped

    def loss(ratio, advantage, clip):
        ratios.append(ratio.detach())
        return rl.losses.clipped_surrogate(ratio, advantage, clip)

    agent = rl.PPO(env, **small(rl.PPO, memory="gru", epochs=1, policy_loss=loss, rewards={"rnd": rl.rewards.RND()}))
    rl.train(agent, env, 400, progress=False)
    close(torch.cat(ratios), np.ones(torch.cat(ratios).numel()))
    batch = rl.Runner(env, seed=0).collect(agent.act, 60).map(lambda x: x.flatten(0, 1)[:, None])
    for obs, action, next_obs in zip(batch.obs[:, 0], batch.action[:, 0], batch.next_obs[:, 0], strict=True):
        twin.reset()
        twin.state = obs.numpy()
        close(next_obs, twin.step(action.item())[0])
    assert batch.last.any() and (batch.reward == 1).all()


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_vector_wrappers_keep_their_count(mode):
    counted = RecordEpisodeStatistics(SyncVectorEnv(UNEVEN, autoreset_mode=mode))
    batch = rl.Runner(ClipReward(counted, max_reward=0.5), seed=0).collect(zeros, 9)
    assert (batch.reward == 0.5).all() and set(counted.length_queue) == {1, 3, 8}


@pytest.mark.parametrize("kind", ["sealed-NEXT_STEP", "async-NEXT_STEP"])
def test_an_episode_that_was_ended_by_hand_costs_no_action(kind):
    with closing(KINDS[kind]([Counter])) as env:
        runner = rl.Runner(env, seed=0)
        runner.collect(zeros, 1)
        env.step(np.zeros(1, int))
        close(runner.collect(zeros, 3).next_obs, (11, 12, 21))


def test_a_step_by_hand_in_a_native_env_is_noticed():
    runner = rl.Runner(gym.make_vec("CartPole-v1", 2), seed=0)
    runner.collect(zeros, 2)
    assert not runner.collect(zeros, 1).first.any()
    runner.env.step(np.zeros(2, int))
    assert runner.collect(zeros, 1).first.all()


def altered(change, mode=NEXT):
    class Altered(gym.vector.VectorWrapper):
        def step(self, actions):
            return change(*self.env.step(actions))

    return Altered(SyncVectorEnv(UNEVEN, autoreset_mode=mode))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (altered(lambda obs, *rest: (obs[:, 0], *rest)), r"shape \(3,\), but its spaces say \(3, 1\)"),
        (altered(lambda obs, reward, *rest: (obs, reward[:, None], *rest)), r"with shape \(3,\)"),
        (altered(lambda *result: result[:4]), "must return obs, reward"),
        (altered(lambda *result: (*result[:4], {}), SAME), "final_obs"),
        (DictInfoToList(SyncVectorEnv(UNEVEN)), "one dict of infos"),
    ],
)
def test_a_broken_vector_env_is_told_why(env, message):
    with pytest.raises(ValueError, match=message):
        rl.Runner(env).collect(zeros, 2)


class Dying(Counter):
    def __init__(self, how):
        super().__init__(8)
        self.how = how

    def step(self, action):
        if self.time == 4:
            self.how()
        return super().step(action)


def lost_connection():
    raise ConnectionError("no simulator")


def unpicklable():
    raise ValueError(threading.Lock())


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "copy 1, exit code -9"),
        (lambda: os._exit(3), RuntimeError, "copy 1, exit code 3"),
        (lambda: 1 / 0, ZeroDivisionError, "division"),
        (lambda: os._exit(0), RuntimeError, "worker process of .* died"),
        (lost_connection, ConnectionError, "no simulator"),
    ],
)
@pytest.mark.parametrize("vector", [AsyncVectorEnv, Workers])
def test_a_worker_that_dies_gives_an_error_and_leaves_no_process(vector, how, error, message):
    require_error_and_no_process(vector, how, error, message)


def test_an_error_that_cannot_be_pickled_arrives_as_text():
    require_error_and_no_process(Workers, unpicklable, RuntimeError, "raised ValueError.*lock")


@pytest.mark.parametrize("method", ["reset", "step", "render"])
def test_the_stand_in_for_such_an_error_holds_nothing_of_it(method):
    """Once dask is imported, an error is pickled with its cause and its context."""
    setattr(env := Counter(8), method, lambda *_, **__: unpicklable())
    copy = WorkerCopy(env)
    calls = {"reset": copy.reset, "step": lambda: copy.step(0), "render": lambda: copy.get_wrapper_attr("render")()}
    with pytest.raises(RuntimeError, match=r"raised ValueError.*lock") as caught:
        calls[method]()
    assert caught.value.__cause__ is None and caught.value.__context__ is None
    assert "in unpicklable" in caught.value.__notes__[0]


def test_a_worker_that_failed_is_replaced_however_slowly_it_closes():
    class Slow(Counter):
        def fail(self):
            self.close = partial(time.sleep, 999)
            raise KeyError("no such level")

    env = rl.make(Slow, 2, backend="async")
    with pytest.raises(KeyError, match="no such level"):
        env.call("fail")
    with pytest.warns(UserWarning, match="it has new ones"):
        assert len(env.reset(seed=0)[0]) == 2
    env.close()


def require_error_and_no_process(vector, how, error, message):
    env = vector([partial(Counter, 8), partial(Dying, how)])
    agent, started = Spy(env), list(env.processes)
    with pytest.raises(error, match=message):
        rl.train(agent, env, 100, progress=False)
    assert agent.steps == 6 and not set(started) & set(multiprocessing.active_children())
    env.close()


def test_a_worker_that_is_killed_between_updates_is_not_replaced_in_silence():
    def kill(agent):
        env.processes[0].kill()
        env.processes[0].join()

    env = rl.make(Counter, 1, backend="async")
    with pytest.raises(RuntimeError, match="copy 0, exit code -9"):
        rl.train(Spy(env), env, 100, watch=[kill], progress=False)


def interrupt_once(folder):  # in a worker
    if not (folder / "done").exists():
        (folder / "done").touch()
        raise KeyboardInterrupt


@pytest.mark.parametrize("wrap", [lambda env: env, gym.vector.VectorWrapper])
def test_training_goes_on_after_an_interrupt_that_ended_the_workers(wrap, tmp_path):
    env = wrap(rl.make(Dying, 2, backend="async", how=partial(interrupt_once, tmp_path)))
    agent = Spy(env)
    with pytest.raises(KeyboardInterrupt):
        rl.train(agent, env, 100, progress=False)
    with closing(env), pytest.warns(UserWarning, match="it has new ones"):
        history = rl.train(agent, env, 18, progress=False)
    assert agent.steps == 24 and history["episode_length"].values.tolist() == [8, 8]
    assert all(torch.equal(batch.next_obs, batch.obs + 1) for batch in agent.batches)


@pytest.mark.parametrize("during", ["a step", "an update"])
def test_gymnasiums_own_workers_end_with_an_interrupt_and_the_error_names_the_fix(during, tmp_path):
    def interrupt(agent):
        for process in env.processes:
            os.kill(process.pid, signal.SIGINT)
            process.join()
        raise KeyboardInterrupt

    env = AsyncVectorEnv([partial(Dying, partial(interrupt_once, tmp_path) if during == "a step" else time.time)] * 2)
    agent = Spy(env)
    with pytest.raises(KeyboardInterrupt):
        rl.train(agent, env, 100, watch=[interrupt] * (during == "an update"), progress=False)
    with closing(env), pytest.raises(gym.error.ClosedEnvironmentError, match=r"rl\.make\(\.\.\., backend='async'"):
        rl.train(agent, env, 18, progress=False)


def test_workers_that_are_replaced_between_calls_start_new_episodes():
    with closing(rl.make(Counter, backend="async", length=8)) as env:
        runner = rl.Runner(env, seed=0)
        runner.collect(zeros, 2)
        with pytest.raises(AttributeError):
            env.get_attr("misspelt")
        env.processes[0].join()
        with pytest.warns(UserWarning, match="it has new ones"):
            assert env.get_attr("length") == (8,)
        close(runner.collect(zeros, 2).obs, (10, 11))
    with pytest.raises(gym.error.ClosedEnvironmentError):
        runner.collect(zeros, 1)
