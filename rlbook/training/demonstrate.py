"""Recording an agent's episodes."""

import os
from typing import Any

import numpy as np

from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook.agents.base.agent import Agent
from rlbook.envs import Env
from rlbook.episodes import Episode, Episodes, Folder
from rlbook.runner import Runner
from rlbook.trees import tree_map


def demonstrate(
    agent: Agent,
    env: Env,
    episodes: int,
    *,
    path: str | os.PathLike | None = None,
    source: str | None = None,
    seed: int | None = None,
    explore: bool = False,
    max_steps: int | None = None,
) -> Episodes:
    """Play as `rl.evaluate` does, and keep the episodes. With `path`, each is added to that folder as it ends.

    `source` says who made them. By default, it names the agent and how long it was trained.
    """
    episodes = whole_number("episodes", episodes)
    runner = Runner(env, seed=seeding.resolve(seed))
    agent.spaces.require(runner.spaces, "this env")
    source = source or type(agent).__name__ + (
        f" after {agent.steps:,} steps" if agent.steps else ""
    )
    folder = None if path is None else Folder(path, runner.spaces)
    wanted = [len(range(copy, episodes, runner.n)) for copy in range(runner.n)]
    under_way: list[list[Any]] = [[] for _ in wanted]
    finished: list[Episode] = []
    with agent.frozen(seeding.derive(runner.seed, "actions")), seeding.torch_threads(1):
        for row in runner.play(agent.act, episodes, explore=explore, max_steps=max_steps):
            for copy in np.flatnonzero(np.array(wanted) * ~row.get("idle", np.False_)):
                action = tree_map(lambda x, copy=copy: x[copy], row["action"])
                under_way[copy].append(
                    (row["obs"][copy], action, row["reward"][copy], row["next_obs"][copy])
                )
                if row["terminated"][copy] or row["truncated"][copy]:
                    steps = under_way[copy]
                    if copy in row.get("cut", ()):  # an endless episode counts only up to the cap
                        steps = steps[
                            : next(end.length for end in runner.episodes if end.copy == copy)
                        ]
                    obs, actions, rewards, next_obs = zip(*steps, strict=True)
                    seen = runner.packing.tensors(
                        np.array([*obs, next_obs[-1]], runner.packing.dtype)
                    )
                    taken = runner.spaces.to_env(tree_map(lambda *x: np.array(x), *actions))
                    finished.append(
                        Episode(seen, taken, np.array(rewards), row["terminated"][copy], source)
                    )
                    under_way[copy], wanted[copy] = [], wanted[copy] - 1
                    if folder is not None:
                        folder.add(finished[-1:])
    return Episodes(runner.spaces, finished)
