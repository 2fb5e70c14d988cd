"""The one loop that drives every agent."""

import math
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rlbook import ranks, seeding
from rlbook.agent import Agent
from rlbook.digests import task_of
from rlbook.envs import Env
from rlbook.guard import Guard
from rlbook.history import History
from rlbook.runner import Runner
from rlbook.schedules import Linear
from rlbook.state.attributes import is_library
from rlbook.team import Team
from rlbook.validation import name_of, whole_number

# On another task, the observation normaliser's past counts for at most this many samples. A long past would hold
# the new inputs far from 0 for as long again. On the same task it all counts, or the policy's inputs would shift.
PAST_SAMPLES = 1_000


class Place(NamedTuple):
    """Where an agent's training stands between two calls."""

    runner: Runner
    seed: int
    task: str | None


# Kept beside the agents, not in them, so that an agent can be copied or pickled without its env.
_places: WeakKeyDictionary[Agent, Place] = WeakKeyDictionary()
_same_task: WeakKeyDictionary[Agent, Env] = WeakKeyDictionary()


def train(
    agent: Agent,
    env: Env,
    steps: int,
    *,
    watch: Iterable[Callable[[Agent], Any]] = (),
    progress: bool = True,
    threads: int = 1,
) -> History:
    """Collect and update for `steps` more transitions over all copies, rounded up to a whole update.

    Returns `agent.history`. A second call goes on where the first stopped, also after an interrupt or an error.
    Each function in `watch` is called with the agent after every update. So are its methods `start` and `finish`, if
    it has them, before the first and at the end. `threads` is torch's thread count meanwhile: one is fastest for small
    networks. Under torch.distributed, all ranks train one agent, and only rank 0 calls its watchers.
    """
    from tqdm.auto import tqdm  # in a notebook, it imports ipywidgets

    if not isinstance(agent, Agent):
        raise ValueError(f"train takes an agent first, as in rl.train(rl.PPO(env), env, steps=...), not {agent!r}.")
    steps, watchers = whole_number("steps", steps), _watchers(watch, env)
    agent.options.require_hooks()
    team = Team(agent, env, steps)
    require_learning(agent, steps)
    if ranks.rank():
        watchers, progress = [], False
    _keep_freed_memory()
    runner, guard, end = _runner_for(agent, env, team.seed), Guard(agent), agent.steps + steps
    horizon, size = agent.options.horizon, agent.options.horizon * runner.n
    if (left := agent.warmup_left()) > math.ceil(steps / size) * size:
        warnings.warn(
            f"{type(agent).__name__} will learn nothing in {steps:,} steps: its warm-up needs {left:,} more "
            "transitions in the replay. Train for longer, or lower `warmup`.",
            stacklevel=2,
        )
    collect: Any = runner.collect_episodes if agent.whole_episodes else runner.collect
    collect = partial(collect, off_policy=True) if agent.off_policy and not agent.whole_episodes else collect
    steady, layer_seed = agent.steady_layers(), seeding.derive(team.seed, "layers")
    users_watch = not all(map(is_library, watchers))  # such a watcher may replace a network

    with ExitStack() as stack:
        stack.enter_context(_interruptible(agent))
        stack.enter_context(seeding.torch_threads(whole_number("threads", threads)))
        with team.reporting():
            for watcher in filter(lambda x: hasattr(x, "start"), watchers):
                watcher.start(agent)
        for watcher in filter(lambda x: hasattr(x, "finish"), reversed(watchers)):
            stack.callback(watcher.finish, agent)
        bar = stack.enter_context(tqdm(total=steps, unit="step", unit_scale=True, leave=False, disable=not progress))
        while agent.steps < end:
            start, before, intrusions = runner.steps, agent.steps, runner.intrusions
            if users_watch and guard.refresh():
                steady = agent.steady_layers()
            # Seeded by the step, so that dropout draws the same whether or not the run was saved or split.
            with seeding.torch_seeded(layer_seed + agent.steps, agent.device):
                with team.reporting(), seeding.evaluating_layers(steady):
                    batch = collect(agent.act, horizon)
                taken, episodes = team.pool(runner, start)
                with team:
                    metrics = guard.learn(batch)
            agent.steps += taken
            for step, _, total, length in episodes:
                agent.history.record(before + step, {"episode_return": total, "episode_length": length})
            agent.history.record(agent.steps, team.average(metrics))
            if runner.intrusions > intrusions and before > end - steps:
                warnings.warn(
                    "A watcher uses the training env, which cuts episodes short. Give it its own.", stacklevel=2
                )
            if episodes:
                bar.set_postfix_str(f"return {episodes[-1].total:.4g}", refresh=False)
            bar.update(min(agent.steps, end) - before)
            with team.reporting():
                for watcher in watchers:
                    watcher(agent)
        team.part()
    return agent.history


