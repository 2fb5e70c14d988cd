"""Opening JupyterLab on a learner's folder."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

from rlbook_tools import terminal

# JupyterLab then asks no outside server for news or updates.
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
SETTINGS = Path(__file__).parent / "jupyter"  # they switch off the pop-up that offers news


def launch(folder: Path, first: str | None, *, port: int | None, browser: bool) -> int:
    """Run JupyterLab on `folder` until it is shut down. Outside Windows it replaces this process.

    Args:
        folder: The top of its file browser.
        first: The notebook to open, or None to reopen what was open.
        port: Its port, or None for the first free one from 8888.
        browser: Whether to open a browser on it.

    Returns:
        Its exit status.
    """
    folder = folder.resolve()
    command = _command(folder, first, port, browser)
    # JupyterLab's terminals then open in the folder, where `rlbook progress` finds the notebooks.
    with contextlib.chdir(folder):
        return _hand_over(command, _environment())


def _command(folder: Path, first: str | None, port: int | None, browser: bool) -> list[str]:
    # With -P, a learner's own random.py in the folder cannot shadow a module that Jupyter imports.
    command = [sys.executable, "-P", "-m", "jupyterlab", f"--ServerApp.root_dir={folder}", *OFFLINE]
    if first:
        command.append(f"--LabApp.default_url=/lab/tree/{first}")
    if port:
        command.append(f"--port={port}")
    if not browser:
        command.append("--no-browser")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container
        command.append("--allow-root")
    if not terminal.WINDOWS and not sys.stdout.isatty():
        # Unless it is given one, Jupyter then starts a login shell, which resets PATH.
        shell = shlex.quote(os.environ.get("SHELL") or "sh")
        command.append(f"--ServerApp.terminado_settings=shell_command={shell}")
    return command


def _environment() -> dict[str, str]:
    scripts = sysconfig.get_path("scripts")
    return {
        **os.environ,
        "JUPYTER_PREFER_ENV_PATH": "1",  # this environment's kernel, not another called python3
        "JUPYTER_CONFIG_PATH": _search_path(os.getenv("JUPYTER_CONFIG_PATH"), str(SETTINGS)),
        # Nobody has activated the bootstrap's .venv, yet JupyterLab's terminal must find `rlbook`.
        "PATH": _search_path(scripts, os.getenv("PATH", os.defpath)),
    }


def _search_path(*parts: str | None) -> str:
    return os.pathsep.join(part for part in parts if part)


def _hand_over(command: list[str], environment: dict[str, str]) -> int:
    """Leave Ctrl-C to the command alone, so that JupyterLab can shut its kernels down."""
    sys.stdout.flush()
    if not terminal.WINDOWS:
        os.execve(command[0], command, environment)
    # Windows cannot replace a process, and sends Ctrl-C to this one too. On KeyboardInterrupt,
    # subprocess would kill its child. The handler is a function, since a child may inherit SIG_IGN.
    before = signal.signal(signal.SIGINT, lambda number, frame: None)
    try:
        return subprocess.call(command, env=environment)
    finally:
        signal.signal(signal.SIGINT, before)
