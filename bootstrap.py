"""Sets rlbook up in .venv beside this file, then starts it or tests it. It needs only the standard library.

    python bootstrap.py start                  write the exercises to workbook/ and open JupyterLab
    python bootstrap.py test                   lint, types, tests, and every chapter on its quick budget
    python bootstrap.py test --full [NN ...]   chapters at the learner's size, and the learning thresholds

Further arguments of `start` go to `rlbook start`: a folder, --no-launch, --no-browser, --port.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / ("python.exe" if os.name == "nt" else "python")
STAMP = VENV / "rlbook-installed"
PIP = [PYTHON, "-m", "pip", "install", "--only-binary", ":all:", "--constraint", "constraints.txt"]

LARGE_TORCH = """\
On Linux, pip's usual torch is a CUDA build of several GB, and the book needs no GPU. For a small CPU build, stop
now (Ctrl-C) and pass the CPU index from PyTorch's install page as --torch-index URL, or use environment.yml."""


def succeeds(*command: object) -> bool:
    try:
        return subprocess.run([str(part) for part in command], capture_output=True, cwd=ROOT).returncode == 0
    except OSError:
        return False


def run(*command: object, mend: str) -> None:
    if subprocess.call([str(part) for part in command], cwd=ROOT):
        sys.exit(mend)


def install(extra: str, torch_index: "str | None") -> None:
    """Bring .venv up to date, unless the last install was of the same requirements in the same place."""
    requirements = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(requirements + os.fsencode(ROOT)).hexdigest()
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text() in (digest + extra, digest + "[test]"):
        return
    if not succeeds(PYTHON, "-m", "pip", "--version"):
        print(f"Making {VENV}", flush=True)
        run(sys.executable, "-m", "venv", VENV, mend="Could not make .venv. On Debian or Ubuntu, install python3-venv.")
    failed = (
        "The install failed: see pip's message above. Check the network and the free disk space, then run this again."
    )
    if torch_index:
        run(*PIP, "--index-url", torch_index, "--no-deps", "torch", mend=failed)
    elif sys.platform == "linux" and not succeeds(PYTHON, "-m", "pip", "show", "torch"):
        print(LARGE_TORCH, flush=True)
    print("Installing rlbook and what it needs. The first time takes a few minutes.", flush=True)
    lazy = ["--no-compile"] if extra else []  # the tests compile the few modules that they import, which saves minutes
    run(*PIP, "--quiet", *lazy, "--editable", f".{extra}", mend=failed)
    STAMP.write_text(digest + extra)


def test(full: "list[str] | None") -> None:
    pytest = [PYTHON, "-m", "pytest", "-q", "-n", "2", "-rfEs"]  # it also says what it skipped, and why
    # nbval runs a notebook's cells in one kernel, so they must stay on one worker.
    nbval = [
        *pytest,
        "--dist",
        "loadscope",
        "--nbval-lax",
        "--nbval-current-env",
        *sorted(ROOT.glob("notebooks/*.ipynb")),
    ]
    steps = {
        "ruff check": [PYTHON, "-m", "ruff", "check"],
        "ruff format": [PYTHON, "-m", "ruff", "format", "--check"],
        "mypy": [PYTHON, "-m", "mypy"],
        "import-linter": [BIN / "lint-imports"],
        "nbval": nbval,
        "pytest and papermill": pytest,
    }
    if full is not None:
        steps = {"full runs": [*pytest, "--full", *full]}
    environment = dict(os.environ, RLBOOK_BUDGET="quick", OMP_NUM_THREADS="1")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each kernel and worker would compile its imports anew
    failed = []
    for name, command in steps.items():
        print(f"\n== {name}", flush=True)
        if subprocess.call([str(part) for part in command], cwd=ROOT, env=environment):
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["start", "test"])
    parser.add_argument("--torch-index", metavar="URL", help="the package index to take torch from")
    parser.add_argument("--full", nargs="*", metavar="NN", help="with test: these chapters, or all; resumes if stopped")
    return parser


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"rlbook needs Python 3.11 or newer, and this is {sys.version.split()[0]}. Run it with a newer one.")
    parser = make_parser()
    arguments, rest = parser.parse_known_args()
    if arguments.command == "test":
        if rest:
            parser.error(f"test does not take {' '.join(rest)}")
        install("[test]", arguments.torch_index)
        return test(arguments.full)
    if arguments.full is not None:
        parser.error("--full goes with test")
    install("", arguments.torch_index)
    command = [str(PYTHON), "-m", "rlbook", "start", *rest]
    if os.name == "posix":
        os.execv(PYTHON, command)  # so that Ctrl-C goes to JupyterLab alone
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    main()
