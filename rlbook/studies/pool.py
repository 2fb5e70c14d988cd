"""Where a study's runs take place. Both functions yield an outcome for each run, as it ends."""

from collections.abc import Generator
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import TYPE_CHECKING

from rlbook._utils.checks import import_extra
from rlbook.studies.plans import Plans
from rlbook.studies.trial import Outcome, failure, run

if TYPE_CHECKING:
    from distributed import Client

Todo = list[tuple[str, int]]  # the arm and the seed of each run
Outcomes = Generator[Outcome, None, None]


def locally(todo: Todo, plans: Plans, jobs: int) -> Outcomes:
    """In `jobs` processes of this machine.

    A process that dies takes the whole pool with it. The runs then go one at a time, until the one
    that kills its process is found.
    """
    import joblib

    if len(todo) <= 1:
        jobs = 1  # not worth starting a process
    left = list(todo)
    one_at_a_time = False
    while left:
        now = left[:1] if one_at_a_time else list(left)
        calls = (joblib.delayed(run)(arm, seed, plans[arm]) for arm, seed in now)
        parallel = joblib.Parallel(jobs, batch_size=1, return_as="generator_unordered")
        try:
            for outcome in parallel(calls):
                left.remove((outcome.line["arm"], outcome.line["seed"]))
                yield outcome
        except BrokenExecutor as error:
            if one_at_a_time:
                arm, seed = left.pop(0)
                yield failure(arm, seed, RuntimeError(f"Its process died. {error}"))
            one_at_a_time = not one_at_a_time


def on_cluster(todo: Todo, plans: Plans, client: "Client") -> Outcomes:
    """On the workers of a Dask cluster."""
    distributed = import_extra("distributed", "dask")
    futures = {}
    for arm, seed in todo:
        # Given the plan as an argument, Dask would search it for tasks of its own.
        future = client.submit(partial(run, arm, seed, plans[arm]), pure=False)
        futures[future] = arm, seed
    try:
        for future in distributed.as_completed(futures):
            try:
                outcome = future.result()
            except Exception as error:  # its workers died, or could not import what it needs
                arm, seed = futures[future]
                outcome = failure(arm, seed, error)
            yield outcome
    finally:
        client.cancel(list(futures))
