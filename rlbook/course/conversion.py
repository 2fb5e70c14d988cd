"""Taking an answer that is right, but whose result is in NumPy or in float64.

The code around an exercise works in float32 tensors. So such an answer goes on inside a wrapper.
"""

import functools

import numpy as np
import torch
from torch import Tensor

from rlbook.course.exercise import Answer


def converted(answer: Answer) -> Answer:
    """The same function, with tensors for results. Its floats are as wide as its arguments'."""

    @functools.wraps(answer)
    def wrapper(*arguments: object, **keywords: object) -> object:
        result = answer(*arguments, **keywords)
        tensors = [x for x in [*arguments, *keywords.values()] if isinstance(x, Tensor)]
        if not tensors:
            return result  # the exercise is in plain Python or NumPy
        floats = [x.dtype for x in tensors if x.is_floating_point()]
        return _as_tensors(result, floats[0] if floats else torch.float32)

    return wrapper


def adopt(answer: Answer) -> None:
    """Have the notebook's name for this answer stand for its converted form."""
    names = getattr(answer, "__globals__", {})
    if names.get(getattr(answer, "__name__", None)) is answer:
        names[answer.__name__] = converted(answer)


def _as_tensors(result: object, dtype: torch.dtype) -> object:
    if type(result) is tuple:
        return tuple(_as_tensors(part, dtype) for part in result)
    if type(result) is list:
        return [_as_tensors(part, dtype) for part in result]
    if isinstance(result, np.ndarray | np.generic | float):
        result = torch.from_numpy(np.array(result))  # a copy, since torch takes no reversed view
    if isinstance(result, Tensor) and result.is_floating_point():
        return result.to(dtype)
    return result
