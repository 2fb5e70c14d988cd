"""Calls to the worker processes of an async env: Ctrl-C waits for them, and a death is reported."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from gymnasium.error import ClosedEnvironmentError
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from rlbook.envs.workers import Workers, any_has_quit, stop

EXIT_WAIT = 1.0  # seconds: a worker's pipe closes a moment before its exit code is known
POLL_INTERVAL = 0.02  # seconds

USE_MAKE = (
    "Build the env again, or build it with rl.make(..., backend='async'), whose workers take any "
    "infos, outlive Ctrl-C, and are replaced when they end."
)


class Supervisor:
    """Looks after the workers of one env. Only those of `rl.make` can be replaced."""

    def __init__(self, env: Workers | AsyncVectorEnv, name: str) -> None:
        self.env = env
        self.name = name
        self._pool = env.env if isinstance(env, Workers) else env  # holds the runner's episodes

    def lost_workers(self) -> bool:
        """Whether the workers that the runner last used have ended."""
        return self._pool.closed or any_has_quit(self._pool)

    def prepare(self) -> None:
        """Make sure that there are workers to start episodes in."""
        if isinstance(self.env, Workers):
            self._pool = self.env.running_pool()
        elif self.lost_workers():
            stop(self._pool)
            raise ClosedEnvironmentError(
                f"The workers of {self.name} have ended, by Ctrl-C, an error or close(). {USE_MAKE}"
            )

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around a call to the workers. If it fails, answers stay unread, so all are stopped."""
        with _interrupt_held_back():
            try:
                yield
            except BaseException as error:
                if not self._pool.closed:
                    self._stop_after(error)
                raise

    def _stop_after(self, error: BaseException) -> None:
        """Stop all the workers. If the error only shows that one has died, raise a clearer one."""
        death = _describe_death(self._pool, error)
        stop(self._pool)
        is_replaceable = isinstance(self.env, Workers)
        if death is not None:
            advice = "The next rl.train starts new workers." if is_replaceable else USE_MAKE
            raise RuntimeError(
                f"A worker process of {self.name} died{death}, so all were stopped. It may have "
                "crashed or run out of memory. backend='sync' shows an error where it arises. "
                + advice
            ) from error
        if not is_replaceable:
            error.add_note(f"The workers of {self.name} were stopped. {USE_MAKE}")


@contextmanager
def closing(env: VectorEnv) -> Iterator[VectorEnv]:
    """As contextlib's, also where a signal has ended the env's workers first."""
    try:
        yield env
    finally:
        try:
            env.close()
        except (EOFError, ConnectionError):
            if not isinstance(env, Workers):
                raise
            stop(env.env)


def _describe_death(pool: AsyncVectorEnv, error: BaseException) -> str | None:
    """Which worker has died, for a message, or None if the error has another cause."""
    if not isinstance(error, EOFError | ConnectionError):
        return None
    deadline = time.monotonic() + EXIT_WAIT
    while time.monotonic() < deadline:
        for copy, process in enumerate(pool.processes):
            if process.exitcode:
                return f" (copy {copy}, exit code {process.exitcode})"
        time.sleep(POLL_INTERVAL)
    # The env may have raised such an error itself. That of a closed pipe has no message.
    return None if error.args else ""


@contextmanager
def _interrupt_held_back() -> Iterator[None]:
    """A first Ctrl-C waits until the block has ended, so the workers live on. A second does not."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[FrameType | None] = []

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(frame)
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(signal.SIGINT, held[0])
