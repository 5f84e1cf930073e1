"""Name units with the local image-text model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concept, Concepts, Dictionary
from mcbm.artifacts.data import Features
from mcbm.artifacts.phrasebook import Assessment, Phrasebook
from mcbm.artifacts.shards import ShardedMatrix
from mcbm.context import Context, Stages
from mcbm.errors import InputError
from mcbm.llm.tasks import EmbedNames, MergeNames, NameWithLlm, PlanNaming
from mcbm.models.backbone.stored import stored_backbone
from mcbm.services.concept_namer.examples import choose_examples, salient_regions
from mcbm.services.concept_namer.grounding import ground_phrases
from mcbm.services.concept_namer.llm import stage as llm_stage
from mcbm.services.concept_namer.matching import Tally, among_clear, best_matches, distinct_matches
from mcbm.services.concept_namer.merging import merge
from mcbm.services.concept_namer.phrases import choose_phrases, find_siblings
from mcbm.services.concept_namer.place_naming import name_by_place
from mcbm.services.concept_namer.random_names import draw_names
from mcbm.tasks import ChoosePhrases, DrawNames, FindSiblings, GroundPhrases, NameByPlace, NameLocally

_SAMPLE = 4096


def name_locally(task: NameLocally, context: Context) -> Concepts:
    store, settings = context.store, task.settings
    features, dictionary, book = store.load(task.features), store.load(task.dictionary), store.load(task.phrasebook)
    on_device, embeddings = book.to(context.device), store.load(task.embeddings)
    contrasts = _contrasts(task, features, dictionary, on_device, embeddings, context)
    if settings.distinct:
        images = embeddings.take(store, features.rows("train", _SAMPLE))
        sample = Assessment(*(part.cpu() for part in on_device.assess(images.to(context.device))))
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


def _contrasts(
    task: NameLocally,
    features: Features,
    dictionary: Dictionary,
    book: Phrasebook,
    embeddings: ShardedMatrix,
    context: Context,
) -> Tensor:
    """(units, phrases), from one pass over the strong examples' embeddings and one over the inactive ones'."""
    store, device = context.store, context.device
    examples = choose_examples(features, dictionary, task.settings.examples, task.seed, context)
    (strong, strong_units), (inactive, inactive_units) = map(_with_units, zip(*examples, strict=True))
    regions = None
    if task.settings.saliency:
        backbone = stored_backbone(features.backbone, store, device, task.model.precision)
        regions = salient_regions(strong, strong_units, dictionary.decoder, features, backbone, context)
    tally, done = Tally(len(examples), len(book.texts), device), 0
    for rows, units, active in ((strong, strong_units, True), (inactive, inactive_units, False)):
        for positions, images in embeddings.blocks(store, rows):
            if active and regions is not None:
                images = torch.stack([images[:, 0], images[torch.arange(len(images)), regions[positions]]], dim=1)
            tally.add(units[positions].to(device), book.assess(images.to(device)), strong=active)
            context.progress.update(task.activity, done := done + len(images), len(strong) + len(inactive))
    return tally.contrasts().mul_(book.nameable).cpu()


def _with_units(rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Every unit's rows in one vector, and the unit that each belongs to."""
    return torch.cat(list(rows)), torch.repeat_interleave(torch.tensor([len(part) for part in rows]))


STAGES: Stages = {
    ChoosePhrases: choose_phrases,
    GroundPhrases: ground_phrases,
    NameByPlace: name_by_place,
    FindSiblings: find_siblings,
    NameLocally: name_locally,
    DrawNames: draw_names,
    PlanNaming: llm_stage.plan_naming,
    NameWithLlm: llm_stage.name_with_llm,
    EmbedNames: llm_stage.embed_with_server,
    MergeNames: llm_stage.merge_names,
}
