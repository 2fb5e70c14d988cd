"""Recording an agent's episodes."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.plain_policy import Policy, as_agent, name_of_policy
from rlbook.envs import Env
from rlbook.episodes import Episode, Episodes, Folder
from rlbook.runner import Runner
from rlbook.runner.rows import Row
from rlbook.runner.runner import shares
from rlbook.trees import Tree, tree_map


class Step(NamedTuple):
    """One copy's part of a row."""

    obs: np.ndarray
    action: Tree
    reward: float
    next_obs: np.ndarray


def demonstrate(
    agent: Policy,
    env: Env,
    episodes: int,
    *,
    path: str | os.PathLike | None = None,
    source: str | None = None,
    seed: int | None = None,
    explore: bool = False,
    max_steps: int | None = None,
) -> Episodes:
    """Play as `rl.evaluate` does, and keep the episodes.

    Args:
        agent: An agent, in which nothing changes, or a function, as for `rl.evaluate`.
        env: The env to play in.
        episodes: How many to play.
        path: A folder, to which each episode is added as it ends.
        source: Who made them. By default, it names the agent and how long it was trained.
        seed: For the env and the agent's draws.
        explore: Act as in training.
        max_steps: Cut each episode off there, with a warning.
    """
    episodes = whole_number("episodes", episodes)
    runner = Runner(env, seed=seeding.resolve(seed))
    agent = as_agent(agent, runner.spaces)
    source = source or _describe(agent)
    folder = None if path is None else Folder(path, runner.spaces)

    finished: list[Episode] = []
    with agent.frozen(seeding.derive(runner.seed, "actions")), seeding.torch_threads(1):
        rows = runner.play(agent.act, episodes, explore=explore, max_steps=max_steps)
        for steps, terminated in _whole_episodes(rows, runner, episodes):
            episode = _episode(steps, terminated, runner, source)
            finished.append(episode)
            if folder is not None:
                folder.add([episode])
    return Episodes(runner.spaces, finished)


def _describe(agent: Agent) -> str:
    name = name_of_policy(agent)
    return f"{name} after {agent.steps:,} steps" if agent.steps else name


def _whole_episodes(
    rows: Iterator[Row], runner: Runner, episodes: int
) -> Iterator[tuple[list[Step], bool]]:
    """As each episode of a copy's share ends: its steps, and whether it terminated."""
    wanted = shares(episodes, runner.n)
    under_way: list[list[Step]] = [[] for _ in range(runner.n)]
    for row in rows:
        for copy in range(runner.n):
            is_idle = row.idle is not None and row.idle[copy]
            if is_idle or not wanted[copy]:
                continue
            steps = under_way[copy]
            steps.append(_step_of(row, copy))
            if not (row.terminated[copy] or row.truncated[copy]):
                continue

            if row.cut is not None and row.cut[copy]:  # an endless episode counts up to the cap
                counted = next(end.length for end in runner.episodes if end.copy == copy)
                steps = steps[:counted]
            yield steps, row.terminated[copy]
            under_way[copy] = []
            wanted[copy] -= 1


def _step_of(row: Row, copy: int) -> Step:
    action = tree_map(lambda x: x[copy], row.action)
    return Step(row.obs[copy], action, row.reward[copy], row.next_obs[copy])


def _episode(steps: list[Step], terminated: bool, runner: Runner, source: str) -> Episode:
    seen = [step.obs for step in steps] + [steps[-1].next_obs]
    obs = runner.packing.tensors(np.array(seen, runner.packing.dtype))
    chosen = tree_map(lambda *x: np.array(x), *[step.action for step in steps])
    reward = np.array([step.reward for step in steps])
    return Episode(obs, runner.spaces.to_env(chosen), reward, terminated, source)
