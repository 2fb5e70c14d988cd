"""Handing notebooks out, bringing them up to date, and checking an installation."""

import contextlib
import copy
import json
import zipfile

import nbformat
import pytest
import torch

from rlbook.course import book
from rlbook_tools import builder, doctor, handout
from rlbook_tools.cli import main
from rlbook_tools.notebooks import SOLUTION

SOURCE = """# %% [markdown]
# # A problem

# %% tags=["parameters"]
import math

# %%
def double(x):
    # BEGIN SOLUTION
    return 2 * x
    # END SOLUTION

# %% [markdown]
# ## Your analysis
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exam.py").write_text(SOURCE)


def test_a_zip_has_the_chosen_notebooks_and_no_solution(tmp_path):
    words = ["handout", "4", "t1", "exam.py", "--out", "week.zip", "--install", "git+https://example.org/book"]
    assert main(words) == 0
    first = (tmp_path / "week.zip").read_bytes()
    assert main(words) == 0 and (tmp_path / "week.zip").read_bytes() == first
    with zipfile.ZipFile("week.zip") as archive:
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert [name[:3] for name in texts] == ["04_", "T1_", "exa", "REA"]
    code = "".join(cell.source for name in list(texts)[:3] for cell in nbformat.reads(texts[name], 4).cells)
    sources = [SOURCE, *(source.read_text("utf-8") for source in book.sources(["04", "T1"]))]
    assert not [match[2] for text in sources for match in SOLUTION.finditer(text) if match[2].strip() in code]
    assert main(["start", "work", "--from", "week.zip", "--no-launch"]) == 0
    assert not handout.hand_out(handout.blank(["04"]), tmp_path / "work").written
    assert code.count("%pip install git+https://example.org/book") == 3


def received(tmp_path, text):
    (tmp_path / "exam.py").write_text(text)
    assert main(["handout", "exam.py", "--out", "week.zip"]) == 0
    assert main(["start", "work", "--from", "week.zip", "--no-launch"]) == 0
    return sorted(path.name for path in (tmp_path / "work").iterdir())


def test_an_update_never_touches_answers_and_carries_them_into_the_new_edition(tmp_path):
    assert received(tmp_path, SOURCE) == received(tmp_path, SOURCE + "# Second\n") == ["exam.ipynb"]
    notebook = nbformat.read(path := tmp_path / "work/exam.ipynb", 4)
    assert "Second" in notebook.cells[-1].source  # nobody had touched it
    notebook.cells[-2].source, notebook.cells[-1].source = (
        "def double(x):\n    return TWO * x",
        "## Your analysis\nMine",
    )
    notebook.cells.insert(-2, nbformat.v4.new_code_cell("TWO = math.sqrt(4)"))
    nbformat.write(notebook, path)
    work = path.read_bytes()
    assert received(tmp_path, SOURCE + "# Second\n") == ["exam.ipynb"]
    for _ in range(2):
        assert received(tmp_path, SOURCE.replace("A problem", "Third")) == ["exam.ipynb", "exam.update1.ipynb"]
    assert len(received(tmp_path, SOURCE.replace("A problem", "Fourth"))) == 3 and path.read_bytes() == work
    new = nbformat.read(tmp_path / "work/exam.update2.ipynb", 4)
    exec("\n".join(cell.source for cell in new.cells if cell.cell_type == "code"), found := {})
    assert found["double"](4) == 8 and "Fourth" in new.cells[0].source and new.cells[-1].source.endswith("Mine")


def test_a_corrected_exercise_reaches_a_notebook_that_has_lost_its_metadata(tmp_path):
    received(tmp_path, SOURCE)
    path = tmp_path / "work/exam.ipynb"
    texts = [(x.cell_type, x.source) for x in nbformat.read(path, 4).cells]
    texts[-2:] = [("code", "def double(x):\n    return x +"), texts[-1], ("markdown", "Mine")]
    path.write_text(json.dumps({"cells": [{"cell_type": kind, "source": text} for kind, text in texts]}))
    assert received(tmp_path, SOURCE) == ["exam.ipynb"]
    assert len(received(tmp_path, SOURCE.replace("A problem", "Fixed").replace("(x):", "(x, y):"))) == 2
    blank, own, _, essay = (x.source for x in nbformat.read(tmp_path / "work/exam.update1.ipynb", 4).cells[-4:])
    assert "(x, y)" in blank and (own, essay) == (texts[-3][1], "Mine")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("handout 04 --out exam.py", "is a file"),
        ("handout 04 --out mine.zip", "not a fresh hand-out"),
        ("handout absent.py --out new", "absent.py"),
        ("start work --from exam.py --no-launch", "no zip"),
        ("start work --from . --no-launch", "holds no notebook"),
    ],
)
def test_bad_arguments(words, message, tmp_path, capsys):
    with zipfile.ZipFile("mine.zip", "w") as archive:
        archive.writestr("04_advantages.ipynb", "my answers")
    assert main(words.split()) == 1 and message in capsys.readouterr().err
    assert zipfile.ZipFile("mine.zip").read("04_advantages.ipynb") == b"my answers"


def test_the_doctor_passes_a_sound_installation(capsys):
    assert main(["doctor"]) == 0 and "kernel, widgets" in capsys.readouterr().out


def test_the_doctor_gives_a_fix_for_each_failure(tmp_path, monkeypatch):
    (kernel := tmp_path / "kernels/python3").mkdir(parents=True)
    (kernel / "kernel.json").write_text(
        json.dumps({"argv": [str(tmp_path / "gone")], "display_name": "", "language": ""})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda *parts: [str(tmp_path.joinpath(*parts))])
    monkeypatch.setattr(doctor.metadata, "requires", lambda name: ["gymnasium>=99", "absent-package"])
    monkeypatch.delattr(torch, "_fused_adam_")
    problems = doctor.doctor().problems
    fixes = {
        "packages": "gymnasium>=99.*",
        "training": "torch",
        "kernel": "ipykernel install",
        "widgets": "jupyterlab_w",
    }
    assert problems.keys() == fixes.keys() and "absent-package is missing" in problems["packages"]
    assert all(fix.removesuffix(".*") in problems[name] for name, fix in fixes.items())


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ("# Begin solution", "# End solution"),
        ("### BEGIN SOLUTION ###", "### END SOLUTION ###"),
        ("#begin_solution ", "#end_solution"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_markers_as_people_type_them_blank_the_solution(begin, end, encoding, tmp_path):
    text = SOURCE.replace("# BEGIN SOLUTION", begin).replace("# END SOLUTION", end).replace("    ", "\t")
    (tmp_path / "exam.py").write_text(text, encoding=encoding, newline="\r\n")
    assert b"2 * x" not in (content := handout.blank(["exam.py"])["exam.ipynb"]) and b"double is yours" in content


@pytest.mark.parametrize(
    "text",
    [
        SOURCE.replace("# BEGIN SOLUTION", "").replace("# END SOLUTION", ""),
        SOURCE + "\n# %%\ndef triple(x):\n    # solution starts\n    return 3 * x\n",
        SOURCE + "\n# %%\ndef triple(x):\n    return 3 * x  # SOLUTION\n",
        SOURCE + "\n# %%\ndef triple(x):\n    return 3 * x\n",
        SOURCE + "\n# %%\nrl.course.Exercise('half', 'exam', lambda x: x / 2)\n",
        SOURCE + "\n# %%\ndef triple(x):\n    if not x:\n        raise NotImplementedError\n    return 3 * x\n",
        SOURCE + "\n# %%\ntriple = lambda x: 3 * x\n",
        SOURCE + "\n# %%\ndef half(x):\n    # BEGIN SOLUTON\n    return x / 2\n    # END SOLUTON\n",
        SOURCE + '\n# %% tags=["solution"]\nanswer = 42\n',
        "# %%\nanswer = 42\n",
        SOURCE + "# Begin solution\n# Because.\n# End solution\n",
    ],
)
def test_a_solution_that_might_go_out_is_refused(text, tmp_path):
    (tmp_path / "exam.py").write_text(text)
    (tmp_path / "checks.py").write_text('rl.course.Exercise(\n    "triple", "exam")')
    assert main(["handout", "exam.py", "--out", "week.zip"]) == 1 and not (tmp_path / "week.zip").exists()


def test_a_helper_goes_out_whole_and_is_named(tmp_path, capsys):
    (tmp_path / "exam.py").write_text(SOURCE + "\n# %%\ndef draw(\n    x,\n):\n    print(x)\n")
    assert main(["handout", "exam.py", "--out", "week"]) == 0 and "the whole code of draw." in capsys.readouterr().out


def test_making_a_zip_again_keeps_what_was_added_to_it(tmp_path):
    assert main(["handout", "exam.py", "--out", "week.zip"]) == 0
    with zipfile.ZipFile("week.zip", "a") as archive:
        archive.writestr("slides/week.pdf", "slides")
        archive.writestr("demo.ipynb", "mine")
    (tmp_path / "exam.py").write_text(SOURCE.replace("A problem", "Fixed"))
    assert main(["handout", "exam.py", "--out", "week.zip"]) == 0
    with zipfile.ZipFile("week.zip") as archive:
        assert (archive.read("slides/week.pdf"), archive.read("demo.ipynb")) == (b"slides", b"mine")
        assert b"Fixed" in archive.read("exam.ipynb") and len(archive.namelist()) == 4


def test_an_install_line_is_real_or_absent():
    assert b"pip install" not in handout.blank(["04"])["04_advantages.ipynb"]
    assert main(["handout", "04", "--out", "week.zip", "--install", "git+URL"]) == 1


@pytest.mark.parametrize("where", ["a new cell", "prose", "an exercise", None])
def test_building_erases_nothing_that_was_typed(where, tmp_path, monkeypatch):
    def run(notebook, budget):
        for cell in (notebook := copy.deepcopy(notebook)).cells:
            cell.metadata.papermill = {"duration": 1}
        return notebook

    monkeypatch.setattr(book, "WORKED", tmp_path)
    monkeypatch.setattr(builder, "execute", run)
    builder.build(source := tmp_path / "exam.py")
    notebook = nbformat.read(path := tmp_path / "exam.ipynb", 4)
    if where == "a new cell":
        notebook.cells.append(nbformat.v4.new_markdown_cell("My note"))
    elif where:
        notebook.cells[0 if where == "prose" else -2].source += "\n# My note"
    nbformat.write(notebook, path)
    source.write_text(SOURCE.replace("A problem", "Fixed").replace("2 * x", "x + x"))
    with pytest.raises(ValueError, match="would erase") if where else contextlib.nullcontext():
        builder.build(source)
    assert ("My note" if where else "x + x") in path.read_text()
