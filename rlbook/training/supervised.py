"""What `rl.fit` does for a model with a `loss`: shuffled passes down its gradient."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from rlbook._utils import seeding
from rlbook._utils.checks import shape_or_type
from rlbook.batch import Batch
from rlbook.episodes import Episodes
from rlbook.nets import Adam
from rlbook.nets.modes import eval_mode
from rlbook.schedules import Scheduled, value_at
from rlbook.trees import Tree, flatten, tree_map

Data = Episodes | Batch | Tree
Optimizer = Adam | torch.optim.Optimizer

DEFAULT_LR = 1e-3
DEFAULT_SIZE = 256


class SupervisedLearner:
    """A model and its data. `step` counts the gradient steps."""

    def __init__(
        self,
        model: Any,
        data: Data,
        held_out: Data,
        size: int | None,
        lr: Scheduled | None,
        seed: int | None,
    ) -> None:
        self.model = model
        self.size = size or DEFAULT_SIZE
        self.lr = getattr(getattr(model, "options", None), "lr", None) if lr is None else lr
        self.rng = _rng_for(model, seed)
        self.optimizer = _optimizer_for(model)
        self.rows = Rows(data, model)
        self.spare_rows = None if held_out is None else Rows(held_out, model)
        self.step = 0

        self.layer_seed = int(torch.randint(2**31, (), generator=self.rng))  # for dropout, say
        if hasattr(model, "prepare"):
            with seeding.torch_seeded(self.layer_seed, self.rows.device):
                model.prepare(self.rows.take(torch.arange(self.rows.count)))

    def epoch(self) -> dict[str, float]:
        """One pass in a new order. It returns the mean of each term of the loss."""
        rows = self.rows
        means: dict[str, float] = defaultdict(float)
        with seeding.torch_seeded(self.layer_seed + self.step, rows.device):
            for index in torch.randperm(rows.count, generator=self.rng).split(self.size):
                terms = _mean_terms(self.model, rows, index)
                lr = None if self.lr is None else value_at(self.lr, self.step)
                _minimize(self.optimizer, terms["loss"], lr)
                self.step += 1
                for name, term in terms.items():
                    means[name] += term.item() * len(index) / rows.count
            if self.spare_rows is not None:
                means |= _held_out_means(self.model, self.spare_rows, self.size)
        return means


class Rows:
    """A dataset of any of the accepted kinds, as `count` rows to pick from."""

    def __init__(self, data: Data, model: nn.Module) -> None:
        self.device = next(model.parameters()).device
        if isinstance(data, Episodes):
            data.require(getattr(model, "spaces", data.spaces))
            data = data.batch()
        if isinstance(data, Batch):
            data = data.map(lambda x: x.flatten(0, 1).unsqueeze(1))
            leaves = [data.reward]
        else:
            leaves = list(flatten(data).values())
        self.data = data

        counts = {len(x) if isinstance(x, Tensor) and x.ndim else 0 for x in leaves}
        if len(counts) != 1 or 0 in counts:
            shown = [list(x.shape) if isinstance(x, Tensor) else type(x).__name__ for x in leaves]
            raise ValueError(
                "fit needs Episodes, a Batch, or tensors with the same number of rows and at "
                f"least one, not {shown}."
            )
        self.count = counts.pop()

    def take(self, index: Tensor) -> Batch | Tree:
        """These rows, on the model's device."""

        def pick(x: Tensor) -> Tensor:
            return x.index_select(0, index.to(x.device)).to(self.device)

        if isinstance(self.data, Batch):
            return self.data.map(pick)
        return tree_map(pick, self.data)


def _mean_terms(model: Any, rows: Rows, index: Tensor) -> dict[str, Tensor]:
    """The mean of each of the loss's terms over some rows, and their sum as "loss"."""
    given = model.loss(rows.take(index))
    terms = given if isinstance(given, dict) else {"loss": given}
    for name, term in terms.items():
        if not isinstance(term, Tensor) or term.numel() != len(index) or not term.ndim:
            raise ValueError(
                f"{type(model).__name__}.loss gave {shape_or_type(term)} as {name!r}. "
                "Give one number for each row."
            )
    means = {name: term.mean() for name, term in terms.items()}
    return means | {"loss": torch.stack(list(means.values())).sum()}


@torch.no_grad()
def _held_out_means(model: nn.Module, rows: Rows, size: int) -> dict[str, float]:
    means: dict[str, float] = defaultdict(float)
    with eval_mode(model):
        for index in torch.arange(rows.count).split(size):
            for name, term in _mean_terms(model, rows, index).items():
                means[f"held_out_{name}"] += term.item() * len(index) / rows.count
    return means


def _minimize(optimizer: Optimizer, loss: Tensor, lr: float | None) -> None:
    if isinstance(optimizer, Adam):
        optimizer.minimize(loss, lr)
        return
    if not loss.isfinite():
        raise FloatingPointError(f"The loss is {loss.item()}.")
    if lr is not None:
        for group in optimizer.param_groups:
            group["lr"] = lr
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _rng_for(model: nn.Module, seed: int | None) -> torch.Generator:
    own = getattr(model, "rng", None)
    if seed is None and own is not None:
        return own
    return torch.Generator().manual_seed(seeding.derive(seeding.resolve(seed), "fit"))


def _optimizer_for(model: nn.Module) -> Optimizer:
    own = getattr(model, "optimizer", None)
    if isinstance(own, Optimizer):
        return own
    return Adam(model.parameters(), DEFAULT_LR)
