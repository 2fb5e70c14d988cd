"""How much time, memory and output one step has used."""

import time
from contextlib import suppress
from pathlib import Path

from rlbook.course.rerun.process import Process
from rlbook.course.rerun.task import Limits

MB = 1e6
LOOK_EVERY = 0.05  # seconds, at the least
LONGEST_LOOK = 0.1  # the most sleep that one look stands for, in case the supervisor was held up


class Meter:
    """Measures the step that `process` has just begun. All that it writes lands in `work`."""

    def __init__(self, process: Process, work: Path) -> None:
        self.process = process
        self.work = work
        self.began = time.monotonic()
        self.looked = self.began
        self.start = process.usage()
        self.written_before = _bytes_in(work)
        self.slept = 0.0

    def excess(self, limits: Limits, seconds: float, base_memory: int) -> str | None:
        """The limit that the step has gone over, if any: "memory", "output" or "timeout".

        It may use `seconds` of CPU, and its memory is counted from `base_memory`.
        """
        now = time.monotonic()
        if now - self.looked < LOOK_EVERY:
            return None
        usage = self.process.usage()
        if usage.is_asleep:  # sleep counts as time used, unlike a wait for a busy CPU
            self.slept += min(now - self.looked, LONGEST_LOOK)
        self.looked = now

        if usage.memory - base_memory > limits.memory * MB:
            return "memory"
        if _bytes_in(self.work) - self.written_before > limits.output * MB:
            return "output"
        used = usage.cpu - self.start.cpu + self.slept
        if used > seconds or now - self.began > limits.clock:
            return "timeout"
        return None


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(OSError):  # the notebook has just deleted it
            total += path.lstat().st_size
    return total
