"""Finding out what kind of dataset a path holds, and reading Minari's."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
from gymnasium.spaces import Dict, Text

from rlbook._utils.checks import import_extra
from rlbook.envs import Spaces
from rlbook.envs.outside import minigrid_view
from rlbook.envs.structured import leaves_of
from rlbook.episodes.dataset import Episode, Episodes, checked
from rlbook.episodes.folder import episode_files, read_files
from rlbook.trees import Tree, spell


def read_episodes(path: str | os.PathLike, *, skip_damaged: bool = False) -> Episodes:
    """The episodes in a folder that `rl.demonstrate` wrote, one of its files, or a Minari dataset.

    With `skip_damaged`, a file of ours that cannot be read is left out, with a warning.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is nothing at {path.absolute()}. Check the path.")
    minari_folder = _minari_folder(path)
    if minari_folder is not None:
        return _read_minari(minari_folder)

    files = episode_files(path) if path.is_dir() else [path]
    if not files:
        raise ValueError(
            f"{path} holds no episodes. Give a folder that rl.demonstrate wrote, with files like "
            "episode_000000.safetensors, or a Minari dataset's, with data/metadata.json."
        )
    return read_files(files, skip_damaged)


def _minari_folder(path: Path) -> Path | None:
    """A Minari dataset's data folder, if `path` is the dataset, that folder or a file in it."""
    if path.is_dir():
        candidates = [path / "data", path]
    elif path.suffix == ".safetensors":
        return None
    else:
        candidates = [path.parent]
    for folder in candidates:
        if (folder / "metadata.json").is_file() and not episode_files(folder):
            return folder
    return None


def _read_minari(folder: Path) -> Episodes:
    import_extra("h5py", "minari")
    storage_type = import_extra("minari.dataset.minari_storage", "minari").MinariStorage
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        # Without the spaces, Minari would import and build the env that the file names.
        for key in ("observation_space", "action_space"):
            if key not in metadata:
                raise KeyError(key)
        storage = storage_type.read(folder)
        records = list(storage.get_episodes(range(storage.total_episodes)))
    except (AssertionError, KeyError, OSError, TypeError, ValueError) as error:
        raise ValueError(
            f"The Minari dataset in {folder} is cut short or damaged ({error!r}). Fetch it again."
        ) from None
    if not records:
        raise ValueError(f"The Minari dataset in {folder} has no episodes. Check the path.")

    observation_space, convert = _usable_observations(storage.observation_space, folder)
    spaces = Spaces(observation_space, storage.action_space)
    name = metadata.get("dataset_id", folder.absolute().parent.name)
    episodes = []
    for index, record in enumerate(records):
        episode = Episode(
            obs=convert(record["observations"]),
            action=record["actions"],
            reward=record["rewards"],
            terminated=record["terminations"][-1:].any(),  # `checked` refuses one with no steps
            source=f"the Minari dataset {name}",
        )
        episodes.append(checked(episode, spaces, f"{folder}, episode {index}"))
    return Episodes(spaces, episodes)


def _usable_observations(
    space: gym.Space, folder: Path
) -> tuple[gym.Space, Callable[[Tree], Tree]]:
    """The space that agents get, and a function from the stored observations to its members."""
    if _is_minigrid(space):
        return minigrid_view(space)
    leaves = leaves_of(space)
    texts = [f"obs{spell(path)}" for path, leaf in leaves.items() if isinstance(leaf, Text)]
    if texts:
        raise ValueError(
            f"The Minari dataset in {folder} has text as {', '.join(texts)}, which no agent here "
            "reads. Load it with minari.load_dataset, and give the numbers that you want to "
            "rl.Episodes, as a list of rl.episodes.Episode."
        )
    return space, lambda obs: obs


def _is_minigrid(space: gym.Space) -> bool:
    return isinstance(space, Dict) and space.keys() - {"direction"} == {"image", "mission"}
