"""Training, resuming and evaluating a run."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rlbook import logs
from rlbook._utils import ranks, seeding
from rlbook.agents.base.agent import Agent
from rlbook.runner.workers import closing
from rlbook.runs.config import Config
from rlbook.runs.run_folder import RunFolder
from rlbook.runs.watchers import Checkpoints, Evaluator
from rlbook.training.checkpoint import load
from rlbook.training.continuity import resume_on
from rlbook.training.distributed import require_parallel
from rlbook.training.evaluate import Evaluation, evaluate
from rlbook.training.loop import train
from rlbook.training.preflight import require_learning

Source = str | os.PathLike | Mapping[str, Any]


def run(
    config: Source,
    overrides: Iterable[str] | Mapping = (),
    *,
    out: str | os.PathLike | None = None,
    resume: bool = False,
) -> Agent:
    """What `rlbook train` does: train as a config says, with logs and checkpoints in the folder `out`.

    `config` is a TOML file, a dict of the same form, or a run's folder. `out` is by default runs/ and the file's name.
    With `resume`, a run that is there goes on from its newest sound checkpoint, to `steps` in all.
    """
    settings, folder = _locate(config, overrides, out)
    with ExitStack() as stack:
        env, watchers = stack.enter_context(closing(settings.env())), []
        agent = settings.agent(env)  # so that a bad option leaves no folder behind
        require_parallel(agent)
        try:
            if not ranks.rank():
                trial = stack.enter_context(closing(settings.env(evaluation=True)))
                watchers = _watchers(settings, folder, trial)
                settings.toml(folder.path)  # likewise
                stack.enter_context(folder.held())
                settings = folder.settled(settings, resume)
                agent = settings.agent(env)
                if newest := watchers[-1].newest():
                    load(newest, into=agent)
                if (left := settings["steps"] - agent.steps) > 0:
                    _require_learning(agent, left)
                    folder.note(settings, agent)
                    stack.enter_context(folder.noting_the_end(agent))
        except Exception as error:
            ranks.gathered(str(error))
            raise
        if isinstance(done := ranks.gathered(agent.steps)[0], str):
            raise ValueError(done)
        if (left := settings["steps"] - done) > 0:
            resume_on(agent, env)
            train(agent, env, left, watch=watchers, progress=False)
        if watchers and isinstance(
            watchers[0], Evaluator
        ):  # the final weights are always evaluated
            for watcher in watchers:
                watcher.start(agent)
            watchers[0].evaluate(agent)
            for watcher in watchers[1:]:
                watcher(agent)
                watcher.finish(agent)
    return agent


def _require_learning(agent: Agent, steps: int) -> None:
    """Before the folder takes the new settings, and with the fix in a config's terms."""

    def override(name: str, start: float) -> str:
        return f'add "agent.{name}={{start={start:g}, end=0, steps={steps}, after={agent.steps}}}"'

    with warnings.catch_warnings(action="ignore"):  # rl.train gives those
        require_learning(agent, steps, override)


def evaluate_run(
    config: Source,
    overrides: Iterable[str] | Mapping = (),
    *,
    out: str | os.PathLike | None = None,
    checkpoint: str | os.PathLike = "latest",
) -> Evaluation:
    """Evaluate a checkpoint as the config says, and write nothing. It is "latest", "best", "step_N" or any file.

    The episodes are other ones than those by which "best" was chosen.
    """
    settings, folder = _locate(config, overrides, out)
    named = folder.checkpoints / f"{checkpoint}.safetensors"
    path = named if named.exists() or not Path(checkpoint).suffix else Path(checkpoint)
    if not path.exists():
        names = (
            ", ".join(sorted(x.stem for x in folder.checkpoints.glob("[!.]*.safetensors")))
            or "none"
        )
        raise FileNotFoundError(
            f"There is no checkpoint at {path.absolute()}. Those of {folder.path}: {names}."
        )
    with closing(settings.env(evaluation=True)) as env:
        agent = load(path, into=settings.agent(env), replay=False)
        seed = seeding.derive(settings.get("seed", 0), "evaluation")
        return evaluate(agent, env, seed=seed, **_evaluation(settings))


def folder_of(config: Source, out: str | os.PathLike | None) -> Path:
    """Where a run's files go."""
    if out is not None:
        return Path(out).expanduser()
    if isinstance(config, Mapping):
        raise ValueError(
            "A config that is a dict needs a folder for its run. Give out='runs/NAME'."
        )
    path = Path(config).expanduser()
    if path.is_dir() or (path.name == "config.toml" and path.with_name("run.json").exists()):
        return path if path.is_dir() else path.parent
    return Path("runs") / path.stem


def _locate(
    config: Source, overrides: Any, out: str | os.PathLike | None
) -> tuple[Config, RunFolder]:
    folder = RunFolder(folder_of(config, out))
    if not isinstance(config, Mapping) and (path := Path(config).expanduser()).is_dir():
        config = path / "config.toml"
        if not config.exists():
            inside = ", ".join(sorted(x.parent.name for x in path.glob("*/run.json"))) or "none"
            raise ValueError(
                f"{path} is not a run's folder. Give one, or a config file. Its runs: {inside}."
            )
    return Config(config, overrides), folder


def _evaluation(config: Config) -> dict[str, Any]:
    return {name: config.get(f"evaluation.{name}") for name in ("episodes", "explore", "max_steps")}


def _watchers(config: Config, folder: RunFolder, trial: Any) -> list[Any]:
    """The logs come before the checkpoints, so that a log never lacks what a checkpoint has."""
    every = config["evaluation.every"]
    makers = {
        "stdout": lambda: logs.Stdout(every=config["log.every"]),
        "csv": lambda: logs.CSV(folder.path),
        "tensorboard": lambda: logs.TensorBoard(folder.path),
    }
    return [
        *([Evaluator(trial, every=every, **_evaluation(config))] if every else []),
        *(makers[name]() for name in config["log.to"]),
        Checkpoints(folder.checkpoints, **config.under("checkpoints.")),
    ]
