"""The benchmarks compare like with like, and their stored runs belong to their configs."""

from pathlib import Path

import numpy as np
import pytest

import rlbook as rl
from rlbook.agents.base.option_values import to_json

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


def test_a_cold_start_gives_each_library_its_own_settings():
    from peers import OURS, solving, stable_baselines

    for task in solving.TASKS.values():
        library, case, limit = task.entries[0]  # first, since its time sets how long the others may take
        config = rl.runs.Config(case.config)
        assert (library, case.agent, case.env, limit) == (OURS, config["agent.name"], config["env.id"], config["steps"])

    peer = stable_baselines.Learner(solving.TASKS["CartPole"].entries[1][1], 0).model
    peer.num_timesteps = 25_000  # its schedules run on from turn to turn
    assert [peer.lr_schedule(1), peer.clip_range(1)] == pytest.approx([7.5e-4, 0.15])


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


def stand_in(env, n):
    """An env with the same kind of action, which needs no extra."""
    continuous = any(word in str(env) for word in ("Pendulum", "Continuous", "Hopper", "Cheetah", "Reacher"))
    return rl.make("Pendulum-v1" if continuous else "CartPole-v1", n)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_published_config_builds_its_agent_and_matches_its_stored_runs(name):
    config = rl.runs.Config(FOLDER / "zoo" / f"{name}.toml")
    agent = config.agent(stand_in(config["env.id"], config["env.n"]))
    assert type(agent).__name__.lower() == name.split("_")[0]
    if (path := FOLDER / "zoo" / f"{name}.json").exists():
        stored = rl.Study.load(path).settings["rlbook"]
        assert [stored[key] for key in ("env", "n", "steps")] == [config[key] for key in ("env.id", "env.n", "steps")]
        for option in config.under("agent.").keys() - {"name"} | stored["options"].keys():
            assert stored["options"][option] == to_json(getattr(agent.options, option)), option


def assert_stored_as_planned(path, plan):
    """The options are those that such an agent gets today."""
    study = rl.Study.load(path)
    (settings,) = study.settings.values()
    assert [settings[key] for key in ("n", "steps")] == [plan["n"], plan["steps"]]
    agent = plan["build"](stand_in(plan["env"], plan["n"]))
    options = {name: to_json(value) for name, value in agent.options.settings().items() if name != "seed"}
    assert settings["options"] == options and not study.failures
    return study


@pytest.mark.parametrize("name", rl.runs.tuned.results())
def test_a_tuned_config_states_the_result_of_its_stored_runs(name):
    import tuned

    config = rl.runs.Config(name)
    plan = {"env": config["env.id"], "n": config["env.n"], "steps": config["steps"], "build": config.agent}
    study = assert_stored_as_planned(tuned.path_of(name), plan)
    assert study.seeds() == [0, 1, 2] and rl.runs.tuned.results()[name] == tuned.result(name)


def test_the_table_of_defaults_shows_stored_runs_of_todays_defaults():
    import defaults

    page = (FOLDER.parent / "docs" / "results.md").read_text("utf-8")
    stored = set((FOLDER / "stored").glob("defaults_*.json"))
    for agent, cases in defaults.CASES.items():
        for case in cases:
            stored.remove(path := defaults.path_of(agent, case))
            plan = defaults.settings(agent, case)
            study = assert_stored_as_planned(path, plan | {"build": plan["agent"]})
            assert study.seeds() == list(range(plan["seeds"]))
            assert [row for row in defaults.rows(agent, case) if row not in page] == []
    assert not stored and "| PPO | CartPole |" in page


def test_the_table_of_projects_shows_every_stored_verdict():
    import project_checks

    page = (FOLDER.parent / "docs" / "results.md").read_text("utf-8")
    for project in project_checks.BUGS:
        assert project_checks.stored(project).keys() == project_checks.trials(project, None).keys()
        assert project_checks.row(project) in page
