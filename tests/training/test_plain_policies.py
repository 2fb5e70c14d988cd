"""Functions and other libraries' agents, where an agent is expected."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from helpers import Scripted

import rlbook as rl
from rlbook.trees import flatten


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        MultiDiscrete([[2, 3], [4, 5]]),
        MultiBinary(3),
        Box(0, 1e6, (2, 2)),
        Box(-np.inf, np.inf, (2,)),
        Box(0, 9, (2,), np.int64),
        Dict({"key": Discrete(2), "force": Box(3, 7, ())}),
    ],
    ids=str,
)
def test_the_env_gets_the_very_actions_that_a_function_chose(space):
    observations = Dict({"cell": Discrete(4, start=2), "speed": Box(-1, 1, (2,))})
    env, chosen = Scripted(observations, space), []
    space.seed(0)

    def rule(obs):
        assert observations.contains(obs) and type(obs["cell"]) is int
        chosen.append(space.sample())
        return chosen[-1]

    assert rl.evaluate(rule, env, 2, seed=0).mean == 3 and len(chosen) == 6
    np.testing.assert_equal(*([flatten(x) for x in actions] for actions in (env.actions, chosen)))


def test_an_agents_predict_scores_as_the_agent_does():
    env = rl.make("Pendulum-v1", 2, max_episode_steps=9)
    agent = rl.PPO(env, seed=0)
    np.testing.assert_allclose(*(rl.evaluate(x, env, 3, seed=1).returns for x in (agent, agent.predict)), rtol=1e-5)


@pytest.mark.parametrize("action", [True, 1.0, [1], torch.tensor(1), np.int8(1)], ids=repr)
def test_a_lone_index_may_come_in_any_form(action):
    rl.evaluate(lambda obs: action, env := Scripted(), 1)
    assert env.actions == [1, 1, 1]


@pytest.mark.parametrize("action", [None, 0.7, 2, -1, "left", [0, 1], (1, None), float("nan")], ids=repr)
def test_what_is_no_action_is_refused_by_the_functions_name(action):
    def my_rule(obs):
        return action

    with pytest.raises(ValueError, match=r"my_rule returned .*Discrete\(2\)"):
        rl.evaluate(my_rule, Scripted(), 1)


@pytest.mark.parametrize("policy", [rl.PPO, "agent.safetensors"], ids=str)
def test_what_is_no_policy_is_refused(policy):
    with pytest.raises(ValueError, match="Give an agent"):
        rl.evaluate(policy, Scripted())


def test_stable_baselines_agents_are_scored_as_their_own_loop_would():
    sb3 = pytest.importorskip("stable_baselines3")
    model = sb3.PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
    (episode,) = rl.demonstrate(model, gym.make("CartPole-v1"), 1, seed=0)
    wanted = model.predict(episode.obs[:-1], deterministic=True)[0]
    assert episode.action.tolist() == wanted.tolist() and episode.source == "PPO"


def test_a_recurrent_state_is_not_dropped_in_silence():
    class Recurrent:
        def predict(self, obs, state=None, deterministic=False):
            return 0, np.zeros(3)

    with pytest.raises(ValueError, match="recurrent state"):
        rl.evaluate(Recurrent(), Scripted())
