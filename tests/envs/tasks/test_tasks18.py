"""Muster, Beacon, Pairs and Altitude: their rules, and that each needs what chapter 18 gives its agent."""

import itertools
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlbook.envs.tasks.altitude import Altitude
from rlbook.envs.tasks.beacon import Beacon
from rlbook.envs.tasks.muster import FLAG, SELECT, SEND, SOLDIER, TRAIN, WAIT, Muster
from rlbook.envs.tasks.pairs import Pairs


def mean_return(env, policy, episodes):
    """`policy(frames, rng)` sees the episode's observations so far."""
    rng, total = np.random.default_rng(0), 0.0
    env.reset(seed=0)
    for _ in range(episodes):
        frames, ended = [env.reset()[0]], False
        while not ended:
            frame, reward, terminated, truncated, _ = env.step(policy(frames, rng))
            frames, total, ended = [*frames, frame], total + reward, terminated or truncated
    return total / episodes


@pytest.mark.parametrize(
    ("name", "settings"),
    [("Muster", {}), ("Beacon", {}), ("Pairs", {}), *(("Altitude", {"view": v}) for v in ("volume", "two", "top"))],
)
def test_gymnasium_finds_no_fault(name, settings):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(f"rlbook/{name}-v0", render_mode="rgb_array", **settings).unwrapped)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Muster, {"size": 3}),
        (Muster, {"max_steps": 0}),
        (Beacon, {"size": 2}),
        (Beacon, {"dark": 0}),
        (Pairs, {"colours": 1}),
        (Pairs, {"colours": 7}),
        (Pairs, {"gap": -1}),
        (Altitude, {"view": "side"}),
        (Altitude, {"size": 2.5}),
    ],
)
def test_a_bad_setting_is_named(kind, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        kind(**settings)


@pytest.mark.parametrize("kind", [Muster, Beacon, Altitude])
def test_a_size_may_be_a_whole_float(kind):
    assert kind(size=5.0).observation_space == kind(size=5).observation_space


@pytest.mark.parametrize(
    ("kind", "action"), [(Muster, {"function": 0, "pixel": 36}), (Beacon, -1), (Pairs, 21), (Altitude, 6)]
)
def test_an_action_out_of_range_is_refused(kind, action):
    (env := kind()).reset(seed=0)
    with pytest.raises(ValueError, match="is not an action"):
        env.step(action)


@pytest.mark.parametrize(
    ("kind", "action", "steps"), [(Muster, {"function": WAIT, "pixel": 0}, 15), (Beacon, 0, 4), (Altitude, 0, 10)]
)
def test_time_limits_truncate(kind, action, steps):
    (env := kind()).reset(seed=0)
    assert [env.step(action)[2:4] for _ in range(steps)] == [(False, False)] * (steps - 1) + [(False, True)]


def test_a_round_of_muster():
    (env := Muster()).reset(seed=0)

    def order(function, place=(0, 0)):
        obs, reward, *_ = env.step({"function": function, "pixel": 6 * place[0] + place[1]})
        return obs["action_mask"]["function"].tolist(), reward

    def away(place, cells):
        return place[0], place[1] + (cells if place[1] < 3 else -cells)

    assert order(SELECT) == order(SEND, env.flag) == ([1, 1, 0, 0], 0)
    assert order(TRAIN) == order(SEND, env.flag) == order(SELECT, away(env.soldier, 2)) == ([1, 0, 1, 0], 0)
    assert order(SELECT, away(env.soldier, 1)) == order(SEND, away(env.flag, 2)) == order(TRAIN) == ([1, 0, 1, 1], 0)
    assert order(SEND, away(env.flag, 1)) == ([1, 1, 0, 0], 1)
    assert SOLDIER not in env.screen[0] and not env.screen[1].any() and (env.minimap[0] == FLAG).sum() == 1


def commander(*sees, guess=lambda rng: rng.integers(36)):
    def policy(frames, rng):
        obs = frames[-1]
        function = np.flatnonzero(obs["action_mask"]["function"])[-1]
        picture, kind = ("minimap", FLAG) if function == SEND else ("screen", SOLDIER)
        return {"function": function, "pixel": (obs[picture][0] == kind).argmax() if picture in sees else guess(rng)}

    return policy


def test_muster_needs_both_pictures():
    def quarter(rng):  # these four clicks cover the grid with no overlap
        return rng.choice([7, 10, 25, 28])

    assert mean_return(Muster(), commander("screen", "minimap"), 20) == 5
    assert mean_return(Muster(), commander(), 500) == pytest.approx(1.0, abs=0.1)
    assert mean_return(Muster(), commander(guess=quarter), 200) < 1.6
    for picture in ("screen", "minimap"):
        assert mean_return(Muster(), commander(picture, guess=quarter), 200) < 2.6


def test_beacon_needs_a_memory():
    assert mean_return(Beacon(), lambda frames, rng: frames[0].argmax(), 20) == 3
    forgetful = mean_return(Beacon(), lambda frames, rng: frames[-1].argmax() or rng.integers(36), 2000)
    assert forgetful == pytest.approx(3 / 36, abs=0.02)


def test_pairs_needs_the_distant_cue():
    def click(board, colour):
        return np.flatnonzero(board == colour)[np.argwhere(board == colour)[:, 1].argmax()]

    assert mean_return(Pairs(), lambda frames, rng: click(frames[0], frames[0][0, 0]), 50) == 1
    assert mean_return(Pairs(), lambda frames, rng: click(frames[0], 1), 1500) == pytest.approx(1 / 3, abs=0.04)
    assert mean_return(Pairs(), lambda frames, rng: 0, 20) == 0  # the cue does not match itself
    board = Pairs().reset(seed=0)[0]
    assert not board[:, 1:4].any() and sorted(board[:, 4:][board[:, 4:] > 0]) == [1, 2, 3]


def pilot(frames, rng):
    """Close the gap along the first axis on which one shows. If none does, climb or dive at random."""
    for name, picture in frames[-1].items():
        drone, balloon = np.argwhere(picture)[:, 1:]
        for axis, gap in zip({"volume": (0, 1, 2), "side": (0, 2), "top": (1, 2)}[name], balloon - drone, strict=True):
            if gap:
                return 2 * axis + (gap > 0)
    return rng.integers(2)


def test_altitude_needs_more_than_the_top_view():
    assert mean_return(Altitude("two"), pilot, 20) == mean_return(Altitude("volume"), pilot, 20) == 10
    assert mean_return(Altitude("top"), pilot, 600) == pytest.approx(5.3, abs=0.3)


def test_the_views_are_the_volumes_shadows():
    envs = Altitude("volume"), Altitude("two")
    whole, views = (env.reset(seed=3)[0] for env in envs)
    for action in itertools.islice(itertools.cycle(range(6)), 9):
        assert (views["top"] == whole["volume"].any(1)).all() and (views["side"] == whole["volume"].any(2)).all()
        whole, views = (env.step(action)[0] for env in envs)
