"""The process in which a notebook runs. It reads a task from a folder, and appends its messages to a file there."""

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
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import psutil
import torch

from rlbook._utils.origin import is_users_module
from rlbook.course import learner
from rlbook.course.checker import examine
from rlbook.course.exercise import Exercise, all_exercises, is_private
from rlbook.course.rerun import parcels, restraints
from rlbook.course.rerun.marker import Marker
from rlbook.course.rerun.residue import Baseline
from rlbook.course.rerun.shell import Shell
from rlbook.course.rerun.task import Message, Task

TASK, MESSAGES, WORK = "task.pickle", "messages.jsonl", "work"
IDLE = 120  # seconds after which a worker with nothing to do ends

_marker: list[Marker] = []  # the one at work


def once(supervisor: int, folder: Path) -> NoReturn:
    """Do one task, in a process that was forked for it."""
    try:
        _start(supervisor)
        _do(folder, again=False)
    finally:
        os._exit(0)  # a thread that a notebook left behind must not hold it up


def serve(supervisor: int) -> NoReturn:
    """Do the task in each folder that standard input names, for as long as no notebook leaves a trace."""
    try:
        orders = os.fdopen(os.dup(0), "rb")
        _start(supervisor)
        while (line := orders.readline()) and _do(Path(json.loads(line)), again=True):
            faulthandler.dump_traceback_later(IDLE, exit=True, file=2)
    finally:
        os._exit(0)


def _start(supervisor: int) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # away from the terminal, and in a group that can be killed whole
    threading.Thread(target=_end_with, args=[psutil.Process(supervisor)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.update(RLBOOK_BUDGET="quick", MPLBACKEND="agg")
    sys.dont_write_bytecode = True
    torch.set_num_threads(1)
    # A generator that is made with no seed takes one from `random`, which is seeded, so that marks repeat.
    vars(secrets)["randbits"] = vars(np.random.bit_generator)["randbits"] = random.getrandbits
    restraints.install()
    for name in ("check", "borrow", "recall"):
        restraints.replace(function := getattr(learner, name), _handing_over(function))


def _handing_over(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (getattr(_marker[0], function.__name__) if _marker else function)(
            *arguments, **keywords
        )

    return call


def _end_with(supervisor: psutil.Process) -> None:
    """An endless loop must not outlive a grader that was killed."""
    with suppress(psutil.Error):
        while supervisor.is_running() and supervisor.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.25)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _do(folder: Path, again: bool) -> bool:
    """Returns whether this process is fit for another task."""
    faulthandler.cancel_dump_traceback_later()
    task: Task = pickle.loads((folder / TASK).read_bytes())
    with (folder / MESSAGES).open("ab", buffering=0) as messages:

        def send(message: Message) -> None:
            messages.write(json.dumps(message).encode() + b"\n")
            if (
                "step" in message
            ):  # if the supervisor dies, this ends even a loop that lets no other thread run
                faulthandler.dump_traceback_later(2 * task.limits.clock, exit=True, file=2)

        try:
            _print_into(folder / WORK / ".output")
            public = _load(tuple(task.private))
            exercises = {
                name: x for name, x in all_exercises().items() if x.chapter == task.chapter
            }
            if task.cells is None:
                send(_listed(exercises, public, task.seed))
            else:
                chosen = {task.recall: exercises[task.recall]} if task.recall else exercises
                again = _mark(task, chosen, public, folder, send, again)
        except Exception:
            send({"broken": traceback.format_exc(-3)})
            again = False
        _print_into(Path(os.devnull))  # Windows deletes no folder that is in use
        os.chdir(folder.anchor)
        send({"finished": True, "again": again})
    return again


def _print_into(path: Path) -> None:
    output = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    sys.stdout = sys.stderr = open(1, "w", encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
    sys.stdin = restraints.NoInput()


@functools.cache
def _load(private: tuple[str, ...]) -> dict[str, Exercise]:
    """Run the private files. Returns the exercises as they were before that."""
    public = {name: copy.copy(exercise) for name, exercise in all_exercises().items()}
    for path in private:
        before = set(sys.modules)
        sys.path.insert(0, beside := str(Path(path).parent))
        runpy.run_path(path)
        sys.path.remove(beside)
        for name in {x.__name__ for x in parcels.modules_in(Path(beside))} - before:
            if "-packages" not in str(sys.modules[name].__file__):
                del sys.modules[name]  # a student may send a file of the same name
    return public


def _listed(exercises: dict[str, Exercise], public: dict[str, Exercise], seed: int) -> Message:
    for name, exercise in exercises.items():
        if not 0 <= exercise.points < math.inf:
            raise ValueError(
                f"The points of {name} must be a number of at least 0, not {exercise.points!r}."
            )
        if (
            verdict := examine(exercise, exercise.reference, seed)
        ).status != "passed" or not verdict.total:
            raise ValueError(
                f"{name} needs cases, on which its reference gives the same result each time."
            )
    private = (x for name, x in all_exercises().items() if is_private(x, public.get(name)))
    return {
        "points": {name: float(exercise.points) for name, exercise in exercises.items()},
        "private": {exercise.name: exercise.chapter for exercise in private},
    }


def _mark(
    task: Task,
    exercises: dict[str, Exercise],
    public: dict[str, Exercise],
    folder: Path,
    send: Callable[[Message], None],
    again: bool,
) -> bool:
    work = folder / WORK
    for name, content in task.helpers.items():
        with suppress(OSError, ValueError):  # a name that this system cannot hold
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(content)
    os.chdir(work)
    with suppress(OSError, ValueError):
        (work / task.folder).mkdir(parents=True, exist_ok=True)
        os.chdir(work / task.folder)
    os.environ["TMPDIR"] = tempfile.tempdir = str(work)
    paths, variables = list(sys.path), dict(os.environ)
    # The student's files hide no installed package, but they do hide the instructor's files of the same name.
    installed = [
        x for x in paths if x.startswith((sys.prefix, sys.base_prefix)) or x.endswith("-packages")
    ]
    sys.path[:] = [*installed, "", str(work), *(x for x in paths if x not in installed)]
    for name in filter(is_users_module, {Path(path).stem for path in task.helpers} - {"__main__"}):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    _marker[:] = [Marker(task, exercises, public, Shell.fresh(work), send)]
    baseline = Baseline() if again else None
    _marker[0].run()
    sys.path[:] = paths
    os.environ.clear()
    os.environ.update(variables)
    for module in parcels.modules_in(work):
        sys.modules.pop(module.__name__, None)
    return baseline is not None and baseline.holds() and not psutil.Process().children()
