"""The process in which a notebook runs.

It is given a folder, reads its task from one file there, and appends its messages to another.
"""

import copy
import faulthandler
import functools
import importlib
import json
import math
import os
import pickle
import random
import runpy
import secrets
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import numpy as np
import psutil
import torch

from rlbook._utils.origin import is_installed, is_users_module
from rlbook.course import learner
from rlbook.course.checker import examine
from rlbook.course.exercise import Exercise, all_exercises, is_private
from rlbook.course.projects.project import Project
from rlbook.course.rerun import parcels, restraints
from rlbook.course.rerun.marker import Marker
from rlbook.course.rerun.residue import Baseline
from rlbook.course.rerun.shell import Shell
from rlbook.course.rerun.task import Message, Send, Task

# What a task's folder holds.
TASK = "task.pickle"
MESSAGES = "messages.jsonl"
WORK = "work"  # the notebook's own folder

IDLE = 120  # seconds after which a worker with nothing to do ends
LOOK_EVERY = 0.25  # seconds, at whether the supervisor still lives

STDIN, STDOUT, STDERR = range(3)

_marker: Marker | None = None  # the one at work


def once(supervisor: int, folder: Path) -> NoReturn:
    """Do one task, in a process that was forked for it. `supervisor` is a process id."""
    try:
        _prepare_process(supervisor)
        _do_task(folder, may_reuse=False)
    finally:
        os._exit(0)  # a thread that a notebook left behind must not hold it up


def serve(supervisor: int) -> NoReturn:
    """Do the task in each folder that standard input names, until a notebook leaves a trace."""
    try:
        orders = os.fdopen(os.dup(STDIN), "rb")
        _prepare_process(supervisor)
        for line in orders:
            if not _do_task(Path(json.loads(line)), may_reuse=True):
                break
            _exit_after(IDLE)
    finally:
        os._exit(0)


# The process


