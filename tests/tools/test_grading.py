import json
import multiprocessing
import os
import subprocess
import sys

import psutil
import pytest
from helpers import until
from mishaps import HEAD, NAMES, RIGHT, cells, doing, graded, mishaps, notebook, page, with_td, written, zipped

import rlbook as rl
from rlbook.course import book, find
from rlbook.course.checker import mark
from rlbook_tools.cli import main
from rlbook_tools.grader import layouts
from rlbook_tools.notebooks import generate, to_bytes

MISHAPS = mishaps()
GOOD = MISHAPS["right"][0]


@pytest.fixture(scope="module")
def a_class(tmp_path_factory):
    root = tmp_path_factory.mktemp("class")
    written(root / "in", {f"{name}.ipynb": content for name, (content, *_) in MISHAPS.items()})
    return graded(root / "in", root / "out", "--timeout", 4, "--memory", 150, "--seed", 3, "--jobs", 2), root


@pytest.mark.parametrize("name", MISHAPS)
def test_a_mishap_gets_its_status_and_costs_only_its_own_exercise(name, a_class):
    row, (_, status, points) = a_class[0][name], MISHAPS[name]
    wanted = [0] * 5 if points is None else [points, 1, 1, 1, 1]
    assert (row["status"], [float(row[x]) for x in NAMES], float(row["total"])) == (status, wanted, sum(wanted))


def test_the_reports(a_class):
    rows, root = a_class
    assert list(rows["right"]) == ["student", "total", "max_points", "status", *NAMES]
    assert {x.name for x in root.iterdir()} == {"in", "out"} and len(list((root / "in").iterdir())) == len(MISHAPS)
    assert not (root / "out" / ".scratch").exists() and json.loads((root / "out/grading.json").read_text())["seed"] == 3
    assert "1,td_errors,You return the one-step target" in (root / "out/mistakes.csv").read_text("utf-8")
    for name, text in {"wrong": "smallest case", "syntax": "syntax error", "trains": "training run"}.items():
        assert text in (root / f"out/feedback/{name}.html").read_text("utf-8")
    results = json.loads((root / "out/gradescope/loops/results.json").read_text())
    assert results["score"] == sum(test["score"] for test in results["tests"]) == 4
    assert results["tests"][0].items() >= {"name": "td_errors", "max_score": 1, "status": "failed"}.items()


GRADED = [source for source in [*book.sources(), *book.transfers()] if source.stem[:2] != "00"]


@pytest.mark.parametrize("source", GRADED, ids=lambda source: source.stem)
def test_the_worked_notebook_gets_full_marks_and_the_blank_one_none(source, tmp_path):
    worked = book.WORKED / f"{source.stem}.ipynb"
    solved = worked.read_bytes() if source.stem[0] != "T" else to_bytes(generate(source, solved=True))
    written(tmp_path / "in", {"worked.ipynb": solved, "blank.ipynb": to_bytes(generate(source, solved=False))})
    rows = graded(tmp_path / "in", tmp_path / "out", "--seed", 2024, "--timeout", 100, chapter=source.stem[:2])
    assert (rows["worked"]["total"], rows["blank"]["total"]) == (rows["worked"]["max_points"], "0")
    assert {row["status"] for row in rows.values()} == {"ok"} and float(rows["worked"]["total"]) >= 2
    assert ("no written analysis" in (tmp_path / "out/feedback/worked.html").read_text("utf-8")) == (
        source.stem[0] == "T"
    )


def test_one_students_files_and_their_analysis(tmp_path):
    solved = generate(*book.sources(["T1"]), solved=True)
    solved.cells[-2].source = "## My thoughts\nIt depends."
    written(tmp_path / "in", {"a.ipynb": to_bytes(solved), "b.ipynb": GOOD})
    assert graded(tmp_path / "in", tmp_path / "out", "--student", "me", chapter="t1")["me"]["total"] == "2"
    page = (tmp_path / "out/feedback/me.html").read_text("utf-8")
    assert "It depends." in page and "Rubric" not in page


