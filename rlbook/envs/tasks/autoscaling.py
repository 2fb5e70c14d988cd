"""Renting servers for a changing load, and a threshold rule. A step is a minute, in which a server does one job."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image, ImageDraw

from rlbook._utils.checks import suggest, whole_number
from rlbook.envs.tasks.drawing import BLUE, FLOOR, ORANGE, RED, SKY

REMOVE, KEEP, ADD = range(3)
MOST, DELAY, ROOM = 10, 3, 10.0  # servers; steps that one takes to boot; jobs that can wait
LOADS = {"slow": 0.15, "fast": 0.6, "sine": 0.0}  # the deviation of a step's random change
LOW, HIGH, PERIOD = 2.0, 8.0, 40
SHOWN = 60  # steps in the picture


def resize(running: int, booting: tuple[int, ...], action: int) -> tuple[int, tuple[int, ...]]:
    """The fleet a step later. `booting[k]` is 1 if a server starts work in k + 1 steps."""
    running, booting = running + booting[0], booting[1:]
    if action == REMOVE and running > 1:
        running -= 1
    return running, (*booting, int(action == ADD and running + sum(booting) < MOST))


def serve(
    queue: float, load: float, running: int, starting: int, price: float
) -> tuple[float, float]:
    """The next queue and the reward. `starting` servers are still booting: they are paid for, and do no work."""
    served = min(queue + load, running)
    late = queue + load - served
    return min(late, ROOM), -(running + starting - served) - price * late


class Autoscaling(gym.Env):
    """Actions 0, 1 and 2 remove a server, keep the fleet, and add one. A new server boots for 3 steps before it works.

    The fleet has from 1 running server to 10 in all, and an action that would break those limits keeps it as it is.
    After the action, the step's jobs arrive and are served. A step costs 1 for each server's worth of idle capacity,
    booting servers included, and `price` for each job left over. Up to 10 of those wait, and the rest are turned away.

    The load lies between 2 and 8 jobs a step, and a seed gives the same load whatever the actions. `load` is its kind:

    "slow"  a random walk, with steps of deviation 0.15
    "fast"  the same with 0.6
    "sine"  a wave with a period of 40 steps, from a random phase

    The observation is the latest load, the queue, the running servers, and a flag for each step of booting, soonest
    first. An episode starts with just enough servers. It never terminates, and is truncated after `max_steps` steps.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        load: str = "slow",
        *,
        price: float = 2.0,
        max_steps: int = 100,
        render_mode: str | None = None,
    ) -> None:
        if load not in LOADS:
            raise ValueError(f"There is no load {load!r}. {suggest(load, LOADS)}")
        if not 0 <= price < math.inf:
            raise ValueError(f"price must be a finite number that is at least 0, not {price!r}.")
        self.kind, self.price, self.render_mode = load, price, render_mode
        self.max_steps = whole_number("max_steps", max_steps)
        self.observation_space = Box(0, np.array([HIGH, ROOM, MOST, *[1] * DELAY], np.float32))
        self.action_space = Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time, self.phase = 0, self.np_random.uniform(0, math.tau)
        self.load = self._wave()
        self.queue, self.running, self.booting = 0.0, math.ceil(self.load), (0,) * DELAY
        self.past = [(self.load, self.running, self.queue)]
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in (REMOVE, KEEP, ADD):
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        self.running, self.booting = resize(self.running, self.booting, int(action))
        self.time += 1
        if self.kind == "sine":
            self.load = self._wave()
        else:
            self.load = min(max(self.load + LOADS[self.kind] * self.np_random.normal(), LOW), HIGH)
        self.queue, reward = serve(
            self.queue, self.load, self.running, sum(self.booting), self.price
        )
        self.past.append((self.load, self.running, self.queue))
        return self._observe(), reward, False, self.time >= self.max_steps, {}

    def _wave(self) -> float:
        return (HIGH + LOW) / 2 + (HIGH - LOW) / 2 * math.sin(
            self.phase + math.tau * self.time / PERIOD
        )

    def _observe(self) -> np.ndarray:
        return np.array([self.load, self.queue, self.running, *self.booting], np.float32)

    def render(self) -> np.ndarray:
        """The last hour's load over the servers that ran, and below it the rack and the queue as they are now."""
        image = Image.new("RGB", (720, 520), FLOOR)  # twice the size, to be smoothed
        draw, past = ImageDraw.Draw(image), self.past[-SHOWN:]
        for level in range(0, MOST + 1, 2):
            draw.line((110, 300 - 24 * level, 710, 300 - 24 * level), SKY, 1)
        for k, (_, running, queue) in enumerate(past):
            draw.rectangle((110 + 10 * k, 300 - 24 * running, 119 + 10 * k, 300), SKY)
            if queue:
                draw.rectangle((110 + 10 * k, 304, 119 + 10 * k, 305 + 5 * queue), RED)
        draw.line(
            [(115 + 10 * k, 300 - 24 * row[0]) for k, row in enumerate(past)],
            "black",
            4,
            joint="curve",
        )
        waits = [k + 1 for k, flag in enumerate(self.booting) if flag]
        for slot in range(MOST):
            left, up = 110 + 60 * slot, slot < self.running
            colour = BLUE if up else ORANGE if slot < self.running + len(waits) else FLOOR
            draw.rounded_rectangle((left, 376, left + 52, 444), 8, colour, BLUE, 2)
            for top in (390, 406, 422) if up else ():
                draw.rectangle((left + 10, top, left + 42, top + 6), FLOOR)
        draw.rounded_rectangle((110, 466, 702, 502), 8, FLOOR, BLUE, 2)
        if self.queue:
            draw.rounded_rectangle((110, 466, 110 + 592 * self.queue / ROOM, 502), 8, RED)

        image = image.reduce(2)
        draw = ImageDraw.Draw(image)
        draw.text(
            (55, 6),
            f"minute {self.time}     load {self.load:.1f} (the line)",
            "black",
            font_size=14,
        )
        labels = {150 - 12 * level: str(level) for level in (2, 6, 10)} | {
            166: "waited",
            205: "servers",
            242: "queue",
        }
        for height, label in labels.items():
            draw.text((50, height), label, "black", anchor="rm", font_size=13)
        for slot, wait in enumerate(waits, self.running):
            draw.text((68 + 30 * slot, 205), str(wait), "black", anchor="mm", font_size=16)
        return np.asarray(image)
