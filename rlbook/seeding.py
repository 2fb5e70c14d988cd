"""Independent random streams from one seed, and the settings that keep runs repeatable."""

import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch

from rlbook.validation import whole_number

__all__ = ["derive"]


def resolve(seed: Any) -> int:
    """The seed as an int; a fresh one for None."""
    return secrets.randbits(32) if seed is None else whole_number("seed", seed, least=0)


def derive(seed: int, purpose: str, *indices: int) -> int:
    """A seed for one purpose. It is a hash: `seed + index` would make neighbouring runs share streams."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *indices))
    return int(sequence.generate_state(1)[0])


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Run a block on `count` threads. Small networks are fastest on one, and sums then keep their order."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def torch_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Run a block in which torch's global generator, which dropout draws from, starts at `seed`. Then put it back."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def evaluating(model: torch.nn.Module) -> AbstractContextManager[None]:
    """Run a block with dropout switched off, and batch norms on their stored statistics."""
    return evaluating_layers(model.modules())


@contextmanager
def evaluating_layers(layers: Iterable[torch.nn.Module]) -> Iterator[None]:
    """As `evaluating`, for these modules alone and not those inside them."""
    training = [vars(layer) for layer in layers if layer.training]  # a module's own setattr is slow
    try:
        for attributes in training:
            attributes["training"] = False
        yield
    finally:
        for attributes in training:
            attributes["training"] = True
