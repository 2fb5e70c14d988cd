"""Every file is accounted for, two students are never merged, and a roster gives nobody another's work."""

import contextlib
import csv
import io
import zipfile

import numpy as np
import pytest
from mishaps import HEAD, RIGHT, graded, notebook, page, written, zipped

from rlbook._utils.tables import encoding_of
from rlbook_tools.cli import main
from rlbook_tools.grader import layouts
from rlbook_tools.grader.files import File
from rlbook_tools.grader.grades import Result
from rlbook_tools.grader.matches import Matching
from rlbook_tools.grader.roster import read_roster

GOOD, BAD = notebook([HEAD + RIGHT]), notebook([f"{HEAD}return 9 + value"])
PEOPLE = ["alice", "bob", "cara", "dan", "erin", "शर्मा", "søren", "o_neil"]
# Where a student's files may lie, by their name and number. True if that needs no flag.
HABITS = {
    "{name}.ipynb": True,
    "hw_04_{number}_{name}.ipynb": True,
    "week2/{name} - 04_advantages.ipynb": True,
    "{name}/04_advantages.ipynb": True,
    "week2/{name}/work/final.ipynb": True,
    "{name}_{number}_9{number}_04_advantages.ipynb": True,
    "submissions/{name}_LATE_{number}_9{number}_my work-1.ipynb": True,
    "{name} Family_{number}_assignsubmission_file/04_advantages.ipynb": True,
    "hw_4_{number}_{name}.ipynb": False,
    "hw_4_{number}_04_advantages.ipynb": False,
    "late/{name}/04_advantages.ipynb": False,
    "04/{name}.ipynb": False,
    "section{odd}/{name}.ipynb": False,
    "section{odd}/{number}.ipynb": False,
    "section{odd}_{odd}1_{number}_{name}.ipynb": False,
    "week2/{name}/04_advantages.ipynb": False,
    "week2/04_advantages ({index}).ipynb": False,
}


def drawn_class(seed):
    """The files, each of which holds its owner's name, and whether the layout is beyond doubt."""
    rng = np.random.default_rng(seed)
    habit, files = list(HABITS)[seed % len(HABITS)], {}
    is_clear = HABITS[habit]
    for index, name in enumerate(rng.permutation(PEOPLE)[: rng.integers(2, len(PEOPLE) + 1)]):
        path = habit.format(name=name, number=1001 + index, index=index + 1, odd=1 + index % 2)
        if index > 1 and rng.random() < 0.2:
            path = path.removesuffix(".ipynb") + rng.choice([".py", ".html"])
        files[path] = name
    for name in ["late one", "late two"][: rng.choice(3, p=[0.6, 0.3, 0.1])]:
        files[f"{name}.ipynb"], is_clear = name, is_clear and not habit.startswith(("week2", "submissions"))
    if habit.startswith("04/"):
        files |= {path.replace("04/", "03/"): name for path, name in files.items()}
    return [
        File(tuple(path.split("/")), lambda name=name: io.BytesIO(name.encode())) for path, name in files.items()
    ], is_clear


@pytest.mark.parametrize("first", range(len(HABITS)))
def test_a_class_is_read_rightly_or_asked_about(first):
    for seed in range(first, 40 * len(HABITS), len(HABITS)):
        files, is_clear = drawn_class(seed)
        try:
            _, found = layouts.students(files, None, lambda file: True, set(), [])
        except ValueError as error:
            assert not is_clear and "--layout files" in str(error), [x.path for x in files]
            _, found = layouts.students(files, "files", lambda file: True, set(), [])
        owners = [{file.read() for file in x.files if file.is_notebook} for x in found]
        assert all(len(x) <= 1 for x in owners), [x.path for x in files]
        assert sum(len(x.files) for x in found) == len(files) and len({x.student for x in found}) == len(found)


@pytest.mark.parametrize(
    ("paths", "students"),
    [
        ("submissions/Cy/N", "Cy"),
        ("late/Cy.ipynb", "Cy"),
        ("Flo/hw4_flo.ipynb Flo/hw3_flo.ipynb Flo/notes.pdf", "Flo"),
        ("alice/N bob/N bob/scratch.ipynb cy/N", "alice bob cy"),
        ("ann_11_901_N ann_11_902_scratch.ipynb", "ann_11"),  # she is on the roster
        ("hw_al_attempt_1.txt hw_al_attempt_1_a.ipynb", "hw_al_attempt_1_a"),
        ("week2/alice/N week2/bob/a.html cy.ipynb", None),
        ("alice/N bob/N late/N late/04_advantages(1).ipynb", None),
    ],
)
def test_small_classes(paths, students):
    files = [File(tuple(path.replace("N", "04_advantages.ipynb").split("/"))) for path in paths.split()]
    with contextlib.nullcontext() if students else pytest.raises(ValueError, match="not clear"):
        assert [x.student for x in layouts.students(files, None, lambda file: True, {"ann"}, [])[1]] == students.split()


