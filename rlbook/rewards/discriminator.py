"""A reward for looking like the demonstrations."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rlbook._utils.checks import suggest
from rlbook.batch import Batch, minibatches
from rlbook.envs import Spaces
from rlbook.episodes import Episodes
from rlbook.history import Metrics
from rlbook.nets import MLP, Adam
from rlbook.normalizers import RunningMoments
from rlbook.rewards.stream import Stream
from rlbook.rules import Count, NonNegative, Positive, Widths

# Functions of the logit ln D − ln(1 − D), where D is the probability that a row is the expert's.
FORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "positive": softplus,
    "negative": lambda logit: -softplus(-logit),
    "logit": lambda logit: logit,
}


@dataclass(eq=False)
class Discriminator(Stream):
    """GAIL's reward (Ho and Ermon 2016).

    It comes from a classifier D(s, a) between the demonstrations and the agent's own transitions.
    """

    demonstrations: Episodes | dict[str, int]
    """The expert's episodes. A checkpoint gives only their size, and then fills them in."""
    _: KW_ONLY
    form: str = "positive"
    """The reward: "positive" is −ln(1 − D), "negative" ln D, and "logit" their sum."""
    absorbing: bool = False
    """For an env in `rl.envs.Absorbing`. Demonstrations from the bare env get its states added."""
    gradient_penalty: Annotated[float, NonNegative] = 0.0
    """The weight of (‖∇ logit‖ − 1)² between the two kinds of row (Kostrikov et al. 2019)."""
    lr: Annotated[float, Positive] = 1e-3
    """The classifier's learning rate."""
    epochs: Annotated[int, Count] = 1
    """Its passes over each batch."""
    minibatch_size: Annotated[int, Count] = 128
    """The agent's rows in each of its gradient steps, beside as many of the expert's."""
    hidden: Annotated[tuple[int, ...], Widths] = (64, 64)
    """The widths of its hidden layers."""

    def build(self, spaces: Spaces) -> None:
        if self.form not in FORMS:
            raise ValueError(f"There is no form {self.form!r}. {suggest(self.form, FORMS)}")
        self.spaces = spaces
        size = spaces.n_features + spaces.n_actions
        expert = self._expert_inputs(size)
        self.register_buffer("shown", expert)

        units = torch.cat([spaces.units(), torch.ones(spaces.n_actions)])
        self.moments = RunningMoments(size, unit=units)
        self.moments.update(expert)
        self.net = MLP(size, *self.hidden, 1, gain=0.1)
        self.optimizer = Adam(self.net.parameters(), self.lr)

    def inputs(self, batch: Batch) -> Tensor:
        """(s, a) for each row. In the absorbing state all actions are alike, so it shows none."""
        state = self.spaces.features(batch.obs).float()
        action = self.spaces.action_features(batch.action)
        if self.absorbing:
            action = action * (1 - state[..., -1:])
        return torch.cat([state, action], -1)

    def reward_from(self, logit: Tensor) -> Tensor:
        """The reward for each logit, in the chosen form."""
        return FORMS[self.form](logit)

    def error(self, shown_logit: Tensor, own_logit: Tensor) -> Tensor:
        """The cross-entropy −ln D(shown) − ln(1 − D(own)), for each pair of rows."""
        return softplus(-shown_logit) + softplus(own_logit)

    @torch.no_grad()
    def reward(self, batch: Batch) -> Tensor:
        logit = self.net(self.moments(self.inputs(batch))).squeeze(-1)
        return self.reward_from(logit)

    def learn(self, batch: Batch, rng: torch.Generator) -> Metrics:
        rows = self.inputs(batch)
        demonstrations = self.get_buffer("shown")
        self.moments.update(rows)
        for _ in range(self.epochs):
            for (own,) in minibatches([self.moments(rows)], self.minibatch_size, rng):
                drawn = torch.randint(len(demonstrations), (len(own),), generator=rng)
                expert = self.moments(demonstrations[drawn])
                expert_logit, own_logit = self.net(torch.stack([expert, own])).squeeze(-1)
                error = self.error(expert_logit, own_logit).mean()
                loss = error
                if self.gradient_penalty:
                    loss = error + self.gradient_penalty * self._penalty(expert, own, rng)
                self.optimizer.minimize(loss, self.lr)
        is_right = torch.stack([expert_logit > 0, own_logit < 0])
        return {"loss": error.detach(), "accuracy": is_right.float().mean()}

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"demonstrations": {"rows": len(self.get_buffer("shown"))}}

    def _penalty(self, expert: Tensor, own: Tensor, rng: torch.Generator) -> Tensor:
        share = torch.rand(len(own), 1, generator=rng).to(own.device)
        between = own.lerp(expert, share).requires_grad_()
        (gradient,) = torch.autograd.grad(self.net(between).sum(), between, create_graph=True)
        return (gradient.norm(dim=-1) - 1).square().mean()

    def _expert_inputs(self, size: int) -> Tensor:
        episodes = self.demonstrations
        if isinstance(episodes, dict) and "rows" in episodes:
            return torch.zeros(episodes["rows"], size)
        if not isinstance(episodes, Episodes):
            raise ValueError(
                f"Discriminator takes Episodes, not {episodes!r}. "
                "Read them with rl.read_episodes(path)."
            )
        if self.absorbing and not episodes.spaces.suits(self.spaces):
            episodes = episodes.absorbing()
        episodes.require(self.spaces)
        inputs = self.inputs(episodes.batch()).flatten(0, 1)
        if self.absorbing:
            _require_flag(inputs[:, : self.spaces.n_features])
        return inputs


def _require_flag(states: Tensor) -> None:
    """On a bare env, an observation's last entry would pass for the flag, and hide the actions."""
    flagged = states[states[:, -1] != 0]
    if flagged[:, :-1].any() or (flagged[:, -1] != 1).any():
        raise ValueError(
            "absorbing=True needs an env whose observations end in the flag. "
            "Wrap it: rl.envs.Absorbing(env)."
        )