def require_learning(agent: Agent, steps: int, fix: Callable[[str, float], str] | None = None) -> None:
    """Refuse a run in which a schedule holds the size of every step at 0, and warn of one in which it gets there."""
    for name in ("lr", "max_kl"):
        schedule = getattr(agent.options, name, getattr(agent, name, None))
        if not isinstance(schedule, Linear) or schedule(agent.steps + steps - 1) or schedule(agent.steps + steps):
            continue
        spent = schedule.after + schedule.steps
        if agent.steps < spent:
            warnings.warn(f"{name} is 0 from step {spent:,}, so learning stops there. Lengthen it.", stacklevel=3)
            continue
        anew = f"rl.schedules.Linear({schedule.start:g}, 0, {steps:_}, after=agent.steps)"
        line = f"agent.set_options({name}={anew})" if hasattr(agent.options, name) else f"agent.{name} = {anew}"
        raise ValueError(
            f"{name} has been 0 since step {spent:,}, and this agent has taken {agent.steps:,}, so it would learn "
            f"nothing. A schedule counts all of an agent's steps. To start one from here: "
            f"{fix(name, schedule.start) if fix else line}"
        )


def resume_on(agent: Agent, env: Env) -> None:
    """Declare that `env` is the very task that this agent has trained on, so that its normaliser keeps all its past."""
    _same_task[agent] = env


@contextmanager
def _interruptible(agent: Agent) -> Iterator[None]:
    """Stopping a run is no accident, so a notebook shows a few lines in place of the traceback."""
    try:
        yield
    except KeyboardInterrupt as stop:
        place = traceback.extract_tb(stop.__traceback__)[-1]
        lines = [
            f"KeyboardInterrupt, in {place.name}, after {agent.steps:,} steps. The agent and its history are intact.",
            "To go on, call rl.train with this agent again. A cell that builds the agent would start afresh.",
            *getattr(stop, "__notes__", ()),
        ]
        vars(stop)["_render_traceback_"] = lambda: lines
        raise


def _keep_freed_memory() -> None:
    """Linux's malloc hands large blocks back at once, so that each update pays for its pages anew.

    After it has freed one block of this size, it keeps all smaller ones. The block is never touched.
    """
    np.empty(30 * 2**20, np.uint8)


def _watchers(watch: Any, env: Env) -> list[Any]:
    watchers = [watch] if callable(watch) else list(watch)
    for watcher in watchers:
        if not callable(watcher) or isinstance(watcher, type):
            raise ValueError(f"watch takes functions of the agent, such as rl.plots.Live(), not {watcher!r}.")
        if getattr(watcher, "needs_own_env", False) and watcher.env is env:
            raise ValueError(f"{name_of(watcher)} was given the training env. Make another for it, with rl.make.")
    return watchers


def _runner_for(agent: Agent, env: Env, seed: int) -> Runner:
    place = _places.get(agent)
    if place is not None and place.runner.env is env and (place.seed, place.task) == (seed, agent._task):
        return place.runner
    # The step count joins the seed, so that a loaded agent does not replay its first episodes.
    runner = Runner(env, seed=seeding.derive(seed, "train", agent.steps))
    agent.spaces.require(runner.spaces, "this env")
    if agent.obs_moments is not None:
        before, agent._task = agent._task, task_of(env)
        is_same = _same_task.get(agent) is env or (before is not None and before == agent._task)
        if not is_same:
            agent.obs_moments.count.clamp_(max=PAST_SAMPLES)
    if ranks.rank():
        agent.rng.manual_seed(seeding.derive(seed, "agent", agent.steps))
    _places[agent] = Place(runner, seed, agent._task)
    return runner
