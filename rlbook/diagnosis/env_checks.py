"""Mistakes in an env that show only over whole episodes, or between copies, so that gymnasium's checker misses them."""

import copy
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from gymnasium.utils import env_checker

from rlbook._utils.checks import name_of, whole_number
from rlbook.diagnosis.report import Report, Status
from rlbook.diagnosis.trials import Player, Trial, global_state, restore_global_state
from rlbook.envs.factory import Recipe, Source

EPISODES, SHORT = 200, 200  # the most episodes to play; the most steps in one that is repeated

Build = Callable[[], gym.Env]


def check_env(
    env: Source | gym.Env, *, steps: int = 5_000, seed: int = 0, **options: Any
) -> Report:
    """Run gymnasium's checker, play about `steps` random steps, and report the mistakes that those bring out.

    `env` is an id, an Env class or a function that builds one, as for `rl.make`, which also gets the other keywords.
    An env that is already built is copied, and stays as it is.
    """
    steps, seed, build = (
        whole_number("steps", steps),
        whole_number("seed", seed, least=0),
        _builder(env, options),
    )
    report, state = (
        Report(
            env
            if isinstance(env, str)
            else name_of(env.unwrapped if isinstance(env, gym.Env) else env)
        ),
        global_state(),
    )
    with ExitStack() as stack:
        stack.callback(restore_global_state, state)
        players = [
            Player(stack.enter_context(closing(build())), seed + index) for index in range(3)
        ]
        try:
            _gymnasiums(report, stack.enter_context(closing(build())))
            restore_global_state(state)
            trials = _played(report, players[0], steps, seed)
            if used := restore_global_state(state):
                mend = "Draw from self.np_random, after super().reset(seed=seed), or no seed will repeat a run."
                report.add(
                    "problem",
                    "own randomness",
                    f"It draws from the global {' and '.join(used)}. {mend}",
                )
                report.add("skipped", "repeating", "It needs an env whose randomness is its own.")
            else:
                report.add("passed", "own randomness")
                _repeats(report, players, seed)
        except Exception as error:
            report.add("problem", "running", f"{type(error).__name__}: {error}")
            return report
        _single_steps(report, players[0].seen)
        for name, check in CHECKS.items():
            status, message = check(trials) or ("passed", "")
            report.add(status, name, message)
    return report


def _builder(env: Any, options: dict[str, Any]) -> Build:
    if isinstance(env, gym.Env) and not options:

        def copied() -> gym.Env:
            try:
                return copy.deepcopy(env)
            except Exception as error:
                raise ValueError(
                    f"This env cannot be copied ({error}). Give a function that builds it."
                ) from None

        return copied
    if not isinstance(env, str) and not callable(env):
        raise ValueError(
            f"check_env takes an id, an Env class, a function that builds an env, or one env, not {env!r}."
        )
    return Recipe(env, options)


def _gymnasiums(report: Report, env: gym.Env) -> None:
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # they are about style, such as bounds of infinity
            env_checker.check_env(env, skip_render_check=True, skip_close_check=True)
    except Exception as error:
        # It draws actions with no regard to masks.
        masked = "action_mask" in getattr(env.observation_space, "spaces", ()) and not isinstance(
            error, AssertionError
        )
        report.add("skipped" if masked else "problem", "gymnasium's checker", f"It says: {error}")
    else:
        report.add("passed", "gymnasium's checker")


def _played(report: Report, player: Player, steps: int, seed: int) -> list[Trial]:
    trials: list[Trial] = []
    core, left = player.env.unwrapped, steps
    with patch.object(core, "reset", wraps=core.reset) as reset:
        while left > 0 and len(trials) < EPISODES:
            # Held actions travel further than fresh ones.
            trials.append(
                player.play(
                    None if trials else seed,
                    steps if len(trials) < 2 else left,
                    1 + 7 * (len(trials) % 2),
                )
            )
            left -= len(trials[-1].actions)
    if reset.call_count > len(trials):
        report.add(
            "problem",
            "no reset in step",
            "step calls reset, so the true final observation is lost and a time limit bootstraps from a new episode. "
            "Return the final observation, and leave resetting to the caller.",
        )
    else:
        report.add("passed", "no reset in step")
    return trials


def _repeats(report: Report, players: list[Player], seed: int) -> None:
    used, fresh, other = players
    model = fresh.play(seed + 1, SHORT)
    if not all(model.same(player.repeat(seed + 1, model)) for player in (used, fresh)):
        report.add(
            "problem",
            "repeating",
            "A used env and a new one go different ways, from one seed and with the same actions. Either reset leaves "
            "something from earlier episodes, or a generator is not seeded by it. Set all state anew in reset.",
        )
        return
    report.add("passed", "repeating")
    beside = [other.start(seed + 2)]

    def disturb() -> None:
        if not other.advance(beside[0]):
            beside[0] = other.start(None)

    shared = not model.same(fresh.repeat(seed + 1, model, disturb))
    message = (
        "Stepping one copy changes another. They share a class attribute, a global or a default argument. "
        "Create each list, dict and array in __init__ or reset."
    )
    report.add("problem" if shared else "passed", "separate copies", message * shared)
    _listens(report, fresh, other, seed + 3)


