"""What a function of the user's own reads from outside itself, as its bytecode shows."""

import importlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType

from rlbook._utils import sources
from rlbook._utils.origin import is_users_module


class References:
    """The variables, the modules and the texts that one function uses."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self._variables = _globals_of(function) | _closure_of(function) | _imports_of(function)
        self._attributes = sources.operands(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        self._used_whole = sources.used_whole(code)

        self.texts: list[str] = []
        for piece in sources.nested(code):
            self.texts += [constant for constant in piece.co_consts if isinstance(constant, str)]

    def values(self) -> Iterator[tuple[str, object]]:
        """Each value that it reads, with its name. A user's module gives way to what is in it."""
        for name, value in self._variables.items():
            yield from self._opened(name, value, enclosing=())

    def environment(self) -> list[tuple[str, str]]:
        """The name and value of each environment variable that it may read."""
        if {"environ", "getenv"}.isdisjoint([*self._attributes, *self._variables]):
            return []
        names = [text for text in self.texts if text.isidentifier()]
        return [(name, os.environ[name]) for name in names if name in os.environ]

    def _opened(
        self, name: str, value: object, enclosing: tuple[ModuleType, ...]
    ) -> Iterator[tuple[str, object]]:
        is_enclosing = any(value is module for module in enclosing)  # in a circle of imports
        if not isinstance(value, ModuleType) or not is_users_module(value.__name__) or is_enclosing:
            yield name, value
        else:
            for attribute, member in self._used_members(name, value).items():
                yield from self._opened(f"{name}.{attribute}", member, (*enclosing, value))

    def _used_members(self, name: str, module: ModuleType) -> dict[str, object]:
        """Those that the function names, or all of them if it hands the module on as it is."""
        members = vars(module)
        if name.rpartition(".")[2] in self._used_whole:
            return {key: members[key] for key in sorted(members) if not key.startswith("__")}
        return {key: members[key] for key in self._attributes if key in members}


def _globals_of(function: FunctionType) -> dict[str, object]:
    names = sources.operands(function.__code__, "LOAD_GLOBAL", "LOAD_NAME")
    return {
        name: function.__globals__[name]
        for name in names
        # pytest puts names that start with "@" into a function with an `assert`.
        if name in function.__globals__ and not name.startswith(("__", "@"))
    }


def _closure_of(function: FunctionType) -> dict[str, object]:
    variables = {}
    cells = function.__closure__ or ()
    for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
        with suppress(ValueError):  # a variable that is not yet set
            variables[name] = cell.cell_contents
    return variables


def _imports_of(function: FunctionType) -> dict[str, object]:
    """The user's own modules that it imports in its body. They are imported here and now."""
    modules: dict[str, object] = {}
    for written, names in sources.imports(function.__code__):
        name = importlib.util.resolve_name(written, function.__globals__.get("__package__"))
        if _is_users_file(name):
            importlib.__import__(name, fromlist=names)  # the names may be submodules
            modules[name] = importlib.import_module(name)
    return modules


def _is_users_file(name: str) -> bool:
    """Whether a module is the user's own. This imports nothing."""
    package = name.partition(".")[0]
    if not package:
        return False
    spec = importlib.util.find_spec(package)
    if spec is None:
        return False
    is_installed = "-packages" in (spec.origin or "")  # site-packages, or Debian's dist-packages
    return not is_installed and is_users_module(package)
