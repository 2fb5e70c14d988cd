"""`rl.study`: run each seed of each arm, and store the results as they come."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rlbook._utils.checks import name_of, suggest
from rlbook._utils.files import locked
from rlbook._utils.progress import progress_bar
from rlbook.agents.base import defaults
from rlbook.envs.factory import Source
from rlbook.studies import resume
from rlbook.studies.plans import (
    EDITION,
    EVERY,
    MAX_STEPS,
    Arms,
    Grid,
    Measure,
    Plan,
    Plans,
    checked_seeds,
    expand,
    portable,
)
from rlbook.studies.pool import Outcomes, Todo, locally, on_cluster
from rlbook.studies.results import Line, Study, failure_text
from rlbook.studies.settings import settings_of

if TYPE_CHECKING:
    from distributed import Client

# The arguments of `study` that only the training of an agent uses, as they are if none is given.
NO_TRAINING = {
    "env": None,
    "n": 1,
    "steps": None,
    "episodes": 100,
    "explore": False,
    "measure": None,
}


def study(
    agent: Callable[..., object],
    env: Source | None = None,
    *,
    steps: int | None = None,
    n: int = 1,
    seeds: int | Iterable[int] = 5,
    options: Mapping[str, object] | None = None,
    env_options: Mapping[str, object] | None = None,
    arms: Arms | None = None,
    grid: Mapping[str, Sequence[object]] | None = None,
    episodes: int = 100,
    explore: bool = False,
    max_steps: int | None = None,
    evaluate_every: int | None = None,
    measure: Measure | None = None,
    floors: Mapping[str, float] | None = None,
    path: str | os.PathLike | None = None,
    trust: Iterable[str] = (),
    jobs: int = -1,
    client: "Client | None" = None,
    progress: bool = True,
) -> Study:
    """Train and evaluate an agent for each seed of each arm.

    A run builds `agent(rl.make(env, n, **env_options), seed=seed, **options)`. One that fails gives
    a warning and joins `failures`, and the others go on. If none finishes, the error is raised.

    With no `env`, a run is just `agent(seed=seed, **options)`: any function that returns a dict.
    Its "score" is a number or a list of returns. Its other entries are numbers, which become
    measures, or `rl.Series`, which become curves.

    Args:
        agent: An agent's class, or a function that builds an agent.
        env: What `rl.make` takes.
        steps: Transitions for each run to train on.
        n: Copies of the env.
        seeds: How many seeds, or which.
        options: Keywords for the agent, in every arm.
        env_options: Keywords for the env.
        arms: Names, each with options of its own. These may also be "agent", "env", "env_options",
            "n" and "steps".
        grid: Lists of values for any of the same. Every combination is tried in every arm.
        episodes: Episodes of the evaluation.
        explore: For the evaluation, as in `rl.evaluate`.
        max_steps: For the evaluation, as in `rl.evaluate`.
        evaluate_every: Steps between evaluations during training, of up to 20 episodes each. They
            give the curve "evaluation_return", and leave the training as it would be.
        measure: A function from a trained agent to further numbers by name, which `scores` and
            `compare` take as metrics.
        floors: By arm, a score that a healthy run clears easily. It is only recorded.
        path: A file in which each run is stored as it ends. Calling again runs only what is
            missing. That is refused if a setting has changed, or any code or value of yours that
            the runs use.
        trust: The names of those whose change makes no difference to the stored runs.
        jobs: How many processes, or -1 for one per core. A run takes one thread.
        client: A Dask client, on whose cluster the runs then take place.
        progress: Show a progress bar.
    """
    if client is not None and not hasattr(client, "submit"):
        raise ValueError(
            f"client must be a distributed.Client, not {client!r}. Connect one: Client(cluster)."
        )
    seeds = checked_seeds(seeds)
    training: Plan = {
        "env": env,
        "n": n,
        "steps": steps,
        "episodes": episodes,
        "explore": explore,
        "measure": measure,
    }
    if max_steps is not None:
        training[MAX_STEPS] = max_steps
    if evaluate_every is not None:
        training[EVERY] = evaluate_every
    options = dict(options or {})
    if env_options:
        options = {"env_options": dict(env_options)} | options
    plans = _plans(agent, training, options, arms or {}, grid or {})

    floors = dict(floors or {})
    for name in floors:
        if name not in plans:
            raise ValueError(f"floors names {name!r}, which is not an arm. {suggest(name, plans)}")
    path = None if path is None else Path(path).expanduser()
    edition = resume.edition_for(path)
    with defaults.of_edition(edition):
        result = Study(settings_of(plans), floors=floors, edition=edition)

    with defaults.of_edition(edition), _opened(path, result, plans, trust) as stored:
        finished = {_key(run) for run in stored.runs}
        asked = [(arm, seed) for seed in seeds for arm in plans]
        todo = [key for key in asked if key not in finished]
        if todo and path is not None:
            resume.note_versions(stored, path)
        stored.failures = [line for line in stored.failures if _key(line) not in todo]
        with closing(_started(todo, plans, jobs, client)) as outcomes:
            errors = _record(outcomes, len(todo), stored, path, progress)

    # The file may hold further arms and seeds.
    result.runs = [line for line in stored.runs if _key(line) in asked]
    result.failures = [line for line in stored.failures if _key(line) in asked]
    result.versions = stored.versions
    if not result.runs:
        raise errors[0]
    return result


def _plans(agent: object, training: Plan, options: Plan, arms: Arms, grid: Grid) -> Plans:
    """By arm, what all arms share, and over that what is the arm's own."""
    varied = set(grid).union(*arms.values())
    if "seed" in options or "seed" in varied:
        raise ValueError("A study sets each run's seed itself. Pass them as seeds=[...].")

    if training["env"] is not None or "env" in varied:
        shared = {"agent": agent} | training | options
    elif training != NO_TRAINING:
        raise ValueError(
            "This study has no env. "
            "Give one, or pass your function's own arguments as options={...}."
        )
    elif "env" in options:
        raise ValueError(
            "A study's `env` is for an agent to train on. "
            "Give your function's argument another name."
        )
    else:
        shared = {"agent": agent} | options
    return {name: shared | own for name, own in expand(arms, grid, name_of(agent)).items()}


