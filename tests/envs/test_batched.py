"""rl.make(..., backend="batched"), with separate copies as the oracle."""

import numpy as np
import pytest
import torch

import rlbook as rl

STILL = {"name": "ALE/SpaceInvaders-v5", "protocol": "machado2018", "repeat_action_probability": 0.0, "life_loss": True}


def fire(obs, memory, *, explore):
    return torch.ones(len(obs), dtype=torch.long), None


def test_cartpole_stores_only_real_transitions():
    env = rl.make("CartPole-v1", 4, backend="batched", max_episode_steps=5)
    batch = rl.Runner(env, seed=0).collect(fire, 12)
    assert batch.reward.eq(1).all() and batch.truncated.nonzero()[:, 0].unique().tolist() == [4, 9]
    torch.testing.assert_close(batch.next_obs[..., 0], batch.obs[..., 0] + 0.02 * batch.obs[..., 1])


def test_atari_gives_the_single_games_frames_rewards_lives_and_score():
    runners = [rl.Runner(rl.make(rl.envs.atari, backend=x, **STILL), seed=0) for x in ("batched", "sync")]
    ours, oracle = (runner.collect_episodes(fire) for runner in runners)
    assert ours.reward.equal(oracle.reward) and ours.elapsed[:-1].equal(oracle.elapsed[:-1])
    assert ours.obs[3:].equal(oracle.obs[3:])  # its first stacks are padded with black
    assert ours.reward.max() == 1 and np.isinf(ours.elapsed.numpy()).sum() >= 2
    assert runners[0].episodes[0].total == runners[1].episodes[0].total > ours.reward.sum()
    assert runners[0].env.env_fns[0]().life_loss  # the one game that rl.play shows
    assert len(rl.play(lambda obs: 1, runners[0].env, max_steps=2).steps) >= 2


def test_a_class_can_offer_its_own():
    class Mine:
        @staticmethod
        def batched(n, **options):
            return rl.make("CartPole-v1", 2 * n, **options)

    assert rl.make(Mine, 3, backend="batched", max_episode_steps=7).num_envs == 6


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "No batched form of Pendulum-v1"),
        (rl.envs.GridWorld, {}, "No batched form of GridWorld"),
        ("ALE/Pong-v5", {}, "clips the score. Use rl.make"),
        (rl.envs.atari, STILL | {"max_episode_steps": 5}, "counts frames"),
    ],
)
def test_what_would_be_another_task_is_refused(env, options, message):
    import ale_py  # noqa: F401  (it registers its ids)

    with pytest.raises(ValueError, match=message):
        rl.make(env, 2, backend="batched", **options)
