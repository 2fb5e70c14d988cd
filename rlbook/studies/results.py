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

VERSION = 2
FAILURE = ("arm", "seed", "error", "traceback")


@dataclass(frozen=True)
class Comparison:
    """The difference of two arms' mean scores, a − b, with its 95% Welch interval."""

    a: str
    b: str
    difference: float
    low: float
    high: float

    @property
    def beats(self) -> bool:
        """Whether a beats b: the whole interval lies above zero."""
        return self.low > 0

    def __repr__(self) -> str:
        higher = self.a if self.beats else self.b if self.high < 0 else None
        verdict = "no clear difference" if higher is None else f'"{higher}" is higher'
        interval = f"95% interval {self.low:.4g} to {self.high:.4g}"
        return f'"{self.a}" minus "{self.b}": {self.difference:.4g} ({interval}), so {verdict}'


def welch(a: np.ndarray, b: np.ndarray, names: tuple[str, str] = ("a", "b")) -> Comparison:
    """Compare two samples with one number per seed. Over five seeds, a bootstrap would see a difference too often."""
    from scipy.special import stdtrit  # slow to import

    a, b = np.asarray(a, float), np.asarray(b, float)
    if min(len(a), len(b)) < 2:
        raise ValueError("A comparison needs at least two seeds on each side. Run five or more.")
    va, vb = a.var(ddof=1) / len(a), b.var(ddof=1) / len(b)
    difference, margin = float(a.mean() - b.mean()), 0.0
    if va + vb != 0:
        freedom = (va + vb) ** 2 / (va**2 / (len(a) - 1) + vb**2 / (len(b) - 1))
        margin = float(stdtrit(freedom, 0.975) * np.sqrt(va + vb))
    return Comparison(*names, difference, difference - margin, difference + margin)


@dataclass(repr=False)
class Study:
    """Finished runs. `settings` describes each arm. A run has its arm, seed, returns, curves and measures.

    `failures` has the arm, seed, error and traceback of each run that did not finish. No score counts those.
    `versions` has those of the main packages with which a stored study was begun.
    """

    settings: dict[str, dict[str, Any]]
    runs: list[dict[str, Any]] = field(default_factory=list)
    floors: dict[str, float] = field(default_factory=dict)
    failures: list[dict[str, Any]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def arms(self) -> list[str]:
        """The arms' names, in order."""
        return list(self.settings)

    def _runs(self, arm: str | None) -> list[dict[str, Any]]:
        if arm is None and len(self.arms) == 1:
            arm = self.arms[0]
        if arm not in self.settings:
            raise ValueError(f"This study has no arm {arm!r}. {suggest(arm, self.arms)}")
        runs = sorted((run for run in self.runs if run["arm"] == arm), key=lambda run: run["seed"])
        if not runs:
            cause = next(
                (f" One failed with {x['error']}" for x in self.failures if x["arm"] == arm), ""
            )
            raise ValueError(
                f"No run of the arm {arm!r} has finished. Call rl.study again to resume.{cause}"
            )
        return runs

    def seeds(self, arm: str | None = None) -> list[int]:
        """The seeds of its finished runs, in the order of `scores`."""
        return [run["seed"] for run in self._runs(arm)]

    def scores(self, arm: str | None = None, metric: str | None = None) -> np.ndarray:
        """One number per seed: the mean evaluation return, or else the measure `metric` or the mean of its curve."""
        runs = self._runs(arm)
        if metric is None:
            return np.array([np.mean(run["returns"]) for run in runs])
        if metric in runs[0].get("measures", ()):
            return np.array([run["measures"][metric] for run in runs], float)
        return np.nanmean(self.curves(arm, metric)[1], axis=1)

    def curves(
        self, arm: str | None = None, metric: str = "episode_return"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Steps [P] and values [seeds, P]: the metric's mean over each of P equal stretches of training.

        In a study of a function, they are the Series that it returned.
        """
        runs = self._runs(arm)
        if metric not in runs[0]["curves"]:
            known = [*runs[0]["curves"], *runs[0].get("measures", {}).keys() - {metric}]
            raise ValueError(
                f"The arm {runs[0]['arm']!r} recorded no curve {metric!r}. {suggest(metric, known)}"
            )
        if any(
            run.get("steps", {}).get(metric) != runs[0].get("steps", {}).get(metric) for run in runs
        ):
            raise ValueError(
                f"The seeds have {metric!r} at different steps. Return series.binned(ends) for each."
            )
        values = np.array([run["curves"][metric] for run in runs], float)
        if "steps" in runs[0]:
            return np.array(runs[0]["steps"][metric]), values
        return stretch_ends(self.settings[runs[0]["arm"]]["steps"], values.shape[1]), values

    def compare(self, a: str, b: str, metric: str | None = None) -> Comparison:
        """Compare the `scores` of two arms."""
        self._warn_of_failures([a, b])
        return welch(self.scores(a, metric), self.scores(b, metric), (a, b))

    def table(self, arms: Sequence[str], metric: str | None = None) -> np.ndarray:
        """Scores [seeds, tasks] for `rl.studies.estimate`, where `arms` names one agent's arm on each task."""
        arms = [arms] if isinstance(arms, str) else arms
        self._warn_of_failures(arms)
        columns = [self.scores(arm, metric) for arm in arms]
        if len({len(column) for column in columns}) != 1:
            counts = {arm: len(column) for arm, column in zip(arms, columns, strict=True)}
            raise ValueError(
                f"The arms have different numbers of runs: {counts}. Call rl.study again to resume."
            )
        return np.stack(columns, 1)

    def _warn_of_failures(self, arms: Sequence[str]) -> None:
        if failed := [
            f"seed {x['seed']} of {x['arm']!r}" for x in self.failures if x["arm"] in arms
        ]:
            warnings.warn(
                f"This leaves out {', '.join(failed)}, which failed. That may flatter.",
                stacklevel=3,
            )

    def save(self, path: str | os.PathLike) -> None:
        """Write JSON, with a line per run."""
        header = {
            "format": "rlbook study",
            "version": VERSION,
            "settings": self.settings,
            "floors": self.floors,
        }
        header |= {"failures": self.failures} if self.failures else {}
        header |= {"versions": self.versions} if self.versions else {}
        runs = sorted(self.runs, key=lambda run: (self.arms.index(run["arm"]), run["seed"]))
        lines = ",\n".join(json.dumps(run, allow_nan=False, separators=(",", ":")) for run in runs)
        text = (
            json.dumps(header, indent=1, allow_nan=False).removesuffix("\n}")
            + f',\n "runs": [\n{lines}\n]}}\n'
        )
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
            loaded = cls(dict(data["settings"]), list(data["runs"]), dict(data["floors"]))
            loaded.failures = [{key: x[key] for key in FAILURE} for x in data.get("failures", ())]
            loaded.versions = dict(data.get("versions", {}))
            for arm in {run["arm"] for run in loaded.runs}:
                loaded.scores(arm), "env" in loaded.settings[arm] and loaded.curves(arm)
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
                lines.append(
                    f"{arm:{width}}  {scores.mean():8.4g}   {'  '.join(f'{x:.4g}' for x in scores)}"
                )
        return "\n".join(
            lines
            + [f"Seed {x['seed']} of {x['arm']!r} failed with {x['error']}" for x in self.failures]
        )


def stretch_ends(steps: int, points: int) -> np.ndarray:
    return np.linspace(0, steps, points + 1)[1:]
