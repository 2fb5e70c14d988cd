"""How a result differs from the right one, in a learner's words."""

from collections.abc import Mapping, Sequence
from numbers import Number

import numpy as np
import torch
from torch import Tensor

NUMERIC = (Tensor, np.ndarray, np.generic, Number)
KINDS = {"b": "bools", "i": "integers", "u": "integers", "f": "floats"}  # by NumPy's dtype.kind

MOST_ITEMS = 12  # that are shown of a list
MOST_ENTRIES = 40  # in an array that is shown whole


def difference(
    got: object, wanted: object, tolerance: float, what: str = "the result"
) -> str | None:
    """A sentence on the first thing that differs, or None if nothing does.

    `tolerance` is both relative and absolute. `what` is the sentence's name for `got`.
    """
    if got is None and wanted is not None:
        return f"{_capital(what)} is None. Is a `return` missing?"
    if isinstance(wanted, dict):
        return _dict_difference(got, wanted, tolerance, what)
    if isinstance(wanted, tuple | list):
        return _sequence_difference(got, wanted, tolerance, what)
    if isinstance(wanted, NUMERIC):
        return _numeric_difference(got, wanted, tolerance, _capital(what))
    if type(got) is type(wanted) and got == wanted:
        return None
    return f"{_capital(what)} should be {wanted!r}, not {got!r}."


def _dict_difference(
    got: object, wanted: Mapping[object, object], tolerance: float, what: str
) -> str | None:
    if not isinstance(got, dict) or got.keys() != wanted.keys():
        return f"{_capital(what)} should be a dict with the keys {list(wanted)}."
    for key in wanted:
        if fault := difference(got[key], wanted[key], tolerance, str(key)):
            return fault
    return None


def _sequence_difference(
    got: object, wanted: Sequence[object], tolerance: float, what: str
) -> str | None:
    should_be = f"{_capital(what)} should be a {type(wanted).__name__} of {len(wanted)} items"
    if not isinstance(got, tuple | list):
        return f"{should_be}, not a single {type(got).__name__}."
    if len(got) != len(wanted):
        return f"{should_be}, not {len(got)}."
    for index, item in enumerate(wanted):
        if fault := difference(got[index], item, tolerance, f"item {index} of {what}"):
            return fault
    return None


def _numeric_difference(got: object, wanted: object, tolerance: float, what: str) -> str | None:
    """From the coarsest fault to the finest: type, shape, kind of number, values, precision."""
    if fault := _type_difference(got, wanted, what):
        return fault

    given = as_array(got)
    right = as_array(wanted)
    if given.shape != right.shape:
        shapes = f"has shape {list(given.shape)}, but should have {list(right.shape)}"
        return f"{what} {shapes}.{_shape_advice(given, right)}"

    # Only torch is strict about this. In NumPy and plain Python, 1 will do for 1.0.
    kind = KINDS.get(given.dtype.kind)
    if kind is None or (isinstance(wanted, Tensor) and kind != KINDS[right.dtype.kind]):
        return f"{what} holds {kind or given.dtype}, but should hold {KINDS[right.dtype.kind]}."

    if fault := _value_difference(given, right, tolerance, what):
        return fault

    if isinstance(wanted, Tensor) and isinstance(got, Tensor) and got.dtype != wanted.dtype:
        return (
            f"{what} has the right values, but as {got.dtype} where the code around it needs "
            f"{wanted.dtype}. Make new tensors with torch.zeros_like, or pass dtype=."
        )
    return None


def _type_difference(got: object, wanted: object, what: str) -> str | None:
    name = type(got).__name__
    if isinstance(wanted, Tensor) and not isinstance(got, Tensor):
        if type(got).__module__ == "torch.return_types":
            return f"{what} is the pair that torch's {name} gives. Take one part, such as .values."
        advice = " torch.stack joins a list of tensors." if isinstance(got, list | tuple) else ""
        return f"{what} should be a torch tensor, not {name}.{advice}"

    if isinstance(wanted, np.ndarray):
        if not isinstance(got, NUMERIC) or (isinstance(got, Tensor) and wanted.ndim > 0):
            return f"{what} should be a NumPy array, not {name}."
    elif not isinstance(got, NUMERIC):
        return f"{what} should be a number, not {name}."
    return None


