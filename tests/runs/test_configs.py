import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest
import torch
from helpers import same, snapshot

import rlbook as rl
from rlbook.runs import Checkpoints, Config, Evaluator
from rlbook.schedules import Linear
from rlbook_tools.cli import main

CONFIG = """
steps = 128

[env]
id = "CartPole-v1"
n = 2
max_episode_steps = 30

[agent]
name = "A2C"
hidden = [8]
lr = { start = 1e-2, end = 0, steps = 1000 }

[evaluation]
every = 64
episodes = 2

[checkpoints]
every = 32
keep = 2
"""


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "pole.toml").write_text(CONFIG)
    handler = signal.getsignal(signal.SIGTERM)
    yield tmp_path / "pole.toml"
    signal.signal(signal.SIGTERM, handler)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_run_is_a_plain_train_with_its_record(tmp_path, capsys):
    assert main(["train", "pole.toml", "agent.gamma=0.9", "--out", "my run", "log.to=['csv', 'stdout']"]) == 0
    folder, out = tmp_path / "my run", capsys.readouterr().out
    agent = rl.load(folder / "checkpoints/latest.safetensors")
    env = rl.make("CartPole-v1", 2, max_episode_steps=30)
    plain = rl.A2C(env, seed=agent.options.seed, hidden=(8,), lr=Linear(1e-2, 0, 1000), gamma=0.9)
    rl.train(plain, env, 128, progress=False)
    assert same(snapshot(agent), snapshot(plain)) and rl.read_history(folder) == agent.history
    assert agent.history["evaluation_return"].steps.tolist() == [64, 128] and "evaluation_return" in out
    names = {path.stem for path in (folder / "checkpoints").iterdir()}
    assert names == {"best", "latest", "step_96", "step_128"}  # by number, where text would put 128 first
    (start,) = json.loads((folder / "run.json").read_text())["starts"]
    assert start["packages"]["torch"] == torch.__version__ and start["options"]["lam"] == 1
    assert same(snapshot(rl.run(folder / "config.toml", out="again")), snapshot(agent))


def test_resuming_goes_on_to_the_total_and_refuses_other_settings(tmp_path, capsys):
    first = rl.run("pole.toml")
    before = contents(tmp_path / "runs")
    for words, message in ([], "--resume"), (["--resume", "agent.gamma=0.5"], "agent.gamma = its default, and not 0.5"):
        assert main(["train", "pole.toml", *words]) == 1 and message in capsys.readouterr().err
    assert main(["train", "runs/pole", "--evaluate", "best", "evaluation.episodes=3"]) == 0
    assert "over 3 episodes" in capsys.readouterr().out and contents(tmp_path / "runs") == before
    assert same(snapshot(rl.run("pole.toml", resume=True)), snapshot(first))
    longer = rl.run("runs/pole", ["steps=224"], resume=True)
    assert longer.history["evaluation_return"].steps.tolist() == [64, 128, 192, 224]
    assert rl.read_history("runs/pole") == longer.history and longer.options.seed == first.options.seed


def test_a_run_that_saved_nothing_blocks_no_other_and_a_spent_schedule_is_noticed():
    with pytest.raises(ValueError, match="one element"):
        rl.run(
            {"steps": 8, "env.id": "rlbook/Probe-v0", "agent.name": "A2C", "agent.advantage": "math:hypot"}, out="run"
        )
    rl.run("pole.toml", ["agent.lr.steps=128"], out="run")
    with pytest.raises(ValueError, match="lr has been 0 since step 128") as refusal:
        rl.run("run", ["steps=192"], resume=True)
    assert Config("run/config.toml")["steps"] == 128
    rl.run("run", ["steps=192", str(refusal.value).split('"')[1]], resume=True)
    assert Config("run/config.toml")["agent.lr"] == {"start": 0.01, "end": 0, "steps": 64, "after": 128}
    assert rl.run("run", ["steps=224", "agent.lr=0.5"], resume=True).options.lr == 0.5
    with pytest.raises(FileNotFoundError, match="best, latest, step_192, step_224"):
        rl.runs.evaluate_run("run", checkpoint="step_100")
    with pytest.raises(ValueError, match="Its runs: run"):
        rl.run(".", resume=True)


