"""A run's folder: whose it is, and the record of how it was made."""

import json
import os
import platform
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NotRequired, TypedDict

from rlbook._utils import ranks
from rlbook._utils.files import check_format, locked, write_atomically
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.option_values import to_json
from rlbook.runs.config import Config

VERSION = 1

# A resumed run must keep the keys that start like this...
FIXED = ("seed", "data", "agent.", "env.id", "env.options.", "env.max_episode_steps")
# ...apart from these, whose schedules may have run out.
STEP_SIZES = ("agent.lr", "agent.critic_lr", "agent.max_kl")


class Start(TypedDict):
    """What run.json holds for each time that the run was started or resumed."""

    time: str
    from_step: int
    to_step: int
    processes: int
    options: dict[str, object]
    python: str
    platform: str
    packages: dict[str, str]
    reached: NotRequired[int]  # 0 if the run has saved nothing, and absent if it was killed


class RunFolder:
    """A folder with config.toml, run.json, the logs and checkpoints/."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.record = path / "run.json"
        self.checkpoints = path / "checkpoints"

    def locked(self) -> AbstractContextManager[None]:
        """Keep other processes out. The system lets go of the lock when this one dies."""
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file. Give a folder for the run.")
        refusal = f"Another process is training in {self.path}. Stop it, or give another folder."
        return locked(self.path / ".lock", refusal)

    def config_to_run(self, config: Config, resume: bool) -> Config:
        """The config with its seed, or an error if it would spoil what the folder holds."""
        if not self.record.exists():
            return self._config_without_record(config, resume)

        starts = self._starts()
        if not self._saved():
            if all(start.get("reached") == 0 for start in starts):
                # It failed before it saved anything, perhaps for its settings, so those may change.
                earlier_seed = Config(self.config)["seed"] if resume else None
                return config.seeded(config.get("seed", earlier_seed))
            if any(start.get("reached") or start["from_step"] for start in starts):
                raise ValueError(
                    f"{self.path} holds a run whose checkpoints are gone, so it can neither go on "
                    "nor be replaced. Put them back, or give another folder by --out."
                )
        if not resume:
            raise ValueError(
                f"{self.path} holds a run. "
                "Go on with it by --resume, or give another folder by --out."
            )
        return self._resumed_config(config)

    @contextmanager
    def recorded(self, config: Config, agent: Agent) -> Iterator[None]:
        """Record the config and this start, and at the end the step that was reached."""
        starts = [*self._starts(), _start_of(config, agent)]
        write_atomically(self.config, config.toml(self.path).encode())
        self._write(starts)
        try:
            yield
        finally:
            starts[-1]["reached"] = agent.steps if self._saved() else 0
            with suppress(OSError):  # a full disk should not hide the error that ended the run
                self._write(starts)

    def find_checkpoint(self, name: str | os.PathLike) -> Path:
        """One of this run's, by a name such as "best", or else any file by its path."""
        path = self.checkpoints / f"{name}.safetensors"
        if not path.exists() and Path(name).suffix:
            path = Path(name)
        if not path.exists():
            raise FileNotFoundError(
                f"There is no checkpoint at {path.absolute()}. "
                f"Those of {self.path}: {', '.join(self._saved()) or 'none'}."
            )
        return path

    def _saved(self) -> list[str]:
        """The names of the checkpoints. Hidden files are none."""
        return sorted(path.stem for path in self.checkpoints.glob("[!.]*.safetensors"))

    def _config_without_record(self, config: Config, resume: bool) -> Config:
        ours = (self.config, self.checkpoints, self.path / "log.csv")
        taken = [path for path in ours if path.exists()]
        if not taken:
            return config.seeded(config.get("seed"))
        if resume and taken == [self.config] and "seed" in Config(self.config):
            return self._resumed_config(config)  # it was killed between its first two files
        raise ValueError(
            f"{self.path} has a {taken[0].name} that is no run's. Give a folder of its own."
        )

    def _resumed_config(self, config: Config) -> Config:
        before = Config(self.config)
        config = config.seeded(config.get("seed", before["seed"]))
        for key in sorted(before.keys() | config.keys()):
            is_fixed = key.startswith(FIXED) and key not in STEP_SIZES
            if is_fixed and before.get(key) != config.get(key):
                raise ValueError(
                    f"The run in {self.path} has {key} = {before.get(key, 'its default')}, "
                    f"and not {config.get(key, 'its default')}. "
                    "Resume it as it was, or give another folder by --out."
                )
        return config

    def _starts(self) -> list[Start]:
        if not self.record.exists():
            return []
        try:
            record = json.loads(self.record.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.record} is damaged ({error}). Use another copy.") from None
        check_format(self.record, record, "run", VERSION)
        return list(record.get("starts", ()))

    def _write(self, starts: list[Start]) -> None:
        record = {"format": "rlbook run", "version": VERSION, "starts": starts}
        write_atomically(self.record, json.dumps(record, indent=1).encode())


def _start_of(config: Config, agent: Agent) -> Start:
    functions = {name: hook.function for name, hook in agent.options.replaced_hooks().items()}
    return Start(
        time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        from_step=agent.steps,
        to_step=config["steps"],
        processes=ranks.size(),
        options=to_json(vars(agent.options) | functions),
        python=platform.python_version(),
        platform=platform.platform(),
        packages=_packages(),
    )


@cache
def _packages() -> dict[str, str]:
    """The version of each installed package."""
    installed = [distribution.metadata for distribution in metadata.distributions()]
    # An install that was cut short may have left metadata with no name.
    versions = [(x["Name"].lower(), x["Version"]) for x in installed if "Name" in x]
    return dict(sorted(versions))
