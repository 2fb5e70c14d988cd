"""Text for a terminal: how a command is quoted, and which characters can be printed."""

import io
import os
import re
import shlex
import sys

WINDOWS = os.name == "nt"

# Control codes other than tab and newline, and the surrogates that stand for undecodable bytes.
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def command(*words: object) -> str:
    """A command line to paste into this system's shell: a POSIX one, or cmd or PowerShell.

    No quoting suits both of Windows' shells for a word that holds `$`, a backtick, a double quote
    or `%NAME%`.
    """
    texts = [str(word) for word in words]
    if not WINDOWS:
        return shlex.join(texts)
    line = " ".join(_quote_for_windows(text) for text in texts)
    if line.startswith('"'):
        # PowerShell takes a quoted program for a string unless & precedes it, which cmd refuses.
        return f"cmd /c call {line}"
    return line


def _quote_for_windows(word: str) -> str:
    if re.fullmatch(r"[\w\\/.:=+-]+", word):
        return word
    # Backslashes before a quote, the closing one included, would escape it unless they are doubled.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'


def tolerant_output() -> None:
    """From now on, print an escape for a character that the output's encoding lacks.

    On Windows, output that is redirected to a file lacks most.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def printable(text: str) -> str:
    """The text with ? for each code that a terminal would obey. A file's name may hold those."""
    return UNPRINTABLE.sub("?", text)


def counted(count: int, noun: str) -> str:
    """As in "1 student" and "2 students"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