def test_a_run_that_stopped_before_its_first_checkpoint_resumes_with_its_seed():
    settings = {"steps": 8, "env.id": "rlbook/Probe-v0", "agent.name": "A2C", "evaluation.every": 0}
    with pytest.raises(ValueError, match="one element"):
        rl.run(settings, {"agent.advantage": "math:hypot"}, out="run")
    drawn = rl.runs.Config("run/config.toml")["seed"]
    assert rl.run(settings, out="run", resume=True).options.seed == drawn


@pytest.mark.parametrize(
    ("lost", "damaged", "start"),
    [(["latest"], [], 128), ([], ["latest"], 128), (["latest", "best"], ["step_128"], 96)],
)
@pytest.mark.filterwarnings("ignore:.*is damaged, and is now")
def test_resuming_goes_on_from_the_newest_sound_checkpoint(lost, damaged, start, tmp_path):
    first, folder = rl.run("pole.toml", out="run"), tmp_path / "run" / "checkpoints"
    for name in lost:
        (folder / f"{name}.safetensors").unlink()
    for name in damaged:
        (folder / f"{name}.safetensors").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="another run"):
        rl.train(rl.A2C(env := rl.make("CartPole-v1")), env, 1, watch=[Checkpoints(folder)], progress=False)
    resumed = rl.run("run", ["steps=160"], resume=True)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["starts"][-1]["from_step"] == start
    assert resumed.history["entropy"].values[:3].tolist() == first.history["entropy"].values[:3].tolist()
    assert [path.read_bytes() for path in folder.glob("*.damaged")] == [b"cut short"] * len(damaged)


@pytest.mark.parametrize("logs", ["[]", "csv"])
@pytest.mark.parametrize(("resume", "spoil"), [(False, shutil.rmtree), (True, shutil.rmtree), (True, "damage")])
def test_a_finished_run_with_no_sound_checkpoint_is_left_alone(logs, resume, spoil, tmp_path):
    rl.run("pole.toml", [f"log.to={logs}"], out="run")
    folder = tmp_path / "run" / "checkpoints"
    [path.write_bytes(b"") for path in folder.iterdir()] if spoil == "damage" else spoil(folder)
    before = contents(tmp_path / "run")
    with pytest.raises(ValueError, match=r"checkpoints are gone|cut short"):
        rl.run("pole.toml", out="run", resume=resume)
    assert contents(tmp_path / "run") == before


def test_a_resumed_run_keeps_its_normalisers_whole_past():
    settings = {"steps": 2048, "env.id": "CartPole-v1", "agent.name": "A2C", "agent.horizon": 1024}
    rl.run(settings, {"evaluation.every": 0}, out="run")
    assert rl.run("run", {"steps": 3072}, resume=True).obs_moments.count == 3072


def chatty(agent):
    agent.history.extend("x", rl.Series(np.full(1000, agent.steps), np.arange(1000.0)))


def checkpointed(folder, updates, *more, agent=None):
    env = rl.make("CartPole-v1")
    agent = agent or rl.RandomAgent(env, seed=0, horizon=4)
    rl.train(agent, env, 4 * updates, watch=[chatty, Checkpoints(folder, every=4), *more], progress=False)
    return agent


def test_the_bytes_that_checkpoints_write_grow_linearly(tmp_path, monkeypatch):
    sizes, sync = {}, os.fsync

    def count(descriptor):
        sync(descriptor)
        status = os.fstat(descriptor)
        appended = (folder / "history.bin").exists() and os.path.samestat(status, (folder / "history.bin").stat())
        sizes["history" if appended else len(sizes)] = status.st_size

    monkeypatch.setattr(os, "fsync", count)
    written = []
    for updates in (20, 80):
        sizes.clear()
        checkpointed(folder := tmp_path / str(updates), updates)
        written.append(sum(sizes.values()))
    assert written[1] < 4.2 * written[0]  # with the whole history in each, it is 14 times


def test_checkpoints_share_a_long_history_and_the_last_ones_stand_alone(tmp_path):
    def score(agent):
        agent.history.record(agent.steps + 4, {"evaluation_return": -abs(agent.steps - 16)})
        seen[agent.steps] = agent.history.count("x")
        assert rl.load(folder / "latest.safetensors").history["x"].values.size == seen[agent.steps]

    seen, folder = {}, tmp_path / "run"
    checkpointed(folder, 6, score)
    with (folder / "history.bin").open("ab") as file:
        file.write(b"half a row")
    agent = checkpointed(folder, 1, agent=rl.load(folder / "latest.safetensors"))
    assert [rl.load(folder / f"step_{step}.safetensors").history.count("x") for step in (20, 24)] == [5000, 6000]
    (folder / "history.bin").write_bytes((folder / "history.bin").read_bytes()[24:])
    assert rl.load(folder / "latest.safetensors").history == agent.history
    assert rl.load(folder / "best.safetensors").history.count("x") == 5000
    with pytest.warns(UserWarning, match=r"history\.bin, which is not beside it, or is damaged"):
        assert rl.load(folder / "step_28.safetensors").steps == 28


