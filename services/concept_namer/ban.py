"""The class-name ban: a concept describes what is seen, and never says what the answer is.

A name gives a class away when it holds all of the class's words ("red circle"), or one that is not an ordinary
descriptive word ("blackbird", but not "red" or "wing"). A class that is itself a descriptive word has no exception:
next to a class Orange, nobody can tell whether "orange skin" means the colour or the fruit.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from mcbm.services.concept_namer.vocabulary.builtin import word_lists

_INDEX = re.compile(r"^\s*(?:n\d{8}|\d+)[\W_]+(?=[^\W\d_])")  # "010." or "n02085620-"
_ALIASES = re.compile(r"[,;/()]|_{2,}")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_MARKS = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d]|['\u2019]s\\b")
_ENDINGS = (
    (re.compile(r"(.{2,}[^su])s|(.{2,}u)s"), r"\1\2"),
    (re.compile(r"(.+(?:s|x|z|ch|sh|o))es"), r"\1"),
    (re.compile(r"(.{2,})ie[sd]"), r"\1y"),
    (re.compile(r"(.{2,})ves"), r"\1f"),
    (re.compile(r"(.{2,})ves"), r"\1fe"),
    (re.compile(r"(.{2,}[^e]e)d"), r"\1"),
    (re.compile(r"(.+(?:[^aeiou]{2}|[aeiou]{2}[^aeiou]|[wxy])|.{3,}er)(?:ed|ish)"), r"\1"),
    (re.compile(r"(.{2,}([bdgmnprt]))\2(?:ed|ish|y)"), r"\1"),
    (re.compile(r"(.{3,})(?:like|shaped)"), r"\1"),
    (re.compile(r"(.{5,})(?:ic|ous|ive|ing|al)"), r"\1"),
    (re.compile(r"(.{5,})(?:ic|ous|ing)"), r"\1e"),
    (re.compile(r"(.{5,})(?:ic|ial)"), r"\1ia"),
    (re.compile(r"(.{3,}o)tic"), r"\1sis"),
    (re.compile(r"(.{4,}[ae]n)c[ey]"), r"\1t"),
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, Japanese and Chinese
_SAME = {form: word for word, forms in word_lists("spellings").items() for form in forms}
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SYMBOL_LABELS = frozenset({"digit", "number", "numeral", "letter", "character", "class", "handwritten"})
_MAX_JOINED_WORDS = 4


class ClassNameBan:
    """Finds the class, if any, that a concept name gives away."""

    def __init__(self, classes: Sequence[str]) -> None:
        aliases = [(label, words) for label in classes for words in _aliases(label)]
        counts = Counter(word for _, words in aliases for word in words)
        self._whole: dict[str, str] = {}
        self._distinctive: dict[str, str] = {}
        self._by_rarest_word: defaultdict[str, list[tuple[str, list[str]]]] = defaultdict(list)
        self._unspaced = [(label, words) for label, words in aliases if _UNSPACED.search("".join(words))]
        for label, words in aliases:
            for root in _roots("".join(words)):
                self._whole.setdefault(root, label)
            for root in (root for word in words if _is_distinctive(word) for root in _roots(word)):
                self._distinctive.setdefault(root, label)
            for root in _roots(min(words, key=counts.__getitem__)):
                self._by_rarest_word[root].append((label, words))

    def offence(self, name: str) -> str | None:
        """The class that `name` gives away, spelt as it was given, or None if the name is allowed."""
        words = _resolve_symbols(_words(name))
        roots = sorted({root for word in words for root in _roots(word)})
        complete = [
            (len(needed), label)
            for root in roots
            for label, needed in self._by_rarest_word.get(root, ())
            if all(not _roots(word).isdisjoint(roots) for word in needed)
        ]
        joined = "".join(words)
        complete += [(len(needed), label) for label, needed in self._unspaced if "".join(needed) in joined]
        if complete:
            return max(complete)[1]
        for run in _runs(words):
            for root in sorted(_roots("".join(run))):
                if root in self._whole:
                    return self._whole[root]
                # "king fisher" spells a kingfisher, but "yellow throat" only describes a yellowthroat.
                if root in self._distinctive and any(map(_is_distinctive, run)):
                    return self._distinctive[root]
        return None


def _words(text: str) -> list[str]:
    return _WORD.findall(_MARKS.sub("", unicodedata.normalize("NFKD", text.casefold())))


def _aliases(label: str) -> Iterator[list[str]]:
    """The words of each way to read a label: "tench, Tinca tinca" has two names, and "RedDelicious" two spellings."""
    bare = _INDEX.sub("", label)
    for alias in dict.fromkeys((bare, _CAMEL.sub(" ", bare))):
        parts = [words for part in _ALIASES.split(alias) if (words := _words(part))]
        # Beside another name, a lone descriptive word is a qualifier, as in "Pepper,_bell" or "Apple (red)".
        yield from (words for words in parts if len(words) > 1 or _is_distinctive(words[0]))
        if whole := _words(alias):
            yield whole


def _resolve_symbols(words: list[str]) -> list[str]:
    """Read "a" as the letter and "seven" as the digit only where they are no article or count."""
    resolved = []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        is_symbol = before in _SYMBOL_LABELS or after in ("", "shape", "shaped")
        if is_symbol and word in _DIGITS:
            resolved.append(str(_DIGITS.index(word)))
        if is_symbol or word != "a":
            resolved.append(word)
    return resolved


def _runs(words: list[str]) -> Iterator[list[str]]:
    for size in range(1, _MAX_JOINED_WORDS + 1):
        for start in range(len(words) - size + 1):
            yield words[start : start + size]


@lru_cache(maxsize=1 << 16)
def _roots(word: str) -> frozenset[str]:
    """The word and whatever it may be a form of. Two words match when they share a root."""
    roots = {word, *(match.expand(root) for ending, root in _ENDINGS if (match := ending.fullmatch(word)))}
    return frozenset(_SAME.get(root, root) for root in roots)


def _is_distinctive(word: str) -> bool:
    shortest = 1 if _UNSPACED.search(word) else 3 if word.isdigit() else 2
    return len(word) >= shortest and _roots(word).isdisjoint(_ordinary())


@cache
def _ordinary() -> frozenset[str]:
    entries = (entry for values in word_lists("ordinary").values() for entry in values)
    return frozenset(_SAME.get(word, word) for entry in entries for word in _words(entry))
