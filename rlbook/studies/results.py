"""What a study found, and its file."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlbook._utils.checks import suggest
from rlbook._utils.files import check_format, write_atomically
from rlbook.agents.base.defaults import EDITION, FIRST_EDITION
from rlbook.studies.statistics import Comparison, Estimate, mean_interval, welch

VERSION = 2
FAILURE_KEYS = ("arm", "seed", "error", "traceback")

Settings = dict[str, Any]
"""What an arm was run with, as JSON data."""
Line = dict[str, Any]
"""What one run found, or why it failed, as JSON data."""


@dataclass(repr=False)
class Study:
    """The results of `rl.study`.

    Attributes:
        settings: What each arm was run with.
        runs: The arm, seed, returns, curves and measures of each run that finished.
        floors: By arm, a score that a healthy run clears easily.
        failures: The arm, seed, error and traceback of each other run. No score counts those.
        versions: Those of the main packages with which a stored study was begun.
        edition: That of the agents' defaults, under which all its runs are made.
    """

    settings: dict[str, Settings]
    runs: list[Line] = field(default_factory=list)
    floors: dict[str, float] = field(default_factory=dict)
    failures: list[Line] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    edition: int = EDITION

    @property
    def arms(self) -> list[str]:
        """The arms' names, in order."""
        return list(self.settings)

    def seeds(self, arm: str | None = None) -> list[int]:
        """The seeds of its finished runs, in the order of `scores`."""
        return [run["seed"] for run in self._runs_of(arm)]

    def scores(self, arm: str | None = None, metric: str | None = None) -> np.ndarray:
        """One number per seed: the mean evaluation return.

        With `metric`, it is the measure of that name, or else the mean of that curve.
        """
        runs = self._runs_of(arm)
        if metric is None:
            return np.array([np.mean(run["returns"]) for run in runs])
        if any(metric in run.get("measures", ()) for run in runs):
            return np.array([run.get("measures", {}).get(metric) for run in runs], float)
        _, values = self.curves(arm, metric)
        return np.nanmean(values, axis=1)

    def interval(self, arm: str | None = None, metric: str | None = None) -> Estimate:
        """The mean of an arm's `scores`, with its 95% interval by Student's t."""
        scores = self.scores(arm, metric)
        self._warn_of_failures(self.arms if arm is None else [arm])
        low, high = mean_interval(scores)
        return Estimate(float(scores.mean()), float(low), float(high))

    def curves(
        self, arm: str | None = None, metric: str = "episode_return"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Steps [P] and values [seeds, P]: the metric's mean in P equal stretches of training.

        Those of `evaluate_every` are at its own steps. In a study of a function, they are the
        Series that it returned. A seed that never recorded the metric has NaN.
        """
        runs = self._runs_of(arm)
        recorded = [run for run in runs if metric in run["curves"]]
        first = (recorded or runs)[0]
        if not recorded:
            measures = [name for name in first.get("measures", ()) if name != metric]
            advice = suggest(metric, [*first["curves"], *measures])
            if metric.startswith("evaluation_") and "env" in self.settings[first["arm"]]:
                advice = f"rl.study records evaluations only with evaluate_every=. {advice}"
            raise ValueError(f"The arm {first['arm']!r} recorded no curve {metric!r}. {advice}")

        steps = [run.get("steps", {}).get(metric) for run in recorded]
        if any(own != steps[0] for own in steps):
            raise ValueError(
                f"The seeds have {metric!r} at different steps. "
                "Return series.binned(ends) for each."
            )
        blank = [None] * len(first["curves"][metric])
        values = np.array([run["curves"].get(metric, blank) for run in runs], float)
        if steps[0] is not None:
            return np.array(steps[0]), values
        total_steps = self.settings[first["arm"]]["steps"]
        return stretch_ends(total_steps, values.shape[1]), values

    def compare(self, a: str, b: str, metric: str | None = None) -> Comparison:
        """Compare the `scores` of two arms."""
        self._warn_of_failures([a, b])
        return welch(self.scores(a, metric), self.scores(b, metric), (a, b))

    def table(self, arms: Sequence[str], metric: str | None = None) -> np.ndarray:
        """Scores [seeds, tasks] for `rl.studies.estimate`. `arms` has one agent's arm per task."""
        if isinstance(arms, str):
            arms = [arms]
        self._warn_of_failures(arms)
        columns = [self.scores(arm, metric) for arm in arms]
        counts = {arm: len(column) for arm, column in zip(arms, columns, strict=True)}
        if len(set(counts.values())) != 1:
            raise ValueError(
                f"The arms have different numbers of runs: {counts}. Call rl.study again to resume."
            )
        return np.stack(columns, 1)

    def save(self, path: str | os.PathLike) -> None:
        """Write JSON, with a line per run."""
        header = {
            "format": "rlbook study",
            "version": VERSION,
            "defaults": self.edition,
            "settings": self.settings,
            "floors": self.floors,
        }
        if self.failures:
            header["failures"] = self.failures
        if self.versions:
            header["versions"] = self.versions
        runs = sorted(self.runs, key=lambda run: (self.arms.index(run["arm"]), run["seed"]))

        # The header is indented for people to read. The runs are joined to it in compact form.
        opening = json.dumps(header, indent=1, allow_nan=False).removesuffix("\n}")
        lines = ",\n".join(json.dumps(run, allow_nan=False, separators=(",", ":")) for run in runs)
        text = f'{opening},\n "runs": [\n{lines}\n]}}\n'
        write_atomically(Path(path).expanduser(), text.encode())

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Study":
        """Read what `save` or `rl.study(path=...)` wrote."""
        path = Path(path).expanduser()
        try:
            data = json.loads(path.read_bytes())
        except (ValueError, IsADirectoryError) as error:
            raise ValueError(
                f"{path} is not an rlbook study, or is cut short ({error}). Check the path."
            ) from None
        check_format(path, data, "study", VERSION)
        try:
            failures = data.get("failures", ())
            loaded = cls(
                settings=dict(data["settings"]),
                runs=list(data["runs"]),
                floors=dict(data["floors"]),
                failures=[{key: line[key] for key in FAILURE_KEYS} for line in failures],
                versions=dict(data.get("versions", {})),
                edition=int(data.get("defaults", FIRST_EDITION)),
            )
            loaded._read_every_arm()
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is damaged ({error!r}). Use another copy, or run the study again."
            ) from None
        return loaded

    def __repr__(self) -> str:
        width = max(map(len, self.arms), default=0)
        lines = [f"{'':{width}}  {'mean':>8}   evaluation return of each seed"]
        for arm in self.arms:
            if any(run["arm"] == arm for run in self.runs):
                scores = self.scores(arm)
                each = "  ".join(f"{score:.4g}" for score in scores)
                lines.append(f"{arm:{width}}  {scores.mean():8.4g}   {each}")
        lines += map(failure_text, self.failures)
        return "\n".join(lines)

    def _runs_of(self, arm: str | None) -> list[Line]:
        """The arm's finished runs, by seed. A study's only arm needs no name."""
        if arm is None and len(self.arms) == 1:
            arm = self.arms[0]
        if arm not in self.settings:
            raise ValueError(f"This study has no arm {arm!r}. {suggest(arm, self.arms)}")
        runs = [run for run in self.runs if run["arm"] == arm]
        if not runs:
            errors = [line["error"] for line in self.failures if line["arm"] == arm]
            cause = f" One failed with {errors[0]}" if errors else ""
            raise ValueError(
                f"No run of the arm {arm!r} has finished. Call rl.study again to resume.{cause}"
            )
        return sorted(runs, key=lambda run: run["seed"])

    def _read_every_arm(self) -> None:
        """So that a damaged file fails when it is loaded, and not in a later plot."""
        for arm in {run["arm"] for run in self.runs}:
            self.scores(arm)
            if "env" in self.settings[arm]:
                self.curves(arm)

    def _warn_of_failures(self, arms: Sequence[str]) -> None:
        failed = [line for line in self.failures if line["arm"] in arms]
        if failed:
            names = ", ".join(f"seed {line['seed']} of {line['arm']!r}" for line in failed)
            warnings.warn(f"This leaves out {names}, which failed. That may flatter.", stacklevel=3)


def failure_text(line: Line) -> str:
    return f"Seed {line['seed']} of {line['arm']!r} failed with {line['error']}"


def stretch_ends(steps: int, points: int) -> np.ndarray:
    """The step at which each of `points` equal stretches of training ends."""
    return np.linspace(0, steps, points + 1)[1:]
