"""Learn each phrase's detector from the features at its own place."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import Features
from mcbm.artifacts.label_table import label_table
from mcbm.artifacts.labels import ABSENT, PRESENT, Labels, some_of
from mcbm.context import Context
from mcbm.models.backbone.locator import FIRST_PART, OBJECT
from mcbm.names import loosely
from mcbm.services.cbm_trainer.layer.checks import by_support
from mcbm.services.cbm_trainer.layer.evidence import roc_auc
from mcbm.services.cbm_trainer.layer.fitting import SAMPLE
from mcbm.services.cbm_trainer.layer.group import Learnt, learn_concepts
from mcbm.settings.run import LayerSettings

_SHRINKAGE = 1.0  # of the mean variance, in a trial
_PART_BONUS = 0.01  # of AUC: a part that does as well as the whole object says more exactly where to look
_LEAST_ROWS = 4  # for a trial


def learn_by_place(
    named: Concepts,
    dictionary: Dictionary,
    features: Features,
    labels: Sequence[Labels],
    audits: Sequence[Labels],
    settings: LayerSettings,
    context: Context,
) -> list[Learnt]:
    if not labels:
        return []
    places, learnt = _places(named, dictionary, features, labels, context), []
    for place in places.unique().tolist():
        sources = (places == place).nonzero()[:, 0]
        own, audited = _renumbered(labels, sources), _renumbered(audits, sources)
        found = learn_concepts(len(sources), features.at(place), own, audited, settings, context, by_support)
        learnt += [item._replace(source=int(sources[item.source]), place=place) for item in found]
    return sorted(learnt, key=lambda item: item.source)


def parts_named(phrase: str, place_names: Sequence[str]) -> list[int]:
    """The places of the parts that a phrase names, in the singular or the plural."""
    return [
        place
        for place, part in enumerate(place_names[FIRST_PART:], FIRST_PART)
        if part and re.search(rf"\b{re.escape(loosely(part).removesuffix('s'))}(e?s)?\b", loosely(phrase))
    ]


def _renumbered(shards: Sequence[Labels], sources: Tensor) -> list[Labels]:
    """The labels of the rising `sources`, as concepts 0, 1 and so on."""
    parts = (some_of(shard, torch.isin(shard.concepts, sources)) for shard in shards)
    return [part.model_copy(update={"concepts": torch.searchsorted(sources, part.concepts.long())}) for part in parts]


def _places(
    named: Concepts, dictionary: Dictionary, features: Features, labels: Sequence[Labels], context: Context
) -> Tensor:
    """(concepts,). A name with no place gets the best for its labels, of the parts it names or else of its units'."""
    assert dictionary.place is not None
    places = torch.tensor([OBJECT if item.place is None else item.place for item in named.concepts], dtype=torch.long)
    open_ = torch.tensor([index for index, item in enumerate(named.concepts) if item.place is None], dtype=torch.long)
    if not len(open_):
        return places
    shards = _renumbered(labels, open_)
    train = features.rows("train")
    rows = train[torch.isin(train, torch.cat([train[:0], *(shard.rows for shard in shards)]))][:SAMPLE]
    aucs = torch.zeros(len(features.place_names), len(open_))
    if len(rows) >= _LEAST_ROWS:
        table = label_table([some_of(shard, torch.isin(shard.rows, rows)) for shard in shards], 0, len(open_), rows)
        for place in range(len(aucs)):
            aucs[place] = _trial(features.at(place).matrix.take(context.store, rows), table.values)
    aucs[FIRST_PART:] += _PART_BONUS
    for column, source in enumerate(open_.tolist()):
        if units := named.concepts[source].units:
            aucs[dictionary.place[units], column] += 2  # more than any AUC
        aucs[parts_named(named.concepts[source].name, features.place_names), column] += 4
    places[open_] = aucs.argmax(0)
    return places


def _trial(values: Tensor, labels: Tensor) -> Tensor:
    """Per concept, the ROC-AUC on every second image of Fisher's discriminant from the others."""
    seen, answers = values[::2], labels[::2]
    means = [
        (answers == value).T.float() @ seen / (answers == value).sum(0)[:, None].clamp(min=1)
        for value in (PRESENT, ABSENT)
    ]
    spread = seen.T.cov()
    spread.diagonal().add_(_SHRINKAGE * spread.diagonal().mean() + 1e-9)
    return roc_auc(values[1::2] @ torch.linalg.solve(spread, (means[0] - means[1]).T), labels[1::2]).nan_to_num(0.5)
