"""Extract features and embeddings shard by shard, then join the shards to their classes and a black box."""

import pyarrow as pa
import torch
from torch import Tensor

from mcbm.artifacts.data import Extracted, Features
from mcbm.artifacts.shards import Matrix, ShardedMatrix, ShardedThumbnails, Thumbnails
from mcbm.context import Context, Stages
from mcbm.errors import InputError
from mcbm.models.backbone.stored import stored_backbone
from mcbm.models.image_text import image_text
from mcbm.sampling import covering_sample
from mcbm.services.activation_extractor.extraction import Failure, Seen, extract
from mcbm.services.activation_extractor.intake import Skipped, check_damage
from mcbm.services.activation_extractor.intake.duplicates import earlier_twins
from mcbm.services.activation_extractor.places.inspection import inspect
from mcbm.services.activation_extractor.places.locating import train_locator
from mcbm.services.activation_extractor.places.pooling import assemble_places, pool_shard
from mcbm.services.activation_extractor.probe import Probe, fit_probe
from mcbm.splits import SPLITS, Split
from mcbm.store import Store
from mcbm.tasks import Assemble, AssemblePlaces, Embed, Extract, Inspect, Pool, TrainLocator

_PROBE_IMAGES = {"train": 200_000, "validation": 20_000}


def extract_shard(task: Extract, context: Context) -> Extracted:
    assert context.photos is not None
    backbone = stored_backbone(task.backbone, context.store, context.device, task.precision)
    results = list(extract(task.photos, context.photos.open(task.photos), backbone))
    seen = [result for result in results if isinstance(result, Seen)]
    features = torch.stack([image.features for image in seen]) if seen else torch.empty(0, backbone.spec.width)
    thumbnails = pa.table({"jpeg": pa.array([image.thumbnail for image in seen], pa.binary())})
    return Extracted(
        digests=[image.digest for image in seen],
        failures={result.digest: result.reason for result in results if isinstance(result, Failure)},
        features=context.store.save(Matrix(values=features)),
        thumbnails=context.store.save(Thumbnails(table=thumbnails)),
    )


def assemble(task: Assemble, context: Context) -> Features:
    store = context.store
    dataset, shards = store.load(task.dataset), [store.load(ref) for ref in task.shards]
    index = {digest: row for row, digest in enumerate(dataset.photos["digest"].to_pylist())}
    skipped = [
        Skipped(dataset.photos["name"][index[digest]].as_py(), reason)
        for shard in shards
        for digest, reason in shard.failures.items()
    ]
    check_damage(skipped, len(index))
    shards = [shard for shard in shards if shard.digests]
    photos = dataset.photos.take([index[digest] for shard in shards for digest in shard.digests])
    labels = torch.tensor(photos["label"].to_pylist())
    splits = torch.tensor([SPLITS.index(split) for split in photos["split"].to_pylist()], dtype=torch.int8)
    if len(splits.unique()) < len(SPLITS) or len(labels[splits == 0].unique()) < len(dataset.classes):
        raise InputError(f"A class or a split has no image left without {skipped[0].path}: {skipped[0].reason}")

    names = photos["name"].to_pylist()
    twins = earlier_twins((jpeg for shard in shards for jpeg in _jpegs(shard, store)), splits.tolist())
    splits[list(twins)] = splits[list(twins.values())]
    if len(splits.unique()) < len(SPLITS):
        copy, original = next(iter(twins.items()))
        raise InputError(
            f"Every image of a held-out split looks to the model exactly like one that it learns from, as "
            f"{names[copy]} does like {names[original]}. Add other images, and check the preprocess settings."
        )

    sizes = [len(shard.digests) for shard in shards]
    matrix = ShardedMatrix(shards=[shard.features for shard in shards], sizes=sizes)
    if dataset.head_weight is None or dataset.head_bias is None:
        head = _probe(matrix, labels, splits, len(dataset.classes), context)
    else:
        head = Probe(dataset.head_weight, dataset.head_bias)
    return Features(
        classes=dataset.classes,
        photos=photos.select(["digest", "name"]),
        skipped={file.path: file.reason for file in skipped},
        repeats={names[copy]: names[original] for copy, original in twins.items()},
        labels=labels,
        splits=splits,
        matrix=matrix,
        thumbnails=ShardedThumbnails(shards=[shard.thumbnails for shard in shards], sizes=sizes),
        backbone=dataset.backbone,
        black_box="probe" if dataset.head_weight is None else "checkpoint",
        saw_validation=dataset.head_weight is not None and "validation" in dataset.made_splits,
        head_weight=head.weight,
        head_bias=head.bias,
    )


def _jpegs(shard: Extracted, store: Store) -> list[bytes]:
    files: list[bytes] = store.load(shard.thumbnails).table["jpeg"].to_pylist()
    return files


def _probe(matrix: ShardedMatrix, labels: Tensor, splits: Tensor, classes: int, context: Context) -> Probe:
    def sample(split: Split) -> tuple[Tensor, Tensor]:
        rows = covering_sample((splits == SPLITS.index(split)).nonzero()[:, 0], labels, _PROBE_IMAGES[split])
        return matrix.take(context.store, rows).to(context.device), labels[rows].to(context.device)

    return fit_probe(*sample("train"), *sample("validation"), classes)


def embed_shard(task: Embed, context: Context) -> Matrix:
    """The local image-text model's view of each image, which naming and labelling share."""
    images = context.store.load(task.thumbnails).images()
    return Matrix(values=image_text(task.model, context.device).embed_images(images).half())


STAGES: Stages = {
    Extract: extract_shard,
    Assemble: assemble,
    Embed: embed_shard,
    Inspect: inspect,
    TrainLocator: train_locator,
    Pool: pool_shard,
    AssemblePlaces: assemble_places,
}
