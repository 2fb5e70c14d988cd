import json
import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from gymnasium.utils.env_checker import check_env
from helpers import LEARNERS, Scripted, close, small
from spaces import ACTIONS, HUGE, OBSERVATIONS

import rlbook as rl
from rlbook.envs import Spaces
from rlbook.envs.serialized import space_from_json, space_to_json


@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("rlbook/")])
def test_own_tasks_pass_gymnasiums_checker(name):
    env = gym.make(name, render_mode="rgb_array").unwrapped
    check_env(env)
    assert env.render().shape[2] == 3


def test_only_finite_bounds_count_as_bounds():
    assert [Spaces(Discrete(1), space).bounded for space in ACTIONS] == [False] + [True] * 7 + [False] * 10


def test_actions_are_rescaled_per_dimension():
    spaces = Spaces(Discrete(1), Box(np.float32([0, 10]), np.float32([1, 20])))
    close(spaces.to_env(np.array([[0.0, 0], [-1, 1], [5, -5]])), [[0.5, 15], [0, 20], [1, 10]])


def test_unbounded_actions_are_not_rescaled():
    spaces = Spaces(Discrete(1), Box(np.float32([-HUGE, 0]), np.float32([HUGE, np.inf])))
    close(spaces.to_env(np.array([[-3.0, 4], [3, -4]])), [[-3, 4], [3, 0]])


@pytest.mark.parametrize("space", [Discrete(3, start=-1), Box(-1, 1, (1,), np.int64)])
def test_a_random_agent_covers_whole_numbers_evenly(space):
    env = Scripted(action=space)
    rl.Runner(env, seed=0).collect(rl.RandomAgent(env, seed=0).act, 1500)
    close(np.bincount(np.ravel(env.actions) + 1) / 1500, [1 / 3] * 3, 0.05)


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize(
    ("observation", "action"), [(None, a) for a in ACTIONS] + [(o, None) for o in OBSERVATIONS], ids=str
)
def test_agents_train_predict_and_reload_in_these_spaces(kind, observation, action, tmp_path):
    env = Scripted(observation, action)
    if kind.actions == "bounded" and action is None:
        env.action_space = Box(-1, 1, (1,))
    spaces = Spaces.of(env)
    if kind.actions != "any" and not any(getattr(spaces, name) for name in kind.actions.split(" or ")):
        with pytest.raises(ValueError, match=f"{kind.__name__} needs .* but this env has") as refusal:
            kind(env)
        offered = re.findall(r"rl\.(\w+)", str(refusal.value))
        assert offered and all(getattr(rl, name)(env) for name in offered)
        return
    agent = kind(env, **small(kind, horizon=8))
    rl.train(agent, env, 16, progress=False)
    rl.save(agent, tmp_path / "agent", replay=True)
    obs = env.reset(seed=0)[0]
    assert env.action_space.contains(agent.predict(obs, explore=True))
    np.testing.assert_equal(rl.load(tmp_path / "agent").predict(obs), agent.predict(obs))


@pytest.mark.parametrize("space", ACTIONS + OBSERVATIONS, ids=str)
def test_spaces_survive_json(space):
    read = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert read == space and Spaces(read, read).bounded == Spaces(space, space).bounded


def test_features():
    close(Spaces(Discrete(3, start=-1), Discrete(2)).features(torch.tensor([-1, 1])), [[1, 0, 0], [0, 0, 1]])
    close(Spaces(OBSERVATIONS[-1], Discrete(2)).features(torch.full((4, 4, 3), 51, dtype=torch.uint8)), [0.2] * 48)


@pytest.mark.parametrize("space", [Text(3), Dict(x=Tuple([Text(3)])), Dict(), Dict({1: Discrete(2)})])
def test_other_spaces_are_refused_with_a_mend(space):
    with pytest.raises(ValueError, match="TransformObservation"):
        rl.PPO(Scripted(observation=space))
    with pytest.raises(ValueError, match="TransformAction"):
        rl.PPO(Scripted(action=space))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rl.make("CartPol-v1"), "CartPole"),
        (lambda: rl.make("CartPole-v1", n=0), "n must be"),
        (lambda: rl.make("CartPole-v1", backend="thread"), "'sync', 'async' or 'batched'"),
        (lambda: rl.make(Scripted()), "already built"),
        (lambda: rl.make(lambda: 3), "must return a gymnasium.Env"),
        (lambda: rl.PPO("CartPole-v1"), "rl.make"),
        (lambda: rl.envs.GridWorld(["S.", "..."]), "equal length"),
        (lambda: rl.envs.GridWorld(["S?"]), "reward"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_solver_by_hand():
    mdp = rl.envs.GridWorld(["S.G"]).mdp
    close(rl.tabular.optimal_values(mdp.transition, mdp.reward, 0.9), (0.9, 1, 0))
    uniform = torch.full_like(mdp.reward, 0.25)
    # V0 = (3 V0 + V1) / 8 and V1 = 1/4 + (V0 + 2 V1) / 8
    close(rl.tabular.policy_values(mdp.transition, mdp.reward, uniform, 0.5), (2 / 29, 10 / 29, 0))
    with pytest.raises(ValueError, match="gamma < 1"):
        rl.tabular.policy_values(mdp.transition, mdp.reward, torch.eye(4).double()[[0, 0, 0]], 1.0)


def test_the_grids_model_matches_its_steps():
    grid = rl.envs.GridWorld(["X.", "SG"], slip=0.4, step_reward=-0.1)
    batch, mdp = rl.Runner(grid, seed=0).collect(rl.RandomAgent(grid, seed=0).act, 6000), grid.mdp
    for action in range(4):
        rows = batch.action == action
        close(batch.reward[rows].mean(), mdp.reward[2, action], 0.06)
        close(batch.terminated[rows].float().mean(), 1 - mdp.transition[2, action].sum(), 0.05)


def test_can_make_says_no_only_for_a_missing_package(monkeypatch):
    def without_a_wheel():
        raise gym.error.DependencyNotInstalled("Box2D is not installed")

    monkeypatch.setitem(gym.registry, "NoWheel-v0", gym.envs.registration.EnvSpec("NoWheel-v0", without_a_wheel))
    assert rl.envs.can_make("CartPole-v1") and not rl.envs.can_make("NoWheel-v0")
    with pytest.raises(ValueError, match="CartPole"):
        rl.envs.can_make("CartPol-v1")
