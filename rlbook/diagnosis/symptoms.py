"""What the curves of a run say about it. The thresholds are rules of thumb."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from rlbook.agents.base.agent import Agent
from rlbook.diagnosis.report import PASSED, Outcome, Report
from rlbook.history import INFO, History, Series
from rlbook.rules import Fraction

FEWEST_POINTS = 10  # that a curve needs before it says anything
STRETCHES = 10  # a curve is read as the means of this many
USUAL_GAMMA = 0.99
LONGEST_EPISODE = 10_000  # if none has ended by then, the env seems to have no time limit
RARE = 0.01  # as a share of the episodes
NO_KL = 1e-6  # an update with less has not moved the policy
LARGE_KL = 0.2
LARGE_KL_SHARE = 0.05  # of the updates may have a large KL
HUGE_KL = 1.0  # no update may have more
LEAST_EXPLAINED_VARIANCE = 0.05


def diagnose(run: History | Agent, *, gamma: float | None = None) -> Report:
    """Name the symptoms in a history, or in an agent's, and say what to try for each.

    A symptom points at causes, and proves none. `gamma` bounds what Q can be: by default the
    agent's, or else 0.99.
    """
    history = run.history if isinstance(run, Agent) else run
    if not isinstance(history, Mapping):
        raise ValueError(
            f"diagnose takes a history or an agent, not {run!r}. rl.read_history(path) reads a log."
        )
    if gamma is None:
        gamma = _gamma_of(run)

    curves = Curves(history, Fraction("gamma", gamma))
    report = Report(f"A run of {curves.steps:,} steps", passed="No sign of")
    for name, symptom in SYMPTOMS.items():
        outcome = _look_for(symptom, curves)
        report.add(outcome.status, name, outcome.message)
    return report


def _gamma_of(run: History | Agent) -> float:
    if isinstance(run, Agent) and hasattr(run.options, "gamma"):
        return run.options.gamma
    return getattr(run, "gamma", USUAL_GAMMA)


class Curves:
    """A history without the points that are not finite. `raw` has those too."""

    def __init__(self, history: Mapping[str, Series], gamma: float) -> None:
        self.raw = dict(history)
        self.series = {name: _finite(series) for name, series in self.raw.items()}
        self.steps = max((int(x.steps[-1]) for x in self.raw.values() if len(x)), default=0)
        self.gamma = gamma

    def __contains__(self, name: str) -> bool:
        return name in self.series

    def __getitem__(self, name: str) -> np.ndarray:
        """A metric's values. There are none if it was not recorded."""
        return self.series[name].values if name in self else np.zeros(0)

    def stretch_means(self, name: str) -> np.ndarray:
        """The means over equal stretches of steps, from the first stretch that has a point."""
        ends = np.linspace(0, self.steps, STRETCHES + 1)[1:]
        means = self.series[name].binned(ends).values
        return means[~np.isnan(means)]

    def improves(self, since: int = 0) -> bool:
        """Whether, from that step on, the last tenth of the returns is clearly above the first."""
        if "episode_return" not in self:
            return False
        series = self.series["episode_return"]
        returns = series.values[series.steps >= since]
        if len(returns) < FEWEST_POINTS:
            return False
        count = max(len(returns) // 10, 5)
        first = returns[:count]
        last = returns[-count:]
        standard_error = np.sqrt((first.var() + last.var()) / count)
        return bool(last.mean() - first.mean() > 3 * standard_error)


def _finite(series: Series) -> Series:
    is_finite = np.isfinite(series.values)
    return Series(series.steps[is_finite], series.values[is_finite])


class Symptom(NamedTuple):
    check: Callable[[Curves], Outcome]
    metric: str | None = None  # that the check needs


def _look_for(symptom: Symptom, curves: Curves) -> Outcome:
    if symptom.metric is not None:
        if symptom.metric not in curves:
            return Outcome("skipped", f"The history has no {symptom.metric!r}.")
        if len(curves[symptom.metric]) < FEWEST_POINTS:
            return _too_short(symptom.metric)
    return symptom.check(curves)


def _too_short(metric: str) -> Outcome:
    return Outcome("skipped", f"It needs {FEWEST_POINTS} points of {metric!r}. Train for longer.")


def _not_finite(curves: Curves) -> Outcome:
    first_steps = {}
    for name, series in curves.raw.items():
        if "variance" in name:
            continue  # other libraries log an explained variance of NaN for constant targets
        if INFO in name:
            continue  # there, NaN marks an episode whose info lacked the key
        steps = series.steps[~np.isfinite(series.values)]
        if len(steps):
            first_steps[name] = int(steps[0])
    if not first_steps:
        return PASSED
    earliest = min(first_steps, key=lambda name: first_steps[name])
    return Outcome(
        "problem",
        f"{earliest} is not finite at step {first_steps[earliest]:,}. Look for a logarithm of 0, "
        "a division by a deviation of 0, or an overflow after too large a step.",
    )


def _no_reward(curves: Curves) -> Outcome:
    returns = curves["episode_return"]
    if not len(returns) and curves.steps >= LONGEST_EPISODE:
        return Outcome(
            "problem",
            f"No episode has ended in {curves.steps:,} steps. "
            "Give the env a time limit: max_episode_steps.",
        )
    if len(returns) < FEWEST_POINTS:
        return _too_short("episode_return")

    distinct, counts = np.unique(returns, return_counts=True)
    commonest = distinct[counts.argmax()]
    others = len(returns) - counts.max()
    if others > RARE * len(returns):
        return PASSED
    if others and commonest == returns.max():
        return PASSED  # it nearly always gets the best return that it has seen
    return Outcome(
        "problem",
        f"{counts.max():,} of {len(returns):,} episodes have the same return, {commonest:g}, so "
        "there is next to nothing to learn from. Check that a scripted policy can earn more. Then "
        "start nearer the goal, shape the reward, or add an exploration bonus (chapter 16).",
    )


def _entropy_collapse(curves: Curves) -> Outcome:
    if "alpha" in curves or "train/ent_coef" in curves:
        return PASSED  # SAC, here or in Stable-Baselines3, steers its entropy to a target

    entropy = curves["entropy"]
    first = entropy[0]
    last_tenth = entropy[-max(len(entropy) // 10, 3) :]
    last = np.median(last_tenth)
    floor = _entropy_floor(entropy)
    if last > floor:
        return PASSED

    when = int(curves.series["entropy"].steps[np.argmax(entropy <= floor)])
    if curves.improves(since=when):
        return PASSED
    seen = f"Entropy fell from {first:.2g} to {last:.2g}, and was all but gone by step {when:,}."
    fix = (
        "Lower lr, or raise entropy_weight, "
        "and check the sign of the bonus and the scale of the advantages."
    )
    if curves.improves():
        return Outcome(
            "note",
            f"{seen} The return has stood still since. That is fine if it is the best there is. "
            f"If not: {fix}",
        )
    return Outcome(
        "problem", f"{seen} The policy has stopped exploring, with no gain in return. {fix}"
    )


def _entropy_floor(entropy: np.ndarray) -> float:
    """The level at which the entropy counts as gone."""
    first = entropy[0]
    if entropy.min() >= 0:  # as that of discrete actions always is
        return 0.1 * max(first, 0.5)
    # A Gaussian has 1.4 nats per dimension at a deviation of 1, and loses one whenever the
    # deviation shrinks e times.
    return min(first - 3, -first)


def _kl_spikes(curves: Curves) -> Outcome:
    kl = curves["kl"]
    is_large = kl > LARGE_KL
    if kl.max() <= HUGE_KL and is_large.mean() <= LARGE_KL_SHARE:
        return PASSED
    return Outcome(
        "problem",
        f"{is_large.sum()} of {len(kl)} updates moved the policy by a KL above {LARGE_KL}, and one "
        f"by {kl.max():.2g}. About 0.01 is usual. Lower lr or epochs. Check that the ratio is "
        "clipped, and that the old log-probabilities stay fixed through all epochs.",
    )


def _still_policy(curves: Curves) -> Outcome:
    kl = curves["kl"]
    if kl.max() < NO_KL:
        return Outcome(
            "problem",
            f"The KL of an update never exceeds {kl.max():.1g}. Look for a tiny learning rate, a "
            "detached loss, or old log-probabilities that are taken after the update.",
        )
    quarter = math.ceil(len(kl) / 4)
    if "lr" in curves and not curves["lr"][-quarter:].any():
        return Outcome(
            "problem",
            "The learning rate was 0 for the last quarter of the run, or more. "
            "Lengthen its schedule.",
        )
    return PASSED


def _useless_critic(curves: Curves) -> Outcome:
    explained = curves["explained_variance"]
    stretches = np.array_split(explained, min(STRETCHES, len(explained) // 3))  # 3 points or more
    best = max(np.median(stretch) for stretch in stretches)
    if best > LEAST_EXPLAINED_VARIANCE:
        return PASSED
    return Outcome(
        "note" if curves.improves() else "problem",
        f"The critic never explains more than {max(best, 0):.0%} of its targets' variance. Run "
        "rl.probe on the agent. If that passes, the observation may lack what the return depends "
        "on, or rewards may need scaling.",
    )


def _diverging_q(curves: Curves) -> Outcome:
    returns = np.abs(curves["episode_return"])
    lengths = curves["episode_length"]
    if len(returns) != len(lengths) or not returns.any():
        return Outcome("skipped", "It needs episodes with rewards, to know how large Q can be.")

    # Q is at most an episode's whole return, or the best reward per step over the horizon.
    per_step = (returns / np.maximum(lengths, 1)).max()
    if "alpha" in curves and "entropy" in curves:  # a soft Q counts an entropy bonus too
        alpha = np.abs(curves["alpha"]).max(initial=0)
        per_step += alpha * np.abs(curves["entropy"]).max(initial=0)
    horizon = 1 / max(1 - curves.gamma, 1e-4)
    bound = max(returns.max(), per_step * horizon)

    q = curves.stretch_means("q")
    largest = q[np.abs(q).argmax()]
    if abs(largest) <= 2 * bound:
        return PASSED
    return Outcome(
        "problem",
        f"The mean Q reaches {largest:.3g}, but the rewards so far allow about ±{bound:.3g}. Move "
        "the target network more slowly, lower lr, and use double or twin critics. Check that a "
        "termination stops the bootstrap.",
    )


def _no_progress(curves: Curves) -> Outcome:
    returns = curves["episode_return"]
    noise = returns.std()
    means = curves.stretch_means("episode_return")
    first = means[0]
    best = means.max()
    last = means[-1]

    was_best_at_first = means.argmax() <= 1
    if was_best_at_first and last < first - noise:
        return Outcome(
            "note",
            f"The return has only fallen, from {first:.3g} to {last:.3g}. Check the signs of the "
            "policy loss and the reward: rl.probe finds the first.",
        )

    gain = best - returns[:FEWEST_POINTS].mean()
    loss = best - last
    if gain > 0 and loss > gain / 2 and loss > noise:
        empty_stretches = STRETCHES - len(means)  # before the first episode ended
        best_step = int(curves.steps * (empty_stretches + means.argmax() + 1) / STRETCHES)
        return Outcome(
            "note",
            f"The return reached {best:.3g} near step {best_step:,}, and has fallen to {last:.3g}. "
            "Let lr fall to 0 over the run, and keep the best checkpoint.",
        )

    if curves.improves():
        return PASSED
    return Outcome(
        "note",
        "The last returns are not clearly above the first. If nothing else is wrong, train for "
        "longer, and compare with a random and a scripted policy to see what there is to gain.",
    )


SYMPTOMS = {
    "numbers that are not finite": Symptom(_not_finite),
    "rewards that never arrive": Symptom(_no_reward),
    "entropy collapse": Symptom(_entropy_collapse, "entropy"),
    "KL spikes": Symptom(_kl_spikes, "kl"),
    "a policy that stands still": Symptom(_still_policy, "kl"),
    "a critic that explains nothing": Symptom(_useless_critic, "explained_variance"),
    "diverging Q": Symptom(_diverging_q, "q"),
    "lack of progress": Symptom(_no_progress, "episode_return"),
}
