"""The `rlbook` command. Each one imports what it needs, since nbformat alone takes seconds to load."""

import argparse
import re
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rlbook import __version__, runs
from rlbook._utils import ranks
from rlbook._utils.origin import is_our_file
from rlbook.course import book
from rlbook.course.cells import read_cells
from rlbook_tools import lab, terminal


def start(arguments: argparse.Namespace) -> int:
    from rlbook_tools import handout

    folder = arguments.folder.expanduser().resolve()
    notebooks = handout.received(arguments.handout) if arguments.handout else handout.blank()
    written, first = _deliver(notebooks, folder), min(notebooks)
    if arguments.no_launch:
        return 0
    opened = first if folder / first in written else None  # later, JupyterLab reopens what was open
    return lab.launch(folder, opened, port=arguments.port, browser=not arguments.no_browser)


def _deliver(notebooks: dict[str, bytes], folder: Path) -> list[Path]:
    from rlbook_tools import handout

    done = handout.hand_out(notebooks, folder)
    written, left = len(done["written"]), len(notebooks) - len(done["written"])
    print(
        f"{folder}: wrote {written} notebook{'s' * (written != 1)}, and left {left} existing ones untouched."
    )
    for path in done["updated"]:
        print(
            f"One that you worked in has a new edition. {path.name} has it, with a copy of your cells."
        )
    return done["written"]


def hand_out(arguments: argparse.Namespace) -> int:
    from rlbook_tools import handout, leaks

    notebooks, out = (
        handout.blank(arguments.chapters, arguments.install),
        arguments.out.expanduser(),
    )
    if out.suffix.lower() == ".zip":
        kept = handout.pack(notebooks, out)
        print(
            f"{out}: {', '.join(notebooks)}" + f". It still holds {', '.join(kept)}." * bool(kept)
        )
    else:
        _deliver(notebooks, out)
        handout.create(out / "README.txt", handout.NOTE.encode())
    for name in (f"{Path(name).stem}.ipynb" for name in arguments.chapters if name.endswith(".py")):
        if whole := leaks.given_whole(
            [x.text for x in read_cells(notebooks[name], name) if x.kind == "code"]
        ):
            print(
                f"{name} shows students the whole code of {', '.join(whole)}. Check that none is an answer."
            )
    return 0


def progress(arguments: argparse.Namespace) -> int:
    from rlbook_tools import grader

    folder = arguments.folder or Path("workbook" if Path("workbook").is_dir() else ".")
    results, passed, count = grader.progress(folder), 0, 0
    for name, result in results.items():
        by_status: dict[str, list[str]] = {}
        for exercise, mark in result.marks.items():
            by_status.setdefault(mark.status, []).append(exercise)
        right = len(by_status.pop("passed", ()))
        passed, count = passed + right, count + len(result.marks)
        notes = [
            f"{status}: {', '.join(names)}"
            for status, names in by_status.items()
            if status != "blank" or right
        ]
        print(
            f"{name:30} {right} of {len(result.marks)}  ",
            "; ".join(notes if result.marks else result.remarks),
        )
    print(
        f"{passed} of {count} exercises pass. This reads the saved notebooks, so save yours first."
    )
    return 0


def doctor(arguments: argparse.Namespace) -> int:
    from rlbook_tools.doctor import doctor

    print(report := doctor())
    return not report.ok


def grade(arguments: argparse.Namespace) -> int:
    from rlbook_tools import grader

    limits = grader.Limits(arguments.timeout, arguments.memory)
    names = [
        "seed",
        "private",
        "people",
        "encoding",
        "column",
        "layout",
        "student",
        "add",
        "show_cases",
        "jobs",
    ]
    options = {name: getattr(arguments, name) for name in names}
    grades = grader.grade(
        arguments.submissions, arguments.chapter, arguments.out, limits=limits, **options
    )
    statuses = Counter(result.status for result in grades.results)
    count = grades.students
    print(f"Layout: {grades.layout}, with {count} student{'s' * (count != 1)}.")
    listed = ", ".join(f"{n} {status}" for status, n in statuses.most_common())
    print(f"Chapter {grades.chapter}, with --seed {grades.seed}: {listed}.")
    for remark in grades.remarks:
        print(_printable(remark))
    print(
        f"The marks are in {arguments.out / 'grades.csv'}, and {arguments.out / 'index.html'} has the feedback."
    )
    return 0


