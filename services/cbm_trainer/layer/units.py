"""The autoencoder's units as concepts. Each keeps its phrase only if the labels bear it out, and is otherwise unnamed.

A unit is narrower than its phrase: it finds one sort of black wing. So it is not asked to find every image that shows
the phrase, only to show the phrase wherever it fires.

A unit belongs to the last concept that lists it. Concepts with one name are one phrase, known by the first of them: a
reviewer gives a unit a phrase by appending a concept, so that no other unit's name changes.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concept, Concepts, Dictionary
from mcbm.artifacts.data import Features
from mcbm.artifacts.label_table import LabelIndex
from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED, Labels, Standing, support
from mcbm.artifacts.model import ConceptCard, Evidence
from mcbm.context import Context
from mcbm.models.backbone.locator import OBJECT, SURROUNDINGS
from mcbm.names import loosely
from mcbm.services.cbm_trainer.layer.checks import LAY_DOUBT, unsupported
from mcbm.services.cbm_trainer.layer.fitting import Linear
from mcbm.services.cbm_trainer.layer.group import Learnt
from mcbm.services.cbm_trainer.layer.places import parts_named
from mcbm.splits import SPLITS

_LEAST_IMAGES: dict[Standing, int] = {"person": 5, "model": 8, "lay model": 8}  # where the unit fires, for a say
_SAMPLE = 50_000  # images of each split


class _Labeller(NamedTuple):
    name: str
    standing: Standing
    audit: bool
    answers: LabelIndex


class _Answers(NamedTuple):
    """One labeller's, about one phrase."""

    judge: str
    standing: Standing
    independent: bool
    values: Tensor  # (images,), ternary
    asked: Tensor  # (images,)


class _View(NamedTuple):
    """One labeller's, of a phrase where a unit fires."""

    judge: str
    standing: Standing
    independent: bool
    support: float
    evidence: Evidence | None


class _Case(NamedTuple):
    """All that decides whether a unit keeps its phrase."""

    views: list[_View]
    veto: tuple[str, str] | None  # the person who rejects the phrase as a whole, and why
    lay: bool  # whether the images take a specialist
    vouched: bool  # whether a reviewer gave it the phrase


def unit_cards(
    named: Concepts,
    dictionary: Dictionary,
    features: Features,
    labels: Sequence[Labels],
    audits: Sequence[Labels],
    learnt: Sequence[Learnt],
    taken: set[int],
    context: Context,
) -> list[ConceptCard]:
    """A card for each unit that is not banned. `taken` holds the concepts whose own detectors bear their bare names."""
    assert dictionary.place is not None
    concepts, phrases = named.concepts, _phrases(named.concepts)
    owners = {unit: source for source, concept in enumerate(concepts) for unit in concept.units}
    banned = {*named.banned_units, *(unit for unit, source in owners.items() if concepts[source].banned)}
    owners = {unit: source for unit, source in owners.items() if unit not in banned}
    hearing = _Hearing(concepts, dictionary, features, list(_labellers(labels, audits, len(concepts))), learnt, context)
    cases: dict[int, tuple[int, int, _Case]] = {}
    for source, entries in phrases.items():
        listed = [unit for entry in entries for unit in concepts[entry].units]
        own = {unit: owners[unit] for unit in listed if owners.get(unit) in entries}
        cases |= {unit: (source, listed.index(unit) + 2, case) for unit, case in hearing.cases(source, own).items()}

    cards, taken, names = [], set(taken), {loosely(concepts[source].name) for source in phrases}
    for unit, place in enumerate(dictionary.place.tolist()):
        if unit in banned:
            continue
        card = ConceptCard(
            name=f"unnamed {unit + 1}",
            phrase=None,
            kind="setting" if place == SURROUNDINGS else "",
            source=None,
            unit=unit,
            place=features.place_names[place],
            prevalence=0,
            auc=None,
        )
        if unit in cases:
            source, number, case = cases[unit]
            owner = concepts[owners[unit]]
            placed = owner.place is not None or owner.renamed  # by the local namer or a review, which check the place
            astray = None if placed else _astray(concepts[source].name, place, features.place_names)
            card = _decided(card, source, concepts[source], case, astray)
        if card.phrase is None:
            name = _unique(card.name, names)
        else:
            name = _unique(f"{card.phrase} ({number})", names) if source in taken else card.phrase
            taken.add(source)
        names.add(loosely(name))
        cards.append(card.model_copy(update={"name": name}))
    return cards


