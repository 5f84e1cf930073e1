"""A generated data set as wide as the paper's ImageNet run, stored as extraction and embedding would leave it.

Each image shows a few *parts*, most of them typical of its class. A part has a direction among the features, a phrase,
and that phrase's direction among the embeddings. So every later stage has real work to do.
"""

import hashlib
import io
from typing import NamedTuple

import pyarrow as pa
import timm
import torch
from PIL import Image
from torch.nn.functional import embedding_bag, normalize

from mcbm.artifacts.concepts import Dictionary, SaeHealth
from mcbm.artifacts.data import BackboneWeights, Dataset, Features
from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.artifacts.shards import Matrix, ShardedMatrix, ShardedThumbnails, Thumbnails, photo_shards
from mcbm.services.activation_extractor.models import load_classifier
from mcbm.services.orchestrator.local_model import Local
from mcbm.splits import SPLITS
from mcbm.store import Ref, Store
from mcbm.tasks import ImageTextModel

_REGIONS, _EMBEDDING = 10, 768  # SigLIP 2's, as mcbm stores them
_TYPICAL, _OTHER, _SWAPPED = 12, 8, 0.5  # parts of an image; and how often a typical one gives way to another
_SIBLINGS = 8


class Width(NamedTuple):
    backbone: str = "resnet50"  # untrained: only the report runs it
    units: int = 8192
    phrases: int = 4096
    concepts: int = 2648
    classes: int = 1000


class World(NamedTuple):
    dataset: Ref[Dataset]
    features: Ref[Features]
    dictionary: Ref[Dictionary]  # noisy copies of the parts, since one epoch leaves an autoencoder far from them
    local: Local


def generate(images: int, width: Width, store: Store) -> World:
    torch.manual_seed(0)
    classifier = load_classifier(timm.create_model(width.backbone))
    backbone = store.save(BackboneWeights(spec=classifier.spec, blob=classifier.blob))
    parts = normalize(torch.randn(width.concepts, classifier.spec.width), dim=1)
    phrases = normalize(torch.randn(width.phrases, _EMBEDDING), dim=1)
    typical = torch.randint(width.concepts, (width.classes, _TYPICAL))
    digests = sorted(hashlib.sha256(b"%d" % row).hexdigest() for row in range(images))
    sizes = [len(shard) for shard in photo_shards(digests)]
    labels = torch.randperm(images) % width.classes
    splits = torch.tensor([0] * 7 + [1] + [2] * 2, dtype=torch.int8)[torch.arange(images) % 10]

    feature_shards, embedding_shards = [], []
    for classes in labels.split(sizes):
        shown = torch.randint(width.concepts, (len(classes), _TYPICAL + _OTHER))
        shown[:, :_TYPICAL] = shown[:, :_TYPICAL].where(torch.rand(len(classes), _TYPICAL) < _SWAPPED, typical[classes])
        values = embedding_bag(shown, parts, mode="sum", per_sample_weights=0.5 + torch.rand(shown.shape))
        feature_shards.append(store.save(Matrix(values=values + 0.05 * torch.randn_like(values))))
        regions = embedding_bag(shown.view(len(classes) * _REGIONS, -1), phrases, mode="sum")
        embedding_shards.append(store.save(Matrix(values=normalize(regions).view(-1, _REGIONS, _EMBEDDING).half())))

    names = [f"class {index}" for index in range(width.classes)]
    photos = pa.table({"digest": digests, "name": [f"{row}.jpg" for row in range(images)]})
    head = {"head_weight": 1.5 * parts[typical].sum(1), "head_bias": torch.zeros(width.classes)}
    features = Features(
        classes=names,
        photos=photos,
        skipped={},
        labels=labels,
        splits=splits,
        matrix=ShardedMatrix(shards=feature_shards, sizes=sizes),
        thumbnails=_thumbnails(sizes, store),
        backbone=backbone,
        black_box="checkpoint",
        saw_validation=False,
        **head,
    )
    listed = photos.append_column("label", [labels.numpy()]).append_column("split", [[SPLITS[at] for at in splits]])
    model = ImageTextModel(name="generated", revision="0", precision="float32")
    return World(
        store.save(Dataset(classes=names, photos=listed, made_splits=[], backbone=backbone, **head)),
        store.save(features),
        store.save(_dictionary(parts, width.units)),
        Local(model, store.save(ShardedMatrix(shards=embedding_shards, sizes=sizes)), store.save(_phrasebook(phrases))),
    )


def _thumbnails(sizes: list[int], store: Store) -> ShardedThumbnails:
    """One picture for all, so that shards of one size are stored once."""
    file = io.BytesIO()
    Image.effect_noise((32, 32), 60).resize((224, 224)).convert("RGB").save(file, "JPEG")
    shards = {size: store.save(Thumbnails(table=pa.table({"jpeg": [file.getvalue()] * size}))) for size in set(sizes)}
    return ShardedThumbnails(shards=[shards[size] for size in sizes], sizes=sizes)


def _dictionary(parts: torch.Tensor, units: int) -> Dictionary:
    noise = normalize(torch.randn(units, parts.shape[1]), dim=1)
    directions = normalize(parts[torch.arange(units) % len(parts)] + 0.3 * noise, dim=1)
    health = SaeHealth(**dict.fromkeys(SaeHealth.model_fields, 0))
    bias, peak = torch.full((units,), -0.45), torch.ones(units)
    return Dictionary(encoder=directions, encoder_bias=bias, decoder=directions, peak=peak, health=health)


def _phrasebook(phrases: torch.Tensor) -> Phrasebook:
    everyone = torch.ones(len(phrases), dtype=torch.bool)
    return Phrasebook(
        texts=[f"part {index}" for index in range(len(phrases))],
        kinds=[""] * len(phrases),
        nameable=everyone,
        optional=everyone,
        families=torch.arange(len(phrases)) // _SIBLINGS,
        embeddings=20 * phrases,
        names=phrases,
        prompt="{}",
        domains=[],
        specialist=False,
        model="generated",
    )
