"""An agent as one safetensors file with a JSON manifest. No pickle, and no import of a name found in the file."""

import copy
import json
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlbook._utils.checks import name_of
from rlbook._utils.files import read_tensors, write_tensors
from rlbook.agents import AGENTS
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.hooks import AbsentHook
from rlbook.agents.base.on_policy import OnPolicyAgent
from rlbook.agents.base.option_values import AbsentSchedule, from_json, to_json
from rlbook.envs import Spaces
from rlbook.envs.serialized import space_from_json, space_to_json
from rlbook.history import History, Series
from rlbook.state import attributes, decoder, encoder
from rlbook.state.tensors import tensors_of
from rlbook.training import history_file, migrations
from rlbook.trees import flatten, spell

VERSION = 2

Manifest = dict[str, Any]
Tensors = dict[str, Tensor]


def save(agent: Agent, path: str | os.PathLike, *, replay: bool = False) -> None:
    """Store networks, normalisers, optimisers, attributes, random state, options and history. Hooks go by name only.

    With `replay`, the agent's replay too. Without it, a loaded agent gathers `warmup` transitions before it learns on.
    An attribute that cannot be stored, such as a file, is named in a warning.
    """
    if not isinstance(agent, Agent):
        raise ValueError(
            f"save takes the agent first, as in rl.save(agent, 'agent.safetensors'), not {agent!r}."
        )
    write(agent, Path(path).expanduser(), replay)


def write(
    agent: Agent, path: Path, replay: bool, shared_history: history_file.HistoryFile | None = None
) -> None:
    """As `save`. Given a history file in the same folder, the history goes there and the checkpoint refers to it."""
    tensors = {f"agent/{name}": tensor for name, tensor in tensors_of(agent).items()} | {
        "rng": agent.rng.get_state()
    }
    state, left_out = encoder.encode(agent)
    tensors |= {f"attributes/{name}": x for name, x in state.items()}
    for name, store in attributes.replays(agent).items() if replay else ():
        tensors |= {f"replay/{name}/{key}": x for key, x in store.state().items()}

    manifest = {
        "agent": type(agent).__name__,
        "custom": type(agent) not in AGENTS.values(),
        "options": _options_of(agent),
        "hooks": {
            name: name_of(hook.function) for name, hook in agent.options.replaced_hooks().items()
        },
        "arguments": agent._arguments,
        "left_out": left_out,
        "spaces": [space_to_json(agent.spaces.observation), space_to_json(agent.spaces.action)],
        "conventions": _conventions(agent),
        "task": agent._task,
        "steps": agent.steps,
        "history": list(agent.history),
    }
    if shared_history is None:
        tensors |= _history_tensors(agent.history)
    else:
        manifest["history_file"] = shared_history.extend(agent.history)
    write_tensors(path, "checkpoint", VERSION, manifest, tensors)
    if left_out:
        warnings.warn(
            f"A checkpoint cannot hold {', '.join(left_out)}, so a loaded {type(agent).__name__} will lack that. Keep "
            "what matters as numbers, arrays or tensors, and name the rest in its class, as in `unsaved = ('file',)`.",
            stacklevel=3,
        )


def load(
    path: str | os.PathLike, *, into: Agent | None = None, replay: bool = True, **options: Any
) -> Agent:
    """The agent that `save` stored, ready to act or to train further, on the CPU unless `device` is given.

    Keywords replace stored options: this is how to hand back a hook, as in `rl.load(path, advantage=my_gae)`.
    For an agent of your own class, build one and pass it as `into`. It keeps its own options, and gets the stored
    attributes. If you gave it other arguments than the saved one had, it also keeps what its constructor set, wherever
    the saved agent never changed that. If the file holds a replay, that is loaded too, unless `replay` is False.
    """
    path = Path(path).expanduser()
    manifest, tensors = _read(path)
    try:
        spaces = Spaces(*map(space_from_json, manifest["spaces"]))
        stored = {name: from_json(value) for name, value in manifest["options"].items()}
        stored |= {name: AbsentHook(name, function) for name, function in manifest["hooks"].items()}
        kind, custom, steps = str(manifest["agent"]), manifest["custom"], int(manifest["steps"])
        conventions, history = dict(manifest["conventions"]), _history(path, manifest, tensors)
        rng_state = torch.Generator().set_state(tensors["rng"]).get_state()
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged: its manifest cannot be read ({error!r}). Use another copy."
        ) from None

    if into is None:
        if custom or kind not in AGENTS:
            raise ValueError(
                f"{path} holds a {kind} that is not rlbook's own. Build one, then rl.load(path, into=it)."
            )
        _require_schedules(stored | options, path)
        into = AGENTS[kind](spaces, **(stored | {"device": "cpu"} | options))
    elif options:
        raise TypeError(
            f"With into=, the agent keeps its own options. Give {', '.join(options)} when you build it."
        )
    into.spaces.require(spaces, str(path))

    # All that can fail comes first, so that a refusal changes nothing.
    weights = _under("agent/", tensors)
    if manifest["version"] == 1:
        weights = migrations.tensors_from_version_1(into, weights)
    _require_fit(into, weights, conventions, f"{path} ({kind})")
    changes = _attribute_changes(into, manifest, tensors, path)
    changes += _replay_changes(into, tensors) if replay else []

    for name, tensor in tensors_of(into).items():
        tensor.copy_(weights[name])
    for change in changes:
        change()
    if "seed" not in options:
        into.rng.set_state(rng_state)
    into.steps, into.history, into._task = steps, history, manifest.get("task")
    into.reset()
    if left_out := manifest.get("left_out"):
        warnings.warn(
            f"{path} was saved without {', '.join(left_out)}. That is as the agent was built.",
            stacklevel=2,
        )
    return into


