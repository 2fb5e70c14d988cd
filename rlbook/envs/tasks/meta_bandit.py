"""A bandit whose arms are shuffled for each episode. Chapter 17 learns a strategy for it."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from rlbook._utils.checks import whole_number
from rlbook.envs.tasks.drawing import BLUE, GREEN, RED, SHADE, Board

SHOWN = 20  # the picture holds this many of the latest pulls


class MetaBandit(gym.Env):
    """Arms that pay 1 with the given `chances`, in an order that is drawn afresh for each episode.

    Observation  Always 0: there is nothing to see. `rl.envs.LastActionReward` adds the last pull and what it paid.
    Action       The arm to pull.
    Reward       1 with that arm's chance, and otherwise 0.
    End          Truncated after `pulls` pulls.

    No arm is better than another on average, so an agent can gain only by learning within the episode.

    The picture has a row for each arm, headed by the chance that the agent cannot see, and a column for each pull.
    A green disc is a pull that paid, and a red ring one that did not.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 3}  # noqa: RUF012

    def __init__(
        self,
        *,
        chances: Sequence[float] = (0.9, 0.1),
        pulls: int = 20,
        render_mode: str | None = None,
    ) -> None:
        try:
            given = np.array(chances, float)
        except (TypeError, ValueError):
            given = np.zeros(0)
        if given.ndim != 1 or len(given) < 2 or not ((given >= 0) & (given <= 1)).all():
            raise ValueError(
                f"chances must be two or more numbers from 0 to 1, as in (0.9, 0.1), not {chances!r}."
            )
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        self.chances, self.pulls, self.render_mode = (
            given,
            whole_number("pulls", pulls),
            render_mode,
        )
        self.observation_space, self.action_space = Discrete(1), Discrete(len(given))
        self.arms = given  # each arm's chance in this episode
        self.record: list[tuple[int, float]] = []  # each pull's arm and reward

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.arms, self.record = self.np_random.permutation(self.chances), []
        return 0, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in range(len(self.arms)):
            raise ValueError(
                f"The action must be an arm from 0 to {len(self.arms) - 1}, not {action!r}."
            )
        reward = float(self.np_random.random() < self.arms[int(action)])
        self.record.append((int(action), reward))
        return 0, reward, False, len(self.record) >= self.pulls, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        board, paid = (
            Board(len(self.arms), SHOWN + 2, caption=""),
            sum(reward for _, reward in self.record),
        )
        key = len(self.arms) + 0.3  # the caption's row
        board.disc((key, 2), GREEN, 0.75)
        board.ring((key, 8), RED, 0.75)
        for column, text in (
            (2.7, f"{paid:.0f} paid"),
            (8.7, f"{len(self.record) - paid:.0f} did not"),
        ):
            board.draw.text(
                board.box((key, column), 0)[:2], text, "black", anchor="lm", font_size=14
            )
        for arm, chance in enumerate(self.arms):
            corners = board.box((arm, 0))[:2] + board.box((arm, 1))[2:]
            board.draw.rectangle(corners, BLUE if chance == self.arms.max() else SHADE)
            colour = "white" if chance == self.arms.max() else "black"
            board.draw.text(
                board.box((arm, 0.5), 0)[:2], f"{chance:.2g}", colour, anchor="mm", font_size=12
            )
        for column, (arm, reward) in enumerate(self.record[-SHOWN:], 2):
            if reward:
                board.disc((arm, column), GREEN, 0.75)
            else:
                board.ring((arm, column), RED, 0.75)
        return board.picture()
