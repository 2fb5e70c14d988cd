"""What a notebook is kept from doing while it is marked: slow work, other programs, the network and the keyboard."""

import functools
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

import rlbook as rl

TRAINING = ("train", "study", "fit", "run", "probe", "evaluate", "demonstrate")
OUTSIDE = {
    "subprocess.Popen",
    "os.system",
    "os.exec",
    "os.spawn",
    "os.posix_spawn",
    "os.startfile",
    "webbrowser.open",
}
OUTSIDE |= {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}

_refused: set[str] = set()  # of "training", "drawing" and "the outside"


class LeftOut(BaseException):
    """It ends a statement. Being no Exception, it passes a notebook's own `except Exception`."""


class WantsInput(BaseException):
    pass


class NoInput(io.StringIO):
    def read(self, *size: Any) -> Any:
        raise WantsInput

    readline = readlines = read


def install() -> None:
    """Once in a worker's life."""
    sys.addaudithook(_audit)
    for name in TRAINING:
        replace(
            function := getattr(rl, name),
            _stopping(function, "training", f"rl.{name}, and marking does no training run"),
        )
    # Compiling needs another program, and changes no result.
    vars(torch)["compile"] = vars(torch.jit)["script"] = _uncompiled
    drawing = [rl.play, rl.slider, *(getattr(rl.plots, name) for name in rl.plots.__all__)]
    for function in (x for x in drawing if callable(x) and not isinstance(x, type)):
        replace(
            function,
            _stopping(function, "drawing", f"{function.__name__}, and marking draws nothing"),
        )


def replace(old: Any, new: Any) -> None:
    """Under every name that rlbook has for it."""
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] == "rlbook":
            vars(module).update({key: new for key, value in vars(module).items() if value is old})


@contextmanager
def refusing(*what: str) -> Iterator[None]:
    """Just these, for now."""
    before = set(_refused)
    _refused.clear()
    _refused.update(what)
    try:
        yield
    finally:
        _refused.clear()
        _refused.update(before)


def _stopping(function: Callable[..., Any], kind: str, why: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def stop(*arguments: Any, **keywords: Any) -> Any:
        if kind in _refused:
            raise LeftOut(f"it calls {why}")
        return function(*arguments, **keywords)

    return stop


def _uncompiled(function: Any = None, *arguments: Any, **options: Any) -> Any:
    return _uncompiled if function is None else function


def _audit(event: str, arguments: tuple) -> None:
    if event in OUTSIDE and "the outside" in _refused:
        # An OSError, which libraries expect of a program that is not there, and get by without it.
        raise PermissionError("Marking starts no other program, and uses no network.")
