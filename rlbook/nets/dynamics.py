"""A learned model of one step of an env."""

from collections.abc import Sequence

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rlbook.batch import Batch
from rlbook.envs import Spaces
from rlbook.nets.mlp import MLP
from rlbook.normalizers import RunningMoments
from rlbook.trees import Tree


class Dynamics(nn.Module):
    """Predicts s' − s, the reward and the episode's termination, from a vector s and an action.

    A step changes s only a little, so the difference is what there is to learn. Inputs and targets
    are standardised. `rl.fit(model, data, epochs)` trains it.
    """

    def __init__(self, spaces: Spaces, hidden: Sequence[int] = (64, 64)) -> None:
        super().__init__()
        space = spaces.observation
        if not (isinstance(space, Box) and len(space.shape) == 1):
            raise ValueError(
                f"A dynamics model needs observations that are one vector, not {space}. "
                "Wrap the env in gymnasium.wrappers.FlattenObservation."
            )
        size = spaces.n_features
        self.spaces = spaces
        self.inputs = RunningMoments(size, unit=spaces.units())
        self.targets = RunningMoments(size + 1)  # the change in s, and the reward
        self.net = MLP(size + spaces.n_actions, *hidden, size + 2, gain=0.1, activation="silu")

    def prepare(self, data: Batch) -> None:
        """Add the data to the moments that standardise inputs and targets."""
        self.inputs.update(data.obs)
        self.targets.update(_targets(data))

    def forward(self, obs: Tensor, action: Tree) -> tuple[Tensor, Tensor, Tensor]:
        """s' [..., F], the reward [...], and the probability [...] that the episode terminates."""
        standardized, termination_logit = self._predict(obs, action)
        predicted = standardized * self.targets.var.sqrt().float() + self.targets.mean.float()
        change = predicted[..., :-1]
        reward = predicted[..., -1]
        return obs.float() + change, reward, termination_logit.sigmoid()

    def loss(self, rows: Batch) -> dict[str, Tensor]:
        """By row, squared errors in standardised units, and the termination's cross-entropy."""
        standardized, termination_logit = self._predict(rows.obs, rows.action)
        target = (_targets(rows) - self.targets.mean) / (self.targets.var + 1e-12).sqrt()
        error = (standardized - target.float()).square()
        termination_loss = binary_cross_entropy_with_logits(
            termination_logit, rows.terminated.float(), reduction="none"
        )
        return {
            "state_loss": error[..., :-1].mean(-1),
            "reward_loss": error[..., -1],
            "termination_loss": termination_loss,
        }

    def _predict(self, obs: Tensor, action: Tree) -> tuple[Tensor, Tensor]:
        state = self.inputs(self.spaces.features(obs))
        output = self.net(torch.cat([state, self.spaces.action_features(action)], -1))
        return output[..., :-1], output[..., -1]


def _targets(batch: Batch) -> Tensor:
    change = batch.next_obs.double() - batch.obs.double()
    return torch.cat([change, batch.reward.unsqueeze(-1).double()], -1)
