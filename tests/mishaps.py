"""Submissions of chapter 04, as a class might send them, and the means to grade them."""

import csv
import functools
import html
import io
import json
import zipfile

from rlbook.course import book
from rlbook_tools.cli import main
from rlbook_tools.notebooks import generate

NAMES = ["td_errors", "n_step_returns", "gae", "trace_matrix", "targets_and_weights"]
HEAD = "def td_errors(reward, value, next_value, discount):\n    "
RIGHT = "return reward + discount * next_value - value"


@functools.cache
def cells(solved=True, chapter="04"):
    return [x.source for x in generate(*book.sources([chapter]), solved=solved).cells if x.cell_type == "code"]


def notebook(texts):
    """With no metadata at all."""
    return json.dumps({"cells": [{"cell_type": "code", "source": text} for text in texts]}).encode()


def with_td(*texts):
    """The solved chapter, with these cells in place of its first answer."""
    return notebook([x for cell in cells() for x in (texts if cell.startswith("def td_errors") else [cell])])


def doing(line):
    return with_td(f"{HEAD}{line}\n    {RIGHT}")


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def graded(path, out, *more, chapter="04"):
    assert main(["grade", str(path), "--chapter", chapter, "--out", str(out), *map(str, more)]) == 0
    with (out / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


def page(out, student):
    """A student's feedback, as plain text."""
    return html.unescape((out / "feedback" / f"{student}.html").read_text("utf-8"))


# By name: the file, its status, and the points of td_errors. Where that is not None, every other answer is right.
def mishaps():
    blank = [cell for cell in cells(False) if "NotImplementedError" in cell]
    noise = ["%matplotlib inline\n!echo hello", "def broken(:", "1 / 0", "while True: pass", "input()", "exit()"]
    own = ["import absent_package, math\nONE = math.cos(0)", "def target(r, v, d):\n    return r + d * v * ONE"]
    mended = ["def f(x): return -x", f"{HEAD}{RIGHT} * f(1)", "def f(x): return x"]
    return {
        "right": (notebook(cells()), "ok", 1),
        "reversed": (notebook(cells()[::-1]), "ok", 1),
        "doubled": (notebook(cells() + blank + cells(False)), "ok", 1),
        "noisy": (notebook([*noise, *(f"%%time\n{cell}" for cell in cells()), *noise]), "ok", 1),
        "no imports": (notebook([cell for cell in cells() if "import " not in cell]), "ok", 1),
        "helpers": (with_td(f"{HEAD}return target(reward, next_value, discount) - value", *own), "ok", 1),
        "some help": (with_td(f"{HEAD}return rl.estimators.td_target(reward, next_value, discount) - value"), "ok", 1),
        "loop, then right": (with_td(HEAD + RIGHT, f"{HEAD}while True: pass"), "ok", 1),
        "helper mended later": (with_td(*mended), "ok", 1),
        "names used again": (with_td(f"ONE = 1\ndef f(x): return x\n{HEAD}{RIGHT} * f(ONE)\nf = ONE = 7"), "ok", 1),
        "debugging left in": (with_td("h = rl.train(0, 0, 0)", f"{HEAD}display(1 or h)\n    {RIGHT}"), "ok", 1),
        "grown constant": (
            with_td("C = {}\nC.update(one=1)", f"{HEAD}{RIGHT} * C['one']", "x = 1" + "+1" * 600),
            "ok",
            1,
        ),
        "wrong": (with_td(f"{HEAD}return reward + discount * next_value"), "ok", 0),
        "syntax": (with_td(f"{HEAD}{RIGHT} +"), "ok", 0),
        "trains": (with_td("h = rl.train(0, 0, 10**9)", f"{HEAD}{RIGHT} + 0 * len(h)"), "ok", 0),
        "borrows": (with_td('td_errors = rl.borrow("td_errors")'), "borrowed", 0),
        "wraps": (doing('return rl.borrow("td_errors")(reward, value, next_value, discount) + 0'), "borrowed", 0),
        "loops": (doing("while True: pass"), "timeout", 0),
        "sleeps": (doing("__import__('time').sleep(999)"), "timeout", 0),
        "hoards": (doing("x = [torch.ones(10**7) for _ in range(100)]"), "memory", 0),
        "prints": (doing("while True: print('x' * 9999)"), "output", 0),
        "writes": (doing("while True: __import__('os').write(2, b'x' * 99999)"), "output", 0),
        "asks": (doing("input('well? ')"), "input", 0),
        "exits": (doing("__import__('sys').exit(1)"), "exit", 0),
        "vanishes": (doing("__import__('os')._exit(0)"), "exit", 0),
        "crashes": (doing("__import__('os').kill(__import__('os').getpid(), 9)"), "crashed", 0),
        "blank": (notebook(cells(False)), "ok", None),
        "another chapter": (notebook(cells(chapter="03")), "no answers", None),
        "cut short": (notebook(cells())[:999], "corrupt", None),
        "a picture": (b"\x89PNG\xff\xfe", "corrupt", None),
    }
