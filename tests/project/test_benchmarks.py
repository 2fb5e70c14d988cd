"""The benchmarks compare like with like, and their stored runs belong to their configs."""

from pathlib import Path

import numpy as np
import pytest

import rlbook as rl

FOLDER = Path(__file__).parents[2] / "benchmarks"
CONFIGS = sorted(path.stem for path in (FOLDER / "zoo").glob("*.toml"))


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


@pytest.mark.parametrize(("name", "steps"), [("PPO, 8 copies", 1024), ("A2C", 80), ("DQN", 112), ("SAC", 104)])
def test_stable_baselines_gets_the_same_networks_and_gradient_steps(name, steps):
    from peers import cases, ours, stable_baselines

    case = cases.STEPS[name]._replace(steps=steps)
    own, other = ours.Learner(case, 0), stable_baselines.Learner(case, 0)
    counts = []
    for learner in (own, other):
        learner.train()
        before = learner.critic_steps()
        learner.case = case._replace(steps=steps if case.n > 1 else 8)
        learner.train()
        counts.append(learner.critic_steps() - before)
    assert counts == 2 * [{"PPO, 8 copies": 16, "A2C": 2, "DQN": 2, "SAC": 8}[name]]
    sizes = [sum(x.numel() for x in net.parameters()) for net in (own.agent, other.model.policy)]
    assert sizes[0] == sizes[1] + (name == "SAC")  # its α is no part of its policy


def test_the_shared_evaluation_counts_each_copys_first_episode_alone():
    from peers.scoring import returns

    def by_hand(seed):
        env, ended, total = rl.make("CartPole-v1").envs[0], False, 0
        env.reset(seed=seed)
        while not ended:
            _, reward, ended, *_ = env.step(0)
            total += reward
        return total

    found = returns(lambda obs: np.zeros(len(obs), int), "CartPole-v1", 6, seed=3)
    assert found.tolist() == [by_hand(3 + copy) for copy in range(6)] and len(set(found)) > 1


@pytest.mark.parametrize("name", CONFIGS)
def test_a_published_config_builds_its_agent_and_matches_its_stored_runs(name):
    config = rl.runs.Config(FOLDER / "zoo" / f"{name}.toml")
    agent = config.agent(rl.make("CartPole-v1" if "DQN" in config.values() else "Pendulum-v1"))  # needs no extra
    assert type(agent).__name__.lower() == name.split("_")[0]
    if (path := FOLDER / "zoo" / f"{name}.json").exists():
        stored = rl.Study.load(path).settings["rlbook"]
        assert [stored[key] for key in ("env", "n", "steps")] == [config[key] for key in ("env.id", "env.n", "steps")]
        for option in config.under("agent.").keys() - {"name"}:
            assert stored["options"][option] == rl.agents.base.option_values.to_json(getattr(agent.options, option)), (
                option
            )
