"""The autoencoder's units as concepts. Each keeps its phrase only if the labels bear it out, and is otherwise unnamed.

A unit is narrower than its phrase: it finds one sort of black wing. So it is not asked to find every image that shows
the phrase, only to show the phrase wherever it fires.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concept, Concepts, Dictionary
from mcbm.artifacts.data import Features
from mcbm.artifacts.label_table import LabelIndex
from mcbm.artifacts.labels import ABSENT, LEAST_SUPPORT, PRESENT, UNLABELLED, Labels, Standing, support
from mcbm.artifacts.model import ConceptCard, Evidence
from mcbm.context import Context
from mcbm.services.cbm_trainer.layer.checks import LAY_DOUBT, unsupported
from mcbm.services.cbm_trainer.layer.fitting import Linear
from mcbm.services.cbm_trainer.layer.group import Learnt
from mcbm.splits import SPLITS

_LEAST_IMAGES: dict[Standing, int] = {"person": 5, "model": 8, "lay model": 8}  # where the unit fires, for a say
_SAMPLE = 50_000  # images of each split


class _Witness(NamedTuple):
    """One labeller's answers, or its audit's."""

    name: str
    standing: Standing
    audit: bool
    answers: LabelIndex


class Testimony(NamedTuple):
    judge: str
    standing: Standing
    independent: bool
    support: float
    evidence: Evidence | None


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
    owners = {unit: source for source, concept in enumerate(named.concepts) for unit in concept.units}  # the last
    banned = {*named.banned_units, *(unit for unit, source in owners.items() if named.concepts[source].banned)}
    witnesses = list(_witnesses(labels, audits, len(named.concepts)))
    detectors = {item.source: item for item in learnt}
    heard = _hear(owners, named, dictionary, features, witnesses, detectors, context)
    cards, taken = [], set(taken)
    for unit, place in enumerate(dictionary.place.tolist()):
        if unit in banned:
            continue
        card = ConceptCard(
            name=f"unnamed {unit + 1}",
            phrase=None,
            kind="setting" if features.place_names[place] == "surroundings" else "",
            source=None,
            unit=unit,
            place=features.place_names[place],
            prevalence=0,
            auc=None,
        )
        if (source := owners.get(unit)) is not None:
            concept = named.concepts[source]
            card = _decided(card, source, concept, heard[unit], detectors.get(source))
            if card.phrase is not None:
                name = f"{concept.name} ({concept.units.index(unit) + 2})" if source in taken else concept.name
                card = card.model_copy(update={"name": name})
                taken.add(source)
        cards.append(card)
    return cards


def _decided(
    card: ConceptCard, source: int, concept: Concept, heard: Sequence[Testimony], detector: Learnt | None
) -> ConceptCard:
    """A person outranks models, and among models the least convinced decides. A lay model has no say."""
    people = [item for item in heard if item.standing == "person"]
    able = people or [item for item in heard if item.standing == "model"]
    vetoed = detector and detector.finding.standing == "person" and detector.finding.failure
    update: dict[str, object] = {"source": source}
    doubt: str | None = LAY_DOUBT if heard else "too few labelled images show where it is found"
    if able:
        least = min(able, key=lambda item: item.support)
        shown = least if least.support < LEAST_SUPPORT else max(able, key=lambda item: item.independent)
        update |= {name: getattr(shown, name) for name in ("judge", "independent", "support", "evidence")}
        doubt = unsupported(least.judge, least.support)
    if vetoed and not people:
        doubt = vetoed
    # Where no labeller can judge, a reviewer's word stands, and says that it is only that.
    on_trust = concept.renamed and not able and not vetoed and any(item.standing == "lay model" for item in heard)
    if on_trust:
        update |= {"weak": True, "doubts": ["a reviewer named it, and no labels confirm the name"]}
    if doubt is None or on_trust:
        return card.model_copy(update=update | {"phrase": concept.name, "kind": concept.kind})
    return card.model_copy(update=update | {"suggestion": concept.name, "doubts": [doubt], "independent": False})


def _witnesses(labels: Sequence[Labels], audits: Sequence[Labels], concepts: int) -> Iterator[_Witness]:
    for audit, shards in ((False, labels), (True, audits)):
        for name in dict.fromkeys(shard.annotator for shard in shards):
            own = [shard for shard in shards if shard.annotator == name]
            yield _Witness(name, own[0].standing, audit, LabelIndex(own, range(concepts)))


def _hear(
    owners: Mapping[int, int],
    named: Concepts,
    dictionary: Dictionary,
    features: Features,
    witnesses: Sequence[_Witness],
    detectors: Mapping[int, Learnt],
    context: Context,
) -> dict[int, list[Testimony]]:
    """What each labeller says of each unit's phrase, on the images where the unit fires."""
    assert dictionary.place is not None
    rows = torch.cat([features.rows(split, _SAMPLE) for split in SPLITS]).sort().values
    test, heard = features.splits[rows] == SPLITS.index("test"), {}
    answers = {source: _answers(source, named.concepts[source], witnesses, rows) for source in set(owners.values())}
    stand_ins = _found_by_detectors(detectors, features, rows, context)
    for place in dictionary.place.unique().tolist():
        units = [unit for unit in (dictionary.place == place).nonzero()[:, 0].tolist() if unit in owners]
        values = features.at(place).matrix.take(context.store, rows)
        strengths = Linear(dictionary.encoder[units], dictionary.encoder_bias[units])(values).relu_()
        for unit, strength in zip(units, strengths.T, strict=True):
            source, fires = owners[unit], (strength > 0).nonzero()[:, 0]
            own = [(*who, said[fires], asked[fires]) for *who, said, asked in answers[source]]
            heard[unit] = [item for one in own if (item := _testimony(*one, strength[fires], test[fires]))]
            # An LLM labels few images, so the detector that learnt from its labels speaks for it on the others.
            if not heard[unit] and source in detectors and not (finding := detectors[source].finding).failure:
                said = stand_ins[source][fires]
                standing: Standing = "lay model" if finding.standing == "lay model" else "model"
                item = _testimony(
                    finding.judge, standing, False, said, said != UNLABELLED, strength[fires], test[fires]
                )
                heard[unit] = [item._replace(evidence=None)] if item else []
    return heard


