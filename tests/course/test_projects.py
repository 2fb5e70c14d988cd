"""The projects: their env against value iteration, their rungs on planted bugs, and the tools around them."""

import copy
import random
from collections import defaultdict

import gymnasium as gym
import nbformat
import numpy as np
import pytest
import torch

import rlbook as rl
from rlbook.course import book, examine, find
from rlbook.course.projects import tracks
from rlbook.course.projects.tracks import GAMMA, Logbook, State, Tracks, observe
from rlbook_tools import builder, grader, handout
from rlbook_tools.notebooks import generate

PROJECTS = ["reinforce", "ppo", "dqn", "sac"]


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.syspath_prepend(book.ROOT / "benchmarks")
    return __import__("project_checks")


def tabular(bug=""):
    """Q-iteration on the counts of random steps: a right answer with no network, or one with a bug."""

    def train(make_env, *, steps, gamma, seed):
        env, rows = make_env(), defaultdict(list)
        obs, _ = env.reset(seed=seed)
        for _ in range(steps):
            next_obs, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
            ends = terminated or (truncated and bug == "limit")
            rows[obs.tobytes(), action].append((reward, next_obs.tobytes(), 0 if ends else gamma))
            obs = env.reset()[0] if terminated or truncated else next_obs
        q = defaultdict(lambda: np.zeros(3))
        for _ in range(3):
            for (state, action), seen in rows.items():
                q[state][action] = np.mean([r + discount * q[after].max() for r, after, discount in seen])
        return lambda obs: q[obs.tobytes()].argmax(), lambda obs: q[obs.tobytes()].max()

    return train


def test_the_tracks_have_the_values_that_the_rungs_ask_for():
    layout = find("train_dqn").layout
    _, value = tabular()(lambda: Tracks(layout, Logbook(3000, lambda _: None), 0), steps=3000, gamma=GAMMA, seed=0)
    right = {"reward": 1, "delay": 0.6, "landing": 1, "termination": 0, "time limit": 0.6, "end": 0, "cut": 0}
    for name, worth in (right | {"outcome": 1}).items():
        assert [value(observe(State(name, side))) for side in (1, -1)] == pytest.approx([worth, -worth]), name
    others = [State("choice", 1), State("promise", 2), State("approach"), State("still")]
    assert [value(observe(state)) for state in others] == pytest.approx([1, 0.6, 0.6, 0])


def test_any_style_passes_and_a_verdict_repeats_and_leaves_the_random_state_alone():
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    assert examine(find("train_dqn"), tabular()).status == "passed"
    first, second = (examine(find("train_dqn"), tabular("limit"), seed=3) for _ in range(2))
    assert (first.status, first.passed, first.total) == ("wrong", 5, 12) and first == second
    assert "right until a time limit cuts in" in first.message
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


def stepping(action):
    def train(make_env, **others):
        env = make_env()
        env.reset()
        env.step(action)

    return train


@pytest.mark.parametrize(
    ("name", "answer", "message"),
    [
        ("train_ppo", lambda make_env, **others: None, r"`return act, value`, two functions, but gave (NoneType)"),
        ("train_ppo", lambda make_env, steps: None, "TypeError"),
        ("train_ppo", lambda make_env, **others: make_env().step(0), "Call reset first"),
        ("train_ppo", stepping(torch.tensor(1)), "int(...) makes one of a tensor"),
        ("train_ppo", stepping(3), "not in Discrete(3)"),
        ("train_sac", stepping([0.0, 0.0]), "outside the env's bounds"),
        ("train_sac", stepping([[0.0, 2.0]]), "batch dimension"),
        ("train_sac", stepping([0.0, np.nan]), "log of 0"),
        ("train_dqn", lambda make_env, **others: (lambda obs: 0, lambda obs: obs), "one float"),
        ("train_dqn", lambda make_env, **others: (lambda obs: 0, lambda obs: np.nan), "gave nan"),
        ("train_dqn", lambda make_env, **others: (lambda obs: 0.5, lambda obs: 0), "act(obs) must give"),
        ("train_dqn", lambda make_env, **others: (lambda obs: 0, lambda obs: 0), "too few to learn from"),
    ],
)
def test_a_broken_rule_is_named(name, answer, message):
    verdict = examine(find(name), answer)
    assert verdict.status == "wrong" and message in verdict.message


def test_continuous_actions_are_read_in_the_envs_units():
    assert tracks.checked_action([1.0, 1.5], continuous=True).tolist() == [0.5, -0.5]