def _printable(text: str) -> str:
    """A file's name may hold codes that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def site(arguments: argparse.Namespace) -> int:
    from rlbook_tools.site import build

    print(f"Open {build(arguments.out).resolve().as_uri()}")
    return 0


def build(arguments: argparse.Namespace) -> int:
    from rlbook_tools import builder

    for source in book.sources(arguments.chapters):
        seconds = builder.build(source)
        print(f"{source.stem}: {sum(seconds):.0f} s, slowest cell {max(seconds):.0f} s", flush=True)
    return 0


def train(arguments: argparse.Namespace) -> int:
    config, overrides, out = arguments.config, arguments.overrides, arguments.out
    if arguments.evaluate:
        print(
            f"{arguments.evaluate}:",
            runs.evaluate_run(config, overrides, out=out, checkpoint=arguments.evaluate),
        )
        return 0
    folder = runs.launcher.folder_of(config, out)
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # a cluster's scheduler sends it before it kills
    with ranks.joined():
        try:
            agent = runs.run(config, overrides, out=folder, resume=arguments.resume)
        except KeyboardInterrupt:
            print(
                f"Stopped. To go on: {terminal.command('rlbook', 'train', folder, '--resume')}",
                file=sys.stderr,
            )
            return 130
        if not ranks.rank():
            print(
                f"{type(agent).__name__} has taken {agent.steps:,} steps. Its logs and checkpoints are in {folder}."
            )
    return 0


def _is_ours(error: BaseException) -> bool:
    """An error that arose in the user's own code needs its traceback."""
    return isinstance(error, OSError) or is_our_file(
        traceback.extract_tb(error.__traceback__)[-1].filename
    )


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rlbook", description="A workbook for deep reinforcement learning."
    )
    parser.add_argument("--version", action="version", version=f"rlbook {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("start", help="write the exercise notebooks and open JupyterLab")
    command.add_argument(
        "folder", nargs="?", type=Path, default="workbook", metavar="DIR", help="default: workbook"
    )
    command.add_argument(
        "--from", dest="handout", type=Path, metavar="HANDOUT", help="an instructor's folder or zip"
    )
    command.add_argument("--no-launch", action="store_true", help="only write the notebooks")
    command.add_argument(
        "--no-browser", action="store_true", help="print JupyterLab's address, but do not open it"
    )
    command.add_argument("--port", type=int, help="JupyterLab's port")
    command.set_defaults(run=start)

    command = commands.add_parser("progress", help="show which exercises pass, across the book")
    command.add_argument(
        "folder", nargs="?", type=Path, metavar="DIR", help="default: workbook, or this folder"
    )
    command.set_defaults(run=progress)

    commands.add_parser(
        "doctor", help="check the installation, the kernel and the widgets"
    ).set_defaults(run=doctor)

    command = commands.add_parser(
        "handout", help="write chosen chapters, with no solutions, as a folder or zip"
    )
    command.add_argument(
        "chapters",
        nargs="*",
        metavar="NN",
        help="chapters, T1 to T5, or your own FILE.py; default: all",
    )
    command.add_argument(
        "--out", type=Path, required=True, metavar="DIR_OR_ZIP", help="where to write them"
    )
    command.add_argument(
        "--install", metavar="SOURCE", help="where pip gets rlbook on a hosted service, as git+URL"
    )
    command.set_defaults(run=hand_out)

    command = commands.add_parser(
        "grade", help="mark a class's notebooks; this runs their code, with no sandbox"
    )
    command.add_argument(
        "submissions", type=Path, metavar="SUBMISSIONS", help="a notebook, a folder or a zip"
    )
    command.add_argument(
        "--chapter",
        required=True,
        action="append",
        metavar="NN",
        help="or T1 to T5, or a private one; may be repeated",
    )
    command.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for marks and feedback"
    )
    command.add_argument(
        "--add",
        action="store_true",
        help="add late work to the grading in DIR, and keep your edits",
    )
    command.add_argument(
        "--layout",
        choices=["files", "folders", "canvas", "moodle"],
        help="whose files are whose, if it is not clear",
    )
    command.add_argument(
        "--student", metavar="NAME", help="all of SUBMISSIONS is this one student's"
    )
    command.add_argument(
        "--roster", dest="people", type=Path, metavar="FILE.csv", help="to show who is missing"
    )
    command.add_argument(
        "--encoding", metavar="NAME", help="the roster's, such as cp1250, if it is not UTF-8"
    )
    command.add_argument(
        "--column", metavar="TITLE", help="the assignment in the gradebook; default: a new one"
    )
    command.add_argument(
        "--private",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="more exercises",
    )
    command.add_argument(
        "--seed", type=int, help="for the cases; default: 0, which gives those of rl.check"
    )
    command.add_argument(
        "--show-cases", action="store_true", help="let feedback show a private case that fails"
    )
    command.add_argument(
        "--timeout",
        type=float,
        default=20,
        metavar="S",
        help="of CPU, for each exercise; default: 20",
    )
    command.add_argument(
        "--memory", type=float, default=1000, metavar="MB", help="for each student; default: 1000"
    )
    command.add_argument(
        "--jobs", type=int, metavar="N", help="students at a time; default: one for each core"
    )
    command.set_defaults(run=grade)

    command = commands.add_parser("site", help="write the book and its manual as static pages")
    command.add_argument("--out", type=Path, default="site", metavar="DIR", help="default: site")
    command.set_defaults(run=site)

    command = commands.add_parser(
        "build", help="run chapters at full size and rewrite their worked notebooks"
    )
    command.add_argument("chapters", nargs="*", metavar="NN", help="default: all")
    command.set_defaults(run=build)

    command = commands.add_parser(
        "train", help="train an agent as a config file says, with logs and checkpoints"
    )
    command.add_argument(
        "config", type=Path, metavar="CONFIG.toml", help="or the folder of an earlier run"
    )
    command.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as in agent.lr=1e-3")
    command.add_argument(
        "--out", type=Path, metavar="DIR", help="the run's folder; default: runs/CONFIG"
    )
    mode = command.add_mutually_exclusive_group()
    mode.add_argument(
        "--resume", action="store_true", help="go on from the latest checkpoint, if there is one"
    )
    mode.add_argument(
        "--evaluate", metavar="CHECKPOINT", help="only evaluate: latest, best, step_N or a file"
    )
    command.set_defaults(run=train)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    terminal.tolerant_output()
    parser = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    if arguments.run is train and not any(word.startswith("-") for word in rest):
        arguments.overrides += rest  # argparse takes none that follow a flag
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        return arguments.run(arguments)
    except (ValueError, OSError, FloatingPointError, ImportError) as error:
        if not _is_ours(error):
            raise
        print(f"rlbook: {_printable(str(error))}", file=sys.stderr)
        return 1
