"""Learning from a dataset, with no env."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from rlbook import seeding
from rlbook.agent import Agent
from rlbook.batch import Batch
from rlbook.episodes import Episodes
from rlbook.history import History
from rlbook.nets import Adam
from rlbook.options import RULES
from rlbook.schedules import Scheduled, value_at
from rlbook.trees import flatten, tree_map
from rlbook.validation import whole_number


def fit(
    model: Any,
    data: Any,
    epochs: int,
    *,
    minibatch_size: int = 256,
    lr: Scheduled | None = None,
    held_out: Any = None,
    seed: int | None = None,
    progress: bool = True,
) -> History:
    """Lower the mean of `model.loss(rows)` over `epochs` shuffled passes, and return the losses by gradient step.

    `data` is Episodes or a Batch, whose rows come as a Batch [n, 1]; or tensors [N, ...], alone or in a tuple or dict.
    `loss` gives one number per row, or a dict of such terms, which are summed and also recorded by name.
    If the model has `prepare(data)`, that is called first, for its statistics. `held_out` data is only measured.

    A model's own `optimizer`, `rng` and `options.lr` are used if it has them. With no rate from those or from `lr`,
    it is 1e-3. A schedule counts this call's gradient steps. After an error or an interrupt, the weights are those of
    the last whole step.
    """
    from tqdm.auto import tqdm

    if not isinstance(model, nn.Module) or not callable(loss_of := getattr(model, "loss", None)):
        raise ValueError(f"fit takes rl.BC, rl.MPC or a module with a method loss(rows), not {model!r}.")
    epochs, size = whole_number("epochs", epochs), whole_number("minibatch_size", minibatch_size)
    rate = getattr(getattr(model, "options", None), "lr", None) if lr is None else lr
    rate = None if rate is None else RULES["lr"]("lr", rate)
    if isinstance(model, Agent):
        model.options.require_hooks()
    rng = getattr(model, "rng", None) if seed is None else None
    rng = rng or torch.Generator().manual_seed(seeding.derive(seeding.resolve(seed), "fit"))
    optimizer = getattr(model, "optimizer", None)
    if not isinstance(optimizer, Adam | torch.optim.Optimizer):
        optimizer = Adam(model.parameters(), 1e-3)
    device, history, step = next(model.parameters()).device, History(), 0
    rows, spare = _Rows(data, model), None if held_out is None else _Rows(held_out, model)

    def terms(source: _Rows, index: Tensor) -> dict[str, Tensor]:
        given = loss_of(source.take(index, device))
        named = given if isinstance(given, dict) else {"loss": given}
        for name, term in named.items():
            if not isinstance(term, Tensor) or term.numel() != len(index) or not term.ndim:
                shown = f"shape {list(term.shape)}" if isinstance(term, Tensor) else type(term).__name__
                raise ValueError(f"{type(model).__name__}.loss gave {shown} as {name!r}. Give one number for each row.")
        means = {name: term.mean() for name, term in named.items()}
        return means | {"loss": torch.stack(list(means.values())).sum()}

    layer_seed = int(torch.randint(2**31, (), generator=rng))  # for dropout and the like
    with seeding.torch_threads(1), seeding.torch_seeded(layer_seed, device):
        if hasattr(model, "prepare"):
            model.prepare(rows.take(torch.arange(rows.count), device))  # type: ignore[operator]
        for _ in tqdm(range(epochs), unit="epoch", leave=False, disable=not progress):
            means: dict[str, float] = defaultdict(float)
            for index in torch.randperm(rows.count, generator=rng).split(size):
                found = terms(rows, index)
                _minimize(optimizer, found["loss"], None if rate is None else value_at(rate, step))
                step += 1
                for name, term in found.items():
                    means[name] += term.item() * len(index) / rows.count
            if spare is not None:
                with torch.no_grad(), seeding.evaluating(model):
                    for index in torch.arange(spare.count).split(size):
                        for name, term in terms(spare, index).items():
                            means[f"held_out_{name}"] += term.item() * len(index) / spare.count
            history.record(step, means)
    return history


def _minimize(optimizer: Adam | torch.optim.Optimizer, loss: Tensor, lr: float | None) -> None:
    if isinstance(optimizer, Adam):
        optimizer.minimize(loss, lr)
        return
    if not loss.isfinite():
        raise FloatingPointError(f"The loss is {loss.item()}.")
    for group in optimizer.param_groups if lr is not None else ():
        group["lr"] = lr
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class _Rows:
    def __init__(self, data: Any, model: nn.Module) -> None:
        if isinstance(data, Episodes):
            data.require(getattr(model, "spaces", data.spaces))
            data = data.batch()
        self.data = data.map(lambda x: x.flatten(0, 1).unsqueeze(1)) if isinstance(data, Batch) else data
        leaves = [self.data.reward] if isinstance(data, Batch) else list(flatten(data).values())
        counts = {len(x) if isinstance(x, Tensor) and x.ndim else 0 for x in leaves}
        if len(counts) != 1 or 0 in counts:
            shown = [list(x.shape) if isinstance(x, Tensor) else type(x).__name__ for x in leaves]
            raise ValueError(
                f"fit needs Episodes, a Batch, or tensors with the same number of rows and at least one, not {shown}."
            )
        self.count = counts.pop()

    def take(self, index: Tensor, device: torch.device) -> Any:
        def pick(x: Tensor) -> Tensor:
            return x.index_select(0, index.to(x.device)).to(device)

        return self.data.map(pick) if isinstance(self.data, Batch) else tree_map(pick, self.data)
