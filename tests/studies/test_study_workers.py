"""Studies whose runs fail, and studies on a cluster."""

import dataclasses
import os
import threading

import gymnasium as gym
import pytest

import rlbook as rl


def failing(how):
    def experiment(seed):
        if seed == 1 and not os.path.exists(how.fixed):
            how()
        return {"score": seed}

    return experiment


@pytest.mark.parametrize(
    ("how", "jobs", "message"),
    [
        (lambda: 1 / 0, 1, "ZeroDivisionError"),
        (lambda: (_ for _ in ()).throw(ValueError(threading.Lock())), 2, "ValueError: <unlocked"),
        (lambda: os._exit(1), 2, "process died"),
    ],
)
def test_a_failed_run_loses_no_other_and_is_tried_again(how, jobs, message, tmp_path):
    how.fixed, path = str(tmp_path / "fixed"), tmp_path / "study.json"
    with pytest.warns(UserWarning, match=f"Seed 1 of 'experiment' failed with .*{message}"):
        study = rl.study(failing(how), seeds=3, jobs=jobs, path=path, progress=False)
    assert study.seeds() == [0, 2] and message in repr(study) and rl.Study.load(path).failures == study.failures
    with pytest.warns(UserWarning, match="leaves out seed 1"):
        study.compare("experiment", "experiment")
    (tmp_path / "fixed").touch()
    assert rl.study(failing(how), seeds=3, jobs=1, path=path, progress=False).seeds() == [0, 1, 2]
    assert not rl.Study.load(path).failures


def test_a_cluster_gives_the_same_study(tmp_path):
    from distributed import Client, LocalCluster

    class Own(rl.A2C):
        def __init__(self, env, seed, broken=False):
            super().__init__(env, seed=seed, hidden=(8,), advantage=lambda reward, *rest: reward / (not broken))

    gym.register("OnlyHere-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=9)
    settings = {"steps": 320, "n": 2, "seeds": 3, "episodes": 2, "grid": {"broken": [False, True]}, "progress": False}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=3, **loopback) as cluster,
        Client(cluster) as client,
        pytest.warns(UserWarning, match="broken=True' failed with FloatingPointError"),
    ):
        remote = rl.study(Own, "OnlyHere-v0", client=client, path=tmp_path / "study.json", **settings)
        local = rl.study(Own, "OnlyHere-v0", jobs=1, **settings)
    del gym.registry["OnlyHere-v0"]
    assert rl.Study.load(tmp_path / "study.json").runs == local.runs and len(remote.runs) == len(remote.failures) == 3
    with pytest.raises(ValueError, match=r"distributed\.Client"):
        rl.study(Own, "CartPole-v1", client="somewhere", **settings)


def test_a_stream_from_a_cell_can_be_built_in_a_worker():
    @dataclasses.dataclass(eq=False)
    class Bonus(rl.rewards.EnvReward):
        size: float

    def experiment(seed):
        return {"score": Bonus(0.25).size}

    assert rl.study(experiment, seeds=2, jobs=2, progress=False).scores().tolist() == [0.25, 0.25]


@pytest.mark.parametrize(("limit", "backend"), [(7, "sync"), (230, "sync"), (230, "async")])
def test_a_time_limit_replaces_that_of_the_id_whether_shorter_or_longer(limit, backend):
    options = {"max_episode_steps": limit, "backend": backend}
    study = rl.study(
        rl.RandomAgent, "MountainCar-v0", steps=1, seeds=1, episodes=1, env_options=options, progress=False
    )
    assert study.scores().tolist() == [-limit]


def test_a_worker_can_build_the_batched_form_of_an_id():
    options = {"max_episode_steps": 3, "backend": "batched"}
    study = rl.study(rl.RandomAgent, "CartPole-v1", steps=1, seeds=2, jobs=2, env_options=options, progress=False)
    assert study.scores().tolist() == [3, 3]
