"""The two promises: programs written against a release keep working, and what it stored opens."""

import inspect
import json
import re
import shutil

import nbformat
import pytest
import reference
import safetensors
import safetensors.torch
import surface
from compat import write

import rlbook as rl
from rlbook.agents import AGENTS
from rlbook.course import book
from rlbook_tools import builder
from rlbook_tools.cli import main
from rlbook_tools.grader import grade

RELEASES = sorted(path.parent for path in surface.SNAPSHOT.parent.glob("*/expected.json"))
AGAIN = "Run python tests/surface.py"


def expected(release):
    return json.loads((release / "expected.json").read_text())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    """A copy of what a release wrote."""
    return shutil.copytree(request.param, tmp_path / "stored")


def same_totals(history, wanted):
    return write.totals(history) == {name: pytest.approx(x, rel=1e-9) for name, x in wanted.items()}


def test_no_signature_or_flag_has_changed():
    recorded, present = json.loads(surface.SNAPSHOT.read_text("utf-8")), surface.surface()
    assert not surface.breaks(recorded, present)
    assert recorded == present, AGAIN


@pytest.mark.parametrize(
    ("new", "fine"),
    [
        ("a b=1 * c=2", True),
        ("a=0 b=1 d=3 * e=4 c=2", True),
        ("a b=1 c=2", True),
        ("a b=2 * c=2", False),
        ("a b * c=2", False),
        ("x b=1 * c=2", False),
        ("a d=3 b=1 * c=2", False),
        ("a * b=1 c=2", False),
        ("a b=1", False),
        ("a b=1 * c=2 d", False),
    ],
)
def test_the_snapshot_tells_a_break_from_an_addition(new, fine):
    old = {"f": ["a", "b=1", "*", "c=2"]}
    assert (not surface.breaks(old, {"f": new.split(), "g": None})) == fine
    assert surface.breaks(old, {}) and surface.breaks(old, {"f": None})


def test_every_public_name_is_documented():
    assert not [name for name in surface.names() if not surface.docstring(surface.source_of(name))]
    for path, text in reference.pages().items():
        assert path.read_text("utf-8") == text, AGAIN


def test_one_name_means_one_thing():
    found = {(name.rsplit(".")[-1], x) for name, x in surface.names().items() if surface.is_code(x)}
    assert len(found) == len(dict(found))


def test_the_chapters_use_only_the_public_surface():
    offered = {*surface.surface(), *surface.modules(), "rl.__version__"}
    for path in book.all_sources():
        assert not surface.used_in(path.read_text("utf-8")) - offered, path.name


def test_this_release_stored_every_agent():
    assert {x["agent"] for x in expected(RELEASES[-1])["agents"].values()} == set(AGENTS)


@pytest.mark.parametrize(("release", "name"), [(x.name, name) for x in RELEASES for name in expected(x)["agents"]])
def test_a_checkpoint_acts_as_it_did_and_trains_on(release, name):
    folder = surface.SNAPSHOT.with_name(release)
    wanted, path = expected(folder)["agents"][name], folder / "agents" / f"{name}.safetensors"
    agent, env = rl.load(path), rl.make(wanted["env"], 2, max_episode_steps=8)
    assert (type(agent).__name__, agent.steps) == (wanted["agent"], wanted["steps"])
    assert same_totals(agent.history, wanted["history"]) and len(getattr(agent, "replay", ())) == wanted["replay"]
    for key, found in write.behaviour(agent, env.single_observation_space.from_jsonable(wanted["obs"])).items():
        assert found == [pytest.approx(x, rel=1e-3, abs=1e-5) for x in wanted[key]], key
    if name == "BC":
        assert rl.fit(agent, rl.demonstrate(agent, env, 2, seed=0), 1, progress=False).count("loss") == 1
    else:
        agent = rl.load(path, policy_loss=write.halved) if name == "PPO-hook" else agent
        rl.train(agent, env, 32, progress=False)
        assert agent.steps > wanted["steps"]


def test_a_log_reads_and_its_run_resumes(stored):
    assert same_totals(rl.read_history(stored / "run"), expected(stored)["log"])
    agent = rl.run(stored / "run", ["steps=96"], resume=True)
    assert agent.steps == 96 and rl.read_history(stored / "run") == agent.history
    assert not list(stored.glob("run/log.csv.*"))  # so no row was taken out


