"""What is asked of a trained agent. Each rung returns what is wrong, or None.

A rung may take it that those before it have passed. `tracks` describes the states that they name.
"""

from collections.abc import Callable

import numpy as np

from rlbook.course.faults import describe_error
from rlbook.course.projects.tracks import BEST, GAMMA, OPTIONS, PAIRED, SIDES, Foul, State
from rlbook.course.projects.trial import Trial

Rung = Callable[[Trial], str | None]

TOLERANCE = 0.25  # on a value, where the rewards are ±1
DISCOUNT_TOLERANCE = (GAMMA - GAMMA**2) / 2  # half way to a discount that is applied twice
ACTION_TOLERANCE = 0.4  # in each dimension, where the bounds are ±1 and the best action is ±0.5
EXACTLY = 1e-5


def playing(trial: Trial) -> str | None:
    if isinstance(trial.error, Foul):
        return str(trial.error)
    if trial.error:
        return describe_error(trial.error)
    return None


def ratio(trial: Trial) -> str | None:
    """Only the first two updates count: once a policy has settled, its ratios stay at 1."""
    updates = [list(update.values()) for update in trial.listener.ratios.values()][:2]
    if len(updates) < 2:
        return None
    if all(min(distances[1:], default=1) < EXACTLY for distances in updates):
        return (
            "The ratio is exactly 1 after the policy has taken a step, so the clip holds nothing "
            "back. You recompute the old log-probabilities. Compute them once, with no gradient, "
            "before the first epoch."
        )
    if all(distances[0] > 0.05 for distances in updates):
        return (
            "Before an update's first step the ratio must be 1, but it is off by "
            f"{updates[1][0]:.2g}. "
            "The old log-probabilities do not match the rows that they meet. Look for another "
            "order, an [N, 1] against an [N], an action that was clipped before it was stored, or "
            "a normaliser that moved in between."
        )
    return None


def reward(trial: Trial) -> str | None:
    contrast = trial.contrast("reward")
    if abs(contrast - 1) <= TOLERANCE:
        return None
    seen = f"Two states give the rewards 1 and −1, and end. {_values(trial, 'reward', 1)}"
    if abs(contrast) < TOLERANCE:
        return (
            f"{seen} Your critic cannot tell states apart. Look for a value [B, 1] that is "
            "broadcast against targets [B], for targets in another order than their observations, "
            "or for a critic that no optimiser steps."
        )
    if contrast < 0:
        return f"{seen} A sign is flipped: that of the reward in the target, or of the value loss."
    return (
        f"{seen} They are on the wrong scale. The target must be in the env's reward units, or "
        "`value` must undo the scaling: is it standardised, or an advantage with no value added? "
        "A missing zero_grad, returns in another order than their steps, or rewards from beyond an "
        "episode's end can do this too."
    )


def reset(trial: Trial) -> str | None:
    if abs(trial.contrast("landing") - 1) <= TOLERANCE:
        return None
    return (
        "Your values are right until a state is also some episode's final observation. Two such "
        f"states give 1 and −1, and end. {_values(trial, 'landing', 1)} You learn from a step "
        "across a reset. Look for an `obs` that is not replaced by reset's, or for a vector env's "
        "step after an end, which only resets and must not be stored."
    )


def discount(trial: Trial) -> str | None:
    share = trial.contrast("delay") / trial.contrast("reward")
    if abs(share - GAMMA) <= DISCOUNT_TOLERANCE:
        return None
    seen = (
        f"Your values are right until a reward comes a step later. With gamma={GAMMA}, take two "
        f"states one step before 1 and −1. {_values(trial, 'delay', GAMMA)}"
    )
    if share > GAMMA:
        return f"{seen} There is no discount. Is γ left out, or a number in place of `gamma`?"
    if share < -TOLERANCE:
        return f"{seen} The sign of the next state's value is flipped."
    if abs(share - GAMMA**2) <= DISCOUNT_TOLERANCE:
        return f"{seen} That is about γ². Is the discount applied twice?"
    return (
        f"{seen} Value does not flow back. Look for a target network that never moves, an end mask "
        "that is inverted or a step off, a target made from obs in place of next_obs, or a sum "
        "that runs the wrong way."
    )


