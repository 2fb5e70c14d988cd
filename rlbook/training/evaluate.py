"""Measuring a policy without changing it."""

from dataclasses import dataclass, field

import numpy as np

from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook.agents.base.plain_policy import Policy, as_agent
from rlbook.envs import Env
from rlbook.runner import Runner
from rlbook.runner.runner import info_columns


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The raw return and the length of each episode.

    `info[KEY]` has that number from each episode's last info, or NaN where it was missing.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    def summary(self) -> dict[str, float]:
        """The means, under the names that a history or a study gives them."""
        means = {"evaluation_return": self.mean, "evaluation_length": float(self.lengths.mean())}
        return means | {f"evaluation_info/{key}": float(x.mean()) for key, x in self.info.items()}

    def __repr__(self) -> str:
        return (
            f"mean return {self.mean:.4g} over {len(self.returns)} episodes "
            f"(from {self.returns.min():.4g} to {self.returns.max():.4g})"
        )


def evaluate(
    agent: Policy,
    env: Env,
    episodes: int = 20,
    *,
    seed: int | None = None,
    explore: bool = False,
    max_steps: int | None = None,
) -> Evaluation:
    """Play `episodes` episodes, greedily or, if `explore`, sampling from the policy.

    `agent` may also be a function from one observation to one action in the env's units, or another
    library's agent with a method `predict`.

    The agent's weights, normalisers and random state stay as they are. If `env` is also the
    training env, training goes on afterwards with new episodes.

    Episodes are played to their ends, or cut off at `max_steps` with a warning. An env that
    declares no time limit, and runs for 100,000 steps, is taken to be endless. Each episode then
    counts for its first 10,000, with a warning.
    """
    episodes = whole_number("episodes", episodes)
    runner = Runner(env, seed=seeding.resolve(seed))
    agent = as_agent(agent, runner.spaces)
    with agent.frozen(seeding.derive(runner.seed, "actions")), seeding.torch_threads(1):
        for _ in runner.play(agent.act, episodes, explore=explore, max_steps=max_steps):
            pass  # the runner keeps the scores
    returns = [episode.total for episode in runner.episodes]
    lengths = [episode.length for episode in runner.episodes]
    return Evaluation(np.array(returns), np.array(lengths), info_columns(runner.episodes))