def _value_difference(
    given: np.ndarray, right: np.ndarray, tolerance: float, what: str
) -> str | None:
    are_bools = given.dtype.kind == right.dtype.kind == "b"
    given = _without_negative_zero(given.astype(float))
    right = _without_negative_zero(right.astype(float))
    wrong = ~np.isclose(given, right, rtol=tolerance, atol=tolerance, equal_nan=True)
    if not wrong.any():
        return None

    first = tuple(np.argwhere(wrong)[0].tolist())

    def shown(array: np.ndarray) -> str:
        return str(bool(array[first])) if are_bools else f"{array[first]:.5g}"

    place = f" at {list(first)}" if first else ""
    count = f" ({wrong.sum()} of {wrong.size} entries differ)" if wrong.sum() > 1 else ""
    advice = _value_advice(given, right)
    return f"{what} is {shown(given)}{place}, but should be {shown(right)}{count}.{advice}"


def _shape_advice(given: np.ndarray, right: np.ndarray) -> str:
    if given.ndim < right.ndim and (given.size < right.size or given.ndim == 0):
        return " Has a mean, a sum or an index removed a dimension that should stay?"
    if given.squeeze().shape == right.squeeze().shape:
        return " They differ by a dimension of size 1. Is a squeeze, an unsqueeze or a sum missing?"
    if given.shape == right.shape[::-1]:
        return " It is transposed."
    if given.ndim > right.ndim:
        return (
            " Is there a dimension still to sum over, or has an [N, 1] been broadcast against "
            "an [N]?"
        )
    return ""


def _value_advice(given: np.ndarray, right: np.ndarray) -> str:
    if not np.isfinite(given).all():
        return " Look for a division by zero, the log of zero, or an exp that overflows."
    if not np.isfinite(right).all():
        return ""
    if len(np.unique(right[right != 0])) < 2:
        return ""  # with so few numbers, any pattern could be chance

    factor = (given * right).sum() / (right * right).sum()  # by least squares
    if np.allclose(given, factor * right, rtol=1e-3, atol=1e-6):
        if np.isclose(factor, -1):
            return " Every sign is flipped."
        return f" All of it is {factor:.4g} times the answer."

    offset = (given - right).mean()
    if np.allclose(given - right, offset, rtol=1e-3):
        return f" Every entry is off by {offset:+.4g}."
    if np.allclose(given[::-1], right, atol=1e-4):
        return " The rows are in reverse order."
    return ""


def size(value: object) -> int:
    """How many numbers there are to read in a value."""
    if isinstance(value, dict):
        return sum(map(size, value.values()))
    if isinstance(value, tuple | list):
        return sum(map(size, value))
    return as_array(value).size if isinstance(value, NUMERIC) else 1


def text(value: object, between: str = ", ") -> str:
    """A value to read, shortened if it is large. `between` separates the entries of a dict."""
    if isinstance(value, dict):
        entries = between.join(f"{key}: {text(item)}" for key, item in value.items())
        return "{" + entries + "}"
    if isinstance(value, tuple):
        return f"({_items_text(value)})"
    if isinstance(value, list):
        return f"[{_items_text(value)}]"
    if isinstance(value, torch.Generator | np.random.Generator):
        return "a seeded generator"
    if isinstance(value, NUMERIC):
        return _array_text(as_array(value))
    return getattr(value, "__name__", None) or repr(value)


def _items_text(items: Sequence[object]) -> str:
    shown = [text(item) for item in items[:MOST_ITEMS]]
    if len(items) > MOST_ITEMS:
        shown.append("...")
    return ", ".join(shown)


def _array_text(array: np.ndarray) -> str:
    if array.dtype.kind == "f":
        array = _without_negative_zero(array)
    lines = np.array2string(
        array,
        separator=", ",
        threshold=MOST_ENTRIES,
        edgeitems=2,
        formatter={"float_kind": "{:.5g}".format, "bool": str, "int_kind": str},
    )
    one_line = " ".join(lines.split())
    if array.size > MOST_ENTRIES:
        return f"{one_line}  shape {list(array.shape)}"
    return one_line


def as_array(value: object) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def _without_negative_zero(array: np.ndarray) -> np.ndarray:
    return array + 0.0  # -0.0 + 0.0 is 0.0


def _capital(what: str) -> str:
    """`what` at the start of a sentence. A lone word is a name from the code, and stays as is."""
    return what[0].upper() + what[1:] if " " in what else what