@contextmanager
def _opened(
    path: Path | None, planned: Study, plans: Plans, trust: Iterable[str]
) -> Iterator[Study]:
    """The study to add runs to. One in a file is locked meanwhile, and saved however this ends."""
    with ExitStack() as stack:
        stored = planned
        if path is not None:
            refusal = (
                f"Another study is running on {path}. "
                "Wait for it, or give this one a path of its own."
            )
            stack.enter_context(locked(path.with_name(f".{path.name}.lock"), refusal))
            trusted = [trust] if isinstance(trust, str) else list(trust)
            stored = resume.resume(path, planned, plans, trusted)
            stack.callback(stored.save, path)
        # This comes before that last save, and both studies hold the same dicts of settings.
        stack.callback(resume.note_own_changes, planned, plans)
        yield stored


def _started(todo: Todo, plans: Plans, jobs: int, client: "Client | None") -> Outcomes:
    plans = {
        arm: portable(plan) | {EDITION: defaults.present_edition()} for arm, plan in plans.items()
    }
    if client is None:
        return locally(todo, plans, jobs)
    return on_cluster(todo, plans, client)


def _record(
    outcomes: Outcomes, total: int, stored: Study, path: Path | None, progress: bool
) -> list[Exception]:
    """Add each run to the study as it ends. It returns the errors, each message once."""
    errors: dict[str, Exception] = {}
    for line, error in progress_bar(outcomes, total=total, unit="run", disable=not progress):
        if error is None:
            stored.runs.append(line)
        else:
            stored.failures.append(line)
        if path is not None:
            stored.save(path)
        if error is not None and str(error) not in errors:
            errors[str(error)] = error
            warnings.warn(failure_text(line), stacklevel=3)
    return list(errors.values())


def _key(line: Line) -> tuple[str, int]:
    return line["arm"], line["seed"]
