"""Envs from other packages. Short runs that check shapes and dtypes, and claim no score."""

import sys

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
