"""Schedules by hand values, and through all that stores them."""

import math

import numpy as np
import pytest
import torch
from helpers import same, snapshot, trained

import rlbook as rl
from rlbook.schedules import Cosine, Linear, Piecewise

DATA = [Linear(0.01, 0, 90, after=3), Cosine(0.01, 0.001, 90), Piecewise({0: 0, 30: 0.01}), Piecewise({5: 0.1}, True)]


def halving(step):
    return 0.01 * 0.5 ** (step / 32)


def test_hand_values():
    cosine = Cosine(3, 1, 60, after=10)
    assert [cosine(step) for step in (0, 10, 30, 40, 70, 999)] == pytest.approx([3, 3, 2.5, 2, 1, 1])
    points = {20: 0.0, 10: 4.0, 40: 1.0}
    assert [Piecewise(points)(step) for step in (0, 10, 15, 20, 30, 40, 99)] == [4, 4, 2, 0, 0.5, 1, 1]
    assert [Piecewise(points, hold=True)(step) for step in (0, 19, 20, 39, 40)] == [4, 4, 0, 0, 1]
    assert Cosine(3, 1, 60) != Linear(3, 1, 60)


@pytest.mark.parametrize("points", [{}, 3, [1, 2], [(0, 1), (0, 2)], {-1: 1}, {0: math.nan}, {0.5: 1}, "ab"])
def test_bad_points_are_refused(points):
    with pytest.raises(ValueError, match=r"schedule's|one value for each"):
        Piecewise(points)


@pytest.mark.parametrize("schedule", [*DATA, halving], ids=lambda x: type(x).__name__)
def test_an_agent_follows_it(schedule):
    assert trained(lr=schedule)[0].history["lr"].values.tolist() == [schedule(0), schedule(32)]


@pytest.mark.parametrize("schedule", DATA, ids=repr)
def test_checkpoints_and_configs_hold_the_librarys(schedule, tmp_path):
    rl.save(trained(lr=schedule)[0], tmp_path / "agent")
    assert rl.load(tmp_path / "agent").options.lr == schedule
    config = rl.runs.Config({"steps": 1, "env.id": "CartPole-v1", "agent": {"name": "PPO", "lr": schedule}})
    (tmp_path / "run.toml").write_text(config.toml(tmp_path))
    assert rl.runs.Config(tmp_path / "run.toml").agent(config.env()).options.lr == schedule


def test_a_config_names_a_function(tmp_path):
    (tmp_path / "mine.py").write_text("def rate(step):\n    return 1 / (step + 2)\n")
    (tmp_path / "run.toml").write_text('steps = 1\nenv.id = "CartPole-v1"\nagent = {name = "PPO", lr = "mine.py:rate"}')
    config = rl.runs.Config(tmp_path / "run.toml")
    assert config.agent(config.env()).options.lr(2) == 0.25


@pytest.mark.parametrize("name", ["lr", "rewards"])
def test_a_function_is_saved_like_a_hook(name, tmp_path):
    options = {"lr": halving} if name == "lr" else {"rewards": {"env": rl.rewards.EnvReward(weight=halving)}}
    agent, env = trained(**options)
    rl.save(agent, path := tmp_path / "agent")
    rl.save(rl.load(path), path)  # the name outlives a second save
    loaded = rl.load(path)
    assert rl.evaluate(loaded, env, 2, seed=0).mean == rl.evaluate(agent, env, 2, seed=0).mean
    with pytest.raises(ValueError, match=rf"halving.*rl\.load\(path, {name}="):
        rl.train(loaded, env, 32, progress=False)
    assert same(snapshot(loaded), snapshot(agent))
    assert rl.train(rl.load(path, **options), env, 32, progress=False).count("lr") == 3


@pytest.mark.parametrize("value", [-1, math.nan, None, "0.1", True])
def test_a_functions_bad_value_names_the_option_and_the_step(value):
    with pytest.raises(ValueError, match=r"At step 32, lr=\S+ must be"):
        trained(lr=lambda step: value if step else 0.01)


@pytest.mark.parametrize("value", [np.float32(0.5), torch.tensor(0.5), np.array(0.5)], ids=repr)
def test_a_function_may_give_any_kind_of_number(value):
    assert trained(lr=lambda step: value)[0].history["lr"].values.tolist() == [0.5, 0.5]


def test_what_cannot_work_is_refused_at_once():
    with pytest.raises(ValueError, match="function of the step alone"):
        trained(lr=lambda step, total: 0.1)
    with pytest.raises(ValueError, match="At step 9, lam's schedule"):
        trained(lam=Piecewise({0: 1, 9: 2}))
    for schedule in (Cosine(0.01, 0, 64), Piecewise({0: 0, 9: 0.01, 64: 0})):
        agent, env = trained(lr=schedule)
        with pytest.raises(ValueError, match=r"0 since step 64.*Linear\(0.01, 0"):
            rl.train(agent, env, 32)


def test_a_study_notices_another_function(tmp_path):
    def run(lr):
        rl.study(rl.A2C, "CartPole-v1", steps=16, seeds=1, episodes=1, options={"lr": lr}, path=tmp_path / "s", jobs=1)

    run(lambda step: 0.1)
    with pytest.raises(ValueError, match="other settings"):
        run(lambda step: 0.2)
