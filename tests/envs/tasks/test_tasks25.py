"""Reacher: its mechanics against Lagrange's equations, its flaws, and its camera."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from rlbook.envs.tasks.reacher import DT, FRICTION, GAP, PIXEL, STOPS, TIP, TORQUE, VIEW, Reacher, joints


def placed(angles, speeds=(0.0, 0.0), target=(-0.3, 0.8), **settings):
    env = Reacher(**settings)
    env.reset(seed=0)
    env.angles, env.speeds, env.target = list(angles), list(speeds), target
    return env


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"camera": True, "tilt": 25, "payload": 1, "offset": (1, -1)}])
def test_it_passes_gymnasiums_checks(settings):
    check_env(gym.make("rlbook/Reacher-v0", render_mode="rgb_array", **settings).unwrapped)


@pytest.mark.parametrize(
    "settings",
    [
        {"tilt": 91},
        {"tilt": math.nan},
        {"tilt": "steep"},
        {"payload": -1},
        {"offset": 0.1},
        {"offset": (0, 2)},
        {"camera_shift": (0, 0, 0)},
        {"max_steps": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Reacher(**settings)


@pytest.mark.parametrize("action", [0.5, [0, 0, 0], [math.nan, 0]])
def test_bad_actions_are_refused(action):
    with pytest.raises(ValueError, match="two finite numbers"):
        placed((0, 1)).step(action)


def test_the_state_the_reward_and_the_time_limit_by_hand():
    env = placed((0, math.pi / 2), target=(0.56, 0.42), max_steps=2)
    state, reward, *ends, _ = env.step([0, 0])
    np.testing.assert_allclose(state, [0, math.pi / 2, 0, 0, 0.5, 0.5, 0.06, -0.08], atol=1e-6)
    assert reward == pytest.approx(1 / math.e) and ends == [False, False]
    assert env.step([0, 0])[2:4] == (False, True)


@pytest.mark.parametrize(("tilt", "payload"), [(0, 0), (25, 0), (-40, 2)])
def test_a_step_obeys_lagranges_equations(tilt, payload):
    masses = torch.tensor([1.0, 1.0 + payload]).double()

    def places(q):
        return 0.5 * torch.stack([q.cumsum(0).cos(), q.cumsum(0).sin()], 1).cumsum(0)

    def lagrangian(x):
        velocity = torch.autograd.functional.jacobian(places, x[:2], create_graph=True) @ x[2:]
        return masses @ (0.5 * velocity.square().sum(1) - 9.81 * math.sin(math.radians(tilt)) * places(x[:2])[:, 1])

    x, action = torch.tensor([0.7, 1.1, 1.5, -2.0]).double(), np.array([0.4, -0.8])
    env = placed(x[:2].tolist(), x[2:].tolist(), tilt=tilt, payload=payload)
    env.step(action)
    speeds = x.new_tensor(env.speeds)
    slope, curvature = (
        f(lagrangian, x) for f in (torch.autograd.functional.jacobian, torch.autograd.functional.hessian)
    )
    force = curvature[2:] @ torch.cat([x[2:], (speeds - x[2:]) / DT]) - slope[:2]
    np.testing.assert_allclose(force, action * TORQUE - speeds.numpy() * FRICTION, atol=1e-9)
    np.testing.assert_allclose(env.angles, x[:2] + DT * speeds)


@pytest.mark.parametrize("settings", [{}, {"tilt": 90, "payload": 10, "offset": (1, 1)}])
def test_hard_pushes_keep_it_within_its_stops_its_space_and_the_picture(settings):
    env, rng = Reacher(**settings), np.random.default_rng(0)
    for seed in range(20):
        env.reset(seed=seed)
        for action in rng.choice([-5.0, 5.0], (2, 2)).repeat(20, 0):
            assert env.step(action)[0] in env.observation_space
            assert all(low <= q <= high for q, (low, high) in zip(env.angles, STOPS, strict=True))
            x, y = joints(*env.angles)[1]
            assert VIEW[0] + 0.1 < x < VIEW[1] - 0.1 and VIEW[2] + 0.1 < y < VIEW[3] - 0.1
    assert (placed((0, 1)).step([5, -5])[0] == placed((0, 1)).step([1, -1])[0]).all()


def test_an_offset_changes_the_state_but_not_the_reward_or_the_picture():
    (true, paid, *_), (read, also_paid, *_) = (
        placed((0.3, 1), camera=True, offset=offset).step([0, 0]) for offset in ((0, 0), (0.1, -0.2))
    )
    np.testing.assert_allclose(read["state"][[0, 1, *TIP]], [0.4, 0.8, *joints(0.4, 0.8)[1]], atol=1e-6)
    np.testing.assert_allclose(read["state"][TIP] + read["state"][GAP], (-0.3, 0.8), atol=1e-6)
    assert paid == also_paid and (true["image"] == read["image"]).all()


def final_distances(**flaws):
    """Under a spring from each joint to the angle that inverse kinematics gives."""
    env, distances = Reacher(max_steps=100, **flaws), []
    for seed in range(20):
        state, _ = env.reset(seed=seed)
        x, y = state[TIP] + state[GAP]
        elbow = 2 * math.acos(math.hypot(x, y))
        wanted = np.array([math.atan2(y, x) % (2 * math.pi) - elbow / 2, elbow])
        for _ in range(env.max_steps):
            state = env.step(4 * (wanted - state[:2]) - 0.5 * state[2:4])[0]
        distances.append(math.dist(joints(*env.angles)[1], env.target))
    return np.array(distances)


def test_a_script_reaches_every_target_and_each_flaw_makes_it_miss_a_little():
    assert final_distances().max() < 0.002
    for flaws in ({"tilt": 25}, {"offset": (0.06, 0.06)}):
        assert 0.03 < final_distances(**flaws).mean() < 0.15


@pytest.mark.parametrize("shift", [(0, 0), (0.1, -0.05)])
def test_the_camera_shows_the_target_to_a_fraction_of_a_pixel(shift):
    for target in ((-0.6, 0.8), (-0.59, 0.82), (-0.7, 0.1)):
        image = placed((0, 0.5), target=target, camera_shift=shift).photograph()
        ink = 255.0 - image[2, :, :12]
        row, column = ((ink * (index + 0.5)).sum() / ink.sum() for index in np.indices(ink.shape))
        seen = VIEW[0] + PIXEL * column, VIEW[3] - PIXEL * row
        np.testing.assert_allclose(seen, np.subtract(target, shift), atol=0.003)


def test_the_tip_hides_the_middle_of_the_target():
    env = placed((0.5, 1))
    env.target = x, y = joints(0.5, 1)[1]
    red, green, _ = env.photograph()[:, int((VIEW[3] - y) / PIXEL), int((x - VIEW[0]) / PIXEL)]
    assert red < 60 < green
