"""Name units with the local image-text model."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import PRESENT
from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.artifacts.shards import ShardedMatrix
from mcbm.context import Context, Stages
from mcbm.errors import InputError
from mcbm.image_text import image_text, logit_scale
from mcbm.sampling import spread
from mcbm.services.concept_namer.ban import ClassNameBan
from mcbm.services.concept_namer.examples import choose_examples, highlighted
from mcbm.services.concept_namer.matching import best_matches, contrast, distinct_matches
from mcbm.services.concept_namer.merging import merge
from mcbm.services.concept_namer.narrowing import fitting_domains
from mcbm.services.concept_namer.text_cache import embed_texts
from mcbm.services.concept_namer.vocabulary import Phrase, domains, from_lines
from mcbm.store import Ref, Store
from mcbm.stored_backbone import stored_backbone
from mcbm.tasks import ChoosePhrases, NameLocally

_SAMPLE = 4096


def choose_phrases(task: ChoosePhrases, context: Context) -> Phrasebook:
    """The phrases that suit these images, embedded."""
    features = context.store.load(task.features)
    embed = partial(embed_texts, model=task.model, context=context)
    sample = _training_sample(features, task.embeddings, context.store)
    fitting = fitting_domains(sample[:, 0], task.domain, list(domains().values()), embed)
    groups: list[Sequence[Phrase]] = [domain.phrases for domain in fitting]
    if task.vocabulary is not None:
        groups = [from_lines(task.vocabulary, fitting[0].prompt)]
    phrases = [phrase for group in groups for phrase in group]
    ban = ClassNameBan(features.classes)
    nameable = torch.tensor([phrase.nameable and not ban.offence(phrase.text) for phrase in phrases])
    if not nameable.any():
        raise InputError(
            "Every phrase in the vocabulary gives away a class name. List things that can be seen instead."
        )

    # Each group is embedded alone so that it is cached alone.
    captions = torch.cat([embed([phrase.prompt for phrase in group]) for group in groups])
    names = torch.cat([embed([phrase.text for phrase in group]) for group in groups])
    families = {family: index for index, family in enumerate(dict.fromkeys(phrase.family for phrase in phrases))}
    return Phrasebook(
        texts=[phrase.text for phrase in phrases],
        kinds=[phrase.kind for phrase in phrases],
        nameable=nameable,
        families=torch.tensor([families[phrase.family] for phrase in phrases]),
        # A caption and the bare phrase together agree better with people than either alone.
        embeddings=logit_scale(task.model) * normalize(captions + names, dim=1),
        names=names,
        domains=[domain.name for domain in fitting],
        model=task.model.title,
    )


def name_locally(task: NameLocally, context: Context) -> Concepts:
    store, settings = context.store, task.settings
    features, dictionary, book = store.load(task.features), store.load(task.dictionary), store.load(task.phrasebook)
    examples = choose_examples(features, dictionary, settings.examples, task.seed, store)
    rows = [part for pair in examples for part in pair]
    seen = store.load(task.embeddings).take(store, torch.cat(rows)).split([len(part) for part in rows])
    if settings.saliency:
        backbone = stored_backbone(features.backbone, store, context.device, task.model.precision)
        dimmed = highlighted([pair.strong for pair in examples], dictionary.decoder, features, backbone, store)

    contrasts = torch.zeros(len(examples), len(book.texts))
    for unit in range(len(examples)):
        strong, inactive = book.probabilities(seen[2 * unit]), book.probabilities(seen[2 * unit + 1])
        present = book.verdicts(strong) == PRESENT
        if settings.saliency:
            # The whole images still count: dimming alone would make every unit "dark".
            salient = book.probabilities(image_text(task.model, context.device).embed_images(next(dimmed)))
            strong = torch.cat([strong, salient])
        contrasts[unit] = contrast(strong, inactive, present) * book.nameable
        context.progress.update(task.activity, unit + 1, len(examples))

    if settings.distinct:
        matches = distinct_matches(contrasts, book.probabilities(_training_sample(features, task.embeddings, store)))
    else:
        matches = best_matches(contrasts)
    if not matches:
        raise InputError(
            "No phrase describes any of the model's units. Say what the images show with --domain, or list suitable "
            "phrases with --vocabulary."
        )
    named = [Concept(name=book.texts[p], units=[unit], kind=book.kinds[p], phrase=p) for unit, p in matches]
    concepts = merge(named, book.names[[match.phrase for match in matches]], settings.merge_cosine)
    return Concepts(concepts=concepts, dictionary=task.dictionary, namer=book.model, phrasebook=task.phrasebook)


def _training_sample(features: Features, embeddings: Ref[ShardedMatrix], store: Store) -> Tensor:
    rows = features.rows("train")
    return store.load(embeddings).take(store, rows[spread(len(rows), _SAMPLE)])


STAGES: Stages = {ChoosePhrases: choose_phrases, NameLocally: name_locally}
