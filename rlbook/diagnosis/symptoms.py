"""Reading a run's curves. Each check returns a finding's status and message."""

from collections.abc import Callable, Mapping

import numpy as np

from rlbook.agents.base.agent import Agent
from rlbook.diagnosis.report import Report, Status
from rlbook.history import History, Series
from rlbook.rules import Fraction

FEWEST = 10  # points that a curve needs before it says anything
PARTS = 10  # a curve is read as the means of this many stretches

Outcome = tuple[Status, str]
PASSED: Outcome = ("passed", "")


def diagnose(run: History | Agent, *, gamma: float | None = None) -> Report:
    """Name the symptoms in a history, or in an agent's, and say what to try for each.

    A symptom points at causes, and proves none. `gamma` bounds what Q can be: by default the agent's, or else 0.99.
    """
    history = run.history if isinstance(run, Agent) else run
    if not isinstance(history, Mapping):
        raise ValueError(
            f"diagnose takes a history or an agent, not {run!r}. rl.read_history(path) reads a log."
        )
    if gamma is None:
        gamma = getattr(getattr(run, "options", None), "gamma", getattr(run, "gamma", 0.99))
    curves = Curves(history, Fraction("gamma", gamma))
    report = Report(f"A run of {curves.steps:,} steps", passed="No sign of")
    for name, (check, metric) in CHECKS.items():
        if metric and metric not in curves.all:
            report.add("skipped", name, f"The history has no {metric!r}.")
        elif metric and len(curves.all[metric]) < FEWEST:
            report.add(
                "skipped", name, f"It needs {FEWEST} points of {metric!r}. Train for longer."
            )
        else:
            report.add((outcome := check(curves))[0], name, outcome[1])
    return report