def test_the_same_work_gets_the_same_mark_and_a_slip_keeps_some(tmp_path):
    chances = "(torch.rand(()) < 0.2) + (__import__('numpy').random.default_rng().random() < 0.2) + (reward.sum() > 5)"
    files = {f"{name}.ipynb": with_td(f"{HEAD}{RIGHT} + {chances}") for name in "abcdef"}
    written(tmp_path / "in", files | {"slip.ipynb": with_td(f"{HEAD}{RIGHT} + (discount == 0)")})
    first = graded(tmp_path / "in", tmp_path / "out")
    assert graded(tmp_path / "in", tmp_path / "again") == first and len({first[x]["total"] for x in "abcdef"}) == 1
    assert 0.3 <= float(first["slip"]["td_errors"]) <= 0.8


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("gae", rl.estimators.gae),
        ("gae", lambda *arguments: rl.estimators.gae(*arguments).clone()),
        ("td_errors", lambda r, v, nv, d: find("td_errors").mistakes[0].answer(r, v, nv, d) - v),
        ("td_errors", lambda r, v, nv, d: rl.estimators.gae(r, v, nv, d, d < 9, 0.0)),
    ],
)
def test_the_librarys_solution_earns_nothing_and_the_check_says_so(name, answer, capsys):
    assert (report := mark(find(name), answer)).status == "borrowed" and report.passed == 0
    rl.check(answer, name)
    assert "earns no marks" in " ".join(capsys.readouterr().out.split())


def test_an_own_answer_may_use_a_borrowed_or_recalled_one(tmp_path):
    own = "def gae(r, v, nv, d, last, lam):\n    return discounted_sum(td_errors(r, v, nv, d), d * lam * ~last)"
    texts = ["from rlbook.estimators import *", 'td_errors = rl.recall("td_errors")', own]
    row = graded(written(tmp_path, {"a.ipynb": notebook(texts)}) / "a.ipynb", tmp_path / "out")["a"]
    assert (row["td_errors"], row["gae"], row["status"]) == ("0", "1", "borrowed")
    assert json.loads((tmp_path / "out/results.json").read_text())["score"] == 1


PRIVATE = """
import torch
import rlbook as rl

for chapter, name in (("04", "double"), ("exam", "twice")):
    rl.course.Exercise(name, chapter, lambda x: 2 * x, lambda rng: [{"x": rng.normal()}], ["a", "b"], points=3)

@rl.course.find("td_errors").add_cases
def large(rng):
    return [dict.fromkeys("abcd", torch.full((2, 2), 100.0))] * 10
"""


def test_private_exercises_and_cases(tmp_path, capsys):
    answers = with_td(f"{HEAD}{RIGHT}.clamp(max=50)", "def double(x): return x + x\ntwice = double")
    written(tmp_path, {"in/a.ipynb": answers, "private.py": PRIVATE.encode(), "broken.py": b"1 / 0"})
    row = graded(tmp_path / "in", tmp_path / "out", "--private", tmp_path / "private.py")["a"]
    assert (row["td_errors"], row["double"], row["total"], row["max_points"]) == ("0.5", "3", "7.5", "8")
    assert (
        graded(tmp_path / "in", tmp_path / "out", "--private", tmp_path / "private.py", chapter="exam")["a"]["twice"]
        == "3"
    )
    assert main(
        ["grade", str(tmp_path / "in"), "--chapter=04", f"--out={tmp_path}/x", f"--private={tmp_path}/broken.py"]
    )
    assert "ZeroDivisionError" in capsys.readouterr().err and "double" not in rl.course.exercise.all_exercises()


LAYOUTS = {
    "folders": (
        {
            "one/work/04_advantages.ipynb": MISHAPS["blank"][0],
            "one/work/final.ipynb": GOOD,
            "one/data.zip": b"damaged",
            "one/work/03_policy_gradients.ipynb": b"",
            "one/.ipynb_checkpoints/04_advantages.ipynb": b"",
            "two/all.zip": zipped({"x/mine.ipynb": GOOD, "__MACOSX/x/._mine.ipynb": b""}),
            "three/answers.pdf": b"",
            "notes.txt": b"",
        },
        {"one": "ok", "two": "ok", "three": "no notebook"},
    ),
    "numbered": ({"2026_04_a.ipynb": GOOD, "2026_04_b.ipynb": GOOD}, {"2026_04_a": "ok", "2026_04_b": "ok"}),
    "canvas": (
        {
            "studentone_101_9001_04_advantages-1.ipynb": GOOD,
            "studentone_101_9002_03_policy_gradients.ipynb": b"",
            "student_two_LATE_102_9003_work.zip": zipped({"04_advantages.ipynb": GOOD}),
            "studentthree_103_text.html": b"",
            "anon_Ab3dE_9004_04_advantages.ipynb": GOOD,
        },
        {"studentone_101": "ok", "student_two_102": "ok", "studentthree_103": "no notebook", "anon_Ab3dE": "ok"},
    ),
    "moodle": (
        {
            "Élève Un_11_assignsubmission_file/04_advantages.ipynb": GOOD,
            "Élève Un_11_assignsubmission_onlinetext/onlinetext.html": b"",
            "Student Two_12_assignsubmission_file_/04_advantages.ipynb": GOOD,
            "Participant_13_assignsubmission_file_04_advantages.ipynb": GOOD,
        },
        {"Élève Un_11": "ok", "Student Two_12": "ok", "Participant_13": "ok"},
    ),
}


