"""What torch is asked to do during a run, as far as the env cannot tell."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode

from rlbook.course.projects.tracks import Logbook

CLAMPS = (torch.clamp, torch.clip, Tensor.clamp, Tensor.clip)


class Listener(TorchFunctionMode):
    """Counts optimiser steps, and notes how far each probability ratio is from 1.

    A ratio is whatever has a gradient and is clamped to 1 ± ε. `ratios` holds an entry for each
    update, by the env steps before it, and in that a distance for each optimiser step.
    """

    def __init__(self, logbook: Logbook) -> None:
        super().__init__()
        self.logbook = logbook
        self.steps: Counter[Optimizer] = Counter()
        self.ratios: dict[int, dict[int, float]] = defaultdict(dict)

    @property
    def updates(self) -> int:
        """The steps of the optimiser that took the fewest."""
        return min(self.steps.values(), default=0)

    @contextmanager
    def listening(self, for_ratios: bool) -> Iterator[None]:
        """Listening for ratios slows every call of torch a little."""
        hook = register_optimizer_step_post_hook(self._count)
        with hook, self if for_ratios else nullcontext():
            yield

    def _count(self, optimizer: Optimizer, *arguments: object) -> None:
        self.steps[optimizer] += 1

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in CLAMPS:
            self._note_clamp(dict(zip(("input", "min", "max"), args, strict=False)) | kwargs)
        return func(*args, **kwargs)

    def _note_clamp(self, given: dict[str, Any]) -> None:
        x = given["input"]
        low = given.get("min")
        high = given.get("max")
        if not (x.requires_grad and isinstance(low, float) and isinstance(high, float)):
            return
        if 0 < low < 1 and abs(low + high - 2) < 1e-6:
            distance = (x.detach() - 1).abs().max().item()
            self.ratios[self.logbook.steps].setdefault(self.steps.total(), distance)
