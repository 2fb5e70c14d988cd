"""Breakout's rules, and that no ball is out of reach."""

import copy

import numpy as np
import pytest

from rlbook.envs.tasks.breakout import HEIGHT, Breakout


def placed(ball, down, right):
    env = Breakout()
    env.reset(seed=0)
    env.ball, env.down, env.right = ball, down, right
    return env


@pytest.mark.parametrize(
    ("start", "after"),
    [
        (((6, 3), 1, 1), ((7, 4), 1, 1, 0, False)),
        (((6, 7), 1, 1), ((7, 7), 1, -1, 0, False)),  # the side
        (((4, 3), -1, 1), ((5, 4), 1, 1, 1, False)),  # a brick
        (((10, 2), 1, 1), ((9, 3), -1, -1, 0, False)),  # the paddle's left half
        (((10, 3), 1, 1), ((9, 4), -1, 1, 0, False)),  # its right half
        (((10, 4), 1, 1), ((11, 5), 1, 1, 0, True)),  # past it
    ],
)
def test_one_step_by_hand(start, after):
    env = placed(*start)
    obs, reward, terminated, *_ = env.step(1)
    assert (env.ball, env.down, env.right, reward, terminated) == after
    assert (obs[*env.ball, 0], obs[*start[0], 0], (obs[..., 2] > 0).sum()) == (255, 100, 24 - reward)


def landing(env):
    ahead = copy.copy(env)
    ahead.bricks, ahead.paddle = env.bricks.copy(), -5
    for _ in range(60):
        if ahead.ball[0] < HEIGHT - 1:
            ahead._move_ball()
    return ahead.ball[1]


def test_the_last_brick_ends_the_game():
    env = placed((4, 3), -1, 1)
    env.bricks[:] = False
    env.bricks[3, 4] = True
    assert env.step(1)[1:4] == (1, True, False)


def test_a_script_that_looks_ahead_never_loses_the_ball_and_chance_breaks_next_to_nothing():
    def played(policy, seed):
        env, rng = Breakout(), np.random.default_rng(seed)
        env.reset(seed=seed)
        while not any(env.step(policy(env, rng))[2:4]):
            assert not env.bricks[env.ball]
        return env

    def script(env, rng):  # it offers each half of the paddle in turn, and does not aim
        return 1 + np.sign(landing(env) - (env.score + env.steps // 50) % 2 - env.paddle)

    assert all(played(script, seed).ball[0] < HEIGHT - 1 for seed in range(5))
    assert np.mean([played(lambda env, rng: rng.integers(3), seed).score for seed in range(50)]) < 1
