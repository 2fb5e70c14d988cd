"""How a result differs from the right one, in a learner's words."""

from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

NUMERIC = (Tensor, np.ndarray, np.generic, Number)


def difference(got: Any, wanted: Any, tolerance: float, what: str = "the result") -> str | None:
    """A sentence on the first thing that differs, or None if nothing does."""
    if got is None and wanted is not None:
        return f"{_capital(what)} is None. Is a `return` missing?"
    if isinstance(wanted, dict):
        if not isinstance(got, dict) or got.keys() != wanted.keys():
            return f"{_capital(what)} should be a dict with the keys {list(wanted)}."
        parts = [(got[key], wanted[key], str(key)) for key in wanted]
    elif isinstance(wanted, tuple | list):
        if not isinstance(got, tuple | list) or len(got) != len(wanted):
            had = len(got) if isinstance(got, tuple | list) else f"a single {type(got).__name__}"
            return f"{_capital(what)} should be a {type(wanted).__name__} of {len(wanted)} items, not {had}."
        parts = [
            (a, b, f"item {index} of {what}")
            for index, (a, b) in enumerate(zip(got, wanted, strict=True))
        ]
    elif isinstance(wanted, NUMERIC):
        return _numeric_difference(got, wanted, tolerance, _capital(what))
    else:
        same = type(got) is type(wanted) and got == wanted
        return None if same else f"{_capital(what)} should be {wanted!r}, not {got!r}."
    return next(filter(None, (difference(a, b, tolerance, name) for a, b, name in parts)), None)


def _numeric_difference(got: Any, wanted: Any, tolerance: float, what: str) -> str | None:
    if isinstance(wanted, Tensor) and not isinstance(got, Tensor):
        if type(got).__module__ == "torch.return_types":
            return f"{what} is the pair that torch's {type(got).__name__} gives. Take one part, such as .values."
        advice = " torch.stack joins a list of tensors." if isinstance(got, list | tuple) else ""
        return f"{what} should be a torch tensor, not {type(got).__name__}.{advice}"
    if not isinstance(got, NUMERIC) or (
        isinstance(wanted, np.ndarray) and wanted.ndim and isinstance(got, Tensor)
    ):
        kind = "a NumPy array" if isinstance(wanted, np.ndarray) else "a number"
        return f"{what} should be {kind}, not {type(got).__name__}."
    a, b = _array(got), _array(wanted)
    if a.shape != b.shape:
        return f"{what} has shape {list(a.shape)}, but should have {list(b.shape)}.{_shape_advice(a, b)}"
    kinds = {"b": "bools", "i": "integers", "u": "integers", "f": "floats"}
    if a.dtype.kind not in kinds or (
        isinstance(wanted, Tensor) and kinds[a.dtype.kind] != kinds[b.dtype.kind]
    ):
        return f"{what} holds {kinds.get(a.dtype.kind, a.dtype)}, but should hold {kinds[b.dtype.kind]}."
    show = (lambda x: str(bool(x))) if a.dtype.kind == b.dtype.kind == "b" else "{:.5g}".format
    a, b = a.astype(float) + 0.0, b.astype(float) + 0.0  # no "-0"
    wrong = ~np.isclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)
    if not wrong.any():
        if isinstance(wanted, Tensor) and isinstance(got, Tensor) and got.dtype != wanted.dtype:
            return (
                f"{what} has the right values, but as {got.dtype} where the code around it needs {wanted.dtype}. "
                "Make new tensors with torch.zeros_like, or pass dtype=."
            )
        return None
    index = tuple(np.argwhere(wrong)[0].tolist())
    place = f" at {list(index)}" if index else ""
    count = f" ({wrong.sum()} of {wrong.size} entries differ)" if wrong.sum() > 1 else ""
    return f"{what} is {show(a[index])}{place}, but should be {show(b[index])}{count}.{_value_advice(a, b)}"


def _shape_advice(a: np.ndarray, b: np.ndarray) -> str:
    if a.ndim < b.ndim and (a.size < b.size or not a.ndim):
        return " Has a mean, a sum or an index removed a dimension that should stay?"
    if a.squeeze().shape == b.squeeze().shape:
        return " They differ by a dimension of size 1. Is a squeeze, an unsqueeze or a sum missing?"
    if a.shape == b.shape[::-1]:
        return " It is transposed."
    if a.ndim > b.ndim:
        return " Is there a dimension still to sum over, or has an [N, 1] been broadcast against an [N]?"
    return ""


def _value_advice(a: np.ndarray, b: np.ndarray) -> str:
    if not np.isfinite(a).all():
        return " Look for a division by zero, the log of zero, or an exp that overflows."
    if (
        not np.isfinite(b).all() or len(np.unique(b[b != 0])) < 2
    ):  # no pattern could be told from chance
        return ""
    factor = (a * b).sum() / (b * b).sum()
    if np.allclose(a, factor * b, rtol=1e-3, atol=1e-6):
        return (
            " Every sign is flipped."
            if np.isclose(factor, -1)
            else f" All of it is {factor:.4g} times the answer."
        )
    if np.allclose(a - b, (a - b).mean(), rtol=1e-3):
        return f" Every entry is off by {(a - b).mean():+.4g}."
    return " The rows are in reverse order." if np.allclose(a[::-1], b, atol=1e-4) else ""


def _array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def _capital(what: str) -> str:
    return (
        what[0].upper() + what[1:] if " " in what else what
    )  # a lone word is a name from the code


def size(value: Any) -> int:
    """How many numbers there are to read."""
    if isinstance(value, dict | tuple | list):
        return sum(map(size, value.values() if isinstance(value, dict) else value))
    return _array(value).size if isinstance(value, NUMERIC) else 1


def text(value: Any, between: str = ", ") -> str:
    """A value to read, shortened if it is large. `between` separates the entries of a dict."""
    if isinstance(value, dict):
        return "{" + between.join(f"{key}: {text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple | list):
        inside = ", ".join([*map(text, value[:12]), *["..."] * (len(value) > 12)])
        return f"({inside})" if isinstance(value, tuple) else f"[{inside}]"
    if isinstance(value, torch.Generator | np.random.Generator):
        return "a seeded generator"
    if not isinstance(value, NUMERIC):
        return getattr(value, "__name__", None) or repr(value)
    array = _array(value)
    formats: Any = {"float_kind": "{:.5g}".format, "bool": str, "int_kind": str}
    plain = array + 0.0 if array.dtype.kind == "f" else array  # no "-0"
    shown = " ".join(
        np.array2string(plain, separator=", ", threshold=40, edgeitems=2, formatter=formats).split()
    )
    return f"{shown}  shape {list(array.shape)}" if array.size > 40 else shown
