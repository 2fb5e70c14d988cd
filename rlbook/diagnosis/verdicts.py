"""From what an agent has learned on the probes, to what is wrong with it."""

from collections.abc import Mapping

import numpy as np

from rlbook.diagnosis.report import Finding
from rlbook.diagnosis.tracks import BEST, CHOICES, TRACKS

TOLERANCE = 0.25
SLOW = "A very low learning rate looks the same: to rule that out, give rl.probe more steps."


def of_values(found: Mapping[str, float], gamma: float | None, bootstraps: bool) -> list[Finding]:
    """Judge each probe's contrast. A probe is skipped if it rests on one that failed."""
    later = list(TRACKS)[1:]
    if fault := _reward(found["reward"]):
        return [
            Finding("problem", "reward", fault),
            *_skipped(later, "These need a critic that fits rewards."),
        ]
    findings = [Finding("passed", "reward")]
    if gamma is not None and gamma < 0.4:
        return [
            *findings,
            *_skipped(later, f"With gamma = {gamma:g}, too little value flows back to measure."),
        ]
    delay = found["delay"]
    if fault := _delay(delay, gamma):
        return [
            *findings,
            Finding("problem", "delay", fault),
            *_skipped(later[1:], "These need value to flow back."),
        ]
    findings.append(Finding("passed", "delay"))
    if gamma is None or gamma > 0.8:
        why = (
            "it has no attribute gamma"
            if gamma is None
            else f"{gamma:g} is too near 1 to tell from no discount"
        )
        findings.append(Finding("skipped", "discount", f"Probe it with gamma=0.5 too: {why}."))
    else:
        findings.append(_judged("discount", _discount(delay / found["reward"], gamma)))
    findings.append(_judged("termination", _termination(found["termination"], delay)))
    if bootstraps:
        findings.append(_judged("time limit", _time_limit(found["time limit"], delay)))
    else:
        findings.append(
            Finding(
                "skipped",
                "time limit",
                "An agent that learns from whole episodes need not bootstrap.",
            )
        )
    return findings + [_judged(name, _trace(name, found[name], delay)) for name in later[3:]]


def _reward(value: float) -> str:
    if abs(value - 1) <= TOLERANCE:
        return ""
    seen = f"Two states that pay 1 and −1 and then end should have the values ±1, and have {_both(value)}."
    if abs(value) < TOLERANCE:
        return (
            f"{seen} The critic cannot tell states apart. Look for a value [N, 1] that is broadcast against targets "
            f"[N], for targets in another order than their observations, or a critic that no optimiser steps. {SLOW}"
        )
    if value < 0:
        return f"{seen} The sign is wrong: look at the reward in the target, and at the sign of the value loss."
    return (
        f"{seen} The target is on the wrong scale. It should be the advantage plus the value, formed before advantages "
        "are standardised. If your agent scales its rewards, `value` must undo that."
    )


def _delay(value: float, gamma: float | None) -> str:
    if (
        (0.3 < value < 1 + TOLERANCE)
        if gamma is None
        else (gamma - TOLERANCE <= value <= 1 + TOLERANCE)
    ):
        return ""
    seen = f"A state one step before a reward of ±1 should have the value ±{gamma or 'γ'}, and has {_both(value)}."
    if value > 1:
        return f"{seen} The later reward counts twice, or is divided by γ where it should be multiplied."
    return (
        f"{seen} Value does not flow back. Look for a target network that is never updated, an end mask that is "
        "inverted or one step early, a target made from obs in place of next_obs, or a sum that runs across copies."
    )


def _discount(ratio: float, gamma: float) -> str:
    if abs(ratio - gamma) <= 0.1:
        return ""
    cause = "γ is left out" if ratio > gamma else "γ is applied twice, or λ takes its place"
    return f"A reward one step away should count {gamma:g} times, and counts {ratio:.2f} times. Perhaps {cause}."


def _termination(value: float, delay: float) -> str:
    if abs(value) <= TOLERANCE * delay:
        return ""
    source = (
        "the value of its final observation"
        if value > 0
        else "the next episode's rewards or first value"
    )
    return (
        f"A step that pays 0 and terminates should have the value 0, and has ±{abs(value):.2f}. It goes on past a "
        f"termination, and counts {source}. Multiply by batch.discount(gamma), which is 0 there."
    )


def _time_limit(value: float, delay: float) -> str:
    if abs(value - delay) <= TOLERANCE * delay:
        return ""
    seen = f"A step that is cut off just before a reward should keep the value ±{delay:.2f}, and has {_both(value)}."
    if value < -TOLERANCE * delay:
        return f"{seen} The agent bootstraps from the next episode's first observation. Use batch.next_obs."
    return f"{seen} The agent treats a time limit as a termination. Only `terminated` should stop the bootstrap."


def _trace(name: str, value: float, delay: float) -> str:
    if abs(value) <= TOLERANCE * delay:
        return ""
    return (
        f"Luck in the next episode moves the value before {name.removeprefix('trace at ')} by {_both(value)}. "
        "The sum over rows runs on into the next episode. Stop it wherever batch.last is true."
    )


def of_choices(found: Mapping[str, np.ndarray]) -> list[Finding]:
    """Judge how far each greedy action goes the right way. That is BEST for the best, and for the right one of two.

    Going too far is no fault: while a Gaussian policy is wide, the env's clipping moves its best mean outward.
    """
    right, count = (
        {name: int((found[name] >= BEST / 2).sum()) for name in CHOICES},
        len(found["choice"]),
    )
    if right["choice"] == count:
        fault = (
            "It finds the best action when that is paid at once, but not when it is paid a step later. The policy "
            "learns from the reward alone, where it should learn from a return, an advantage or Q."
        )
        return [
            Finding("passed", "choice"),
            _judged("delayed choice", fault * (right["delayed choice"] < count)),
        ]
    if (found["choice"] <= -BEST / 2).all():
        fault = "It learns the worst action in every state. The policy loss has the wrong sign, or a min stands for a max."
    else:
        fault = (
            f"It takes the better action in just {right['choice']} of {count} states, where it pays at once. Look "
            "for advantages in another order or shape than their actions, a loss that is detached from the policy, or "
            f"an entropy bonus that drowns the reward. {SLOW}"
        )
    why = "This needs a policy that follows an immediate reward."
    return [Finding("problem", "choice", fault), *_skipped(["delayed choice"], why)]


def of_backup(before: float, after: float, gamma: float | None) -> Finding:
    """Judge the value of a state against that of the choice that follows it. An entropy bonus can only raise it."""
    fault = (
        f"A choice has the value {after:.2f}, but the state just before it only {before:.2f}. The target does not rest "
        "on the action that the agent would choose there. Look for a min or a mean in place of a max."
    )
    return _judged("value of a choice", fault * bool(before < (gamma or 0.5) * (after - 0.5)))


def _judged(name: str, fault: str) -> Finding:
    return Finding("problem" if fault else "passed", name, fault)


def _skipped(names: list[str], why: str) -> list[Finding]:
    return [Finding("skipped", name, why) for name in names]


def _both(contrast: float) -> str:
    return f"{'±' if contrast > -0.005 else '∓'}{abs(contrast):.2f}"
