"""Grading into a folder again destroys nothing, and late work joins the class."""

import errno
import itertools
import shutil
from pathlib import Path

import pytest
from mishaps import HEAD, RIGHT, graded, notebook, page, written

from rlbook_tools.cli import main
from rlbook_tools.grader import output, record, reports

GOOD, BAD = notebook([HEAD + RIGHT]), notebook([f"{HEAD}return 9 + value"])


def contents(folder):
    files = (x for name in output.OURS for x in [folder / name, *(folder / name).rglob("*")] if x.is_file())
    return {x.relative_to(folder): x.read_bytes() for x in files}


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A grading that the instructor has edited, in a spreadsheet that writes decimal commas."""
    monkeypatch.chdir(tmp_path)
    written(tmp_path, {"in/Zoë.ipynb": GOOD, "in/bob.ipynb": BAD, "late/cara.ipynb": GOOD})
    written(tmp_path, {"roster.csv": "name\nZoë\nBob\nCara\nDan\n".encode()})
    graded("in", out := Path("out"), "--roster=roster.csv", "--seed=5")
    lines = (out / "grades.csv").read_text("utf-8-sig").replace(",", ";").splitlines()
    lines = [f"{line};{note}" for line, note in zip(lines, ["note", "kind", "", "extension", "ill"], strict=True)]
    (out / "grades.csv").write_text("\n".join(lines).replace("bob;0;", "bob;0,5;"), "cp1252")
    return written(out, {"feedback/bob.html": b"My own words", "feedback/notes.txt": b"Mine"})


def test_a_second_grading_moves_the_first_aside_whole(out, capsys):
    before = contents(out)
    assert list(graded("late", out)) == list(graded("late", out)) == ["cara"]
    assert contents(out / "earlier/1") == before and "--add" in capsys.readouterr().out
    assert (out / "earlier/2/results.json").exists() and not list(out.glob(".*"))


@pytest.mark.parametrize("whole", [False, True])
def test_late_work_is_added_and_every_edit_stays(whole, out):
    if whole:
        shutil.copytree("in", "late", dirs_exist_ok=True)
    rows = graded("late", out, "--roster=roster.csv", "--add")
    assert [(name, row["total"], row["note"]) for name, row in rows.items()] == [
        ("bob", "0.5", "kind"),
        ("cara", "1", "extension"),
        ("Zoë", "1", ""),
        ("Dan", "0", "ill"),
    ]
    assert page(out, "bob") == "My own words" and (out / "feedback/notes.txt").exists()
    assert record.read(out).grades.seed == 5


@pytest.mark.parametrize(("typed", "kept"), [("-1234567.25", "-1234567.25"), ("1234,5678", "1234.5678")])
def test_a_number_that_the_instructor_typed_keeps_its_digits(typed, kept, out):
    table = out / "grades.csv"
    table.write_text(table.read_text("cp1252").replace("kind", typed), "cp1252")
    assert graded("late", out, "--roster=roster.csv", "--add")["bob"]["note"] == kept


def test_changed_work_is_marked_anew(out, capsys):
    rows = graded(written(Path("late"), {"bob.ipynb": GOOD}), out, "--roster=roster.csv", "--add")
    assert (rows["bob"]["total"], rows["bob"]["note"]) == ("1", "kind") and "earlier 0.5" in capsys.readouterr().out
    assert page(out / "earlier/1", "bob") == "My own words"


@pytest.mark.parametrize("words", ["", "--roster=roster.csv --seed=6", "--roster=roster.csv --chapter=03"])
def test_late_work_is_marked_as_the_class_was_or_not_at_all(words, out):
    before = contents(out)
    assert main(["grade", "late", "--chapter=04", "--out=out", "--add", *words.split()]) == 1
    assert contents(out) == before and not (out / "earlier").exists()


def test_a_report_that_comes_later_changes_no_mark(out):
    rows = graded(
        written(Path("more"), {"bob/report.pdf": b"", "cara/a.ipynb": GOOD}), out, "--roster=roster.csv", "--add"
    )
    assert rows["bob"]["total"] == "0.5"


def test_late_work_never_takes_another_students_row(out, capsys):
    graded(written(Path("one"), {"tuesday/Cara/a.ipynb": GOOD}), out, "--roster=roster.csv", "--add")
    written(Path("two"), {"tuesday/Dan/a.ipynb": BAD})
    assert main(["grade", "two", "--chapter=04", "--out=out", "--roster=roster.csv", "--add"]) == 1
    assert "--student NAME" in capsys.readouterr().err


def test_a_grading_of_version_1_is_added_to(tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "compat/1.0.0/grading", tmp_path / "out")
    before = contents(out)
    rows = graded(written(tmp_path / "late", {"cara.ipynb": GOOD}), out, "--add")
    assert {name: row["total"] for name, row in rows.items()} == {"alice": "1", "bob": "0", "cara": "1"}
    assert contents(out / "earlier/1") == before and page(out, "bob") == page(out / "earlier/1", "bob")


def test_a_second_grader_or_a_full_disk_changes_nothing(out, monkeypatch, capsys):
    before, write = contents(out), reports._write
    with output.held(out):
        assert main(["grade", "late", "--chapter=04", "--out=out"]) == 1 and "Another" in capsys.readouterr().err

    def full(path, text):
        if path.name == "index.html":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text)

    monkeypatch.setattr(reports, "_write", full)
    assert main(["grade", "late", "--chapter=04", "--out=out"]) == 1
    assert contents(out) == before and not list(out.glob(".*"))


def test_a_kill_at_any_rename_leaves_no_mixture_and_the_next_run_finishes(out, monkeypatch):
    graded("late", Path("new"))
    old, new, rename = contents(out), contents(Path("new")), Path.rename
    for count in range(1, 15):
        copy, calls = Path(shutil.copytree(out, f"copy{count}")), itertools.count()
        shutil.copytree("new", copy / output.DRAFT)

        def dying(path, target, count=count, calls=calls):
            if next(calls) == count:
                raise KeyboardInterrupt
            return rename(path, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "rename", dying)
            output.publish(copy)
        assert contents(copy).items() <= old.items() or contents(copy).items() <= new.items()
        with output.held(copy):
            assert (contents(copy), contents(copy / "earlier/1")) == (new, old)
