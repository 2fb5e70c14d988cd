"""A task under way: its process, its scratch folder, and the messages that it has sent."""

import json
import pickle
import shutil
import tempfile
import time
from pathlib import Path

from rlbook.course.rerun import worker
from rlbook.course.rerun.meter import Meter
from rlbook.course.rerun.process import Pool
from rlbook.course.rerun.task import FIRST_PASS, Message, Task

START_UP = 900  # seconds before a task's first step, in which none of the notebook's code runs
MOST_STOPS = 40  # steps of one notebook that may end their process


class Job:
    """When a step ends its process, a new one starts from the top, and leaves that step out."""

    step: Message | None  # the message that began the present step
    meter: Meter | None  # for that step
    first_memory: int | None  # at the notebook's first step

    def __init__(self, task: Task, parent: Path, pool: Pool) -> None:
        self.task = task
        self.parent = parent
        self.pool = pool
        self.messages: list[Message] = []
        self._start()

    def poll(self) -> bool:
        """Read the worker's messages, and hold it to its limits. True once the task is over."""
        exit_code = self.process.exit_code()  # first, so that its last messages are read below
        step_before = self.step
        for message in self._new_messages():
            if "finished" in message:
                return self._finish(reuse=message["again"])
            self._take(message)

        if self.step is None:
            if exit_code is not None or time.monotonic() - self.started > START_UP:
                raise ChildProcessError(
                    "The process that runs notebooks ended or hung before the first one. "
                    "Check that any private file runs by itself, and then run: rlbook doctor"
                )
            return False

        if exit_code is not None:
            # A signal gives a negative code, and a crash on Windows a large one.
            return self._restart(self.step, "exit" if 0 <= exit_code <= 255 else "crashed")

        if self.meter is None or self.step is not step_before:
            self.meter = Meter(self.process, self.folder / worker.WORK)
        if mishap := self._excess(self.step, self.meter):
            return self._restart(self.step, mishap)
        return False

    def close(self, reuse: bool = False) -> None:
        """Let go of the process, and delete the scratch folder. A second call does nothing."""
        if self.inbox.closed:
            return
        self.inbox.close()
        self.pool.release(self.process, reuse)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=self.parent.resolve()))
        (self.folder / worker.WORK).mkdir()
        (self.folder / worker.TASK).write_bytes(pickle.dumps(self.task))
        (self.folder / worker.MESSAGES).touch()
        self.inbox = (self.folder / worker.MESSAGES).open("rb")
        self.unfinished_line = b""

        self.process = self.pool.start(self.folder)
        self.started = time.monotonic()
        self.step = None
        self.meter = None
        self.first_memory = None
        self.wants_second_pass = False

    def _new_messages(self) -> list[Message]:
        text = self.unfinished_line + self.inbox.read()
        *lines, self.unfinished_line = text.split(b"\n")
        return [json.loads(line) for line in lines]

    def _take(self, message: Message) -> None:
        if "step" in message:
            # After a check that tried nothing, the statement goes on with the time it has left.
            is_same = self.step is not None and self.step["step"] == message["step"]
            if not (is_same and message.get("resumed")):
                self.step = message
        elif "needed" in message:
            self._plan_second_pass(message["needed"])
        else:
            self.messages.append(message)
            if message.get("status") == "passed":
                self.task.passed.add(message["exercise"])

    def _plan_second_pass(self, needed: list[str]) -> None:
        self.wants_second_pass = True
        self.task.needed = needed
        for step in self.task.slow_statements():  # they now get the full time
            del self.task.stopped[step]
        # A try that earned nothing may have failed only for lack of those names.
        self.messages = [
            message
            for message in self.messages
            if message.get("status") != "wrong" or message.get("share")
        ]

    def _excess(self, step: Message, meter: Meter) -> str | None:
        limits = self.task.limits.for_step(step)
        if self.first_memory is None:
            self.first_memory = meter.start.memory
        if "exercise" in step:
            return meter.excess(limits, limits.seconds, meter.start.memory)

        # The statements share one allowance of memory, since what each adds stays.
        seconds = min(FIRST_PASS, limits.seconds) if self.task.is_first_pass else limits.seconds
        return meter.excess(limits, seconds, self.first_memory)

    def _finish(self, reuse: bool) -> bool:
        """The worker has come to the end of the notebook. Returns whether the task is over."""
        self.close(reuse)
        if not self.wants_second_pass:
            return True
        self._start()
        return False

    def _restart(self, step: Message, mishap: str) -> bool:
        """Start again without this step, unless that is hopeless. Returns whether it is."""
        self.close()
        stopped = self.task.stopped
        is_stuck = step["step"] in stopped or len(stopped) >= MOST_STOPS
        stopped[step["step"]] = mishap
        if "exercise" in step:
            self.messages.append({"exercise": step["exercise"], "status": mishap})
        if is_stuck:
            self.messages.append({"status": mishap})
            return True
        self._start()
        return False
