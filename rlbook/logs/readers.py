"""From a log, or a folder that holds one run's logs, to a History."""

import os
import re
from pathlib import Path

from rlbook._utils.tables import Table, key
from rlbook.history import History, Series
from rlbook.logs import events, parsers
from rlbook.logs.parsers import Found
from rlbook.training.checkpoint import stored_history

# Our name, and what Stable-Baselines3, baselines, CleanRL, RLlib and Spinning Up call the same thing, in lower case.
OTHER_NAMES = {
    "episode_return": (
        *(
            "rollout/ep_rew_mean",
            "eprewmean",
            "mean_100_episode_reward",
            "rollout/return",
            "charts/episodic_return",
        ),
        *("env_runners/episode_return_mean", "episode_reward_mean", "averageepret"),
    ),
    "episode_length": (
        *("rollout/ep_len_mean", "eplenmean", "rollout/episode_steps", "charts/episodic_length"),
        *("env_runners/episode_len_mean", "episode_len_mean", "eplen"),
    ),
    "evaluation_return": (
        *(
            "eval/mean_reward",
            "evaluation/env_runners/episode_return_mean",
            "evaluation/episode_reward_mean",
        ),
        "averagetestepret",
    ),
    "evaluation_length": (
        *(
            "eval/mean_ep_length",
            "evaluation/env_runners/episode_len_mean",
            "evaluation/episode_len_mean",
        ),
        "testeplen",
    ),
    "kl": ("train/approx_kl", "loss/approxkl", "losses/approx_kl"),
    "clip_fraction": ("train/clip_fraction", "loss/clipfrac", "losses/clipfrac", "clipfrac"),
    "explained_variance": (
        "train/explained_variance",
        "misc/explained_variance",
        "losses/explained_variance",
    ),
    "entropy": ("loss/policy_entropy", "losses/entropy"),
}
TEXT = (".csv", ".tsv")


def read_history(
    path: str | os.PathLike, *, metric: str | None = None, max_megabytes: float = 256
) -> History:
    """The history in a log file, or in a folder with one run's logs.

    It reads our log.csv and checkpoints, monitor.csv, progress files, evaluations.npz, TensorBoard's event files and
    its CSV export, also after a spreadsheet has saved them.
    Other libraries' returns and diagnostics are given our names too.
    An export does not say what it holds: `metric` names it, or else the file's name does, or it is called "value".
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no log at {path.absolute()}. Check the path.")
    groups = _logs_in(path) if path.is_dir() else [[path]]
    if (
        size := sum(file.stat().st_size for files in groups for file in files) / 1e6
    ) > max_megabytes:
        raise ValueError(
            f"{path} holds {size:,.4g} MB of logs, and the limit is {max_megabytes:g} MB. "
            "If it is the right one, raise max_megabytes."
        )
    found: Found = {}
    for files in groups:
        read = _read(files, path, metric, max_megabytes)
        found |= {name: series for name, series in _renamed(read).items() if len(series)}
    history = History()
    for name in list(found):
        history.extend(name, found.pop(name))
    return history


def _read(files: list[Path], asked: Path, metric: str | None, max_megabytes: float) -> Found:
    first = files[0]
    if not first.is_file():
        raise ValueError(f"{first} is not an ordinary file. Check the path.")
    if "tfevents" in first.name:
        return events.read_events(first if first == asked else first.parent)
    if first.suffix == ".safetensors":
        return dict(stored_history(first))
    if first.suffix.lower() == ".npz":
        return parsers.read_evaluations(first, max_megabytes * 1e6)
    kinds, tables = zip(*map(parsers.open_table, files), strict=True)
    if set(kinds) == {"monitor"}:
        return parsers.read_monitors(list(tables))
    if len(files) > 1:
        odd = next(file for file, kind in zip(files, kinds, strict=True) if kind != "monitor")
        raise ValueError(
            f"{odd} is named like a monitor file, but has no columns r, l and t. Move or rename it."
        )
    if kinds[0] == "export":
        return parsers.read_export(tables[0], metric or _exported_name(first))
    return parsers.read_own(tables[0]) if kinds[0] == "rlbook" else parsers.read_progress(tables[0])


def _exported_name(path: Path) -> str:
    """TensorBoard calls an export run-RUN-tag-TAG.csv, with underscores for the tag's slashes."""
    for ours, theirs in OTHER_NAMES.items():
        tags = "|".join([ours, *theirs, *(name.split("/")[-1] for name in theirs)]).replace(
            "/", "_"
        )
        if re.search(f"(^|-)({tags})$", path.stem, re.I):
            return ours
    return tag[1] if (tag := re.search("tag-(.+)", path.stem)) else "value"


def _renamed(found: Found) -> Found:
    for ours, theirs in OTHER_NAMES.items():
        for name in found:
            if ours not in found and key(name) in (ours, *theirs):
                found = found | {ours: found[name]}
    if (loss := found.get("train/entropy_loss")) is not None:
        found.setdefault("entropy", Series(loss.steps, -loss.values))
    return found


def _logs_in(folder: Path) -> list[list[Path]]:
    """The files to read, in groups. What a later group has replaces what an earlier one has."""
    if groups := _known(folder):
        return groups
    inner = [
        path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")
    ]
    tables = [file for file in _files(folder) if file.suffix.lower() in TEXT]
    choices = {path: [[path]] for path in tables} | {
        path: groups for path in inner if (groups := _known(path))
    }
    if len(choices) > 1:
        names = ", ".join(path.name for path in list(choices)[:8])
        raise ValueError(
            f"{folder} holds {len(choices)} logs or runs: {names}. Give the path of one."
        )
    if not choices:
        raise ValueError(
            f"{folder} holds no log: no CSV file and no TensorBoard events. Check the path."
        )
    return next(iter(choices.values()))


def _is_progress(keys: set[str]) -> bool:
    return parsers.kind_of(keys) is not None


def _known(folder: Path) -> list[list[Path]]:
    def named(pattern: str) -> list[Path]:
        return [file for file in _files(folder) if re.fullmatch(pattern, file.name, re.I)]

    own, monitors = named(r"log\.csv"), named(r".*monitor\.csv")
    # Spinning Up's log has a name that anyone's notes might have.
    progress = (
        named(r"progress\.csv")[:1]
        or [x for x in named(r"progress\.txt") if Table(x, _is_progress).names][:1]
    )
    if own and progress:
        raise ValueError(
            f"{folder} holds both {own[0].name} and {progress[0].name}. Give the path of one."
        )
    if own:
        return [own]
    if copied := named(r".*monitor( \(\d+\)| - copy| copy( \d+)?)\.csv"):
        raise ValueError(
            f"{copied[0]} may be a second copy of a monitor file, or more episodes. Move it out of the folder, or give "
            "it a name that ends in monitor.csv."
        )
    if (
        0
        < len(tests := [file for file in monitors if re.search("eval|test|valid", file.name, re.I)])
        < len(monitors)
    ):
        raise ValueError(
            f"{tests[0]} seems to hold an evaluation's episodes, which would be merged with those of the training. "
            "Move it out of the folder, or rename it if they belong there."
        )
    groups = progress or named(".*tfevents.*"), monitors, named(r"evaluations\.npz")
    return [files for files in groups if files]


def _files(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and not path.name.startswith((".", "~$"))
    ]
