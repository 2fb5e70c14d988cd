"""Images and other observations with structure: their features, their way through the runner, and their storage."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from helpers import Scripted, close, small, zeros

import rlbook as rl
from rlbook.envs import Counter, Spaces
from rlbook.nets.torsos import FullyConv, Relational
from rlbook.replay import PrioritizedReplay, Replay, SegmentReplay
from rlbook.trees import flatten, tree_map, unflatten


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (pixels(8, 9), (1, 8, 9)),
        (pixels(8, 9, 3), (3, 8, 9)),
        (pixels(4, 8, 9), (4, 8, 9)),
        (pixels(4, 8, 9, 3), (12, 8, 9)),
        (Box(0, 1, (2, 5, 8, 9)), (2, 5, 8, 9)),
        (MultiBinary((8, 9)), (1, 8, 9)),
        (MultiDiscrete(np.array([2, 5])[:, None, None] * np.ones((8, 9), int)), (7, 8, 9)),
        (pixels(4, 84, 84), (4, 84, 84)),
        (pixels(16, 8, 8), (16, 8, 8)),
        (Box(0, 1, (4, 8, 9, 1)), (4, 8, 9)),
        (Box(0, 1, (8, 9)), None),
        (Box(0, np.ones((4, 3, 3), np.float32) * np.float32([1000, 1, 1])), None),
        (Box(-np.inf, np.inf, (3, 8, 9)), None),
        (pixels(2, 2, 3), None),
    ],
)
def test_what_counts_as_an_image(space, shape):
    agent = rl.DQN(Scripted(space), seed=0)
    assert [part.shape for part in agent.spaces.images] == ([shape] if shape else [])
    assert (agent.critic.torso is None) == (shape is None)
    assert agent.q(np.stack([[space.sample()] * 2] * 3)).shape == (3, 2, 2)


def test_features_by_hand():
    image = torch.zeros(4, 5, 2, dtype=torch.uint8)
    image[1, 2, 1] = 5
    features = Spaces(Box(0, 10, (4, 5, 2), np.uint8), Discrete(2)).features(image).view(2, 4, 5)
    assert features[1, 1, 2] == features.sum() == 0.5
    layer = torch.tensor([[0, 1, 2]] * 3)
    close(Spaces(MultiDiscrete(np.full((3, 3), 3)), Discrete(2)).features(layer), torch.eye(3).repeat(1, 3))
    close(Spaces(MultiDiscrete([2, 3], start=[1, -1]), Discrete(2)).features(torch.tensor([2, -1])), (0, 1, 1, 0, 0))


@pytest.mark.parametrize(("kind", "reach"), [(FullyConv, 4), (Relational, 9)])
def test_a_cell_sees_three_cells_along_unless_it_attends(kind, reach):
    torch.manual_seed(0)
    torso, screen = kind(Spaces(MultiBinary((3, 9)), Discrete(2))), torch.rand(1, 27, requires_grad=True)
    (gradient,) = torch.autograd.grad(torso(screen)[0, :8, 1, 0].sum(), screen)
    assert gradient.view(3, 9).any(0).tolist() == [True] * reach + [False] * (9 - reach)


def test_attention_starts_uneven_and_sums_to_one():
    torch.manual_seed(0)
    spaces = Spaces(MultiBinary((3, 5)), Discrete(2))
    grid, weights = Relational(spaces, heads=4, blocks=2).relate(torch.eye(15)[:6])
    assert grid.shape == (6, 32, 3, 5) and weights.shape == (6, 2, 4, 15, 15)
    close(weights.sum(-1), np.ones(6 * 2 * 4 * 15))
    assert weights[:, 0].amax(-1).mean() > 1.5 / 15
    for bad in ({"heads": 3}, {"blocks": 0}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            Relational(spaces, **bad)


def test_only_plain_numbers_are_normalised():
    env = Scripted(Dict(a=pixels(3, 3), action_mask=Box(1, 1, (2,)), z=Box(50, 60, (1,))))
    agent = rl.A2C(env, **small(rl.A2C))
    rl.train(agent, env, 64, progress=False)
    features = agent.encode({"a": np.full((3, 3), 51, np.uint8), "action_mask": np.ones(2), "z": np.array([55.0])})
    assert abs(features[0]) < 0.5
    close(features[1:], [1, 1] + [0.2] * 9)


def nested(length=3):
    space = Dict(count=Box(0, 1e6, (1,), np.float64), more=Tuple([Discrete(10), pixels(16, 16)]))
    shown = {"count": np.zeros(1), "more": None}  # one dict and one array, used again at every step

    def show(obs):
        shown["count"][:], shown["more"] = obs, (int(obs[0]) % 10, np.full((16, 16), obs[0] % 256, np.uint8))
        return shown

    return TransformObservation(Counter(length), show, space)


@pytest.mark.parametrize("mode", [None, "NextStep", "Disabled"])
def test_nested_observations_keep_their_form_and_their_true_successors(mode):
    builders = [nested, lambda: nested(2)]
    env = gym.vector.SyncVectorEnv(builders) if mode is None else AsyncVectorEnv(builders, autoreset_mode=mode)
    batch = rl.Runner(env, seed=0).collect(rl.RandomAgent(env, seed=0).act, 6)
    env.close()
    close(batch.obs["count"][:, 0], (10, 11, 12, 20, 21, 22))
    close(batch.reset_obs["count"][:, 1], (11, 20, 21, 30, 31, 40))
    assert [x.dtype for x in flatten(batch.obs).values()] == [torch.float64, torch.int64, torch.uint8]
    assert all(flatten(tree_map(lambda now, later: bool((later == now + 1).all()), batch.obs, batch.next_obs)).values())


@pytest.mark.parametrize(
    ("obs", "error", "message"),
    [
        ({"a": np.zeros(2)}, ValueError, r"no obs\['b'\]"),
        ({"a": np.zeros(3), "b": [0]}, ValueError, r"shape \(3,\) as obs\['a'\]"),
        ({"a": np.zeros(2), "b": [2]}, ValueError, "cannot hold"),
        ({"a": np.array([0, np.nan]), "b": [0]}, FloatingPointError, "copy 0"),
    ],
)
def test_a_wrong_part_is_named(obs, error, message):
    env = TransformObservation(Counter(), lambda _: obs, Dict(a=Box(0, 1, (2,)), b=MultiDiscrete([2])))
    agent = rl.RandomAgent(env)
    with pytest.raises(error, match=message):
        rl.train(agent, env, 1, progress=False)
    with pytest.raises(error, match="predict"):
        agent.predict(obs)


def test_weights_are_not_loaded_into_an_agent_that_reads_other_features(tmp_path):
    def agent(*parts):
        return rl.A2C(Scripted(Dict(list(parts))), seed=0)

    a, b = ("a", Box(0, 1, (2,))), ("b", Box(0, 1, (2,)))
    rl.save(agent(a, b, ("c", pixels(3, 3))), tmp_path / "agent")
    for other in (agent(b, a, ("c", pixels(3, 3))), agent(a, b, ("c", Box(0, 5, (3, 3), np.uint8)))):
        with pytest.raises(ValueError, match="trained with features="):
            rl.load(tmp_path / "agent", into=other)


def test_trees_flatten_and_come_back():
    tree = {"b": (1, {"c": 2}), "a": 3}
    assert flatten(tree) == {("b", 0): 1, ("b", 1, "c"): 2, ("a",): 3} and unflatten(flatten(tree)) == tree


def stacked(length, padding):
    return FrameStackObservation(Scripted(pixels(16, 16), length=length), 4, padding_type=padding)


@pytest.mark.parametrize("padding", ["reset", "zero"])
@pytest.mark.parametrize("kind", [Replay, PrioritizedReplay])
def test_every_stack_comes_back_as_the_agent_saw_it(kind, padding):
    env = gym.vector.SyncVectorEnv([lambda length=length: stacked(length, padding) for length in (1, 3, 7)])
    runner, replay, rows = rl.Runner(env, seed=0), kind(20), []
    for horizon in (1, 4, 2, 9, 1, 3):
        if horizon == 2:
            runner.restart()
        batch = runner.collect(zeros, horizon)
        replay.add(batch)
        rows += zip(batch.obs.flatten(0, 1), batch.next_obs.flatten(0, 1), strict=True)
        state, replay = replay.state(), kind(20) if horizon == 9 else replay
        if horizon == 9:
            replay.restore(state)
        sample = replay.read(np.arange(len(rows) - len(replay), len(rows)) % 20)
        for got, wanted in zip((sample.obs, sample.next_obs), zip(*rows[-20:], strict=True), strict=True):
            assert got.dtype == torch.uint8 and torch.equal(got, torch.stack(wanted))


def test_a_stack_costs_about_one_frame():
    runner, replay = rl.Runner(FrameStackObservation(Scripted(pixels(84, 84), length=50), 4), seed=0), Replay(100)
    for _ in range(40):
        replay.add(runner.collect(zeros, 4))
    assert 84 * 84 < replay.nbytes / 100 < 1.1 * 84 * 84
    assert sum(x.nbytes for x in replay.state().values()) / 100 < 1.1 * 84 * 84


@pytest.mark.parametrize("build", [lambda: Replay(12, n_step=2), lambda: SegmentReplay(12, 2)])
def test_replay_holds_nested_observations(build):
    env, replay, copy = rl.make(nested, 2), build(), build()
    runner = rl.Runner(env, seed=0)
    for _ in range(5):
        replay.add(runner.collect(rl.RandomAgent(env, seed=0).act, 2))
    copy.restore(replay.state())
    for sample in (store.sample(30, torch.Generator().manual_seed(0)) for store in (replay, copy)):
        for obs in (sample.obs, sample.next_obs):
            assert (obs["more"][1][..., 0, 0] == obs["count"][..., 0]).all()
        gaps = set((sample.next_obs["count"] - sample.obs["count"]).flatten().tolist())
        assert gaps == ({1, 2} if isinstance(replay, Replay) else {1})
