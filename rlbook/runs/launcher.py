"""Training, resuming and evaluating a run."""

import math
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from rlbook._utils import ranks, seeding
from rlbook.agents.base import defaults
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.off_policy import OffPolicyAgent
from rlbook.agents.bc import BC
from rlbook.envs import Spaces
from rlbook.episodes import Episodes, read_episodes
from rlbook.logs import CSV, Stdout, TensorBoard
from rlbook.logs.writers import Log
from rlbook.runner.workers import closing
from rlbook.runs.config import Config, ConfigSource
from rlbook.runs.run_folder import RunFolder
from rlbook.runs.toml_data import Overrides
from rlbook.runs.watchers import Checkpoints, Evaluator
from rlbook.training.checkpoint import load
from rlbook.training.continuity import resume_on
from rlbook.training.distributed import require_parallel
from rlbook.training.evaluate import Evaluation, evaluate
from rlbook.training.fit import fit
from rlbook.training.loop import train
from rlbook.training.preflight import Watcher, require_learning
from rlbook.training.supervised import DEFAULT_SIZE


def run(
    config: ConfigSource,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike | None = None,
    resume: bool = False,
) -> Agent:
    """What `rlbook train` does: train as a config says, with logs and checkpoints in a folder.

    Args:
        config: A TOML file, the name of a tuned config, a dict of the same form, or a run's folder.
        overrides: A dict by dotted key, or a list of "key=value".
        out: The run's folder. By default it is runs/ and the file's name.
        resume: A run that is there goes on from its newest sound checkpoint, to `steps` in all.
    """
    folder = RunFolder(folder_of(config, out))
    settings = _read_config(config, overrides)
    with closing(settings.env()) as env:
        if ranks.rank() == 0:  # usually the only process
            return _lead(settings, env, folder, resume)
        return _follow(settings, env)


def evaluate_run(
    config: ConfigSource,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike | None = None,
    checkpoint: str | os.PathLike = "latest",
) -> Evaluation:
    """Evaluate a checkpoint as the config says, and write nothing.

    `checkpoint` is "latest", "best", "step_N" or any file, and the other arguments are as in
    `rl.run`. The episodes are other ones than those by which "best" was chosen.
    """
    folder = RunFolder(folder_of(config, out))
    settings = _read_config(config, overrides)
    path = folder.find_checkpoint(checkpoint)
    with closing(settings.env(evaluation=True)) as env:
        agent = load(path, into=settings.agent(env), replay=False)
        seed = seeding.derive(settings.get("seed", 0), "evaluation")
        return evaluate(agent, env, seed=seed, **_evaluation_keywords(settings))


def folder_of(config: ConfigSource, out: str | os.PathLike | None) -> Path:
    """Where a run's files go."""
    if out is not None:
        return Path(out).expanduser()
    if isinstance(config, Mapping):
        raise ValueError(
            "A config that is a dict needs a folder for its run. Give out='runs/NAME'."
        )
    path = Path(config).expanduser()
    if path.is_dir():
        return path
    if path.name == "config.toml" and path.with_name("run.json").exists():
        return path.parent
    return Path("runs") / path.stem


def _read_config(config: ConfigSource, overrides: Overrides) -> Config:
    """As `Config`, but it also takes a run's folder."""
    if isinstance(config, Mapping) or not Path(config).expanduser().is_dir():
        return Config(config, overrides)
    folder = RunFolder(Path(config).expanduser())
    if not folder.config.exists():
        inside = sorted(record.parent.name for record in folder.path.glob("*/run.json"))
        raise ValueError(
            f"{folder.path} is not a run's folder. Give one, or a config file. "
            f"Its runs: {', '.join(inside) or 'none'}."
        )
    return Config(folder.config, overrides)


