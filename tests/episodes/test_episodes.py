"""Recorded episodes: in memory, in their files, and from Minari."""

import json
import shutil
import string
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import Scripted, close, recorded
from minari.data_collector import EpisodeBuffer
from spaces import ACTIONS, OBSERVATIONS

import rlbook as rl
from rlbook.episodes import Episode, Folder
from rlbook.trees import flatten


def assert_equal(a, b):
    np.testing.assert_equal([vars(x) for x in a], [vars(x) for x in b])


@pytest.mark.parametrize("n", [1, 3])
def test_each_row_is_a_true_transition(n):
    episodes = recorded(rl.make("rlbook/Counter-v0", n), 4)
    batch = episodes.batch()
    assert len(episodes) == 4 and torch.equal(batch.next_obs, batch.obs + 1)
    assert torch.equal(batch.first, batch.last.roll(1, 0)) and batch.last.sum() == 4


def test_they_are_the_episodes_that_evaluation_plays():
    env = rl.make("CartPole-v1", 3)
    close(recorded(env, 7).returns, rl.evaluate(rl.RandomAgent(env, seed=0), env, 7, seed=0).returns)


@pytest.mark.parametrize(
    ("observation", "action"), [(None, a) for a in ACTIONS] + [(o, None) for o in OBSERVATIONS], ids=str
)
def test_any_space_survives_the_files_and_the_way_back_to_an_agents_actions(observation, action, tmp_path):
    env = Scripted(observation, action)
    episodes = recorded(env, path=tmp_path / "my demos")
    assert_equal(episodes, read := rl.read_episodes(tmp_path / "my demos"))
    again = read.spaces.to_env(rl.trees.tree_map(lambda x: x[:, 0].numpy(), read.batch().action))
    for path, taken in flatten(again).items():
        close(taken.astype(float), [flatten(action)[path] for action in env.actions], 1e-5)


def test_an_interrupted_recording_keeps_its_finished_episodes_and_can_go_on(tmp_path):
    class Impatient(Scripted):
        def step(self, action):
            if len(self.actions) == 7:
                raise KeyboardInterrupt
            return super().step(action)

    with pytest.raises(KeyboardInterrupt):
        recorded(Impatient(), 5, path=tmp_path)
    recorded(Scripted(length=1), 10, path=tmp_path, source="a script")
    read = rl.read_episodes(tmp_path)
    assert list(map(len, read)) == [3, 3] + [1] * 10 and "by RandomAgent, a script" in repr(read)


@pytest.mark.parametrize("damage", [lambda x: x[:-5], lambda x: b"", lambda x: x[:-1] + bytes([x[-1] ^ 1])])
def test_a_damaged_file_is_named_and_can_be_left_out(damage, tmp_path):
    recorded(Scripted(), 3, path=tmp_path)
    file = tmp_path / "episode_000001.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=r"episode_000001.*skip_damaged=True"):
        rl.read_episodes(tmp_path)
    with pytest.warns(UserWarning, match="Left out.*episode_000001"):
        assert len(rl.read_episodes(tmp_path, skip_damaged=True)) == 2


def test_other_things_at_a_path_are_refused(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError):
        rl.read_episodes(tmp_path / "absent")
    with pytest.raises(ValueError, match="holds no episodes"):
        rl.read_episodes(tmp_path)
    rl.save(rl.RandomAgent(Scripted()), tmp_path / "agent.safetensors")
    with pytest.raises(ValueError, match="not an rlbook episode"):
        rl.read_episodes(tmp_path / "agent.safetensors")
    monkeypatch.setattr("rlbook.episodes.folder.VERSION", 2)
    recorded(Scripted(), path=tmp_path)
    with pytest.raises(ValueError, match="other spaces"):
        Folder(tmp_path, Scripted(Discrete(2)))
    monkeypatch.undo()
    with pytest.raises(ValueError, match="Upgrade rlbook"):
        rl.read_episodes(tmp_path)


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "no episodes"),
        ([Episode(np.zeros((1, 2)), [], [], True)], "at least one"),
        ([Episode(np.zeros((2, 2)), [0, 1], [1, 1], True)], r"Episode 0's obs is float64 \[2, 2\].*cut off"),
        ([Episode(np.zeros((2, 2)), [2], [1], True)], "values that Discrete.2. does not have"),
        ([Episode(np.zeros((2, 2)), [0.5], [1], True)], "does not have"),
        ([{"obs": []}], "is dict"),
    ],
)
def test_bad_episodes_are_refused(episodes, message):
    with pytest.raises(ValueError, match=message):
        rl.Episodes(Scripted(), episodes)


def test_raw_states_can_be_encoded_later_and_sets_joined():
    raw = recorded(gym.make("rlbook/Counter-v0"))
    encoded = raw.encoded(lambda state: np.array([state.item(), -state.item()]), Box(-np.inf, np.inf, (2,)))
    close(encoded[0].obs[:2], [[10, -10], [11, -11]])
    assert len(raw[:1] + raw) == 3
    with pytest.raises(ValueError, match="same wrappers"):
        raw + encoded


