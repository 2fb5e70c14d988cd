"""GoalAndFire: its rules, its exact models, and what its total hides."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy.optimize import brentq

import rlbook as rl
from rlbook.envs.tasks.goal_and_fire import GoalAndFire

UP, RIGHT, DOWN, LEFT = range(4)
SHORT, LONG = ">>>>v" "^###v" ">>>>G" "^^FF#", ">>>>v" "^###v" "^<>>G" "^<FF#"  # fmt: skip


def actions(route):
    return ["^>v<".find(cell) % 4 for cell in route]


def values(grid, route, gamma=0.9):
    """[S, 3]: total, goal, fire."""
    policy, models = torch.eye(4).double()[actions(route)], [grid.mdp, *grid.components.values()]
    return torch.stack([rl.tabular.policy_values(m.transition, m.reward, policy, gamma) for m in models], -1)


@pytest.mark.filterwarnings("error")
def test_it_passes_gymnasiums_checks():
    check_env(gym.make("rlbook/GoalAndFire-v0", render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize(
    ("moves", "goal", "fire", "ends"),
    [
        ([RIGHT] * 3, 1, 0, (True, False)),
        ([RIGHT, DOWN], 0, -1, (True, False)),
        ([UP] * 3, 0, 0, (False, True)),
    ],
)
def test_endings_and_their_components(moves, goal, fire, ends):
    env = GoalAndFire(slip=0, max_steps=3)
    for _ in range(2):  # the clock starts again
        env.reset(seed=0)
        *before, last = (env.step(move)[1:] for move in moves)
        assert all(step == (0, False, False, {"reward_components": {"goal": 0, "fire": 0}}) for step in before)
        assert last == (goal + fire, *ends, {"reward_components": {"goal": goal, "fire": fire}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"slip": 2}, "slip"),
        ({"max_steps": 0}, "max_steps"),
        ({"layout": ["SXG"]}, "G and F"),
        ({"layout": ["FG"]}, "an S"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        GoalAndFire(**settings)


def test_the_components_models_add_up_and_share_their_transitions():
    grid = GoalAndFire(slip=0.3)
    goal, fire = grid.components["goal"], grid.components["fire"]
    torch.testing.assert_close(goal.reward + fire.reward, grid.mdp.reward)
    assert goal.reward.min() == 0 == fire.reward.max()
    assert torch.equal(goal.transition, grid.mdp.transition) and torch.equal(fire.transition, grid.mdp.transition)


def test_sampled_components_match_their_models():
    env, policy, returns = GoalAndFire(slip=0.3), actions(SHORT), np.zeros((3000, 2))
    env.reset(seed=0)
    for row in returns:
        state, ended = env.reset()[0], False
        while not ended:
            state, _, terminated, truncated, info = env.step(policy[state])
            row += 0.9 ** (env.time - 1) * np.array(list(info["reward_components"].values()))
            ended = terminated or truncated
    gap = returns.mean(0) - values(env, SHORT)[env.starts[0], 1:].numpy()
    assert (np.abs(gap) < 4 * returns.std(0) / len(returns) ** 0.5).all()


def test_two_states_of_nearly_equal_value_differ_in_risk():
    start, above = values(GoalAndFire(), SHORT)[[11, 1]]
    assert abs(start[0] - above[0]) < 0.001
    assert start[2] < -0.08 and abs(above[2]) < 1e-12


def test_two_routes_of_equal_value_differ_in_risk():
    def lead(slip):
        return (values(GoalAndFire(slip=slip), SHORT) - values(GoalAndFire(slip=slip), LONG))[11, 0].item()

    tied = GoalAndFire(slip=brentq(lead, 0, 0.4))
    assert lead(0.1) > 0.2 and abs(lead(tied.slip)) < 1e-9 and round(tied.slip, 2) == 0.26
    assert values(tied, SHORT, gamma=1)[11, 2] < -0.25 and abs(values(tied, LONG, gamma=1)[11, 2]) < 1e-12
