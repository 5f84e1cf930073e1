"""Every image's features at each place, computed as a served model will compute them."""

import torch

from mcbm.artifacts.data import Features
from mcbm.artifacts.places import Pooled
from mcbm.artifacts.shards import Matrix, PlacedMatrix, ShardedMatrix
from mcbm.context import Context
from mcbm.models.backbone.locator import Locator
from mcbm.models.backbone.stored import stored_backbone
from mcbm.services.activation_extractor.extraction import Failure, extract
from mcbm.tasks import AssemblePlaces, Pool


def pool_shard(task: Pool, context: Context) -> Pooled:
    assert context.photos is not None
    store = context.store
    backbone = stored_backbone(task.backbone, store, context.device, task.precision)
    locator = Locator.from_bytes(store.load(task.locator).blob, context.device)
    results = extract(task.photos, context.photos.open(task.photos), backbone, locator)
    values = [result.features.half() for result in results if not isinstance(result, Failure)]
    return Pooled(places=[store.save(Matrix(values=torch.stack(place))) for place in zip(*values, strict=True)])


def assemble_places(task: AssemblePlaces, context: Context) -> Features:
    store = context.store
    features, book = store.load(task.features), store.load(store.load(task.grounding).phrasebook)
    shards = zip(*(places for ref in task.shards if (places := store.load(ref).places)), strict=True)
    pooled = PlacedMatrix(places=[ShardedMatrix(shards=list(refs), sizes=features.matrix.sizes) for refs in shards])
    # On a specialist's images the parts are found again and again, but may not be the ones that they are called.
    parts = ["" if book.specialist else part.partition("/")[0] for part in book.parts]
    update = {
        "pooled": pooled,
        "locator": store.load(task.locator).blob,
        "place_names": ["object", "surroundings", *parts],
    }
    return features.model_copy(update=update)
