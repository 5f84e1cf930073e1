"""Which images the LLM is shown before any label exists."""

import torch
from torch import Tensor

from mcbm.artifacts.labels import Questionnaire, Questions
from mcbm.context import Context
from mcbm.llm.artifacts import References
from mcbm.llm.packing import CONCEPTS_PER_SHARD
from mcbm.llm.tasks import ChooseFirstRound, ChooseReferences, SplitQuestions
from mcbm.sampling import without
from mcbm.services.annotator.sampling import concept_candidates, targeted_sample


def choose_references(task: ChooseReferences, context: Context) -> References:
    store, named = context.store, context.store.load(task.concepts)
    found = concept_candidates(store.load(task.features), named, "train", task.count, torch.Generator(), context)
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
        found = concept_candidates(features, named, split, own_size, generator, context)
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
    """The LLM is asked concept by concept, so its shards are cut that way."""
    store = context.store
    parts = [store.load(ref) for ref in store.load(task.questionnaire).shards]
    whole = {name: torch.cat([getattr(part, name) for part in parts]) for name in Questions.model_fields}
    sizes = [int(group.sum()) for group in whole["concepts"].unique(return_counts=True)[1].split(CONCEPTS_PER_SHARD)]
    groups = whole["concepts"].argsort(stable=True).split(sizes)
    shards = (Questions(**{name: values[group] for name, values in whole.items()}) for group in groups)
    return Questionnaire(shards=[store.save(shard) for shard in shards])
