"""A version of a run with edits that are not published yet."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

import torch

from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.labels import Labels, some_of
from mcbm.artifacts.model import ConceptCard, ConceptLayer
from mcbm.artifacts.run import Labelled, Run
from mcbm.context import Context
from mcbm.errors import InputError, NotFoundError
from mcbm.names import loosely, tidy
from mcbm.progress import Progress
from mcbm.services.concept_namer.ban import ClassNameBan
from mcbm.services.orchestrator.pipeline import audit, build_model, train_layer
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.run import RunSettings
from mcbm.store import Ref, Store

MAX_NAME = 200
_UNIT_NAME = re.compile(r"unnamed \d+|(?P<phrase>.+) \(\d+\)")


def quoted(names: Iterable[str], most: int = 6) -> str:
    listed = list(names)
    return ", ".join(map(repr, listed[:most])) + (f" and {len(listed) - most} more" if len(listed) > most else "")


class Draft:
    """Edits change `concepts`, `banned_units` and `labels`, and add to `notes`. The rest is of the version before.

    A phrase is known by its *source*, its position in `concepts`, which never changes. A later concept with the same
    name only adds units to it. In a run with places, each unit is a concept of the model too, and is known by its card.
    """

    def __init__(self, store: Store, run: Run, progress: Progress) -> None:
        self.store, self.run, self.runner = store, run, Embedded(Context(store, progress))
        self.outcome = store.load(run.outcome)
        self.model, self.features = store.load(self.outcome.model), store.load(run.features)
        known = {name: value for name, value in run.settings.items() if name in RunSettings.model_fields}
        # The features were computed at the fit's precision, whatever this machine would choose.
        self.settings = RunSettings.model_validate(known | {"precision": self.model.precision})
        self._named, self._ban = store.load(run.concepts), ClassNameBan(self.features.classes)
        self.concepts, self.labels = list(self._named.concepts), list(run.labels)
        self.layer, self.banned_units = store.load(run.layer), set(self._named.banned_units)
        self.notes: list[str] = []

    def sources(self) -> dict[str, int]:
        """The phrases that are not banned, by loose name."""
        sources: dict[str, int] = {}
        for source, item in enumerate(self.concepts):
            if not item.banned:
                sources.setdefault(loosely(item.name), source)
        return sources

    def namesakes(self, sources: Iterable[int]) -> list[int]:
        """All the concepts that make up these phrases."""
        names = set(map(loosely, self.names(sources)))
        return [source for source, item in enumerate(self.concepts) if not item.banned and loosely(item.name) in names]

    def units(self) -> list[ConceptCard]:
        """Those that are not banned, whether or not the head uses them."""
        banned = self.banned_units | {unit for unit, source in self.owners().items() if self.concepts[source].banned}
        return [card for card in self.layer.concepts if card.unit is not None and card.unit not in banned]

    def owners(self) -> dict[int, int]:
        """For each unit, the last concept that lists it."""
        return {unit: source for source, concept in enumerate(self.concepts) for unit in concept.units}

    def unit(self, name: str) -> ConceptCard | None:
        """The unit that a name such as "black wing (3)" or "unnamed 17" stands for. A bare name is a phrase's."""
        key = loosely(name)
        return next((card for card in self.units() if card.name != card.phrase and loosely(card.name) == key), None)

    def find(self, name: str) -> int:
        """The phrase of any concept, or the suggestion of an unnamed one."""
        sources, key = self.sources(), loosely(name)
        if key in sources:
            return sources[key]
        if card := self.unit(name):
            if card.source is None:
                raise InputError(f"{card.name!r} has no phrase, not even a guess. Name it with `mcbm concepts rename`.")
            return card.source
        if any(loosely(concept.name) == key for concept in self.concepts):
            raise NotFoundError(f"{name!r} has been banned. `mcbm concepts undo` takes edits back.")
        if self._is_for_a_unit(name):
            raise NotFoundError(
                f"The run has no concept {name[:MAX_NAME]!r} now. An edit may have banned it, or changed its phrase. "
                "`mcbm concepts list` names them."
            )
        close = [self.concepts[sources[match]].name for match in difflib.get_close_matches(key[:MAX_NAME], sources)]
        advice = f"Did you mean {' or '.join(map(repr, close))}?" if close else "`mcbm concepts list` names them."
        raise NotFoundError(f"The run has no concept {name[:MAX_NAME]!r}. {advice}")

    def _is_for_a_unit(self, name: str) -> bool:
        match = _UNIT_NAME.fullmatch(loosely(name)) if self.features.pooled else None
        return match is not None and match["phrase"] in {None, *(loosely(item.name) for item in self.concepts)}

    def find_all(self, names: Iterable[str]) -> list[int]:
        return list(dict.fromkeys(map(self.find, names)))

    def names(self, sources: Iterable[int]) -> list[str]:
        return [self.concepts[source].name for source in sources]

    def objection(self, name: str) -> str | None:
        """Why no concept may have this name."""
        if not 0 < len(name) <= MAX_NAME or any(unicodedata.category(mark) in ("Cc", "Cs") for mark in name):
            return f"a name has 1 to {MAX_NAME} printable characters"
        if self._is_for_a_unit(name):
            return f"{name!r} is how mcbm numbers concepts"
        label = self._ban.offence(name)
        return None if label is None else f"{name!r} gives away the class {label!r}"

    def allowed_name(self, name: str) -> str:
        """The name as it will be kept."""
        if objection := self.objection(name := tidy(name)):
            raise InputError(f"That cannot be a concept's name: {objection}. Say what is seen.")
        return name

    def free_name(self, name: str, owner: int | None = None) -> str:
        """The name as it will be kept, if it is allowed and no phrase but `owner` has it."""
        name = self.allowed_name(name)
        if self.sources().get(loosely(name), owner) != owner:
            raise InputError(f"There is a concept {name!r} already. Choose another name, or ban or merge that one.")
        return name

    def change(self, source: int, **fields: object) -> None:
        self.concepts[source] = self.concepts[source].model_copy(update=fields)

    def reword(self, source: int, **fields: object) -> None:
        """Change a phrase, for the units that joined it too."""
        for namesake in self.namesakes([source]):
            self.change(namesake, **fields)

    def append(self, concept: Concept) -> int:
        self.concepts.append(concept)
        return len(self.concepts) - 1

    def ban(self, sources: Iterable[int], spare: Iterable[int] = ()) -> None:
        """Their duplicates go too, or one would take over and the model would use the same signal by another name."""
        banned, spared = set(sources), set(spare)
        twins = [item.source for item in self.model.dropped if item.twin in banned]
        twins = [twin for twin in twins if twin not in banned and twin not in spared and not self.concepts[twin].banned]
        if twins:
            self.notes.append(f"Also banned, as the same signal under another name: {quoted(self.names(twins))}.")
        for source in self.namesakes([*banned, *twins]):
            self.change(source, banned=True)

    def labels_of(self, sources: Sequence[int]) -> list[Labels]:
        """The parts of the shards that are about these concepts, in order."""
        return self._parts(self.labels, sources)

    def audits_of(self, sources: Sequence[int]) -> list[Labels]:
        """The local model's answers about the names that reviewers gave these concepts."""
        unjudged = self.settings.model_copy(update={"judge": None})
        return self._parts(audit(self.labelled(), unjudged, self.runner), sources) if sources else []

    def _parts(self, refs: Sequence[Ref[Labels]], sources: Sequence[int]) -> list[Labels]:
        """Only one whole shard is held at a time."""
        wanted, shards = torch.tensor(sources, dtype=torch.long), map(self.store.load, refs)
        return [some_of(shard, own) for shard in shards if (own := torch.isin(shard.concepts, wanted)).any()]

    def by_people(self) -> dict[int, Labels]:
        """The shards that people labelled, by their place in `labels`."""
        return {place: self.store.load(ref) for place, ref in enumerate(self.labels) if self._is_a_persons(ref)}

    def _is_a_persons(self, labels: Ref[Labels]) -> bool:
        return bool(self.store.field(labels, "standing") == "person")

    def add_labels(self, *shards: Labels) -> None:
        """Later labels override earlier ones, so a person's are kept after every model's."""
        refs = [*self.labels, *(self.store.save(shard) for shard in shards if len(shard.rows))]
        self.labels = sorted(refs, key=self._is_a_persons)

    def labelled(self) -> Labelled:
        if not self.sources() and not self.units():
            raise InputError("That would leave the model with no concept. Keep at least one.")
        fields = {name: getattr(self.run, name) for name in Labelled.model_fields}
        edited = {"concepts": self.concepts, "banned_units": sorted(self.banned_units)}
        named = self.store.save(self._named.model_copy(update=edited))
        return Labelled(**fields | {"concepts": named, "labels": self.labels})

    def checked(self) -> ConceptLayer:
        """The concepts that pass their checks, even in a run that keeps those that fail."""
        strict = self.settings.layer.model_copy(update={"drop_failed": True})
        return self.store.load(
            train_layer(self.labelled(), self.settings.model_copy(update={"layer": strict}), self.runner)
        )

    def build(self) -> Ref[Run]:
        return build_model(self.labelled(), self.settings, self.runner, baselines=self.run.baselines)
