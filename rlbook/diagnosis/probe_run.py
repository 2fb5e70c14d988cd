"""A new agent on an env of probes, trained until its answers are right or its steps are spent."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rlbook._utils.checks import name_of
from rlbook.agents.base.agent import Agent
from rlbook.diagnosis.report import Finding
from rlbook.diagnosis.tracks import Tracks
from rlbook.envs import Env, make
from rlbook.training.loop import train

COPIES = 8

# By default, a run gives up after this many updates, or at the nearer of these bounds.
UPDATES = 600
FEWEST_STEPS = 6_000
MOST_STEPS = 80_000

# The agent is measured after this many updates each time, or at the nearer of these bounds.
UPDATES_APART = 10
FEWEST_STEPS_APART = 128
MOST_STEPS_APART = 1024

MEASUREMENTS_TO_PASS = 3  # a run stops early if the mean of this many is right
MEASUREMENTS_TO_FAIL = 9  # otherwise, the verdict is on the mean of this many

Build = Callable[[Env], Agent]
Measured = TypeVar("Measured", float, np.ndarray)


class BuildError(ValueError):
    """`build` gave no new agent. That is a mistake in the call, so it is raised, not reported."""


class ProbeRun:
    """The agent that `build` gives for copies of `tracks`. It trains for at most about `steps`."""

    def __init__(
        self, build: Build, tracks: type[Tracks], continuous: bool, steps: int | None
    ) -> None:
        self.env = make(tracks, COPIES, continuous=continuous)
        self.agent = build(self.env)
        self.steps = steps
        if not isinstance(self.agent, Agent):
            raise BuildError(f"{name_of(build)} must return an rl.Agent, but gave {self.agent!r}.")
        if self.agent.steps:
            raise BuildError(
                f"{name_of(build)} returned an agent that has trained. "
                "Build a new one for the env it is given."
            )

    def advance(self, steps: int) -> None:
        """Train for this many steps beyond the warm-up."""
        train(self.agent, self.env, self.agent.warmup_left() + steps, progress=False)

    def until_right(
        self,
        measure: Callable[[], Mapping[str, Measured]],
        judge: Callable[[Mapping[str, Measured]], list[Finding]],
    ) -> list[Finding]:
        """Train until `judge` finds no problem in what `measure` gives, or the steps are spent."""
        agent = self.agent
        update_size = agent.options.horizon * COPIES
        learning_steps = _clamp(UPDATES * update_size, FEWEST_STEPS, MOST_STEPS)
        budget = self.steps or agent.warmup_left() + learning_steps
        steps_apart = _clamp(UPDATES_APART * update_size, FEWEST_STEPS_APART, MOST_STEPS_APART)
        weights_before = _trainable_weights(agent)

        measurements: deque[Mapping[str, Measured]] = deque(maxlen=MEASUREMENTS_TO_FAIL)
        while agent.steps < budget or not measurements:
            self.advance(steps_apart)
            measurements.append(measure())
            if len(measurements) < MEASUREMENTS_TO_PASS:
                continue
            # The latest must be right too: a value that drifts can pass through the right mean.
            findings = judge(_mean(list(measurements)[-MEASUREMENTS_TO_PASS:]))
            if not _has_problem(findings) and not _has_problem(judge(measurements[-1])):
                return findings

        findings = judge(_mean(measurements))
        unchanged = _unchanged_parts(agent, weights_before)
        if unchanged:
            remark = f"No weight of {', '.join(unchanged)} has changed at all."
            return [_with_remark(finding, remark) for finding in findings]
        return findings


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def _mean(measurements: Sequence[Mapping[str, Measured]]) -> dict[str, Measured]:
    names = measurements[0]
    return {name: np.mean([x[name] for x in measurements], axis=0) for name in names}


def _has_problem(findings: list[Finding]) -> bool:
    return any(finding.status == "problem" for finding in findings)


def _with_remark(finding: Finding, remark: str) -> Finding:
    """Only a problem gets the remark."""
    if finding.status != "problem":
        return finding
    return Finding("problem", finding.name, f"{finding.message} {remark}")


def _trainable_weights(agent: Agent) -> dict[str, Tensor]:
    weights = agent.named_parameters()
    return {name: weight.detach().clone() for name, weight in weights if weight.requires_grad}


def _unchanged_parts(agent: Agent, before: Mapping[str, Tensor]) -> list[str]:
    """The networks that have a weight as it was: "actor" for "actor.layers.0.bias"."""
    parts = []
    for name, weight in agent.named_parameters():
        if name in before and torch.equal(weight, before[name]):
            layer = name.rsplit(".", 1)[0]
            parts.append(layer.split(".layers")[0])
    return list(dict.fromkeys(parts))
