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
from mcbm.images.colours import colours_in
from mcbm.models.image_text import logit_scale
from mcbm.services.concept_namer.ban import ClassNameBan
from mcbm.services.concept_namer.domains import fitting_domains
from mcbm.services.concept_namer.text_cache import embed_texts
from mcbm.services.concept_namer.vocabulary import Domain, Phrase, domains, from_lines
from mcbm.services.concept_namer.vocabulary.builtin import check_digest, vocabulary_digest, words_digest
from mcbm.services.concept_namer.vocabulary.parts import MAX_PARTS, own_parts, places_of
from mcbm.services.concept_namer.vocabulary.vague import vague_phrases
from mcbm.tasks import ChoosePhrases, FindSiblings, GroundPhrases, ImageTextModel

_VOTERS = 2048  # images that choose the domains


def choose_phrases(task: ChoosePhrases, context: Context) -> Phrasebook:
    """The phrases that suit these images, embedded."""
    check_digest(task.builtin, vocabulary_digest())
    store = context.store
    features = store.load(task.features)
    voters = store.load(task.embeddings).take(store, features.rows("train", _VOTERS))[:, 0]
    return phrasebook(fitting(voters, task, context), task, context, grounded=False)


def fitting(voters: Tensor, task: ChoosePhrases | GroundPhrases, context: Context) -> list[Domain]:
    """The domains that the embeddings of some images, (images, width), vote for."""
    embed = partial(embed_texts, model=task.model, context=context)
    return fitting_domains(voters, task.domain, list(domains().values()), embed)


def phrasebook(
    chosen: Sequence[Domain], task: ChoosePhrases | GroundPhrases, context: Context, *, grounded: bool
) -> Phrasebook:
    """The `chosen` domains' phrases, or the user's own. A `grounded` book can assess them place by place."""
    groups = [[*domain.phrases, *(vague_phrases(domain) if grounded else ())] for domain in chosen]
    parts = list(dict.fromkeys(part for domain in chosen for part in domain.parts))[:MAX_PARTS]
    mixed = list(zip(chosen, groups, strict=True)) if task.vocabulary is None and len(chosen) > 1 else []
    if task.vocabulary is not None:
        groups = [from_lines(task.vocabulary, chosen[0].prompt)]
        parts = own_parts(groups[0], parts)
    # Plain captions set the bar where no phrase fits an image, as happens with a short vocabulary.
    groups.append([Phrase(cue, cue, "cues", "", cue, nameable=False) for domain in chosen for cue in domain.cues])
    phrases = [phrase for group in groups for phrase in group]
    ban = ClassNameBan(
        task.classes if isinstance(task, GroundPhrases) else context.store.field(task.features, "classes")
    )
    nameable = torch.tensor([phrase.nameable and not ban.offence(phrase.text) for phrase in phrases])
    if not nameable.any():
        raise InputError("Every phrase in the vocabulary gives away a class name. List things that can be seen.")

    embedded = [_embed(group, task.model, context) for group in groups]  # each alone, so that it is cached alone
    families = {family: index for index, family in enumerate(dict.fromkeys(phrase.family for phrase in phrases))}
    # A foil says that a family's things may be missing. At one place, it is too weak a rival to say when.
    foiled = {phrase.family for phrase in phrases if grounded and not (phrase.nameable or phrase.vague)}
    book = Phrasebook(
        texts=[phrase.text for phrase in phrases],
        kinds=[phrase.kind for phrase in phrases],
        nameable=nameable,
        optional=torch.tensor([phrase.optional or phrase.family in foiled for phrase in phrases]),
        families=torch.tensor([families[phrase.family] for phrase in phrases]),
        embeddings=torch.cat([embeddings for embeddings, _ in embedded]),
        names=torch.cat([names for _, names in embedded]),
        domain_sizes=[len(group) for _, group in mixed],
        cue_sizes=[len(domain.cues) for domain, _ in mixed],
        prompt=chosen[0].prompt,
        domains=[domain.name for domain in chosen],
        specialist=chosen[0].specialist,
        model=task.model.title,
    )
    return book.model_copy(update={"parts": parts, **_grounds(phrases, parts)}) if grounded else book


def _grounds(phrases: Sequence[Phrase], parts: Sequence[str]) -> dict[str, Tensor]:
    """The fields that a phrasebook needs to assess these phrases place by place."""
    named = [colours_in(phrase.text) or [-1] for phrase in phrases]
    return {
        "place": torch.tensor(places_of(phrases, parts)),
        "colours": torch.tensor([[colours[0], colours[-1]] for colours in named]),
        "vague": torch.tensor([phrase.vague for phrase in phrases]),
    }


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
        rivals = members.get(phrase.family, [])
        if book.place is not None:
            rivals = [row for row in rivals if _rules_out(book.texts[row], phrase.text)]
        family = [start + offset, *rivals]
        sources += family
        families += [first + offset] * len(family)
    embeddings, bare = _embed(added, model, context)
    texts, kinds = book.texts + names, book.kinds + [phrase.kind for phrase in added]
    extra = len(sources) - start
    # Pixels vouch for a colour, so such a name need not outdo the vocabulary's own wording of the same thing.
    optional = [book.place is None or not colours_in(texts[source]) for source in sources[start:]]
    grounds = _grounds(added, book.parts) if book.place is not None else {}
    return book.model_copy(
        update={name: torch.cat([getattr(book, name), values])[sources] for name, values in grounds.items()}
        | {
            "texts": [texts[source] for source in sources],
            "kinds": [kinds[source] for source in sources],
            "nameable": torch.cat([book.nameable, book.nameable.new_zeros(extra)]),
            "optional": torch.cat([book.optional, torch.tensor(optional)]),
            "families": torch.tensor(families),
            "embeddings": torch.cat([book.embeddings, embeddings])[sources],
            "names": torch.cat([book.names, bare])[sources],
        }
    )


def _rules_out(rival: str, name: str) -> bool:
    """Neither "crimson circle" nor "large circle" is an alternative to "red circle"."""
    theirs, ours = set(colours_in(rival)), set(colours_in(name))
    return theirs.isdisjoint(ours) and bool(theirs) == bool(ours)


def _embed(phrases: Sequence[Phrase], model: ImageTextModel, context: Context) -> tuple[Tensor, Tensor]:
    """To assess by, and bare. A caption and the bare phrase together agree better with people than either alone."""

    def each(texts: list[str]) -> Tensor:
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        return embed_texts(list(places), model, context)[[places[text] for text in texts]]

    captions, bare = each([phrase.prompt for phrase in phrases]), each([phrase.text for phrase in phrases])
    return logit_scale(model) * normalize(captions + bare, dim=1), bare
