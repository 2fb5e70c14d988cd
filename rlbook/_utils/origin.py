"""Where rlbook's files are, and whether a piece of code is rlbook's or the user's."""

import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

# A wheel carries the book inside the package. In a checkout it lies beside it.
IS_CHECKOUT = not (PACKAGE / "_book").is_dir()
BOOK = PACKAGE.parent if IS_CHECKOUT else PACKAGE / "_book"
CHECKS = BOOK / "notebooks" / "checks"

OUR_FOLDERS = (PACKAGE, PACKAGE.with_name("rlbook_tools"), CHECKS)
OUR_PACKAGES = ("rlbook", "rlbook_tools")
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


@cache
def is_our_file(filename: str) -> bool:
    """Whether a file belongs to the library, its tools or the exercises' checks."""
    return any(Path(filename).is_relative_to(folder) for folder in OUR_FOLDERS)


def is_users(code: object) -> bool:
    """Whether a function or class is the user's own: not rlbook's, Python's or a package's."""
    return is_users_module(getattr(code, "__module__", None) or "builtins")


def is_users_module(name: str) -> bool:
    """As `is_users`, for the name of a module."""
    package = name.split(".")[0]
    if package == "__main__":
        return True
    if package in OUR_PACKAGES or package in sys.stdlib_module_names:
        return False
    filename = getattr(sys.modules.get(package), "__file__", None) or ""
    return not is_installed(filename)


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The part of an error's traceback that is not in rlbook, Python or an installed package."""
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if _is_users_file(frame.filename)]


def _is_users_file(filename: str) -> bool:
    is_pythons = Path(filename).is_relative_to(STANDARD_LIBRARY)
    return not (is_our_file(filename) or is_installed(filename) or is_pythons)


def is_installed(filename: str) -> bool:
    """Whether a file belongs to an installed package."""
    return "-packages" in filename  # site-packages, or Debian's dist-packages
