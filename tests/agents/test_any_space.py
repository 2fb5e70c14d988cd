"""Every agent on seeded draws of spaces, through training, saving, loading and recording."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import Scripted, same, snapshot

import rlbook as rl
from rlbook.agents import AGENTS

SHAPES = [(), (1,), (3,), (1, 1), (2, 3), (4, 4), (3, 4, 2), (2, 1, 2, 1), (1, 3, 3, 3), (1, 2, 1, 2, 1)]
WHOLE = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
QUICK = {"horizon": 4, "hidden": (4,), "epochs": 1, "warmup": 4, "batch_size": 4, "gradient_steps": 2, "capacity": 32}
QUICK |= {"plan_length": 2, "candidates": 4, "elites": 2}

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")  # gymnasium's, about the draws


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def box(rng, shape=None, bounded=False):
    shape = pick(rng, SHAPES) if shape is None else shape
    dtype = pick(rng, [np.float16, np.float32, np.float64] * 3 + WHOLE + [np.bool_])
    kind = np.dtype(dtype).kind
    if kind == "b":
        return Box(0, 1, shape, dtype)
    size = pick(rng, [(), shape])  # one range for all the entries, or one for each
    low = np.broadcast_to(rng.integers(0 if kind == "u" else -50, 50, size), shape).astype(dtype)
    high = (low + rng.integers(0, 70, size)).astype(dtype)
    if kind == "f":
        low, high = (x * dtype(scale) for scale in [pick(rng, [1, 1, 1e-3, 100])] for x in (low, high))
    low, high = np.asarray(low, dtype), np.asarray(high, dtype)
    if kind != "u" and not bounded:
        low, high = pick(rng, [low, low, -np.inf]), pick(rng, [high, high, np.inf])
    return Box(low, high, shape, dtype)


def discrete(rng):
    dtype = pick(rng, WHOLE)
    return Discrete(rng.integers(1, 5), start=rng.integers(0 if np.dtype(dtype).kind == "u" else -9, 9), dtype=dtype)


def space(rng, depth=2):
    shape = pick(rng, SHAPES[1:])
    match rng.integers(7 if depth else 5):
        case 0 | 1:
            return box(rng)
        case 2:
            return discrete(rng)
        case 3:
            counts = np.broadcast_to(rng.integers(1, 4, pick(rng, [(), shape])), shape)
            return MultiDiscrete(counts, pick(rng, WHOLE), start=rng.integers(0, 5, shape))
        case 4:
            return MultiBinary(pick(rng, [shape, np.array(shape), 3]))
        case 5:
            return Tuple(space(rng, depth - 1) for _ in range(rng.integers(1, 3)))
    keys = rng.permutation(["a", "b c", "x/y.z", "[0]", "é"])[: rng.integers(1, 3)]
    return Dict([(str(key), space(rng, depth - 1)) for key in keys])


def spaces_for(kind, rng):
    if kind is rl.MPC:
        return box(rng, (3,)), pick(rng, [discrete(rng), box(rng, bounded=True)])
    if kind is rl.IQL:
        return space(rng), pick(rng, [discrete(rng), box(rng, bounded=True)])
    return space(rng), {"any": space, "discrete": discrete, "bounded": lambda x: box(x, bounded=True)}[kind.actions](
        rng
    )


@pytest.mark.parametrize("kind", AGENTS.values())
@pytest.mark.parametrize("seed", range(12))
def test_every_agent_takes_any_space_that_it_claims(kind, seed, tmp_path):
    seen, acted = spaces_for(kind, np.random.default_rng([seed, list(AGENTS.values()).index(kind)]))
    env = rl.make(lambda: Scripted(*copy.deepcopy([seen, acted])), 2)  # it asserts that each action is valid
    agent = kind(
        env, seed=0, **{name: x for name, x in QUICK.items() if name in kind.options_type.__dataclass_fields__}
    )

    recorded = rl.demonstrate(agent, env, 2, path=tmp_path / "episodes", seed=0, explore=True)
    episodes = rl.read_episodes(tmp_path / "episodes")
    np.testing.assert_equal(*([(x.obs, x.action) for x in each] for each in (recorded, episodes)))
    if kind is rl.BC:
        rl.fit(agent, episodes, 1, progress=False)
    else:
        rl.train(agent, env, 16, progress=False)

    rl.save(agent, tmp_path / "agent", replay=True)
    loaded, obs = rl.load(tmp_path / "agent"), env.envs[0].reset(seed=0)[0]
    action = agent.predict(obs)
    assert same(snapshot(agent), snapshot(loaded)) and acted.contains(action)
    np.testing.assert_equal(loaded.predict(obs), action)
    if kind is not rl.BC:
        assert len(rl.train(loaded, env, 8, progress=False)["episode_return"]) > agent.history.count("episode_return")


@pytest.mark.parametrize("empty", [Box(0, 1, (0,)), Box(0, 1, (2, 0)), MultiDiscrete([])])
@pytest.mark.parametrize("side", ["observation", "action"])
def test_a_part_with_no_numbers_is_refused_at_construction(empty, side):
    with pytest.raises(ValueError, match=rf"The {side}\[1\] is .* holds no numbers"):
        rl.PPO(Scripted(**{side: Tuple([Discrete(2), empty])}))
