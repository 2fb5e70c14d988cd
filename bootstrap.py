"""Sets rlbook up in .venv beside this file, then starts it or tests it. It needs only the standard library.

    python bootstrap.py start                  write the exercises to workbook/ and open JupyterLab
    python bootstrap.py test                   lint, types, tests, and every chapter on its quick budget
    python bootstrap.py test --full [NN ...]   chapters at the learner's size, and the learning thresholds

Further arguments of `start` go to `rlbook start`: a folder, --no-launch, --no-browser, --port.
"""

# Annotations are quoted, and there is no :=, so that an old Python gets as far as saying that it is too old.

import argparse
import ast
import hashlib
import io
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

WINDOWS = os.name == "nt"
ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if WINDOWS else "bin")
PYTHON = BIN / ("python.exe" if WINDOWS else "python")
STAMP = VENV / "rlbook-installed"  # it marks a .venv made here, and is empty until an install has finished
CONSTRAINTS = VENV / "rlbook-constraints.txt"
PIP = [PYTHON, "-m", "pip"]
INSTALL = [*PIP, "install", "--only-binary", ":all:"]
SHOWPIECES = {"box2d": "Box2D", "mujoco": "MuJoCo"}  # the extras for the lander and the cheetah

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]  # those to suggest, where this one has no wheel
LONGEST_ROOT = 66  # torch's deepest file takes the rest of the 259 characters that Windows allows a path

# Colab's ipywidgets, with the front end that goes with it. The tests put this folder ahead of .venv's own.
OLD_WIDGETS = VENV / "ipywidgets7"
OLD_WIDGETS_PACKAGES = ["ipywidgets==7.7.1", "ipython_genutils", "jupyterlab_widgets<3"]

# It prints what decides which wheels a Python can use, as "3.13 linux-x86_64".
DESCRIBE = """\
import platform, sys, sysconfig
version = "%d.%d" % sys.version_info[:2] + ("t" if sysconfig.get_config_var("Py_GIL_DISABLED") else "")
if sys.platform == "darwin":
    print(version, "macOS-%s-%s" % (platform.mac_ver()[0], platform.machine()))
else:
    print(version, sysconfig.get_platform())
"""

UNREACHABLE = "pip finds no torch at all, for any platform. Check the network, and the index that pip is to use."


def output_of(*command: object, environment: "dict[str, str] | None" = None) -> str:
    """What a command prints, or nothing if it fails."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", cwd=ROOT, env=environment)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.strip()


def describe(python: object) -> str:
    return output_of(python, "-c", DESCRIBE)


def name_of(description: str) -> str:
    version, platform = description.split(maxsplit=1)
    return f"Python {version} on {platform}"


# The virtual environment


def installed() -> "dict[str, Path]":
    """The metadata of each package in .venv, by name. This needs no Python that still runs."""
    found = {}
    for pattern in ("lib/*/site-packages/*", "Lib/site-packages/*"):
        for path in VENV.glob(pattern):
            if path.suffix in (".dist-info", ".egg-info", ".egg-link"):
                found[path.stem.split("-")[0].lower()] = path
    return found


def is_disposable() -> bool:
    """Whether .venv holds nothing that the user put there."""
    if VENV.is_symlink() or not (VENV / "pyvenv.cfg").exists():
        return False
    packages = installed()
    others = packages.keys() - {"pip", "setuptools", "wheel"}
    if not STAMP.exists():
        return not others
    for name in others - {"rlbook", "torch"}:
        # pip marks a package that was asked for by name, and not as a dependency.
        if packages[name].suffix != ".dist-info" or (packages[name] / "REQUESTED").exists():
            return False
    return True


def prepare_venv() -> None:
    """Make .venv, or make it anew if another Python left it unfinished or can no longer run it."""
    theirs = describe(PYTHON)
    finished = STAMP.exists() and STAMP.read_text() != ""
    if VENV.exists() and theirs != describe(sys.executable):
        if theirs and finished:
            print(f"Using {VENV}, which has {name_of(theirs)}.", flush=True)
        elif is_disposable():
            print(f"Removing {VENV}, which another Python left unusable.", flush=True)
            shutil.rmtree(VENV)
        elif theirs:
            print(f"Using {VENV}, which has {name_of(theirs)} and packages of your own.", flush=True)
        elif any(VENV.iterdir()):
            sys.exit(f"{VENV} has no Python that runs, and may hold files of your own. Rename it, and run this again.")
    if output_of(*PIP, "--version"):
        return
    print(f"Making {VENV}", flush=True)
    if not VENV.exists():
        VENV.mkdir()
        STAMP.write_text("")
    if subprocess.call([sys.executable, "-m", "venv", str(VENV)]):
        sys.exit("Could not make .venv. On Debian or Ubuntu, install python3-venv.")


def long_paths_enabled() -> bool:
    if sys.platform != "win32":
        return False
    import winreg

    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\FileSystem") as key:
            return winreg.QueryValueEx(key, "LongPathsEnabled")[0] == 1
    except OSError:
        return False


def require_short_path() -> None:
    length = len(str(ROOT))
    if WINDOWS and length > LONGEST_ROOT and not long_paths_enabled():
        sys.exit(
            f"This folder's path has {length} characters. On Windows, torch fits only if it has at most "
            f"{LONGEST_ROOT}.\nMove the folder, say to C:\\rlbook, or turn on Windows' setting LongPathsEnabled."
        )


# Choosing torch


def release(version: str) -> "tuple[int, ...]":
    """(2, 13, 0) for "2.13.0+cpu"."""
    return tuple(int(number) for number in re.findall(r"\d+", version.split("+")[0]))


def torch_in(name: str, operator: str) -> str:
    """The version of torch that one of the project's files gives after this operator."""
    return re.findall(rf"\btorch{operator}([\d.]+)", (ROOT / name).read_text(encoding="utf-8"))[0]


