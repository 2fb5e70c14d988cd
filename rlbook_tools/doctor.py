"""Checking an installation."""

import os
import sys
import tempfile
import textwrap
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from rlbook.agents import PPO, RandomAgent
from rlbook.course import book
from rlbook.diagnosis import Report
from rlbook.envs import make
from rlbook.training.loop import train
from rlbook_tools import terminal

REINSTALL = "Install rlbook again. In a clone, delete .venv and run:\npython bootstrap.py start"
EXTENSION = "@jupyter-widgets/jupyterlab-manager"
# It prints where the kernel runs, and which module gives it the channel that widgets talk through.
IN_KERNEL = """\
import sys, rlbook, ipywidgets
print(sys.prefix)
print(type(ipywidgets.IntSlider().comm).__module__)
"""


class Check(NamedTuple):
    """`run` raises or returns what is wrong, if anything is. `fix` is the advice for that."""

    run: Callable[[], str | None]
    fix: str


class Checkup(Report):
    """A report for a terminal.

    A message's lines after the first are commands, which stay whole so that they can be pasted.
    """

    def __repr__(self) -> str:
        found = terminal.counted(len(self.problems), "problem") if self.problems else "no problem"
        lines = [f"{self.subject}: {found} found."]
        for name, message in self.problems.items():
            advice, *commands = message.splitlines()
            lines.append(textwrap.fill(f"Failed: {name}. {advice}", 100, subsequent_indent="  "))
            lines.extend(f"    {command}" for command in commands)
        if passed := self.named("passed"):
            lines.append(f"Passed: {', '.join(passed)}.")
        return "\n".join(lines)


def doctor() -> Report:
    """Run every check, and report each failure with its fix."""
    report = Checkup("This installation")
    for name, (run, fix) in _checks().items():
        try:
            fault = run()
        except Exception as error:
            fault = f"{type(error).__name__}: {str(error).rstrip('.')}."
        if fault:
            one_line = " ".join(fault.splitlines())
            report.add("problem", name, f"{one_line} {fix}")
        else:
            report.add("passed", name)
    return report


def _checks() -> dict[str, Check]:
    return {
        "packages": Check(_packages, REINSTALL),
        "chapters and data": Check(_chapters, REINSTALL),
        "training": Check(_training, f"The usual cause is a damaged torch. {REINSTALL}"),
        "drawing": Check(_drawing, _run("pip install --force-reinstall matplotlib pygame-ce")),
        "this folder": Check(
            _folder, "Notebooks cannot be saved here. Work in a folder of your own."
        ),
        "kernel": Check(
            _kernel, _run("pip install -U ipykernel", "ipykernel install --sys-prefix")
        ),
        "widgets": Check(_widgets, _run("pip install --force-reinstall jupyterlab_widgets")),
        "extensions": Check(_extensions, _run(f"jupyterlab.labextensions enable {EXTENSION}")),
    }


def _run(*commands: str) -> str:
    """Advice to run these modules of this Python, a line each: Windows PowerShell has no `&&`."""
    lines = [terminal.command(sys.executable, "-m", *command.split()) for command in commands]
    return "\n".join(["Run:", *lines])


def _packages() -> str | None:
    from packaging.requirements import Requirement

    faults = []
    for line in metadata.requires("rlbook") or ():
        wanted = Requirement(line)
        if wanted.marker is not None:  # it belongs to an optional extra
            continue
        try:
            version = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            faults.append(f"{wanted.name} is missing.")
            continue
        if not wanted.specifier.contains(version, prereleases=True):
            faults.append(f"rlbook needs {wanted}, and this is {version}.")
    return " ".join(faults)


def _chapters() -> str | None:
    book.stored("04_lambda")  # any one study shows that the data can be read
    return None if book.sources() else f"There are no chapters in {book.SOURCES}."


def _training() -> None:
    env = make("CartPole-v1", 2)
    train(PPO(env, seed=0, horizon=8, epochs=1), env, 16, progress=False)


def _drawing() -> None:
    from rlbook.plots.canvas import axes, to_png
    from rlbook.widgets import play

    env = make("CartPole-v1")
    play(RandomAgent(env, seed=0), env, seed=0, max_steps=1)
    to_png(axes("x", "y"))


def _folder() -> None:
    with tempfile.TemporaryFile(dir=Path()):
        pass


def _kernel() -> str | None:
    from jupyter_client.manager import run_kernel

    printed: list[str] = []

    def keep_text(message: dict[str, Any]) -> None:
        printed.append(message["content"].get("text", ""))

    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # as `rlbook start` does
    client: Any  # run_kernel is annotated with a base class that lacks execute_interactive
    with run_kernel(kernel_name="python3", extra_arguments=["--log-level=CRITICAL"]) as client:
        reply = client.execute_interactive(IN_KERNEL, timeout=120, output_hook=keep_text)["content"]
    if reply["status"] != "ok":
        return f"The kernel python3 starts, but fails with {reply['ename']}: {reply['evalue']}."

    prefix, channel = "".join(printed).strip().splitlines()[-2:]
    if Path(prefix).resolve() != Path(sys.prefix).resolve():
        return f"The kernel python3 runs another Python, in {prefix}."
    if not channel.startswith("ipykernel"):
        return "The kernel has no channel for widgets."
    return None


def _widgets() -> str | None:
    installed = [extension["name"] for extension in _page_config()["federated_extensions"]]
    if EXTENSION not in installed:
        return "JupyterLab cannot find the extension that shows sliders."
    return None


def _extensions() -> str | None:
    if EXTENSION in _page_config().get("disabledExtensions", ()):
        return "The extension that shows sliders is switched off."
    return None


def _page_config() -> dict[str, Any]:
    from jupyter_core.paths import jupyter_path
    from jupyterlab_server.config import get_page_config

    return get_page_config(jupyter_path("labextensions"))