def _phrases(concepts: Sequence[Concept]) -> dict[int, list[int]]:
    """The concepts that are not banned, under the first that has their name."""
    by_name: dict[str, list[int]] = {}
    for source, concept in enumerate(concepts):
        if not concept.banned:
            by_name.setdefault(loosely(concept.name), []).append(source)
    return {entries[0]: entries for entries in by_name.values()}


def _unique(name: str, names: set[str]) -> str:
    """A vocabulary or an LLM may have a phrase that reads like a unit's name."""
    return next(free for marks in count() if loosely(free := name + "'" * marks) not in names)


def _astray(phrase: str, place: int, place_names: Sequence[str]) -> str | None:
    """A phrase of another part may be true wherever the unit fires, but its heat map would light the wrong one."""
    spoken = parts_named(phrase, place_names)
    if spoken and place_names[place] and place not in (OBJECT, *spoken):
        return "its phrase speaks of another part than the one that it looks at"
    return None


def _decided(card: ConceptCard, source: int, concept: Concept, case: _Case, astray: str | None) -> ConceptCard:
    """A person outranks models, and among equals the least convinced decides. A lay model has no say."""
    people, models = ([view for view in case.views if view.standing == standing] for standing in ("person", "model"))
    update: dict[str, object] = {"source": source}
    doubt: str | None = None
    if case.veto and not people:
        update["judge"], doubt = case.veto
    elif astray and not (people or case.lay):
        doubt = astray
    elif able := people or models:
        least = min(able, key=lambda view: view.support)
        doubt = unsupported(least.judge, least.support)
        shown = least if doubt else max(able, key=lambda view: view.independent)
        update |= {name: getattr(shown, name) for name in ("judge", "independent", "support", "evidence")}
    elif case.lay and case.vouched:
        update |= {"weak": True, "doubts": ["a reviewer named it, and no labels confirm the name"]}
    else:
        doubt = LAY_DOUBT if case.lay else "too few labelled images show where it is found"
    if doubt is None:
        return card.model_copy(update=update | {"phrase": concept.name, "kind": concept.kind or card.kind})
    return card.model_copy(update=update | {"suggestion": concept.name, "doubts": [doubt], "independent": False})


def _labellers(labels: Sequence[Labels], audits: Sequence[Labels], concepts: int) -> Iterator[_Labeller]:
    for audit, shards in ((False, labels), (True, audits)):
        for name in dict.fromkeys(shard.annotator for shard in shards):
            own = [shard for shard in shards if shard.annotator == name]
            yield _Labeller(name, own[0].standing, audit, LabelIndex(own, range(concepts)))


