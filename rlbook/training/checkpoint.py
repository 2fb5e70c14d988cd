"""An agent as one safetensors file with a JSON manifest.

Loading uses no pickle, and imports no name that it finds in the file. The tensors are named:

    agent/...              weights, normalisers and Adam's moments
    rng                    the agent's random state
    attributes/...         its plain attributes, from `state.encoder`
    replay/NAME/...        each replay, if that was asked for
    steps/..., values/...  each metric of the history, unless that is in a history file
"""

import copy
import os
import warnings
from functools import partial
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor

from rlbook._utils.files import read_tensors, write_tensors
from rlbook.agents import AGENTS
from rlbook.agents.base import defaults
from rlbook.agents.base.agent import Agent
from rlbook.history import History, Series
from rlbook.state import attributes, decoder, encoder
from rlbook.state.decoder import Change
from rlbook.state.tensors import tensors_of
from rlbook.training import editions, history_file, manifests, migrations, replay_kinds
from rlbook.training.history_file import HistoryFile
from rlbook.training.manifests import Manifest, SavedAgent

VERSION = 2

UNREADABLE = (AttributeError, KeyError, RuntimeError, TypeError, ValueError)
"""What reading JSON data of the wrong form may raise."""

Tensors: TypeAlias = dict[str, Tensor]


def save(agent: Agent, path: str | os.PathLike, *, replay: bool = False) -> None:
    """Store networks, normalisers, optimisers, attributes, random state, options and history.

    Hooks and schedules of your own go by name only. An attribute that cannot be stored, such as a
    file, is named in a warning.

    Args:
        agent: Any `rl.Agent`.
        path: The file to write, such as "agent.safetensors".
        replay: Store the agent's replay too. Without it, a loaded agent gathers `warmup`
            transitions before it learns on.
    """
    if not isinstance(agent, Agent):
        raise ValueError(
            f"save takes the agent first, as in rl.save(agent, 'agent.safetensors'), not {agent!r}."
        )
    write(agent, Path(path).expanduser(), replay)


def load(
    path: str | os.PathLike, *, into: Agent | None = None, replay: bool = True, **options: object
) -> Agent:
    """The agent that `save` stored, ready to act or to train further.

    Args:
        path: The file that `save` wrote.
        into: For an agent of your own class, build one and pass it here. It keeps its own options,
            and gets the stored attributes. If you gave it other arguments than the saved one had,
            it also keeps what its constructor set, wherever the saved agent never changed that.
            If the library's defaults have changed since the saved one was built, its constructor
            runs again under the earlier ones.
        replay: Load the replay too, if the file holds one.
        options: These replace stored options. The agent is on the CPU unless `device` is given.
            This is also how to hand back a hook, as in `rl.load(path, advantage=my_gae)`.
    """
    path = Path(path).expanduser()
    manifest, tensors = _read(path)
    try:
        saved = manifests.parse(manifest)
        history = _history(path, manifest, tensors)
        rng = torch.Generator().set_state(tensors["rng"])
    except UNREADABLE as error:
        raise ValueError(
            f"{path} is damaged: its manifest cannot be read ({error!r}). Use another copy."
        ) from None

    if into is not None and options:
        raise TypeError(
            "With into=, the agent keeps its own options. "
            f"Give {', '.join(options)} when you build it."
        )
    agent = _build(saved, options, path) if into is None else into

    # All that can fail comes first, so that a refusal changes nothing.
    source = f"{path} ({saved.kind})"
    with editions.rebuilt_under(agent, saved.edition, source):
        agent.spaces.require(saved.spaces, str(path))
        weights = _under("agent/", tensors)
        if manifest["version"] == 1:
            weights = migrations.tensors_from_version_1(agent, weights)
        _require_same_shapes(agent, weights, source)
        manifests.require_same_conventions(agent, saved, source)
        changes = _attribute_changes(agent, manifest, tensors, path)
        if replay:
            changes += _replay_changes(agent, tensors)

    for name, tensor in tensors_of(agent).items():
        tensor.copy_(weights[name])
    for change in changes:
        change()
    if "seed" not in options:
        agent.rng.set_state(rng.get_state())
    agent.steps = saved.steps
    agent.history = history
    agent._task = manifest.get("task")
    agent.reset()

    if left_out := manifest.get("left_out"):
        warnings.warn(
            f"{path} was saved without {', '.join(left_out)}. That is as the agent was built.",
            stacklevel=2,
        )
    return agent


def write(
    agent: Agent, path: Path, replay: bool, shared_history: HistoryFile | None = None
) -> None:
    """As `save`. Given a history file in the same folder, the history goes there instead."""
    tensors = _prefixed("agent/", tensors_of(agent))
    tensors["rng"] = agent.rng.get_state()
    encoded = encoder.encode(agent)
    tensors |= _prefixed("attributes/", encoded.tensors)
    if replay:
        for name, store in attributes.replays(agent).items():
            tensors |= _prefixed(f"replay/{name}/", store.state())

    manifest = manifests.describe(agent, encoded.left_out)
    if shared_history is None:
        tensors |= _history_tensors(agent.history)
    else:
        manifest["history_file"] = shared_history.extend(agent.history)
    write_tensors(path, "checkpoint", VERSION, manifest, tensors)

    if encoded.left_out:
        warnings.warn(
            f"A checkpoint cannot hold {', '.join(encoded.left_out)}, so a loaded "
            f"{type(agent).__name__} will lack that. Keep what matters as numbers, arrays or "
            "tensors, and name the rest in its class, as in `unsaved = ('file',)`.",
            stacklevel=3,
        )


