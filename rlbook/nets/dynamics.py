"""A learned model of one step of an env."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rlbook.batch import Batch
from rlbook.envs import Spaces
from rlbook.nets.mlp import MLP
from rlbook.normalizers import RunningMoments


class Dynamics(nn.Module):
    """Predicts s' − s, the reward and whether the episode terminates, from a vector s and an agent's action.

    Inputs and targets are standardised. A step changes s only a little, so the difference is what there is to learn.
    `rl.fit(model, data, epochs)` trains it.
    """

    def __init__(self, spaces: Spaces, hidden: Sequence[int] = (64, 64)) -> None:
        super().__init__()
        seen = spaces.observation
        if not (isinstance(seen, Box) and len(seen.shape) == 1):
            raise ValueError(
                f"A dynamics model needs observations that are one vector, not {seen}. "
                "Wrap the env in gymnasium.wrappers.FlattenObservation."
            )
        self.spaces, size = spaces, spaces.n_features
        self.inputs = RunningMoments(size, unit=spaces.units())
        self.targets = RunningMoments(size + 1)
        self.net = MLP(size + spaces.n_actions, *hidden, size + 2, gain=0.1, activation="silu")

    def prepare(self, data: Batch) -> None:
        """Add the data to the moments that standardise inputs and targets."""
        self.inputs.update(data.obs)
        self.targets.update(_targets(data))

    def forward(self, obs: Tensor, action: Any) -> tuple[Tensor, Tensor, Tensor]:
        """s' [..., F], the reward [...], and the chance [...] that the episode terminates."""
        output = self._output(obs, action)
        predicted = output[..., :-1] * self.targets.var.sqrt().float() + self.targets.mean.float()
        return obs.float() + predicted[..., :-1], predicted[..., -1], output[..., -1].sigmoid()

    def loss(self, rows: Batch) -> dict[str, Tensor]:
        """For each row, the squared errors in standardised units, and the cross-entropy of the termination."""
        output = self._output(rows.obs, rows.action)
        wanted = (_targets(rows) - self.targets.mean) / (self.targets.var + 1e-12).sqrt()
        error = (output[..., :-1] - wanted.float()).square()
        ending = binary_cross_entropy_with_logits(output[..., -1], rows.terminated.float(), reduction="none")
        return {"state_loss": error[..., :-1].mean(-1), "reward_loss": error[..., -1], "termination_loss": ending}

    def _output(self, obs: Tensor, action: Any) -> Tensor:
        return self.net(torch.cat([self.inputs(self.spaces.features(obs)), self.spaces.action_features(action)], -1))


def _targets(batch: Batch) -> Tensor:
    return torch.cat([batch.next_obs.double() - batch.obs.double(), batch.reward.unsqueeze(-1).double()], -1)
