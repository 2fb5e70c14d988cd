"""What differs between terminals: how a command is quoted, and which characters can be printed."""

import io
import os
import re
import shlex
import sys

WINDOWS = os.name == "nt"


def command(*words: object) -> str:
    """A command line to paste into this system's shell: a POSIX one, or on Windows either cmd or PowerShell.

    On Windows no quoting suits both shells for a word that holds `$`, a backtick, a double quote or `%NAME%`.
    """
    texts = [str(word) for word in words]
    if not WINDOWS:
        return shlex.join(texts)
    line = " ".join(_quote_for_windows(text) for text in texts)
    if line.startswith('"'):
        # PowerShell takes a quoted program for a string unless & precedes it, and cmd refuses that &.
        return f"cmd /c call {line}"
    return line


def _quote_for_windows(word: str) -> str:
    if re.fullmatch(r"[\w\\/.:=+-]+", word):
        return word
    # Backslashes before a quote would escape it, the closing one included, unless they are doubled.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'


def tolerant_output() -> None:
    """Print an escape for a character that the output's encoding lacks, as when Windows redirects it to a file."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