def test_a_resumed_off_policy_run_has_its_replay():
    settings = {"steps": 40, "env": {"id": "CartPole-v1"}, "agent": {"name": "dqn", "warmup": 8}, "evaluation.every": 0}
    rl.run(settings, out="run")
    assert rl.run(settings, {"steps": 48}, out="run", resume=True).replay.added == 48


def test_a_config_can_name_the_users_own_code_and_its_folder_can_move(tmp_path):
    (own := tmp_path / "project").mkdir()
    (own / "own_code.py").write_text(
        "import rlbook as rl\n"
        "class Task(rl.envs.Counter): pass\n"
        "class Mine(rl.A2C): pass\n"
        "def zero(reward, *rest): return 0 * reward\n"
    )
    (own / "mine.toml").write_text(
        'steps = 16\n[env]\nid = "own_code.py:Task"\noptions.length = 3\n[evaluation.options]\nlength = 5\n'
        '[agent]\nname = "own_code.py:Mine"\nadvantage = "own_code.py:zero"\n'
    )
    history = rl.run(own / "mine.toml", out=own / "run").history
    assert [history[name].recent() for name in ("episode_return", "evaluation_return", "policy_loss")] == [3, 5, 0]
    del sys.modules["own_code"]
    assert rl.run(own.rename(tmp_path / "moved") / "run", ["steps=32"], resume=True).steps == 32
    del sys.modules["own_code"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.gama=0.9", "nothing uses the key 'agent.gama'. Did you mean 'agent.gamma'"),
        ("gamma=0.9", "Did you mean 'agent.gamma'"),
        ("agent.learning_rate=0.1", "Did you mean 'agent.lr'"),
        ("agent.seed=1", "Did you mean 'seed'"),
        ("agent.clip=0.2", "nothing uses the key 'agent.clip'"),
        ("evalution.every=5", "Did you mean 'evaluation.every'"),
        ("logging={}", "nothing uses the key 'logging'"),
        ("env.options.sutton_barto=true", "Did you mean 'sutton_barto_reward'"),
        ("evaluation.options.wind=1", "has no option 'wind'"),
        ("agent.name=PP0", "Did you mean 'PPO'"),
        ("agent.name=SAC", "SAC needs Box actions"),
        ("agent.gamma=1.5", "gamma must be a number from 0 to 1"),
        ("agent.lr={start=1, end=0}", "needs just start, end and steps"),
        ("env.id=CartPol-v1", "Did you mean"),
        ("env.id=absent.py:Task", "There is no file"),
        ("env.id=mine.py", "my_file.py:MyEnv"),
        ("env.price=3", "'env.options.price'"),
        ("agent.hidden=(8,8)", "[64, 64]"),
        ("env=CartPole-v1", "nothing uses the key 'env'"),
        ("log.to=tensorbord", "Did you mean 'tensorboard'"),
        ("steps=many", "steps must be a whole number"),
        ("steps.x=1", "not a table"),
        ("version=2", "Upgrade rlbook"),
        ("steps", "key=value"),
    ],
)
def test_a_bad_setting_is_named_and_leaves_no_folder(override, message, tmp_path, capsys):
    assert main(["train", "pole.toml", override]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "steps is missing"), ("steps = 0,5", "not valid TOML.*line 1"), ("a = “b”", "straight quotes")],
)
def test_a_bad_config_file(text, message, config):
    config.write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=f"pole.toml.*{message}"):
        Config(config)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_as_windows_saves_it(encoding, config):
    wanted = dict(Config(config))
    config.write_bytes(f"# Läufe\n{CONFIG}".replace("\n", "\r\n").encode(encoding))
    assert dict(Config(config)) == wanted


def test_a_folder_that_is_taken_is_left_alone(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG)
    with pytest.raises(ValueError, match="no run's"):
        rl.run("config.toml", out=".", resume=True)
    (tmp_path / "run").mkdir()
    with filelock.FileLock(tmp_path / "run" / ".lock"), pytest.raises(ValueError, match="Another process"):
        rl.run("pole.toml", out="run")
    assert (tmp_path / "config.toml").read_text() == CONFIG


