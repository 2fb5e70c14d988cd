"""The public surface, read from the code. Run this file after adding to it:

    python tests/surface.py

That rewrites the snapshot tests/compat/surface.json, and what tests/reference.py makes of the docs. It refuses a change
that would break a program, unless you pass --break. Then give the upgrade step in CHANGELOG.md.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import sys
from functools import cache
from pathlib import Path

import griffe
import gymnasium as gym
from griffe import ParameterKind
from gymnasium.envs.registration import load_env_creator

import rlbook as rl
from rlbook_tools.cli import make_parser

ROOT = Path(__file__).resolve().parents[1]
SNAPSHOT = ROOT / "tests" / "compat" / "surface.json"

# Members that other parts of the package call, so that they have no underscore, but that users are not offered.
INTERNAL = {
    "Agent": {"cpu", "cuda", "to", "train"},
    "Options": {"parse", "replaced", "replaced_hooks", "require_hooks", "schedulable", "settings"},
    "Runner": {"play"},
    "Spaces": {"legal", "plain_features", "require", "suits", "units"},
    "Episodes": {"require", "to_json"},
    "Adam": {"move_to", "tensors"},
    "Target": {"is_stale", "train"},
    "RunningMoments": {"assign", "including", "present"},
    "RewardScaler": {"assign", "including", "scale_for"},
    "Store": {"draw", "filled", "restore", "state"},
    "Stream": {"settings", "to_json"},
    "Streams": {"adopt_pending_scales", "drop_pending_scales", "heads", "signals", "unscaled"},
    "Config": {"agent_class", "seeded", "toml"},
    "Checkpoints": {"newest"},
    "Log": {"flush", "open", "write"},
}


@cache
def package():
    return griffe.load("rlbook", search_paths=[ROOT])


def source_of(name):
    """What griffe read of "rl.nets.MLP"."""
    found = package() if name == "rl" else package()[name.removeprefix("rl.")]
    return found.final_target if found.is_alias else found


def source_of_class(kind):
    return package()[f"{kind.__module__}.{kind.__name__}".removeprefix("rlbook.")]


def docstring(source):
    return source.docstring.value if source.docstring else ""


def modules():
    """The public modules by name. Of the tasks' modules, those are public that have an `__all__`."""
    found = {"rl": rl} | {f"rl.{name}": x for name in rl.__all__ if inspect.ismodule(x := getattr(rl, name))}
    for name in sorted(x.name for x in pkgutil.iter_modules(rl.envs.tasks.__path__)):
        module = importlib.import_module(f"rlbook.envs.tasks.{name}")
        if hasattr(module, "__all__"):
            found[f"rl.envs.tasks.{name}"] = module
    return found


def names():
    """Each public object by its dotted name."""
    found = {f"{place}.{name}": getattr(x, name) for place, x in modules().items() for name in x.__all__}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def is_code(value):
    return inspect.isclass(value) or inspect.isfunction(value)


def members(source):
    """A class's public methods and properties as griffe read them, with those of our own base classes."""
    hidden = set().union(*(INTERNAL.get(base.name, ()) for base in [source, *source.mro()]))
    found = {name: x.final_target if x.is_alias else x for name, x in source.all_members.items()}
    public = {name: x for name, x in found.items() if name[0] != "_" and name not in hidden}
    return {name: x for name, x in public.items() if x.is_function or "property" in x.labels}


def parameters(value):
    """A signature as it is called: "x", "x=1", "*args", "**options", and a lone "*" before keyword-only ones.

    It comes from the running code, which knows an agent's options and the values of named defaults.
    """
    if getattr(value, "_is_protocol", False) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    # Stream's __new__ takes anything, and hides the fields.
    signature = inspect.signature(value.__init__ if dataclasses.is_dataclass(value) else value)
    words = []
    for x in signature.parameters.values():
        if x.kind == x.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {x.VAR_POSITIONAL: "*", x.VAR_KEYWORD: "**"}.get(x.kind, "")
        words.append(stars + x.name + ("" if x.default is x.empty else f"={spelled(x.default)}"))
    return words[1:] if words[:1] in (["self"], ["cls"]) else words


