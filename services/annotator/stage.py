"""A name is only a hypothesis, so each concept gets labels of its own."""

from functools import partial

import torch
from torch import Tensor

from mcbm.artifacts.concepts import concept_activations
from mcbm.artifacts.labels import Labels, Questionnaire, Questions
from mcbm.context import Context, Stages
from mcbm.errors import InputError
from mcbm.llm.tasks import ChooseFirstRound, ChooseReferences, LabelWithLlm, SplitQuestions, TryLlm
from mcbm.sampling import find_candidates
from mcbm.services.annotator import llm_sampling, llm_stage
from mcbm.services.annotator.sampling import POOL, SHARES, targeted_sample
from mcbm.tasks import ChooseImages, LabelLocally

_CONCEPTS_PER_SHARD = 32
_ANCHORS = 25


def choose_images(task: ChooseImages, context: Context) -> Questionnaire:
    store, settings = context.store, task.settings
    features, named = store.load(task.features), store.load(task.concepts)
    concepts = named.concepts
    activations = partial(concept_activations, dictionary=store.load(named.dictionary), concepts=concepts)
    generator = torch.Generator().manual_seed(task.seed)
    targeted: list[list[Tensor]] = [[] for _ in concepts]
    random = []
    for done, (split, share) in enumerate(SHARES.items()):
        context.progress.update(task.activity, done, len(SHARES))
        rows, size = features.rows(split), round(share * settings.labels)
        found = find_candidates(
            features.matrix,
            store,
            rows,
            activations,
            columns=len(concepts),
            size=min(len(rows), POOL * size // 2),
            anchors=_ANCHORS,
            generator=generator,
        )
        for column, parts in enumerate(targeted):
            parts.append(targeted_sample(found, column, size, features.labels))
        random.append(rows[torch.randperm(len(rows), generator=generator)[: settings.random_labels]])
    shards = torch.arange(len(concepts)).split(_CONCEPTS_PER_SHARD)
    questions = (_questions({c: torch.cat(targeted[c]) for c in shard.tolist()}, torch.cat(random)) for shard in shards)
    return Questionnaire(shards=[store.save(shard) for shard in questions])


def _questions(targeted: dict[int, Tensor], random: Tensor) -> Questions:
    """Each concept on its own rows and on the random ones, which all concepts share."""
    rows = {concept: torch.cat([own, random]).unique() for concept, own in targeted.items()}
    return Questions(
        concepts=torch.cat([torch.full_like(part, concept) for concept, part in rows.items()]).int(),
        rows=torch.cat(list(rows.values())).int(),
        targeted=torch.cat([torch.isin(part, targeted[concept]) for concept, part in rows.items()]),
        random=torch.cat([torch.isin(part, random) for part in rows.values()]),
    )


def label_locally(task: LabelLocally, context: Context) -> Labels:
    store = context.store
    questions, named = store.load(task.questions), store.load(task.concepts)
    if named.phrasebook is None:
        raise InputError("These concepts have no phrase embeddings, so the local model cannot label them.")
    book = store.load(named.phrasebook)
    concepts, columns = questions.concepts.unique(return_inverse=True)
    phrases = torch.tensor([named.concepts[concept].phrase for concept in concepts.tolist()])
    rows, places = questions.rows.unique(return_inverse=True)
    verdicts = torch.empty(len(rows), len(concepts), dtype=torch.int8)
    degrees = torch.empty(verdicts.shape, dtype=torch.float16)
    for positions, images in store.load(task.embeddings).blocks(store, rows):
        judgement = book.judge(images)
        verdicts[positions], degrees[positions] = (
            judgement.verdicts[:, phrases],
            judgement.probabilities[:, phrases].half(),
        )
    return Labels(
        **dict(questions),
        values=verdicts[places, columns],
        degrees=degrees[places, columns],
        annotator=book.model,
        standing="lay model" if book.specialist else "model",
    )


STAGES: Stages = {
    ChooseImages: choose_images,
    LabelLocally: label_locally,
    ChooseFirstRound: llm_sampling.choose_first_round,
    ChooseReferences: llm_sampling.choose_references,
    SplitQuestions: llm_sampling.split_questions,
    TryLlm: llm_stage.try_llm,
    LabelWithLlm: llm_stage.label_with_llm,
}
