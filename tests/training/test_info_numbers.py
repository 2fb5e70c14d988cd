"""The numbers in an episode's last info, and the keys that change what is reported."""

import math
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import Scripted, Spy

import rlbook as rl


class Reporting(Scripted):
    """Episodes of 2, 3, 4, ... steps. It reuses one dict, as envs may."""

    def __init__(self):
        super().__init__(length=1)
        self.info = {}

    def reset(self, *, seed=None, options=None):
        self.length = 2 if seed is not None else self.length + 1
        self.info.update(time=-1.0)
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        self.info.update(time=float(self.time), odd=np.bool_(self.time % 2), inner={"twice": np.array(2.0 * self.time)})
        self.info.update(text="no number", array=np.zeros(3))
        return obs, reward, terminated, truncated, self.info


def wrapped(mode):
    return gym.vector.VectorWrapper(SyncVectorEnv([Reporting] * 2, autoreset_mode=mode))


ENVS = {
    "plain": Reporting,
    "sync": partial(rl.make, Reporting, 2),
    "async": partial(rl.make, Reporting, 2, backend="async"),
    "gymnasium's async": partial(AsyncVectorEnv, [Reporting] * 2),
    "absorbing": lambda: rl.envs.Absorbing(Reporting()),
    **{f"wrapped, {mode.value}": partial(wrapped, mode) for mode in AutoresetMode},
}


@pytest.mark.parametrize("kind", ENVS)
def test_each_episode_has_the_numbers_of_its_own_last_step(kind):
    with closing(ENVS[kind]()) as env:
        agent = Spy(env)
        history = rl.train(agent, env, 24, progress=False)
        result = rl.evaluate(agent, env, 5, seed=0)
    recorded = {name.removeprefix("info/"): history[name].values for name in history if name.startswith("info/")}
    for info, lengths in [(recorded, history["episode_length"].values), (result.info, result.lengths)]:
        assert info.keys() == {"time", "odd", "inner/twice"} and len(set(lengths)) > 1
        np.testing.assert_array_equal(
            [info["time"], info["odd"], info["inner/twice"]], [lengths, lengths % 2, 2 * lengths]
        )
    assert history["info/time"].steps.tolist() == history["episode_return"].steps.tolist()


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_an_episode_that_is_cut_off_reports_from_there(kind):
    with closing(ENVS[kind]()) as env, pytest.warns(UserWarning, match="cut off"):
        assert rl.evaluate(Spy(env), env, 2, max_steps=1).info["time"].tolist() == [1, 1]


class SometimesSilent(Reporting):
    def step(self, action):
        return *super().step(action)[:4], {"success": True} if self.length == 3 else {}


def test_a_key_that_only_some_episodes_give_is_not_averaged_over_those(tmp_path):
    agent = Spy(env := SometimesSilent())
    history = rl.train(agent, env, 9, watch=[rl.logs.CSV(tmp_path)], progress=False)
    np.testing.assert_array_equal(history["info/success"].values, [math.nan, 1, math.nan])
    np.testing.assert_array_equal(rl.evaluate(agent, env, 3).info["success"], [math.nan, 1, math.nan])
    np.testing.assert_array_equal(rl.read_history(tmp_path)["info/success"].values, [math.nan, 1, math.nan])
    assert "info/success" not in repr(rl.diagnose(history))


def test_a_nan_spoils_only_the_means_near_it():
    series = rl.Series(np.arange(4), np.array([1, math.nan, 3, 5]))
    np.testing.assert_array_equal(series.smoothed(2).values, [1, math.nan, math.nan, 4])


def test_evaluators_and_studies_keep_the_means():
    agent = Spy(env := Reporting())
    history = rl.train(agent, env, 3, watch=[rl.runs.Evaluator(Reporting(), every=3, episodes=2)], progress=False)
    assert history["evaluation_info/time"].values.tolist() == [2.5]
    study = rl.study(Spy, Reporting, steps=6, seeds=2, episodes=2, jobs=1, progress=False)
    assert study.scores(metric="evaluation_info/time").tolist() == [2, 2]  # each of two copies plays its first
    assert study.curves(metric="info/time")[1][:, -1].tolist() == [3, 3]


class Scoring(Scripted):
    def __init__(self, score=10):
        super().__init__()
        self.score = score

    def step(self, action):
        info = {"raw_reward": self.score, "discount_steps": math.inf if self.time == 1 else 1.0}
        return *super().step(action)[:4], info


def test_a_raw_reward_is_reported_and_not_learned_from():
    agent = Spy(env := Scoring())
    assert rl.train(agent, env, 3, progress=False)["episode_return"].values.tolist() == [30]
    assert agent.batches[0].reward.sum() == 3 and rl.evaluate(agent, env, 1).mean == 30
    with pytest.raises(ValueError, match=r"raw_reward'\] = nan"):
        rl.evaluate(agent, Scoring(math.nan), 1)


def test_an_endless_step_stops_every_target():
    batch = rl.Runner(Scoring(), seed=0).collect(Spy(Scoring()).act, 3)
    assert batch.discount(0.5).flatten().tolist() == [0.5, 0, 0]
    replay = rl.replay.Replay(3, gamma=0.5, n_step=3)
    replay.add(batch)
    assert torch.equal(replay.read(np.arange(3)).reward, torch.tensor([1.5, 1, 1]))
