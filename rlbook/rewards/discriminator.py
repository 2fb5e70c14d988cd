"""A reward for looking like the demonstrations."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rlbook.agent import Metrics
from rlbook.batch import Batch, minibatches
from rlbook.envs import Spaces
from rlbook.episodes import Episodes
from rlbook.nets import MLP, Adam
from rlbook.normalizers import RunningMoments
from rlbook.rewards.stream import Stream
from rlbook.schedules import Linear
from rlbook.validation import suggest

# Each is a function of the logit ln D − ln(1 − D), where D is the chance that a row is the demonstrator's.
FORMS = {"positive": softplus, "negative": lambda logit: -softplus(-logit), "logit": lambda logit: logit}


@dataclass(eq=False)
class Discriminator(Stream):
    """GAIL's reward (Ho and Ermon 2016), from a classifier D(s, a) between the demonstrations and the agent's rows.

    form              "positive" pays −ln(1 − D), "negative" ln D, and "logit" their sum.
    absorbing         for an env in `rl.envs.Absorbing`. Demonstrations from the bare env get its states added.
    gradient_penalty  the weight of (‖∇ logit‖ − 1)² between the two kinds of row (Kostrikov et al. 2019).
    """

    demonstrations: Any
    _: KW_ONLY
    form: str = "positive"
    absorbing: bool = False
    gradient_penalty: float = 0.0
    lr: float = 1e-3
    epochs: int = 1
    minibatch_size: int = 128
    hidden: tuple[int, ...] = (64, 64)

    def build(self, spaces: Spaces) -> None:
        if self.form not in FORMS:
            raise ValueError(f"There is no form {self.form!r}. {suggest(self.form, FORMS)}")
        if isinstance(self.lr, Linear):
            raise ValueError("A Discriminator's lr cannot follow a schedule. Give it a number.")
        self.spaces, size, given = spaces, spaces.n_features + spaces.n_actions, self.demonstrations
        if isinstance(given, Episodes):
            given = given.absorbing() if self.absorbing and not given.spaces.suits(spaces) else given
            given.require(spaces)
            shown = self.inputs(given.batch()).flatten(0, 1)
            if self.absorbing:
                _require_flag(shown[:, : spaces.n_features])
        elif isinstance(given, dict) and "rows" in given:  # as a checkpoint names them; it then fills them in
            shown = torch.zeros(given["rows"], size)
        else:
            raise ValueError(f"Discriminator takes Episodes, not {given!r}. Read them with rl.read_episodes(path).")
        self.register_buffer("shown", shown)
        self.moments = RunningMoments(size, unit=torch.cat([spaces.units(), torch.ones(spaces.n_actions)]))
        self.net = MLP(size, *self.hidden, 1, gain=0.1)
        self.moments.update(shown)
        self.optimizer = Adam(self.net.parameters(), self.lr)

    def inputs(self, batch: Batch) -> Tensor:
        """(s, a) for each row. In the absorbing state every action is the same, so none is shown."""
        state, action = self.spaces.features(batch.obs).float(), self.spaces.action_features(batch.action)
        return torch.cat([state, action * (1 - state[..., -1:]) if self.absorbing else action], -1)

    def pay(self, logit: Tensor) -> Tensor:
        """The reward for each logit, in the chosen form."""
        return FORMS[self.form](logit)

    def error(self, shown_logit: Tensor, own_logit: Tensor) -> Tensor:
        """The cross-entropy −ln D(shown) − ln(1 − D(own)), for each pair of rows."""
        return softplus(-shown_logit) + softplus(own_logit)

    @torch.no_grad()
    def reward(self, batch: Batch) -> Tensor:
        return self.pay(self.net(self.moments(self.inputs(batch))).squeeze(-1))

    def learn(self, batch: Batch, rng: torch.Generator) -> Metrics:
        rows, demonstrations = self.inputs(batch), self.get_buffer("shown")
        self.moments.update(rows)
        for _ in range(self.epochs):
            for (own,) in minibatches([self.moments(rows)], self.minibatch_size, rng):
                shown = self.moments(demonstrations[torch.randint(len(demonstrations), (len(own),), generator=rng)])
                logits = self.net(torch.stack([shown, own])).squeeze(-1)
                loss = self.error(*logits).mean()
                penalized = loss + self._penalty(shown, own, rng) if self.gradient_penalty else loss
                self.optimizer.minimize(penalized, self.lr)
        return {"loss": loss.detach(), "accuracy": torch.stack([logits[0] > 0, logits[1] < 0]).float().mean()}

    def _penalty(self, shown: Tensor, own: Tensor, rng: torch.Generator) -> Tensor:
        between = own.lerp(shown, torch.rand(len(own), 1, generator=rng).to(own.device)).requires_grad_()
        (slope,) = torch.autograd.grad(self.net(between).sum(), between, create_graph=True)
        return self.gradient_penalty * (slope.norm(dim=-1) - 1).square().mean()

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"demonstrations": {"rows": len(self.get_buffer("shown"))}}


def _require_flag(states: Tensor) -> None:
    """On a bare env, the last entry of an ordinary observation would pass for the flag, and hide the actions."""
    flagged = states[states[:, -1] != 0]
    if flagged[:, :-1].any() or (flagged[:, -1] != 1).any():
        raise ValueError(
            "absorbing=True needs an env whose observations end in the flag. Wrap it: rl.envs.Absorbing(env)."
        )
