"""Private exercises: the example assignment from hand-out to feedback, and what must not leave with it."""

import copy
import json
import os
import shutil
import subprocess
import sys

import nbformat
import pytest
from mishaps import HEAD, RIGHT, graded, notebook, page, written

from rlbook.course import book
from rlbook.course.exercise import all_exercises, is_private
from rlbook_tools import builder, handout
from rlbook_tools.notebooks import generate, to_bytes

EXAMPLE = book.ROOT / "examples" / "assignment"
PRIVATE = ["--private", EXAMPLE / "private.py", "--seed", 987654]


def solved():
    return generate(EXAMPLE / "task.py", solved=True)


def test_the_example_runs_and_gives_the_values_that_it_promises():
    executed = builder.execute(solved(), "quick")
    shown = [x["data"]["text/plain"] for cell in executed.cells for x in cell.get("outputs", ()) if "data" in x]
    assert shown[:2] == ["tensor([1., 0.])", "tensor([2., 2., 4.])"]


def test_the_example_is_handed_out_blank_and_marked(tmp_path):
    blank = handout.blank([str(EXAMPLE / "task.py")])["task.ipynb"]
    essay, wrong = solved(), to_bytes(solved()).replace(b"reward - average +", b"reward + average +")
    essay.cells.append(nbformat.v4.new_markdown_cell("They start at 0.1 / (1 − λ)."))
    essay.cells[-2].source += " Keep λ under 1."
    files = {"blank.ipynb": blank, "right.ipynb": to_bytes(essay), "wrong.ipynb": wrong}
    rows = graded(written(tmp_path / "in", files), out := tmp_path / "out", *PRIVATE, chapter="average")
    assert [row["total"] for row in rows.values()] == ["0", "5", "3"] and "You add the average" in page(out, "wrong")
    assert "They start at" in page(out, "right") and "no written analysis" in page(out, "wrong")
    assert "Keep λ under 1." in page(out, "right")
    assert not [name for name in rows if "derive the level" in page(out, name)]


def test_none_of_the_books_own_checks_is_taken_for_a_private_one():
    assert [name for name, x in all_exercises().items() if is_private(x, copy.copy(x))] == []


SECRET = """
import torch
import rlbook as rl
from numbers_beside import SECRET

rl.course.Exercise("double", CHAPTER, lambda x: 2 * x, lambda rng: [{"x": SECRET}], ["a", "b"])
rl.course.find("td_errors").add_cases(lambda rng: [dict.fromkeys("abcd", torch.full((1, 1), float(SECRET)))])
"""


@pytest.mark.parametrize(("chapter", "show"), [("'4'", False), ("4", False), ("'04_advantages'", True)])
def test_no_private_case_or_seed_reaches_a_student_unless_asked(chapter, show, tmp_path):
    doubles = ["return 3 * x", "raise ValueError(x)", "print(x)"]
    files = {
        f"in/{n}.ipynb": notebook([f"{HEAD}{RIGHT}.clamp(max=50)", f"def double(x): {x}"])
        for n, x in enumerate(doubles)
    }
    written(
        tmp_path,
        files | {"private.py": SECRET.replace("CHAPTER", chapter).encode(), "numbers_beside.py": b"SECRET = 4321"},
    )
    more = ["--private", tmp_path / "private.py", "--seed=987654", *["--show-cases"] * show]
    out = tmp_path / "out"
    assert graded(tmp_path / "in", out, *more)["0"]["double"] == "0"
    texts = [path.read_text("utf-8") for path in [*out.glob("feedback/*"), *out.glob("gradescope/*/*")]]
    assert len(texts) == 6 and not any("987654" in text for text in texts)
    assert {"4321" in text or "8642" in text for text in texts} == {show}
    assert json.loads(texts[-1])["visibility"] == ("visible" if show else "after_published")


def test_a_private_exercise_of_another_chapter_is_not_dropped_in_silence(tmp_path, capsys):
    graded(written(tmp_path / "in", {"a.ipynb": notebook([])}), tmp_path / "out", *PRIVATE)
    assert "differential_errors belong to the chapter average" in capsys.readouterr().out


def test_gradescopes_script_marks_a_submission(tmp_path):
    written(tmp_path, {"submission/task.ipynb": to_bytes(solved())})
    shutil.copytree(EXAMPLE, tmp_path / "source")
    (tmp_path / "source/book").mkdir()
    (tmp_path / "source/book/.venv").symlink_to(sys.prefix)  # in place of what setup.sh installs
    (tmp_path / "results").mkdir()
    subprocess.run([EXAMPLE / "run_autograder"], env=os.environ | {"AUTOGRADER": str(tmp_path)}, check=True)
    results = json.loads((tmp_path / "results/results.json").read_text())
    assert (results["score"], results["visibility"]) == (5, "after_published")
