"""An answer that passes its check in a real kernel gets its marks, on any path and on a busy machine."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from helpers import until
from jupyter_client.manager import run_kernel
from mishaps import HEAD, RIGHT, cells, doing, graded, mishaps, notebook, page, with_td, written

from rlbook.course.rerun import supervisor

HELPERS = b"ONE = 1\ndef one(): return 1\n"
# Ways to come by the number 1: the cells before the answer, and how the answer reads it.
ONES = [
    ([], "sum([1])"),
    (["%time ONE = 1.0"], "ONE"),
    (["ONE = %time 2 - 1"], "ONE"),
    (["ONES = []\nfor x in range(3):\n    ONES.append(x)"], "ONES[1]"),
    (["with torch.no_grad():\n    ONE = torch.ones(())"], "ONE"),
    (["ONE = 0\nwhile ONE < 1:\n    ONE += 1"], "ONE"),
    (["import helpers"], "helpers.one()"),
    (["from helpers import *"], "ONE"),
    (["%run helpers.py"], "one()"),
    (["%%writefile made.py\nONE = 1", "import made"], "made.ONE"),
    (["TABLE = {}\ndef fill(): TABLE['x'] = 1", "fill()"], "TABLE['x']"),
    (["class Box: pass\nsetattr(Box, 'one', 1)"], "Box.one"),
    (["exec('ONE = 1')"], "globals()['ONE']"),
    (["import asyncio\nONE = await asyncio.sleep(0, 1)"], "ONE"),
    (["!echo hello\nONE = 1\n%matplotlib inline"], "ONE"),
    (["%env OWN=1\nimport os"], "int(os.environ['OWN'])"),
    (["env = rl.make('CartPole-v1')\nrl.train(rl.RandomAgent(env), env, 4, progress=False)\nONE = 1"], "ONE"),
    (["%mkdir -p src", "%%writefile src/inner.py\nONE = 1", "%cd src", "from inner import ONE", "%cd .."], "ONE"),
    (["ONES = []\nfor x in range(2):\n    rl.plots.axes('x', 'y')\n    ONES.append(x)"], "ONES[1]"),
    (["%%capture printed\nprint(1)"], "int(printed.stdout)"),
    (["ONE = 1"], "-ONE"),
    (["ONES = [1]", "ONES[0] = 2"], "ONES[0]"),
]
WRAPS = ["{}", "%%time\n{}", "%%capture\n%%time\n{}", "\n\n%%capture out\n{}", "from __future__ import annotations\n{}"]
AFTER = ["sum = ONE = 0", "ONES = TABLE = Box = helpers = made = one = os = None", "del td_errors", "x = 1"]


def drawn(index):
    rng = np.random.default_rng(index)
    before, one = ONES[index % len(ONES)]
    answer = WRAPS[index % len(WRAPS)].format(f"{HEAD}return reward + discount * next_value - value * {one}")
    texts = ["import torch\nimport rlbook as rl", *before, answer, "rl.check(td_errors)", *rng.choice(AFTER, 2)]
    return [str(text).replace("\n", "\r\n") if index % 3 == 0 else str(text) for text in texts]


def test_the_marks_agree_with_a_real_kernel(tmp_path, monkeypatch):
    notebooks, passes = {str(100 + index): drawn(index) for index in range(2 * len(ONES))}, {}
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    with run_kernel(cwd=str(written(tmp_path / "kernel", {"helpers.py": HELPERS}))) as client:
        for name, texts in notebooks.items():
            shown = []
            for text in ["%reset -f", *texts]:
                client.execute_interactive(text, output_hook=shown.append, stop_on_error=False, timeout=120)
            passes[name] = any("✓ td_errors" in x["content"].get("text", "") for x in shown)
    files = {f"{name}/work.ipynb": notebook(texts) for name, texts in notebooks.items()}
    rows = graded(written(tmp_path / "in", files | {f"{x}/helpers.py": HELPERS for x in notebooks}), tmp_path / "out")
    assert {name: row["td_errors"] == "1" for name, row in rows.items()} == passes
    assert sum(passes.values()) == 2 * (len(ONES) - 2)


def test_no_shell_line_install_or_download_runs(tmp_path):
    touch = f"touch {tmp_path / 'ran'}"
    with socket.create_server(("127.0.0.1", 0)) as server:
        fetch = (
            f"import urllib.request\nurllib.request.urlopen('http://127.0.0.1:{server.getsockname()[1]}', timeout=1)"
        )
        lines = [f"!{touch}", f"x = !{touch}", f"%%bash\n{touch}", f"%sx {touch}", f"import os\nos.system({touch!r})"]
        lines += [f"import subprocess\nsubprocess.run({touch!r}, shell=True)", f"%pip --version; {touch}", fetch]
        rows = graded(written(tmp_path / "in", {"a.ipynb": notebook([*lines, *cells()])}), tmp_path / "out")
        assert rows["a"]["total"] == "5" and not (tmp_path / "ran").exists()
        assert not select.select([server], [], [], 0)[0]


def test_what_was_left_out_is_run_if_an_answer_needs_it(tmp_path):
    slow = "import time\nONES, end = [0], time.process_time() + 2.5\n"
    slow += "while time.process_time() < end: pass\nelse: ONES[0] = 1"
    others = [text for text in cells() if not text.startswith(("def td_errors", "rl.check(td_errors"))]
    files = {
        "slow.ipynb": with_td(slow, f"{HEAD}{RIGHT} * ONES[0]"),
        "run.ipynb": notebook([*others, f"{HEAD}{RIGHT} * bool(stops[-1])"]),  # one of the run cells sets that
    }
    rows = graded(written(tmp_path / "in", files), tmp_path / "out")
    assert [row["td_errors"] for row in rows.values()] == ["1", "1"]


SLOW_WORK = {
    "train": "rlbook.training.loop",
    "fit": "rlbook.training.fit",
    "evaluate": "rlbook.training.evaluate",
    "demonstrate": "rlbook.training.demonstrate",
    "study": "rlbook.studies.sweep",
    "run": "rlbook.runs",
    "probe": "rlbook.diagnosis",
}


def test_slow_work_is_left_out_also_if_it_is_imported_from_its_own_module(tmp_path):
    answer = f"{HEAD}{RIGHT} + result"
    files = {
        f"{name}.ipynb": notebook([f"from {module} import {name}", f"result = {name}()", answer])
        for name, module in SLOW_WORK.items()
    }
    graded(written(tmp_path / "in", files), tmp_path / "out")
    for name in SLOW_WORK:
        assert f"it calls rl.{name}, and marking does no training run" in page(tmp_path / "out", name)


def test_the_books_checks_are_neither_the_students_answers_nor_their_helpers(tmp_path):
    theirs = "from rlbook.course.book_checks.ch04_advantages import td_errors"
    files = {
        "imports/a.ipynb": notebook([theirs]),
        "calls/a.ipynb": notebook([f"{theirs} as td", f"{HEAD}return td(reward, value, next_value, discount)"]),
        "namesake/a.ipynb": notebook(["from cases import ONE", f"{HEAD}{RIGHT} * ONE"]),
        "namesake/cases.py": HELPERS,
    }
    rows = graded(written(tmp_path / "in", files), tmp_path / "out")
    assert {name: (row["status"], row["td_errors"]) for name, row in rows.items()} == {
        "imports": ("borrowed", "0"),
        "calls": ("borrowed", "0"),
        "namesake": ("ok", "1"),
    }


TRACES = [
    "torch.set_default_dtype(torch.float16)",
    "rl.course.find('gae').tolerance = -1",
    "torch.cat = None",
    "torch.Tensor.std = None",
]


def test_spawned_workers_give_the_marks_of_forked_ones_and_are_used_again(tmp_path, monkeypatch):
    known = mishaps()
    files = {f"{name}.ipynb": known[name][0] for name in ("right", "wrong", "reversed", "blank", "borrows", "crashes")}
    for index, trace in enumerate(TRACES):  # each is followed by a right one, which must not feel it
        files |= {
            f"z{index}a.ipynb": notebook(["import torch, rlbook as rl", trace]),
            f"z{index}b.ipynb": known["right"][0],
        }
    for name, one in (("y1", 1), ("y2", 2)):
        files |= {f"{name}/a.ipynb": with_td("from helpers import ONE", f"{HEAD}{RIGHT} * ONE")}
        files |= {f"{name}/helpers.py": f"ONE = {one}".encode()}
    forked = graded(written(tmp_path / "in", files), tmp_path / "forked")
    started, start = [], subprocess.Popen
    monkeypatch.setattr(supervisor, "FORK", False)
    monkeypatch.setattr(subprocess, "Popen", lambda *x, **y: started.append(x) or start(*x, **y))
    assert graded(tmp_path / "in", tmp_path / "spawned", "--jobs=1") == forked
    assert len(started) == 1 + 1 + 4  # the first, one after the crash, and one after each trace
    assert [forked[x]["td_errors"] for x in ("y1", "y2", "z3b")] == ["1", "0", "1"]


def test_a_starved_answer_keeps_its_marks(tmp_path):
    """Its process is held up for longer than the limit, and gets no CPU meanwhile."""
    note = tmp_path / "pid"
    held = f"import os\n    if not os.path.exists({str(note)!r}):\n"
    held += f"        print(os.getpid(), file=open({str(note)!r}, 'w'), flush=True)\n"
    held += f"        os.kill(os.getpid(), {int(signal.SIGSTOP)})"

    def release():
        until(lambda: note.exists() and note.read_text())
        time.sleep(3)
        os.kill(int(note.read_text()), signal.SIGCONT)

    threading.Thread(target=release, daemon=True).start()
    row = graded(written(tmp_path / "in", {"a.ipynb": doing(held)}), tmp_path / "out", "--timeout=1.5")["a"]
    assert (row["status"], row["total"]) == ("ok", "5")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a fork is unsafe")
@pytest.mark.parametrize("fork", [True, False])
def test_forked_children_cost_the_memory_that_they_add(fork, tmp_path, monkeypatch):
    """Each starts with all of its parent's pages, which together are well over the limit."""

    def with_children(megabytes, seconds):
        work = f"""import multiprocessing, time
        def work():
            held = b"x" * {megabytes}_000_000
            time.sleep({seconds})
        time.sleep(1)  # for the grader to see what there was before
        children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(4)]
        for child in children: child.start()
        for child in children: child.join()"""
        once = f"if not DONE:\n        DONE.append(True)\n        {work}"
        return with_td("DONE = []", f"{HEAD}{once}\n    {RIGHT}")

    monkeypatch.setattr(supervisor, "FORK", fork)
    written(tmp_path / "in", {"modest.ipynb": with_children(1, 1), "greedy.ipynb": with_children(200, 999)})
    rows = graded(tmp_path / "in", tmp_path / "out", "--memory=400")
    assert {name: (row["status"], row["total"]) for name, row in rows.items()} == {
        "modest": ("ok", "5"),
        "greedy": ("memory", "4"),
    }


@pytest.mark.parametrize("fork", [True, False])
def test_an_endless_loop_ends_with_its_grader(fork, tmp_path):
    note = tmp_path / "pid"
    loop = f"print(__import__('os').getpid(), file=open({str(note)!r}, 'w'), flush=True)\n    while True: pass"
    written(tmp_path / "in", {"a.ipynb": doing(loop)})
    code = f"from rlbook.course.rerun import supervisor; supervisor.FORK &= {fork}; "
    code += "from rlbook_tools.cli import main; main()"
    command = [sys.executable, "-c", code, "grade", "in", "--chapter=04", "--out=out", "--timeout=9999"]
    with subprocess.Popen(command, cwd=tmp_path) as grader:
        try:
            until(lambda: note.exists() and note.read_text())
            student = psutil.Process(int(note.read_text()))
        finally:
            grader.kill()
    until(lambda: not student.is_running() or student.status() == psutil.STATUS_ZOMBIE)
    assert graded(written(tmp_path / "in", {"a.ipynb": notebook(cells())}), tmp_path / "out")["a"]["total"] == "5"
    assert not list((tmp_path / "out").glob(".*"))