def test_the_best_checkpoint_outlives_a_restart_and_other_runs(tmp_path):
    def scored(agent, *scores):
        given = iter(scores)
        score = lambda agent: agent.history.record(agent.steps, {"evaluation_return": next(given)})  # noqa: E731
        rl.train(agent, env, 16 * len(scores), watch=[score, Checkpoints(tmp_path)], progress=False)
        return rl.load(tmp_path / "best.safetensors").steps

    env = rl.make("CartPole-v1")
    assert scored(rl.A2C(env, seed=0), -3, -1, -2) == 32
    assert scored(rl.load(tmp_path / "latest.safetensors"), -1.5) == 32
    assert scored(rl.load(tmp_path / "latest.safetensors"), 0, -5) == 80
    with pytest.raises(ValueError, match="another run"):
        scored(rl.A2C(env, seed=1), 9)
    with pytest.raises(ValueError, match="Evaluator was given the training env"):
        rl.train(rl.A2C(env), env, 16, watch=[Evaluator(env)])


def test_a_full_disk_leaves_the_previous_checkpoint_whole(tmp_path, monkeypatch, capsys):
    rl.run("pole.toml")
    before, sync = contents(folder := tmp_path / "runs/pole/checkpoints"), os.fsync

    def full(descriptor):
        if list(folder.glob(".*.tmp")):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert main(["train", "runs/pole", "--resume", "steps=256"]) == 1
    assert "No space left" in capsys.readouterr().err and contents(folder) == before
    assert rl.run("runs/pole", resume=True).history == rl.read_history("runs/pole")


# Dies with no clean-up at the Nth call that opens, syncs, renames or deletes a file of the run, for each N in turn.
KILLER = """
import os, shutil, sys, warnings
import rlbook as rl

def killed_at(count):
    def watch(event, arguments):
        nonlocal count
        if event in ("open", "os.rename", "os.remove") and "killed" in str(arguments[0]) and not (count := count - 1):
            os._exit(9)
    sys.addaudithook(watch)
    rl.run("pole.toml", settings, out="killed")
    os._exit(0)

settings, count = ["steps=96", "log.to=csv", "checkpoints.keep=1"], 0
rl.run("pole.toml", settings, out="warm")
while True:
    count += 1
    shutil.rmtree("killed", ignore_errors=True)
    if not (child := os.fork()):
        killed_at(count)
    if not os.waitpid(child, 0)[1]:
        break
    latest = "killed/checkpoints/latest.safetensors"
    saved = rl.load(latest).history["entropy"].values.tolist() if os.path.exists(latest) else []
    if os.path.exists("killed/log.csv"):
        rl.read_history("killed")
    agent = rl.run("pole.toml", settings, out="killed", resume=True)
    assert agent.history["entropy"].steps.tolist() == [32, 64, 96], count
    assert agent.history["entropy"].values.tolist()[: len(saved)] == saved, count
    assert rl.read_history("killed") == agent.history == rl.load(latest).history, count
    assert rl.load("killed/checkpoints/best.safetensors").steps, count
print(count)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_run_that_is_killed_at_any_file_operation_resumes():
    result = subprocess.run([sys.executable, "-c", KILLER], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 30


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_run_and_its_workers_saves_it(number, tmp_path):
    command = [sys.executable, "-m", "rlbook", "train", "pole.toml", "steps=1e9", "checkpoints.every=1e9"]
    command += ["env.backend=async", "agent.lr=1e-3"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        while process.poll() is None and not (tmp_path / "runs/pole/checkpoints/best.safetensors").exists():
            time.sleep(0.05)
        os.killpg(process.pid, number)
        assert process.stderr.read() == "Stopped. To go on: rlbook train runs/pole --resume\n"
    assert rl.load("runs/pole/checkpoints/latest.safetensors").history == rl.read_history("runs/pole")


def test_a_run_goes_on_from_its_replay_and_not_from_a_later_best(tmp_path):
    agent, checkpoints = rl.RandomAgent(rl.make("CartPole-v1")), rl.runs.Checkpoints(tmp_path)
    for agent.steps, path in ((10, checkpoints.latest), (15, checkpoints.best)):
        rl.save(agent, path)
    assert checkpoints.newest() == checkpoints.latest
    checkpoints.latest.unlink()
    assert checkpoints.newest() == checkpoints.best
