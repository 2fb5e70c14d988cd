"""The public surface, read from the code. Run this file after adding to it:

    python tests/surface.py

That rewrites docs/reference.md and the snapshot tests/compat/surface.json. It refuses a change that would break a
program, unless you pass --break. Then give the upgrade step in CHANGELOG.md.
"""

import argparse
import ast
import dataclasses
import importlib
import inspect
import json
import re
import sys
import textwrap
from functools import cache
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

import rlbook as rl
from rlbook_tools.cli import make_parser

ROOT = Path(__file__).resolve().parents[1]
REFERENCE, SNAPSHOT = ROOT / "docs" / "reference.md", ROOT / "tests" / "compat" / "surface.json"

# Members that other parts of the package call, so that they have no underscore, but that users are not offered.
INTERNAL = {
    "Agent": {"adams", "conventions", "steady_layers", "take_in", "tensors", "train", "warmup_left"},
    "MPC": {"costs", "decode", "draw"},
    "Runner": {"play"},
    "Spaces": {"legal", "plain_features", "require", "suits", "units"},
    "Episodes": {"require", "to_json"},
    "Adam": {"tensors"},
    "Target": {"is_stale", "train"},
    "Store": {"draw", "filled", "restore", "state"},
    "Stream": {"settings", "to_json"},
    "Streams": {"heads", "signals", "unscaled"},
    "Config": {"agent_class", "seeded", "toml"},
    "Checkpoints": {"newest"},
    "Log": {"flush", "open", "write"},
}

INTRODUCTION = """# Reference

Everything that rlbook offers, after `import rlbook as rl`. What stands here keeps working in later releases, or the
changelog gives the upgrade step. Any other name may change. A subclass lists only what it adds.
[Agents](agents.md) explains the options and hooks. `python tests/surface.py` writes this page from the code.
"""


def modules():
    """The public modules by name. Of the tasks' modules, those are public that have an `__all__`."""
    found = {"rl": rl} | {f"rl.{name}": x for name in rl.__all__ if inspect.ismodule(x := getattr(rl, name))}
    tasks = {
        name: importlib.import_module(f"rlbook.envs.tasks.{name}") for name in sorted(rl.envs.tasks.TASKS.values())
    }
    return found | {f"rl.envs.tasks.{name}": x for name, x in tasks.items() if hasattr(x, "__all__")}


def names():
    """Each public object by its dotted name, with its module."""
    found = ((f"{place}.{name}", x, getattr(x, name)) for place, x in modules().items() for name in x.__all__)
    return {name: (module, value) for name, module, value in found if not inspect.ismodule(value)}


def is_code(value):
    return inspect.isclass(value) or inspect.isfunction(value)


def docstring(name, module, value):
    if not is_code(value):
        return constant_docs(module).get(name.rsplit(".")[-1], "")
    own = value.__doc__ or ""
    return "" if own.startswith(f"{value.__name__}(") else inspect.cleandoc(own)  # a dataclass makes one up


@cache
def constant_docs(module):
    """A constant's docstring is the string under its assignment, in the module or the package that offers it."""
    path, docs = Path(module.__file__), {}
    for file in sorted(path.parent.glob("*.py")) if path.stem == "__init__" else [path]:
        for node, below in pairwise(ast.parse(file.read_text("utf-8")).body):
            if isinstance(node, ast.Assign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant):
                docs |= {x.id: below.value.value for x in ast.walk(node.targets[0]) if isinstance(x, ast.Name)}
    return docs


def parameters(value):
    """A signature as it is called: "x", "x=1", "*args", "**options", and a lone "*" before keyword-only ones."""
    if getattr(value, "_is_protocol", False) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    # Stream's __new__ takes anything, and hides the fields.
    signature = inspect.signature(value.__init__ if dataclasses.is_dataclass(value) else value)
    shown = []
    for x in signature.parameters.values():
        if x.kind == x.KEYWORD_ONLY and not any(word.startswith("*") for word in shown):
            shown.append("*")
        stars = {x.VAR_POSITIONAL: "*", x.VAR_KEYWORD: "**"}.get(x.kind, "")
        shown.append(stars + x.name + ("" if x.default is x.empty else f"={spelled(x.default)}"))
    return shown[1:] if shown[:1] in (["self"], ["cls"]) else shown