def test_a_study_reads_and_takes_more_seeds(stored):
    wanted, study = expected(stored)["study"], rl.Study.load(stored / "study.json")
    assert {arm: study.scores(arm).tolist() for arm in study.arms} == wanted
    more = rl.study(
        rl.PPO, write.POLE, **write.STUDY | {"seeds": 3}, path=stored / "study.json", jobs=1, progress=False
    )
    assert all(run in more.runs for run in study.runs) and len(more.runs) == 3 * len(wanted)


def test_episodes_read_and_take_more(stored):
    episodes = rl.read_episodes(stored / "episodes")
    found = [[x.obs.tolist(), x.action.tolist(), x.reward.tolist(), x.source] for x in episodes]
    assert found == expected(stored)["episodes"]
    rl.episodes.Folder(stored / "episodes", episodes.spaces).add(episodes)
    assert len(rl.read_episodes(stored / "episodes")) == 2 * len(episodes)


def test_a_notebook_is_kept_recalled_graded_and_runs(stored):
    (path,) = stored.glob("*.ipynb")
    before = path.read_bytes()
    grades = grade(path, write.CHAPTER, stored / "marks")
    assert grades.results[0].total == grades.max_points > 0
    assert inspect.isfunction(rl.recall("gae", stored))
    builder.execute(nbformat.read(path, 4), "quick")
    assert main(["start", str(stored), "--no-launch"]) == 0 and path.read_bytes() == before


def from_the_future(path):
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
        metadata["rlbook"] = json.dumps(json.loads(metadata["rlbook"]) | {"version": 99})
        path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), metadata))
        return
    text = path.read_text("utf-8")
    text, count = re.subn(r'("version": |version = |log_version,)\d\b', r"\g<1>99", text)
    assert count == 1
    path.write_text(text, "utf-8")


def resume(path):
    rl.run(path.parent, ["steps=96"], resume=True)


@pytest.mark.parametrize(
    ("pattern", "read"),
    [
        ("agents/PPO.safetensors", rl.load),
        ("episodes/episode_000001.safetensors", lambda path: rl.read_episodes(path.parent)),
        ("study.json", rl.Study.load),
        ("run/log.csv", rl.read_history),
        ("run/config.toml", resume),
        ("run/run.json", resume),
        ("*.ipynb", lambda path: write.handout.hand_out(write.handout.blank(["04"]), path.parent)),
        ("*.ipynb", lambda path: write.handout.hand_out(write.handout.received(path.parent), path.parent / "new")),
    ],
)
def test_a_file_from_a_later_version_is_refused_and_left_alone(stored, pattern, read):
    from_the_future(path := next(stored.glob(pattern)))
    before = path.read_bytes()
    with pytest.raises(ValueError, match=rf"{path.name} has \w+ format 99, .* Upgrade rlbook"):
        read(path)
    assert path.read_bytes() == before


def test_a_version_1_checkpoint_of_ones_own_class_loads_whole():
    folder = surface.SNAPSHOT.with_name("own_code")
    exec((folder / "cell.txt").read_text(), found := {})
    kind = found["Mine"]
    agent = rl.load(folder / "mine.safetensors", into=kind(env := rl.envs.Counter(), seed=1))
    assert (agent.table.tolist(), agent.visits.tolist(), agent.ours.counts.tolist()) == ([3], [3], [3, 0])
    assert agent.theirs.state[agent.net.bias]["step"] == 3
    assert agent.obs_moments(agent.obs_moments.mean + 1e-4)[1].item() == pytest.approx(1)  # as its weights knew it
    assert rl.train(agent, kind.wrapped(env), 2, progress=False).count("loss") == 4


@pytest.mark.parametrize("name", ["SAC", "DiscreteSAC"])
def test_version_1s_alpha_keeps_its_moments(name):
    path = surface.SNAPSHOT.with_name("1.0.0") / "agents" / f"{name}.safetensors"
    stored, adam = safetensors.torch.load_file(path), rl.load(path).temperature_optimizer
    assert adam.mean[0] == stored["agent/actor_optimizer.mean.4"] != 0
    assert adam.square[0] == stored["agent/actor_optimizer.square.4"]
    assert adam.count == stored["agent/actor_optimizer.count"]
