"""Name units with a multimodal LLM."""

import json
import threading
from collections import Counter

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.context import Context
from mcbm.llm import prompts
from mcbm.llm.artifacts import NameEmbeddings, NamingPlan, UnitExamples, UnitName, UnitNames
from mcbm.llm.caller import Caller, paid
from mcbm.llm.grids import draw_grid, grid_size, naming_columns
from mcbm.llm.requests import Embedding, Picture, fingerprint, picture_name
from mcbm.llm.responses import ANSWERED, MALFORMED, Unusable
from mcbm.llm.tasks import EmbedNames, MergeNames, NameWithLlm, PlanNaming
from mcbm.models.backbone.stored import stored_backbone
from mcbm.services.concept_namer.ban import ClassNameBan
from mcbm.services.concept_namer.examples import at_their_places, choose_examples, highlighted
from mcbm.services.concept_namer.llm.text_model import embed_names
from mcbm.services.concept_namer.merging import merge
from mcbm.services.concept_namer.vocabulary.builtin import check_digest, words_digest

_UNITS_PER_SHARD = 32
_SAMPLE = 50_000  # training images that rank the units. Rows are ordered by hash, so the first are a fair sample
_NAME_TRIES = 3  # for a name that gives no class away
_NAMES_PER_CALL = 96
_backbone = threading.Lock()  # shards overlap, and share one backbone


def plan_naming(task: PlanNaming, context: Context) -> NamingPlan:
    store = context.store
    features, dictionary = store.load(task.features), store.load(task.dictionary)
    units = torch.arange(len(dictionary.decoder))
    if task.coverage < 1 or task.most < len(units):
        blocks = features.inputs.blocks(store, features.rows("train", _SAMPLE))
        activity = sum((dictionary.activations(block).sum(0) for _, block in blocks), torch.zeros(len(units)))
        activity *= dictionary.peak
        units = useful_units(activity, dictionary.decoder, features.head_weight, task.coverage, task.most)
    examples = choose_examples(features, dictionary, task.examples, task.seed, context)
    shards = [
        UnitExamples(
            units=group,
            strong=[examples[unit].strong.tolist() for unit in group],
            inactive=[examples[unit].inactive.tolist() for unit in group],
        )
        for group in (part.tolist() for part in units.split(_UNITS_PER_SHARD))
    ]
    return NamingPlan(shards=[store.save(shard) for shard in shards])


def useful_units(activity: Tensor, decoder: Tensor, head: Tensor, coverage: float, most: int) -> Tensor:
    """The fewest units that make up `coverage` of all units' effect on the differences between the class logits.

    Where those are over `most`, the ones with the least effect are left out.
    `activity` is (units,) summed activations, `decoder` (units, width) and `head` (classes, width).
    """
    effect, order = (activity * (decoder @ (head - head.mean(0)).T).norm(dim=1)).sort(descending=True)
    needed = int((effect.cumsum(0) < coverage * effect.sum()).sum()) + 1
    return torch.sort(order[: min(needed, most)]).values


@paid(UnitNames)
def name_with_llm(task: NameWithLlm, context: Context, caller: Caller) -> UnitNames:
    check_digest(task.words, words_digest())
    store = context.store
    features, examples = store.load(task.features), store.load(task.examples)
    ban, cropped = ClassNameBan(features.classes), features.pooled is not None
    rows = [strong + inactive for strong, inactive in zip(examples.strong, examples.inactive, strict=True)]
    drawn: list[bytes] = []

    def draw(index: int) -> bytes:
        with _backbone:
            if not drawn:  # all at once, and only if some reply is missing
                backbone = stored_backbone(features.backbone, store, context.device, task.precision)
                dictionary, shown = store.load(task.dictionary), [torch.tensor(part) for part in rows]
                if dictionary.place is None:
                    dimmed = highlighted(shown, dictionary.decoder[examples.units], features, backbone, store)
                else:
                    dimmed = at_their_places(shown, dictionary.place[examples.units], features, backbone, store)
                drawn.extend([draw_grid(images, naming_columns(len(images)), task.pixels) for images in dimmed])
        store.blobs.put(picture_name(fingerprint(drawn[index])), drawn[index])  # saliency may differ on other hardware
        return drawn[index]

    def name(index: int) -> tuple[UnitName | None, str]:
        unit, count, columns = examples.units[index], len(rows[index]), naming_columns(len(rows[index]))
        identity = json.dumps([task.features.digest, task.dictionary.digest, unit, rows[index], task.pixels])
        picture = Picture(identity, *grid_size(count, columns, task.pixels), lambda: draw(index))
        banned: list[str] = []
        replies: list[str] = []
        for _ in range(_NAME_TRIES):
            strong = len(examples.strong[index])
            request = prompts.naming(task.domain, picture, strong, count, columns, banned, cropped=cropped)
            asked = caller.ask(request, prompts.read_name)
            replies += asked.replies
            if asked.value is None:
                return None, asked.outcome
            text, kind = asked.value
            if not text:
                return None, "nameless"
            if not ban.offence(text):
                return UnitName(unit=unit, name=text, kind=kind, replies=replies), ANSWERED
            banned.append(text)
        return None, "banned"

    results = caller.each(name, range(len(rows)))
    return UnitNames(names=[named for named, _ in results if named], outcomes=Counter(end for _, end in results))


class _Vector(BaseModel):
    index: int
    embedding: list[float]


class _Vectors(BaseModel):
    data: list[_Vector]


@paid(NameEmbeddings)
def embed_with_server(task: EmbedNames, context: Context, caller: Caller) -> NameEmbeddings:
    def embed(texts: list[str]) -> Tensor | None:
        def parse(response: str) -> Tensor:
            try:
                vectors = {item.index: item.embedding for item in _Vectors.model_validate_json(response).data}
                return torch.tensor([vectors[index] for index in range(len(texts))])
            except (ValidationError, KeyError, ValueError):
                raise Unusable(MALFORMED) from None

        return caller.ask(Embedding(texts), parse).value

    starts = range(0, len(task.names), _NAMES_PER_CALL)
    parts = caller.each(embed, [task.names[start : start + _NAMES_PER_CALL] for start in starts])
    whole = [part for part in parts if part is not None]
    return NameEmbeddings(values=normalize(torch.cat(whole), dim=1) if len(whole) == len(parts) else None)


def merge_names(task: MergeNames, context: Context) -> Concepts:
    named = [item for ref in task.names for item in context.store.load(ref).names]
    if isinstance(task.embeddings, str):
        embeddings: Tensor | None = embed_names([item.name for item in named], task.embeddings, task.revision)
    else:
        embeddings = context.store.load(task.embeddings).values
    assert embeddings is not None
    concepts = [Concept(name=item.name, units=[item.unit], kind=item.kind) for item in named]
    return Concepts(concepts=merge(concepts, embeddings, task.cosine), dictionary=task.dictionary, namer=task.namer)
