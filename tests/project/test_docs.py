"""The docs say what the code does."""

import inspect
import re
from dataclasses import fields
from operator import attrgetter
from pathlib import Path

import pytest
from helpers import LEARNERS
from mishaps import cells, notebook

import rlbook as rl
from rlbook_tools.grader import grade

PAGE = (Path(__file__).parents[2] / "docs" / "agents.md").read_text(encoding="utf-8")
ROWS = [[cell.strip() for cell in line.strip("|").split("|")] for line in PAGE.splitlines() if line.startswith("| ")]


@pytest.mark.parametrize("kind", [*LEARNERS, rl.BC, rl.MPC])
def test_every_option_is_listed_and_every_hook_has_its_row(kind):
    for option in fields(kind.options_type):
        assert f"`{option.name}`" in PAGE
        if "hook" in option.metadata:
            _, arguments, agents, default = next(row for row in ROWS if row[0] == f"`{option.name}`" and len(row) == 4)
            assert arguments.strip("`").split(", ") == list(inspect.signature(option.default).parameters)
            assert kind.__name__ in agents.split(", ")
            assert attrgetter(default.strip("`").removeprefix("rl."))(rl) is option.default


@pytest.mark.parametrize("kind", [*LEARNERS, rl.BC, rl.MPC])
def test_the_tables_give_the_real_defaults(kind):
    start = next(index for index, row in enumerate(ROWS) if row[0] == "Option" and kind.__name__ in row)
    column, words = ROWS[start].index(kind.__name__), {"None": None, "True": True, "False": False, "∞": float("inf")}
    words['`"tanh"`'] = "tanh"
    for row in ROWS[start + 1 :]:
        if not row[0].startswith("`"):
            break
        for name, shown in zip(row[0].split(", "), row[column].split(", "), strict=bool(row[column])):
            if shown:
                value = words[shown] if shown in words else float(shown.replace(",", ""))
                assert getattr(kind.options_type, name.strip("` *")) == value, name


def example(page, language, index=0):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.S)[index]


def test_the_example_env_is_right_and_trains():
    exec(example("debugging.md", "python", 1), found := {})
    assert found["env"].num_envs == 8


def test_the_example_config_builds_and_every_key_is_listed(tmp_path):
    (tmp_path / "cartpole.toml").write_text(example("runs.md", "toml"))
    config = rl.runs.Config(tmp_path / "cartpole.toml")
    assert config.agent(config.env()).options.lr == rl.schedules.Linear(1e-3, 0, 50_000)
    page = (Path(__file__).parents[2] / "docs" / "runs.md").read_text(encoding="utf-8")
    assert not [key for key in rl.runs.config.KEYS if f"`{key}`" not in page and f"`.{key.split('.')[-1]}`" not in page]


def test_the_example_agent_passes_its_probes():
    exec(example("agents.md", "python"), found := {"rl": rl})
    assert (report := rl.probe(lambda env: found["ActorCritic"](env, seed=0))).ok, report


def test_the_example_private_exercises_grade(tmp_path):
    (tmp_path / "private.py").write_text(example("grading.md", "python"))
    answer = "def squared_td_error(target, value):\n    return (value - target.detach()).square()"
    (tmp_path / "one.ipynb").write_bytes(notebook([*cells(), answer]))
    grades = grade(tmp_path / "one.ipynb", "04", tmp_path / "out", private=[tmp_path / "private.py"])
    assert grades.results[0].total == grades.most == 9
