"""Three pickers, each rewarded for its own fruit."""

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Actor
from rlbook.envs.tasks import drawing
from rlbook.envs.turns import Move, TurnEnv

Place = tuple[int, int]  # of a tree: its row, and its number in that row

TREES = 3  # in a row
REST = TREES  # the action after those that pick a tree
WORTH = (0.0, 0.1, 0.45, 1.0)  # of a fruit at each stage
RIPE = len(WORTH) - 1
GROWTH = 0.3  # a tree's chance of moving on a stage in a day

PICKER_COLORS = (drawing.BLUE, drawing.PURPLE, drawing.SKY)
FRUIT_COLORS = (drawing.YELLOW, drawing.ORANGE, drawing.RED)  # for stages 1 to 3


class Orchard(TurnEnv):
    """Each day, `pickers` agents in turn pick one of three trees, or with the last action rest.

    A picker sees the stage of each tree's fruit, from 0 to 3, but not what the others chose. When
    all have chosen, the day ends. A picked fruit is worth 0, 0.1, 0.45 or 1 by its stage, times the
    day's price at that tree, which is 0 or 2 with equal chance. Those who chose the same tree split
    that. Picked trees return to stage 0, and then each tree moves on a stage with chance 0.3: from
    3, its fruit falls and is lost.

    With `fences` each picker has three trees of its own, and without, all share three. The state is
    every tree's stage, and each choice made so far that day. After `days` it is truncated.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, fences: bool = True, pickers: int = 3, days: int = 20, render_mode: str | None = None
    ) -> None:
        if not isinstance(fences, bool):
            raise ValueError(f"fences must be True or False, not {fences!r}.")
        self.fences = fences
        self.pickers = whole_number("pickers", pickers)
        self.days = whole_number("days", days)
        self.rows = self.pickers if fences else 1
        self.render_mode = render_mode

        row_of_stages = [len(WORTH)] * TREES
        choices = [REST + 1] * self.pickers
        super().__init__(
            observations={"picker": MultiDiscrete(row_of_stages)},
            actions={"picker": Discrete(REST + 1)},
            agents={"picker": self.pickers},
            state=MultiDiscrete(row_of_stages * self.rows + choices),
        )

    def begin(self) -> Actor:
        self.stages = self.np_random.integers(len(WORTH), size=(self.rows, TREES))
        self.chosen = [REST] * self.pickers  # also for one who has not yet chosen today
        self.earned = np.zeros(self.pickers)
        self.day = 0
        return self.actors[0]

    def observe(self, actor: Actor) -> np.ndarray:
        return self.stages[actor.agent % self.rows].copy()

    def state(self) -> np.ndarray:
        return np.concatenate([self.stages.ravel(), self.chosen])

    def move(self, actor: Actor, action: int) -> Move:
        self.chosen[actor.agent] = int(action)
        if actor.agent < self.pickers - 1:
            return Move(self.actors[actor.agent + 1])
        return self._end_day()

    def render(self) -> np.ndarray:
        """A picker stands below its chosen tree, or else at the left. The next has a ring."""
        earned = " + ".join(f"{amount:.1f}" for amount in self.earned)
        height = max(2 * self.rows, self.pickers + 1)
        board = drawing.Board(height, TREES + 3, f"day {self.day}: {earned}")

        for (row, tree), stage in np.ndenumerate(self.stages):
            board.triangle((2 * row, tree + 1), drawing.GREEN, 0.95)
            if stage:
                board.disc((2 * row + 0.15, tree + 1), FRUIT_COLORS[stage - 1], 0.1 + 0.15 * stage)

        for picker, tree in enumerate(self.chosen):
            row = 2 * picker + 1 if self.fences else picker + 1
            column = 0 if tree == REST else tree + 1
            board.disc((row, column), PICKER_COLORS[picker % len(PICKER_COLORS)])
            if picker == self.actor.agent:
                board.ring((row, column), "black")

        for fence in range(1, self.rows):
            y = 2 * fence * board.side
            board.draw.line((0, y, board.image.width, y), drawing.WALL, 3)
        return board.picture()

    def _end_day(self) -> Move:
        """Sell the picked fruit, and let the trees grow."""
        price_draws, growth_draws = self.np_random.random((2, self.rows, TREES))

        pickers_at: dict[Place, list[Actor]] = {}
        for picker, tree in zip(self.actors, self.chosen, strict=True):
            if tree < REST:
                place = (picker.agent % self.rows, tree)
                pickers_at.setdefault(place, []).append(picker)

        rewards = {}
        info = {"ripe": 0.0, "unripe": 0.0}  # how many such fruits were picked
        for place, pickers in pickers_at.items():
            stage = self.stages[place]
            price = 2 if price_draws[place] < 0.5 else 0
            for picker in pickers:
                rewards[picker] = WORTH[stage] * price / len(pickers)
                self.earned[picker.agent] += rewards[picker]
            if stage > 0:
                info["ripe" if stage == RIPE else "unripe"] += 1
            self.stages[place] = 0

        grows = growth_draws < GROWTH
        self.stages = (self.stages + grows) % len(WORTH)  # a ripe fruit that grows on falls
        self.chosen = [REST] * self.pickers
        self.day += 1
        return Move(self.actors[0], rewards, elapsed=1, truncated=self.day >= self.days, info=info)
