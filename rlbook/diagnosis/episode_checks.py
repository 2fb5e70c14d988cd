"""What episodes of random play say about an env."""

from collections.abc import Callable

import numpy as np

from rlbook.diagnosis.report import PASSED, Outcome
from rlbook.diagnosis.trials import Trial

FEWEST_EPISODES = 4  # to say that all of them are alike in something
SHORTEST_TIME_LIMIT = 5
CLOCK_EPISODES = 10  # a clock is looked for in this many episodes
CLOCK_ENTRIES = 1_000  # and in this many entries of the observation
OUTLIER = 1e4  # a reward this many times the typical one drowns the rest
LARGEST_PLAIN_OBS = 32  # a larger one may be a picture or a one-hot code, with constant entries


def _episodes_end(trials: list[Trial]) -> Outcome:
    if any(trial.ended for trial in trials):
        return PASSED
    return Outcome(
        "problem",
        f"No episode ended in {trials[0].length:,} steps. Give it a time limit, with "
        "max_episode_steps, or if its episodes are that long, give check_env more steps.",
    )


def _time_limit(trials: list[Trial]) -> Outcome:
    """A time limit shows as a spike: many episodes end at the last step, and few just before."""
    ended = [trial for trial in trials if trial.ended]
    longest = max((trial.length for trial in ended), default=0)
    at_limit = [trial for trial in ended if trial.length == longest]
    just_before = [trial for trial in ended if longest - 3 <= trial.length < longest]
    is_spike = len(at_limit) >= max(3, 3 * len(just_before))
    if longest < SHORTEST_TIME_LIMIT or not is_spike:
        return PASSED
    if not all(trial.terminated for trial in at_limit):
        return PASSED
    if _shows_the_time(at_limit):
        return PASSED  # then the end is a part of the task
    return Outcome(
        "problem",
        f"{len(at_limit)} of {len(ended)} episodes terminate at step {longest} exactly, which "
        "looks like a time limit. Report that as truncated and not terminated. If the task does "
        "end then, put the time in the observation.",
    )


def _shows_the_time(trials: list[Trial]) -> bool:
    """Whether an entry of the observation is new at each step, and the same in every episode."""
    obs = np.array([trial.obs[:-1] for trial in trials[:CLOCK_EPISODES]], float)
    _, steps, entries = obs.shape
    for entry in range(min(entries, CLOCK_ENTRIES)):
        values = obs[:, :, entry]  # [episode, step]
        if (values == values[0]).all() and len(np.unique(values[0])) == steps:
            return True
    return False


def _varied_starts(trials: list[Trial]) -> Outcome:
    if len(trials) < FEWEST_EPISODES:
        return Outcome("skipped", "It needs four episodes. Give check_env more steps.")
    starts = [trial.obs[0] for trial in trials[1:]]  # the first was given a seed
    if not all(np.array_equal(start, starts[0]) for start in starts):
        return PASSED
    return Outcome(
        "note",
        "Every episode starts alike. "
        "If they should differ, see that reset seeds only when given a seed.",
    )


def _observing_after_acting(trials: list[Trial]) -> Outcome:
    long_trials = [trial for trial in trials if trial.length >= 2]
    if len(long_trials) < FEWEST_EPISODES:
        return PASSED
    first_moves = [not np.array_equal(trial.obs[0], trial.obs[1]) for trial in long_trials]
    second_moves = [not np.array_equal(trial.obs[1], trial.obs[2]) for trial in long_trials]
    if any(first_moves) or np.mean(second_moves) <= 0.5:
        return PASSED
    return Outcome(
        "problem",
        "The first step always returns the observation that reset gave, and the second does not. "
        "step seems to observe before it applies the action. Observe last.",
    )


def _rewards(trials: list[Trial]) -> Outcome:
    rewards = np.concatenate([trial.rewards for trial in trials])
    # A constant reward other than 0 still teaches an agent to seek a termination, or to avoid it.
    length_matters = rewards[0] != 0 and any(trial.terminated for trial in trials)
    if np.ptp(rewards) == 0 and not length_matters:
        return Outcome(
            "note",
            f"All {len(rewards):,} random steps had the reward {rewards[0]:g}, so an agent will "
            "find nothing to learn from. If the reward is meant to be that sparse, see chapter 16.",
        )
    sizes = np.abs(rewards[rewards != 0])
    typical = np.median(sizes)
    if sizes.max() > OUTLIER * typical:
        return Outcome(
            "note",
            f"Rewards are about {typical:.3g} in size, but one was {sizes.max():.3g}. "
            "It drowns the rest.",
        )
    return PASSED


def _varied_observations(trials: list[Trial]) -> Outcome:
    obs = np.concatenate([trial.obs for trial in trials])
    size = obs.shape[1]
    constant = np.flatnonzero((obs == obs[0]).all(axis=0)).tolist()
    if len(constant) == size:
        return Outcome(
            "note",
            "The observation never changes. "
            "Unless the task is a bandit, see that step builds it anew.",
        )
    if constant and size <= LARGEST_PLAIN_OBS:
        return Outcome(
            "note", f"The observation's entries {constant} never change. Were they meant to?"
        )
    return PASSED


EPISODE_CHECKS: dict[str, Callable[[list[Trial]], Outcome]] = {
    "episodes end": _episodes_end,
    "time limit": _time_limit,
    "varied starts": _varied_starts,
    "observing after acting": _observing_after_acting,
    "rewards": _rewards,
    "varied observations": _varied_observations,
}
