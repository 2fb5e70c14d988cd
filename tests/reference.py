"""The docs that are written from the code: the reference, the parts, and the tables in docs/agents.md."""

import dataclasses
import inspect
import math
import re
import textwrap

import surface
from surface import docstring, is_code, members, parameters, source_of, source_of_class

import rlbook as rl

DOCS = surface.ROOT / "docs"

ESSENTIALS = {
    "Train and use an agent": "make train evaluate play save load export History",
    "The agents": "PPO SAC DQN TD3 A2C TRPO REINFORCE DDPG DiscreteSAC QRDQN ACER IQL MPC BC RandomAgent",
    "Write an agent": "Agent Batch OnPolicyAgent OffPolicyAgent QLearningAgent Options hook",
    "Learn from demonstrations": "demonstrate fit",
    "Experiment and debug": "study run check_env probe diagnose",
    "Work through a chapter": "check hint borrow recall",
}
LEADING = [f"rl.{name}" for names in ESSENTIALS.values() for name in names.split()]

REFERENCE = """# Reference

The names that most programs need, after `import rlbook as rl`. [Parts](parts.md) has the rest: equations, networks,
replays, plots, tasks and commands. What stands on either page keeps working in later releases, or the changelog gives
the upgrade step. Any other name may change. A subclass lists only what it adds, and [Agents](agents.md#options)
explains the options. `python tests/surface.py` writes both pages from the code.
"""
PARTS = """# Parts

What agents and chapters are built from, by module. The [reference](reference.md) has the names to start with.
"""


def stub(head, words, doc, indent=""):
    line = head if words is None else f"{head}({', '.join(words)})"
    unbroken = line.replace(" ", "\0").replace(",\0", ", ")  # so that a line breaks only between parameters
    lines = textwrap.wrap(unbroken, 100, subsequent_indent=" " * 8, break_on_hyphens=False)
    if doc:
        lines.append(textwrap.indent(f'"""{doc}\n"""' if "\n" in doc else f'"""{doc}"""', "    "))
    return textwrap.indent("\n".join(lines).replace("\0", " "), indent)


def inherited_doc(source, name):
    """A member's own docstring, or the nearest base class's. A distribution's methods are those of the protocol."""
    bases = [source, *source.mro()]
    if source.module.name == "distributions":
        bases.append(source_of("rl.distributions.Distribution"))
    return next(filter(None, (docstring(base[name]) for base in bases if name in base.members)), "")


def class_stub(name, kind):
    source = source_of(name)
    base = next((x for x in kind.__mro__[1:] if x in surface.names().values()), None)
    inherited = members(source_of_class(base)) if base else {}
    lines = [f"# A subclass of {base.__name__}"] if base else []
    lines.append(stub(f"class {source.name}", parameters(kind), docstring(source)))
    for field, x in source.members.items():
        if x.is_attribute and x.docstring and field[0] != "_" and "property" not in x.labels:
            lines.append(stub(field, None, docstring(x), "    "))
    for member, x in members(source).items():
        if member not in inherited or (x.docstring and x is not inherited[member]):
            head = f"def {member}" if x.is_function else f"{member}  # a property"
            words = parameters(getattr(kind, member)) if x.is_function else None
            lines.append(stub(head, words, inherited_doc(source, member), "    "))
    return "\n".join(lines)


def entry(name, value):
    short = name.rsplit(".")[-1]
    if inspect.isclass(value):
        text = class_stub(name, value)
    elif is_code(value):
        text = stub(f"def {short}", parameters(value), docstring(source_of(name)))
    else:
        text = stub(short, None, docstring(source_of(name)))
    return f"### {name}\n\n```python\n{text}\n```\n"


def link(heading, text=None):
    return f"[{text or heading}](#{heading.replace('.', '').lower()})"


def reference():
    public = surface.names()
    page = [REFERENCE, "| To | Use |\n|---|---|"]
    for purpose, names in ESSENTIALS.items():
        page.append(f"| {purpose} | {', '.join(link(f'rl.{x}', f'`{x}`') for x in names.split())} |")
    page.append("")
    for purpose, names in ESSENTIALS.items():
        page += [f"## {purpose}\n", *(entry(f"rl.{x}", public[f"rl.{x}"]) for x in names.split())]
    return "\n".join(page)


