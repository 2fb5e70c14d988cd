"""Keeping the processes of a torch.distributed group, its ranks, in step on one agent."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import torch.distributed as dist

from rlbook._utils import ranks, seeding
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.option_values import to_json
from rlbook.envs import Env
from rlbook.runner import EpisodeEnd, Runner
from rlbook.state.tensors import tensors_of

T = TypeVar("T")


class Failure(NamedTuple):
    """What a rank that has failed sends in place of its share."""

    message: str


class RankGroup:
    """Gives every rank the weights and step count of rank 0, and a `seed` of its own.

    With one process, as is usual, each method does nothing or returns what it was given.
    """

    def __init__(self, agent: Agent, env: Env, steps: int) -> None:
        self.is_alone = ranks.size() == 1
        self.seed = agent.options.seed
        if self.is_alone:
            return
        require_parallel(agent)
        _require_alike(ranks.gathered(_plan(agent, env, steps)))

        self.seed, agent.steps = ranks.gathered((self.seed, agent.steps))[0]
        for tensor in tensors_of(agent).values():
            packed = tensor.contiguous()
            dist.broadcast(packed, 0)
            tensor.copy_(packed)
        if ranks.rank() > 0:
            self.seed = seeding.derive(self.seed, "rank", ranks.rank())

    def in_step(self) -> AbstractContextManager[None]:
        """For an update: optimisers and running moments pool their inputs over all ranks."""
        return nullcontext() if self.is_alone else _in_step()

    def reporting_errors(self) -> AbstractContextManager[None]:
        """For work that a rank does alone. If it fails, the others hear at `pool` or `wait`."""
        return nullcontext() if self.is_alone else _reporting_errors()

    def pool(self, runner: Runner, start: int) -> tuple[int, list[EpisodeEnd]]:
        """All ranks' transitions since the runner's step `start`, and episodes dated from it."""
        taken = runner.steps - start
        episodes = [episode._replace(step=episode.step - start) for episode in runner.episodes]
        if self.is_alone:
            return taken, episodes

        shares = _exchange((taken, episodes))
        total = sum(count for count, _ in shares)
        # The ranks step side by side, so each one's steps are stretched over the total.
        dated = [
            episode._replace(step=episode.step * total // max(count, 1))
            for count, own in shares
            for episode in own
        ]
        return total, sorted(dated, key=lambda episode: episode[:-1])

    def average(self, metrics: dict[str, float]) -> dict[str, float]:
        """Each metric's mean over the ranks that have it."""
        if self.is_alone:
            return metrics
        each = ranks.gathered(metrics)
        names = dict.fromkeys(name for own in each for name in own)
        return {name: fmean(own[name] for own in each if name in own) for name in names}

    def rank_0_finds(self, condition: Callable[[Agent], object], agent: Agent) -> bool:
        """Whether a condition holds. Only rank 0 asks, so that all ranks get the same answer."""
        with self.reporting_errors():
            holds = ranks.rank() == 0 and bool(condition(agent))
        return _exchange(holds)[0]

    def wait(self) -> None:
        """Wait for the last of rank 0's watchers."""
        _exchange(None)


def require_parallel(agent: Agent) -> None:
    """Refuse several ranks to an agent that cannot share its update."""
    if ranks.size() > 1 and not agent.parallel:
        raise ValueError(
            f"{type(agent).__name__} cannot train on {ranks.size()} processes under "
            "torch.distributed. Use rl.A2C or rl.PPO, or launch one process. "
            "To run several seeds at once, use rl.study."
        )


def _plan(agent: Agent, env: Env, steps: int) -> dict[str, Any]:
    """All in which the ranks must agree."""
    options = vars(agent.options).items()
    return {name: to_json(x) for name, x in options if name not in ("seed", "device")} | {
        "steps": steps,
        "number of copies": getattr(env, "num_envs", 1),
        "class": type(agent).__name__,
        "networks": [list(tensor.shape) for tensor in tensors_of(agent).values()],
    }


def _require_alike(plans: list[dict[str, Any]]) -> None:
    first, *others = plans
    for rank, other in enumerate(others, 1):
        for name in first:
            if first[name] != other.get(name):
                raise ValueError(
                    f"Ranks 0 and {rank} differ in their {name}: {first[name]} and "
                    f"{other.get(name)}. Build the agent and the env alike on every rank, and "
                    "train for the same steps."
                )


@contextmanager
def _in_step() -> Iterator[None]:
    ranks.in_step = True
    try:
        yield
    finally:
        ranks.in_step = False


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        ranks.gathered(Failure(f"{type(error).__name__}: {error}"))
        raise


def _exchange(value: T) -> list[T]:
    values = ranks.gathered(value)
    for rank, received in enumerate(values):
        if isinstance(received, Failure):
            raise RuntimeError(f"Rank {rank} stopped with {received.message}")
    return values
