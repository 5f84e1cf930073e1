"""Name units with the local image-text model."""

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.artifacts.data import Features
from mcbm.artifacts.shards import ShardedMatrix
from mcbm.context import Context, Stages
from mcbm.errors import InputError
from mcbm.llm.tasks import EmbedNames, MergeNames, NameWithLlm, PlanNaming
from mcbm.sampling import spread
from mcbm.services.concept_namer import llm_stage
from mcbm.services.concept_namer.examples import choose_examples, salient_regions
from mcbm.services.concept_namer.matching import among_clear, best_matches, contrast, distinct_matches
from mcbm.services.concept_namer.merging import merge
from mcbm.services.concept_namer.phrases import choose_phrases, find_siblings
from mcbm.store import Ref, Store
from mcbm.stored_backbone import stored_backbone
from mcbm.tasks import ChoosePhrases, FindSiblings, NameLocally

_SAMPLE = 4096


def name_locally(task: NameLocally, context: Context) -> Concepts:
    store, settings = context.store, task.settings
    features, dictionary, book = store.load(task.features), store.load(task.dictionary), store.load(task.phrasebook)
    examples = choose_examples(features, dictionary, settings.examples, task.seed, store)
    embeddings, sizes = store.load(task.embeddings), [len(pair.strong) for pair in examples]
    rows = torch.cat([pair.strong for pair in examples])
    strong = embeddings.take(store, rows)
    inactive = embeddings.take(store, torch.cat([pair.inactive for pair in examples]))
    if settings.saliency:
        backbone = stored_backbone(features.backbone, store, context.device, task.model.precision)
        directions = dictionary.decoder.repeat_interleave(torch.tensor(sizes), dim=0)
        regions = salient_regions(rows, directions, features, backbone, store, context.progress)
        strong = torch.stack([strong[:, 0], strong[torch.arange(len(rows)), regions]], dim=1)

    contrasts = torch.zeros(len(examples), len(book.texts))
    pairs = zip(strong.split(sizes), inactive.split([len(pair.inactive) for pair in examples]), strict=True)
    for unit, (active, others) in enumerate(pairs):
        contrasts[unit] = contrast(book.judge(active), book.judge(others).probabilities) * book.nameable
        context.progress.update(task.activity, unit + 1, len(examples))

    if settings.distinct:
        sample = book.judge(_training_sample(features, task.embeddings, store))
        matches = distinct_matches(among_clear(contrasts, sample.verdicts), sample)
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


STAGES: Stages = {
    ChoosePhrases: choose_phrases,
    FindSiblings: find_siblings,
    NameLocally: name_locally,
    PlanNaming: llm_stage.plan_naming,
    NameWithLlm: llm_stage.name_with_llm,
    EmbedNames: llm_stage.embed_with_server,
    MergeNames: llm_stage.merge_names,
}
