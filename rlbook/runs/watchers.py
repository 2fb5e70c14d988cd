"""Watchers for `rl.train` that evaluate and save an agent as it learns."""

import math
import os
import re
import secrets
import warnings
from pathlib import Path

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


class Evaluator:
    """Every `every` steps, records "evaluation_return" and "evaluation_length": means over `episodes` on its own env.

    Each evaluation of an agent meets the same starts. List it before the logs and checkpoints that should see it.
    `explore` and `max_steps` are as in `rl.evaluate`.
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
        self.env, self.explore, self._steps = env, explore, 0
        self.every, self.episodes = whole_number("every", every), whole_number("episodes", episodes)

    def start(self, agent: Agent) -> None:
        """Refuse an agent of other spaces. `rl.train` calls it first."""
        agent.spaces.require(agent.spaces.of(self.env), "the evaluation env")
        self._steps = agent.steps

    def __call__(self, agent: Agent) -> None:
        if agent.steps // self.every > self._steps // self.every:
            self.evaluate(agent)

    def evaluate(self, agent: Agent) -> None:
        """Evaluate now, unless that was done at this step."""
        if _latest(agent.history)[0] != agent.steps:
            seed = seeding.derive(agent.options.seed, "validation")
            result = evaluate(
                agent,
                self.env,
                self.episodes,
                seed=seed,
                explore=self.explore,
                max_steps=self.max_steps,
            )
            agent.history.record(
                agent.steps, {SCORE: result.mean, "evaluation_length": result.lengths.mean()}
            )
        self._steps = agent.steps


class Checkpoints:
    """Saves an agent into `folder`.

    step_N.safetensors  every `every` steps. The newest `keep` stay, or all if that is None.
    latest.safetensors  at the same times, and when training ends or is interrupted. With `replay`, it has the replay.
    best.safetensors    whenever an Evaluator's score is the highest so far.
    history.bin         a long history, which those share. When training ends, latest and best get their own copies.
    """

    def __init__(
        self,
        folder: str | os.PathLike,
        *,
        every: int = 10_000,
        keep: int | None = 3,
        replay: bool = True,
    ) -> None:
        self.folder, self.every, self.replay = (
            Path(folder).expanduser(),
            whole_number("every", every),
            replay,
        )
        self.keep = None if keep is None else whole_number("keep", keep, least=0)
        self.latest, self.best = (
            self.folder / f"{name}.safetensors" for name in ("latest", "best")
        )
        self._steps, self._score = 0, -math.inf
        self._history = HistoryFile(self.folder)

    def periodic(self) -> list[Path]:
        """The numbered checkpoints, oldest first."""
        found = (
            re.fullmatch(r"step_(\d+)\.safetensors", path.name)
            for path in self.folder.glob("step_*")
        )
        return [
            self.folder / match[0]
            for match in sorted(filter(None, found), key=lambda match: int(match[1]))
        ]

    def newest(self) -> Path | None:
        """The sound checkpoint to go on from, if there is one. Damaged ones are renamed, with a warning."""
        steps, damaged = {}, {}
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
        if (
            self.latest in steps
        ):  # it alone has the replay, which is worth more than the few steps since
            steps.pop(self.best, None)
        return max(steps, key=steps.__getitem__, default=None)  # of equals, the first

    def start(self, agent: Agent) -> None:
        """Refuse a folder that holds another run's checkpoints. `rl.train` calls it first."""
        newest = self.newest()
        if newest and not (
            agent.steps >= checkpoint.stored_steps(newest) and _continues(agent.history, newest)
        ):
            raise ValueError(
                f"{self.folder} holds the checkpoints of another run, or of a later stage of this one. "
                f"Give another folder, or go on from rl.load({str(newest)!r})."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        for pattern in (
            ".*.safetensors.*.tmp",
            ".history.bin.*.tmp",
        ):  # from a run that was killed while it saved
            for leftover in self.folder.glob(pattern):
                leftover.unlink()
        self._steps = agent.steps
        self._score = (
            _latest(checkpoint.stored_history(self.best))[1] if self.best.exists() else -math.inf
        )

    def __call__(self, agent: Agent) -> None:
        step, score = _latest(agent.history)
        if step == agent.steps and score > self._score:
            self._save(agent, self.best)
            self._score = score
        if agent.steps // self.every > self._steps // self.every:
            self._save(agent, self.latest, self.replay)
            self._steps = agent.steps
            if self.keep != 0:
                self._number(agent)

    def finish(self, agent: Agent) -> None:
        """Save latest.safetensors now. `rl.train` calls it at the end."""
        if agent.steps:
            checkpoint.save(agent, self.latest, replay=self.replay)
        if self.best.exists():
            checkpoint.include_history(self.best)
        self._steps = agent.steps

    def _save(self, agent: Agent, path: Path, replay: bool = False) -> None:
        is_long = sum(map(agent.history.count, agent.history)) > SHORT_HISTORY
        checkpoint.write(agent, path, replay, self._history if is_long else None)

    def _number(self, agent: Agent) -> None:
        self._save(agent, self.folder / f"step_{agent.steps}.safetensors")
        for path in self.periodic()[: -self.keep] if self.keep else ():
            path.unlink()


def _latest(history: History) -> tuple[int, float]:
    """The step and the score of the last evaluation."""
    if not (count := history.count(SCORE)):
        return -1, -math.inf
    last = history.since(SCORE, count - 1)
    return int(last.steps[0]), float(last.values[0])


def _continues(history: History, path: Path) -> bool:
    earlier = checkpoint.stored_history(path)
    return all(
        name in history and history[name].values.tobytes().startswith(x.values.tobytes())
        for name, x in earlier.items()
    )
