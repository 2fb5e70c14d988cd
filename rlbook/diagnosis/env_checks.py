"""Mistakes in an env that gymnasium's checker misses: over whole episodes, or between copies."""

import copy
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from unittest.mock import patch

import gymnasium as gym
from gymnasium.utils import env_checker

from rlbook._utils.checks import name_of, whole_number
from rlbook.diagnosis.episode_checks import EPISODE_CHECKS
from rlbook.diagnosis.report import Report
from rlbook.diagnosis.trials import STEP_CHECKS, GlobalGenerators, Player, Trial
from rlbook.envs.factory import Recipe, Source

MOST_EPISODES = 200
COMPARED_STEPS = 200  # the most in an episode that is played twice, to compare
STEPS_FOR_AN_EFFECT = 1_000  # of other actions, before it is reported that they have none
HOLD = 8  # steps for which a random action is held: it then travels further than fresh ones do


def check_env(
    env: Source | gym.Env, *, steps: int = 5_000, seed: int = 0, **options: object
) -> Report:
    """Run gymnasium's checker, play about `steps` random steps, and report the mistakes they show.

    `env` is an id, an Env class or a function that builds one, as for `rl.make`, which also gets
    the other keywords. An env that is already built is copied, and stays as it is.
    """
    steps = whole_number("steps", steps)
    seed = whole_number("seed", seed, least=0)
    build = _builder(env, options)
    report = Report(_name_of_env(env))
    generators = GlobalGenerators()

    with ExitStack() as stack:
        stack.callback(generators.restore)

        def new_env() -> gym.Env:
            return stack.enter_context(closing(build()))

        player = Player(new_env(), seed)
        fresh = Player(new_env(), seed + 1)
        other = Player(new_env(), seed + 2)
        try:
            _run_gymnasiums_checker(report, new_env())
            generators.restore()  # only draws in the play that follows are held against the env
            trials = _play(report, player, steps, seed)
            if _check_own_randomness(report, generators):
                _compare_copies(report, player, fresh, other, seed)
            else:
                report.add("skipped", "repeating", "It needs an env whose randomness is its own.")
        except Exception as error:
            report.add("problem", "running", f"{type(error).__name__}: {error}")
            return report

        for name in STEP_CHECKS:
            if name in player.faults:
                report.add("problem", name, player.faults[name])
            else:
                report.add("passed", name)
        for name, check in EPISODE_CHECKS.items():
            outcome = check(trials)
            report.add(outcome.status, name, outcome.message)
    return report


def _builder(env: Source | gym.Env, options: Mapping[str, object]) -> Callable[[], gym.Env]:
    if isinstance(env, gym.Env) and not options:
        return partial(_copy_of, env)
    if isinstance(env, str) or callable(env):
        return Recipe(env, dict(options))
    raise ValueError(
        "check_env takes an id, an Env class, a function that builds an env, or one env, "
        f"not {env!r}."
    )


def _copy_of(env: gym.Env) -> gym.Env:
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise ValueError(
            f"This env cannot be copied ({error}). Give a function that builds it."
        ) from None


def _name_of_env(env: Source | gym.Env) -> str:
    if isinstance(env, str):
        return env
    if isinstance(env, gym.Env):
        return name_of(env.unwrapped)
    return name_of(env)


def _run_gymnasiums_checker(report: Report, env: gym.Env) -> None:
    try:
        # Its warnings are about style, such as bounds of infinity.
        with warnings.catch_warnings(action="ignore"):
            env_checker.check_env(env, skip_render_check=True, skip_close_check=True)
    except Exception as error:
        # It draws actions with no regard to masks, which a right env may refuse.
        has_masks = "action_mask" in getattr(env.observation_space, "spaces", ())
        is_excused = has_masks and not isinstance(error, AssertionError)
        report.add(
            "skipped" if is_excused else "problem", "gymnasium's checker", f"It says: {error}"
        )
    else:
        report.add("passed", "gymnasium's checker")


def _play(report: Report, player: Player, steps: int, seed: int) -> list[Trial]:
    """Random episodes, with fresh and held actions in turn. It counts the env's resets."""
    trials: list[Trial] = []
    steps_left = steps
    core = player.env.unwrapped
    with patch.object(core, "reset", wraps=core.reset) as reset:
        for index in range(MOST_EPISODES):
            trial = player.play(
                seed=seed if index == 0 else None,
                steps=steps if index < 2 else steps_left,  # each style gets a full chance to end
                hold=HOLD if index % 2 else 1,
            )
            trials.append(trial)
            steps_left -= trial.length
            if steps_left <= 0:
                break

    if reset.call_count > len(trials):
        fault = (
            "step calls reset, so the true final observation is lost and a time limit bootstraps "
            "from a new episode. Return the final observation, and leave resetting to the caller."
        )
        report.add("problem", "no reset in step", fault)
    else:
        report.add("passed", "no reset in step")
    return trials


def _check_own_randomness(report: Report, generators: GlobalGenerators) -> bool:
    """True if the env has left the global generators alone."""
    used = generators.used()
    if used:
        fault = (
            f"It draws from the global {' and '.join(used)}. Draw from self.np_random, after "
            "super().reset(seed=seed), or no seed will repeat a run."
        )
        report.add("problem", "own randomness", fault)
        return False
    report.add("passed", "own randomness")
    return True


def _compare_copies(report: Report, used: Player, fresh: Player, other: Player, seed: int) -> None:
    """The checks that play an episode twice. All but the first need an env that repeats."""
    episode_seed = seed + 1
    original = fresh.play(episode_seed, COMPARED_STEPS)
    if not all(original.same(player.repeat(episode_seed, original)) for player in (used, fresh)):
        fault = (
            "A used env and a new one go different ways, from one seed and with the same actions. "
            "Either reset leaves something from earlier episodes, or a generator is not seeded by "
            "it. Set all state anew in reset."
        )
        report.add("problem", "repeating", fault)
        return
    report.add("passed", "repeating")

    others_trial = other.start(seed + 2)

    def step_the_other() -> None:
        nonlocal others_trial
        other.advance(others_trial, other.random_action())
        if others_trial.ended:
            others_trial = other.start(None)

    if original.same(fresh.repeat(episode_seed, original, before_step=step_the_other)):
        report.add("passed", "separate copies")
    else:
        fault = (
            "Stepping one copy changes another. They share a class attribute, a global or a "
            "default argument. Create each list, dict and array in __init__ or reset."
        )
        report.add("problem", "separate copies", fault)

    _check_actions_matter(report, fresh, other, seed + 4)


def _check_actions_matter(report: Report, one: Player, other: Player, seed: int) -> None:
    """Both play from the same seeds, each with random actions of its own."""
    rewards: list[float] = []
    while len(rewards) < STEPS_FOR_AN_EFFECT:
        trial = one.play(seed, COMPARED_STEPS, HOLD)
        if not trial.same(other.play(seed, COMPARED_STEPS, HOLD)):
            report.add("passed", "actions matter")
            return
        rewards += trial.rewards
        seed += 1

    message = (
        f"Other actions gave the same observations and rewards, for {len(rewards):,} steps. "
        "Does step use them?"
    )
    # If there was no reward at all, the one that depends on the actions may just be rare.
    report.add("problem" if any(rewards) else "note", "actions matter", message)