def pip_settings() -> "dict[str, str]":
    """What `pip install` would take from configuration files and the environment."""
    entries = re.findall(r"^([^.\s]+)\.([\w-]+)=(.*)$", output_of(*PIP, "config", "list"), re.MULTILINE)
    settings = {}
    for wanted in ("global", "install", ":env:"):  # each overrides those before it
        for section, name, value in entries:
            if section == wanted:
                settings[name] = ast.literal_eval(value)
    return settings


def has_own_source() -> bool:
    """Whether the user has given pip an index or a folder of wheels."""
    settings = pip_settings()
    return any(settings.get(name) for name in ("index-url", "extra-index-url", "find-links", "no-index"))


def has_nvidia_gpu() -> bool:
    # WSL has the program but no such device, and a container may have the device alone.
    return "GPU" in output_of("nvidia-smi", "-L") or any(Path("/dev").glob("nvidia[0-9]*"))


def wants_cpu_build() -> bool:
    """Only on Linux is the usual torch a CUDA build, of several GB."""
    return sys.platform == "linux" and not has_nvidia_gpu() and not has_own_source()


def torch_wheels(index: "str | None", *flags: str) -> "list[str]":
    """The versions of torch that have a wheel for .venv's Python, or for the one that `flags` describe."""
    # `pip index` would not read the settings that are meant for `pip install`.
    settings = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in pip_settings().items()}
    environment = {**os.environ, **settings, "PIP_QUIET": "0"}
    source = ["--index-url", index] if index else []
    query = [*PIP, "index", "versions", "torch", "--only-binary", ":all:", *source, *flags]
    listed = re.search(r"Available versions: (.*)", output_of(*query, environment=environment))
    return [version.split("+")[0] for version in listed[1].split(", ")] if listed else []


def nearest(versions: "list[str]") -> "str | None":
    """The tested version, or else the newest before it that rlbook accepts, or else the first after it."""
    floor = release(torch_in("pyproject.toml", ">="))
    tested = release(torch_in("constraints.txt", "=="))
    accepted = sorted((version for version in versions if release(version) >= floor), key=release)
    earlier = [version for version in accepted if release(version) <= tested]
    if earlier:
        return earlier[-1]
    return accepted[0] if accepted else None