def test_a_doubt_stops_the_grading_and_shows_the_readings(tmp_path, capsys):
    written(tmp_path / "in", {"week2/alice/a.ipynb": GOOD, "week2/bob/a.ipynb": BAD, "cara.ipynb": GOOD})
    assert main(["grade", str(tmp_path / "in"), "--chapter=04", f"--out={tmp_path}/out"]) == 1
    assert "2 students: cara, week2" in capsys.readouterr().err and not (tmp_path / "out").exists()
    rows = graded(tmp_path / "in", tmp_path / "out", "--layout=files")
    assert {name: row["total"] for name, row in rows.items()} == {"cara": "1", "week2/alice/a": "1", "week2/bob/a": "0"}


def test_odd_submissions_get_their_rows(tmp_path):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("a.ipynb", GOOD)
    damaged = packed.getvalue()[:50] + bytes(range(20)) + packed.getvalue()[70:]
    files = {"alice/a.ipynb": GOOD, "alice/grading.json": b'{"format": "rlbook grading"}', "bob.zip": damaged}
    rows = graded(written(tmp_path / "in", files | {"carol.py": b"", "dave.html": b""}), tmp_path / "out")
    assert [row["status"] for row in rows.values()] == ["ok", "corrupt", "no notebook", "no notebook"]


def test_canvas_keeps_a_students_files_together_under_their_own_names(tmp_path):
    uses = notebook(["from helpers import ONE", f"{HEAD}{RIGHT} * ONE"])
    files = {
        "शर्मा_LATE_11_901_work.ipynb": uses,
        "शर्मा_LATE_11_902_helpers-1.py": b"ONE = 1",
        "bob_12_903_work.ipynb": BAD,
    }
    files["bob_12_904_work-1.ipynb"] = GOOD
    rows = graded(written(tmp_path, {"in.zip": zipped(files)}) / "in.zip", out := tmp_path / "out")
    assert {name: row["total"] for name, row in rows.items()} == {"bob_12": "1", "शर्मा_11": "1"}
    assert "marks it as late" in (out / "index.html").read_text("utf-8") and "best of 2" in page(out, "bob_12")


ROSTER = """First Name,Last Name,SID,Email
Dan,Half,77,dan@example.org
Alice,Right,1234,ar@example.org
Søren,Løkke,555,sl@example.org
Jürgen,Müller,556,jm@example.org
Sam,Lee,601,sam1@example.org
Sam,Lee,602,sam2@example.org
Ann,Lee,4,ann@example.org
अमित,शर्मा,701,as@example.org
अमित,शर्म,702,at@example.org
"""


@pytest.mark.parametrize(
    ("student", "label"),
    [
        ("Dan Half - 04_advantages", "Dan Half"),
        ("04_advantages_Half_Dan_final", "Dan Half"),
        ("Alice Right (1)", "Alice Right"),
        ("week2/ALICE RIGHT/a", "Alice Right"),
        ("001234", "Alice Right"),
        ("hw_04_1234_ally", "Alice Right"),
        ("soren_lokke", "Søren Løkke"),
        ("Soeren Loekke", "Søren Løkke"),
        ("mueller-juergen", "Jürgen Müller"),
        ("sam_lee_602", "Sam Lee (602)"),
        ("sam1", "Sam Lee (601)"),
        ("शर्माअमित", "अमित शर्मा"),
        ("Sam Lee", None),
        ("Mary Ann Lee", None),
        ("Dan Half 1234", None),
        ("hw_04_zed (4)", None),
    ],
)
def test_whose_a_file_is(student, label, tmp_path):
    roster = read_roster(written(tmp_path, {"roster.csv": ROSTER.encode()}) / "roster.csv")
    matching = Matching(roster, [Result(student)])
    assert [person.label for person in matching.sent] == [label] * bool(label)
    assert len(matching.absent()) == len(roster.people) - bool(label) and bool(matching.remarks()) == (not label)


def test_an_id_with_an_exponent_is_written_out_or_refused(tmp_path):
    (path := tmp_path / "roster.csv").write_text("name,id\nAnn,1.234E+03\nBob,77.0\n")
    assert [person.ids["id"] for person in read_roster(path).people] == ["1234", "77"]
    path.write_text("name,id\nAnn,2.02601E+11\n")
    with pytest.raises(ValueError, match="line 2, has the id"):
        read_roster(path)


def test_namesakes_with_no_id_stay_two_people(tmp_path):
    written(tmp_path, {"in/Sam Lee.ipynb": GOOD, "roster.csv": b"name\nSam Lee\nSam Lee\nAnn\n"})
    rows = graded(tmp_path / "in", tmp_path / "out", "--roster", tmp_path / "roster.csv")
    assert [row["status"] for row in rows.values()] == ["ok", "unmatched", "unmatched", "missing"]