def termination(trial: Trial) -> str | None:
    contrast = trial.contrast("termination")
    if abs(contrast) <= TOLERANCE:
        return None
    seen = (
        "Your values are right until an episode terminates. Two states give 0 and terminate. "
        f"{_values(trial, 'termination', 0)}"
    )
    if contrast > 0:
        return f"{seen} You bootstrap after a termination. Multiply V(s') by 1 − terminated."
    return f"{seen} The next episode counts in their return. Stop it at a termination."


def time_limit(trial: Trial) -> str | None:
    contrast = trial.contrast("time limit")
    if abs(contrast - GAMMA) <= TOLERANCE:
        return None
    seen = (
        "Your values are right until a time limit cuts in. Two states are truncated one step "
        f"before 1 and −1. {_values(trial, 'time limit', GAMMA)}"
    )
    if contrast > GAMMA:
        return f"{seen} The bootstrap at a time limit lacks its γ, or counts twice."
    if contrast < -TOLERANCE:
        return (
            f"{seen} You bootstrap across the reset, from the next episode's first observation. "
            "Keep the observation that step returned, before you reset."
        )
    return (
        f"{seen} You take a time limit for an end: only `terminated` may stop the bootstrap. "
        "With n-step returns, it may also be γⁿ on a return that was cut to fewer than n steps, or "
        "a target network that never moves."
    )


def trace(trial: Trial) -> str | None:
    leak = np.abs([trial.contrast("end"), trial.contrast("cut")])
    if leak.max() <= TOLERANCE:
        return None
    name, end = ("end", "termination") if leak[0] > TOLERANCE else ("cut", "time limit")
    return (
        f"Two states give 0, and their episodes stop at a {end} with nothing to come. "
        f"{_values(trial, name, 0)} They take up the luck of the next episode, so your sum over "
        "steps runs across episodes. Stop it wherever a step is terminated or truncated."
    )


def fixed_target(trial: Trial) -> str | None:
    contrast = trial.contrast("outcome")
    if abs(contrast - 1) <= TOLERANCE:
        return None
    return (
        "Your values are right until chance decides which state comes next. Two such states give "
        f"1 and −1, and end. {_values(trial, 'outcome', 1)} They are pulled towards the state "
        "before them, so a gradient flows through the target. Detach it."
    )


def offset(trial: Trial) -> str | None:
    """For an agent with no entropy in its values. The other rungs see only the gap in a pair."""
    middle = trial.middle("reward")
    if abs(middle) <= TOLERANCE:
        return None
    return (
        f"Two states give the rewards 1 and −1, and end. {_values(trial, 'reward', 1)} Both are "
        f"off by about {middle:+.1f}. Look for an advantage that is not detached, so that the "
        "policy's loss pulls at the critic, for a mean that was taken off the targets, or for a "
        "missing zero_grad."
    )


def entropy(trial: Trial) -> str | None:
    """It looks at the last third of the actions in the states where they make no difference."""
    before, after = _successive_actions(trial)
    if not len(before):
        return None
    seen = "Where the action makes no difference, SAC should spread its actions over the range."
    # A right policy may lean towards one end, once α is small. But it is not pressed against it.
    if np.mean(np.abs(after) > 0.98) > 0.4:
        return (
            f"{seen} Yours pile up at its ends. Most likely the tanh correction is missing, or has "
            "the wrong sign: subtract ln(1 − a²) from the Gaussian's log-probability. Look too for "
            "α ln π with the wrong sign in the actor's loss, and for sample in place of rsample."
        )
    if np.median(np.abs(before - after)) < 0.01:
        return (
            f"{seen} Yours are nearly always the same. In the actor's loss, is α ln π missing or "
            "of the wrong sign, or is sample in place of rsample? And do you draw the actions that "
            "you collect?"
        )
    return None