def answers(index: "str | None") -> bool:
    """Whether the index can be reached. pip reports a missing wheel and a missing network in the same words."""
    common = ["--python-version", PYTHONS[0], "--platform", "manylinux_2_28_x86_64", "--platform", "win_amd64"]
    return bool(torch_wheels(index, "--retries", "1", *common) or torch_wheels(index, "--retries", "1"))


def way_out(platform: str, index: "str | None") -> str:
    if platform.startswith("macOS") and platform.endswith("x86_64"):
        return (
            "PyTorch no longer makes wheels for Intel Macs. Use a hosted notebook, as in docs/install.md.\n"
            "If this Mac has Apple silicon, this Python is an Intel build: run this again with an arm64 one."
        )
    if platform in ("win-arm64", "win32"):
        return "Install the 64-bit (x64) Python, which Windows 11 on Arm also runs, and run this again with it."
    usable = [python for python in PYTHONS if nearest(torch_wheels(index, "--python-version", python))]
    if usable:
        return f"Run this again with one of these Pythons, which have one: {', '.join(usable)}."
    return "No other Python has one here. docs/install.md lists the supported systems, and other ways to install."


def venv_note() -> str:
    """Another Python helps only if it is allowed to replace .venv."""
    if is_disposable() and not (STAMP.exists() and STAMP.read_text()):
        return ""
    return f"\nBefore you change Python, rename {VENV}: it would be used again."


def choose_torch(index: "str | None") -> "tuple[str, str | None]":
    """The version of torch to install, and its index unless that is pip's own. Exits if there is none."""
    if not index and wants_cpu_build():
        version = nearest(torch_wheels(CPU_INDEX, "--retries", "1"))
        if version:
            print("There is no NVIDIA GPU here, so torch will be PyTorch's CPU build.", flush=True)
            return version, CPU_INDEX
        print(f"Found no CPU build at {CPU_INDEX}. Trying pip's usual torch, which takes several GB.", flush=True)
    version = nearest(torch_wheels(index))
    if version:
        return version, index
    if not answers(index):
        sys.exit(UNREACHABLE)
    description = describe(PYTHON)
    floor = torch_in("pyproject.toml", ">=")
    sys.exit(
        f"rlbook needs torch {floor} or newer, and {index or 'the index'} has no such wheel for "
        f"{name_of(description)}.\n{way_out(description.split()[1], index)}{venv_note()}"
    )


# Installing


def lacks_wheel(complaints: str) -> bool:
    return "No matching distribution" in complaints or "ResolutionImpossible" in complaints


def install_if_possible(extra: str) -> None:
    """Install an extra that the book can do without, where this system has wheels for it."""
    command = [str(word) for word in (*INSTALL, "--constraint", CONSTRAINTS, "--quiet", "--editable", f".[{extra}]")]
    pip = subprocess.run(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, errors="replace")
    if not pip.returncode:
        return
    if not lacks_wheel(pip.stderr) or "Retrying (" in pip.stderr:
        sys.exit(f"{pip.stderr}\nThe install failed. Check the network and pip's message, then run this again.")
    print(f"{SHOWPIECES[extra]} has no wheel for {name_of(describe(PYTHON))}. The book will use other tasks.")


def pip_install(*arguments: object) -> None:
    """Exits with the cause, if it fails."""
    command = [str(word) for word in (*INSTALL, *arguments)]
    complaints = ""
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, errors="replace") as pip:
        for line in pip.stderr or ():
            print(line, end="", file=sys.stderr, flush=True)
            complaints += line
    if not pip.returncode:
        return
    if "Retrying (" in complaints and not answers(None):
        sys.exit("pip could not reach its index. Check the network, then run this again.")
    if lacks_wheel(complaints):
        sys.exit(
            f"A package that pip names above has no suitable wheel for {name_of(describe(PYTHON))}.\n"
            f"Run this again with a Python that docs/install.md lists for this system.{venv_note()}"
        )
    sys.exit("The install failed, and pip's message above says why. Once that is fixed, run this again.")


