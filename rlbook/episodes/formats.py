"""Finding out what kind of dataset a path holds, and reading Minari's."""

import json
import os
from pathlib import Path
from typing import Any

from gymnasium.spaces import Dict, Text

from rlbook._utils.checks import import_extra
from rlbook.envs import Spaces
from rlbook.envs.outside import minigrid_view
from rlbook.envs.structured import leaves_of
from rlbook.episodes.dataset import Episode, Episodes, checked
from rlbook.episodes.folder import episode_files, read_files
from rlbook.trees import spell


def read_episodes(path: str | os.PathLike, *, skip_damaged: bool = False) -> Episodes:
    """The episodes that `rl.demonstrate` stored in a folder, one of its files, or a Minari dataset's folder.

    With `skip_damaged`, a file of ours that cannot be read is left out, with a warning.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is nothing at {path.absolute()}. Check the path.")
    for folder in (
        (path / "data", path) if path.is_dir() else (path.parent,) * (path.suffix != ".safetensors")
    ):
        if (folder / "metadata.json").is_file() and not episode_files(folder):
            return _read_minari(folder)
    files = episode_files(path) if path.is_dir() else [path]
    if not files:
        raise ValueError(
            f"{path} holds no episodes. Give a folder that rl.demonstrate wrote, with files like "
            "episode_000000.safetensors, or a Minari dataset's, with data/metadata.json."
        )
    return read_files(files, skip_damaged)


def _read_minari(folder: Path) -> Episodes:
    import_extra("h5py", "minari")
    storage_type = import_extra("minari.dataset.minari_storage", "minari").MinariStorage
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        for key in (
            "observation_space",
            "action_space",
        ):  # without them, Minari would import the env that it names
            metadata[key]
        storage = storage_type.read(folder)
        stored = list(storage.get_episodes(range(storage.total_episodes)))
    except (AssertionError, KeyError, OSError, TypeError, ValueError) as error:
        raise ValueError(
            f"The Minari dataset in {folder} is cut short or damaged ({error!r}). Fetch it again."
        ) from None
    if not stored:
        raise ValueError(f"The Minari dataset in {folder} has no episodes. Check the path.")
    seen, convert = _usable_observations(storage.observation_space, folder)
    spaces = Spaces(seen, storage.action_space)
    source = f"the Minari dataset {metadata.get('dataset_id', folder.absolute().parent.name)}"
    episodes = (
        Episode(
            convert(x["observations"]),
            x["actions"],
            x["rewards"],
            x["terminations"][-1:].any(),
            source,
        )
        for x in stored
    )
    return Episodes(
        spaces,
        (checked(x, spaces, f"{folder}, episode {index}") for index, x in enumerate(episodes)),
    )


def _usable_observations(space: Any, folder: Path) -> tuple[Any, Any]:
    """The space that agents get, and a function from the stored observations to its members."""
    if isinstance(space, Dict) and {"image", "mission"} <= space.keys() <= {
        "image",
        "mission",
        "direction",
    }:
        return minigrid_view(space)
    if texts := [
        f"obs{spell(path)}" for path, leaf in leaves_of(space).items() if isinstance(leaf, Text)
    ]:
        raise ValueError(
            f"The Minari dataset in {folder} has text as {', '.join(texts)}, which no agent here reads. Load it with "
            "minari.load_dataset, and give the numbers that you want to rl.Episodes, as a list of rl.episodes.Episode."
        )
    return space, lambda obs: obs
