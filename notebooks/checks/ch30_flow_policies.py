"""Chapter 30: the loss of flow matching, Euler's method, and action chunks."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from rlbook.course.exercise import Case, Exercise
from torch import Tensor

from .cases import floats

Velocity = Callable[[Tensor, Tensor, Tensor], Tensor]


def toy_velocity(obs: Tensor, point: Tensor, time: Tensor) -> Tensor:
    """The observation's first entry, minus half the point, plus twice the time."""
    return obs[:, :1] - point / 2 + 2 * time


def flow_loss(
    velocity: Velocity, obs: Tensor, action: Tensor, noise: Tensor, time: Tensor
) -> Tensor:
    return _error(velocity(obs, torch.lerp(noise, action, time), time), action - noise)


def _error(guess: Tensor, target: Tensor) -> Tensor:
    return (guess - target).square().mean(-1)


def _loss_cases(rng: np.random.Generator) -> Iterator[Case]:
    row = {"obs": 0.0, "action": 1.0, "noise": -3.0, "time": 0.75}
    yield {"velocity": toy_velocity} | {name: torch.tensor([[x]]) for name, x in row.items()}
    for rows, size in ((3, 3), (4, 2)):
        yield {
            "velocity": toy_velocity,
            "obs": floats(rng, rows, 2),
            "action": floats(rng, rows, size, low=-1, high=1),
            "noise": floats(rng, rows, size),
            "time": floats(rng, rows, 1, low=0, high=1),
        }


loss = Exercise(
    "flow_loss",
    "30",
    flow_loss,
    _loss_cases,
    hints=[
        "First find the point on the line. At time 0 it is the noise, and at time 1 the action.",
        "Compare `velocity(obs, point, time)` with `action - noise`, and average the squares over the last dimension.",
    ],
    gradients=["obs"],
)
loss.mistake("Your point starts at the action. At time 0 it must be the noise.")(
    lambda v, s, a, n, t: _error(v(s, torch.lerp(a, n, t), t), a - n)
)
loss.mistake("Your target points from the action to the noise. It is a − ξ.")(
    lambda v, s, a, n, t: _error(v(s, torch.lerp(n, a, t), t), n - a)
)
loss.mistake(
    "Your target is the way that is left, a − x. The velocity is the whole line's, a − ξ."
)(lambda v, s, a, n, t: _error(v(s, torch.lerp(n, a, t), t), (1 - t) * (a - n)))
loss.mistake("You ask for the velocity at the noise. Ask at the point on the line.")(
    lambda v, s, a, n, t: _error(v(s, n, t), a - n)
)
loss.mistake("You sum over the action's entries. Here they are averaged.")(
    lambda v, s, a, n, t: flow_loss(v, s, a, n, t) * a.shape[-1]
)


def _walk(velocity: Velocity, obs: Tensor, noise: Tensor, times: Tensor, size: float) -> Tensor:
    path = noise[None]
    for time in times:
        move = size * velocity(obs, path[-1], time.expand(len(noise), 1))
        path = torch.cat([path, path[-1:] + move])
    return path


def euler_path(velocity: Velocity, obs: Tensor, noise: Tensor, steps: int) -> Tensor:
    return _walk(velocity, obs, noise, torch.arange(steps) / steps, 1 / steps)


def _path_cases(rng: np.random.Generator) -> Iterator[Case]:
    start = {"velocity": toy_velocity, "obs": torch.ones(1, 1), "noise": torch.tensor([[-1.0]])}
    yield start | {"steps": 2}
    for rows, size, steps in ((2, 2, 1), (3, 2, 4)):
        drawn = {"obs": floats(rng, rows, 2), "noise": floats(rng, rows, size)}
        yield start | drawn | {"steps": steps}


path = Exercise(
    "euler_path",
    "30",
    euler_path,
    _path_cases,
    hints=[
        "Keep a list that starts with the noise, add a point for each step, and stack it.",
        "In step i, the time is `torch.full((len(noise), 1), i / steps)`, and the point moves by velocity / steps.",
    ],
)
path.mistake("Each of your steps moves by the whole velocity. It lasts only 1 / steps.")(
    lambda v, s, n, k: _walk(v, s, n, torch.arange(k) / k, 1)
)
path.mistake("You use the time at each step's end. Use its start, so the first time is 0.")(
    lambda v, s, n, k: _walk(v, s, n, torch.arange(1, k + 1) / k, 1 / k)
)
path.mistake("Your times are the steps' numbers. Divide them by `steps`.")(
    lambda v, s, n, k: _walk(v, s, n, torch.arange(k).float(), 1 / k)
)
path.mistake("Your path lacks its first point, which is the noise.")(lambda *x: euler_path(*x)[1:])


def action_chunks(action: Tensor, length: int) -> Tensor:
    return _windows(action, action[-1:].expand(length, -1), length)[:-1]


def _windows(action: Tensor, padding: Tensor, length: int) -> Tensor:
    return torch.cat([action, padding]).unfold(0, length, 1).mT


def _chunk_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield {"action": torch.tensor([[1.0], [2.0], [3.0]]), "length": 2}
    for steps, size, length in ((5, 2, 3), (2, 3, 4), (4, 2, 1)):
        yield {"action": floats(rng, steps, size), "length": length}


chunks = Exercise(
    "action_chunks",
    "30",
    action_chunks,
    _chunk_cases,
    hints=[
        "Entry j of chunk t is action t + j. Build a table [T, length] of those indices.",
        "`torch.arange(T)[:, None] + torch.arange(length)` is that table. Clamp it, and index `action` with it.",
    ],
)
chunks.mistake("You pad with zeros. Repeat the episode's last action.")(
    lambda a, k: _windows(a, torch.zeros(k, a.shape[1]), k)[:-1]
)
chunks.mistake("Your last chunks wrap round to the episode's start. Repeat its last action.")(
    lambda a, k: _windows(a, a.repeat(k, 1)[:k], k)[:-1]
)
chunks.mistake("Your chunks start one step late. Chunk t starts with action t itself.")(
    lambda a, k: _windows(a, a[-1:].expand(k, -1), k)[1:]
)
chunks.mistake("You drop the chunks that run past the end. The last states need theirs too.")(
    lambda a, k: action_chunks(a, k)[: max(len(a) - k + 1, 0)]
)