def spelled(value):
    return value.__name__ if is_code(value) else repr(value)


def commands():
    (group,) = (x for x in make_parser()._actions if isinstance(x, argparse._SubParsersAction))
    return {f"rlbook {name}": parser for name, parser in group.choices.items()}


def arguments(parser):
    return [x for x in parser._actions if not isinstance(x, argparse._HelpAction | argparse._SubParsersAction)]


def tasks():
    specs = {name: x for name, x in sorted(gym.registry.items()) if x.namespace == "rlbook"}
    return {name: load_env_creator(spec.entry_point) for name, spec in specs.items()}


def surface():
    """Each name's parameters. A constant or a property has None. A command's flags count as keyword-only."""
    found = {}
    for name, value in names().items():
        found[name] = parameters(value) if is_code(value) else None
        if inspect.isclass(value):
            for member, source in members(source_of(name)).items():
                found[f"{name}.{member}"] = parameters(getattr(value, member)) if source.is_function else None
    found |= {name: parameters(kind.__init__) for name, kind in tasks().items()}
    found["config file"] = ["*", *(f"{key}={default!r}" for key, (_, default) in rl.runs.config.KEYS.items())]

    sys.path.append(str(ROOT))
    programs = {"rlbook": make_parser(), "bootstrap.py": importlib.import_module("bootstrap").make_parser()}
    for name, parser in (programs | commands()).items():
        given = arguments(parser)
        placed = [x.dest + (f"={x.default}" if x.nargs in ("?", "*") else "") for x in given if not x.option_strings]
        flags = [flag + ("" if x.required else f"={x.default}") for x in given for flag in x.option_strings]
        found[name] = [*placed, "*", *flags]
    return found


def breaks(old, new):
    """What a program written for the surface `old` would trip over in `new`."""
    found = griffe.find_breaking_changes(as_module(old), as_module(new))
    return [f"{x.obj.name.replace('/', '.')}: {x.kind.value.lower()}" for x in found]


def as_module(surface):
    module = griffe.Module("surface", filepath=SNAPSHOT)
    for dotted, words in surface.items():
        name = dotted.replace(".", "/")  # one flat module
        module[name] = griffe.Attribute(name) if words is None else as_function(name, words)
    return module


def as_function(name, words):
    found, kind = griffe.Parameters(), ParameterKind.positional_or_keyword
    for word in words:
        parameter, _, default = word.partition("=")
        if word.startswith("**"):
            found.add(griffe.Parameter(word[2:], kind=ParameterKind.var_keyword, default="{}"))
        elif word.startswith("*"):
            kind = ParameterKind.keyword_only
            if word != "*":
                found.add(griffe.Parameter(word[1:], kind=ParameterKind.var_positional, default="()"))
        else:
            found.add(griffe.Parameter(parameter, kind=kind, default=default if "=" in word else None))
    return griffe.Function(name, parameters=found)


def used_in(source):
    """The names that a chapter takes from the package, in code or prose, each up to the first that is no module."""
    imported = re.findall(r"^from rlbook(\S*) import (.*)", source, re.M)
    written = [f"rl{module}.{name}" for module, listed in imported for name in listed.split(", ")]
    found = set()
    for dotted in [*written, *re.findall(r"\brl(?:\.\w+)+", source)]:
        name, value = "rl", rl
        for part in dotted.split(".")[1:]:
            if inspect.ismodule(value):
                name, value = f"{name}.{part}", getattr(value, part, None)
        found.add(name)
    return found


def main():
    import reference

    present = surface()
    broken = breaks(json.loads(SNAPSHOT.read_text("utf-8")), present)
    if broken and sys.argv[1:] != ["--break"]:
        advice = "If users gain by it, give the upgrade step in CHANGELOG.md, and pass --break."
        sys.exit("\n".join(["This may break programs that were written against a release:", *broken, advice]))
    lines = (f" {json.dumps(name)}: {json.dumps(x, ensure_ascii=False)}" for name, x in sorted(present.items()))
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    for path, text in reference.pages().items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