def parts():
    public = surface.names()
    shown = {public[name]: name for name in LEADING}
    page = [PARTS, " · ".join(map(link, [*surface.modules(), "Tasks", "Commands"])) + "\n"]
    for place, module in surface.modules().items():
        page += [f"## {place}\n", inspect.getdoc(module).replace("*", r"\*") + "\n"]
        own = {name: x for name, x in public.items() if name.rpartition(".")[0] == place and name not in LEADING}
        again = [name for name, x in own.items() if is_code(x) and x in shown]
        if again:
            page.append(f"It also has {', '.join(f'`{shown[own[name]]}`' for name in again)}.\n")
        page += [entry(name, x) for name, x in own.items() if name not in again]
        shown = {x: name for name, x in own.items() if is_code(x)} | shown

    page += ["## Tasks\n", "Give an id to `rl.make`, with any of its keywords.\n"]
    for name, kind in surface.tasks().items():
        text = stub(kind.__name__, parameters(kind.__init__), inspect.cleandoc(kind.__doc__))
        page.append(f"### {name}\n\n```python\n{text}\n```\n")
    page += ["## Commands\n", "`rlbook --version` prints the version.\n"]
    for name, parser in surface.commands().items():
        page.append(f"### {name}\n\n{command_table(parser)}\n")
    return "\n".join(page)


def command_table(parser):
    rows = []
    for x in surface.arguments(parser):
        value = [] if x.nargs == 0 else [x.metavar or x.dest.upper()]
        notes = [x.help, "required" if x.required and x.option_strings else None]
        rows.append([f"`{' '.join([*x.option_strings, *value])}`", "; ".join(filter(None, notes))])
    return table(["Argument", "Meaning"], rows) if rows else "It takes no arguments."


def table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def meaning(kind, option):
    """The docstring at an option's field."""
    return " ".join(inherited_doc(source_of_class(kind.options_type), option).split())


def default_text(value):
    if isinstance(value, rl.schedules.Linear):
        return f"{value.start:g} to {value.end:g} over {value.steps:,} steps"
    if isinstance(value, float):
        return "∞" if value == math.inf else f"{value:g}"
    if type(value) is int:
        return f"{value:,}"
    return f'`"{value}"`' if isinstance(value, str) else str(value)


def option_table(names):
    """A row for each option, and a column of defaults for each agent. One that has two meanings has two rows."""
    rows = {}
    for column, name in enumerate(names):
        kind = getattr(rl, name)
        usual = kind.options_type()
        for option, default in usual.settings().items():
            if option not in ("seed", "device"):
                label = f"`{option}`" + (r" \*" if option in usual.schedulable() else "")
                defaults = rows.setdefault(label, {}).setdefault(meaning(kind, option), [""] * len(names))
                defaults[column] = default_text(default)
    body = [[label, *defaults, text] for label, meanings in rows.items() for text, defaults in meanings.items()]
    return table(["Option", *names, "Meaning"], body)


def hook_table():
    rows = {}
    for name, kind in rl.agents.AGENTS.items():
        for option in dataclasses.fields(kind.options_type):
            if "hook" in option.metadata:
                default = option.default
                arguments = ", ".join(inspect.signature(default).parameters)
                place = f"{default.__module__.replace('rlbook', 'rl')}.{default.__name__}"
                row = f"`{option.name}({arguments})`", meaning(kind, option.name), f"`{place}`"
                rows.setdefault(row, []).append(name)
    body = [[call, ", ".join(agents), text, default] for (call, text, default), agents in rows.items()]
    return table(["Hook", "Agents", "It gives", "Default"], body)


def with_tables(page):
    """Each table under a comment such as `<!-- options of PPO SAC -->` or `<!-- hooks -->`, written anew."""

    def anew(found):
        what = found[1].split()
        return f"<!-- {found[1]} -->\n\n{hook_table() if what == ['hooks'] else option_table(what[2:])}\n"

    return re.sub(r"<!-- (hooks|options of [\w ]+) -->\n\n(?:\|.*\n)*", anew, page)


def pages():
    agents = DOCS / "agents.md"
    return {
        DOCS / "reference.md": reference(),
        DOCS / "parts.md": parts(),
        agents: with_tables(agents.read_text("utf-8")),
    }