def stored_history(path: Path) -> History:
    """A checkpoint's history alone, whatever its agent."""
    manifest, tensors = _read(path)
    return _history(path, manifest, tensors)


def stored_steps(path: Path) -> int:
    """The step at which a checkpoint was saved. A file that is damaged raises ValueError."""
    manifest, _ = _read(path)
    return int(manifest["steps"])


def include_history(path: Path) -> None:
    """Make a checkpoint that refers to its folder's history file stand alone."""
    manifest, tensors = _read(path)
    if "history_file" not in manifest:
        return
    history = history_file.read(path.parent, manifest.pop("history_file"))
    if history:
        write_tensors(path, "checkpoint", VERSION, manifest, tensors | _history_tensors(history))


def _read(path: Path) -> tuple[Manifest, Tensors]:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the checkpoint file that rl.save wrote.")
    if not path.exists():
        raise FileNotFoundError(f"There is no checkpoint at {path.absolute()}. Check the path.")
    return read_tensors(path, "checkpoint", VERSION)


def _build(saved: SavedAgent, given: dict[str, object], path: Path) -> Agent:
    """A new agent of the saved kind, with the `given` options in place of the stored ones."""
    if saved.is_custom or saved.kind not in AGENTS:
        raise ValueError(
            f"{path} holds a {saved.kind} that is not rlbook's own. "
            "Build one, then rl.load(path, into=it)."
        )
    options = saved.options | {"device": "cpu"} | given
    with defaults.of_edition(saved.edition):  # for the options that it has gained since
        agent = AGENTS[saved.kind](saved.spaces, **options)
    if saved.replay is not None:
        replay_kinds.rebuild(agent, saved.replay, given)
    return agent


def _require_same_shapes(agent: Agent, stored: Tensors, source: str) -> None:
    in_agent = {name: list(tensor.shape) for name, tensor in tensors_of(agent).items()}
    in_file = {name: list(tensor.shape) for name, tensor in stored.items()}
    for name in sorted(in_agent.keys() | in_file.keys()):
        here = in_agent.get(name, "absent")
        there = in_file.get(name, "absent")
        if here != there:
            raise ValueError(
                f"{source} does not fit this {type(agent).__name__}: {name} is {there} in the file "
                f"and {here} in the agent. Build the agent with the networks and options that it "
                "was saved with."
            )


def _attribute_changes(
    agent: Agent, manifest: Manifest, tensors: Tensors, path: Path
) -> list[Change]:
    if manifest["version"] == 1:
        return [partial(migrations.restore_attributes_from_version_1, agent, tensors)]
    try:
        keep_settings = manifests.is_built_otherwise(agent, manifest)
        changes = decoder.decode(agent, _under("attributes/", tensors), keep_settings)
        if not keep_settings:  # with the saved agent's settings come the arguments behind them
            changes.append(partial(agent._arguments.update, manifest["arguments"]))
        return changes
    except decoder.Misfit as misfit:
        raise ValueError(
            f"{path} does not fit this {type(agent).__name__}: {misfit}. "
            "Define and build the agent as it was saved."
        ) from None
    except UNREADABLE as error:
        raise ValueError(
            f"The attributes in {path} cannot be read ({error!r}). Use another copy."
        ) from None


def _replay_changes(agent: Agent, tensors: Tensors) -> list[Change]:
    changes: list[Change] = []
    for name, store in attributes.replays(agent).items():
        if state := _under(f"replay/{name}/", tensors):
            restored = copy.copy(store)  # `restore` may refuse
            restored.restore(state)
            changes.append(partial(vars(store).update, vars(restored)))
    return changes


def _history_tensors(history: History) -> Tensors:
    tensors = {}
    for name, series in history.items():
        tensors[f"steps/{name}"] = torch.from_numpy(series.steps)
        tensors[f"values/{name}"] = torch.from_numpy(series.values)
    return tensors


def _history(path: Path, manifest: Manifest, tensors: Tensors) -> History:
    if "history_file" in manifest:
        return _history_beside(path, manifest)
    history = History()
    for name in manifest["history"]:
        series = Series(tensors[f"steps/{name}"].numpy(), tensors[f"values/{name}"].numpy())
        history.extend(name, series)
    return history


def _history_beside(path: Path, manifest: Manifest) -> History:
    history = history_file.read(path.parent, manifest["history_file"])
    if history is not None:
        return history
    warnings.warn(
        f"{path} keeps its history in its run's {history_file.NAME}, which is not beside it, or is "
        "damaged. So the history starts empty. Copy that file too, or save the agent again from "
        "its run's folder with rl.save.",
        stacklevel=4,
    )
    return History()


def _prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: Tensors) -> Tensors:
    """The inverse of `_prefixed`. Tensors with other names are left out."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