def spelled(value):
    return value.__name__ if is_code(value) else repr(value)


def members(kind):
    """A class's methods and properties, with those from the package's own base classes, by name."""
    own = [base for base in reversed(kind.__mro__) if base.__module__.startswith("rlbook.")]
    hidden = set().union(*(INTERNAL.get(base.__name__, ()) for base in own))
    found = {name: getattr(x, "__func__", x) for base in own for name, x in vars(base).items() if name[0] != "_"}
    return {k: x for k, x in found.items() if k not in hidden and (isinstance(x, property) or inspect.isfunction(x))}


def member_doc(kind, name):
    """Its own docstring, or the nearest base class's of ours. A distribution's methods are those of the protocol."""
    bases = [*kind.__mro__, *[rl.distributions.Distribution] * (kind.__module__ == "rlbook.distributions")]
    docs = (getattr(x, name).__doc__ for x in bases if x.__module__.startswith("rlbook.") and name in vars(x))
    return inspect.cleandoc(next(filter(None, docs), ""))


def commands():
    (group,) = (x for x in make_parser()._actions if isinstance(x, argparse._SubParsersAction))
    return {f"rlbook {name}": parser for name, parser in group.choices.items()}


def arguments(parser):
    return [x for x in parser._actions if not isinstance(x, argparse._HelpAction | argparse._SubParsersAction)]


def tasks():
    return {
        name: load_env_creator(x.entry_point) for name, x in sorted(gym.registry.items()) if x.namespace == "rlbook"
    }


def bootstrap_parser():
    sys.path.append(str(ROOT))
    return importlib.import_module("bootstrap").make_parser()


def surface():
    """Each name's parameters. A constant or a property has None. A command's flags count as keyword-only."""
    found = {}
    for name, (_, value) in names().items():
        found[name] = parameters(value) if is_code(value) else None
        for member, x in members(value).items() if inspect.isclass(value) else ():
            found[f"{name}.{member}"] = None if isinstance(x, property) else parameters(x)
    found |= {name: parameters(kind.__init__) for name, kind in tasks().items()}
    found["config file"] = ["*", *(f"{key}={default!r}" for key, (_, default) in rl.runs.config.KEYS.items())]
    for name, parser in ({"rlbook": make_parser(), "bootstrap.py": bootstrap_parser()} | commands()).items():
        given = arguments(parser)
        placed = [x.dest + (f"={x.default}" if x.nargs in ("?", "*") else "") for x in given if not x.option_strings]
        flags = [flag + ("" if x.required else f"={x.default}") for x in given for flag in x.option_strings]
        found[name] = [*placed, "*", *flags]
    return found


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


