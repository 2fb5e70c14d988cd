"""From an agent's `rewards` option to streams of its own."""

import copy
from collections.abc import Mapping
from typing import Any

from rlbook._utils.checks import suggest
from rlbook.envs import Spaces
from rlbook.rewards.curiosity import RND, ForwardDynamics
from rlbook.rewards.discriminator import Discriminator
from rlbook.rewards.stream import Component, EnvReward, OwnReward, Stream

# By name: a stream, or its settings as a checkpoint or a config file holds them, or None.
StreamChoices = Mapping[str, Stream | Mapping[str, Any] | None]

KINDS: dict[str, type[Stream]] = {
    kind.__name__: kind
    for kind in (EnvReward, Component, OwnReward, RND, ForwardDynamics, Discriminator)
}


def build_streams(given: StreamChoices | None, spaces: Spaces) -> dict[str, Stream]:
    """Copies of the streams, with their networks. "env" comes first, unless it is given as None."""
    if not isinstance(given, Mapping | None):
        raise ValueError(
            f"rewards must name its streams, as in {{'rnd': rl.rewards.RND()}}, not {given!r}."
        )
    chosen = {"env": EnvReward(), **(given or {})}
    named = {name: _copy(name, stream) for name, stream in chosen.items() if stream is not None}
    if not named:
        raise ValueError("With rewards={'env': None} there is nothing to learn from. Add a stream.")
    for stream in named.values():
        stream.build(spaces)
    return named


def _copy(name: str, stream: object) -> Stream:
    if isinstance(stream, Stream):
        return copy.deepcopy(stream)
    if not isinstance(stream, Mapping) or "kind" not in stream:
        raise ValueError(
            f"rewards[{name!r}] must be a stream, such as rl.rewards.RND(), not {stream!r}."
        )
    settings = dict(stream)
    kind = settings.pop("kind")
    if kind not in KINDS:
        raise ValueError(
            f"rewards[{name!r}] is of the kind {kind!r}, which rlbook does not have. "
            f"{suggest(kind, KINDS)} To load an agent with a stream of your own, pass all its "
            "streams again: rl.load(path, rewards={...})."
        )
    return KINDS[kind](**settings)
