"""Runs in a chapter's kernel: notes how each agent is built, and at the end saves and loads one of every class."""

import tempfile
import warnings
from pathlib import Path

import torch

import rlbook as rl
from rlbook.training.digests import digests
from rlbook.trees import flatten, tree_map

built = {}


def note_agents():
    def new(kind, *arguments, **keywords):
        agent = object.__new__(kind)
        if arguments or keywords:  # a copy is made without any
            built.setdefault(kind, []).append((agent, arguments, keywords))
        return agent

    rl.Agent.__new__ = staticmethod(new)


def behaviour(agent):
    agent.spaces.observation.seed(0)
    obs = tree_map(lambda *x: torch.stack(list(map(torch.as_tensor, x))), agent.spaces.observation.sample())
    with agent.frozen(0), torch.no_grad():
        return [torch.as_tensor(x).tolist() for x in flatten(agent.act(obs, None, explore=False)[0]).values()]


def reload_all(namespace):
    """The names of the chapter's agent classes that were never built, alone or as a base."""
    defined = [x for x in namespace.values() if isinstance(x, type) and issubclass(x, rl.Agent)]
    own = [kind for kind in defined if kind.__module__ == "__main__"]
    for kind in own:  # one that only a stored study runs is built as its base was
        if not any(issubclass(x, kind) for x in built) and kind.__base__ in built:
            _, (env, *arguments), keywords = built[kind.__base__][0]
            agent = kind(env, *arguments, **keywords)
            rl.train(agent, env, agent.warmup_left() + 100, progress=False)
    built_so_far = dict(built)
    for kind, instances in built_so_far.items():
        if kind.__module__ != "__main__":
            continue
        agent, arguments, keywords = max(instances, key=lambda x: vars(x[0]).get("steps", -1))
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="error"):
            rl.save(agent, Path(folder) / "agent", replay=True)
            loaded = rl.load(Path(folder) / "agent", into=kind(*arguments, **keywords))
        here, there = (digests({"agent": x})["agent"] for x in (agent, loaded))
        assert here == there and " " not in here, f"{kind.__name__} has lost some of its state"
        if kind.act is not rl.Agent.act:
            assert behaviour(agent) == behaviour(loaded), f"{kind.__name__} acts differently"
    return sorted({kind.__name__ for kind in own if not any(issubclass(x, kind) for x in built_so_far)})
