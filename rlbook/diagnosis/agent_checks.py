"""Training an agent on tasks with known answers."""

from collections import deque
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch

from rlbook._utils.checks import name_of, whole_number
from rlbook._utils.origin import users_frames
from rlbook.agents import BC, MPC, RandomAgent
from rlbook.agents.base.agent import Agent
from rlbook.diagnosis import verdicts
from rlbook.diagnosis.report import Finding, Report
from rlbook.diagnosis.tracks import BEST, CHOICES, PAIRS, TRACKS, ChoiceTracks, Tracks, ValueTracks
from rlbook.envs import make
from rlbook.training.loop import train

COPIES = 8
LOOKS = 3  # a verdict rests on the mean of this many looks at the agent
FEWEST_STEPS, MOST_STEPS, UPDATES = (
    6_000,
    80_000,
    600,
)  # by default, it gives up after that many updates
KINDS = {"discrete": False, "continuous": True}

Build = Callable[[Any], Agent]
Judge = Callable[[dict[str, Any]], list[Finding]]


def probe(build: Build, *, actions: str | None = None, steps: int | None = None) -> Report:
    """Train new agents on tiny tasks with known answers, and say in plain words what they get wrong.

    `build` is a function from an env to an agent, such as `lambda env: MyAgent(env, seed=0)`. The critic's probes read
    `agent.value(obs)`. `actions` is "discrete" or "continuous"; by default, each kind that the agent takes is tried.
    A run stops once the answers are right, and otherwise after `steps`. The default allows about 600 updates.
    """
    if isinstance(build, Agent) or not callable(build):
        raise ValueError(
            "probe builds its own agents. Give it a function, as in rl.probe(lambda env: rl.PPO(env))."
        )
    if actions not in (None, *KINDS):
        raise ValueError(f"actions must be 'discrete' or 'continuous', not {actions!r}.")
    steps = steps and whole_number("steps", steps)
    results, errors, subject = {}, {}, name_of(build)
    for kind in [actions] if actions else KINDS:
        try:
            agent, env = _built(build, ChoiceTracks, KINDS[kind])
            subject = type(agent).__name__
            if type(agent) in (BC, RandomAgent):
                return Report(
                    subject, [Finding("skipped", "all probes", "It does not learn from rewards.")]
                )
            explores = _explores(agent, env)
            _advance(agent, env, 1)
        except _NoAgent:
            raise
        except Exception as error:  # most agents are written for one kind of action
            errors[kind] = error
            continue
        results[kind] = [explores, *_caught(_choices, agent, env, KINDS[kind], steps)]
        if len(results) == 1:  # a critic is the same for both
            results[kind] = _caught(_values, build, KINDS[kind], steps) + results[kind]

    report = Report(subject)
    for kind, findings in results.items():
        for status, name, message in findings:
            report.add(
                status,
                f"{name} ({kind})"
                if len(results) > 1 and name not in (*TRACKS, "discount")
                else name,
                message,
            )
    for kind, failure in errors.items():
        mend = (
            "" if results else " The probes' spaces are their own, so take sizes from self.spaces."
        )
        report.add("skipped" if results else "problem", f"{kind} actions", _told(failure) + mend)
    return report


class _NoAgent(ValueError):
    pass


def _built(build: Build, tracks: type[Tracks], continuous: bool) -> tuple[Agent, Any]:
    env = make(tracks, COPIES, continuous=continuous)
    if not isinstance(agent := build(env), Agent):
        raise _NoAgent(f"{name_of(build)} must return an rl.Agent, but gave {agent!r}.")
    if agent.steps:
        raise _NoAgent(
            f"{name_of(build)} returned an agent that has trained. Build a new one for the env it is given."
        )
    return agent, env


def _explores(agent: Agent, env: Any) -> Finding:
    if _varies(agent, env, explore=True):
        return Finding("passed", "exploring")
    fault = (
        "A new agent takes the same action on 256 copies of one observation, with explore=True. Sample from the policy "
        "or add noise, with a draw of its own for each copy."
    )
    return Finding("problem", "exploring", fault)


def _values(build: Build, continuous: bool, steps: int | None) -> list[Finding]:
    agent, env = _built(build, ValueTracks, continuous)
    if not callable(getattr(agent, "value", None)):
        why = "The agent has no method value(obs), which should give the critic's estimate in the env's reward units."
        return [Finding("skipped", name, why) for name in TRACKS]

    def look() -> dict[str, Any]:
        good, bad = (
            _read(agent, [env.envs[0].observe(name, side) for name in TRACKS]) for side in (1, -1)
        )
        return dict(zip(TRACKS, (good - bad) / 2, strict=True))

    judge = partial(verdicts.of_values, gamma=_gamma(agent), bootstraps=not agent.whole_episodes)
    return _settled(agent, env, steps, look, judge)


