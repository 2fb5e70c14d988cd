"""Lane: its motion, its views and its scripted driver."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlbook.envs.tasks import road
from rlbook.envs.tasks.lane import Lane, driver
from rlbook.envs.tasks.road import curvature

STRAIGHT = 3


def drive(env, policy, seed):
    """The raw states, observations and rewards of an episode, and its last flags."""
    obs, rewards, ends = [env.reset(seed=seed)[0]], [], (False, False)
    states = [env.state]
    while not any(ends):
        seen, reward, *ends, info = env.step(policy(env.state))
        assert info == {"speed": states[0][3]}
        states.append(env.state), obs.append(seen), rewards.append(reward)
    return np.array(states), np.array(obs), np.array(rewards), tuple(ends)


@pytest.fixture
def straight_road(monkeypatch):
    monkeypatch.setattr(road, "WAVES", ((0, 1), (0, 1)))


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("view", ["state", "grid", "raw"])
def test_it_passes_gymnasiums_checks(view, continuous):
    check_env(gym.make("rlbook/Lane-v0", view=view, continuous=continuous, render_mode="rgb_array").unwrapped)


def test_a_fixed_angle_drives_a_circle(straight_road):
    states, *_ = drive(Lane(scatter=0), lambda state: 6, seed=0)
    radius = 2.5 / math.tan(0.3)
    np.testing.assert_allclose(np.hypot(states[:, 0] - states[0, 0], states[:, 1] - radius), radius, rtol=0.02)


def test_a_straight_course_leaves_the_road_where_plane_geometry_says():
    states, _, rewards, ends = drive(Lane(scatter=0), lambda state: STRAIGHT, seed=1)
    angle = np.cumsum([curvature(states[0], x) for x in np.arange(0.005, 60, 0.01)]) * 0.01
    centre = np.cumsum(np.exp(1j * angle)) * 0.01
    gaps = [np.abs(centre - states[0, 3] * 0.1 * t).min() for t in range(len(states))]
    np.testing.assert_allclose(np.abs(states[:, 1]), gaps, atol=0.03)
    np.testing.assert_allclose(rewards, np.maximum(1 - np.abs(states[1:, 1]) / 2, 0))
    assert ends == (True, False) and abs(states[-2, 1]) <= 2 < abs(states[-1, 1])


@pytest.mark.parametrize(("continuous", "least"), [(False, 95), (True, 99)])
def test_the_driver_keeps_to_the_centre_line(continuous, least):
    env = Lane(continuous=continuous)
    for seed in range(10):
        _, _, rewards, ends = drive(env, lambda state: driver(state, continuous), seed)
        assert len(rewards) == 100 and rewards.sum() > least and ends == (False, True)


def test_the_driver_recovers_from_the_edge():
    assert all(abs(drive(Lane(scatter=1.9), driver, seed)[0][-1, 1]) < 0.2 for seed in range(10))


def test_the_seven_actions_are_points_of_the_continuous_range():
    for action, share in [*enumerate(np.linspace(-1, 1, 7)), (6, 5.0)]:
        discrete = drive(Lane(), lambda state, action=action: action, 0)[0]
        np.testing.assert_allclose(discrete, drive(Lane(continuous=True), lambda state, x=share: [x], 0)[0], atol=1e-9)


@pytest.mark.parametrize("view", ["state", "grid", "raw"])
def test_logged_states_can_be_encoded_by_an_env_that_never_ran(view):
    states, obs, *_ = drive(Lane(view, max_steps=20), driver, seed=2)
    np.testing.assert_array_equal([Lane(view).encode(state) for state in states], obs)


def test_the_grid_shows_the_edges_and_moves_them_against_the_car(straight_road):
    encode = Lane("grid").encode
    assert np.flatnonzero(encode([0, 0.25, 0, 5, 0, 0])[0].min(0)).tolist() == [4, 12]
    assert np.flatnonzero(encode([0, 0.75, 0, 5, 0, 0])[0].min(0)).tolist() == [5, 13]
    assert encode([0, 0.25, 0, 5, 0, 0])[0, ::-1, 8].tolist() == ([255] * 4 + [0] * 4) * 2


def test_the_grid_bends_with_the_road():
    left, right = (Lane("grid").encode([0, 0, 0, 5, phase, phase])[0, 0] for phase in (1, 1 + math.pi))
    assert np.average(np.arange(16), weights=left) < 6 and np.average(np.arange(16), weights=right) > 9


def test_two_frames_show_the_speed_and_one_does_not(straight_road):
    env, frames = Lane("grid"), []
    env.reset(seed=0)
    for speed in (5, 10):
        env.state = np.array([0, 0.25, 0, speed, 0, 0])
        frames.append((env.encode(env.state)[0], env.step(STRAIGHT)[0][0]))
    np.testing.assert_array_equal(frames[0][0], frames[1][0])
    for rows, (before, after) in enumerate(frames, 1):
        np.testing.assert_array_equal(after, np.roll(before, rows, 0))


def test_each_episode_has_its_own_speed():
    env = Lane()
    speeds = [env.reset(seed=seed)[1]["speed"] for seed in range(100)]
    assert 4 <= min(speeds) < 4.5 and 9.5 < max(speeds) <= 10


@pytest.mark.parametrize("settings", [{"view": "gird"}, {"scatter": 2}, {"scatter": math.nan}, {"max_steps": 0}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Lane(**settings)


@pytest.mark.parametrize(("continuous", "action"), [(0, -1), (0, 7), (0, 0.5), (1, [math.nan]), (1, [0, 0])])
def test_bad_actions_and_states_are_refused(continuous, action):
    env = Lane(continuous=continuous)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not an action"):
        env.step(action)
    with pytest.raises(ValueError, match="raw state"):
        env.encode([0, 0])
