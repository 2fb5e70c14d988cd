"""People's names, as they survive in the names of files."""

import re
import unicodedata

from rlbook_tools.grader.submissions import stems

# Letters that are no plain letter with an accent, and then the other way in which some are commonly typed.
PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "ı": "i", "ħ": "h"}
)
SPELLED = str.maketrans({"ø": "oe", "ö": "oe", "ä": "ae", "ü": "ue", "å": "aa", "đ": "dj"})
# Words that say which work or which copy a file is, and not whose.
FILLER = r"final|draft|copy|of|old|new|late|backup|fixed|untitled|update|v|version|mine|my|work|solutions?|answers?"
FILLER += r"|hw|homework|week|lab|assignment|submission|chapter|ch|part|ex|exercises?|notebook|workbook|task|rlbook"
FILLER += r"|submissions|resubmissions?|downloads?|students|class|section|marks"


def plain(text: str) -> str:
    """Letters and digits alone, with no case or accents. The marks of other scripts are letters, and stay."""
    return "".join(words(text))


def words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKD", text.casefold()).translate(PLAIN)
    text = re.sub("[\u0300-\u036f'’]", "", text)
    return "".join(x if unicodedata.category(x)[0] in "LMN" else " " for x in text).split()


def spellings(name: str) -> frozenset[str]:
    """With each of its words first in turn, which covers both "Given Family" and "Family, Given"."""
    found = set()
    for parts in (
        words(name),
        words(unicodedata.normalize("NFC", name).casefold().translate(SPELLED)),
    ):
        found |= {"".join(parts[start:] + parts[:start]) for start in range(len(parts))}
    return frozenset(found)


def without_chapter(text: str) -> str:
    """Also without the number that a browser gives to a second copy."""
    return re.sub("|".join([*stems(), r"\(\d{1,2}\)"]), "/", text, flags=re.I)


def is_filler(word: str) -> bool:
    return bool(re.fullmatch(rf"({FILLER})?\d{{0,2}}", word)) or any(
        word == x[3:].lower() for x in stems()
    )


def is_anonymous(name: str) -> bool:
    """Whether it is a name such as "late" or "week 2", which is nobody's."""
    return not name.isdigit() and all(map(is_filler, words(without_chapter(name))))


def owner(text: str) -> tuple[str, ...]:
    """The words of a file's name that could say whose it is."""
    return tuple(
        word for word in words(without_chapter(text)) if not is_filler(word) or word.isdigit()
    )
