"""Chapter 15: preparing frames, stacking and storing them, and the parts of two convolutional networks."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from rlbook.course.exercise import Answer, Case, Exercise
from torch import Tensor, nn

from .cases import floats

LUMA = np.array([0.299, 0.587, 0.114])


def _pixels(values: Any) -> np.ndarray:
    return np.round(values).astype(np.uint8)


def _clear_of_ties(
    rng: np.random.Generator, shape: tuple[int, ...], exact: Callable[[np.ndarray], Any]
) -> np.ndarray:
    """Random pixels whose exact result is nowhere near a half, where two right ways to round could differ."""
    while True:
        frame = rng.integers(0, 256, shape, np.uint8)
        if (abs(exact(frame) % 1 - 0.5) > 0.01).all():
            return frame


def _with_dtype(answer: Answer, *arguments: Any) -> Any:
    """Pixels must stay uint8, and the caller's arrays must stay as they were."""
    before = [np.copy(x) for x in arguments]
    result = answer(*arguments)
    if result is None:
        return None
    return {
        "the result": result,
        "its dtype": str(getattr(result, "dtype", None)),
        "whether the arguments are unchanged": all(map(np.array_equal, before, arguments)),
    }


def greyscale(frame: np.ndarray) -> np.ndarray:
    return _pixels(frame @ LUMA)


def _colour_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"frame": _pixels([[[255, 0, 0], [0, 255, 0], [255, 255, 255]]])}
    for shape in ((2, 2), (3, 3), (4, 6)):
        yield {"frame": _clear_of_ties(rng, (*shape, 3), lambda frame: frame @ LUMA)}


grey = Exercise(
    "greyscale",
    "15",
    greyscale,
    _colour_cases,
    hints=[
        "The colours lie along the last axis, so `frame @ weights` gives each pixel's weighted sum, as floats.",
        "`.astype(np.uint8)` cuts the fraction off. Call `.round()` before it.",
    ],
    drive=_with_dtype,
)
grey.mistake("You weight the three colours equally. Green counts most, and blue least.")(
    lambda x: _pixels(x.mean(-1))
)
grey.mistake("You cut the fraction off, so 149.7 becomes 149. Round before you convert to uint8.")(
    lambda x: (x @ LUMA).astype(np.uint8)
)
grey.mistake(
    "You return floats, which take four or eight times the memory. Round, and convert to uint8."
)(lambda x: x @ LUMA)
grey.mistake("The values are right, but they are floats. Finish with `.astype(np.uint8)`.")(
    lambda x: (x @ LUMA).round()
)
grey.mistake("Your weights are in the order blue, green, red. Red comes first in these frames.")(
    lambda x: _pixels(x @ LUMA[::-1])
)
grey.mistake(
    "You take the mean of the weighted colours. The weights already add up to 1, so take their sum."
)(lambda x: _pixels((x * LUMA).mean(-1)))


def _blocks(frame: np.ndarray, factor: int) -> np.ndarray:
    return frame.reshape(len(frame) // factor, factor, -1, factor)


def downsample(frame: np.ndarray, factor: int) -> np.ndarray:
    return _pixels(_blocks(frame, factor).mean((1, 3)))


def _block_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"frame": _pixels([[0, 0, 200, 200], [0, 103, 200, 200]]), "factor": 2}
    yield {"frame": rng.integers(0, 256, (3, 4), np.uint8), "factor": 1}
    yield {
        "frame": _clear_of_ties(rng, (4, 4), lambda frame: _blocks(frame, 2).mean((1, 3))),
        "factor": 2,
    }
    yield {"frame": rng.integers(0, 256, (6, 9), np.uint8), "factor": 3}  # ninths cannot tie