def _choices(agent: Agent, env: Any, continuous: bool, steps: int | None) -> list[Finding]:
    states, observe = (
        [(side, pair) for side in (1, -1) for pair in range(PAIRS)],
        env.envs[0].observe,
    )

    def taken(obs: np.ndarray) -> float:
        agent.reset()
        action = np.ravel(agent.predict(obs))[0]
        return float(action if continuous else action - BEST)

    def look() -> dict[str, Any]:
        found = {
            name: np.array([side * taken(observe(name, side, pair)) for side, pair in states])
            for name in CHOICES
        }
        if callable(getattr(agent, "value", None)):
            values = _read(
                agent, [observe("approach", 1), *(observe("choice", *state) for state in states)]
            )
            found["values"] = np.array([values[0], values[1:].mean()])
        return found

    def judge(found: dict[str, Any]) -> list[Finding]:
        findings = verdicts.of_choices(found)
        if "values" not in found or findings[0].status != "passed":
            return findings
        return [
            *findings,
            verdicts.of_backup(found["values"][0], found["values"][1], _gamma(agent)),
        ]

    findings = _settled(agent, env, steps, look, judge)
    if isinstance(agent, MPC) or not _varies(
        agent, env, explore=False
    ):  # a planner draws its candidates at random
        return findings
    fault = "With explore=False, it still takes different actions on one observation. Take the best one there."
    if all(x.status == "passed" for x in findings):
        return [*findings, Finding("note", "greedy action", fault)]
    return [
        Finding("problem", "greedy action", fault),
        Finding("skipped", "choice", "This reads greedy actions."),
    ]


def _varies(agent: Agent, env: Any, explore: bool) -> bool:
    obs = torch.from_numpy(env.envs[0].observe("choice", 1)).repeat(256, 1)
    with agent.frozen(), torch.no_grad():
        action = torch.as_tensor(agent.act(obs, None, explore=explore)[0]).float()
    return not torch.allclose(action, action[:1], atol=1e-4)


def _read(agent: Any, obs: list[np.ndarray]) -> np.ndarray:
    with agent.frozen(0), torch.no_grad():
        values = torch.as_tensor(agent.value(torch.from_numpy(np.array(obs))))
    if values.numel() != len(obs):
        raise ValueError(
            f"value must give one number for each observation, not the shape {list(values.shape)}."
        )
    return values.flatten().numpy(force=True)


def _gamma(agent: Agent) -> float | None:
    gamma = getattr(agent.options, "gamma", getattr(agent, "gamma", None))
    return float(gamma) if isinstance(gamma, Real) else None


def _settled(
    agent: Agent, env: Any, steps: int | None, look: Callable[[], dict], judge: Judge
) -> list[Finding]:
    """Train until `judge` finds no problem in each of the last looks or in their mean, or until the budget is spent."""
    size = agent.options.horizon * COPIES
    budget = steps or agent.warmup_left() + min(max(UPDATES * size, FEWEST_STEPS), MOST_STEPS)
    before = {
        name: weight.detach().clone()
        for name, weight in agent.named_parameters()
        if weight.requires_grad
    }
    looks: deque[dict[str, Any]] = deque(maxlen=3 * LOOKS)

    def judged(count: int) -> list[Finding]:
        return judge(
            {name: np.mean([x[name] for x in list(looks)[-count:]], 0) for name in looks[0]}
        )

    while agent.steps < budget or not looks:
        _advance(agent, env, min(max(10 * size, 128), 1024))
        looks.append(look())
        if len(looks) >= LOOKS and not any(
            x.status == "problem" for x in judged(LOOKS) + judged(1)
        ):
            return judged(LOOKS)
    still = [
        name
        for name, weight in agent.named_parameters()
        if name in before and torch.equal(weight, before[name])
    ]
    parts = ", ".join(dict.fromkeys(name.rsplit(".", 1)[0].split(".layers")[0] for name in still))
    remark = f" No weight of {parts} has changed at all." if still else ""
    return [
        x._replace(message=x.message + remark) if x.status == "problem" else x
        for x in judged(len(looks))
    ]


def _advance(agent: Agent, env: Any, steps: int) -> None:
    train(agent, env, agent.warmup_left() + steps, progress=False)


def _caught(check: Callable[..., list[Finding]], *arguments: Any) -> list[Finding]:
    try:
        return check(*arguments)
    except _NoAgent:
        raise
    except Exception as error:
        return [
            Finding("problem", "critic's run" if check is _values else "policy's run", _told(error))
        ]


def _told(error: Exception) -> str:
    own = users_frames(error)
    where = f" in {own[-1].name}" if own and own[-1].name != "<lambda>" else ""
    return f"It raised {type(error).__name__}{where}: {str(error).rstrip('.')}."
