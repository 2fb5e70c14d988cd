"""The PettingZoo adapter, against the package's own loop."""

import sys

import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import Discrete
from helpers import close, small
from mpe2 import simple_spread_v4

import rlbook as rl
from rlbook.envs import PettingZoo
from rlbook.records import Recorder, rollouts


def test_simple_spread_pays_what_pettingzoos_own_loop_does():
    env = Recorder(PettingZoo("mpe2.simple_spread_v4", max_cycles=4))
    env.reset(seed=0)
    plain = simple_spread_v4.env(max_cycles=4)
    plain.reset(seed=int(np.random.default_rng(0).integers(2**31)))
    totals, seen = dict.fromkeys(plain.agents, 0.0), []
    for turn, name in enumerate(plain.agent_iter()):
        obs, reward, terminated, truncated, _ = plain.last()
        totals[name] += reward
        plain.step(None if terminated or truncated else turn % 5)
        seen.append(obs)
    final = [env.step({"agent": turn % 5}) for turn in range(12)][-1]
    steps = env.take().steps
    assert [len(step.substeps) for step in steps] == [3] * 4 and final[2:4] == (False, True)
    close([steps[-1].episode[f"reward/{name}"] for name in totals], list(totals.values()))
    close(np.array([x.obs for step in steps for x in step.substeps] + [final[0]["agent"]]), seen[:13])


@pytest.mark.parametrize(
    ("game", "options", "actors"),
    [
        ("mpe2.simple_spread_v4", {"continuous_actions": True}, ["agent_0", "agent_1", "agent_2"]),
        ("mpe2.simple_speaker_listener_v4", {}, ["speaker_0", "listener_0"]),
        ("pettingzoo.classic.tictactoe.tictactoe", {}, ["player_0", "player_1"]),
    ],
)
def test_ppo_trains_on_real_games(game, options, actors):
    env = rl.make(PettingZoo, 2, game=game, **options)
    agent = rl.PPO(env, **small(rl.PPO, epochs=1, rewards=rl.rewards.own_rewards(env)))
    history = rl.train(agent, env, 64, progress=False)
    assert [name.removesuffix("/kl") for name in history if name.endswith("/kl")] == actors
    assert len(rl.play(agent, env, seed=0, max_steps=2).frames) == 2


class Knockout(pettingzoo.AECEnv):
    """Two unlike agents, with masks in their infos. The first leaves after one turn, and the second after three."""

    metadata, possible_agents = {}, ["unit_0", "unit_1"]

    def observation_space(self, agent):
        return Discrete(5)

    def action_space(self, agent):
        return Discrete(2 + int(agent[-1]))

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.turns = self.possible_agents[:], "unit_0", 0
        for name in ("rewards", "_cumulative_rewards", "terminations", "truncations"):
            setattr(self, name, dict.fromkeys(self.agents, 0))
        self.infos = {"unit_0": {"action_mask": np.int8([0, 1])}, "unit_1": {"action_mask": np.int8([0, 0, 1])}}

    def observe(self, agent):
        return self.turns

    def step(self, action):
        name = self.agent_selection
        if self.terminations[name]:
            return self._was_dead_step(action)
        assert self.infos[name]["action_mask"][action]
        self.turns += 1
        self.rewards = {agent: float(agent == name) for agent in self.agents}
        self.terminations[name], self.agent_selection = self.turns in (1, 4), "unit_1"
        self._deads_step_first()


def test_agents_that_differ_leave_early_and_have_masks_in_their_infos():
    env = PettingZoo(Knockout)
    trajectory = next(rollouts(rl.RandomAgent(env, seed=0), env, 9, stop_at_end=True, seed=0))
    turns = [[x.actor.substep for x in step.substeps] for step in trajectory.steps]
    assert turns == [["unit_0", "unit_1"], ["unit_1"], ["unit_1"]]
    assert [step.reward for step in trajectory.steps] == [2, 1, 1] and trajectory.steps[-1].terminated


def test_a_parallel_env_and_a_missing_extra_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="parallel_to_aec"):
        PettingZoo(simple_spread_v4.parallel_env)
    with pytest.raises(ValueError, match=r"no game 'mpe2\.simple_sprad'"):
        PettingZoo("mpe2.simple_sprad")
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    with pytest.raises(ImportError, match=r'pip install -e "\.\[pettingzoo\]"'):
        PettingZoo("mpe2.simple_spread_v4")


@pytest.mark.parametrize("name", ["classic/tictactoe-v3", "classic/tictactoe_v3", "classic/tictactoe"])
def test_a_game_by_its_registry_id(name):
    assert [str(actor) for actor in PettingZoo(name).actors] == ["player_0", "player_1"]
    with pytest.raises(ValueError, match="Did you mean 'classic/tictactoe-v3'"):
        PettingZoo(name.replace("tac", "tak"))


def test_multiwalker_plays_on_past_a_fall():
    pytest.importorskip("Box2D")
    env = PettingZoo("sisl/multiwalker")
    episodes = rl.demonstrate(rl.RandomAgent(env, seed=0), env, 2, seed=0)
    assert all(episode.terminated for episode in episodes) and episodes.returns.max() < -200
    env = PettingZoo("sisl/multiwalker", terminate_on_fall=False)
    with pytest.raises(ValueError, match="Pass state=False"):
        rl.evaluate(rl.RandomAgent(env, seed=0), env, 5, seed=0)
    env = PettingZoo("sisl/multiwalker", terminate_on_fall=False, state=False)
    assert len(rl.evaluate(rl.RandomAgent(env, seed=0), env, 5, seed=0).returns) == 5