@pytest.mark.parametrize(
    ("project", "name"),
    [
        ("reinforce", "returns run across episodes"),
        ("ppo", "old log-probabilities recomputed in each epoch"),
        ("ppo", "a vector env's reset step is stored"),
        ("dqn", "target not detached"),
        ("sac", "no tanh correction"),
    ],
)
def test_a_planted_bug_is_named_after_the_first_run(project, name, checks):
    """benchmarks/project_checks.py has every bug, with the longer runs too."""
    (bug,) = (bug for bug in checks.BUGS[project] if bug.name == name)
    once = copy.copy(find(f"train_{project}"))
    once.budgets = once.budgets[:1]
    verdict = examine(once, checks.load(bug.solution, bug.edits))
    assert verdict.status == "wrong" and bug.named_by in verdict.message


def test_every_bug_can_be_planted(checks):
    assert all(len(checks.trials(project, "bugs")) >= 12 for project in PROJECTS)


def test_the_library_and_the_worked_solution_earn_no_marks():
    def through_the_library(make_env, **others):
        rl.train(rl.A2C(env := make_env()), env, 16, progress=False)

    def through_the_solution(make_env, *, steps, **others):
        find("train_dqn").reference(make_env, steps=1, **others)

    for answer in (through_the_library, through_the_solution, rl.borrow("train_dqn")):
        assert rl.check(answer, "train_dqn").status == "borrowed"


@pytest.mark.parametrize("source", book.projects(), ids=lambda source: source.stem)
def test_a_project_is_handed_out_blank_and_its_specification_lists_its_rungs(source):
    from rlbook.course.projects.ladder import title

    name = source.stem[3:]
    project = find(f"train_{name}")
    blank, solved = (generate(source, solved=flag).cells for flag in (False, True))
    assert "backward()" not in "".join(cell.source for cell in blank)
    assert "import rlbook" not in (code := source.with_name(f"{name}.py").read_text("utf-8"))
    assert code.rstrip() in [cell.source for cell in solved] and len(code.splitlines()) <= 150

    prose = "".join(cell.source for cell in blank)
    rows = [f"| {number}. {title(rung).capitalize()} |" for number, rung in enumerate(project.rungs, 1)]
    assert [row for row in rows if row not in prose] == []
    assert f"{project.budgets[0]:,} steps" in prose and f"{project.budgets[-1]:,}" in prose
    assert "A skeleton" in project.hints[-1]


@pytest.mark.parametrize("source", book.projects(), ids=lambda source: source.stem)
def test_the_worked_solution_passes_and_runs_and_progress_trusts_its_check_until_it_is_edited(source, tmp_path):
    notebook = builder.execute(generate(source, solved=True), "quick")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2

    def status():
        nbformat.write(notebook, tmp_path / f"{source.stem}.ipynb")
        return [mark.status for mark in grader.progress(tmp_path)[source.stem].marks.values()]

    assert status() == ["passed"]
    for cell in notebook.cells:
        cell.source = cell.source.replace("width=", "width=2 * ")  # in a helper of the answer
    assert status() == ["unchecked"]


@pytest.mark.parametrize("source", [pytest.param(x, marks=pytest.mark.full(x.stem[:2])) for x in book.projects()])
def test_the_worked_solution_clears_its_floors(source):
    outputs = [
        x for cell in builder.execute(generate(source, solved=True), "full").cells for x in cell.get("outputs", [])
    ]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


def test_the_grader_trains_a_project_under_its_own_limit(tmp_path):
    (work := tmp_path / "class").mkdir()
    (source,) = book.sources(["p1"])
    for student, edit in {"ann": ("", ""), "bo": ("terminated or truncated", "terminated")}.items():
        notebook = generate(source, solved=True)
        for cell in notebook.cells:
            cell.source = cell.source.replace(*edit)
        nbformat.write(notebook, work / f"{student}.ipynb")
    (work / "cy.ipynb").write_bytes(handout.blank(["P1"])["P1_reinforce.ipynb"])

    grades = grader.grade(work, "P1", tmp_path / "marks", seed=5, limits=grader.Limits(seconds=0.5))
    marks = [result.marks["train_reinforce"] for result in grades.results]
    assert [(mark.status, mark.points) for mark in marks] == [("passed", 1), ("wrong", 0), ("blank", 0)]
    assert "episode is over" in marks[1].message


def test_progress_knows_a_project_that_is_not_begun(tmp_path):
    handout.hand_out(handout.blank(["P2"]), tmp_path)
    assert grader.progress(tmp_path)["P2_ppo"].marks["train_ppo"].status == "blank"


def test_live_envs_count_the_steps_of_all_envs_and_keep_their_episodes_apart():
    with rl.plots.live_envs(lambda: gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 3)) as make_env:
        envs = [make_env(), make_env()]
        for env in envs:
            env.reset(seed=0)
        for env in 3 * envs:
            env.step(0)
    assert envs[0].run.plot.axes[0].lines[0].get_xydata().tolist() == [[6, 3], [6, 3]]
