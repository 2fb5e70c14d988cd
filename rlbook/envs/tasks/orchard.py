"""Three pickers, each paid for its own fruit."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rlbook._utils.checks import whole_number
from rlbook.envs.structured import Actor
from rlbook.envs.tasks import drawing
from rlbook.envs.turns import Move, TurnEnv

TREES, GROWTH = 3, 0.3
WORTH = (0.0, 0.1, 0.45, 1.0)  # of a fruit at each stage
PICKERS = (drawing.BLUE, drawing.PURPLE, drawing.SKY)


class Orchard(TurnEnv):
    """Each day, `pickers` agents in turn choose one of three trees to pick, or with the last action to rest.

    A picker sees the stage of each tree's fruit, from 0 to 3, but not what the others chose. When all have chosen,
    the day ends. A picked fruit is worth 0, 0.1, 0.45 or 1 by its stage, times the day's price at that tree, which is 0
    or 2 with equal chance. Those who chose the same tree split that. Picked trees return to stage 0, and then each
    tree moves on a stage with chance 0.3: from 3, its fruit falls and is lost. With `fences` each picker has three
    trees of its own, and without, all share three. The state is every tree's stage, and each choice made so far that
    day. After `days` it is truncated.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, fences: bool = True, pickers: int = 3, days: int = 20, render_mode: str | None = None
    ) -> None:
        if not isinstance(fences, bool):
            raise ValueError(f"fences must be True or False, not {fences!r}.")
        self.pickers, self.days = whole_number("pickers", pickers), whole_number("days", days)
        self.fences, self.rows, self.render_mode = (
            fences,
            self.pickers if fences else 1,
            render_mode,
        )
        state = MultiDiscrete([len(WORTH)] * TREES * self.rows + [TREES + 1] * self.pickers)
        seen = MultiDiscrete([len(WORTH)] * TREES)
        super().__init__(
            {"picker": seen}, {"picker": Discrete(TREES + 1)}, {"picker": self.pickers}, state
        )

    def begin(self) -> Actor:
        self.stages = self.np_random.integers(len(WORTH), size=(self.rows, TREES))
        self.chosen, self.earned, self.day = [TREES] * self.pickers, np.zeros(self.pickers), 0
        return self.actors[0]

    def observe(self, actor: Actor) -> np.ndarray:
        return self.stages[actor.agent % self.rows].copy()

    def state(self) -> np.ndarray:
        return np.concatenate([self.stages.ravel(), self.chosen])

    def move(self, actor: Actor, action: Any) -> Move:
        self.chosen[actor.agent] = int(action)
        if actor.agent < self.pickers - 1:
            return Move(self.actors[actor.agent + 1])
        price, ripens = self.np_random.random((2, self.rows, TREES))
        trees = {
            who: (who.agent % self.rows, tree)
            for who, tree in zip(self.actors, self.chosen, strict=True)
        }
        trees = {who: tree for who, tree in trees.items() if tree[1] < TREES}
        crowd = list(trees.values())
        paid = {
            who: WORTH[self.stages[x]] * 2 * (price[x] < 0.5) / crowd.count(x)
            for who, x in trees.items()
        }
        picked = [self.stages[tree] for tree in set(crowd)]
        for who, tree in trees.items():
            self.stages[tree] = 0
            self.earned[who.agent] += paid[who]
        self.stages = (self.stages + (ripens < GROWTH)) % len(WORTH)
        self.chosen, self.day = [TREES] * self.pickers, self.day + 1
        info = {"ripe": float(picked.count(3)), "unripe": float(picked.count(1) + picked.count(2))}
        return Move(self.actors[0], paid, 1, truncated=self.day >= self.days, info=info)

    def render(self) -> Any:
        earned = " + ".join(f"{x:.1f}" for x in self.earned)
        board = drawing.Board(
            max(2 * self.rows, self.pickers + 1), TREES + 3, f"day {self.day}: {earned}"
        )
        for (row, tree), stage in np.ndenumerate(self.stages):
            board.triangle((2 * row, tree + 1), drawing.GREEN, 0.95)
            if stage:
                colour = (drawing.YELLOW, drawing.ORANGE, drawing.RED)[stage - 1]
                board.disc((2 * row + 0.15, tree + 1), colour, 0.1 + 0.15 * stage)
        for picker, tree in enumerate(self.chosen):
            place = (2 * picker + 1 if self.fences else picker + 1, (tree + 1) % (TREES + 1))
            board.disc(place, PICKERS[picker % len(PICKERS)])
            if picker == self.actor.agent:
                board.ring(place, "black")
        for row in range(1, self.rows):
            board.draw.line(
                (0, 2 * row * board.side, board.image.width, 2 * row * board.side), drawing.WALL, 3
            )
        return board.picture()
