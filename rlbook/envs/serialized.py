"""Spaces as JSON data, for checkpoints."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlbook.envs.actions import bounds
from rlbook.envs.structured import ByActor, Cell, Conditional


def space_to_json(space: Any) -> dict[str, Any]:
    """Bounds are text, since JSON has no infinity, and stand once if they are all equal. A Dict keeps its order."""
    match space:
        case Dict():
            used = {"used": space.used} if isinstance(space, Conditional) else {}
            more = {"agents": space.agents} if isinstance(space, ByActor) else used
            return {
                "type": "Dict",
                "parts": [[key, space_to_json(x)] for key, x in space.spaces.items()],
                **more,
            }
        case Tuple():
            return {"type": "Tuple", "parts": [space_to_json(x) for x in space.spaces]}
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
            kind, arrays = (
                "MultiDiscrete",
                {"nvec": space.nvec.ravel(), "start": space.start.ravel()},
            )
        case _:
            kind, arrays = "Box", dict(zip(("low", "high"), bounds(space), strict=True))
    texts = {
        name: [str(x) for x in (b[:1] if (b == b[0]).all() else b).tolist()]
        for name, b in arrays.items()
    }
    return {"type": kind, "shape": list(space.shape), "dtype": str(space.dtype), **texts}


def space_from_json(data: dict[str, Any]) -> gym.Space:
    """The inverse of `space_to_json`."""
    match data["type"]:
        case "Dict":
            parts = {key: space_from_json(part) for key, part in data["parts"]}
            if "agents" in data:
                return ByActor(parts, data["agents"])
            space = Conditional(parts, data["used"]) if "used" in data else Dict(parts)
            space.spaces = parts  # gymnasium has sorted them
            return space
        case "Tuple":
            return Tuple(map(space_from_json, data["parts"]))
        case "Cell":
            return Cell(*data["grid"])
        case "Discrete":
            return Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiBinary":
            return MultiBinary(data["n"])
        case "MultiDiscrete":
            nvec, start = (
                np.resize([int(x) for x in data[name]], data["shape"]) for name in ("nvec", "start")
            )
            return MultiDiscrete(nvec, data["dtype"], start=start)
    return _box(data)


def _box(data: dict[str, Any]) -> Box:
    dtype = np.dtype(data["dtype"])
    parse = {"f": float, "b": "True".__eq__}.get(dtype.kind, int)
    limits = {"-inf": np.iinfo(dtype).min, "inf": np.iinfo(dtype).max} if dtype.kind == "i" else {}
    low, high = (
        np.array([parse(limits.get(x, x)) for x in data[name]], dtype) for name in ("low", "high")
    )
    space = Box(
        np.resize(low, data["shape"]),
        np.resize(high, data["shape"]),
        tuple(data["shape"]),
        dtype.type,
    )
    if limits:
        finite = (
            np.resize([x not in limits for x in data[name]], data["shape"])
            for name in ("low", "high")
        )
        space.bounded_below, space.bounded_above = finite
    return space
