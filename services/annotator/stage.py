"""A name is only a hypothesis, so each concept gets labels of its own."""

import torch
from torch import Tensor

from mcbm.artifacts.labels import Labels, Questionnaire
from mcbm.artifacts.places import assessments
from mcbm.context import Context, Stages
from mcbm.errors import InputError
from mcbm.llm.tasks import ChooseFirstRound, ChooseReferences, LabelWithLlm, SplitQuestions, TryLlm
from mcbm.services.annotator.audit import plan_audit
from mcbm.services.annotator.llm import sampling as llm_sampling
from mcbm.services.annotator.llm import stage as llm_stage
from mcbm.services.annotator.questions import by_image
from mcbm.services.annotator.sampling import POOL, SHARES, concept_candidates, targeted_sample
from mcbm.tasks import ChooseImages, LabelLocally, PlanAudit


def choose_images(task: ChooseImages, context: Context) -> Questionnaire:
    store, settings = context.store, task.settings
    features, named = store.load(task.features), store.load(task.concepts)
    generator = torch.Generator().manual_seed(task.seed)
    targeted: list[list[Tensor]] = [[] for _ in named.concepts]
    random = []
    for done, (split, share) in enumerate(SHARES.items()):
        context.progress.update(task.activity, done, len(SHARES))
        rows, size = features.rows(split), round(share * settings.labels)
        found = concept_candidates(features, named, split, POOL * size // 2, generator, context)
        for column, parts in enumerate(targeted):
            parts.append(targeted_sample(found, column, size, features.labels))
        random.append(rows[torch.randperm(len(rows), generator=generator)[: settings.random_labels]])
    shards = by_image(torch.arange(len(targeted)), torch.cat(random), [torch.cat(parts) for parts in targeted])
    return Questionnaire(shards=[store.save(shard) for shard in shards])


def label_locally(task: LabelLocally, context: Context) -> Labels:
    store = context.store
    questions, named = store.load(task.questions), store.load(task.concepts)
    if named.phrasebook is None:
        raise InputError("These concepts have no phrase embeddings, so the local model cannot label them.")
    book = store.load(named.phrasebook)
    concepts, columns = questions.concepts.unique(return_inverse=True)
    listings = [book.rows_of(named.concepts[concept].phrase or 0) for concept in concepts.tolist()]
    most = max(map(len, listings))
    phrases = torch.tensor([(listing * most)[:most] for listing in listings])  # a phrase holds where any listing does
    rows, places = questions.rows.unique(return_inverse=True)
    verdicts = torch.empty(len(rows), len(concepts), dtype=torch.int8)
    degrees = torch.empty(verdicts.shape, dtype=torch.float16)
    for positions, assessment in assessments(task.embeddings, book, rows, store, context.device):
        probabilities, best = assessment.probabilities[:, phrases].max(2, keepdim=True)
        verdicts[positions] = assessment.verdicts[:, phrases].gather(2, best)[..., 0].cpu()
        degrees[positions] = probabilities[..., 0].half().cpu()
    return Labels(
        **dict(questions),
        values=verdicts[places, columns],
        degrees=degrees[places, columns],
        annotator=book.model,
        standing="lay model" if book.specialist else "model",
    )


STAGES: Stages = {
    ChooseImages: choose_images,
    PlanAudit: plan_audit,
    LabelLocally: label_locally,
    ChooseFirstRound: llm_sampling.choose_first_round,
    ChooseReferences: llm_sampling.choose_references,
    SplitQuestions: llm_sampling.split_questions,
    TryLlm: llm_stage.try_llm,
    LabelWithLlm: llm_stage.label_with_llm,
}