def _prepare_process(supervisor: int) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # away from the terminal, and in a group that can be killed whole
    threading.Thread(target=_end_with, args=[psutil.Process(supervisor)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)
    os.environ.update(RLBOOK_BUDGET="quick", MPLBACKEND="agg")
    sys.dont_write_bytecode = True
    torch.set_num_threads(1)

    # So that marks repeat, a generator that is made with no seed takes one from `random`.
    vars(secrets)["randbits"] = random.getrandbits
    vars(np.random.bit_generator)["randbits"] = random.getrandbits

    restraints.install()
    _hand_to_marker(learner.check)
    _hand_to_marker(learner.borrow)
    _hand_to_marker(learner.recall)


def _hand_to_marker(function: Callable[..., object]) -> None:
    """Have calls of this function go to the marker's method of the same name."""

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> object:
        target = getattr(_marker, function.__name__) if _marker else function
        return target(*arguments, **keywords)

    restraints.replace(function, call)


def _end_with(supervisor: psutil.Process) -> None:
    """An endless loop must not outlive a grader that was killed."""
    with suppress(psutil.Error):
        while supervisor.is_running() and supervisor.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(LOOK_EVERY)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _exit_after(seconds: float) -> None:
    """Set a timer, in place of any earlier one. It ends even a loop that lets no thread run."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=STDERR)


def _print_into(path: Path) -> None:
    """Send all output there, that of C code included, and refuse input."""
    output = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, STDOUT)
    os.dup2(output, STDERR)
    os.close(output)
    sys.stdout = os.fdopen(STDOUT, "w", encoding="utf-8", errors="replace", closefd=False)
    sys.stderr = sys.stdout
    sys.stdin = restraints.NoInput()


# One task


def _do_task(folder: Path, may_reuse: bool) -> bool:
    """Returns whether this process is fit for another task."""
    faulthandler.cancel_dump_traceback_later()
    task: Task = pickle.loads((folder / TASK).read_bytes())
    with (folder / MESSAGES).open("ab", buffering=0) as messages:

        def send(message: Message) -> None:
            messages.write(json.dumps(message).encode() + b"\n")
            if "step" in message:
                _exit_after(2 * task.limits.for_step(message).clock)  # in case the supervisor dies

        try:
            _print_into(folder / WORK / ".output")
            public = _load_private_files(tuple(task.private))
            if task.cells is None:
                send(_list_exercises(task, public))
                is_fit = may_reuse
            else:
                is_fit = _mark_notebook(task, public, folder / WORK, send, may_reuse)
        except Exception:
            send({"broken": traceback.format_exc(-3)})
            is_fit = False

        # Leave the folder, since Windows deletes none that is in use.
        _print_into(Path(os.devnull))
        os.chdir(folder.anchor)
        send({"finished": True, "again": is_fit})
    return is_fit


@functools.cache
def _load_private_files(paths: tuple[str, ...]) -> dict[str, Exercise]:
    """Run the instructor's files. Returns the exercises as they were before that."""
    public = {name: copy.copy(exercise) for name, exercise in all_exercises().items()}
    for path in paths:
        folder = Path(path).parent
        before = set(sys.modules)
        sys.path.insert(0, str(folder))
        runpy.run_path(path)
        sys.path.remove(str(folder))

        # Forget the modules beside it, since a student may send a file of the same name.
        imported = {module.__name__ for module in parcels.modules_in(folder)} - before
        for name in imported:
            if not is_installed(str(sys.modules[name].__file__)):
                del sys.modules[name]
    return public


def _exercises_of(task: Task) -> dict[str, Exercise]:
    exercises = {
        name: exercise
        for name, exercise in all_exercises().items()
        if exercise.chapter == task.chapter
    }
    return {task.recall: exercises[task.recall]} if task.recall else exercises


def _list_exercises(task: Task, public: dict[str, Exercise]) -> Message:
    """The points of the chapter's exercises, and the chapter of every private one."""
    points = {}
    for name, exercise in _exercises_of(task).items():
        _require_sound(exercise, task.seed)
        points[name] = float(exercise.points)
    private = {
        name: exercise.chapter
        for name, exercise in all_exercises().items()
        if is_private(exercise, public.get(name))
    }
    return {"points": points, "private": private}


def _require_sound(exercise: Exercise, seed: int) -> None:
    name = exercise.name
    if not 0 <= exercise.points < math.inf:
        raise ValueError(
            f"The points of {name} must be a number of at least 0, not {exercise.points!r}."
        )
    if isinstance(exercise, Project):
        return  # it has no cases, and to train its reference would only cost time
    verdict = examine(exercise, exercise.reference, seed)
    if verdict.status != "passed" or verdict.total == 0:
        raise ValueError(
            f"{name} needs cases, on which its reference gives the same result each time."
        )


def _mark_notebook(
    task: Task, public: dict[str, Exercise], work: Path, send: Send, may_reuse: bool
) -> bool:
    """Returns whether this process is fit for another task."""
    global _marker
    exercises = _exercises_of(task)
    _enter_work_folder(task, work)
    with _students_imports(task, work), _environment_restored():
        _marker = Marker(task, exercises, public, Shell.fresh(work), send)
        baseline = Baseline() if may_reuse else None
        _marker.run()
    return baseline is not None and baseline.holds() and not psutil.Process().children()


def _enter_work_folder(task: Task, work: Path) -> None:
    """Lay out the student's files, and go to where the notebook lay among them."""
    for name, content in task.helpers.items():
        path = work / name
        with suppress(OSError, ValueError):  # a name that this system cannot hold
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    os.chdir(work)
    with suppress(OSError, ValueError):
        (work / task.folder).mkdir(parents=True, exist_ok=True)
        os.chdir(work / task.folder)

    # Temporary files then count as output, and are deleted with the rest.
    os.environ["TMPDIR"] = str(work)
    tempfile.tempdir = str(work)


@contextmanager
def _students_imports(task: Task, work: Path) -> Iterator[None]:
    """The student's modules hide the instructor's of the same name, but no installed package."""
    before = list(sys.path)
    prefixes = (sys.prefix, sys.base_prefix)
    installed = [path for path in before if path.startswith(prefixes) or path.endswith("-packages")]
    others = [path for path in before if path not in installed]
    sys.path[:] = [*installed, "", str(work), *others]

    for name in {Path(path).stem for path in task.helpers}:
        if name != "__main__" and is_users_module(name):
            sys.modules.pop(name, None)
    importlib.invalidate_caches()

    try:
        yield
    finally:
        sys.path[:] = before
        for module in parcels.modules_in(work):
            sys.modules.pop(module.__name__, None)


@contextmanager
def _environment_restored() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
