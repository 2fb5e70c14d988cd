"""People's names, as they survive in the names of files."""

import re
import unicodedata

from rlbook_tools.grader.submissions import stems

# Letters that Unicode does not take apart into a plain letter and an accent.
PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "ı": "i", "ħ": "h"}
)
# The other way in which some letters are commonly typed.
SPELLED_OUT = str.maketrans({"ø": "oe", "ö": "oe", "ä": "ae", "ü": "ue", "å": "aa", "đ": "dj"})
ACCENT_OR_APOSTROPHE = re.compile("[\u0300-\u036f'’]")

# A word that says which work or which copy a file is, and not whose. A short number may follow.
FILLER = re.compile(
    r"(final|draft|copy|of|old|new|late|backup|fixed|untitled|update|v|version"
    r"|mine|my|work|solutions?|answers?"
    r"|hw|homework|week|lab|assignment|chapter|ch|part|ex|exercises?|notebook|workbook|task|rlbook"
    r"|submissions?|resubmissions?|downloads?|students|class|section|marks)?"
    r"\d{0,2}"
)
COPY_NUMBER = r"\(\d{1,2}\)"  # what a browser adds to a second download


def words(text: str) -> list[str]:
    """The words of a text, with no letter case or accents."""
    text = unicodedata.normalize("NFKD", text.casefold()).translate(PLAIN)
    text = ACCENT_OR_APOSTROPHE.sub("", text)
    return "".join(char if _is_in_word(char) else " " for char in text).split()


def _is_in_word(char: str) -> bool:
    """Letters, numbers and marks. In scripts such as Devanagari, the marks are vowels."""
    return unicodedata.category(char)[0] in "LMN"


def plain(text: str) -> str:
    """Its `words`, run together."""
    return "".join(words(text))


def spellings(name: str) -> frozenset[str]:
    """The `plain` forms of a name.

    Each word comes first in turn, which covers both "Given Family" and "Family, Given".
    """
    spelled_out = unicodedata.normalize("NFC", name).casefold().translate(SPELLED_OUT)
    found = set()
    for parts in (words(name), words(spelled_out)):
        for start in range(len(parts)):
            found.add("".join(parts[start:] + parts[:start]))
    return frozenset(found)


def without_chapter(text: str) -> str:
    """The text with a slash in place of any chapter's name, and of a copy's number."""
    return re.sub("|".join([*stems(), COPY_NUMBER]), "/", text, flags=re.IGNORECASE)


def is_filler(word: str) -> bool:
    """Whether a word says nothing of whose a file is, as "final", "hw4" or "advantages"."""
    if FILLER.fullmatch(word):
        return True
    return any(word == stem.partition("_")[2].lower() for stem in stems())


def is_anonymous(name: str) -> bool:
    """Whether it is a name such as "late" or "week 2", which is nobody's. A number may be an id."""
    return not name.isdigit() and all(map(is_filler, words(without_chapter(name))))


def owner(text: str) -> tuple[str, ...]:
    """The words of a file's name that could say whose it is."""
    candidates = words(without_chapter(text))
    return tuple(word for word in candidates if word.isdigit() or not is_filler(word))