def stored_history(path: Path) -> History:
    """A checkpoint's history alone, whatever its agent."""
    return _history(path, *_read(path))


def stored_steps(path: Path) -> int:
    """The step at which a checkpoint was saved. It raises ValueError unless the whole file is sound."""
    return int(_read(path)[0]["steps"])


def include_history(path: Path) -> None:
    """Make a checkpoint that refers to its folder's history file stand alone."""
    manifest, tensors = _read(path)
    if "history_file" in manifest and (
        history := history_file.read(path.parent, manifest.pop("history_file"))
    ):
        write_tensors(path, "checkpoint", VERSION, manifest, tensors | _history_tensors(history))


def _history_tensors(history: History) -> Tensors:
    tensors: Tensors = {}
    for name, series in history.items():
        tensors |= {
            f"steps/{name}": torch.from_numpy(series.steps),
            f"values/{name}": torch.from_numpy(series.values),
        }
    return tensors


def _history(path: Path, manifest: Manifest, tensors: Tensors) -> History:
    history = History()
    if "history_file" not in manifest:
        for name in manifest["history"]:
            history.extend(
                name, Series(tensors[f"steps/{name}"].numpy(), tensors[f"values/{name}"].numpy())
            )
        return history
    if (found := history_file.read(path.parent, manifest["history_file"])) is not None:
        return found
    warnings.warn(
        f"{path} keeps its history in its run's {history_file.NAME}, which is not beside it, or is damaged. So the "
        "history starts empty. Copy that file too, or save the agent again from its run's folder with rl.save.",
        stacklevel=3,
    )
    return history


def _read(path: Path) -> tuple[Manifest, Tensors]:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the checkpoint file that rl.save wrote.")
    if not path.exists():
        raise FileNotFoundError(f"There is no checkpoint at {path.absolute()}. Check the path.")
    return read_tensors(path, "checkpoint", VERSION)


def _options_of(agent: Agent) -> dict[str, Any]:
    return {name: to_json(x) for name, x in agent.options.settings().items()}


def _conventions(agent: Agent) -> dict[str, Any]:
    """What the weights take for granted and their shapes do not show, as JSON data."""
    parts = agent.spaces.parts.items()
    conventions = {
        "features": [f"obs{spell(path)} / {part.scale:g} ({part.kind})" for path, part in parts],
        "actions": [f"action{spell(path)}" for path in agent.spaces.actions],
        "scale_reward": agent.options.settings().get("scale_reward"),
    }
    if isinstance(agent, OnPolicyAgent):
        conventions["value heads"] = agent.rewards.heads()
        conventions["activation"] = agent.options.activation
    return conventions


def _is_built_otherwise(agent: Agent, manifest: Manifest) -> bool:
    """An argument that is left out is as the saved agent had it. An option that is left out has its default."""
    options = json.loads(json.dumps(_options_of(agent)))
    differ = (
        x != manifest["options"].get(name, x)
        for name, x in options.items()
        if name not in ("seed", "device")
    )
    return any(differ) or not agent._arguments.items() <= manifest["arguments"].items()


def _require_schedules(options: dict[str, Any], path: Path) -> None:
    for place, value in flatten(options).items():
        if isinstance(value, AbsentSchedule):
            raise ValueError(
                f"{path} was trained with a schedule of your own, {value.name}, and a checkpoint holds no code. "
                f"Pass it again: rl.load(path, {place[0]}=...)."
            )


def _require_fit(agent: Agent, stored: Tensors, conventions: dict[str, Any], source: str) -> None:
    live = tensors_of(agent)
    for name in sorted(live.keys() | stored.keys()):
        here, there = (
            list(side[name].shape) if name in side else "absent" for side in (live, stored)
        )
        if here != there:
            raise ValueError(
                f"{source} does not fit this {type(agent).__name__}: {name} is {there} in the file and {here} in the "
                "agent. Build the agent with the networks and options that it was saved with."
            )
    for name, own in _conventions(agent).items():
        if None not in (own, saved := conventions.get(name)) and own != saved:
            raise ValueError(
                f"{source} was trained with {name}={saved}, but this agent has {own}. Its weights would mean "
                "something else. Build the agent as it was."
            )


def _attribute_changes(
    agent: Agent, manifest: Manifest, tensors: Tensors, path: Path
) -> list[Callable[[], Any]]:
    if manifest["version"] == 1:
        return [partial(migrations.restore_attributes_from_version_1, agent, tensors)]
    try:
        built_otherwise = _is_built_otherwise(agent, manifest)
        changes = decoder.decode(
            agent, _under("attributes/", tensors), keep_settings=built_otherwise
        )
        return (
            changes
            if built_otherwise
            else [*changes, partial(agent._arguments.update, manifest["arguments"])]
        )
    except decoder.Misfit as misfit:
        raise ValueError(
            f"{path} does not fit this {type(agent).__name__}: {misfit}. Define and build the agent as it was saved."
        ) from None
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"The attributes in {path} cannot be read ({error!r}). Use another copy."
        ) from None


def _replay_changes(agent: Agent, tensors: Tensors) -> list[Callable[[], Any]]:
    changes: list[Callable[[], Any]] = []
    for name, store in attributes.replays(agent).items():
        if state := _under(f"replay/{name}/", tensors):
            restored = copy.copy(store)
            restored.restore(state)
            changes.append(partial(vars(store).update, vars(restored)))
    return changes


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
