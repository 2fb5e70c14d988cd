"""Watchers for `rl.train` that evaluate and save an agent as it learns."""

import math
import os
import re
import secrets
import warnings
from pathlib import Path
from typing import NamedTuple

from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook._utils.files import NewerFormat
from rlbook.agents.base.agent import Agent
from rlbook.envs import Env
from rlbook.history import History
from rlbook.training import checkpoint
from rlbook.training.evaluate import evaluate
from rlbook.training.history_file import HistoryFile

SCORE = "evaluation_return"
SHORT_HISTORY = 2_000  # points; a checkpoint holds a history of up to this many itself
LEFTOVERS = (".*.safetensors.*.tmp", ".history.bin.*.tmp")  # of a run that was killed as it saved


class Evaluator:
    """Every `every` steps, records "evaluation_return", "evaluation_length" and so on.

    The others are "evaluation_info/KEY". All are means over `episodes` on its own env, and each
    evaluation of an agent meets the same starts. `explore` and `max_steps` are as in `rl.evaluate`.
    List it before the logs and checkpoints that should see it.
    """

    needs_own_env = True

    def __init__(
        self,
        env: Env,
        *,
        every: int = 10_000,
        episodes: int = 20,
        explore: bool = False,
        max_steps: int | None = None,
    ) -> None:
        self.max_steps = None if max_steps is None else whole_number("max_steps", max_steps)
        self.env = env
        self.explore = explore
        self._steps = 0  # the agent's, at the start or the last evaluation
        self.every = whole_number("every", every)
        self.episodes = whole_number("episodes", episodes)

    def start(self, agent: Agent) -> None:
        """Refuse an agent of other spaces. `rl.train` calls it first."""
        agent.spaces.require(agent.spaces.of(self.env), "the evaluation env")
        self._steps = agent.steps

    def __call__(self, agent: Agent) -> None:
        if agent.steps // self.every > self._steps // self.every:
            self.evaluate(agent)

    def evaluate(self, agent: Agent) -> None:
        """Evaluate now, unless that was done at this step."""
        if _last_evaluation(agent.history).step != agent.steps:
            result = evaluate(
                agent,
                self.env,
                self.episodes,
                seed=seeding.derive(agent.options.seed, "validation"),
                explore=self.explore,
                max_steps=self.max_steps,
            )
            agent.history.record(agent.steps, result.summary())
        self._steps = agent.steps


class Checkpoints:
    """Saves an agent into `folder`.

    step_N.safetensors  every `every` steps. The newest `keep` stay, or all if that is None.
    latest.safetensors  at the same times, and when training ends or is interrupted. With `replay`,
                        it has the replay.
    best.safetensors    whenever an Evaluator's score is the highest so far.
    history.bin         a long history, which those share. When training ends, latest and best get
                        their own copies.
    """

    def __init__(
        self,
        folder: str | os.PathLike,
        *,
        every: int = 10_000,
        keep: int | None = 3,
        replay: bool = True,
    ) -> None:
        self.folder = Path(folder).expanduser()
        self.every = whole_number("every", every)
        self.replay = replay
        self.keep = None if keep is None else whole_number("keep", keep, least=0)
        self.latest = self.folder / "latest.safetensors"
        self.best = self.folder / "best.safetensors"
        self._steps = 0  # the agent's, at the start or the last save of latest
        self._best_score = -math.inf
        self._history = HistoryFile(self.folder)

    def periodic(self) -> list[Path]:
        """The numbered checkpoints, oldest first."""
        steps = {}
        for path in self.folder.glob("step_*"):
            if match := re.fullmatch(r"step_(\d+)\.safetensors", path.name):
                steps[path] = int(match[1])
        return sorted(steps, key=lambda path: steps[path])

    def newest(self) -> Path | None:
        """The sound checkpoint to go on from, if any. Damaged ones are renamed, with a warning."""
        steps = {}
        damaged = {}
        for path in filter(Path.exists, [self.latest, *self.periodic(), self.best]):
            try:
                steps[path] = checkpoint.stored_steps(path)
            except NewerFormat:
                raise
            except ValueError as error:
                damaged[path] = error
        if damaged and not steps:
            raise next(iter(damaged.values()))

        for path in damaged:
            kept = path.rename(path.with_name(f"{path.name}.{secrets.token_hex(2)}.damaged"))
            warnings.warn(
                f"{path} is damaged, and is now {kept.name}. The sound ones are used.", stacklevel=2
            )
        # Only latest has the replay, which is worth more than the few steps to a later best.
        if self.latest in steps:
            steps.pop(self.best, None)
        return max(steps, key=lambda path: steps[path], default=None)  # latest wins a tie

    def start(self, agent: Agent) -> None:
        """Refuse a folder that holds another run's checkpoints. `rl.train` calls it first."""
        newest = self.newest()
        if newest and not _continues(agent, newest):
            raise ValueError(
                f"{self.folder} holds the checkpoints of another run, or of a later stage of this "
                f"one. Give another folder, or go on from rl.load({str(newest)!r})."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        for pattern in LEFTOVERS:
            for leftover in self.folder.glob(pattern):
                leftover.unlink()

        self._steps = agent.steps
        self._best_score = -math.inf
        if self.best.exists():
            self._best_score = _last_evaluation(checkpoint.stored_history(self.best)).score

    def __call__(self, agent: Agent) -> None:
        step, score = _last_evaluation(agent.history)
        if step == agent.steps and score > self._best_score:
            self._save(agent, self.best)
            self._best_score = score
        if agent.steps // self.every > self._steps // self.every:
            self._save(agent, self.latest, self.replay)
            self._steps = agent.steps
            if self.keep != 0:
                self._save_periodic(agent)

    def finish(self, agent: Agent) -> None:
        """Save latest.safetensors now. `rl.train` calls it at the end."""
        if agent.steps:
            checkpoint.save(agent, self.latest, replay=self.replay)
        if self.best.exists():
            checkpoint.include_history(self.best)
        self._steps = agent.steps

    def _save(self, agent: Agent, path: Path, replay: bool = False) -> None:
        points = sum(agent.history.count(name) for name in agent.history)
        history_file = self._history if points > SHORT_HISTORY else None
        checkpoint.write(agent, path, replay, history_file)

    def _save_periodic(self, agent: Agent) -> None:
        self._save(agent, self.folder / f"step_{agent.steps}.safetensors")
        if self.keep is not None:
            for path in self.periodic()[: -self.keep]:
                path.unlink()


class Scored(NamedTuple):
    step: int
    score: float


def _last_evaluation(history: History) -> Scored:
    count = history.count(SCORE)
    if count == 0:
        return Scored(step=-1, score=-math.inf)
    last = history.since(SCORE, count - 1)
    return Scored(step=int(last.steps[0]), score=float(last.values[0]))


def _continues(agent: Agent, path: Path) -> bool:
    """Whether the checkpoint is an earlier stage of this agent, going by their histories."""
    if agent.steps < checkpoint.stored_steps(path):
        return False
    for name, earlier in checkpoint.stored_history(path).items():
        if name not in agent.history:
            return False
        # As bytes, NaN equals NaN.
        if not agent.history[name].values.tobytes().startswith(earlier.values.tobytes()):
            return False
    return True
