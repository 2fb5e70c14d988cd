"""Rooms and Forest: their rules, and that chance alone does not find their rewards."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlbook.envs.tasks.forest import GRASS, HIGH, LOW, MOVES, TREE, Forest
from rlbook.envs.tasks.rooms import Rooms


def play(env, new_policy, episodes):
    """The return of each episode. `new_policy()` gives a function from an observation to an action."""
    totals = np.zeros(episodes)
    for seed in range(episodes):
        obs, policy, over = env.reset(seed=seed)[0], new_policy(), False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            totals[seed], over = totals[seed] + reward, terminated or truncated
    return totals


@pytest.mark.parametrize(("name", "settings"), [("Rooms", {}), ("Rooms", {"channels": 3}), ("Forest", {})])
def test_gymnasium_accepts_it(name, settings):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(f"rlbook/{name}-v0", render_mode="rgb_array", **settings).unwrapped)


@pytest.mark.parametrize(
    ("task", "name", "value"),
    [
        (Rooms, "channels", -1),
        (Rooms, "max_steps", 0),
        (Rooms, "render_mode", "human"),
        (Forest, "size", 1),
        (Forest, "trees", 49),
        (Forest, "chops", 0.5),
        (Forest, "render_mode", "human"),
    ],
)
def test_bad_settings(task, name, value):
    with pytest.raises(ValueError, match=name):
        task(**{name: value})


@pytest.mark.parametrize("task", [Rooms, Forest])
def test_the_limit_truncates_and_a_bad_action_is_refused(task):
    env = task(max_steps=2)
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(2)] == [(False, False), (False, True)]
    with pytest.raises(ValueError, match="action must be"):
        env.step(-1)


def guide(env):
    return lambda obs: env.distance[tuple(env.successor[obs[0], obs[1]].T)].argmin()


def test_a_script_that_knows_the_way_crosses_the_rooms_and_a_random_walk_does_not():
    env = Rooms(max_steps=28)
    assert play(env, lambda: guide(env), 1) == 1 and env.time == env.distance[env.start] == 28
    chance = np.zeros(env.walls.shape)  # of arriving within so many random steps, from each cell
    for _ in range(Rooms().max_steps):
        chance[env.goal] = 1
        chance = chance[env.successor[..., 0], env.successor[..., 1]].mean(-1)
    assert 0 < chance[env.start] < 1e-4


def test_the_tv_flickers_in_its_room_alone():
    env, seen = Rooms(channels=3), {True: set(), False: set()}
    for seed in range(5):
        obs = env.reset(seed=seed)[0]
        for _ in range(28):
            obs = env.step(guide(env)(obs))[0]
            seen[env.tv_room[obs[0], obs[1]]].add(obs[2])
    assert seen == {True: {1, 2, 3}, False: {0}}


def test_a_tree_falls_only_to_an_unbroken_run_of_chops():
    env = Forest(size=2, trees=3, chops=3)
    env.reset(seed=0)
    steps = [env.step(action) for action in (LOW, HIGH, HIGH, HIGH, LOW, 0, HIGH, LOW, HIGH)]
    assert [step[0][9] for step in steps] == [0, 1, 0, 1, 2, 0, 1, 2, 0]
    assert [step[1] for step in steps] == [0] * 8 + [1] and (steps[-1][0][:9] == TREE).sum() == 2


def woodcutter(rng, remember):
    """Fells any tree in sight. Otherwise it steps at random, or towards the nearest cell that it has not yet seen."""
    place, known = np.zeros(2, int), {}

    def policy(obs):
        window = obs[:9].reshape(3, 3)
        if not remember:
            known.clear()
        for (row, column), kind in np.ndenumerate(window):
            known[place[0] + row - 1, place[1] + column - 1] = kind
        if TREE in obs[[1, 3, 5, 7]]:
            return HIGH + obs[9] % 2
        free = [move for move in rng.permutation(4) if window[1 + MOVES[move][0], 1 + MOVES[move][1]] == GRASS]
        targets = [cell for cell, kind in known.items() if kind == TREE]
        if remember and not targets:
            edge = {(r + dr, c + dc) for (r, c), kind in known.items() if kind == GRASS for dr, dc in MOVES}
            targets = list(edge - known.keys())
        move = min(free, key=lambda move: np.abs(place + MOVES[move] - (targets or [place])).sum(1).min())
        place[:] += MOVES[move]
        return move

    return policy


def test_a_woodcutter_clears_the_forest_best_with_a_memory_and_a_random_walk_fells_nothing():
    env, rng = Forest(), np.random.default_rng(0)
    mindful, forgetful = (play(env, lambda on=on: woodcutter(rng, on), 100).mean() for on in (True, False))
    assert mindful > 2.7 and 1.5 < forgetful < mindful - 0.3
    assert play(env, lambda: lambda obs: rng.integers(6), 300).sum() == 0
