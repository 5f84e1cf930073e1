"""Name each unit by what is seen at its own place, on the images where it fires."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.artifacts.labels import LEAST_SUPPORT, PRESENT, UNLABELLED, support
from mcbm.artifacts.phrasebook import VAGUEST
from mcbm.artifacts.places import assessments
from mcbm.context import Context
from mcbm.models.backbone.locator import OBJECT
from mcbm.services.concept_namer.merging import merge
from mcbm.tasks import NameByPlace

_LEAST_LIFT = 0.15  # over a phrase's share of all images; with less, it is not what the unit responds to
_TWO_WITNESSES = 0.1  # what a colour's pixels add to its phrase's merit
_REPEAT_COST = 0.03  # of merit, for each unit that has the phrase already
_SHORTLIST = 16


class Offers(NamedTuple):
    """Each unit's best phrases, (units, shortlist)."""

    phrases: Tensor
    merits: Tensor  # under 1 for a guess; for a phrase that holds, 1 more for each step from the vaguest


def name_by_place(task: NameByPlace, context: Context) -> Concepts:
    """One concept for each phrase that a unit is given. Whether the phrase is shown is decided by its labels."""
    store = context.store
    features, dictionary = store.load(task.features), store.load(task.dictionary)
    inspections = store.load(task.inspections)
    ref = store.load(inspections.grounding).phrasebook
    book, rows = store.load(ref), inspections.all_rows
    assert dictionary.place is not None
    assert book.place is not None and book.vague is not None and book.colours is not None
    rows = rows[torch.isin(rows, features.rows_to_learn_from)]
    found = assessments(task.inspections, book, rows, store, context.device)
    verdicts = torch.cat([assessment.verdicts.cpu() for _, assessment in found])

    given: dict[int, int] = {}
    for place in dictionary.place.unique().tolist():
        units, phrases = ((own == place).nonzero()[:, 0] for own in (dictionary.place, book.place))
        if len(phrases := phrases[book.nameable[phrases]]):
            values = features.at(place).matrix.take(store, rows)
            strength = dictionary.model_copy(update={"place": None}).activations(values, units)
            offers = best_offers(strength, verdicts[:, phrases], book.vague[phrases], book.colours[phrases, 0] >= 0)
            for unit, phrase in assign(offers, _REPEAT_COST * task.settings.distinct).items():
                given[int(units[unit])] = int(phrases[phrase])
        context.progress.update(task.activity, place + 1, len(features.place_names))

    # Of two phrases for one signal the earlier stays, so those that say most come first.
    blanks = (4 * book.vague + 2 * (book.colours[:, 0] < 0) + (book.place == OBJECT)).tolist()
    order = sorted(given.items(), key=lambda pair: blanks[pair[1]])
    named = [
        Concept(
            name=book.texts[phrase],
            units=[unit],
            kind=book.kinds[phrase],
            phrase=phrase,
            place=int(book.place[phrase]) if len(book.place[book.rows_of(phrase)].unique()) == 1 else OBJECT,
        )
        for unit, phrase in order
    ]
    # Only equal texts merge: phrases that are nearly equal may be of different places.
    concepts = merge(named, book.names[[phrase for _, phrase in order]], cosine=2)
    return Concepts(concepts=concepts, dictionary=task.dictionary, namer=book.model, phrasebook=ref)


def best_offers(strength: Tensor, verdicts: Tensor, vague: Tensor, coloured: Tensor) -> Offers:
    """For (images, units) activations and ternary (images, phrases) verdicts. The others are (phrases,)."""

    def merit(labels: Tensor, least: float) -> Tensor:
        """From 0 to 1. Of two phrases that are as true, the rarer says more."""
        supports, usual = support(strength, labels), (labels == PRESENT).float().mean(0)
        fits = (supports - usual >= _LEAST_LIFT) & (supports >= least)
        return fits * (supports * (1 - usual / 2) + _TWO_WITNESSES * coloured) / (1 + _TWO_WITNESSES)

    held, guessed = merit(verdicts, LEAST_SUPPORT), merit(verdicts.masked_fill(verdicts == UNLABELLED, PRESENT), 0)
    merits = torch.where(held > 0, held + 1 + VAGUEST - vague, guessed)
    merits, phrases = merits.topk(min(_SHORTLIST, verdicts.shape[1]))
    return Offers(phrases, merits)


def assign(offers: Offers, repeat_cost: float) -> dict[int, int]:
    """Each unit's phrase, the clearest unit first. One whose best is taken may have another that holds as well."""
    uses, given = Counter[int](), {}
    for unit in offers.merits[:, 0].argsort(descending=True, stable=True).tolist():
        phrases, merits = offers.phrases[unit].tolist(), offers.merits[unit].tolist()
        if merits[0] > 0:
            peers = [pair for pair in zip(phrases, merits, strict=True) if int(pair[1]) == int(merits[0]) >= 1]
            given[unit] = max(peers, key=lambda pair: pair[1] - repeat_cost * uses[pair[0]])[0] if peers else phrases[0]
            uses[given[unit]] += 1
    return given