def _listens(report: Report, one: Player, other: Player, seed: int) -> None:
    rewards: list[float] = []
    while len(rewards) < 5 * SHORT:
        trial = one.play(seed := seed + 1, SHORT, 8)
        if not trial.same(other.play(seed, SHORT, 8)):
            report.add("passed", "actions matter")
            return
        rewards += trial.rewards
    message = f"Other actions gave the same observations and rewards, for {len(rewards):,} steps. Does step use them?"
    report.add(
        "problem" if any(rewards) else "note", "actions matter", message
    )  # or the reward may just be rare


def _single_steps(report: Report, seen: dict[str, str]) -> None:
    faults = {
        "bounds": "{}. Widen observation_space, or clip the observation.",
        "form of an observation": "{}. Make it agree with observation_space.",
        "fresh observations": "An observation that was handed out changed {}. Return a copy of your state.",
        "actions left alone": "step changed its action in place {}, and the caller may have stored it. Work on a copy.",
    }
    for name, text in faults.items():
        report.add(
            "problem" if name in seen else "passed",
            name,
            text.format(seen[name]) if name in seen else "",
        )


Outcome = tuple[Status, str] | None


def _endings(trials: list[Trial]) -> Outcome:
    if not any(x.terminated or x.truncated for x in trials):
        return "problem", (
            f"No episode ended in {len(trials[0].actions):,} steps. Give it a time limit, with max_episode_steps, "
            "or if its episodes are that long, give check_env more steps."
        )
    return None


def _time_limit(trials: list[Trial]) -> Outcome:
    ended = [x for x in trials if x.terminated or x.truncated]
    longest = max((len(x.actions) for x in ended), default=0)
    full = [x for x in ended if len(x.actions) == longest]
    just_before = sum(longest - 3 <= len(x.actions) < longest for x in ended)
    if longest < 5 or len(full) < max(3, 3 * just_before) or not all(x.terminated for x in full):
        return None
    for entry in np.array([x.obs[:-1] for x in full[:10]], float).transpose(2, 0, 1)[:1000]:
        if (entry == entry[0]).all() and len(np.unique(entry[0])) == longest:
            return None  # it shows the time, so the end is a part of the task
    return "problem", (
        f"{len(full)} of {len(ended)} episodes terminate at step {longest} exactly, which looks like a time limit. "
        "Report that as truncated and not terminated. If the task does end then, put the time in the observation."
    )


def _variety(trials: list[Trial]) -> Outcome:
    if len(trials) < 4:
        return "skipped", "It needs four episodes. Give check_env more steps."
    if all(np.array_equal(x.obs[0], trials[1].obs[0]) for x in trials[2:]):
        return (
            "note",
            "Every episode starts alike. If they should differ, see that reset seeds only when given a seed.",
        )
    return None


def _lag(trials: list[Trial]) -> Outcome:
    long = [x for x in trials if len(x.obs) > 2]
    stuck = all(np.array_equal(x.obs[0], x.obs[1]) for x in long)
    if (
        len(long) >= 4
        and stuck
        and np.mean([not np.array_equal(x.obs[1], x.obs[2]) for x in long]) > 0.5
    ):
        return "problem", (
            "The first step always returns the observation that reset gave, and the second does not. "
            "step seems to observe before it applies the action. Observe last."
        )
    return None


def _rewards(trials: list[Trial]) -> Outcome:
    rewards = np.concatenate([x.rewards for x in trials])
    if np.ptp(rewards) == 0 and (rewards[0] == 0 or not any(x.terminated for x in trials)):
        return "note", (
            f"All {len(rewards):,} random steps paid {rewards[0]:g}, so an agent will find nothing to learn from. "
            "If the reward is meant to be that sparse, see chapter 16."
        )
    typical = np.median(np.abs(rewards[rewards != 0]))
    if np.abs(rewards).max() > 1e4 * typical:
        return (
            "note",
            f"Rewards are about {typical:.3g} in size, but one was {np.abs(rewards).max():.3g}. It drowns the rest.",
        )
    return None


def _entries(trials: list[Trial]) -> Outcome:
    obs = np.concatenate([x.obs for x in trials])
    still = np.flatnonzero((obs == obs[0]).all(0))
    if len(still) == obs.shape[1]:
        return (
            "note",
            "The observation never changes. Unless the task is a bandit, see that step builds it anew.",
        )
    if len(still) and obs.shape[1] <= 32:  # in pictures and one-hot codes, that is usual
        return (
            "note",
            f"The observation's entries {still.tolist()} never change. Were they meant to?",
        )
    return None


CHECKS: dict[str, Callable[[list[Trial]], Outcome]] = {
    "episodes end": _endings,
    "time limit": _time_limit,
    "varied starts": _variety,
    "observing after acting": _lag,
    "rewards": _rewards,
    "varied observations": _entries,
}