@pytest.mark.parametrize("form", ["folder", "zip", "zip of a folder", "folder of a folder"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(layout, form, tmp_path):
    files, wanted = LAYOUTS[layout]
    packed = zipped(files := {"week 2/" * (" of " in form) + name: content for name, content in files.items()})
    path = written(tmp_path / "in", files) if form[0] == "f" else written(tmp_path, {"in.zip": packed}) / "in.zip"
    rows = graded(path, tmp_path / "out")
    assert {name: row["status"] for name, row in rows.items()} == wanted
    assert all(row["total"] == "5" for row in rows.values() if row["status"] == "ok")


def test_names_and_answers_stay_text_and_inside_the_output(tmp_path):
    loud = doing("print('<img src=x onerror=alert(1)>'); reward = reward + 1")
    names = ["=1+1.ipynb", "a;@b.ipynb", "<b>x.ipynb", "../../up.ipynb", "/root.ipynb", "UP.ipynb", "con.ipynb"]
    (root := tmp_path / "a" / "b").mkdir(parents=True)
    rows = graded(written(root, {"in.zip": zipped(dict.fromkeys(names, loud))}) / "in.zip", root / "out")
    assert set(rows) == {"'=1+1", "a;'@b", "<b>x", "up", "root", "UP", "con"}
    pages = [path.read_text("utf-8") for path in (root / "out").rglob("*.html")]
    assert len({x.name.casefold() for x in (root / "out/feedback").iterdir()}) == 7
    assert not [page for page in pages if "<img" in page or "<b>" in page] and "&lt;img" in "".join(pages)
    assert [x.name for x in tmp_path.rglob("*") if x.is_file() and root / "out" not in x.parents] == ["in.zip"]


def test_what_a_submission_leaves_behind_is_cleared_away(tmp_path):
    child = "__import__('os').fork() or __import__('time').sleep(999)"
    note = f"open('litter', 'w'); print({child}, file=open({str(tmp_path / 'pids')!r}, 'a'))"
    assert graded(written(tmp_path / "in", {"a.ipynb": doing(note)}), tmp_path / "in" / "out")["a"]["total"] == "5"
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    until(lambda: all(x.info["status"] == "zombie" for x in psutil.process_iter(["status"]) if x.pid in pids))
    assert pids and not list(tmp_path.rglob("litter"))
    assert not [x for x in multiprocessing.active_children() if x.name.startswith("ForkProcess")]
    assert list(graded(tmp_path / "in", tmp_path / "in" / "out")) == ["a"]  # its own output is no student


def test_limits_on_size_and_count(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("rlbook_tools.grader.files.LARGEST", 100_000)
    path = written(tmp_path, {"in.zip": zipped({"big.ipynb": b" " * 100_001, "fine.ipynb": GOOD})}) / "in.zip"
    assert [row["status"] for row in graded(path, tmp_path / "out").values()] == ["too large", "ok"]
    monkeypatch.setattr(layouts, "MOST_STUDENTS", 1)
    assert main(["grade", str(path), "--chapter=4", f"--out={tmp_path}/x"]) and "limit is 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent --chapter 04 --out out", "no submissions at"),
        ("mine --chapter 04 --out out", "holds no submission"),
        ("mine/grades.csv --chapter 04 --out out", "neither a zip nor a notebook"),
        ("in --chapter 99 --out out", "no chapter '99'"),
        ("in --chapter 00 --out out", "no exercise to mark"),
        ("in --chapter 04 --out in", "folder of submissions itself"),
        ("in --chapter 04 --out out --add", "no grading to add to"),
        ("in --chapter 04 --out out --layout canvas", "No file is named as Canvas"),
        ("in --chapter 04 --out out --column Homework", "Give that export"),
        ("in --chapter 04 --out out --roster mine/grades.csv --encoding klingon", "no encoding 'klingon'"),
        ("in --chapter 04 --out mine", "did not write"),
        ("in --chapter 04 --out out --timeout 0", "above 0"),
        ("in --chapter 04 --out out --roster mine/grades.csv", "no header"),
    ],
)
def test_bad_arguments_change_nothing(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(written(tmp_path, {"in/a.ipynb": GOOD, "mine/grades.csv": b"my,marks"}))
    assert main(["grade", *words.split()]) == 1 and message in capsys.readouterr().err
    assert not (tmp_path / "out").exists() and (tmp_path / "mine/grades.csv").read_text() == "my,marks"


@pytest.mark.parametrize(
    ("layout", "text", "missing"),
    [
        (
            "canvas",
            'Student,ID\n  Points Possible,\n"One, Student",101\n"Four, Student",104\nRenamed,102.0\nOther,1020\n',
            ["Four, Student", "Other"],
        ),
        ("moodle", "Class list\n\nFIRST NAME;Surname\nELEVE;un\nTwo;Student\n;\nStudent;Five\n", ["Student Five"]),
        ("moodle", "Name,ID number\nStudent Six,12\nStudent Two,99\n", ["Student Six"]),
        ("moodle", "Identifier\tGrade\nParticipant 13\t\nParticipant 14\t\n", ["Participant 14"]),
        ("folders", "E-mail\nONE@example.org\nthree@example.org\nsix@example.org\n", ["six@example.org"]),
    ],
)
def test_a_roster_shows_who_is_missing(layout, text, missing, tmp_path, capsys):
    written(tmp_path, {"in.zip": zipped(dict.fromkeys(LAYOUTS[layout][0], b"")), "roster.csv": text.encode("utf-16")})
    rows = graded(tmp_path / "in.zip", tmp_path / "out", "--roster", tmp_path / "roster.csv")
    assert [name for name, row in rows.items() if row["status"] == "missing"] == missing
    assert "is not on the roster" in capsys.readouterr().out


def test_a_learner_sees_which_exercises_pass(tmp_path, capsys):
    files = {
        "04_advantages.ipynb": MISHAPS["wrong"][0],
        "05_a2c.ipynb": notebook(cells(False, "05")),
        "06_ppo.ipynb": b"",
    }
    assert main(["progress", str(written(tmp_path, files))]) == 0
    first, second, third, total = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert (first, second) == ("04_advantages 4 of 5 wrong: td_errors", "05_a2c 0 of 4")
    assert "cannot be read" in third and total.startswith("4 of 9 exercises pass")


def test_feedback_says_what_is_true(tmp_path):
    wrong, borrow = f"{HEAD}return reward + discount * next_value", 'td_errors = rl.borrow("td_errors")'
    gae = "def gae(r, v, nv, d, last, lam):\n"
    gae += "    return rl.estimators.discounted_sum(td_errors(r, v, nv, d), d * lam * ~last)"
    files = {
        "typo.ipynb": with_td(f"{HEAD}return reward + discount * next_val - value"),
        "borrowed.ipynb": with_td(wrong, "rl.check(td_errors)", borrow),
        "built on.ipynb": notebook([wrong, gae, "rl.check(gae)"]),
        "carol.py": b"x = 1",
    }
    rows = graded(written(tmp_path / "in", files), out := tmp_path / "out")
    assert "'next_val' is not defined" in page(out, "typo") and "grader" not in page(out, "typo")
    assert rows["borrowed"]["status"] == "borrowed" and "You return the one-step target" in page(out, "borrowed")
    assert "The fault is in your td_errors" in page(out, "built_on") and rows["built on"]["gae"] == "0"
    assert "What came is carol.py. Send the notebook" in page(out, "carol")


def test_several_chapters_are_marked_together(tmp_path):
    files = {"a/03_policy_gradients.ipynb": notebook(cells(chapter="03")), "a/04_advantages.ipynb": GOOD}
    rows = graded(written(tmp_path / "in", files | {"b/04_advantages.ipynb": GOOD}), tmp_path / "out", "--chapter=3")
    assert rows["a"]["total"] == rows["a"]["max_points"] != rows["b"]["total"] == "5"


def test_it_prints_where_the_output_has_few_characters(tmp_path):
    written(tmp_path, {"in/शर्मा.ipynb": GOOD, "in/Zoë.ipynb": GOOD, "roster.csv": "name\nZoë\n".encode()})
    command = [sys.executable, "-m", "rlbook", "grade", "in", "--chapter=04", "--out=out", "--roster=roster.csv"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert ended.returncode == 0 and b"Layout: files, with 2 students." in ended.stdout, ended.stderr
    assert (tmp_path / "out/grades.csv").read_bytes().startswith(b"\xef\xbb\xbfstudent,")
