"""Tuned configs are found by name, and never in place of the user's own files."""

from pathlib import Path

import pytest

import rlbook as rl
from rlbook.runs import tuned
from rlbook_tools.cli import main

# On a batched env, a copy that gets ahead adds steps, so their count would vary.
SHORT = ["steps=64", "env.n=2", "env.backend=sync", "agent.horizon=16", "evaluation.episodes=1"]
OWN = 'steps = 8\nenv.id = "CartPole-v1"\nagent.name = "A2C"\n'


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_by_name_trains_resumes_and_is_evaluated(capsys):
    assert main(["train", "ppo_cartpole", *SHORT]) == 0
    assert rl.runs.Config("runs/ppo_cartpole/config.toml")["agent.lr"]["start"] == 3e-3
    assert main(["train", "ppo_cartpole", *SHORT, "steps=96", "--resume"]) == 0
    assert main(["train", "ppo_cartpole", *SHORT, "--evaluate", "latest"]) == 0
    assert "PPO has taken 96 steps" in capsys.readouterr().out


def test_the_help_lists_each_with_its_result(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    printed = capsys.readouterr().out
    assert tuned.results() and all(name in printed and result in printed for name, result in tuned.results().items())


def test_a_file_of_ones_own_is_never_passed_over():
    Path("ppo_cartpole.toml").write_text(OWN)
    assert rl.runs.Config("ppo_cartpole.toml")["agent.name"] == "A2C"
    with pytest.raises(FileNotFoundError, match=r"Did you mean ppo_cartpole\.toml"):
        rl.runs.Config("ppo_cartpole")
    Path("ppo_cartpole").write_text(OWN)
    assert rl.runs.Config("ppo_cartpole")["agent.name"] == "A2C"


@pytest.mark.parametrize("path", ["ppo_cartpole.toml", "configs/ppo_cartpole"])
def test_a_missing_file_is_not_taken_for_a_name(path):
    with pytest.raises(FileNotFoundError, match="Check the path"):
        rl.runs.Config(path)


def test_a_misspelt_name_gets_a_suggestion_and_leaves_no_folder(capsys):
    assert main(["train", "ppo-cartpole"]) == 1
    assert "Did you mean 'ppo_cartpole'" in capsys.readouterr().err and not Path("runs").exists()
