"""The numbers that an env reports in an info, such as whether an episode was a success."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
from torch import Tensor

from rlbook.envs.structured import RUNNER_KEYS


def numbers_in(info: Mapping[str, object]) -> dict[str, float]:
    """Each single number or bool. One in a nested dict is named "outer/inner".

    The keys that steer the runner are left out, and so are text and arrays.
    """
    numbers = {}
    for key, value in info.items():
        if key in RUNNER_KEYS:
            continue
        if isinstance(value, np.ndarray | Tensor) and value.ndim == 0:
            value = value.item()
        if isinstance(value, Real | np.bool_):
            numbers[str(key)] = float(value)
        elif isinstance(value, Mapping):
            numbers |= {f"{key}/{name}": x for name, x in numbers_in(value).items()}
    return numbers
