"""Build the phrasebook that the local model names and labels with."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.concepts import Concepts
from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.models.image_text import logit_scale
from mcbm.services.concept_namer.ban import ClassNameBan
from mcbm.services.concept_namer.domains import fitting_domains
from mcbm.services.concept_namer.text_cache import embed_texts
from mcbm.services.concept_namer.vocabulary import Phrase, domains, from_lines
from mcbm.services.concept_namer.vocabulary.builtin import check_digest, vocabulary_digest, words_digest
from mcbm.tasks import ChoosePhrases, FindSiblings, ImageTextModel

_VOTERS = 2048  # images that choose the domains


def choose_phrases(task: ChoosePhrases, context: Context) -> Phrasebook:
    """The phrases that suit these images, embedded."""
    check_digest(task.builtin, vocabulary_digest())
    store = context.store
    features = store.load(task.features)
    voters = store.load(task.embeddings).take(store, features.rows("train", _VOTERS))[:, 0]
    embed = partial(embed_texts, model=task.model, context=context)
    fitting = fitting_domains(voters, task.domain, list(domains().values()), embed)
    groups: list[Sequence[Phrase]] = [domain.phrases for domain in fitting]
    if task.vocabulary is not None:
        groups = [from_lines(task.vocabulary, fitting[0].prompt)]
    # Plain captions set the bar where no phrase fits an image, as happens with a short vocabulary.
    groups.append([Phrase(cue, cue, "cues", "", cue, nameable=False) for domain in fitting for cue in domain.cues])
    phrases = [phrase for group in groups for phrase in group]
    ban = ClassNameBan(features.classes)
    nameable = torch.tensor([phrase.nameable and not ban.offence(phrase.text) for phrase in phrases])
    if not nameable.any():
        raise InputError("Every phrase in the vocabulary gives away a class name. List things that can be seen.")

    embedded = [_embed(group, task.model, context) for group in groups]  # each alone, so that it is cached alone
    families = {family: index for index, family in enumerate(dict.fromkeys(phrase.family for phrase in phrases))}
    mixed = fitting if task.vocabulary is None and len(fitting) > 1 else []
    return Phrasebook(
        texts=[phrase.text for phrase in phrases],
        kinds=[phrase.kind for phrase in phrases],
        nameable=nameable,
        optional=torch.tensor([phrase.optional for phrase in phrases]),
        families=torch.tensor([families[phrase.family] for phrase in phrases]),
        embeddings=torch.cat([embeddings for embeddings, _ in embedded]),
        names=torch.cat([names for _, names in embedded]),
        domain_sizes=[len(domain.phrases) for domain in mixed],
        cue_sizes=[len(domain.cues) for domain in mixed],
        prompt=fitting[0].prompt,
        domains=[domain.name for domain in fitting],
        specialist=fitting[0].specialist,
        model=task.model.title,
    )


def find_siblings(task: FindSiblings, context: Context) -> Concepts:
    """Let the local model label concepts by their names alone, wherever the names came from."""
    check_digest(task.words, words_digest())
    named, book = context.store.load(task.concepts), context.store.load(task.phrasebook)
    known = {text.casefold() for text in book.texts}
    if new := [name for name in dict.fromkeys(named.names) if name.casefold() not in known]:
        book = _extended(book, new, task.model, context)
    places = {text.casefold(): place for place, text in reversed(list(enumerate(book.texts)))}
    concepts = [concept.model_copy(update={"phrase": places[concept.name.casefold()]}) for concept in named.concepts]
    return named.model_copy(update={"concepts": concepts, "phrasebook": context.store.save(book)})


def _extended(book: Phrasebook, names: list[str], model: ImageTextModel, context: Context) -> Phrasebook:
    """Give each name a family of its own, with copies of the phrases whose wording makes them its alternatives."""
    worded = from_lines([*names, *book.texts], book.prompt)
    by_text = {phrase.text: phrase for phrase in worded}
    added = [by_text.get(name) or replace(from_lines([name], book.prompt)[0], text=name) for name in names]
    members: dict[str, list[int]] = {}
    for place, text in enumerate(book.texts):
        if text in by_text:
            members.setdefault(by_text[text].family, []).append(place)
    start, first = len(book.texts), int(book.families.max()) + 1
    sources, families = list(range(start)), book.families.tolist()
    for offset, phrase in enumerate(added):
        family = [start + offset, *members.get(phrase.family, [])]
        sources += family
        families += [first + offset] * len(family)
    embeddings, bare = _embed(added, model, context)
    texts, kinds = book.texts + names, book.kinds + [phrase.kind for phrase in added]
    extra = len(sources) - start
    return book.model_copy(
        update={
            "texts": [texts[source] for source in sources],
            "kinds": [kinds[source] for source in sources],
            "nameable": torch.cat([book.nameable, book.nameable.new_zeros(extra)]),
            "optional": torch.cat([book.optional, book.optional.new_ones(extra)]),
            "families": torch.tensor(families),
            "embeddings": torch.cat([book.embeddings, embeddings])[sources],
            "names": torch.cat([book.names, bare])[sources],
        }
    )


def _embed(phrases: Sequence[Phrase], model: ImageTextModel, context: Context) -> tuple[Tensor, Tensor]:
    """To assess by, and bare. A caption and the bare phrase together agree better with people than either alone."""
    captions = embed_texts([phrase.prompt for phrase in phrases], model, context)
    bare = embed_texts([phrase.text for phrase in phrases], model, context)
    return logit_scale(model) * normalize(captions + bare, dim=1), bare
