"""Learning from a dataset, with no env."""

from collections import defaultdict
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from rlbook import rules
from rlbook._utils import seeding
from rlbook._utils.checks import shape_or_type, whole_number
from rlbook.agents.base.agent import Agent
from rlbook.batch import Batch
from rlbook.episodes import Episodes
from rlbook.history import History
from rlbook.nets import Adam
from rlbook.nets.modes import eval_mode
from rlbook.schedules import Scheduled, value_at
from rlbook.trees import Tree, flatten, tree_map

Data = Episodes | Batch | Tree
Optimizer = Adam | torch.optim.Optimizer
Rate = Annotated[Scheduled | None, rules.Positive]

DEFAULT_LR = 1e-3


def fit(
    model: Any,
    data: Data,
    epochs: int,
    *,
    minibatch_size: int = 256,
    lr: Scheduled | None = None,
    held_out: Data = None,
    seed: int | None = None,
    progress: bool = True,
) -> History:
    """Lower the mean of `model.loss(rows)`, and return the losses by gradient step.

    After an error or an interrupt, the weights are those of the last whole step.

    Args:
        model: A module with `loss(rows)`, which gives one number per row, or a dict of such terms.
            Those are summed, and also recorded by name. Its `prepare(data)` is called first, for
            its statistics, and its `optimizer`, `rng` and `options.lr` are used, if it has them.
        data: Episodes or a Batch, whose rows come as a Batch [n, 1]; or tensors [N, ...], alone or
            in a tuple or dict.
        epochs: Shuffled passes over the data.
        minibatch_size: Rows in each gradient step.
        lr: The learning rate. If the model has none either, it is 1e-3. A schedule counts this
            call's gradient steps.
        held_out: More data, on which the loss is only measured.
        seed: For the order of the rows, in place of the model's `rng`.
        progress: Show a progress bar.
    """
    from tqdm.auto import tqdm

    _require_model(model)
    epochs = whole_number("epochs", epochs)
    size = whole_number("minibatch_size", minibatch_size)
    rate = _rate_for(model, lr)
    rng = _rng_for(model, seed)
    optimizer = _optimizer_for(model)
    rows = Rows(data, model)
    spare_rows = None if held_out is None else Rows(held_out, model)

    history = History()
    step = 0
    layer_seed = int(torch.randint(2**31, (), generator=rng))  # for dropout and the like
    with seeding.torch_threads(1), seeding.torch_seeded(layer_seed, rows.device):
        if hasattr(model, "prepare"):
            model.prepare(rows.take(torch.arange(rows.count)))
        for _ in tqdm(range(epochs), unit="epoch", leave=False, disable=not progress):
            means: dict[str, float] = defaultdict(float)
            for index in torch.randperm(rows.count, generator=rng).split(size):
                terms = _mean_terms(model, rows, index)
                _minimize(optimizer, terms["loss"], None if rate is None else value_at(rate, step))
                step += 1
                for name, term in terms.items():
                    means[name] += term.item() * len(index) / rows.count
            if spare_rows is not None:
                means |= _held_out_means(model, spare_rows, size)
            history.record(step, means)
    return history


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


def _require_model(model: object) -> None:
    if not isinstance(model, nn.Module) or not callable(getattr(model, "loss", None)):
        raise ValueError(
            f"fit takes rl.BC, rl.MPC or a module with a method loss(rows), not {model!r}."
        )
    if isinstance(model, Agent):
        model.options.require_hooks()


def _rate_for(model: nn.Module, lr: Scheduled | None) -> Scheduled | None:
    """None leaves the rate to the optimiser."""
    if lr is None:
        lr = getattr(getattr(model, "options", None), "lr", None)
    return rules.checked("lr", lr, Rate)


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
