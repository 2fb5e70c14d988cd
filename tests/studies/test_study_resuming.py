"""A stored study resumes if nothing that its runs use has changed, and otherwise says what has."""

import dataclasses
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import rlbook as rl
from rlbook.training.digests import digests

CELL = """
import dataclasses, enum, functools, types
import gymnasium as gym, numpy as np, torch, rlbook as rl

@dataclasses.dataclass
class Settings:
    rate: float = 1.0

def own(k):
    class Own:
        def __call__(self): return 1
        @property
        def size(self): return k
    return Own

def linear(k):
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight.data.fill_(k)
    return layer

def altered(env, k):
    env.set_attr("g", k)
    return env

def experiment(seed, option=None):
    return {"score": seed + (used is None)}
"""
VALUES = [
    "Settings(K)",
    "{'a', 'b', str(K)}",
    "types.SimpleNamespace(x=[K])",
    "own(K)",
    "own(K)().__call__",
    "linear(K)",
    "np.random.default_rng(K)",
    "bytes([K])",
    "functools.partial(max, Settings(K))",
    "functools.cache(functools.partial(max, K))",
    "enum.Enum('E', {'A': K}).A",
    "gym.spaces.Discrete(K)",
    "gym.make('Pendulum-v1', g=K)",
    "rl.make(['CartPole-v1', 'Pendulum-v1'][K - 1], 2)",
    "altered(rl.make('Pendulum-v1'), K)",
    "rl.A2C(rl.make('CartPole-v1'), seed=K)",
    "rl.demonstrate(rl.RandomAgent(rl.envs.Counter(), seed=0), rl.envs.Counter(K), 1, seed=0)",
    "type('Own', (rl.schedules.Linear,), {'__call__': lambda self, step, k=K: k})(1, 0, 9)",
    "[lambda x: x + 1, lambda x: x - 1][K - 1]",
]


def cell(tmp_path, text):
    """As a notebook's kernel would run it, afresh."""
    (file := tmp_path / f"cell_{len(list(tmp_path.glob('cell_*')))}.py").write_text(text)
    exec(compile(text, file, "exec"), namespace := {"__name__": "__main__"})
    return namespace


def study(function, path, **changes):
    return rl.study(function, **{"seeds": 2, "path": path, "jobs": 1, "progress": False} | changes)


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("place", ["global", "option"])
def test_no_value_is_passed_over_for_its_type(value, place, tmp_path):
    def run(k, **changes):
        found = cell(tmp_path, f"{CELL}\nK = {k}\nused = None\n{'used' if place == 'global' else 'given'} = {value}")
        return study(found["experiment"], tmp_path / "study.json", options={"option": found.get("given")}, **changes)

    run(1)
    assert len(run(1, seeds=3).runs) == 3
    before = (tmp_path / "study.json").read_bytes()
    with pytest.raises(ValueError, match=r"has changed|is new|is now"):
        run(2)
    assert (tmp_path / "study.json").read_bytes() == before


SCRIPT = """
import sys, rlbook as rl
env = rl.make(sys.argv[1], 2, max_episode_steps=9)
demonstrations = rl.demonstrate(rl.RandomAgent(env, seed=0), env, 2, seed=0)
names = {"a", "b", "c", "d"}

def clone(seed, episodes):
    print("run", len(names))
    agent = rl.BC(env, seed=seed)
    losses = rl.fit(agent, demonstrations[:episodes], epochs=1, progress=False)
    return {"score": rl.evaluate(agent, env, 2, seed=seed).returns, "loss": losses["loss"]}

for _ in range(2):
    rl.study(clone, grid={"episodes": [1]}, seeds=2, path="clone.json", jobs=1, progress=False)
    rl.evaluate(rl.RandomAgent(env), env, 1)
"""


def test_the_docs_example_resumes_in_any_process_until_its_env_changes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(task, hashing):
        environment = os.environ | {"PYTHONHASHSEED": hashing}
        command = [sys.executable, "script.py", task]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    first, second, other = run("CartPole-v1", "1"), run("CartPole-v1", "2"), run("Pendulum-v1", "1")
    assert (first.returncode, first.stdout.count("run"), second.returncode, second.stdout) == (0, 2, 0, ""), (
        first.stderr
    )
    assert "demonstrations has changed; env has changed. Give another path" in other.stderr


def test_using_an_env_of_ones_own_does_not_change_it():
    class Own(rl.envs.Counter):
        def step(self, action):
            return super().step(action)

    env = rl.make(Own, 2)
    before = digests({"env": env})
    rl.evaluate(rl.RandomAgent(env), env, 3)
    assert digests({"env": env}) == before and "Own.step" in before


