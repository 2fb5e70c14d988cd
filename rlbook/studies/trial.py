"""One seed of one arm, as the line that a study stores."""

import math
import pickle
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from rlbook._utils import seeding
from rlbook.agents.base.agent import Agent
from rlbook.envs.factory import make
from rlbook.history import Series
from rlbook.studies.results import stretch_ends
from rlbook.training.evaluate import evaluate
from rlbook.training.loop import train

POINTS = 50  # per stored curve
CAP = "evaluation.max_steps"  # a plan's key for it, which no option of an agent can have

Measure = Callable[[Agent], Mapping[str, float]]


# A cluster's worker may have several threads, and a run sets torch's global seed and thread count.
_alone = threading.RLock()


def run(arm: str, seed: int, plan: Mapping[str, Any]) -> dict[str, Any]:
    """The run's line, or what `failure` makes of its error."""
    plan = dict(plan)
    try:
        with _alone, seeding.torch_threads(1):
            found = (
                _experiment(plan.pop("agent"), seed, plan)
                if "env" not in plan
                else _training(seed, **plan)
            )
    except Exception as error:
        return failure(arm, seed, error)
    return {"arm": arm, "seed": seed, **found}


def failure(arm: str, seed: int, error: BaseException) -> dict[str, Any]:
    """A failed run's line. Its "exception" can cross from one process to another."""
    line = {"arm": arm, "seed": seed, "error": f"{type(error).__name__}: {error}"}
    line["traceback"] = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(line["error"])
    error.add_note(f"This was seed {seed} of the arm {arm!r}.")
    return line | {"exception": error}


def _training(
    seed: int,
    *,
    agent: Any,
    env: Any,
    n: int,
    steps: int,
    episodes: int,
    explore: bool,
    measure: Measure | None,
    **options: Any,
) -> dict[str, Any]:
    env_options, max_steps = options.pop("env_options", {}), options.pop(CAP, None)
    with closing(make(env, n, **env_options)) as copies:
        learner = agent(copies, seed=seed, **options)
        history = train(learner, copies, steps, progress=False)
    # The same evaluation, whatever the arm's n.
    with closing(make(env, min(int(episodes), 10), **env_options)) as copies:
        starts = seeding.derive(seed, "evaluation")
        returns = evaluate(
            learner, copies, episodes, seed=starts, explore=explore, max_steps=max_steps
        ).returns
    ends = stretch_ends(steps, POINTS)
    curves = {name: _rounded(series.binned(ends).values, 4) for name, series in history.items()}
    line: dict[str, Any] = {"returns": _rounded(returns, 6), "curves": curves}
    if measure is None:
        return line
    found = measure(learner)
    try:
        return line | {"measures": dict(zip(found, _rounded(found.values(), 6), strict=True))}
    except (AttributeError, RuntimeError, TypeError, ValueError):
        raise ValueError(
            f"measure must return a dict with one number per name, not {found!r}."
        ) from None


def _experiment(function: Callable[..., Any], seed: int, options: dict[str, Any]) -> dict[str, Any]:
    found = function(seed=seed, **options)
    try:
        curves = {name: x for name, x in found.items() if isinstance(x, Series)}
        numbers = {name: x for name, x in found.items() if name not in curves and name != "score"}
        line = {
            "returns": _rounded(np.ravel(found["score"]), 6),
            "curves": {name: _rounded(x.values, 4) for name, x in curves.items()},
            "steps": {name: _rounded(x.steps, 9) for name, x in curves.items()},
            "measures": dict(zip(numbers, _rounded(numbers.values(), 6), strict=True)),
        }
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        raise ValueError(
            'A study with no env needs a function that returns a dict: a "score", which is a number or a list of '
            f"returns, and by any other name a number or an rl.Series. This one returned {found!r}."
        ) from None
    if not line["returns"] or None in line["returns"]:
        raise FloatingPointError(
            f"The score is {found['score']!r}. It must be one or more finite numbers."
        )
    return line


def _rounded(values: Iterable[Any], digits: int) -> list[float | None]:
    return [float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in map(float, values)]
