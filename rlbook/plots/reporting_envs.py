"""A live plot of training that rlbook does not run: the envs themselves report their episodes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import gymnasium as gym

from rlbook.envs.factory import Recipe, Source
from rlbook.history import History
from rlbook.plots.live import Live
from rlbook.trees import Tree


@contextmanager
def live_envs(env: Source) -> Iterator[Callable[[], gym.Env]]:
    """Gives a function that makes envs, and plots the returns of all their episodes as they end.

    `env` is an id, an Env class or a function. Use it for a training loop of your own:

        with rl.plots.live_envs("CartPole-v1") as make_env:
            act, value = train_ppo(make_env, steps=50_000, gamma=0.99, seed=0)
    """
    run = _Run()
    try:
        yield lambda: _Reporting(Recipe(env, {})(), run)
    finally:
        run.plot.draw(run.history, run.steps, run.title)


@dataclass
class _Run:
    """What the envs share."""

    title = "your agent"
    plot: Live = field(default_factory=Live)
    history: History = field(default_factory=History)
    steps: int = 0
    envs: int = 0
    latest: int = 0  # the step of the last point


class _Reporting(gym.Wrapper):
    def __init__(self, env: gym.Env, run: _Run) -> None:
        super().__init__(env)
        self.run = run
        run.envs += 1
        self.total = 0.0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self.total = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Tree) -> tuple:
        outcome = self.env.step(action)
        _, reward, terminated, truncated, _ = outcome
        run = self.run
        run.steps += 1
        self.total += float(reward)
        if terminated or truncated:
            # Envs that are stepped in turn and end together then count as one point of the trend.
            step = math.ceil(run.steps / run.envs) * run.envs
            run.latest = max(run.latest, step)  # a new env must not turn the clock back
            run.history.record(run.latest, {"episode_return": self.total})
            run.plot.draw_if_due(run.history, run.steps, run.title)
        return outcome
