"""The worker processes of an async vector env: a clear error when one dies, and new ones after an interrupt."""

import inspect
import queue
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.queues import Queue
from typing import Any, cast

from gymnasium.vector import AsyncVectorEnv, VectorEnv

from rlbook.envs.vectors import Workers

PATIENCE = 5.0  # seconds


@contextmanager
def supervised(env: AsyncVectorEnv, name: str) -> Iterator[None]:
    """Around a call to the workers. One that is cut short leaves their pipes out of step, so all are then stopped."""
    with _interrupt_held_back(), _stopping_on_failure(env, name):
        yield


@contextmanager
def _interrupt_held_back() -> Iterator[None]:
    """A first Ctrl-C waits for the workers' answer, so that they live on with all they hold. A second does not."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[Any] = []

    def hold(*arguments: Any) -> None:
        held.extend(arguments)
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held)


@contextmanager
def _stopping_on_failure(env: AsyncVectorEnv, name: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if env.closed:
            raise
        # A worker's own errors come through a queue, and leave its pipe as None.
        silent = (
            isinstance(error, EOFError | ConnectionError | queue.Empty)
            and None not in env.parent_pipes
        )
        dead = _dead(env) if silent else ""
        stop(env)
        if isinstance(error, KeyboardInterrupt):
            _renew(env)
        if not silent:
            raise
        raise RuntimeError(
            f"A worker process of {name} died{dead}, so all were stopped. It may have crashed or run out of memory. "
            "backend='sync' shows an error where it arises. The next rl.train starts new workers."
        ) from error


def _dead(env: AsyncVectorEnv) -> str:
    for _ in range(50):  # its pipe closes a moment before its exit code is known
        for copy, process in enumerate(env.processes):
            process.join(0.02 / env.num_envs)
            if process.exitcode is not None:
                return f" (copy {copy}, exit code {process.exitcode})"
    return ""


def stop(env: AsyncVectorEnv) -> None:
    """`env.close()` would talk to the workers first, and fail."""
    for process in env.processes:
        process.terminate()
    for process, pipe in zip(env.processes, env.parent_pipes, strict=True):
        process.join(PATIENCE / env.num_envs)
        process.kill()
        process.join()
        if pipe is not None:
            pipe.close()
    env.closed = vars(env)["_rlbook_stopped"] = True


@contextmanager
def closing(env: VectorEnv) -> Iterator[VectorEnv]:
    """As contextlib's, also where a signal has ended the workers first."""
    try:
        yield env
    finally:
        try:
            env.close()
        except (EOFError, ConnectionError):
            stop(cast(AsyncVectorEnv, env.unwrapped))


def interrupted(env: AsyncVectorEnv) -> bool:
    """Whether the workers need replacing. If Ctrl-C has reached them, each has sent a last word unasked."""
    if env.closed:
        return vars(env).get("_rlbook_stopped", False)
    return all(pipe is None or pipe.poll() for pipe in env.parent_pipes) and not any(
        x.exitcode for x in env.processes
    )


def prepare(env: AsyncVectorEnv) -> None:
    """Start new workers if the old ones were interrupted or stopped."""
    if interrupted(env):
        _renew(env)
    if vars(env).pop("_rlbook_renewed", False):
        given = "They have what set_attr gave, but" if isinstance(env, Workers) else "They"
        warnings.warn(
            f"This env's workers were stopped, and it has new ones. {given} lack any other change to the old copies.",
            stacklevel=2,
        )
    # An error that cannot be pickled never arrives, and gymnasium would wait for it for ever.
    vars(env.error_queue)["get"] = partial(Queue.get, env.error_queue, timeout=PATIENCE)


def _renew(env: AsyncVectorEnv) -> None:
    stop(env)
    arguments = {name: getattr(env, name) for name in inspect.signature(AsyncVectorEnv).parameters}
    env.closed = vars(env)["_rlbook_stopped"] = False
    AsyncVectorEnv.__init__(env, **arguments)
    vars(env)["_rlbook_renewed"] = True
    if isinstance(env, Workers):
        env.set_attrs_again()
