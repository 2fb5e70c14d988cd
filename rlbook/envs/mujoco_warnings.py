"""MuJoCo's warnings, while one of gymnasium's own models is loaded."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from gymnasium.envs.registration import EnvSpec

# gymnasium's HalfCheetah uses this attribute, and no user can do anything about that.
DEPRECATED = "'settotalmass' is deprecated"


@contextmanager
def as_pythons(spec: EnvSpec | None) -> Iterator[None]:
    """MuJoCo would print each one for each copy, and leave a log file in the learner's folder."""
    is_mujoco = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.mujoco")
    if not is_mujoco or not find_spec("mujoco"):
        yield
        return

    mujoco = import_module("mujoco")
    messages: list[str] = []
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(messages.append)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)
    for message in messages:
        if DEPRECATED not in message:
            warnings.warn(f"MuJoCo: {message}", stacklevel=1)
