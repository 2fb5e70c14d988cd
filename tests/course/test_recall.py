import inspect

import nbformat
import pytest
import torch

import rlbook as rl
from rlbook.course import CheckFailed

RIGHT = "def td_errors(reward, value, next_value, discount):\n    return reward + discount * next_value - value"
BLANK = "def td_errors(reward, value, next_value, discount):\n    raise NotImplementedError"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*cells):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        nbformat.write(notebook, "04_advantages.ipynb")

    return write


@pytest.mark.parametrize(
    "cells",
    [
        [RIGHT],
        [BLANK, RIGHT, BLANK],
        ["%matplotlib inline\n!exit 1", "def broken(:", "reward = 1 / 0", "raise SystemExit", f"%%time\n{RIGHT}"],
        [RIGHT.replace("reward + ", "target(reward) + "), "import torch as t\ndef target(r):\n    return t.clone(r)"],
        ["ONE = 5", "ONE = 0\nONE += 1", RIGHT + " * ONE", "ONE = 7"],
        ["TABLE = {}\nTABLE['one'] = 1", RIGHT + " * TABLE['one']"],
        ["try:\n    import torch\nexcept ImportError:\n    pass", RIGHT + " * torch.ones(())"],
        ["td_errors = lambda r, v, n, d: r + d * n - v"],
        ["import functools\n@functools.cache\ndef one(): return 1", f"@torch.compile\n{RIGHT} * one()"],
        ["ONES = []\nfor x in range(2):\n    ONES.append(x)", RIGHT + " * sum(ONES)", "sum = 0"],
    ],
    ids=[
        "plain",
        "duplicates",
        "noise",
        "later helper",
        "constants",
        "item",
        "guarded import",
        "lambda",
        "decorated",
        "loop",
    ],
)
def test_an_answer_is_found_with_what_it_uses(cells, write, capsys):
    write(*cells)
    assert rl.recall("td_errors")(*torch.tensor([1.0, 2.0, 3.0, 0.5])) == 0.5
    assert "Using your td_errors from 04_advantages.ipynb" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (None, "no 04_*.ipynb in this folder"),
        (["x = 1"], "does not define it"),
        ([RIGHT + " +"], "syntax error: invalid syntax, in line 2"),
        (
            ["def helper():\n    raise NotImplementedError", RIGHT + " + helper()"],
            "calls a function that is still blank",
        ),
        ([BLANK], "still blank"),
        ([RIGHT.replace(" - value", "")], "one-step target"),
        (["import rlbook as rl\nh = rl.train(1, 2, 3)", RIGHT + " + h"], "training run"),
    ],
)
def test_otherwise_the_substitute_is_offered(cells, message, write):
    if cells:
        write(*cells)
    with pytest.raises(CheckFailed) as caught:
        rl.recall("td_errors")
    assert message in " ".join(str(caught.value).split()) and 'td_errors = rl.borrow("td_errors")' in str(caught.value)


def test_a_damaged_notebook(write, tmp_path):
    (tmp_path / "04_advantages.ipynb").write_text('{"cells": [')
    with pytest.raises(CheckFailed, match="cannot be read"):
        rl.recall("td_errors")


@pytest.mark.parametrize("call", ["borrow", "recall"])
def test_a_borrowed_answer_stays_borrowed(call, write, capsys):
    write("import rlbook as rl", BLANK, f'td_errors = rl.{call}("td_errors")')
    assert rl.recall("td_errors").borrowed and "earns no marks" in capsys.readouterr().out


@pytest.mark.parametrize("check", ["", "rl.check(td_errors)"])
def test_a_borrow_that_was_left_below_a_right_answer_does_not_win(check, write):
    write(RIGHT, f'td_errors = rl.borrow("td_errors")\n{check}')
    assert not hasattr(rl.recall("td_errors"), "borrowed")


def test_an_answer_in_numpy_comes_back_giving_tensors(write):
    write("def td_errors(r, v, n, d):\n    return (r + d * n - v).double().numpy()", "rl.check(td_errors)")
    assert rl.recall("td_errors")(*torch.ones(4, 1)).dtype == torch.float32


def test_helpers_and_earlier_answers_come_along_and_nothing_else_is_touched(write, tmp_path, capsys):
    (tmp_path / "helpers.py").write_text("def one(): return 1")
    (tmp_path / "notes.txt").write_text("mine")
    write("import helpers\nopen('notes.txt', 'w'); torch.manual_seed(1)", RIGHT + " * helpers.one()")
    later = "td = rl.recall('td_errors')\n"
    later += "def probability_ratio(new, old):\n    return td(0, 0, (new - old.detach()).exp(), 1)"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(later)]), "06_ppo.ipynb")
    before = torch.get_rng_state()
    assert rl.recall("probability_ratio")(torch.zeros(()), torch.zeros(())) == 1
    assert "Using your td_errors" in capsys.readouterr().out and torch.get_rng_state().equal(before)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert inspect.getsource(rl.recall("td_errors")).startswith(RIGHT)
