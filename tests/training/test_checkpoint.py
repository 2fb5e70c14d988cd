import json
import os

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import PAIRS, CellAgent, close, same, snapshot, trained

import rlbook as rl
from rlbook._utils import files
from rlbook.schedules import Linear
from rlbook.training import checkpoint


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a folder" / "agent.safetensors"


@pytest.mark.parametrize(("kind", "task"), PAIRS)
def test_a_loaded_agent_is_the_saved_one_and_trains_on_alike(kind, task, path):
    agent, env = trained(kind, task, steps=96, lr=Linear(0.01, 0.001, 500))
    rl.save(agent, str(path), replay=True)
    loaded = rl.load(path)
    assert (type(loaded), loaded.steps, loaded.history) == (kind, agent.steps, agent.history)
    for obs in np.random.default_rng(0).normal(size=(10, *env.single_observation_space.shape)):
        assert np.array_equal(loaded.predict(obs, explore=True), agent.predict(obs, explore=True))
    for each in (agent, loaded):
        rl.train(each, rl.make(task, 2, max_episode_steps=12), 64, progress=False)
    assert same(snapshot(agent), snapshot(loaded))


def test_a_random_agent_loads(path):
    rl.save(rl.RandomAgent(rl.envs.Counter(), seed=4), path)
    assert rl.load(path).options.seed == 4


def test_a_schedule_goes_on_after_loading(path):
    agent, env = trained(n=1, horizon=100, steps=500, epochs=1, lam=Linear(1, 0.1, 1000))
    rl.save(agent, path)
    close(rl.train(rl.load(path), env, 1, progress=False)["lam"].values[-1], 0.55)


def test_a_hook_is_asked_for_only_to_train(path):
    def my_gae(*arguments):
        return rl.estimators.gae(*arguments)

    agent, env = trained(advantage=my_gae)
    rl.save(agent, path)
    rl.save(rl.load(path), path)  # the name survives a second trip
    assert rl.load(path).predict(np.ones(4)) == agent.predict(np.ones(4))
    with pytest.raises(ValueError, match=r"rl.load\(path, advantage=my_gae\)"):
        rl.train(rl.load(path), env, 32, progress=False)
    assert len(rl.train(rl.load(path, advantage=my_gae), env, 32, progress=False)["kl"]) == 3


def test_an_agent_from_a_cell_loads_into_a_new_one(path):
    env = rl.make("CartPole-v1")
    agent = CellAgent(env)
    rl.train(agent, env, 16, progress=False)
    agent.table, agent.counts = torch.arange(3.0), np.arange(2)
    rl.save(agent, path)
    with pytest.raises(ValueError, match="into="):
        rl.load(path)
    loaded = rl.load(path, into=CellAgent(env, seed=9))
    assert same(snapshot(agent), snapshot(loaded))
    assert loaded.table.tolist() == [0, 1, 2] and loaded.counts.tolist() == [0, 1]
    torch.testing.assert_close(loaded.optimizer.state_dict()["state"], agent.optimizer.state_dict()["state"])


def test_an_agent_that_does_not_fit_is_left_as_it_was(path):
    rl.save(trained()[0], path)
    other = trained(hidden=(9,), seed=1)[0]
    before = snapshot(other)
    with pytest.raises(ValueError, match=r"is \[8\] in the file and \[9\] in the agent"):
        rl.load(path, into=other)
    assert same(before, snapshot(other))


def test_damage_anywhere_is_noticed(path):
    rl.save(trained()[0], path)
    good = path.read_bytes()
    flips = [good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in range(0, len(good), 251)]
    for content in [b"", b"hello", good[:-1], good[:100], good + b"x", *flips]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"agent\.safetensors"):
            rl.load(path)


def test_other_files_are_refused(tmp_path):
    torch.save({"x": torch.ones(1)}, tmp_path / "pickle")
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "foreign")
    for name, message in [
        ("pickle", "not an rlbook checkpoint"),
        ("foreign", "not an rlbook checkpoint"),
        (".", "folder"),
    ]:
        with pytest.raises(ValueError, match=message):
            rl.load(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        rl.load(tmp_path / "missing")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 99}, "Upgrade rlbook"), ({"agent": "os.system"}, "not rlbook's own"), ({"spaces": [1]}, "damaged")],
)
def test_a_strange_manifest_is_refused(change, message, path):
    rl.save(trained()[0], path)
    manifest, tensors = checkpoint._read(path)
    text = json.dumps(manifest | change)
    safetensors.torch.save_file(tensors, path, {"rlbook": text, "sha256": files._checksum(text, tensors)})
    with pytest.raises(ValueError, match=message):
        rl.load(path)


def test_a_failed_save_leaves_the_previous_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    rl.save(trained()[0], path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        rl.save(trained(seed=1)[0], path)
    assert rl.load(path).options.seed == 0 and list(path.parent.iterdir()) == [path]


def test_a_new_seed_gives_new_draws(path):
    rl.save(trained()[0], path)
    assert not torch.equal(*(rl.load(path, seed=seed).rng.get_state() for seed in (1, 2)))
