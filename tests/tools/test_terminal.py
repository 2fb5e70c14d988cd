"""Commands that can be pasted, output in any encoding, and Ctrl-C. Windows' ways are forced, so they run anywhere."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rlbook.course import book
from rlbook_tools import doctor, terminal

posix = pytest.mark.skipif(os.name != "posix", reason="it needs sh, or process groups")


@posix
def test_a_posix_shell_reads_a_command_back():
    words = ["two words", "it's", "$HOME", "*", "", Path("a;b"), 3]
    printed = subprocess.check_output(terminal.command("printf", r"%s\n", *words), shell=True, text=True)
    assert printed.splitlines() == [str(word) for word in words]


@pytest.mark.parametrize(
    ("words", "line"),
    [
        (["rlbook", "train", r"C:\runs\Søren", "--resume"], r"rlbook train C:\runs\Søren --resume"),
        (["rlbook", "train", r"my runs\it's"], 'rlbook train "my runs\\it\'s"'),
        (["rlbook", "start", "my work\\"], r'rlbook start "my work\\"'),
        (["pip", "a>=1", "@b", "c,d", ""], 'pip "a>=1" "@b" "c,d" ""'),
        ([r"C:\Ann Lee\python.exe", "-m", "pip"], r'cmd /c call "C:\Ann Lee\python.exe" -m pip'),
    ],
)
def test_commands_for_windows(monkeypatch, words, line):
    monkeypatch.setattr(terminal, "WINDOWS", True)
    assert terminal.command(*words) == line


def test_printing_survives_any_encoding():
    code = "from rlbook_tools import terminal; terminal.tolerant_output(); print('S\\xf8ren \\u2713 \\udc80')"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert printed.decode("cp1252").strip() == r"Søren \u2713 \udc80"


def test_the_doctors_commands_can_be_pasted_on_windows(monkeypatch):
    python = r"C:\Users\Ann Lee\Documents\a folder with a long name\rlbook\.venv\Scripts\python.exe"
    monkeypatch.setattr(terminal, "WINDOWS", True)
    monkeypatch.setattr(sys, "executable", python)
    failing = {name: (lambda: "It is broken.\nBadly.", fix) for name, (_, fix) in doctor._checks().items()}
    monkeypatch.setattr(doctor, "_checks", lambda: failing | {"sound": (lambda: None, "")})
    report = str(doctor.doctor())
    assert report.isascii() and "&&" not in report and report.endswith("Passed: sound.")
    assert f'    cmd /c call "{python}" -m ipykernel install --sys-prefix' in report.splitlines()


# As JupyterLab does, it outlives a Ctrl-C to ask a question.
LAB = """\
import signal, sys, time
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
try:
    print("running", flush=True)
    while True:
        time.sleep(0.01)
except KeyboardInterrupt:
    print("Shut down?", flush=True)
    sys.exit(7 if input() == "y" else 1)
"""
LAUNCH = """\
import sys
from pathlib import Path
from rlbook_tools import lab, terminal
terminal.WINDOWS = True
sys.exit(lab.launch(Path(), None, port=None, browser=False))
"""
BOOTSTRAP = f"""\
import sys, bootstrap
bootstrap.WINDOWS = True
bootstrap.hand_over([sys.executable, "-c", {LAUNCH!r}])
"""


@posix
def test_on_windows_ctrl_c_is_left_to_jupyterlab(tmp_path):
    """A console sends Ctrl-C to the bootstrap, `rlbook start` and JupyterLab at once, as it does to a group here."""
    (tmp_path / "jupyterlab.py").write_text(LAB)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(book.ROOT), str(tmp_path)])}
    command = [sys.executable, "-c", BOOTSTRAP]
    with subprocess.Popen(command, cwd=tmp_path, env=variables, start_new_session=True, **pipes) as process:
        assert process.stdout.readline() == "running\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "Shut down?\n"
        rest, _ = process.communicate("y\n")
    assert (process.returncode, rest) == (7, "")