class Curves:
    def __init__(self, history: Mapping[str, Series], gamma: float) -> None:
        self.given, self.gamma = dict(history), gamma
        finite = {name: (x, np.isfinite(x.values)) for name, x in self.given.items()}
        self.all = {
            name: Series(x.steps[kept], x.values[kept]) for name, (x, kept) in finite.items()
        }
        self.steps = max((int(x.steps[-1]) for x in self.given.values() if len(x)), default=0)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.all[name].values if name in self.all else np.zeros(0)

    def parts(self, name: str) -> np.ndarray:
        """The curve's means over equal stretches of steps."""
        means = self.all[name].binned(np.linspace(0, self.steps, PARTS + 1)[1:]).values
        return means[~np.isnan(means)]

    def improves(self, since: int = 0) -> bool:
        """Whether the last tenth of the returns from that step on lies clearly above the first tenth of them."""
        series = self.all.get("episode_return", Series(np.zeros(0), np.zeros(0)))
        returns = series.values[series.steps >= since]
        if len(returns) < FEWEST:
            return False
        first, last = returns[: (count := max(len(returns) // 10, 5))], returns[-count:]
        return bool(last.mean() - first.mean() > 3 * np.sqrt((first.var() + last.var()) / count))


def _not_finite(curves: Curves) -> Outcome:
    bad = {
        name: x.steps[~np.isfinite(x.values)]
        for name, x in curves.given.items()
        if "variance" not in name
    }
    if not (firsts := {name: int(steps[0]) for name, steps in bad.items() if len(steps)}):
        return PASSED
    name = min(firsts, key=firsts.__getitem__)
    return "problem", (
        f"{name} is not finite at step {firsts[name]:,}. Look for a logarithm of 0, a division by a deviation of 0, "
        "or an overflow after too large a step."
    )


def _no_reward(curves: Curves) -> Outcome:
    returns = curves["episode_return"]
    if not len(returns) and curves.steps >= 10_000:
        return (
            "problem",
            f"No episode has ended in {curves.steps:,} steps. Give the env a time limit: max_episode_steps.",
        )
    if len(returns) < FEWEST:
        return "skipped", f"It needs {FEWEST} points of 'episode_return'. Train for longer."
    kinds, counts = np.unique(returns, return_counts=True)
    if (others := len(returns) - counts.max()) > 0.01 * len(returns) or (
        others and kinds[counts.argmax()] == kinds[-1]
    ):
        return PASSED
    return "problem", (
        f"{counts.max():,} of {len(returns):,} episodes have the same return, {kinds[counts.argmax()]:g}, so there is "
        "next to nothing to learn from. Check that a scripted policy can earn more. Then start nearer the goal, shape "
        "the reward, or add an exploration bonus (chapter 16)."
    )


def _entropy(curves: Curves) -> Outcome:
    series = curves.all["entropy"]
    first, level = series.values[0], np.median(series.values[-max(len(series) // 10, 3) :])
    discrete = series.values.min() >= 0
    # A Gaussian loses a nat per dimension when its deviation shrinks e times, from 1.4 at a deviation of 1.
    floor = 0.1 * max(first, 0.5) if discrete else min(first - 3, -first)
    if level > floor or "alpha" in curves.all or "train/ent_coef" in curves.all:
        return PASSED
    when = int(series.steps[np.argmax(series.values <= floor)])
    seen = f"Entropy fell from {first:.2g} to {level:.2g}, and was all but gone by step {when:,}."
    mend = "Lower lr, or raise entropy_weight, and check the sign of the bonus and the scale of the advantages."
    if curves.improves(when):
        return PASSED
    if curves.improves():
        return (
            "note",
            f"{seen} The return has stood still since. That is fine if it is the best there is. If not: {mend}",
        )
    return "problem", f"{seen} The policy has stopped exploring, with no gain in return. {mend}"


def _frozen(curves: Curves) -> Outcome:
    kl = curves["kl"]
    if kl.max() >= 1e-6 and "lr" in curves.all and not curves["lr"][-len(kl) // 4 :].any():
        return (
            "problem",
            "The learning rate was 0 for the last quarter of the run, or more. Lengthen its schedule.",
        )
    if (most := kl.max()) >= 1e-6:
        return PASSED
    return "problem", (
        f"The KL of an update never exceeds {most:.1g}. Look for a tiny learning rate, a detached loss, or old "
        "log-probabilities that are taken after the update."
    )


def _kl(curves: Curves) -> Outcome:
    kl = curves["kl"]
    if kl.max() <= 1 and (kl > 0.2).mean() <= 0.05:
        return PASSED
    return "problem", (
        f"{(kl > 0.2).sum()} of {len(kl)} updates moved the policy by a KL above 0.2, and one by {kl.max():.2g}. About "
        "0.01 is usual. Lower lr or epochs. Check that the ratio is clipped, and that the old log-probabilities stay "
        "fixed through all epochs."
    )


def _critic(curves: Curves) -> Outcome:
    series = curves["explained_variance"]
    best = max(np.median(part) for part in np.array_split(series, min(PARTS, len(series) // 3)))
    if best > 0.05:
        return PASSED
    return "note" if curves.improves() else "problem", (
        f"The critic never explains more than {max(best, 0):.0%} of its targets' variance. Run rl.probe on the agent. "
        "If that passes, the observation may lack what the return depends on, or rewards may need scaling."
    )


def _q(curves: Curves) -> Outcome:
    returns, lengths = np.abs(curves["episode_return"]), curves["episode_length"]
    if not len(returns) or len(returns) != len(lengths) or not returns.any():
        return "skipped", "It needs episodes with rewards, to know how large Q can be."
    horizon = 1 / max(1 - curves.gamma, 1e-4)
    each = (returns / np.maximum(lengths, 1)).max()
    if "alpha" in curves.all and "entropy" in curves.all:
        each += np.abs(curves["alpha"]).max(initial=0) * np.abs(curves["entropy"]).max(initial=0)
    bound, q = max(returns.max(), each * horizon), curves.parts("q")
    if abs(worst := q[np.abs(q).argmax()]) <= 2 * bound:
        return PASSED
    return "problem", (
        f"The mean Q reaches {worst:.3g}, but the rewards so far allow about ±{bound:.3g}. Move the target network "
        "more slowly, lower lr, and use double or twin critics. Check that a termination stops the bootstrap."
    )


def _progress(curves: Curves) -> Outcome:
    parts = curves.parts("episode_return")
    gain, loss = parts.max() - curves["episode_return"][:FEWEST].mean(), parts.max() - parts[-1]
    peak = int(curves.steps * (PARTS - len(parts) + parts.argmax() + 1) / PARTS)
    returns = curves["episode_return"]
    if parts[-1] < parts[0] - returns.std() and parts.argmax() <= 1:
        return "note", (
            f"The return has only fallen, from {parts[0]:.3g} to {parts[-1]:.3g}. Check the signs of the policy loss "
            "and the reward: rl.probe finds the first."
        )
    if loss > 0.5 * gain > 0 and loss > curves["episode_return"].std():
        return "note", (
            f"The return reached {parts.max():.3g} near step {peak:,}, and has fallen to {parts[-1]:.3g}. Let lr fall "
            "to 0 over the run, and keep the best checkpoint."
        )
    if curves.improves():
        return PASSED
    return "note", (
        "The last returns are not clearly above the first. If nothing else is wrong, train for longer, and compare "
        "with a random and a scripted policy to see what there is to gain."
    )


# name: the check, and the metric that it needs
CHECKS: dict[str, tuple[Callable[[Curves], Outcome], str]] = {
    "numbers that are not finite": (_not_finite, ""),
    "rewards that never arrive": (_no_reward, ""),
    "entropy collapse": (_entropy, "entropy"),
    "KL spikes": (_kl, "kl"),
    "a policy that stands still": (_frozen, "kl"),
    "a critic that explains nothing": (_critic, "explained_variance"),
    "diverging Q": (_q, "q"),
    "lack of progress": (_progress, "episode_return"),
}