def breaks(old, new):
    """What a program written for the surface `old` would trip over in `new`."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name in (name for name in old if name in new and old[name] != new[name]):
        if None in (old[name], new[name]) or not extends(old[name], new[name]):
            found.append(f"{name} took {old[name]}, and now takes {new[name]}")
    return found


def extends(old, new):
    """Positions, names and defaults stay, and whatever is new can be left out."""
    placed = next((index for index, word in enumerate(old) if word.startswith("*")), len(old))
    kept = all(any(word in (x, x.split("=")[0]) for x in new) for word in old if word != "*")
    in_place = [word.split("=")[0] for word in old[:placed]] == [word.split("=")[0] for word in new[:placed]]
    rest = next((word for word in old[placed : placed + 1] if word[1:2].isalpha()), None)  # *args
    optional = all("=" in word or word.startswith("*") for word in new if word not in old)
    return kept and in_place and optional and (rest is None or new[placed] == rest)


def stub(head, words, doc, indent=""):
    line = head if words is None else f"{head}({', '.join(words)})"
    lines = textwrap.wrap(
        line.replace(" ", "\0").replace(",\0", ", "), 110, subsequent_indent=" " * 8, break_on_hyphens=False
    )
    doc = f'"""{doc}{chr(10) * (chr(10) in doc)}"""' if doc else ""
    return textwrap.indent("\n".join(filter(None, [*lines, textwrap.indent(doc, "    ")])).replace("\0", " "), indent)


def entry(name, module, value):
    short, doc = name.rsplit(".")[-1], docstring(name, module, value)
    if not inspect.isclass(value):
        return stub(f"def {short}", parameters(value), doc) if is_code(value) else stub(short, None, doc)
    listed = [x for _, x in names().values() if inspect.isclass(x)]
    base = next((x for x in value.__mro__[1:] if x in listed), None)
    parts = [stub(f"class {short}", parameters(value), doc)]
    parts[:0] = [f"# A subclass of {base.__name__}"] if base else []
    for member, x in members(value).items():
        inherited = members(base).get(member) if base else None
        if inherited is None or (inspect.isfunction(x) and x.__doc__ and x is not inherited):
            text = member_doc(value, member)
            shown = (f"{member}  # a property", None) if isinstance(x, property) else (f"def {member}", parameters(x))
            parts.append(stub(*shown, text, "    "))
    return "\n".join(parts)


def reference():
    public, seen = names(), {}
    index = " · ".join(f"[{place}](#{place.replace('.', '')})" for place in modules())
    page = [INTRODUCTION, f"{index} · [Tasks](#tasks) · [Commands](#commands)\n"]
    for place, module in modules().items():
        page += [f"## {place}\n", inspect.getdoc(module).replace("*", r"\*") + "\n"]
        own = [name for name in public if name.rpartition(".")[0] == place]
        again = [name for name in own if is_code(public[name][1]) and public[name][1] in seen]
        if again:
            page.append(f"It also has {', '.join(f'`{seen[public[name][1]]}`' for name in again)}.\n")
        for name in (name for name in own if name not in again):
            seen |= {public[name][1]: name} if is_code(public[name][1]) else {}
            page += [f"### {name}\n", f"```python\n{entry(name, *public[name])}\n```\n"]
    page += ["## Tasks\n", "Give an id to `rl.make`, with any of its keywords.\n"]
    for name, kind in tasks().items():
        shown = stub(kind.__name__, parameters(kind.__init__), inspect.cleandoc(kind.__doc__))
        page += [f"### {name}\n", f"```python\n{shown}\n```\n"]
    page += ["## Commands\n", "`rlbook --version` prints the version.\n"]
    for name, parser in commands().items():
        page += [
            f"### {name}\n",
            "| Argument | Meaning |\n|---|---|" if arguments(parser) else "It takes no arguments.",
        ]
        for x in arguments(parser):
            word = " ".join([*x.option_strings, *[x.metavar or x.dest.upper()] * (x.nargs != 0)])
            notes = [x.help, "required" if x.required and x.option_strings else None]
            page.append(f"| `{word}` | {'; '.join(filter(None, notes))} |")
        page.append("")
    return "\n".join(page)


def snapshot(found):
    lines = (f" {json.dumps(name)}: {json.dumps(words, ensure_ascii=False)}" for name, words in sorted(found.items()))
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    broken = breaks(json.loads(SNAPSHOT.read_text("utf-8")) if SNAPSHOT.exists() else {}, surface())
    if broken and sys.argv[1:] != ["--break"]:
        advice = "If users gain by it, give the upgrade step in CHANGELOG.md, and pass --break."
        sys.exit("\n".join(["This may break programs that were written against a release:", *broken, advice]))
    SNAPSHOT.write_text(snapshot(surface()), "utf-8")
    REFERENCE.write_text(reference(), "utf-8")
