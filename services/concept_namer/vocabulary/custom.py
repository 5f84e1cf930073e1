"""A user's own phrases, grouped into families by their wording."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from mcbm.errors import InputError, TooLargeError
from mcbm.services.concept_namer.vocabulary.builtin import word_lists
from mcbm.services.concept_namer.vocabulary.phrases import Phrase, fill

MAX_PHRASES = 20_000
MAX_CHARACTERS = 200
_MAX_SHARED_WORDS = 6
_KIND_LISTS = {"colour": "colours", "pattern": "patterns", "shape": "shapes", "texture": "textures"}

Words = tuple[str, ...]


def from_lines(lines: Sequence[str], prompt: str) -> list[Phrase]:
    """One phrase per line, in order and spelt as given.

    Siblings end alike ("red throat", "dark blue throat") or else begin alike ("mostly buff", "mostly pink").
    """
    texts = _distinct(lines)
    lists = word_lists("common")
    varying = {word for name in (*_KIND_LISTS.values(), "degrees") for word in lists[name]}
    linking = set(word_lists("ordinary")["linking"])

    def ending_of(words: Words, size: int) -> Words | None:
        ending = words[-size:]
        cuts_a_clause = words[-size - 1] in linking or ending[0] in linking  # "bill longer than | head"
        cuts_the_value = size > 1 and (ending[0] in varying or ending in texts)  # "dark | red throat"
        is_the_value = ending[-1] in varying and words[0] not in varying  # "wing colour | red"
        return None if cuts_a_clause or cuts_the_value or is_the_value else ending

    def beginning_of(words: Words, size: int) -> Words | None:
        # "red throat" and "red wing" begin alike, but neither rules the other out.
        return None if words[size - 1] in varying or linking.issuperset(words[:size]) else words[:size]

    endings = _shared(list(texts), ending_of)
    beginnings = _shared([words for words in texts if words not in endings], beginning_of)

    phrases = []
    for words, text in texts.items():
        if ending := endings.get(words):
            family, value = ("{}", *ending), words[: -len(ending)]
        elif beginning := beginnings.get(words):
            family, value = (*beginning, "{}"), words[len(beginning) :]
        else:
            family, value = ("only:", *words), words
        name = "custom/" + " ".join(family)
        kind = next((kind for kind, key in _KIND_LISTS.items() if kind in words or value[-1] in lists[key]), "part")
        phrases.append(Phrase(text, fill(prompt, text), name, kind, " ".join(value), True, optional=value == words))
    return phrases


def _distinct(lines: Sequence[str]) -> dict[Words, str]:
    """The first spelling of each phrase, keyed by its words in lower case."""
    texts: dict[Words, str] = {}
    for number, line in enumerate(lines, start=1):
        text = line.strip()
        if len(text) > MAX_CHARACTERS:
            raise TooLargeError(
                f"Line {number} of the vocabulary has {len(text):,} characters; the limit is {MAX_CHARACTERS}. "
                "Put one short phrase on each line."
            )
        if words := tuple(text.casefold().replace("_", " ").replace(":", " ").split()):
            texts.setdefault(words, text)
        if len(texts) > MAX_PHRASES:
            raise TooLargeError(
                f"The vocabulary has more than {MAX_PHRASES:,} phrases. Keep those that can be seen in your images."
            )
    if not texts:
        raise InputError('The vocabulary has no phrases. List one on each line, such as "red wing".')
    return texts


def _shared(phrases: Sequence[Words], part: Callable[[Words, int], Words | None]) -> dict[Words, Words]:
    """The longest part that each phrase shares with a sibling, for the phrases that have one."""
    shared: dict[Words, Words] = {}
    for size in range(_MAX_SHARED_WORDS, 0, -1):
        groups: defaultdict[Words, list[Words]] = defaultdict(list)
        for words in phrases:
            if len(words) > size and words not in shared and (common := part(words, size)):
                groups[common].append(words)
        for common, members in groups.items():
            if len(members) > 1:
                shared.update(dict.fromkeys(members, common))
    return shared
