"""A run's folder: whose it is, and the record of how it was made."""

import json
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from rlbook._utils import ranks
from rlbook._utils.files import check_format, locked, write_atomically
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.hooks import Hook
from rlbook.agents.base.option_values import to_json
from rlbook.runs.config import Config

VERSION = 1
FIXED = (
    "seed",
    "agent.",
    "env.id",
    "env.options.",
    "env.max_episode_steps",
)  # what a resumed run must keep
RATES = ("agent.lr", "agent.max_kl")  # apart from these, whose schedules may have run out


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.config, self.record = path, path / "config.toml", path / "run.json"
        self.checkpoints = path / "checkpoints"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out. The system lets go of the lock when this one dies."""
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file. Give a folder for the run.")
        with locked(
            self.path / ".lock",
            f"Another process is training in {self.path}. Stop it, or give another folder.",
        ):
            yield

    def settled(self, config: Config, resume: bool) -> Config:
        """The config with its seed, which is the recorded run's if there is one to resume."""
        if not self.record.exists():
            if taken := [
                x for x in (self.config, self.checkpoints, self.path / "log.csv") if x.exists()
            ]:
                if not (resume and taken == [self.config] and "seed" in Config(self.config)):
                    raise ValueError(
                        f"{self.path} has a {taken[0].name} that is no run's. Give a folder of its own."
                    )
                return self._kept(config)  # it was killed between its first two files
            return config.seeded(config.get("seed"))
        starts, saved = self._starts(), self._has_checkpoints()
        if not saved and all(
            start.get("reached") == 0 for start in starts
        ):  # its settings may be why it failed
            return config.seeded(
                config.get("seed", Config(self.config)["seed"] if resume else None)
            )
        if not saved and any(start.get("reached") or start["from_step"] for start in starts):
            raise ValueError(
                f"{self.path} holds a run whose checkpoints are gone, so it can neither go on nor be replaced. "
                "Put them back, or give another folder by --out."
            )
        if not resume:
            raise ValueError(
                f"{self.path} holds a run. Go on with it by --resume, or give another folder by --out."
            )
        return self._kept(config)

    def _has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("[!.]*.safetensors"))

    def _kept(self, config: Config) -> Config:
        before = Config(self.config)
        config = config.seeded(config.get("seed", before["seed"]))
        for key in sorted(before.keys() | config.keys()):
            if key.startswith(FIXED) and key not in RATES and before.get(key) != config.get(key):
                raise ValueError(
                    f"The run in {self.path} has {key} = {before.get(key, 'its default')}, and not "
                    f"{config.get(key, 'its default')}. Resume it as it was, or give another folder by --out."
                )
        return config

    def note(self, config: Config, agent: Agent) -> None:
        """Record the config, and add this start to the earlier ones."""
        options = {
            name: x.function if isinstance(x, Hook) else x
            for name, x in vars(agent.options).items()
        }
        start = {
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "from_step": agent.steps,
            "to_step": config["steps"],
            "processes": ranks.size(),
            "options": to_json(options),
            "python": platform.python_version(),
            "platform": platform.platform(),
            "packages": _packages(),
        }
        starts = [*self._starts(), start]
        write_atomically(self.config, config.toml(self.path).encode())
        self._write(starts)

    @contextmanager
    def noting_the_end(self, agent: Agent) -> Iterator[None]:
        """Record the step that this start has saved, unless it is killed. Only a run that saved none is replaced."""
        try:
            yield
        finally:
            *earlier, start = self._starts()
            with suppress(OSError):  # a full disk should not hide the error that ended the run
                self._write(
                    [*earlier, start | {"reached": agent.steps if self._has_checkpoints() else 0}]
                )

    def _write(self, starts: list[dict[str, Any]]) -> None:
        record = {"format": "rlbook run", "version": VERSION, "starts": starts}
        write_atomically(self.record, json.dumps(record, indent=1).encode())

    def _starts(self) -> list[dict[str, Any]]:
        if not self.record.exists():
            return []
        try:
            record = json.loads(self.record.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.record} is damaged ({error}). Use another copy.") from None
        check_format(self.record, record, "run", VERSION)
        return list(record.get("starts", ()))


@cache
def _packages() -> dict[str, str]:
    installed = (distribution.metadata for distribution in metadata.distributions())
    return dict(sorted((x["Name"].lower(), x["Version"]) for x in installed if "Name" in x))
