"""A replay that was set by hand on a library agent, whose options would build another."""

import warnings
from typing import Any

from rlbook.agents.base.agent import Agent
from rlbook.agents.base.off_policy import OffPolicyAgent
from rlbook.replay import PrioritizedReplay, Replay

KINDS: dict[str, type[Replay]] = {"Replay": Replay, "PrioritizedReplay": PrioritizedReplay}
SETTINGS = ("capacity", "gamma", "n_step", "priority_exponent")


def describe(agent: Agent) -> dict[str, Any] | None:
    """The kind and settings of a library agent's replay, or None if its options give the same."""
    if not isinstance(agent, OffPolicyAgent):
        return None
    present = _settings_of(agent.replay)
    return None if present == _settings_of(agent.make_replay()) else present


def rebuild(agent: Agent, described: dict[str, Any], options: dict[str, object]) -> None:
    """Give a new agent the replay that `describe` saw. Options that `load` was given come first."""
    settings: dict[str, Any] = {
        name: options.get(name, x) for name, x in described.items() if name in SETTINGS
    }
    kind = described["kind"]
    if kind in KINDS:
        agent.replay = KINDS[kind](**settings)
        return
    warnings.warn(
        f"This agent was saved with a replay of your own, {kind}, and a checkpoint holds no code. "
        "To train on with it, build an agent, set agent.replay, and load with into=agent.",
        stacklevel=4,
    )


def _settings_of(replay: Replay) -> dict[str, Any]:
    kind = type(replay)
    if kind not in KINDS.values():
        return {"kind": f"{kind.__module__}.{kind.__name__}"}
    return {"kind": kind.__name__} | {x: vars(replay)[x] for x in SETTINGS if x in vars(replay)}
