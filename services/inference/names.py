"""Finding a class, a concept or a phrase as a person types it: exactly, or else in any letter case and spacing."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

from mcbm.artifacts.model import ConceptCard
from mcbm.errors import NotFoundError
from mcbm.names import loosely

SHOWN = 80  # characters of a caller's text that a message repeats


class Names:
    def __init__(self, kind: str, names: Sequence[str]) -> None:
        self._kind, self._names = kind, names
        self._exact = {name: index for index, name in enumerate(names)}
        self._loose: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._loose.setdefault(loosely(name), []).append(index)

    def __len__(self) -> int:
        return len(self._names)

    def index(self, name: str) -> int:
        if (found := self.find(str(name))) is None:
            raise self.unknown(str(name))
        return found

    def find(self, text: str) -> int | None:
        if text in self._exact:
            return self._exact[text]
        found = self._loose.get(loosely(text), [])
        return found[0] if len(found) == 1 else None

    def unknown(self, text: str) -> NotFoundError:
        close = difflib.get_close_matches(loosely(text[:SHOWN]), self._loose, 3, 0.5)
        offered = [self._names[index] for key in close for index in self._loose[key]] or self._names[:3]
        return NotFoundError(
            f"The model has no {self._kind} {text[:SHOWN]!r}. Use one of its {len(self)}, such as "
            f"{' or '.join(map(repr, offered))}."
        )


class Meant(NamedTuple):
    concept: int | None  # the one with this name or id
    claiming: tuple[int, ...]  # those with this phrase, the most often found first


class ConceptNames:
    """A bare phrase may be one concept's name and the phrase of several."""

    def __init__(self, cards: Sequence[ConceptCard]) -> None:
        self._names = Names("concept", [card.name for card in cards])
        self._ids = {str(index): index for index in range(len(cards))}
        claims: dict[str, list[int]] = {}
        for index, card in sorted(enumerate(cards), key=lambda pair: -pair[1].prevalence):
            if card.phrase is not None:
                claims.setdefault(card.phrase, []).append(index)
        self._phrases, self._claiming = Names("phrase", list(claims)), list(map(tuple, claims.values()))

    def meant(self, given: str | int) -> Meant:
        text = str(given)
        if isinstance(given, int) and text in self._ids:
            return Meant(given, ())
        concept, phrase = self._names.find(text), self._phrases.find(text)
        if phrase is not None:
            return Meant(concept, self._claiming[phrase])
        if (concept := self._ids.get(text) if concept is None else concept) is None:
            raise self._names.unknown(text)
        return Meant(concept, ())

    def index(self, given: str | int) -> int:
        """A phrase that is no concept's name stands for the most often found of its concepts."""
        concept, claiming = self.meant(given)
        return claiming[0] if concept is None else concept
