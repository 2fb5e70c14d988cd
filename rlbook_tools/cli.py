"""The `rlbook` command line: its arguments, and how it reports an error."""

import argparse
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from rlbook import __version__
from rlbook._utils.origin import is_our_file
from rlbook.runs import tuned
from rlbook_tools import commands, terminal


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` gives, by default this process's. Returns the exit status."""
    terminal.tolerant_output()
    arguments = _parse(argv)
    try:
        return arguments.run(arguments)
    except (ValueError, OSError, FloatingPointError, ImportError) as error:
        if _needs_traceback(error):
            raise
        print(f"rlbook: {terminal.printable(str(error))}", file=sys.stderr)
        return 1


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    has_unknown_flag = any(word.startswith("-") for word in rest)
    if arguments.run is commands.train and not has_unknown_flag:
        arguments.overrides += rest  # argparse leaves over those that follow a flag
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _needs_traceback(error: BaseException) -> bool:
    """rlbook's errors and the system's explain themselves. One in the user's code does not."""
    if isinstance(error, OSError):
        return False
    raised_at = traceback.extract_tb(error.__traceback__)[-1]
    return not is_our_file(raised_at.filename)


def make_parser() -> argparse.ArgumentParser:
    """The parser of all commands. What it parses has the command's function as `run`."""
    parser = argparse.ArgumentParser(
        "rlbook", description="A workbook for deep reinforcement learning."
    )
    parser.add_argument("--version", action="version", version=f"rlbook {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        command = subparsers.add_parser(run.__name__, help=summary)
        command.set_defaults(run=run)
        return command

    start = add(commands.start, "write the exercise notebooks and open JupyterLab")
    _start_arguments(start)

    progress = add(commands.progress, "show which exercises pass, across the book")
    progress.add_argument(
        "folder", nargs="?", type=Path, metavar="DIR", help="default: workbook, or this folder"
    )

    add(commands.doctor, "check the installation, the kernel and the widgets")

    handout = add(commands.handout, "write chosen chapters, with no solutions, as a folder or zip")
    _handout_arguments(handout)

    grade = add(commands.grade, "mark a class's notebooks; this runs their code, with no sandbox")
    _grade_arguments(grade)

    site = add(commands.site, "write the book and its manual as static pages")
    site.add_argument("--out", type=Path, default="site", metavar="DIR", help="default: site")

    build = add(commands.build, "run chapters at full size and rewrite their worked notebooks")
    build.add_argument("chapters", nargs="*", metavar="NN", help="default: all")
    build.add_argument(
        "--prose", action="store_true", help="keep the outputs, but for diagrams and the review"
    )

    train = add(commands.train, "train an agent as a config file says, with logs and checkpoints")
    _train_arguments(train)
    return parser


def _start_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folder", nargs="?", type=Path, default="workbook", metavar="DIR", help="default: workbook")
    add(
        "--from", dest="handout", type=Path, metavar="HANDOUT", help="an instructor's folder or zip"
    )
    add("--no-launch", action="store_true", help="only write the notebooks")
    add("--no-browser", action="store_true", help="print JupyterLab's address, but do not open it")
    add("--port", type=int, help="JupyterLab's port")


def _handout_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "chapters",
        nargs="*",
        metavar="NN",
        help="chapters, P1 to P4, T1 to T7, or your own FILE.py; default: chapters and projects",
    )
    add("--out", type=Path, required=True, metavar="DIR_OR_ZIP", help="where to write them")
    add("--install", metavar="SOURCE", help="where pip gets rlbook on a hosted service, as git+URL")


def _grade_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("submissions", type=Path, metavar="SUBMISSIONS", help="a notebook, a folder or a zip")
    add(
        "--chapter",
        required=True,
        action="append",
        metavar="NN",
        help="or T1 to T7, or a private one; may be repeated",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="for marks and feedback")
    add(
        "--add",
        action="store_true",
        help="add late work to the grading in DIR, and keep your edits",
    )

    # Who the students are.
    add(
        "--layout",
        choices=["files", "folders", "canvas", "moodle"],
        help="whose files are whose, if it is not clear",
    )
    add("--student", metavar="NAME", help="all of SUBMISSIONS is this one student's")
    add("--roster", dest="people", type=Path, metavar="FILE.csv", help="to show who is missing")
    add("--encoding", metavar="NAME", help="the roster's, such as cp1250, if it is not UTF-8")
    add("--column", metavar="TITLE", help="the assignment in the gradebook; default: a new one")

    # What their answers are tried on.
    add(
        "--private",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="more exercises",
    )
    add("--seed", type=int, help="for the cases; default: 0, which gives those of rl.check")
    add("--show-cases", action="store_true", help="let feedback show a private case that fails")

    # How much of the machine they get.
    add(
        "--timeout",
        type=float,
        default=20,
        metavar="S",
        help="of CPU, for each exercise; default: 20",
    )
    add("--memory", type=float, default=1000, metavar="MB", help="for each student; default: 1000")
    add("--jobs", type=int, metavar="N", help="students at a time; default: one for each core")


def _train_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    listed = [f"  {name:24}{result}" for name, result in tuned.results().items()]
    command.epilog = "\n".join(["tuned configs:", *listed])
    command.formatter_class = argparse.RawDescriptionHelpFormatter
    add(
        "config",
        type=Path,
        metavar="CONFIG",
        help="a TOML file, the name of a tuned config, or the folder of an earlier run",
    )
    add("overrides", nargs="*", metavar="KEY=VALUE", help="as in agent.lr=1e-3")
    add("--out", type=Path, metavar="DIR", help="the run's folder; default: runs/CONFIG")
    mode = command.add_mutually_exclusive_group()
    mode.add_argument(
        "--resume", action="store_true", help="go on from the latest checkpoint, if there is one"
    )
    mode.add_argument(
        "--evaluate", metavar="CHECKPOINT", help="only evaluate: latest, best, step_N or a file"
    )
