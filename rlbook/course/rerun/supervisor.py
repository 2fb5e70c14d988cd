"""Running tasks side by side, each in a worker process and a scratch folder, under limits."""

import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

import rlbook as rl
from rlbook.course.exercise import all_exercises
from rlbook.course.rerun import worker
from rlbook.course.rerun.task import FIRST_PASS, Message, Task

K = TypeVar("K")

FORK = (
    sys.platform == "linux"
)  # a fork has torch loaded already, which saves seconds. Elsewhere it is unsafe.
START_UP = 900  # seconds before a task's first step, in which none of the notebook's code runs
MOST_STOPS = 40  # steps of one notebook that may end their process
SERVE = "import sys, json; sys.path[:] = json.loads(sys.argv[2]); from rlbook.course.rerun import worker; "
SERVE += "worker.serve(int(sys.argv[1]))"


class Usage(NamedTuple):
    cpu: float
    memory: int
    is_asleep: bool


class Worker:
    """A forked one does one task. A spawned one takes seconds to start, so it is kept for the next if it can be."""

    def __init__(self, folder: Path, fork: bool) -> None:
        self.process: Any
        self.is_forked, self.idle_since = fork, 0.0
        if fork:
            sys.stdout.flush()
            self.process = multiprocessing.get_context("fork").Process(
                target=worker.once, args=(os.getpid(), folder)
            )
            self.process.start()
            return
        # Not this folder, whose files a notebook must find among its own helpers.
        paths = [x for x in map(os.path.abspath, sys.path) if x != os.getcwd()] + [
            str(Path(rl.__file__).parents[1])
        ]
        self.process = subprocess.Popen(
            [sys.executable, "-c", SERVE, str(os.getpid()), json.dumps(paths)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=folder.anchor,
            env=os.environ | {"OMP_NUM_THREADS": "1", "MPLBACKEND": "agg"},
        )
        self.give(folder)

    def give(self, folder: Path) -> None:
        self.process.stdin.write(json.dumps(str(folder)).encode() + b"\n")
        self.process.stdin.flush()

    def exit_code(self) -> int | None:
        return self.process.exitcode if self.is_forked else self.process.poll()

    def usage(self) -> Usage:
        cpu, memory, states = 0.0, 0, []
        for process in self._family():
            with suppress(psutil.Error), process.oneshot():
                cpu += sum(process.cpu_times()[:4])  # with that of children which have ended
                held = process.memory_info()
                memory += held.rss - getattr(held, "shared", 0)
                states.append(process.status())
        return Usage(cpu, memory, is_asleep=set(states) == {psutil.STATUS_SLEEPING})

    def stop(self) -> None:
        for process in self._family() if self.exit_code() is None else ():
            with suppress(psutil.Error):
                process.kill()
        if hasattr(os, "killpg"):  # also those that it has left behind
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        if self.is_forked:
            self.process.join()
        else:
            self.process.communicate()

    def _family(self) -> list[psutil.Process]:
        try:
            own = psutil.Process(self.process.pid)
            return [own, *own.children(recursive=True)]
        except psutil.Error:
            return []


class Job:
    """A task under way. When a step ends its process, a new one starts from the top, and leaves that step out."""

    def __init__(self, task: Task, parent: Path, fork: bool, idle: list[Worker]) -> None:
        self.task, self.parent, self.fork, self.idle = task, parent, fork, idle
        self.messages: list[Message] = []
        self._start()

    def _start(self) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=self.parent.resolve()))
        (self.folder / worker.WORK).mkdir()
        (self.folder / worker.TASK).write_bytes(pickle.dumps(self.task))
        (self.folder / worker.MESSAGES).touch()
        self.news, self.partial = (self.folder / worker.MESSAGES).open("rb"), b""
        self.worker = self._idle_worker() or Worker(self.folder, self.fork)
        self.step: Message | None = None
        self.wants_second_pass = False
        self.first: Usage | None = None  # at the notebook's first step
        self.began = self.looked = time.monotonic()

    def _idle_worker(self) -> Worker | None:
        while self.idle:
            waiting = self.idle.pop()
            if (
                waiting.exit_code() is None
                and time.monotonic() - waiting.idle_since < worker.IDLE / 2
            ):
                waiting.give(self.folder)
                return waiting
            waiting.stop()
        return None

    def poll(self) -> bool:
        """Take in its news. True once it is over."""
        code, before = self.worker.exit_code(), self.step
        *lines, self.partial = (self.partial + self.news.read()).split(b"\n")
        for message in map(json.loads, lines):
            if "finished" in message:
                self.close(keep_worker=message["again"])
                if not self.wants_second_pass:
                    return True
                self._start()
                return False
            self._take(message)
        if self.step is None:
            if code is not None or time.monotonic() - self.began > START_UP:
                raise ChildProcessError(
                    "The process that runs notebooks ended or hung before the first one. "
                    "Check that any private file runs by itself, and then run: rlbook doctor"
                )
            return False
        if code is not None:
            return self._restart("crashed" if code < 0 or code > 255 else "exit")
        if self.step is not before:
            self._begin()
        return self._restart(mishap) if (mishap := self._excess()) else False

    def _take(self, message: Message) -> None:
        if "step" in message:
            if not (message.get("resumed") and self.step and self.step["step"] == message["step"]):
                self.step = message
        elif "needed" in message:
            self.task.needed, self.wants_second_pass = message["needed"], True
            stops = self.task.stopped.items()
            self.task.stopped = {
                step: mishap for step, mishap in stops if " " in step or mishap != "timeout"
            }
            self.messages = [
                x for x in self.messages if x.get("status") != "wrong" or x.get("share")
            ]
        else:
            self.messages.append(message)
            if message.get("status") == "passed":
                self.task.passed.add(message["exercise"])

    def _begin(self) -> None:
        self.began = self.looked = time.monotonic()
        self.start, self.asleep, self.written = self.worker.usage(), 0.0, self._written()
        self.first = self.first or self.start

    def _excess(self) -> str | None:
        now, limits = time.monotonic(), self.task.limits
        if now - self.looked < 0.05 or self.step is None or self.first is None:
            return None
        usage, is_try = self.worker.usage(), "exercise" in self.step
        # Sleep counts, unlike a wait for a busy CPU. One look stands for little time, in case we were held up.
        self.asleep += usage.is_asleep * min(now - self.looked, 0.1)
        self.looked = now
        if usage.memory - (self.start if is_try else self.first).memory > limits.memory * 1e6:
            return "memory"
        if self._written() - self.written > limits.output * 1e6:
            return "output"
        seconds = (
            limits.seconds
            if is_try or self.task.needed is not None
            else min(FIRST_PASS, limits.seconds)
        )
        if usage.cpu - self.start.cpu + self.asleep > seconds or now - self.began > limits.clock:
            return "timeout"
        return None

    def _written(self) -> int:
        total = 0
        for path in (self.folder / worker.WORK).rglob("*"):
            with suppress(OSError):
                total += path.lstat().st_size
        return total

    def _restart(self, mishap: str) -> bool:
        step = self.step or {}
        self.close(keep_worker=False)
        is_stuck = step["step"] in self.task.stopped or len(self.task.stopped) >= MOST_STOPS
        self.task.stopped[step["step"]] = mishap
        if "exercise" in step:
            self.messages.append({"exercise": step["exercise"], "status": mishap})
        if is_stuck:
            self.messages.append({"status": mishap})
            return True
        self._start()
        return False

    def close(self, keep_worker: bool) -> None:
        if self.news.closed:
            return
        self.news.close()
        if keep_worker:
            self.worker.idle_since = time.monotonic()
            self.idle.append(self.worker)
        else:
            self.worker.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Supervisor:
    """It makes scratch folders in `parent`. Its tasks must all have the same private files."""

    def __init__(self, parent: Path, jobs: int | None = None, fork: bool | None = None) -> None:
        self.parent, self.jobs, self.fork = parent, jobs or cores(), FORK if fork is None else fork
        self.idle: list[Worker] = []
        if self.fork:  # load these once, and not in each fork
            all_exercises()
            vars(rl.plots), vars(rl.widgets)

    def run(self, tasks: Iterable[tuple[K, Task]]) -> Iterator[tuple[K, list[Message]]]:
        """Each task's key and messages, as it ends."""
        waiting = iter(tasks)
        running: dict[Job, K] = {}
        try:
            while True:
                while len(running) < self.jobs and (following := next(waiting, None)):
                    running[Job(following[1], self.parent, self.fork, self.idle)] = following[0]
                if not running:
                    return
                time.sleep(0.02)
                for job in [job for job in running if job.poll()]:
                    yield running.pop(job), job.messages
        finally:
            for job in running:
                job.close(keep_worker=False)

    def close(self) -> None:
        while self.idle:
            self.idle.pop().stop()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
