"""Envs from other packages. Short runs that check shapes and dtypes, and claim no score."""

import sys

import gymnasium as gym
import pytest
import torch
from helpers import small

import rlbook as rl


@pytest.mark.parametrize("kind", [rl.PPO, rl.DQN])
def test_pong_runs_with_the_standard_preprocessing(kind):
    env = rl.make(rl.envs.atari, 2, name="ALE/Pong-v5")
    agent = kind(env, **small(kind, horizon=8, **({"epochs": 1} if kind is rl.PPO else {})))
    assert "value_loss" in rl.train(agent, env, 32, progress=False)
    batch = rl.Runner(env, seed=0).collect(agent.act, 3)
    assert batch.obs.shape == (3, 2, 4, 84, 84) and batch.obs.dtype == torch.uint8
    assert torch.equal(batch.obs[:, :, 1:], batch.next_obs[:, :, :-1])
    assert env.envs[0].unwrapped.ale.getEpisodeFrameNumber() <= 30 + 3 * 4


def test_minigrid_is_seen_as_categories_and_keeps_its_time_limit():
    env = rl.make(rl.envs.minigrid, name="MiniGrid-DoorKey-5x5-v0", max_steps=5)
    agent = rl.PPO(env, seed=0)
    batch = rl.Runner(env, seed=0).collect(agent.act, 5)
    view = agent.encode(batch.obs).view(5, 20, 7, 7)
    assert (view.sum(1) == 3).all() and batch.truncated.flatten().tolist() == [False] * 4 + [True]
    assert len(rl.play(agent, env, seed=0).frames) == 5


@pytest.mark.parametrize(
    ("build", "module"),
    [(rl.envs.atari, "ale_py"), (rl.envs.atari, "cv2"), (rl.envs.minigrid, "minigrid.core.constants")],
)
def test_a_missing_extra_gives_the_install_command(build, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install -e "\.\[{build.__name__}\]"'):
        rl.make(build, name="any")


@pytest.mark.parametrize(
    ("protocol", "sticky", "skip", "actions", "limit", "idles"),
    [
        ("mnih2015", 0, 4, 4, 108_000, True),
        ("machado2018", 0.25, 5, 18, 18_000, False),
        ("gymnasium", 0.25, 4, 4, 108_000, True),
    ],
)
def test_an_atari_protocol_sets_the_emulator(protocol, sticky, skip, actions, limit, idles):
    env = rl.envs.atari("ALE/Breakout-v5", protocol=protocol)
    ale = env.unwrapped.ale
    env.reset(seed=0)
    start = ale.getEpisodeFrameNumber()
    env.step(0)
    assert (start > 0, ale.getEpisodeFrameNumber() - start, env.action_space.n) == (idles, skip, actions)
    assert (ale.getFloat("repeat_action_probability"), ale.getInt("max_num_frames_per_episode")) == (sticky, limit)
    assert env.metadata["render_fps"] * skip == 60  # so rl.play shows it at the console's pace


def test_atari_reports_whole_games_raw_scores_whatever_is_learned_from():
    def game(env):
        runner = rl.Runner(env, seed=0)
        batch = runner.collect_episodes(rl.RandomAgent(env, seed=0).act)
        (end,) = runner.episodes
        return end.total, batch.reward.sum().item(), (batch.discount(0.99) == 0).sum().item()

    def invaders(**options):  # three lives, and 5 points or more for a hit
        return rl.envs.atari("ALE/SpaceInvaders-v5", protocol="mnih2015", **options)

    plain = {"clip_reward": False, "life_loss": False}
    score, learned, stops = game(invaders(**plain))
    assert score == learned > 0 and stops == 1
    same_score, hits, stops = game(invaders())
    assert same_score == score and 0 < hits <= score / 5 and stops >= 3
    assert game(gym.wrappers.ClipReward(invaders(**plain), -1, 1)) == (score, hits, 1)
    with pytest.raises(ValueError, match="mnih2015"):
        rl.envs.atari("ALE/Pong-v5", protocol="mnih")


@pytest.mark.parametrize("kind", [rl.DQN, rl.PPO])
def test_the_network_for_atari_is_the_papers(kind):
    agent = kind(rl.envs.atari("ALE/Pong-v5"), seed=0)
    weights = sum(x.numel() for x in agent.parameters() if x.requires_grad)
    torso = 8_224 + 32_832 + 36_928 + (3_136 + 1) * 512
    assert weights == torso + 513 * (6 if kind is rl.DQN else 7)