def test_what_cannot_be_compared_is_named_and_can_be_trusted(tmp_path):
    lock = threading.Lock()

    def experiment(seed):
        with lock:
            return {"score": seed}

    study(experiment, tmp_path / "s")
    with pytest.raises(ValueError, match=r"lock cannot be compared.*trust=\['lock'\]"):
        study(experiment, tmp_path / "s")
    assert study(experiment, tmp_path / "s", seeds=3, trust=["lock"]).seeds() == [0, 1, 2]


def test_a_module_of_ones_own_counts_by_what_is_used_and_by_what_runs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (file := tmp_path / "own_helpers.py").write_text("RATE, OTHER = 1, 1\ndef f(): return 1 + RATE\n")
    module = importlib.import_module("own_helpers")

    def inside(seed):
        from own_helpers import f

        return f()

    def found():
        return [digests({"it": x}) for x in (lambda: module.f(), inside)]

    first, module.OTHER = found(), 2
    assert found() == first
    module.RATE = 2
    assert [x["RATE"] != y["RATE"] for x, y in zip(found(), first, strict=True)] == [True, True]
    file.write_text("RATE, OTHER = 2, 1\ndef f(): return 10 - RATE\n")
    stale = found()
    importlib.reload(module)
    assert found()[0]["f"] != stale[0]["f"]
    del sys.modules["own_helpers"]


def test_a_second_study_on_one_path_is_refused_before_it_starts(tmp_path):
    def nested(seed):
        with pytest.raises(ValueError, match="Another study is running"):
            study(nested, tmp_path / "s", seeds=[7])
        return {"score": seed}

    assert study(nested, tmp_path / "s", seeds=1).seeds() == rl.Study.load(tmp_path / "s").seeds() == [0]


def test_runs_that_join_those_of_other_versions_are_warned_of(tmp_path):
    stored = study(lambda seed: {"score": seed}, None, seeds=1)
    dataclasses.replace(stored, versions={"torch": "0.1"}).save(tmp_path / "s")
    with pytest.warns(UserWarning, match=r"begun with torch 0\.1"):
        study(lambda seed: {"score": seed}, tmp_path / "s", trust=["<lambda>"])


def test_version_1_resumes_where_it_recorded_all_and_asks_where_it_did_not(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "compat" / "own_code", tmp_path / "own_code")
    text = (folder / "cell.txt").read_text()
    found, scores = cell(tmp_path, text), rl.Study.load(folder / "recorded.json").scores().tolist()

    with pytest.raises(ValueError, match="agent was recorded"):
        study(cell(tmp_path, text.replace("RATE = 2", "RATE = 3"))["recorded"], folder / "recorded.json")
    assert study(found["recorded"], folder / "recorded.json", seeds=3).scores().tolist() == [*scores, 4]
    assert json.loads((folder / "recorded.json").read_text())["version"] == 2

    with pytest.raises(ValueError, match=re.escape("settings cannot be compared, since an earlier rlbook")):
        study(found["passed_over"], folder / "passed_over.json")
    for trust in (["settings"], []):  # from then on it is recorded
        assert study(found["passed_over"], folder / "passed_over.json", trust=trust).seeds() == [0, 1]


READERS = {
    "a module that is handed on": "import own.settings as s\ndef f(): return getattr(s, 'X')",
    "a relative import": "from own.inner import f",
    "a module that is imported late": "def f():\n    from own import settings\n    return settings.X",
    "a lambda on two lines": "f = (\n    lambda:\n        @\n)",
    "a variable": "import os\ndef f(): return os.environ['OWN_X']",
    "an env that is pickled by its arguments": "import gymnasium as gym\nclass Own(gym.Env, gym.utils.EzPickle): pass\n"
    "env = Own()\nenv.gravity = -@\ndef f(): return env",
}


@pytest.mark.parametrize("reader", READERS)
def test_a_value_counts_however_it_is_reached(reader, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/__init__.py").touch()
    (tmp_path / "own/inner.py").write_text("def f():\n    from .settings import X\n    return X")
    found = []
    for value in "112":
        (tmp_path / "own/settings.py").write_text(f"X = {value}")
        monkeypatch.setenv("OWN_X", value)
        found.append(digests({"it": cell(tmp_path, READERS[reader].replace("@", value))["f"]}))
        for name in [name for name in sys.modules if name.split(".")[0] == "own"]:
            del sys.modules[name]
    assert found[0] == found[1] != found[2] and "cannot be compared" not in found[0].values()


def test_neither_a_lambdas_neighbours_nor_numpys_global_generator_count(tmp_path):
    found = []
    for seeds in (1, 2):
        text = (
            f"import numpy, scipy.stats\nnumpy.random.seed({seeds})\nd = scipy.stats.norm()\nf, n = lambda: d, {seeds}"
        )
        found.append(digests({"it": cell(tmp_path, text)["f"]}))
    assert found[0] == found[1]
