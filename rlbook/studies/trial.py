"""One seed of one arm, as the line that a study stores."""

import math
import pickle
import threading
import traceback
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import NamedTuple, SupportsFloat

import numpy as np

from rlbook._utils import seeding
from rlbook.agents.base import defaults
from rlbook.agents.base.agent import Agent
from rlbook.envs.factory import make
from rlbook.history import INFO, Series
from rlbook.studies.plans import EDITION, Measure, Plan, Training
from rlbook.studies.results import Line, stretch_ends
from rlbook.training.evaluate import Evaluation, evaluate
from rlbook.training.loop import train

CURVE_POINTS = 50
CURVE_EPISODES = 20  # of each evaluation during training
EVALUATION_COPIES = 10  # whatever the arm's n, so that all arms meet the same episodes

# The significant digits that are stored.
CURVE_DIGITS = 4
SCORE_DIGITS = 6
STEP_DIGITS = 9

# A cluster's worker may have several threads, and a run sets torch's global seed and thread count.
_one_run_at_a_time = threading.RLock()


class Outcome(NamedTuple):
    """What became of a run."""

    line: Line
    error: Exception | None = None


def run(arm: str, seed: int, plan: Plan) -> Outcome:
    """Carry out the plan with this seed. An error is returned, and not raised."""
    plan = dict(plan)
    edition = plan.pop(EDITION)
    try:
        with _one_run_at_a_time, seeding.torch_threads(1), defaults.of_edition(edition):
            if "env" in plan:
                found = _train_agent(Training.of(plan), seed)
            else:
                found = _call_function(plan, seed)
    except Exception as error:
        return failure(arm, seed, error)
    return Outcome({"arm": arm, "seed": seed, **found})


def failure(arm: str, seed: int, error: Exception) -> Outcome:
    """A failed run's outcome, in a form that can cross from one process to another."""
    message = f"{type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(message)
    error.add_note(f"This was seed {seed} of the arm {arm!r}.")
    return Outcome({"arm": arm, "seed": seed, "error": message, "traceback": trace}, error)


def _train_agent(plan: Training, seed: int) -> Line:
    with closing(make(plan.env, plan.n, **plan.env_options)) as env:
        agent = plan.agent(env, seed=seed, **plan.options)
        evaluations = EvaluationCurves(plan, seed)
        evaluations(agent)
        watch = [evaluations] if evaluations.steps else []
        history = train(agent, env, plan.steps, watch=watch, progress=False)
    evaluation = _evaluate(agent, plan, plan.episodes, seeding.derive(seed, "evaluation"))

    ends = stretch_ends(plan.steps, CURVE_POINTS)
    curves = {name: series.binned(ends).values for name, series in history.items()}
    curves |= evaluations.curves()
    line: Line = {
        "returns": _rounded(evaluation.returns, SCORE_DIGITS),
        "curves": {name: _rounded(values, CURVE_DIGITS) for name, values in curves.items()},
    }
    if evaluations.steps:
        line["steps"] = dict.fromkeys(evaluations.curves(), evaluations.steps)

    infos = {name: x for name, x in evaluation.summary().items() if INFO in name}
    if infos:
        line["measures"] = _rounded_by_name(infos)
    if plan.measure is not None:
        line["measures"] = line.get("measures", {}) | _measured(agent, plan.measure)
    return line


class EvaluationCurves:
    """A watcher that evaluates at the start, every so many steps, and at the end."""

    def __init__(self, plan: Training, seed: int) -> None:
        self.plan = plan
        self.seed = seeding.derive(seed, "validation")  # other episodes than the final score's
        self.steps = []
        if plan.evaluate_every is not None:
            self.steps = [*range(0, int(plan.steps), int(plan.evaluate_every)), int(plan.steps)]
        self.points: list[dict[str, float]] = []
        self._start: int | None = None  # an agent may come with steps of its own

    def __call__(self, agent: Agent) -> None:
        if self._start is None:
            self._start = agent.steps
        due = bisect_right(self.steps, agent.steps - self._start) - len(self.points)
        if due:  # a long update may pass several
            episodes = min(self.plan.episodes, CURVE_EPISODES)
            self.points += [_evaluate(agent, self.plan, episodes, self.seed).summary()] * due

    def curves(self) -> dict[str, np.ndarray]:
        names = dict.fromkeys(name for point in self.points for name in point)
        return {name: np.array([x.get(name, np.nan) for x in self.points]) for name in names}


def _evaluate(agent: Agent, plan: Training, episodes: int, seed: int) -> Evaluation:
    copies = min(int(episodes), EVALUATION_COPIES)
    with closing(make(plan.env, copies, **plan.env_options)) as env:
        return evaluate(
            agent, env, episodes, seed=seed, explore=plan.explore, max_steps=plan.max_steps
        )


def _measured(agent: Agent, measure: Measure) -> dict[str, float | None]:
    found = measure(agent)
    try:
        return _rounded_by_name(found)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        raise ValueError(
            f"measure must return a dict with one number per name, not {found!r}."
        ) from None


def _call_function(plan: Plan, seed: int) -> Line:
    options = dict(plan)
    function = options.pop("agent")
    found = function(seed=seed, **options)
    try:
        curves = {name: x for name, x in found.items() if isinstance(x, Series)}
        numbers = {name: x for name, x in found.items() if name not in curves and name != "score"}
        returns = _rounded(np.ravel(found["score"]), SCORE_DIGITS)
        line = {
            "returns": returns,
            "curves": {name: _rounded(x.values, CURVE_DIGITS) for name, x in curves.items()},
            "steps": {name: _rounded(x.steps, STEP_DIGITS) for name, x in curves.items()},
            "measures": _rounded_by_name(numbers),
        }
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        raise ValueError(
            'A study with no env needs a function that returns a dict: a "score", which is a '
            "number or a list of returns, and by any other name a number or an rl.Series. "
            f"This one returned {found!r}."
        ) from None
    if not returns or None in returns:
        raise FloatingPointError(
            f"The score is {found['score']!r}. It must be one or more finite numbers."
        )
    return line


def _rounded(values: Iterable[SupportsFloat], digits: int) -> list[float | None]:
    """Short numbers for JSON, with None for NaN and infinity, which it lacks."""
    return [float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in map(float, values)]


def _rounded_by_name(numbers: Mapping[str, SupportsFloat]) -> dict[str, float | None]:
    return dict(zip(numbers, _rounded(numbers.values(), SCORE_DIGITS), strict=True))
