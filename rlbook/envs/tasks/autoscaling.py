"""Renting servers for a changing load. A step is a minute, in which a server does one job."""

import math

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image, ImageDraw

from rlbook._utils.checks import suggest, whole_number
from rlbook.envs.tasks.drawing import BLUE, FLOOR, ORANGE, RED, SKY

REMOVE, KEEP, ADD = range(3)
MOST = 10  # servers in the fleet, running or booting
DELAY = 3  # steps that a server takes to boot
ROOM = 10.0  # jobs that can wait

LOADS = {"slow": 0.15, "fast": 0.6, "sine": 0.0}  # the deviation of a step's random change
LOW, HIGH = 2.0, 8.0  # the load's range, in jobs a step
PERIOD = 40  # of the sine, in steps


def resize(running: int, booting: tuple[int, ...], action: int) -> tuple[int, tuple[int, ...]]:
    """The fleet a step later. `booting[k]` is 1 if a server starts work in k + 1 steps."""
    running = running + booting[0]
    booting = booting[1:]
    if action == REMOVE and running > 1:
        running -= 1
    is_added = action == ADD and running + sum(booting) < MOST
    return running, (*booting, int(is_added))


def serve(
    queue: float, load: float, running: int, starting: int, price: float
) -> tuple[float, float]:
    """The next queue and the reward. `starting` servers are still booting, and count as idle."""
    served = min(queue + load, running)
    late = queue + load - served
    idle = running + starting - served
    return min(late, ROOM), -idle - price * late


class Autoscaling(gym.Env):
    """Actions 0, 1 and 2 remove a server, keep the fleet, and add one, which boots for 3 steps.

    The fleet has from 1 running server to 10 in all, and an action that would break those limits
    keeps it as it is. After the action, the step's jobs arrive and are served. A step costs 1 for
    each server's worth of idle capacity, booting servers included, and `price` for each job left
    over. Up to 10 of those wait, and the rest are turned away.

    The load lies between 2 and 8 jobs a step, and a seed gives the same load whatever the actions.
    `load` is its kind:

    "slow"  a random walk, with steps of deviation 0.15
    "fast"  the same with 0.6
    "sine"  a wave with a period of 40 steps, from a random phase

    The observation is the latest load, the queue, the running servers, and a flag for each step of
    booting, soonest first. An episode starts with just enough servers. It never terminates, and is
    truncated after `max_steps` steps.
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
        self.kind = load
        self.price = price
        self.max_steps = whole_number("max_steps", max_steps)
        self.render_mode = render_mode

        highest = [HIGH, ROOM, MOST] + [1] * DELAY
        self.observation_space = Box(0, np.array(highest, np.float32))
        self.action_space = Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.phase = self.np_random.uniform(0, math.tau)
        self.load = self._wave()  # a random walk starts from a point of the wave too
        self.queue = 0.0
        self.running = math.ceil(self.load)
        self.booting = (0,) * DELAY
        self.past = [(self.load, self.running, self.queue)]  # for the picture
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in (REMOVE, KEEP, ADD):
            raise ValueError(f"{action} is not an action of {self.action_space}.")
        self.running, self.booting = resize(self.running, self.booting, int(action))

        self.time += 1
        if self.kind == "sine":
            self.load = self._wave()
        else:
            change = LOADS[self.kind] * self.np_random.normal()
            self.load = min(max(self.load + change, LOW), HIGH)

        starting = sum(self.booting)
        self.queue, reward = serve(self.queue, self.load, self.running, starting, self.price)
        self.past.append((self.load, self.running, self.queue))
        truncated = self.time >= self.max_steps
        return self._observe(), reward, False, truncated, {}

    def render(self) -> np.ndarray:
        """The last hour's load over the servers that ran. Below it, the rack and the queue now."""
        waits = [steps for steps, flag in enumerate(self.booting, 1) if flag]

        # Shapes are drawn at twice the size and shrunk, for smooth edges. Text comes after that.
        image = Image.new("RGB", (720, 520), FLOOR)
        draw = ImageDraw.Draw(image)
        _draw_chart(draw, self.past[-SHOWN:])
        _draw_rack(draw, self.running, len(waits))
        _draw_queue(draw, self.queue)

        image = image.reduce(2)
        title = f"minute {self.time}     load {self.load:.1f} (the line)"
        _write_labels(ImageDraw.Draw(image), title, self.running, waits)
        return np.asarray(image)

    def _wave(self) -> float:
        middle = (HIGH + LOW) / 2
        amplitude = (HIGH - LOW) / 2
        return middle + amplitude * math.sin(self.phase + math.tau * self.time / PERIOD)

    def _observe(self) -> np.ndarray:
        return np.array([self.load, self.queue, self.running, *self.booting], np.float32)


