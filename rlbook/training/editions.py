"""Gives the agent that a checkpoint is loaded into the defaults that the saved one had."""

from collections.abc import Iterator
from contextlib import contextmanager

from rlbook.agents.base import defaults
from rlbook.agents.base.agent import Agent


@contextmanager
def rebuilt_under(agent: Agent, edition: int, source: str) -> Iterator[None]:
    """Build the agent again, in place, if that edition's defaults differ. An error undoes that."""
    before = dict(vars(agent))
    try:
        if edition != agent._edition:
            with defaults.of_edition(edition):
                _rebuild(agent, edition, source)
        yield
    except BaseException:
        vars(agent).clear()
        vars(agent).update(before)
        raise


def _rebuild(agent: Agent, edition: int, source: str) -> None:
    differing = agent._by_edition[edition]
    if not differing:
        agent._edition = edition
        return

    call = agent._call
    if call is None or not call.can_repeat(agent):
        keywords = ", ".join(f"{name}={value!r}" for name, value in differing.items())
        raise ValueError(
            f"{source} was saved under other defaults than this agent has. The agent cannot be "
            "built again for those, since it is a copy or its parts have been changed. "
            f"Build it with {keywords}."
        )
    call.repeat(agent)
