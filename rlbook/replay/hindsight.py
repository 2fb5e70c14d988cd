"""Hindsight experience replay (Andrychowicz et al. 2017), with its "future" goals.

The replay keeps what really happened. Goals are replaced as a sample is drawn, so each draw of a
transition gets a new one. Chapter 32 builds it.
"""

import numpy as np
import torch
from torch import Generator

from rlbook.batch import Batch, as_array
from rlbook.envs.goals import ACHIEVED, DESIRED, Goals, infos_from
from rlbook.replay.transitions import Replay, Transitions

# Rounding in an observation can move a step across the edge of a goal, but only this seldom.
ROUNDING_SHARE = 1e-4


class Hindsight:
    """Replaces goals by ones that were reached later on, `count` for each real goal."""

    def __init__(self, goals: Goals, count: int) -> None:
        self.goals = goals
        self.share = count / (count + 1)
        self._checked = 0
        self._disagreed = 0

    def relabel(self, sample: Transitions, replay: Replay, rng: Generator) -> Transitions:
        """A sample from `replay`, with new goals, and the rewards and endings that they give."""
        is_chosen = as_array(torch.rand(len(sample.slot), generator=rng) < self.share)
        real_goal = as_array(sample.next_obs[DESIRED])
        later = replay.read(as_array(replay.future(sample.slot, rng)))
        goal = real_goal.copy()
        goal[is_chosen] = as_array(later.next_obs[ACHIEVED])[is_chosen]

        achieved = as_array(sample.next_obs[ACHIEVED])
        infos = infos_from(replay.extras(sample.slot), len(goal))
        reward = self.goals.reward(achieved, goal, infos)

        # An ending that the real goal does not explain, such as a fall, stands under any goal.
        ended = np.flatnonzero(as_array(sample.discount) == 0)
        terminated = self.goals.terminated(achieved, goal, infos)
        if len(ended):
            at_end = achieved[ended], real_goal[ended], [infos[row] for row in ended]
            terminated[ended] |= ~self.goals.terminated(*at_end)
        discount = replay.discount(as_array(sample.slot), terminated)

        first_goal = as_array(sample.obs[DESIRED]).copy()  # an env may change its goal in a step
        first_goal[is_chosen] = goal[is_chosen]
        return sample._replace(
            obs=sample.obs | {DESIRED: torch.from_numpy(first_goal)},
            next_obs=sample.next_obs | {DESIRED: torch.from_numpy(goal)},
            reward=torch.from_numpy(np.where(is_chosen, reward, as_array(sample.reward))),
            discount=torch.from_numpy(np.where(is_chosen, discount, as_array(sample.discount))),
        )

    def require_same_rewards(self, batch: Batch) -> None:
        """Refuse an env whose steps give other rewards than its `compute_reward` does."""
        given = as_array(batch.reward.flatten())
        achieved, desired = (as_array(batch.next_obs[x].flatten(0, 1)) for x in (ACHIEVED, DESIRED))
        computed = self.goals.reward(achieved, desired, infos_from(batch.extras, len(given)))
        differing = np.flatnonzero(~np.isclose(computed, given, rtol=1e-4, atol=1e-5))

        self._checked += len(given)
        self._disagreed += len(differing)
        if len(differing) and self._disagreed > 1 + ROUNDING_SHARE * self._checked:
            row = differing[0]
            raise ValueError(
                f"A step gave the reward {given[row]:g}, but {self.goals.name}.compute_reward "
                f"gives {computed[row]:g} for its goals, so hindsight would teach another task. A "
                "wrapper that changes rewards or goals needs a compute_reward of its own."
            )