def prepare_torch(index: "str | None") -> None:
    """Pin torch in CONSTRAINTS to a version that this system can have. Install it if it has an index of its own."""
    tested = torch_in("constraints.txt", "==")
    present = installed().get("torch")
    if present and present.stem.split("+")[0] == f"torch-{tested}":
        version, index = tested, None
    else:
        version, index = choose_torch(index)
    if version != tested:
        print(f"torch {tested} has no wheel for {name_of(describe(PYTHON))}. Taking {version}.", flush=True)
    pins = (ROOT / "constraints.txt").read_text(encoding="utf-8")
    CONSTRAINTS.write_text(pins.replace(f"torch=={tested}", f"torch=={version}"), encoding="utf-8")
    if index:
        pip_install("--constraint", CONSTRAINTS, "--index-url", index, "--no-deps", "torch")


def install(extra: str, torch_index: "str | None") -> None:
    """Bring .venv up to date, unless the last install was of the same requirements in the same place."""
    requirements = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(requirements + os.fsencode(ROOT)).hexdigest()
    if STAMP.exists() and STAMP.read_text() in (digest + extra, digest + "[test]") and describe(PYTHON):
        return
    require_short_path()
    prepare_venv()
    prepare_torch(torch_index)
    print("Installing rlbook and what it needs. The first time takes a few minutes.", flush=True)
    lazy = ["--no-compile"] if extra else []  # the tests compile the few modules that they import, which saves minutes
    pip_install("--constraint", CONSTRAINTS, "--quiet", *lazy, "--editable", f".{extra}")
    for showpiece in SHOWPIECES:
        install_if_possible(showpiece)
    STAMP.write_text(digest + extra)


def install_old_widgets() -> None:
    stamp = OLD_WIDGETS / "rlbook-installed"
    wanted = " ".join(OLD_WIDGETS_PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        shutil.rmtree(OLD_WIDGETS, ignore_errors=True)
        pip_install("--quiet", "--no-deps", "--target", OLD_WIDGETS, *OLD_WIDGETS_PACKAGES)
        stamp.write_text(wanted)


# The commands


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
    widgets = [
        *pytest,
        "tests/plots/test_figures.py",
        "tests/tools/test_browser.py",
        "-k",
        "test_figures or test_widgets or test_a_replay or test_a_review",
    ]
    steps: dict[str, list] = {
        "ruff check": [PYTHON, "-m", "ruff", "check"],
        "ruff format": [PYTHON, "-m", "ruff", "format", "--check"],
        "mypy": [PYTHON, "-m", "mypy"],
        "import-linter": [BIN / "lint-imports"],
        "nbval": nbval,
        "pytest and papermill": [*pytest, "--dist", "worksteal"],  # the slow tests stand together
        "ipywidgets 7": widgets,
    }
    if full is None:
        install_old_widgets()
    else:
        steps = {"full runs": [*pytest, "--full", *full]}
    environment = dict(os.environ, RLBOOK_BUDGET="quick", OMP_NUM_THREADS="1")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each kernel and worker would compile its imports anew
    old_widgets = {"PYTHONPATH": str(OLD_WIDGETS), "JUPYTER_PATH": str(OLD_WIDGETS / "share" / "jupyter")}
    failed = []
    for name, command in steps.items():
        print(f"\n== {name}", flush=True)
        variables = environment | old_widgets if command is widgets else environment
        if subprocess.call([str(part) for part in command], cwd=ROOT, env=variables):
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def hand_over(command: "list[str]") -> None:
    """End in this command, and leave Ctrl-C to it alone."""
    if not WINDOWS:
        os.execv(command[0], command)
    # Windows cannot replace a process, and sends Ctrl-C to this one too. On KeyboardInterrupt, subprocess would
    # kill its child. The handler is a function, since a child may inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    sys.exit(subprocess.call(command))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["start", "test"])
    parser.add_argument("--torch-index", metavar="URL", help="the package index to take torch from")
    parser.add_argument("--full", nargs="*", metavar="NN", help="with test: these chapters, or all; resumes if stopped")
    return parser


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"rlbook needs Python 3.11 or newer, and this is {sys.version.split()[0]}. Run it with a newer one.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold letters that the output's encoding lacks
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
    hand_over([str(PYTHON), "-m", "rlbook", "start", *rest])


if __name__ == "__main__":
    main()
