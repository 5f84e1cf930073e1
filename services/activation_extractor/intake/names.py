"""How users spell splits and classes."""

import os
import re
import unicodedata
from collections import defaultdict

from mcbm.errors import InputError
from mcbm.services.activation_extractor.intake.records import Entry
from mcbm.splits import SPLITS, Split

_SPLIT = re.compile(
    r"(?P<prefix>.+[_ -])??(?:(?P<train>train(?:ing)?)|(?P<validation>val|valid|validate|validation|dev)"
    r"|(?P<test>test(?:ing)?))(?:[_ -]?(?:set|data|dataset|images|split))?"
)


def split_named(name: str, *, prefixed: bool = False) -> Split | None:
    """The split that a name such as `Train`, `valid` or `test_set` means; with `prefixed`, also `birds_train`."""
    match = _SPLIT.fullmatch(name.strip().lower())
    if match is None or (match["prefix"] and not prefixed):
        return None
    return next(split for split in SPLITS if match[split])


def printable(name: str) -> str:
    """A file name that can be written out even if its bytes are not UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def class_name(label: str) -> str:
    """One spelling for a name whose accents or spaces are stored in different ways that look alike."""
    return unicodedata.normalize("NFC", label.strip().replace("\N{NO-BREAK SPACE}", " "))


def settle_classes(entries: list[Entry]) -> list[str]:
    """Give every entry its class's name, and return the names in ImageFolder's order."""
    # ImageFolder sorts the training folders as they are spelt on disk, and a head's outputs follow that order.
    trained = sorted({entry.label for entry in entries if entry.split == "train"})
    classes = list(dict.fromkeys(map(class_name, trained)))
    spellings = defaultdict(list)
    for name in classes:
        spellings[_folded(name)].append(name)
    if clash := next((names for names in spellings.values() if len(names) > 1), None):
        raise InputError(
            f"The classes {clash[0]!r} and {clash[1]!r} differ only in letter case or spacing. "
            "Spell them alike if they are one class, or further apart if they are two."
        )
    for entry in entries:
        name = class_name(entry.label)
        entry.label = spellings.get(_folded(name), [name])[0]
    return classes


def _folded(name: str) -> str:
    # In a set of handwritten letters, `a` and `A` are different classes.
    return name if len(name) == 1 else " ".join(name.casefold().split())
