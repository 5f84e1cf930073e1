"""Which images the LLM is shown before any label exists."""

from functools import partial

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concepts, concept_activations
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import Questionnaire, Questions
from mcbm.context import Context
from mcbm.llm.artifacts import References
from mcbm.llm.packing import CONCEPTS_PER_SHARD
from mcbm.llm.tasks import ChooseFirstRound, ChooseReferences, SplitQuestions
from mcbm.sampling import Candidates, find_candidates, without
from mcbm.services.annotator.sampling import targeted_sample
from mcbm.splits import Split
from mcbm.store import Store

_ANCHORS = 25


def choose_references(task: ChooseReferences, context: Context) -> References:
    store, named = context.store, context.store.load(task.concepts)
    found = _candidates(store.load(task.features), named, "train", task.count, torch.Generator(), store)
    return References(rows=[found.strong.of(column).tolist() for column in range(len(named.concepts))])


def choose_first_round(task: ChooseFirstRound, context: Context) -> Questionnaire:
    """Random images that all concepts share, and a few that each one's activation picks, from training and test."""
    store, settings = context.store, task.settings
    features, named = store.load(task.features), store.load(task.concepts)
    generator = torch.Generator().manual_seed(task.seed)
    own: list[list[Tensor]] = [[] for _ in named.concepts]
    shared = []
    for split, (random_size, own_size) in settings.first.items():
        rows = features.rows(split)
        shared.append(rows[torch.randperm(len(rows), generator=generator)[:random_size]])
        found = _candidates(features, named, split, own_size, generator, store)
        for column, parts in enumerate(own):
            parts.append(targeted_sample(found, column, own_size, features.labels))
    random, shards = torch.cat(shared), []
    for group in torch.arange(len(own)).split(CONCEPTS_PER_SHARD):
        targeted = [torch.cat(own[concept]) for concept in group.tolist()]
        asked = [torch.cat([random, without(part, random)]) for part in targeted]
        questions = Questions(
            concepts=group.repeat_interleave(torch.tensor([len(part) for part in asked])).int(),
            rows=torch.cat(asked).int(),
            targeted=torch.cat([torch.isin(*pair) for pair in zip(asked, targeted, strict=True)]),
            random=torch.isin(torch.cat(asked), random),
        )
        shards.append(store.save(questions))
    return Questionnaire(shards=shards)


def split_questions(task: SplitQuestions, context: Context) -> Questionnaire:
    """Smaller shards than the local annotator's, since each call takes seconds."""
    store, shards = context.store, []
    for ref in store.load(task.questionnaire).shards:
        questions = store.load(ref)
        for group in questions.concepts.unique().split(CONCEPTS_PER_SHARD):
            inside = torch.isin(questions.concepts, group)
            shards.append(store.save(Questions(**{name: values[inside] for name, values in questions})))
    return Questionnaire(shards=shards)


def _candidates(
    features: Features, named: Concepts, split: Split, size: int, generator: torch.Generator, store: Store
) -> Candidates:
    rows = features.rows(split)
    return find_candidates(
        features.matrix,
        store,
        rows,
        partial(concept_activations, dictionary=store.load(named.dictionary), concepts=named.concepts),
        columns=len(named.concepts),
        size=min(len(rows), size),
        anchors=_ANCHORS,
        generator=generator,
    )