def _answers(
    source: int, concept: Concept, witnesses: Sequence[_Witness], rows: Tensor
) -> list[tuple[str, Standing, bool, Tensor, Tensor]]:
    """Each witness of a concept's present name: who it is, its answers on `rows`, and where it was asked."""
    tables = [(witness, witness.answers.table(range(source, source + 1))) for witness in witnesses]
    tables = [(witness, table) for witness, table in tables if len(table.rows)]
    teachers, found = {witness.name for witness, _ in tables if not witness.audit}, []
    for witness, table in tables:
        person = witness.standing == "person"
        if concept.renamed and not (person or witness.audit):
            continue
        # Labelling rounds pick the hardest images, and a person's blank is no answer.
        fair = table.values != UNLABELLED if person else table.targeted | table.random
        inside = torch.isin(table.rows, rows) & fair[:, 0]
        said, asked = torch.full(rows.shape, UNLABELLED, dtype=torch.int8), torch.zeros(rows.shape, dtype=torch.bool)
        places = torch.searchsorted(rows, table.rows[inside])
        said[places], asked[places] = table.values[inside, 0], True
        independent = person or (bool(teachers) and witness.name not in teachers)
        found.append((witness.name, witness.standing, independent, said, asked))
    return found


def _testimony(
    judge: str, standing: Standing, independent: bool, said: Tensor, asked: Tensor, strength: Tensor, test: Tensor
) -> Testimony | None:
    """From the images on which a unit fires. Test images only give the evidence that is reported."""
    if (counted := asked & ~test).sum() < _LEAST_IMAGES[standing]:
        return None
    share = float(support(strength[counted, None], said[counted, None]))
    tested = said[asked & test]
    present, absent = int((tested == PRESENT).sum()), int((tested == ABSENT).sum())
    evidence = Evidence(
        present=present,
        absent=absent,
        auc=None,
        average_precision=None,
        within_class_auc=None,
        found=len(tested),
        precision=present / len(tested) if len(tested) else None,
    )
    return Testimony(judge, standing, independent, share, evidence)


def _found_by_detectors(
    detectors: Mapping[int, Learnt], features: Features, rows: Tensor, context: Context
) -> dict[int, Tensor]:
    """Each phrase's own detector as a labeller of `rows`."""
    found = {}
    for place in {item.place for item in detectors.values() if item.place is not None}:
        values = features.at(place).matrix.take(context.store, rows)
        for source, item in detectors.items():
            if item.place == place:
                found[source] = torch.where(values @ item.weight + item.bias > 0, PRESENT, ABSENT).to(torch.int8)
    return found