def _lead(config: Config, env: VectorEnv, folder: RunFolder, resume: bool) -> Agent:
    """The run on rank 0, which alone reads and writes the folder."""
    require_parallel(config.agent(env))
    with ExitStack() as stack:
        try:
            # All that a bad setting can break comes first, so that it leaves no folder behind.
            evaluation_env = stack.enter_context(closing(config.env(evaluation=True)))
            evaluator = _evaluator(config, evaluation_env)
            logs = [_log(kind, config, folder.path) for kind in config["log.to"]]
            checkpoints = Checkpoints(folder.checkpoints, **config.under("checkpoints."))
            config.toml(folder.path)
            data = _dataset(config, env)

            stack.enter_context(folder.locked())
            config = folder.config_to_run(config, resume)
            agent = config.agent(env)
            if newest := checkpoints.newest():
                load(newest, into=agent)
            steps_left = config["steps"] - agent.steps
            if steps_left > 0:
                _require_learning(agent, steps_left)
                stack.enter_context(folder.recorded(config, agent))
        except Exception as error:
            ranks.gathered(str(error))  # the other ranks are waiting in `_follow`
            raise
        ranks.gathered((agent.steps, agent._edition))

        # The logs come before the checkpoints, so that a log never lacks what a checkpoint has.
        writers: list[Log | Checkpoints] = [*logs, checkpoints]
        watchers: list[Watcher] = [*writers] if evaluator is None else [evaluator, *writers]
        if data is None:
            _train(agent, env, steps_left, watchers)
        else:
            _fit(agent, data, steps_left, watchers)
        if evaluator is not None:
            _evaluate_final_weights(agent, evaluator, writers)
    return agent


def _follow(config: Config, env: VectorEnv) -> Agent:
    """The run on any other rank. `train` gives it the weights of rank 0."""
    require_parallel(config.agent(env))
    news: Any = ranks.gathered(None)[0]
    if isinstance(news, str):
        raise ValueError(news)
    steps, edition = news
    with defaults.of_edition(edition):
        agent = config.agent(env)
    _train(agent, env, config["steps"] - steps, watchers=[])
    return agent


def _train(agent: Agent, env: VectorEnv, steps: int, watchers: list[Watcher]) -> None:
    if steps > 0:
        resume_on(agent, env)
        train(agent, env, steps, watch=watchers, progress=False)


def _dataset(config: Config, env: VectorEnv) -> Episodes | None:
    """The episodes to learn from, if the config names any. `steps` then counts gradient steps."""
    if "data" not in config:
        return None
    if not issubclass(config.agent_class(), OffPolicyAgent | BC) or ranks.size() > 1:
        raise ValueError(
            f"{config.name}: data needs one process, and an agent that can learn from a dataset, "
            f"such as IQL or BC. To train {config['agent.name']} in the env, leave it out."
        )
    episodes = read_episodes(config["data"])
    episodes.require(Spaces.of(env))
    return episodes


def _fit(agent: Agent, data: Episodes, steps: int, watchers: list[Watcher]) -> None:
    if steps > 0:
        size = getattr(agent.options, "batch_size", DEFAULT_SIZE)
        epochs = math.ceil(steps / math.ceil(sum(map(len, data)) / size))
        fit(agent, data, epochs, minibatch_size=size, watch=watchers, progress=False)


def _evaluate_final_weights(
    agent: Agent, evaluator: Evaluator, writers: list[Log | Checkpoints]
) -> None:
    """A run may end between two evaluations, and its last weights may be its best."""
    evaluator.start(agent)
    for writer in writers:
        writer.start(agent)
    evaluator.evaluate(agent)
    for writer in writers:
        writer(agent)
        writer.finish(agent)


def _require_learning(agent: Agent, steps: int) -> None:
    """The check that `train` makes, but before the folder changes, and with a config's own fix."""

    def override(name: str, start: float) -> str:
        return f'add "agent.{name}={{start={start:g}, end=0, steps={steps}, after={agent.steps}}}"'

    with warnings.catch_warnings(action="ignore"):  # `train` will give them
        require_learning(agent, steps, override)


def _evaluator(config: Config, env: VectorEnv) -> Evaluator | None:
    if config["evaluation.every"] == 0:
        return None
    return Evaluator(env, every=config["evaluation.every"], **_evaluation_keywords(config))


def _evaluation_keywords(config: Config) -> dict[str, Any]:
    return {name: config.get(f"evaluation.{name}") for name in ("episodes", "explore", "max_steps")}


def _log(kind: str, config: Config, folder: Path) -> Log:
    if kind == "stdout":
        return Stdout(every=config["log.every"])
    if kind == "csv":
        return CSV(folder)
    return TensorBoard(folder)
