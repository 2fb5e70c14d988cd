"""A worker's process, seen from outside: how to start it, measure it and stop it."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rlbook._utils.origin import PACKAGE
from rlbook.course.rerun import worker

# The program of a spawned worker. Its arguments are the supervisor's process id, and sys.path.
SERVE = (
    "import sys, json; "
    "sys.path[:] = json.loads(sys.argv[2]); "
    "from rlbook.course.rerun import worker; "
    "worker.serve(int(sys.argv[1]))"
)


class Usage(NamedTuple):
    """What a process and its children have used."""

    cpu: float  # seconds so far
    memory: int  # bytes now
    is_asleep: bool


class Process(ABC):
    """A worker, with any processes that its notebook has started."""

    pid: int

    @abstractmethod
    def exit_code(self) -> int | None:
        """None while it runs."""

    @abstractmethod
    def _wait(self) -> None:
        """Wait for it to end."""

    def usage(self) -> Usage:
        cpu = 0.0
        memory = 0
        states = set()
        for process in self._family():
            with suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                cpu += times.user + times.system
                cpu += times.children_user + times.children_system  # of those that have ended
                states.add(process.status())
                memory += self._memory_of(process)
        return Usage(cpu, memory, is_asleep=states == {psutil.STATUS_SLEEPING})

    def stop(self) -> None:
        if self.exit_code() is None:
            for process in self._family():
                with suppress(psutil.Error):
                    process.kill()
        if hasattr(os, "killpg"):  # its group also has the orphans that it left behind
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self._wait()

    def _memory_of(self, process: psutil.Process) -> int:
        """The bytes that one of the family adds to the total."""
        if not psutil.LINUX:
            return int(process.memory_info().rss)
        if process.pid != self.pid:
            # A fork starts with all of its parent's pages. Count only those that are its alone.
            return int(process.memory_full_info().uss)
        held = process.memory_info()
        return int(held.rss - held.shared)  # without libraries and other mapped files

    def _family(self) -> list[psutil.Process]:
        try:
            own = psutil.Process(self.pid)
            return [own, *own.children(recursive=True)]
        except psutil.Error:
            return []


class Forked(Process):
    """It starts at once, does the task in `folder`, and ends."""

    def __init__(self, folder: Path) -> None:
        sys.stdout.flush()  # or the fork would print what is in the buffer again
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=worker.once, args=(os.getpid(), folder))
        self._process.start()
        assert self._process.pid is not None
        self.pid = self._process.pid

    def exit_code(self) -> int | None:
        return self._process.exitcode

    def _wait(self) -> None:
        self._process.join()


class Spawned(Process):
    """It takes seconds to start, so after the task in `folder` it may be given another."""

    def __init__(self, folder: Path) -> None:
        # Leave out the current folder, whose files a notebook must find among its own helpers.
        paths = [path for path in map(os.path.abspath, sys.path) if path != os.getcwd()]
        paths.append(str(PACKAGE.parent))
        self._process = subprocess.Popen(
            [sys.executable, "-c", SERVE, str(os.getpid()), json.dumps(paths)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=folder.anchor,
            env=os.environ | {"OMP_NUM_THREADS": "1", "MPLBACKEND": "agg"},
        )
        self.pid = self._process.pid
        self.idle_since = 0.0
        self.give(folder)

    def give(self, folder: Path) -> None:
        """Have it do the task in this folder."""
        orders = self._process.stdin
        assert orders is not None
        orders.write(json.dumps(str(folder)).encode() + b"\n")
        orders.flush()

    def exit_code(self) -> int | None:
        return self._process.poll()

    def _wait(self) -> None:
        self._process.communicate()


class Pool:
    """Starts workers, and keeps the spawned ones that are fit for another task."""

    def __init__(self, fork: bool) -> None:
        self.fork = fork
        self.idle: list[Spawned] = []

    def start(self, folder: Path) -> Process:
        """A process that has begun on the task in `folder`."""
        while self.idle:
            process = self.idle.pop()
            # One that has waited long might end by itself just as it is given the task.
            is_recent = time.monotonic() - process.idle_since < worker.IDLE / 2
            if is_recent and process.exit_code() is None:
                process.give(folder)
                return process
            process.stop()
        return Forked(folder) if self.fork else Spawned(folder)

    def release(self, process: Process, reuse: bool) -> None:
        """Keep a process for the next task, or stop it."""
        if reuse and isinstance(process, Spawned):
            process.idle_since = time.monotonic()
            self.idle.append(process)
        else:
            process.stop()

    def close(self) -> None:
        while self.idle:
            self.idle.pop().stop()
