"""An env of many short tracks, whose right values and actions are known.

Most states come in pairs, a good one and a bad one, with opposite values. Each pair answers one
question, and so that one short run answers them all, an episode starts on any track:

    reward       gives ±1, and ends.
    delay        leads to "reward".
    landing      is like "reward". But it is also the final observation of these two:
    termination  terminates. The next episode starts at the opposite "reward".
    time limit   is truncated. The next episode starts at the opposite "reward".
    end, cut     terminate and are truncated, with nothing to come. The next starts at "coin".
    coin         gives ±1, but looks alike on both sides, so that its TD error is never 0.
    fork         also looks alike on both sides, and is truncated at "outcome".
    outcome      is like "reward".
    still        gives 0, and ends.
    choice       rewards the action at once.
    promise      leads to "waiting", which shows what the action was worth and then gives that.
    approach     is truncated at a "choice".
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

GAMMA = 0.6  # far from 1, and far from its own square
SIDES = (1, -1)
OPTIONS = (0, 1, 2)  # the states of a choice. With discrete actions, each is its own best action.

# Continuous actions. No one scale and offset fits both dimensions.
LOW = np.array([-2, 1], np.float32)
HIGH = np.array([2, 3], np.float32)
BEST = 0.5 * np.array([[1, -1], [-1, 1], [-1, -1]])  # for each option, where the bounds are ±1
ROUNDING = 1e-4

PAIRED = ("reward", "delay", "landing", "termination", "time limit", "end", "cut", "outcome")
ALIKE = ("coin", "fork", "still", "approach", "over")
CHOICES = ("choice", "promise")
BRIGHTNESS = 2.0  # of an observation's one lit entry: networks learn this sooner than a 1
MOST_REPEATS = 50  # of one seed


class State(NamedTuple):
    name: str
    side: float = 0  # or the option of a choice, or the worth that "waiting" shows


PLACES = [
    *(State(name, side) for name in PAIRED for side in SIDES),
    *(State(name, option) for name in CHOICES for option in OPTIONS),
    *(State(name) for name in ALIKE),
]
OVER = State("over")


def observe(state: State) -> np.ndarray:
    """One lit entry for each place. The last two entries are for "waiting"."""
    obs = np.zeros(len(PLACES) + 2, np.float32)
    if state.name == "waiting":
        obs[-2:] = 1, state.side
    else:
        obs[PLACES.index(State(state.name) if state.name in ALIKE else state)] = 1
    return BRIGHTNESS * obs


@dataclass(frozen=True)
class Layout:
    """How a project uses the tracks.

    starts       the tracks that an episode may start on. One named twice is twice as likely.
    continuous   whether actions are.
    lead_in      choices before the track, for a learner who may update on one episode alone.
    second_best  the reward of one wrong action. If it is high, greed alone gets stuck on it.
    """

    starts: Sequence[str]
    continuous: bool = False
    lead_in: int = 0
    second_best: float = -1.0


class Foul(Exception):
    """The program broke a rule of the env. The message speaks to the learner."""


@dataclass
class Logbook:
    """What all the envs of one run have seen. `on_step` is called before each step."""

    budget: int
    on_step: Callable[[int], None]
    steps: int = 0
    envs: int = 0
    seeds: Counter[int] = field(default_factory=Counter)
    actions: dict[State, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))

    def note_seed(self, seed: int) -> None:
        self.seeds[seed] += 1
        if self.seeds[seed] > MOST_REPEATS + self.envs:
            raise Foul(
                "You give reset the same seed again and again, so every episode starts alike. "
                "Seed only each env's first reset."
            )

    def note_step(self, state: State, action: np.ndarray) -> None:
        self.on_step(self.steps)
        self.steps += 1
        self.actions[state].append(action)
        if self.steps > 2 * self.budget + 4096:  # which leaves room for a last batch, and for tests
            raise Foul(
                f"It was given steps={self.budget:,}, and is still going after {self.steps:,}. "
                "Count every step of every env, and not episodes or updates."
            )


def checked_action(action: object, continuous: bool) -> np.ndarray:
    """The action as an integer, or as floats where the bounds are ±1."""
    if not continuous:
        if action not in Discrete(len(OPTIONS)):
            raise Foul(
                f"The action {action!r} is not in Discrete({len(OPTIONS)}). It must be one integer "
                "below env.action_space.n. int(...) makes one of a tensor."
            )
        return np.array(action)

    given = np.asarray(action, float)
    if given.shape != LOW.shape:
        raise Foul(
            f"The action has the shape {list(given.shape)}, but env.action_space has "
            f"{list(LOW.shape)}. Has it kept a batch dimension?"
        )
    if not np.isfinite(given).all():
        raise Foul(f"The action is {given}. Look for the log of 0, or an exp that overflows.")
    scaled = 2 * (given - LOW) / (HIGH - LOW) - 1
    if np.abs(scaled).max() > 1 + ROUNDING:
        raise Foul(
            f"The action {given.round(2)} is outside the env's bounds, from {LOW} to {HIGH}. "
            "Rescale an action a in [−1, 1] to low + (a + 1) / 2 × (high − low)."
        )
    return scaled


class Outcome(NamedTuple):
    following: State
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    next_start: State | None = None  # of the next episode, if that is not left to chance


class Tracks(gym.Env):
    """One copy of the env. It raises `Foul` where a real env would go on, and mislead."""

    def __init__(self, layout: Layout, logbook: Logbook, seed: int) -> None:
        self.layout = layout
        self.logbook = logbook
        self.observation_space = Box(-np.inf, np.inf, observe(OVER).shape)
        self.action_space = Box(LOW, HIGH) if layout.continuous else Discrete(len(OPTIONS))

        # Seeded from the start, so that a verdict repeats even if the learner seeds nothing.
        self.np_random = np.random.default_rng([seed, logbook.envs])
        self.action_space.seed(int(self.np_random.integers(2**31)))
        logbook.envs += 1

        self.route: list[State] = []  # the present state, and any that are sure to follow
        self.next_start: State | None = None

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self.logbook.note_seed(seed)

        self.route = [self.next_start] if self.next_start else []
        self.next_start = None
        if self.layout.lead_in or not self.route:
            self.route += [self._random_state(["choice"]) for _ in range(self.layout.lead_in)]
            self.route.append(self._random_state(self.layout.starts))
        return observe(self.route[0]), {}

    def step(self, action: object) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self.route:
            raise Foul(
                "You call step on an env whose episode is over, or has not begun. "
                "Call reset first, and again after each step that is terminated or truncated."
            )
        state = self.route[0]
        taken = checked_action(action, self.layout.continuous)
        self.logbook.note_step(state, taken)

        outcome = self._outcome(state, taken)
        if len(self.route) > 1:  # the lead-in goes on
            outcome = Outcome(self.route[1], outcome.reward)
        is_last = outcome.terminated or outcome.truncated
        self.route = [] if is_last else [outcome.following, *self.route[2:]]
        self.next_start = outcome.next_start
        return observe(outcome.following), outcome.reward, outcome.terminated, outcome.truncated, {}

    def _random_state(self, names: Sequence[str]) -> State:
        name = names[int(self.np_random.integers(len(names)))]
        if name in ("still", "approach"):
            return State(name)
        sides = OPTIONS if name in CHOICES else SIDES
        return State(name, sides[int(self.np_random.integers(len(sides)))])

    def _outcome(self, state: State, action: np.ndarray) -> Outcome:
        name, side = state
        opposite = State("reward", -side)
        match name:
            case "delay":
                return Outcome(State("reward", side))
            case "termination":
                return Outcome(State("landing", side), terminated=True, next_start=opposite)
            case "time limit":
                return Outcome(State("landing", side), truncated=True, next_start=opposite)
            case "end":
                return Outcome(OVER, terminated=True, next_start=State("coin", side))
            case "cut":
                return Outcome(State("still"), truncated=True, next_start=State("coin", side))
            case "fork":
                return Outcome(State("outcome", side), truncated=True)
            case "approach":
                return Outcome(self._random_state(["choice"]), truncated=True)
            case "choice":
                return Outcome(OVER, self._worth(action, int(side)), terminated=True)
            case "promise":
                return Outcome(State("waiting", self._worth(action, int(side))))
        return Outcome(OVER, float(side), terminated=True)

    def _worth(self, action: np.ndarray, option: int) -> float:
        """1 for the best action."""
        if self.layout.continuous:
            return 1 - float(np.square(action - BEST[option]).sum())
        return (1.0, self.layout.second_best, -1.0)[(int(action) - option) % len(OPTIONS)]
