"""Spaces as JSON data, for checkpoints.

Bounds are text, since JSON has no infinity, and stand once if they are all equal.
"""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlbook.envs.actions import bounds
from rlbook.envs.structured import ByActor, Cell, Conditional

Json = dict[str, Any]

INFINITIES = ("-inf", "inf")


def space_to_json(space: gym.Space) -> Json:
    """Any space that rlbook takes, as JSON data. A Dict keeps its order."""
    match space:
        case Dict():
            return _dict_to_json(space)
        case Tuple():
            return {"type": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
        case Cell():
            return {"type": "Cell", "grid": space.grid}
        case Discrete():
            return {
                "type": "Discrete",
                "n": int(space.n),
                "start": int(space.start),
                "dtype": str(space.dtype),
            }
        case MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case MultiDiscrete():
            return {
                "type": "MultiDiscrete",
                "shape": list(space.shape),
                "dtype": str(space.dtype),
                "nvec": _to_texts(space.nvec.ravel()),
                "start": _to_texts(space.start.ravel()),
            }
    return _box_to_json(cast(Box, space))


def space_from_json(data: Json) -> gym.Space:
    """The inverse of `space_to_json`."""
    match data["type"]:
        case "Dict":
            return _dict_from_json(data)
        case "Tuple":
            return Tuple(map(space_from_json, data["parts"]))
        case "Cell":
            return Cell(*data["grid"])
        case "Discrete":
            return Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiBinary":
            return MultiBinary(data["n"])
        case "MultiDiscrete":
            nvec = np.resize([int(text) for text in data["nvec"]], data["shape"])
            start = np.resize([int(text) for text in data["start"]], data["shape"])
            return MultiDiscrete(nvec, data["dtype"], start=start)
    return _box_from_json(data)


def _dict_to_json(space: Dict) -> Json:
    parts = [[key, space_to_json(part)] for key, part in space.spaces.items()]
    data: Json = {"type": "Dict", "parts": parts}
    if isinstance(space, ByActor):
        data["agents"] = space.agents
    elif isinstance(space, Conditional):
        data["used"] = space.used
    return data


def _dict_from_json(data: Json) -> Dict:
    parts = {key: space_from_json(part) for key, part in data["parts"]}
    if "agents" in data:
        return ByActor(parts, data["agents"])
    space = Conditional(parts, data["used"]) if "used" in data else Dict(parts)
    space.spaces = parts  # gymnasium has sorted them
    return space


def _box_to_json(space: Box) -> Json:
    low, high = bounds(space)
    return {
        "type": "Box",
        "shape": list(space.shape),
        "dtype": str(space.dtype),
        "low": _to_texts(low),
        "high": _to_texts(high),
    }


def _box_from_json(data: Json) -> Box:
    dtype = np.dtype(data["dtype"])
    shape = tuple(data["shape"])

    def bound(texts: list[str]) -> np.ndarray:
        return np.resize(np.array([_parse(text, dtype) for text in texts], dtype), shape)

    def is_finite(texts: list[str]) -> np.ndarray:
        return np.resize([text not in INFINITIES for text in texts], shape)

    space = Box(bound(data["low"]), bound(data["high"]), shape, dtype.type)
    if dtype.kind == "i":  # gymnasium has taken the dtype's limits for real bounds
        space.bounded_below = is_finite(data["low"])
        space.bounded_above = is_finite(data["high"])
    return space


def _to_texts(values: np.ndarray) -> list[str]:
    if (values == values[0]).all():
        values = values[:1]
    return [str(value) for value in values.tolist()]


def _parse(text: str, dtype: np.dtype) -> float:
    """One bound. Among signed integers, the dtype's limit stands for infinity."""
    if dtype.kind == "f":
        return float(text)
    if dtype.kind == "b":
        return text == "True"
    if dtype.kind == "i" and text in INFINITIES:
        limits = np.iinfo(dtype)
        return limits.max if text == "inf" else limits.min
    return int(text)