# The rest is the picture. Its lengths are in pixels, before it is shrunk.

SHOWN = 60  # steps in the chart
LEFT = 110  # the edge of the chart, the rack and the queue
BASELINE = 300  # of the chart
STEP_WIDTH = 10
SERVER_HEIGHT = 24  # in the chart
SLOT_SPACING = 60  # in the rack
SLOT_WIDTH = 52
QUEUE_WIDTH = 592


def _chart_y(servers: float) -> float:
    return BASELINE - SERVER_HEIGHT * servers


def _draw_chart(draw: ImageDraw.ImageDraw, past: list[tuple[float, int, float]]) -> None:
    """Bars for the servers above the baseline and the queue below it, and a line for the load."""
    for servers in range(0, MOST + 1, 2):
        y = _chart_y(servers)
        draw.line((LEFT, y, LEFT + STEP_WIDTH * SHOWN, y), SKY, 1)

    load_line = []
    for step, (load, running, queue) in enumerate(past):
        left = LEFT + STEP_WIDTH * step
        right = left + STEP_WIDTH - 1
        draw.rectangle((left, _chart_y(running), right, BASELINE), SKY)
        if queue:
            draw.rectangle((left, BASELINE + 4, right, BASELINE + 5 + 5 * queue), RED)
        load_line.append((left + STEP_WIDTH // 2, _chart_y(load)))
    draw.line(load_line, "black", 4, joint="curve")


def _draw_rack(draw: ImageDraw.ImageDraw, running: int, starting: int) -> None:
    """A slot for each server: blue with vents if it runs, orange if it boots, and else empty."""
    colors = [BLUE] * running + [ORANGE] * starting + [FLOOR] * (MOST - running - starting)
    for slot, color in enumerate(colors):
        left = LEFT + SLOT_SPACING * slot
        draw.rounded_rectangle((left, 376, left + SLOT_WIDTH, 444), 8, color, BLUE, 2)
        if slot < running:
            for top in (390, 406, 422):
                draw.rectangle((left + 10, top, left + SLOT_WIDTH - 10, top + 6), FLOOR)


def _draw_queue(draw: ImageDraw.ImageDraw, queue: float) -> None:
    top, bottom = 466, 502
    draw.rounded_rectangle((LEFT, top, LEFT + QUEUE_WIDTH, bottom), 8, FLOOR, BLUE, 2)
    if queue:
        draw.rounded_rectangle((LEFT, top, LEFT + QUEUE_WIDTH * queue / ROOM, bottom), 8, RED)


def _write_labels(draw: ImageDraw.ImageDraw, title: str, running: int, waits: list[int]) -> None:
    """On the shrunk picture, so lengths are halved. A booting server shows the steps it needs."""
    left = LEFT // 2
    rack_y = 205
    draw.text((left, 6), title, "black", font_size=14)

    heights = {str(servers): _chart_y(servers) // 2 for servers in (2, 6, 10)}
    heights |= {"waited": 166, "servers": rack_y, "queue": 242}
    for label, y in heights.items():
        draw.text((left - 5, y), label, "black", anchor="rm", font_size=13)

    for slot, wait in enumerate(waits, running):
        x = (LEFT + SLOT_SPACING * slot + SLOT_WIDTH // 2) // 2
        draw.text((x, rack_y), str(wait), "black", anchor="mm", font_size=16)
