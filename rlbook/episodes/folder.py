"""A folder with a safetensors file for each episode.

A recording that stops early loses only the episode under way.
"""

import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlbook._utils.files import kind_of, locked, read_tensors, write_tensors
from rlbook.envs import Env, Spaces
from rlbook.envs.serialized import space_from_json, space_to_json
from rlbook.episodes.dataset import Episode, Episodes, checked
from rlbook.replay.columns import columns_of, to_columns, to_tree
from rlbook.trees import Tree, tree_map

VERSION = 1


class Folder:
    """Adds episodes of `env` to the folder `path`, after any that are there.

    Several writers may share it.
    """

    def __init__(self, path: str | os.PathLike, env: Env | Spaces) -> None:
        self.path = Path(path).expanduser()
        self.spaces = Spaces.of(env)
        if self.path.is_file():
            raise ValueError(f"{path} is a file. Episodes are stored in a folder, a file for each.")
        self.path.mkdir(parents=True, exist_ok=True)
        self._spaces_json = _to_json(self.spaces)
        self._next_number = 0
        self._has_seen_files = False
        self._look_at_files()

    def add(self, episodes: Iterable[Episode]) -> None:
        """Check each episode, and write it to a new file."""
        for episode in episodes:
            self._write(checked(episode, self.spaces, "This episode"))

    def _write(self, episode: Episode) -> None:
        tensors = _to_tensors(episode)
        manifest = {
            "spaces": json.loads(self._spaces_json),
            "terminated": episode.terminated,
            "source": episode.source,
        }
        # With the lock, no other writer can take a free name before this one has written to it.
        refusal = f"Another writer has held {self.path} for a minute. Stop it."
        with locked(self.path / ".lock", refusal, seconds=60):
            if not self._has_seen_files:  # another writer may have come first
                self._look_at_files()
            write_tensors(self._free_file(), "episode", VERSION, manifest, tensors)

    def _look_at_files(self) -> None:
        """Require the episodes that are there to have these spaces, and number on from them."""
        files = episode_files(self.path)
        if not files:
            return
        if _read(files[0]).spaces_json != self._spaces_json:
            raise ValueError(
                f"{self.path} holds episodes of other spaces than {self.spaces}. "
                "Give another folder."
            )
        matches = [re.match(r"episode_(\d+)", file.name) for file in files]
        numbers = [int(match[1]) for match in matches if match]
        self._next_number = max(numbers, default=-1) + 1
        self._has_seen_files = True

    def _free_file(self) -> Path:
        while True:
            file = self.path / f"episode_{self._next_number:06}.safetensors"
            if not file.exists():
                return file
            self._next_number += 1


def episode_files(folder: Path) -> list[Path]:
    """A folder's episode files under whatever names, in the order of the numbers in those."""
    return sorted(filter(_is_episode, folder.iterdir()), key=_natural_order)


def _is_episode(file: Path) -> bool:
    if file.name.startswith(".") or file.suffix.lower() != ".safetensors":
        return False
    # A checkpoint may lie beside the episodes. A file of unknown kind counts as an episode, so that
    # reading it says what is wrong with it.
    return file.name.startswith("episode_") or kind_of(file) in ("episode", None)


def _natural_order(file: Path) -> list[str]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"(\d+)", file.stem)
    return [part.zfill(20) if part.isdigit() else part for part in parts]


def read_files(files: list[Path], skip_damaged: bool) -> Episodes:
    """The episodes in these files, which must all have the same spaces."""
    episodes: list[Episode] = []
    first: Stored | None = None
    for file in files:
        try:
            stored = _read(file)
        except ValueError as error:
            if not skip_damaged:
                raise ValueError(
                    f"{error} To read the other episodes, pass skip_damaged=True."
                ) from None
            warnings.warn(f"Left out: {error}", stacklevel=3)
            continue

        if first is None:
            first = stored
            spaces = _from_json(first.spaces_json)
        if stored.spaces_json != first.spaces_json:
            raise ValueError(
                f"{file} has other spaces than {first.file}. "
                "Keep each env's episodes in its own folder."
            )
        episodes.append(checked(stored.episode, spaces, str(file)))

    if not episodes:
        raise ValueError(
            f"None of the episodes in {files[0].parent} can be read. Record them again."
        )
    return Episodes(spaces, episodes)


# One file.


class Stored(NamedTuple):
    file: Path
    spaces_json: str
    episode: Episode  # not yet checked against the spaces


def _read(file: Path) -> Stored:
    manifest, tensors = read_tensors(file, "episode", VERSION)
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    try:
        episode = Episode(
            obs=_tree_of("obs", arrays),
            action=_tree_of("action", arrays),
            reward=arrays["reward"],
            terminated=manifest["terminated"],
            source=manifest["source"],
        )
        return Stored(file, json.dumps(manifest["spaces"]), episode)
    except KeyError as error:
        raise ValueError(f"{file} is damaged: it has no {error}. Use another copy.") from None


def _to_tensors(episode: Episode) -> dict[str, Tensor]:
    """A tensor for each leaf, under the name that a replay would give it."""
    fields = {"obs": episode.obs, "action": episode.action, "reward": episode.reward}
    columns: dict[str, np.ndarray] = {}
    for field, tree in fields.items():
        columns |= to_columns(field, tree_map(torch.tensor, tree))
    return {name: torch.from_numpy(array) for name, array in columns.items()}


def _tree_of(field: str, arrays: Mapping[str, np.ndarray]) -> Tree:
    columns = {name: arrays[name] for name in columns_of(field, arrays)}
    return tree_map(Tensor.numpy, to_tree(columns))


def _to_json(spaces: Spaces) -> str:
    return json.dumps([space_to_json(spaces.observation), space_to_json(spaces.action)])


def _from_json(text: str) -> Spaces:
    observation, action = json.loads(text)
    return Spaces(space_from_json(observation), space_from_json(action))
