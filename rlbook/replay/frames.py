"""Images in a replay, with each frame stored once."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

SMALLEST_FRAME = 256  # bytes; for less, a reference costs about as much as it saves


class Frames:
    """Swaps uint8 images for references to their frames, each a `bytes` object.

    Equal frames in neighbouring rows become the same object, which lives for as long as some row
    refers to it. So there is nothing to track at an episode's start, at a break or when the ring
    wraps round, and any way of stacking or padding comes back exactly.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        is_stack = len(shape) > 2 and shape[0] <= min(shape[1:3])
        worth_splitting = is_stack and math.prod(shape[1:]) >= SMALLEST_FRAME
        self.count = shape[0] if worth_splitting else 1  # frames in an image
        self._recent: dict[bytes, bytes] = {}

    @staticmethod
    def suit(images: np.ndarray) -> bool:
        """Whether observations [T, B, ...] are worth storing this way."""
        return images.dtype == np.uint8 and images.ndim > 3 and images[0, 0].size >= SMALLEST_FRAME

    def pack(self, obs: np.ndarray, next_obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """References [T, B, count] for both."""
        if obs.shape[2:] != self.shape or obs.dtype != np.uint8:
            raise ValueError(
                f"This replay holds uint8 images {list(self.shape)}, but the batch has {obs.dtype} "
                f"{list(obs.shape[2:])}. Use a new replay for it."
            )
        known = dict(self._recent)
        references = self._references(obs, known)
        next_references = self._references(next_obs, known)
        # The next batch starts with the frames that this one ends with.
        self._recent = {frame: frame for frame in next_references[-1].flat}
        return references, next_references

    def unpack(self, references: np.ndarray) -> np.ndarray:
        """The images [N, *shape] of references [N, count]."""
        joined = bytearray().join(references.flat)
        return np.frombuffer(joined, np.uint8).reshape(-1, *self.shape)

    def _references(self, images: np.ndarray, known: dict[bytes, bytes]) -> np.ndarray:
        frame_size = math.prod(self.shape) // self.count
        frames = (frame.tobytes() for frame in images.reshape(-1, frame_size))
        shared = [known.setdefault(frame, frame) for frame in frames]
        return np.array(shared, object).reshape(*images.shape[:2], self.count)


def distinct(*references: np.ndarray) -> dict[bytes, int]:
    """A number for each different frame."""
    numbers: dict[bytes, int] = {}
    for array in references:
        for frame in array.flat:
            numbers.setdefault(frame, len(numbers))
    return numbers


def to_table(references: Mapping[str, np.ndarray]) -> tuple[Tensor, dict[str, Tensor]]:
    """For a checkpoint: a table of the different frames, and the references as its row numbers."""
    numbers = distinct(*references.values())
    table = torch.frombuffer(bytearray().join(numbers), dtype=torch.uint8).view(len(numbers), -1)
    rows = {
        name: torch.tensor([numbers[frame] for frame in array.flat]).view(array.shape)
        for name, array in references.items()
    }
    return table, rows


def from_table(table: Tensor) -> np.ndarray:
    """A table's rows as frames. Indexing the result by row numbers gives references."""
    return np.array([row.tobytes() for row in table.numpy()], object)