@pytest.mark.parametrize(
    ("name", "encoding"), [("Łukasz Wójcik", "cp1250"), ("Анна Иванова", "cp1251"), ("Šťastný", "cp1250")]
)
def test_nobody_is_missing_on_a_doubtful_reading(name, encoding, tmp_path, capsys):
    written(tmp_path, {f"in/{name}.ipynb": GOOD, "roster.csv": f"name\n{name}\n".encode(encoding)})
    main(["grade", f"{tmp_path}/in", "--chapter=04", f"--out={tmp_path}/out", f"--roster={tmp_path}/roster.csv"])
    printed = "".join(capsys.readouterr())
    assert "Windows-1252" in printed and "--encoding" in printed and "1 missing" not in printed
    rows = graded(tmp_path / "in", tmp_path / "out", "--roster", tmp_path / "roster.csv", "--encoding", encoding)
    assert list(rows) == [name] and "not on the roster" not in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_short_files_are_read_in_each_documented_encoding(encoding, tmp_path):
    rng = np.random.default_rng(0)
    letters = list("aeinorst AÉéèöüßøÅµ“”–€" + "शर्मा张伟ŁДа" * (encoding != "cp1252"))
    for _ in range(100):
        text = "name,id\n" + "".join(
            f"{''.join(rng.choice(letters, rng.integers(1, 9)))}x,1\n" for _ in range(rng.integers(1, 4))
        )
        (path := tmp_path / "roster.csv").write_bytes(text.encode(encoding))
        assert path.read_text(encoding_of(path)) == text


def imported(tmp_path, roster, files, *more):
    written(tmp_path, {"in.zip": zipped(files), "roster.csv": roster.encode()})
    graded(tmp_path / "in.zip", tmp_path / "out", "--roster", tmp_path / "roster.csv", *more)
    (path,) = (x for x in (tmp_path / "out").iterdir() if x.name in ("canvas.csv", "moodle.csv"))
    return path.name, list(csv.reader(path.read_text("utf-8").splitlines()))


CANVAS = """Student,ID,SIS User ID,SIS Login ID,Section,Homework 2 (88),Current Score
,,,,,Manual Posting,
    Points Possible,,,,,10.00,(read only)
"Lee, Sam",11,007,sl1,A,,
"Lee, Sam",12,008,sl2,A,,
"Ëlse, Ann",13,009,ae,A,7.00,70
"""


@pytest.mark.parametrize(
    ("more", "title", "marks"), [([], "rlbook 04", "5 0 1"), (["--column=homework 2"], "Homework 2 (88)", "10 0 2")]
)
def test_canvas_gets_the_columns_that_its_importer_reads(more, title, marks, tmp_path):
    name, rows = imported(tmp_path, CANVAS, {"leesam_11_901_a.ipynb": BAD, "leesam_12_902_a.ipynb": GOOD}, *more)
    assert name == "canvas.csv" and rows[0] == ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", title]
    assert [row[-1] for row in rows[1:]] == marks.split() and "Points Possible" in rows[1][0]
    assert rows[3][:5] == ["Lee, Sam", "12", "008", "sl2", "A"]


def test_moodle_gets_its_worksheet_or_its_gradebook_back(tmp_path):
    files = {"Zoë One_11_assignsubmission_file/a.ipynb": GOOD}
    worksheet = 'Identifier,"Full name",Status,Grade,"Maximum Grade","Last modified (grade)","Feedback comments"\n'
    worksheet += 'Participant 11,"Zoë One",Submitted,,100.00,-,Mine\nParticipant 12,"Al Two",,,100.00,-,\n'
    assert imported(tmp_path, worksheet, files)[1] == [
        ["Identifier", "Full name", "Grade", "Maximum Grade", "Last modified (grade)"],
        ["Participant 11", "Zoë One", "20", "100.00", "-"],
    ]
    export = '"First name","Last name","ID number",Institution,"Email address","Course total (Real)"\n'
    assert imported(tmp_path, export + "Zoë,One,,,z@example.org,-\n", files)[1] == [
        ["First name", "Last name", "ID number", "Email address", "rlbook 04"],
        ["Zoë", "One", "", "z@example.org", "1"],
    ]


def test_the_gradebook_has_what_the_instructor_typed_and_what_was_sent_again(tmp_path):
    imported(tmp_path, CANVAS, {"leesam_11_901_a.ipynb": b"damaged", "leesam_12_902_a.ipynb": GOOD})
    text = (path := tmp_path / "out/grades.csv").read_text("utf-8")
    path.write_text(text.replace("leesam_12,1,", "leesam_12,EX,").replace('Ann",0,', 'Ann",3,'), "utf-8")
    rows = imported(tmp_path, CANVAS, {"a.ipynb": GOOD}, "--add", "--student=sl1")[1]
    assert [(row[1], row[-1]) for row in rows[2:]] == [("11", "1"), ("13", "3")]