def written_by_minari(env, folder, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    episodes, buffers = recorded(env, 3), []
    for index, x in enumerate(episodes):  # its DataCollector would need jax
        last = np.arange(len(x)) == len(x) - 1
        ends = {"terminations": last & x.terminated, "truncations": last & (not x.terminated)}
        buffers.append(EpisodeBuffer(index, observations=x.obs, actions=x.action, rewards=x.reward, infos={}, **ends))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    dataset = minari.create_dataset_from_buffers("test/random-v0", buffers, **spaces)
    return episodes, dataset, folder / "test" / "random-v0"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_a_dataset_that_minari_wrote(name, tmp_path, monkeypatch):
    episodes, _, folder = written_by_minari(gym.make(name, max_episode_steps=20), tmp_path, monkeypatch)
    for path in (folder, folder / "data", folder / "data" / "main_data.hdf5"):
        read = rl.read_episodes(path)
        assert_equal([Episode(x.obs, x.action, x.reward, x.terminated, "RandomAgent") for x in read], episodes)
    assert read[0].source == "the Minari dataset test/random-v0"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minaris_images_and_its_damaged_files(tmp_path, monkeypatch):
    _, dataset, folder = written_by_minari(Scripted(Box(0, 255, (32, 32, 3), np.uint8)), tmp_path, monkeypatch)
    np.testing.assert_equal(rl.read_episodes(folder)[1].obs, dataset[1].observations)
    data, metadata = folder / "data" / "main_data.hdf5", folder / "data" / "metadata.json"
    data.write_bytes(data.read_bytes()[:2000])
    with pytest.raises(ValueError, match="cut short or damaged"):
        rl.read_episodes(folder)
    metadata.write_text(json.dumps({"env_spec": "{}"}))
    with pytest.raises(ValueError, match="observation_space"):
        rl.read_episodes(folder)


def test_folders_that_were_joined_by_renaming_are_read_whole(tmp_path):
    for length, folder in enumerate(("a", "b"), 1):
        recorded(Scripted(length=length), 5, path=tmp_path / folder)
    names = ["episode_000000 (2)", "episode_000001 - Copy", "episode_2", "b_episode_000003", "the last"]
    for file, name in zip(sorted((tmp_path / "b").glob("episode*")), names, strict=True):
        shutil.copy(file, tmp_path / "a" / f"{name}.safetensors")
    rl.save(rl.RandomAgent(Scripted()), tmp_path / "a" / "expert.safetensors")
    (tmp_path / "a" / "._episode_000000.safetensors").write_bytes(b"what macOS leaves on a drive")
    recorded(Scripted(length=3), 1, path=tmp_path / "a")
    assert sorted(map(len, rl.read_episodes(tmp_path / "a"))) == [1] * 5 + [2] * 5 + [3]


def test_writers_that_share_a_folder_lose_nothing(tmp_path):
    episodes = recorded(env := Scripted(), 30)
    folders = [Folder(tmp_path, env) for _ in range(4)]
    other = Folder(tmp_path, Scripted(Discrete(3)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda folder: folder.add(episodes), folders))
    with pytest.raises(ValueError, match="other spaces"):
        other.add(recorded(Scripted(Discrete(3)), 1))
    assert len(rl.read_episodes(tmp_path)) == 120


@pytest.mark.filterwarnings("ignore")
def test_a_minigrid_dataset_is_read_as_rlbook_sees_that_env(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ours = rl.envs.minigrid(name := "MiniGrid-Empty-5x5-v0", max_episode_steps=3)
    plain = gym.make(name, max_episode_steps=3)
    seen = [plain.reset(seed=0)[0], *(plain.step(x)[0] for x in (2, 1, 2))]
    text = gym.spaces.Text(99, charset=string.printable)
    for label, space in (("grid", {"mission": text}), ("chat", {"mission": text, "reply": text})):
        space = gym.spaces.Dict(dict(plain.observation_space) | space)
        obs = {key: [x.get(key, "hi") for x in seen] for key in space}
        buffer = EpisodeBuffer(0, 0, None, obs, [2, 1, 2], [0.0] * 3, [False] * 3, [False, False, True])
        minari.create_dataset_from_buffers(f"{label}-v0", [buffer], observation_space=space, action_space=Discrete(7))
    episodes = rl.read_episodes(tmp_path / "grid-v0")
    np.testing.assert_equal(episodes[0].obs, [ours.reset(seed=0)[0], *(ours.step(x)[0] for x in (2, 1, 2))])
    assert rl.fit(rl.BC(ours, seed=0), episodes, 1, progress=False).count("loss") == 1
    with pytest.raises(ValueError, match=r"text as obs\['mission'\], obs\['reply'\].*minari.load_dataset"):
        rl.read_episodes(tmp_path / "chat-v0")
