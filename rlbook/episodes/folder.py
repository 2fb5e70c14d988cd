"""A folder with a safetensors file for each episode. A recording that stops early loses only the one under way."""

import json
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import torch

from rlbook._utils.files import kind_of, locked, read_tensors, write_tensors
from rlbook.envs import Env, Spaces
from rlbook.envs.serialized import space_from_json, space_to_json
from rlbook.episodes.dataset import Episode, Episodes, checked
from rlbook.replay.columns import columns_of, to_columns, to_tree
from rlbook.trees import tree_map

VERSION = 1


class Folder:
    """Adds episodes of `env` to the folder `path`, after any that are there. Several writers may share it."""

    def __init__(self, path: str | os.PathLike, env: Env | Spaces) -> None:
        self.path, self.spaces = Path(path).expanduser(), Spaces.of(env)
        if self.path.is_file():
            raise ValueError(f"{path} is a file. Episodes are stored in a folder, a file for each.")
        self.path.mkdir(parents=True, exist_ok=True)
        self._described = _described(self.spaces)
        self._next, self._checked = 0, False
        self._require_same_spaces()

    def _require_same_spaces(self) -> None:
        if files := episode_files(self.path):
            if _read(files[0])[0] != self._described:
                raise ValueError(
                    f"{self.path} holds episodes of other spaces than {self.spaces}. Give another folder."
                )
            numbers = (re.match(r"episode_(\d+)", file.name) for file in files)
            self._next, self._checked = (
                max((int(match[1]) for match in numbers if match), default=-1) + 1,
                True,
            )

    def add(self, episodes: Iterable[Episode]) -> None:
        """Check each episode, and write it to a new file."""
        for given in episodes:
            episode = checked(given, self.spaces, "This episode")
            arrays = {"obs": episode.obs, "action": episode.action, "reward": episode.reward}
            columns = (
                to_columns(name, tree_map(torch.tensor, tree)) for name, tree in arrays.items()
            )
            tensors = {
                name: torch.from_numpy(x) for column in columns for name, x in column.items()
            }
            manifest = {"spaces": json.loads(self._described), "terminated": episode.terminated}
            # With the lock, no other writer can take a name between this one's looking and its writing.
            with locked(
                self.path / ".lock",
                f"Another writer has held {self.path} for a minute. Stop it.",
                seconds=60,
            ):
                if (
                    not self._checked
                ):  # the folder was empty, and another writer may have come first
                    self._require_same_spaces()
                while (file := self.path / f"episode_{self._next:06}.safetensors").exists():
                    self._next += 1
                write_tensors(
                    file, "episode", VERSION, manifest | {"source": episode.source}, tensors
                )


def episode_files(folder: Path) -> list[Path]:
    """A folder's episode files under whatever names, in the order of the numbers in those."""

    def is_episode(file: Path) -> bool:
        if file.name.startswith(".") or file.suffix.lower() != ".safetensors":
            return False
        # A checkpoint may lie beside them. A file that cannot be told counts, so that reading it says what is wrong.
        return file.name.startswith("episode_") or kind_of(file) in ("episode", None)

    def by_number(file: Path) -> list[str]:
        return [
            part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.stem)
        ]

    return sorted(filter(is_episode, folder.iterdir()), key=by_number)


def read_files(files: list[Path], skip_damaged: bool) -> Episodes:
    episodes: list[Episode] = []
    first, spaces = None, None
    for file in files:
        try:
            described, episode = _read(file)
        except ValueError as error:
            if not skip_damaged:
                raise ValueError(
                    f"{error} To read the other episodes, pass skip_damaged=True."
                ) from None
            warnings.warn(f"Left out: {error}", stacklevel=3)
            continue
        if (first := first or (described, file))[0] != described:
            raise ValueError(
                f"{file} has other spaces than {first[1]}. Keep each env's episodes in its own folder."
            )
        spaces = spaces or Spaces(*map(space_from_json, json.loads(described)))
        episodes.append(checked(episode, spaces, str(file)))
    if spaces is None:
        raise ValueError(
            f"None of the episodes in {files[0].parent} can be read. Record them again."
        )
    return Episodes(spaces, episodes)


def _described(spaces: Spaces) -> str:
    return json.dumps([space_to_json(spaces.observation), space_to_json(spaces.action)])


def _read(file: Path) -> tuple[str, Episode]:
    manifest, tensors = read_tensors(file, "episode", VERSION)
    arrays = {name: x.numpy() for name, x in tensors.items()}
    try:
        trees = (
            to_tree({name: arrays[name] for name in columns_of(field, arrays)})
            for field in ("obs", "action")
        )
        obs, action = (tree_map(torch.Tensor.numpy, tree) for tree in trees)
        episode = Episode(obs, action, arrays["reward"], manifest["terminated"], manifest["source"])
        return json.dumps(manifest["spaces"]), episode
    except KeyError as error:
        raise ValueError(f"{file} is damaged: it has no {error}. Use another copy.") from None