class _Hearing:
    """What each labeller says of a phrase, on the images where each of its units fires."""

    def __init__(
        self,
        concepts: Sequence[Concept],
        dictionary: Dictionary,
        features: Features,
        labellers: Sequence[_Labeller],
        learnt: Sequence[Learnt],
        context: Context,
    ) -> None:
        self._concepts, self._labellers = concepts, labellers
        self._detectors = {item.source: item for item in learnt}
        self._rows = torch.cat([features.rows(split, _SAMPLE) for split in SPLITS]).sort().values
        self._test = features.splits[self._rows] == SPLITS.index("test")
        # Where each unit and each detector fires, and how strongly. Both are sparse, and the features are not.
        assert dictionary.place is not None
        places = dictionary.place.tolist() + [item.place for item in learnt]
        weight = torch.cat([dictionary.encoder, *(item.weight[None] for item in learnt)])
        bias = torch.cat([dictionary.encoder_bias, *(item.bias[None] for item in learnt)])
        found: dict[int, tuple[Tensor, Tensor]] = {}
        for place in set(places):
            own = [index for index, its in enumerate(places) if its == place]
            layer, logits = Linear(weight[own], bias[own]), torch.empty(len(self._rows), len(own))
            for positions, block in features.at(place).matrix.blocks(context.store, self._rows):
                logits[positions] = layer(block)
            for index, column in zip(own, logits.T, strict=True):
                found[index] = (fires := (column > 0).nonzero()[:, 0]), column[fires]
        self._units = [found[unit] for unit in range(len(dictionary.place))]
        self._detected = {item.source: found[index][0] for index, item in enumerate(learnt, len(self._units))}

    def cases(self, source: int, owners: Mapping[int, int]) -> dict[int, _Case]:
        """`owners` gives each unit of the phrase `source` the concept that lists it."""
        if not owners:
            return {}
        answers = {entry: self._answers(entry) for entry in {source, *owners.values()}}
        veto, cases = self._veto(source, list(owners), answers[source]), {}
        for unit, owner in owners.items():
            own = [item for entry in dict.fromkeys((source, owner)) for item in answers[entry]]
            views = self._views(own, *self._units[unit])
            if not views:
                views = [
                    view._replace(evidence=None) for view in self._views(self._stand_in(source), *self._units[unit])
                ]
            lay = any(item.standing == "lay model" for item in own)
            cases[unit] = _Case(views, veto, lay, vouched=self._concepts[owner].renamed)
        return cases

    def _answers(self, source: int) -> list[_Answers]:
        """Those about a concept's present name."""
        tables = [(labeller, labeller.answers.table(range(source, source + 1))) for labeller in self._labellers]
        tables = [(labeller, table) for labeller, table in tables if len(table.rows)]
        teachers, found = {labeller.name for labeller, _ in tables if not labeller.audit}, []
        for labeller, table in tables:
            person = labeller.standing == "person"
            if self._concepts[source].renamed and not (person or labeller.audit):
                continue
            # Labelling rounds pick the hardest images, and a person's blank is no answer.
            fair = table.values != UNLABELLED if person else table.targeted | table.random
            inside = torch.isin(table.rows, self._rows) & fair[:, 0]
            values, asked = torch.full(self._rows.shape, UNLABELLED, dtype=torch.int8), torch.zeros_like(self._test)
            positions = torch.searchsorted(self._rows, table.rows[inside])
            values[positions], asked[positions] = table.values[inside, 0], True
            independent = person or (bool(teachers) and labeller.name not in teachers)
            found.append(_Answers(labeller.name, labeller.standing, independent, values, asked))
        return found

    def _stand_in(self, source: int) -> list[_Answers]:
        """An LLM labels few images, so the detector that learnt from its labels speaks for it on the others."""
        if source not in self._detectors or (finding := self._detectors[source].finding).failure:
            return []
        values = torch.full(self._rows.shape, ABSENT, dtype=torch.int8).index_fill_(0, self._detected[source], PRESENT)
        standing: Standing = "lay model" if finding.standing == "lay model" else "model"
        return [_Answers(finding.judge, standing, False, values, torch.ones_like(self._test))]

    def _veto(self, source: int, units: Sequence[int], answers: Sequence[_Answers]) -> tuple[str, str] | None:
        """A person judges a phrase by its detector, or failing that, by where any of its units fires."""
        if source in self._detectors and (finding := self._detectors[source].finding).standing == "person":
            return (finding.judge, finding.failure) if finding.failure else None
        if people := [item for item in answers if item.standing == "person"]:
            fires = torch.cat([self._units[unit][0] for unit in units]).unique()
            for view in self._views(people, fires, torch.ones(len(fires))):
                if reason := unsupported(view.judge, view.support):
                    return view.judge, reason
        return None

    def _views(self, answers: Sequence[_Answers], fires: Tensor, strength: Tensor) -> list[_View]:
        """Of those who saw enough of the images `fires`. Test images only give the evidence that is reported."""
        test, views = self._test[fires], []
        for item in answers:
            values, asked = item.values[fires], item.asked[fires]
            if (counted := asked & ~test).sum() >= _LEAST_IMAGES[item.standing]:
                share = float(support(strength[counted, None], values[counted, None]))
                views.append(_View(item.judge, item.standing, item.independent, share, _evidence(values[asked & test])))
        return views


def _evidence(values: Tensor) -> Evidence:
    """From the answers on the test images where a unit fires."""
    present = int((values == PRESENT).sum())
    return Evidence(
        present=present,
        absent=int((values == ABSENT).sum()),
        auc=None,
        average_precision=None,
        within_class_auc=None,
        found=len(values),
        precision=present / len(values) if len(values) else None,
    )
