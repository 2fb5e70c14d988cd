"""Learning from a dataset, with no env."""

from collections.abc import Iterable
from typing import Annotated, Any

from torch import nn

from rlbook import rules
from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook._utils.progress import progress_bar
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.off_policy import OffPolicyAgent
from rlbook.history import History
from rlbook.schedules import Scheduled
from rlbook.training import preflight
from rlbook.training.loop import started
from rlbook.training.offline import OfflineLearner
from rlbook.training.preflight import Watcher
from rlbook.training.supervised import Data, SupervisedLearner

Rate = Annotated[Scheduled | None, rules.Positive]


def fit(
    model: Any,
    data: Data,
    epochs: int,
    *,
    minibatch_size: int | None = None,
    lr: Scheduled | None = None,
    held_out: Data = None,
    watch: Iterable[Watcher] = (),
    seed: int | None = None,
    progress: bool = True,
) -> History:
    """Learn from a dataset, and return each epoch's mean losses by gradient step.

    After an error or an interrupt, the weights are those of the last whole step.

    An agent that learns from a replay, such as `rl.IQL`, takes its own gradient steps on the data.
    It counts each as one of `agent.steps`, and the result is `agent.history`. The same goes for any
    other agent that has watchers, since they go by those two.

    Args:
        model: Such an agent, or a module with `loss(rows)`, whose mean is lowered. That gives one
            number per row, or a dict of such terms, which are summed, and also recorded by name.
            Its `prepare(data)` is called first, for its statistics, and its `optimizer`, `rng` and
            `options.lr` are used, if it has them.
        data: Episodes or a Batch, whose rows come as a Batch [n, 1]; or tensors [N, ...], alone or
            in a tuple or dict.
        epochs: Shuffled passes over the data. From a replay, as many rows are drawn at random.
        minibatch_size: Rows in each gradient step. None is 256, or a replay's `batch_size`.
        lr: The learning rate. If the model has none either, it is 1e-3. A schedule counts this
            call's gradient steps.
        held_out: More data, on which the `loss` is only measured.
        watch: Functions to call with the model after every epoch, as in `rl.train`.
        seed: For the order of the rows, in place of the model's `rng`.
        progress: Show a progress bar.
    """
    epochs = whole_number("epochs", epochs)
    size = None if minibatch_size is None else whole_number("minibatch_size", minibatch_size)
    rate = rules.checked("lr", lr, Rate)
    watchers = preflight.checked_watchers(watch, env=None)
    _require_model(model, held_out, watchers)

    with seeding.torch_threads(1):
        learner: SupervisedLearner | OfflineLearner
        if _has_loss(model):
            learner = SupervisedLearner(model, data, held_out, size, rate, seed)
        else:
            learner = OfflineLearner(model, data, size, rate)
            if seed is not None:
                model.rng.manual_seed(seeding.derive(seeding.resolve(seed), "fit"))

        keeps_count = isinstance(model, Agent) and (bool(watchers) or not _has_loss(model))
        history = model.history if keeps_count else History()
        start = model.steps if keeps_count else 0
        with started(watchers, model):
            for _ in progress_bar(range(epochs), unit="epoch", disable=not progress):
                means = learner.epoch()
                history.record(start + learner.step, means)
                if keeps_count:
                    model.steps = start + learner.step
                for watcher in watchers:
                    watcher(model)
    return history


def _has_loss(model: object) -> bool:
    return isinstance(model, nn.Module) and callable(getattr(model, "loss", None))


def _require_model(model: object, held_out: object, watchers: list[Watcher]) -> None:
    if not _has_loss(model) and not isinstance(model, OffPolicyAgent):
        raise ValueError(
            "fit takes rl.BC, rl.MPC, an agent that replays transitions, such as rl.IQL or rl.TD3, "
            f"or a module with a method loss(rows), not {model!r}."
        )
    if not _has_loss(model) and held_out is not None:
        raise ValueError(
            f"{type(model).__name__}'s losses do not say how good it is, so it takes no held_out. "
            "Score it in an env instead: watch=[rl.runs.Evaluator(env, every=1000)]."
        )
    if isinstance(model, Agent):
        model.options.require_hooks()
    elif any(hasattr(watcher, "start") or hasattr(watcher, "finish") for watcher in watchers):
        raise ValueError(
            f"These watchers need an agent, and {type(model).__name__} is none. "
            "Watch it with a plain function of the model."
        )
