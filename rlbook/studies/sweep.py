"""Running the seeds and arms of a study."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium as gym

from rlbook._utils.checks import name_of, suggest, whole_number
from rlbook._utils.files import locked
from rlbook.envs.factory import Source
from rlbook.studies import resume
from rlbook.studies.pool import locally, on_cluster
from rlbook.studies.results import Study
from rlbook.studies.settings import describe
from rlbook.studies.trial import CAP, Measure
from rlbook.training.digests import digests


def study(
    agent: Callable[..., Any],
    env: Source | None = None,
    *,
    steps: int | None = None,
    n: int = 1,
    seeds: int | Iterable[int] = 5,
    options: Mapping[str, Any] | None = None,
    env_options: Mapping[str, Any] | None = None,
    arms: Mapping[str, Mapping[str, Any]] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    episodes: int = 100,
    explore: bool = False,
    max_steps: int | None = None,
    measure: Measure | None = None,
    floors: Mapping[str, float] | None = None,
    path: str | os.PathLike | None = None,
    trust: Iterable[str] = (),
    jobs: int = -1,
    client: Any = None,
    progress: bool = True,
) -> Study:
    """Train `agent(rl.make(env, n, **env_options), seed=seed, **options)` for each seed and arm, and evaluate it.

    `arms` maps names to options of their own, and `grid` tries every combination of its values. Either may also vary
    "agent", "env", "env_options", "n" and "steps". `measure(agent)` gives further numbers by name for each trained
    agent, which `scores` and `compare` take as metrics.
    `floors` records, by arm, a score that a healthy run clears easily.
    `episodes`, `explore` and `max_steps` are for the evaluation, as in `rl.evaluate`.
    With `path`, each run is stored as it ends, and calling again runs only what is missing. That is refused if a
    setting has changed, or any code or value of yours that the runs use, unless `trust` names it.
    Runs take one thread each, in `jobs` processes (-1: one per core), or on the cluster of a Dask `client`.
    A run that fails gives a warning and joins `failures`, and the others go on. If none finishes, the error is raised.

    With no `env`, a run is just `agent(seed=seed, **options)`: any function that returns a dict. Its "score" is a
    number or a list of returns. Its other entries are numbers, which become measures, or `rl.Series`, for curves.
    """
    from tqdm.auto import tqdm

    if client is not None and not hasattr(client, "submit"):
        raise ValueError(
            f"client must be a distributed.Client, not {client!r}. Connect one: Client(cluster)."
        )
    chosen = range(whole_number("seeds", seeds)) if not isinstance(seeds, Iterable) else seeds
    seeds = [whole_number("Each seed", seed, least=0) for seed in chosen]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must be a count, or a list of different seeds, not {seeds}.")
    if "seed" in (options or {}) or any(
        "seed" in part for part in [grid or {}, *(arms or {}).values()]
    ):
        raise ValueError("A study sets each run's seed itself. Pass them as seeds=[...].")
    shared: dict[str, Any] = {
        "agent": agent,
        "env": env,
        "n": n,
        "steps": steps,
        "episodes": episodes,
        "explore": explore,
        "measure": measure,
    }
    shared |= {} if max_steps is None else {CAP: max_steps}
    if env is None and not any("env" in part for part in [grid or {}, *(arms or {}).values()]):
        if (steps, n, episodes, explore, measure, max_steps) != (None, 1, 100, False, None, None):
            raise ValueError(
                "This study has no env. Give one, or pass your function's own arguments as options={...}."
            )
        shared = {"agent": agent}
    shared |= {"env_options": dict(env_options)} if env_options else {}
    plans = {
        name: shared | dict(options or {}) | own
        for name, own in _expand(name_of(agent), arms, grid).items()
    }
    for name in floors or {}:
        if name not in plans:
            raise ValueError(f"floors names {name!r}, which is not an arm. {suggest(name, plans)}")

    before = {
        name: digests(plan) for name, plan in plans.items()
    }  # first, since describing builds an agent
    settings = {name: describe(plan) | {"digests": before[name]} for name, plan in plans.items()}
    stored = result = Study(settings, floors=dict(floors or {}))
    errors = []
    with ExitStack() as stack:
        if path is not None:
            path = Path(path).expanduser()
            refusal = f"Another study is running on {path}. Wait for it, or give this one a path of its own."
            stack.enter_context(locked(path.with_name(f".{path.name}.lock"), refusal))
            stored = resume.resume(
                path, result, plans, [trust] if isinstance(trust, str) else list(trust)
            )
            stack.callback(stored.save, path)
        stack.callback(resume.note_own_changes, result, plans)
        finished = {(run["arm"], run["seed"]) for run in stored.runs}
        todo = [(name, seed) for seed in seeds for name in plans if (name, seed) not in finished]
        if todo and path is not None:
            resume.note_versions(stored, path)
        stored.failures = [
            line for line in stored.failures if (line["arm"], line["seed"]) not in todo
        ]
        sent = {name: _portable(plan) for name, plan in plans.items()}
        lines = locally(todo, sent, jobs) if client is None else on_cluster(todo, sent, client)
        for line in tqdm(
            stack.enter_context(closing(lines)),
            total=len(todo),
            unit="run",
            leave=False,
            disable=not progress,
        ):
            (stored.failures if "error" in line else stored.runs).append(line)
            errors += [line.pop("exception")] if "error" in line else []
            if path is not None:
                stored.save(path)
            if "error" in line and [str(error) for error in errors].count(str(errors[-1])) == 1:
                warnings.warn(
                    f"Seed {line['seed']} of {line['arm']!r} failed with {line['error']}",
                    stacklevel=2,
                )

    def asked(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [line for line in lines if line["arm"] in plans and line["seed"] in seeds]

    result.runs, result.failures = asked(stored.runs), asked(stored.failures)
    result.versions = stored.versions
    if not result.runs:
        raise errors[0]
    return result


def _portable(plan: dict[str, Any]) -> dict[str, Any]:
    """Workers do not know the ids that were registered in this process."""
    if not (isinstance(plan.get("env"), str) and plan["env"] in gym.registry):
        return plan
    spec = gym.registry[plan["env"]]
    return plan | {"env": lambda **options: gym.make(spec, **options)}


def _expand(default: str, arms: Mapping | None, grid: Mapping | None) -> dict[str, dict[str, Any]]:
    grid = {
        key: list(values) if isinstance(values, Iterator) else values
        for key, values in (grid or {}).items()
    }
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable) or not len(list(values)):
            raise ValueError(f"grid[{key!r}] must be a list of the values to try, not {values!r}.")
    expanded = {}
    for (arm, own), *values in itertools.product((arms or {"": {}}).items(), *grid.values()):
        point = dict(zip(grid, values, strict=True))
        labels = [f"{key}={getattr(value, '__name__', value)}" for key, value in point.items()]
        name = ", ".join(filter(None, [str(arm), *labels])) or default
        if name in expanded:
            raise ValueError(
                f"Two arms would both be called {name!r}. Name them yourself with arms={{...}}."
            )
        expanded[name] = dict(own) | point
    return expanded
