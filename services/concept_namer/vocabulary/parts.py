"""The parts that a vocabulary speaks of, and the place that each phrase is about.

A part is written with its other names after it: "crown/cap".
"""

import re
from collections import Counter
from collections.abc import Sequence

from mcbm.models.backbone.locator import FIRST_PART, OBJECT, SURROUNDINGS
from mcbm.services.concept_namer.vocabulary.builtin import word_lists
from mcbm.services.concept_namer.vocabulary.phrases import Phrase

MAX_PARTS = 30


def own_parts(phrases: Sequence[Phrase], known: Sequence[str]) -> list[str]:
    """What a user's families of phrases vary: "wing" for "red wing" and "striped wing pattern", then the `known` parts.

    The known ones keep a part from claiming all of the object where the user's phrases speak of few.
    """
    no_part = {word for word in word_lists("common")["no_part"] for word in _words(word)}
    counts = Counter[str]()
    for phrase in phrases:
        if phrase.family.startswith("custom/{} "):
            words = [word for word in phrase.family.split()[1:] if no_part.isdisjoint(_words(word))]
            counts[" ".join(words)] += bool(words)
    found = {_words(part): part for part, count in reversed(counts.most_common(MAX_PARTS)) if count}
    others = [part for part in known if not any(_words(name) in found for name in part.split("/"))]
    return [*sorted(found.values()), *others][:MAX_PARTS]


def places_of(phrases: Sequence[Phrase], parts: Sequence[str]) -> list[int]:
    """A setting is of the surroundings. Any other phrase is of the longest part that it names, or the object."""
    names: dict[tuple[str, ...], int] = {("background",): SURROUNDINGS}
    for index, part in enumerate(parts):
        for name in part.split("/"):
            names.setdefault(_words(name), FIRST_PART + index)
    longest = max(map(len, names))

    def place(phrase: Phrase) -> int:
        if phrase.kind == "setting":
            return SURROUNDINGS
        words = _words(phrase.part or phrase.text)
        runs = (words[start : start + size] for size in range(longest, 0, -1) for start in range(len(words) - size + 1))
        return next((names[run] for run in runs if run in names), OBJECT)

    return list(map(place, phrases))


def title(part: str) -> str:
    return part.partition("/")[0]


def is_small(part: str) -> bool:
    """Whether it is thinner than a patch in most photos, wherever its map may spread."""
    return _words(title(part))[-1:] in {_words(word) for word in word_lists("common")["small_parts"]}


def _words(text: str) -> tuple[str, ...]:
    """Without plural endings."""
    return tuple(word.removesuffix("s") for word in re.findall(r"[^\W_]+(?:-[^\W_]+)*", text.casefold()))
