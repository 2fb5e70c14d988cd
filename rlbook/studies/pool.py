"""Where a study's runs take place. Each function yields a line for every run, whatever becomes of it."""

from collections.abc import Generator, Mapping
from concurrent.futures import BrokenExecutor
from typing import Any

from rlbook._utils.checks import import_extra
from rlbook.studies.trial import failure, run

Todo = list[tuple[str, int]]
Plans = Mapping[str, Mapping[str, Any]]
Lines = Generator[dict[str, Any], None, None]


def locally(todo: Todo, plans: Plans, jobs: int) -> Lines:
    """A process that dies takes the pool with it. The runs then go one at a time, until that one is found."""
    import joblib

    left, singly, jobs = list(todo), False, jobs if len(todo) > 1 else 1
    while left:
        now = left[:1] if singly else list(left)
        calls = (joblib.delayed(run)(arm, seed, plans[arm]) for arm, seed in now)
        try:
            for line in joblib.Parallel(jobs, batch_size=1, return_as="generator_unordered")(calls):
                left.remove((line["arm"], line["seed"]))
                yield line
        except BrokenExecutor as error:
            if singly:
                yield failure(*left.pop(0), RuntimeError(f"Its process died. {error}"))
            singly = not singly


def on_cluster(todo: Todo, plans: Plans, client: Any) -> Lines:
    distributed = import_extra("distributed", "dask")
    # In a wrapper, or Dask would search the plan for tasks of its own.
    futures = {
        client.submit(_Run(arm, seed, plans[arm]), pure=False): (arm, seed) for arm, seed in todo
    }
    try:
        for future in distributed.as_completed(futures):
            try:
                line = future.result()
            except Exception as error:  # its workers died, or could not import what it needs
                line = failure(*futures[future], error)
            yield line
    finally:
        client.cancel(list(futures))


class _Run:
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self) -> dict[str, Any]:
        return run(*self.arguments)
