"""The docs say what the code does."""

import re
from dataclasses import fields
from pathlib import Path

import pytest
import reference
from helpers import LEARNERS
from mishaps import cells, notebook

import rlbook as rl
from rlbook_tools.grader import grade

PAGE = (Path(__file__).parents[2] / "docs" / "agents.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", [*LEARNERS, rl.BC, rl.MPC])
def test_every_option_has_a_meaning_at_its_field_and_a_table(kind):
    assert not [option.name for option in fields(kind.options_type) if not reference.meaning(kind, option.name)]
    assert re.search(rf"<!-- options of [\w ]*\b{kind.__name__}\b", PAGE)


def test_a_table_of_options_has_each_agents_default():
    rows = reference.option_table(["A2C", "PPO"]).splitlines()
    assert r"| `lr` \* | 0.001 | 0.001 | Adam's learning rate. |" in rows
    assert "| `epochs` |  | 4; if continuous, 10 | Passes over each rollout. |" in rows


def example(page, language, index=0):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.S)[index]


def draws_a_curve(found):
    return found["study"].curves(metric="evaluation_return")[0].tolist() == [0, 2048, 4096]


RECIPES = {  # by heading, what must hold once its code has run
    "Follow a success rate": lambda x: len(x["history"]["info/success"]) == len(x["history"]["episode_return"]) > 0,
    "Stop early": lambda x: x["agent"].steps < 100_000 and x["agent"].history["episode_return"].recent() >= 50,
    "Schedule an option": lambda x: x["agent"].history["lr"].values.tolist() == [1e-3, 5e-4],
    "Change an off-policy agent's parts": lambda x: "q" in x["sac"].history and "q" in x["dqn"].history,
    "Score a rule, or another library's agent": lambda x: x["score"].mean > 400 and x["episodes"][0].source == "lean",
    "Draw evaluation curves, with intervals": draws_a_curve,
    "Learn from a dataset": lambda x: len(x["history"]["evaluation_return"]) == 3,
    "Take a policy out of rlbook": lambda x: x["torques"].shape == (2, 1),
    "Save an episode as an animation or a video": lambda x: Path("run.gif").read_bytes().startswith(b"GIF"),
    "Play Atari as the papers do": lambda x: "q" in x["agent"].history,
}  # fmt: skip


@pytest.mark.parametrize("heading", RECIPES)
def test_a_recipe_runs_by_itself(heading, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
    assert re.findall("^## (.*)", page, re.M) == list(RECIPES)
    monkeypatch.chdir(tmp_path)
    exec(example("recipes.md", "python", list(RECIPES).index(heading)), found := {"rl": rl})
    assert RECIPES[heading](found)


def test_the_example_env_is_right_and_trains():
    exec(example("debugging.md", "python", 1), found := {})
    assert found["env"].num_envs == 8


def test_the_example_config_builds_and_every_key_is_listed(tmp_path):
    (tmp_path / "cartpole.toml").write_text(example("runs.md", "toml"))
    config = rl.runs.Config(tmp_path / "cartpole.toml")
    assert config.agent(config.env()).options.lr == rl.schedules.Linear(1e-3, 0, 50_000)
    page = (Path(__file__).parents[2] / "docs" / "runs.md").read_text(encoding="utf-8")
    assert not [key for key in rl.runs.config.KEYS if f"`{key}`" not in page and f"`.{key.split('.')[-1]}`" not in page]


def test_the_example_of_hindsight_trains():
    exec(example("agents.md", "python").replace("4_000", "1_200"), found := {"rl": rl})
    assert "q" in found["agent"].history


def test_the_example_agent_passes_its_probes():
    exec(example("agents.md", "python", 1), found := {"rl": rl})
    assert (report := rl.probe(lambda env: found["ActorCritic"](env, seed=0))).ok, report


def test_the_example_private_exercises_grade(tmp_path):
    (tmp_path / "private.py").write_text(example("grading.md", "python"))
    answer = "def squared_td_error(target, value):\n    return (value - target.detach()).square()"
    (tmp_path / "one.ipynb").write_bytes(notebook([*cells(), answer]))
    grades = grade(tmp_path / "one.ipynb", "04", tmp_path / "out", private=[tmp_path / "private.py"])
    assert grades.results[0].total == grades.max_points == 9


def test_the_example_with_options_of_its_own_trains_and_refuses():
    exec(example("agents.md", "python", 2), found := {"rl": rl})
    env = rl.make("CartPole-v1", 2)
    history = rl.train(found["MarginDQN"](env, seed=0, warmup=8), env, 16, progress=False)
    assert len(history["value_loss"]) == 2
    with pytest.raises(ValueError, match="margin must be"):
        found["MarginDQN"](env, margin=-1)