smaller = Exercise(
    "downsample",
    "15",
    downsample,
    _block_cases,
    hints=[
        "A reshape can split each axis in two: which block, and then where in the block.",
        "Reshape to [H / factor, factor, W / factor, factor], and take the mean over the axes 1 and 3.",
    ],
    drive=_with_dtype,
)
smaller.mistake(
    "You keep one pixel of each block, so a small object can vanish altogether. Take the block's mean."
)(lambda x, k: x[::k, ::k])
smaller.mistake(
    "Your blocks are not squares of neighbours. A reshape keeps the order of the pixels, so split each axis where it "
    "stands: [H / factor, factor, W / factor, factor]."
)(lambda x, k: _pixels(x.reshape(len(x) // k, -1, k, k).mean((2, 3))))
smaller.mistake(
    "You average pixels that lie far apart. In each pair of axes, the block comes first and `factor` last."
)(lambda x, k: _pixels(x.reshape(k, len(x) // k, k, -1).mean((0, 2))))
smaller.mistake(
    "You add the pixels as uint8, which wraps round after 255. `.mean` works in floats."
)(lambda x, k: _pixels(_blocks(x, k).sum((1, 3), dtype=np.uint8) / k**2))
smaller.mistake("You cut the fraction off. Round before you convert to uint8.")(
    lambda x, k: _blocks(x, k).mean((1, 3)).astype(np.uint8)
)
smaller.mistake(
    "You return floats, which take four or eight times the memory. Round, and convert to uint8."
)(lambda x, k: _blocks(x, k).mean((1, 3)))
smaller.mistake("The values are right, but they are floats. Finish with `.astype(np.uint8)`.")(
    lambda x, k: _blocks(x, k).mean((1, 3)).round()
)
smaller.mistake("You keep each block's brightest pixel. Take its mean.")(
    lambda x, k: _blocks(x, k).max((1, 3))
)


def push_frame(stack: np.ndarray, frame: np.ndarray, first: bool) -> np.ndarray:
    return np.stack([frame] * len(stack) if first else [*stack[1:], frame])


def _stack_cases(rng: np.random.Generator) -> Iterator[Case]:
    for first in (False, True):
        yield {
            "stack": _pixels([[[10]], [[11]], [[12]]]),
            "frame": _pixels([[20 if first else 13]]),
            "first": first,
        }
        for depth in (1, 2, 4):
            frames = rng.integers(1, 256, (depth + 1, 2, 3), np.uint8)
            yield {"stack": frames[:-1], "frame": frames[-1], "first": first}


pushing = Exercise(
    "push_frame",
    "15",
    push_frame,
    _stack_cases,
    hints=[
        "There are two cases. Within an episode keep `stack[1:]`. At its start keep nothing but the stack's length.",
        "`np.stack` makes a new array from a list of frames, such as `[frame] * len(stack)` or `[*stack[1:], frame]`.",
    ],
    drive=_with_dtype,
)
pushing.mistake("Your stack crosses episodes. Where `first` is true, no old frame may stay.")(
    lambda stack, frame, first: push_frame(stack, frame, False)
)
pushing.mistake("You put the new frame first. The oldest comes first here, and the newest last.")(
    lambda stack, frame, first: (
        push_frame(stack, frame, True) if first else np.stack([frame, *stack[:-1]])
    )
)
pushing.mistake(
    "You drop the newest frame of the old stack. Drop the oldest, which is `stack[0]`."
)(
    lambda stack, frame, first: (
        push_frame(stack, frame, True) if first else np.stack([*stack[:-1], frame])
    )
)
pushing.mistake(
    "You start an episode with black frames. Some libraries do, but here the first frame is repeated."
)(lambda stack, frame, first: push_frame(stack * (not first), frame, False))
pushing.mistake(
    "You roll the stack with no `axis`, which shifts it by one pixel and not by one frame. Pass axis=0."
)(
    lambda stack, frame, first: (
        push_frame(stack, frame, True) if first else np.stack([*np.roll(stack, -1)[:-1], frame])
    )
)


@pushing.mistake(
    "You write into the old stack. That is the previous observation, and whoever kept it would see it change. "
    "Build a new array."
)
def _push_in_place(stack: np.ndarray, frame: np.ndarray, first: bool) -> np.ndarray:
    stack[:] = push_frame(stack, frame, first)
    return stack


def output_side(side: int, kernel: int, stride: int, padding: int) -> int:
    return (side + 2 * padding - kernel) // stride + 1


def _side_cases(rng: np.random.Generator) -> Iterator[Case]:
    drawn = (int(rng.integers(low, high)) for low, high in ((10, 99), (1, 8), (1, 5), (0, 3)))
    for numbers in ((5, 3, 1, 0), (5, 3, 1, 1), (7, 3, 2, 1), (6, 3, 2, 0), (84, 8, 4, 0), drawn):
        yield dict(zip(("side", "kernel", "stride", "padding"), numbers, strict=True))


def _with_kind(answer: Answer, *arguments: Any) -> Any:
    result = answer(*arguments)
    return (
        None
        if result is None
        else {"the result": result, "whether it is an int": hasattr(result, "__index__")}
    )


sides = Exercise(
    "output_side",
    "15",
    output_side,
    _side_cases,
    hints=[
        "The padding goes on both ends. Put the first window at one end: how many pixels are left beyond it?",
        "Each further window needs `stride` of those pixels, and a remainder is lost: use //. Count the first too.",
    ],
    drive=_with_kind,
)
sides.mistake("You count the window's moves. It also has a place before its first move: add 1.")(
    lambda n, k, s, p: (n + 2 * p - k) // s
)
sides.mistake("You pad one end only. The padding goes on both.")(
    lambda n, k, s, p: (n + p - k) // s + 1
)
sides.mistake("You leave the padding out.")(lambda n, k, s, p: (n - k) // s + 1)
sides.mistake("You round up. A window that would hang over the edge is left out, so round down.")(
    lambda n, k, s, p: -((k - n - 2 * p) // s) + 1
)
sides.mistake(
    "You add the 1 before you divide. The first window needs no stride: add it afterwards."
)(lambda n, k, s, p: (n + 2 * p - k + 1) // s)
sides.mistake("You divide with /, which gives a float. A size is an int, rounded down: use //.")(
    lambda n, k, s, p: (n + 2 * p - k) / s + 1
)


def frame_indices(newest: np.ndarray, age: np.ndarray, depth: int) -> np.ndarray:
    return newest[:, None] - np.minimum(np.arange(depth)[::-1], age[:, None])


def _index_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"newest": np.array([5]), "age": np.array([1]), "depth": 3}
    yield {"newest": np.array([0, 1, 2, 4]), "age": np.array([0, 1, 2, 0]), "depth": 3}
    for count, depth in ((2, 1), (5, 2), (8, 4)):
        yield {
            "newest": rng.integers(10, 50, count),
            "age": rng.integers(0, 7, count),
            "depth": depth,
        }


def _as_indices(answer: Answer, *arguments: Any) -> Any:
    result = answer(*arguments)
    if result is None:
        return None
    return {
        "the result": result,
        "whether it holds integers": np.asarray(result).dtype.kind in "iu",
    }


indices = Exercise(
    "frame_indices",
    "15",
    frame_indices,
    _index_cases,
    hints=[
        "With no episode start nearby, the stack looks back by depth − 1, …, 1, 0 frames. It may look back by at "
        "most `age`.",
        "`np.minimum(back, age[:, None])` is [N, depth]. Subtract it from `newest[:, None]`.",
    ],
    drive=_as_indices,
)
indices.mistake("Your stacks reach into the previous episode. Look back by at most `age` frames.")(
    lambda newest, age, depth: frame_indices(newest, age + depth, depth)
)
indices.mistake(
    "You stop at the start of the table. Stop at the start of the episode, which is `newest - age`."
)(lambda newest, age, depth: frame_indices(newest, newest, depth))
indices.mistake("You put the newest frame first. The agent saw the oldest first.")(
    lambda *x: frame_indices(*x)[:, ::-1]
)
indices.mistake(
    "You reach one frame too far, to the previous episode's last. At age 0 there is no earlier frame."
)(lambda newest, age, depth: frame_indices(newest, age + 1, depth))
indices.mistake(
    "You look back by depth, …, 1, and so leave out the newest frame. The last column is `newest` itself."
)(lambda newest, age, depth: frame_indices(newest, age, depth + 1)[:, :-1])


def residual_block(
    x: Tensor, conv1: Callable[[Tensor], Tensor], conv2: Callable[[Tensor], Tensor]
) -> Tensor:
    return x + conv2(conv1(x.relu()).relu())


def one_minus(x: Tensor) -> Tensor:
    return 1 - x


def double_minus_one(x: Tensor) -> Tensor:
    return 2 * x - 1


def _convolution(rng: np.random.Generator, width: int) -> nn.Module:
    layer = nn.Conv2d(
        width, width, 3, padding=1, device="meta"
    )  # so that torch's global random state stays as it is
    weights = {
        "weight": floats(rng, width, width, 3, 3, low=-1, high=1),
        "bias": floats(rng, width) + 0.003,
    }
    layer.load_state_dict(
        weights, assign=True
    )  # the odd bias keeps every sum off the ReLU's corner
    return layer


def _residual_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"x": torch.tensor([-2.0, 0.25, 3.0]), "conv1": one_minus, "conv2": double_minus_one}
    for width in (1, 2):
        x = floats(rng, 2, width, 3, 4) + 0.05
        yield {"x": x, "conv1": _convolution(rng, width), "conv2": _convolution(rng, width)}


residual = Exercise(
    "residual_block",
    "15",
    residual_block,
    _residual_cases,
    hints=[
        "Work from the inside: a ReLU, `conv1`, a ReLU, `conv2`. That is the correction.",
        "Add the correction to the x that came in, before any ReLU, and put no ReLU after the sum.",
    ],
    gradients=["x"],
)
residual.mistake("You return the correction alone. Add x to it: that is the skip connection.")(
    lambda x, f, g: g(f(x.relu()).relu())
)
residual.mistake(
    "You add the correction to relu(x), so negative entries cannot pass. Keep the x that came in, and do not use an "
    "in-place ReLU."
)(lambda x, f, g: residual_block(x.relu(), f, g))
residual.mistake("You put a ReLU after the sum. Nothing may stand on the skip connection's path.")(
    lambda x, f, g: residual_block(x, f, g).relu()
)
residual.mistake(
    "Your ReLUs come after the convolutions, so the correction cannot be negative. Put each one before."
)(lambda x, f, g: x + g(f(x).relu()).relu())
residual.mistake("The first ReLU is missing: `conv1` reads relu(x).")(
    lambda x, f, g: x + g(f(x).relu())
)
residual.mistake(
    "There is no ReLU between your two convolutions, so together they are one linear map."
)(lambda x, f, g: x + g(f(x.relu())))
residual.mistake("You apply `conv2` first. The inner one is `conv1`.")(
    lambda x, f, g: residual_block(x, g, f)
)
