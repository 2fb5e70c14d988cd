"""What carries over from one call of `rl.train` to the next: episodes under way, and the task."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from rlbook._utils import ranks, seeding
from rlbook.agents.base.agent import Agent
from rlbook.envs import Env
from rlbook.runner import Runner
from rlbook.training.digests import task_of

# On another task, the observation normaliser's past counts for at most this many samples. A long
# past would hold the new inputs far from 0 for as long again. On the same task it all counts, or
# the policy's inputs would shift.
PAST_SAMPLES = 1_000
DATASET = "a dataset"  # in place of a task's digest


class Place(NamedTuple):
    """Where an agent's training stands between two calls."""

    runner: Runner
    seed: int
    task: str | None


# Kept beside the agents, not in them, so that an agent can be copied or pickled without its env.
_places: WeakKeyDictionary[Agent, Place] = WeakKeyDictionary()
_same_task: WeakKeyDictionary[Agent, Env] = WeakKeyDictionary()


def runner_for(agent: Agent, env: Env, seed: int) -> Runner:
    """The runner that this agent last trained with on this env, or else a new one."""
    place = _places.get(agent)
    if place and place.runner.env is env and (place.seed, place.task) == (seed, agent._task):
        return place.runner

    # The step count joins the seed, so that a loaded agent does not replay its first episodes.
    runner = Runner(env, seed=seeding.derive(seed, "train", agent.steps))
    agent.spaces.require(runner.spaces, "this env")
    agent._meet(runner)
    _meet_task(agent, env)
    if ranks.rank() > 0:  # or every rank would draw the same actions
        agent.rng.manual_seed(seeding.derive(seed, "agent", agent.steps))
    _places[agent] = Place(runner, seed, agent._task)
    return runner


def resume_on(agent: Agent, env: Env) -> None:
    """Declare that `env` is the task that this agent trained on, so that all its past counts."""
    _same_task[agent] = env


def note_dataset(agent: Agent) -> None:
    """An agent that begins on a dataset is taken to go on in the env that the data is from."""
    if agent._task is None and agent not in _places:
        agent._task = DATASET


def _meet_task(agent: Agent, env: Env) -> None:
    if agent.obs_moments is None:
        return
    task = task_of(env)
    is_declared = _same_task.get(agent) is env or agent._task == DATASET
    is_same = is_declared or (task is not None and task == agent._task)
    if not is_same:
        agent.obs_moments.count.clamp_(max=PAST_SAMPLES)
    agent._task = task