def soft_target(trial: Trial) -> str | None:
    bonus = trial.middle("delay", "time limit") - trial.middle("reward", "landing", "termination")
    if bonus > -0.1:
        return None
    return (
        f"A state with one more step to come is worth {-bonus:.2f} less, where that step's "
        "entropy should add to it. In the target, the sign of α ln π is flipped."
    )


def _successive_actions(trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    """Each late action, and the next one in the same state."""
    before: list[np.ndarray] = []
    after: list[np.ndarray] = []
    for state in [State(name, side) for name in PAIRED for side in SIDES]:
        actions = trial.logbook.actions[state]
        late = actions[2 * len(actions) // 3 :]
        before += late[:-1]
        after += late[1:]
    return np.array(before), np.array(after)


def choice(trial: Trial) -> str | None:
    misses = _misses(trial, "choice")
    if not misses:
        return None
    seen = (
        "Your critic learns, but your policy does not. Where an action is rewarded at once, `act` "
        f"misses the best one in {len(misses)} of {len(OPTIONS)} states."
    )
    if trial.layout.continuous:
        return f"{seen} {_continuous_cause(trial)}"
    if len(misses) < len(OPTIONS) and any(_is_untried(trial, option) for option in misses):
        return f"{seen} It has hardly tried that action, so it does not explore."
    return (
        f"{seen} Look for a flipped sign in the policy's loss, a min and a max swapped, "
        "advantages or actions [B, 1] that are broadcast against [B], a loss with no gradient "
        "to the policy, or a policy that does not explore."
    )


def _continuous_cause(trial: Trial) -> str:
    actions = np.array([trial.actions[State("choice", option)] for option in OPTIONS])
    shown = f"With the bounds at ±1, it gives {actions.round(1).tolist()} for {BEST.tolist()}."
    if np.mean(np.abs(actions) > 0.9) > 0.8:
        return (
            f"{shown} It runs to the bounds. Look for a flipped sign in the policy's loss, or an "
            "action that is clipped to the bounds and not rescaled."
        )
    return (
        f"{shown} Look for a loss with no gradient to the policy (in SAC, sample in place of "
        "rsample), for [B, 1] against [B], or for an action that is rescaled in one place and not "
        "in another: the env, the replay, the critic and `act`."
    )


def delayed_choice(trial: Trial) -> str | None:
    if not _misses(trial, "promise"):
        return None
    return (
        "`act` finds the best action when that is rewarded at once, but not when it is rewarded a "
        "step later. Your policy learns from the reward alone, where it should learn from a "
        "return, an advantage or Q. Or it does not explore."
    )


def maximum(trial: Trial) -> str | None:
    best = float(np.mean([trial.values[State("choice", option)] for option in OPTIONS]))
    if abs(best - 1) > TOLERANCE:
        return (
            f"Where the best action earns 1 and ends, `value` gives {best:.2f}. "
            "It should be the maximum of Q over the actions."
        )
    before = trial.values[State("approach")]
    if abs(before - GAMMA) > TOLERANCE:
        return (
            f"One step before a choice that is worth 1, the value should be {GAMMA}, and is "
            f"{before:.2f}. The target must take the maximum over the next state's actions, and "
            "not their mean, their minimum or the action that was stored."
        )
    return None


def _misses(trial: Trial, name: str) -> list[int]:
    """The options in which `act` does not take the best action."""
    actions = {option: trial.actions[State(name, option)] for option in OPTIONS}
    if trial.layout.continuous:
        errors = {option: np.abs(action - BEST[option]).max() for option, action in actions.items()}
        return [option for option, error in errors.items() if error > ACTION_TOLERANCE]
    return [option for option, action in actions.items() if action != option]


def _is_untried(trial: Trial, option: int) -> bool:
    taken = trial.logbook.actions[State("choice", option)]
    return bool(taken) and float(np.mean(np.equal(taken, option))) < 0.02


def _values(trial: Trial, name: str, right: float) -> str:
    good, bad = (trial.values[State(name, side)] for side in SIDES)
    wanted = f"{right:g} and −{right:g}" if right else "0"
    return f"Their values should be {wanted}, and are {good:.2f} and {bad:.2f}.".replace("-", "−")
