"""Everything that is checked before a run spends time: the images, the classifier, and that the two belong together."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path

import pyarrow as pa
import torch
from torch import Tensor

from mcbm.artifacts.data import BackboneWeights, Dataset
from mcbm.errors import McbmError, UnavailableError
from mcbm.images.decode import read_bytes
from mcbm.models.backbone.runtime import Backbone
from mcbm.numerics.device import best_device, choose_precision
from mcbm.progress import Progress
from mcbm.services.activation_extractor.extraction import Seen, extract
from mcbm.services.activation_extractor.intake import Catalog, Photo, read_catalog
from mcbm.services.activation_extractor.models import (
    AlignedHead,
    Classifier,
    NoHead,
    align_head,
    check_head,
    load_classifier,
)
from mcbm.settings.run import FitSettings, Precision
from mcbm.store import Ref, Store
from mcbm.text_files import read_lines

# The head is checked on this many training images, or more where there are many classes.
_SAMPLE, _SAMPLE_PER_CLASS = 128, 8
# bfloat16 may move the log-probabilities of this many images by this share of how much they differ between images.
_PRECISION_SAMPLE, _ROUNDING = 16, 0.02


class LocalPhotos:
    """The user's own files, found by content."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self._paths = {photo.digest: photo.path for photo in photos}

    def open(self, digests: Sequence[str]) -> Callable[[str], bytes]:
        return self._read

    def _read(self, digest: str) -> bytes:
        path = self._paths[digest]
        try:
            data = read_bytes(path)
        except McbmError as error:
            raise UnavailableError(f"{path} could be read when the run began, but not now: {error}") from None
        if hashlib.sha256(data).hexdigest() != digest:
            raise UnavailableError(f"{path} changed during the run. Run the same command again.")
        return data


@dataclass(frozen=True)
class Prepared:
    catalog: Catalog
    classifier: Classifier
    head: AlignedHead | NoHead
    sample_accuracy: float | None  # of the head, on a class-balanced sample of training images
    vocabulary: list[str] | None

    def save(self, store: Store) -> Ref[Dataset]:
        photos, head = self.catalog.photos, self.head if isinstance(self.head, AlignedHead) else None
        columns = {name: [getattr(photo, name) for photo in photos] for name in ("digest", "name", "label", "split")}
        dataset = Dataset(
            classes=self.catalog.classes,
            photos=pa.table(columns),
            made_splits=list(self.catalog.made_splits),
            backbone=store.save(BackboneWeights(spec=self.classifier.spec, blob=self.classifier.blob)),
            head_weight=head.weight if head else None,
            head_bias=head.bias if head else None,
            vocabulary=self.vocabulary,
        )
        return store.save(dataset)


def prepare(
    data: Path,
    settings: FitSettings,
    progress: Progress,
    module: torch.nn.Module | None = None,
    transform: object | None = None,
) -> Prepared:
    """Read the data and the classifier, which is `module` if there is one. Nothing is written."""
    class_list = read_lines(settings.classes) if settings.classes else None
    vocabulary = read_lines(settings.vocabulary) if settings.vocabulary else None
    catalog = read_catalog(data, seed=settings.seed, **dict(settings.split), progress=progress)
    progress.update("Loading the model", 0, 1)
    classifier = load_classifier(
        settings.model if module is None else module,
        weights=settings.weights,
        preprocess=settings.preprocess,
        feature_layer=settings.feature_layer,
        transform=transform,
    )
    head = align_head(classifier, catalog.classes, class_list, data=str(data))
    accuracy = None
    if isinstance(head, NoHead):
        progress.note(head.reason)
    else:
        if settings.precision == "auto" and not _bears_bfloat16(classifier, head, catalog):
            classifier = replace(classifier, spec=classifier.spec.model_copy(update={"needs_float32": True}))
        accuracy = _try_head(classifier, head, catalog, choose_precision(settings.precision))
        if classifier.own_weights and "test" in catalog.made_splits:
            progress.note(
                "If your model was trained on these images, it has seen the held-out ones too, and the test figures "
                "will flatter it. Give a test split of images that it has never seen."
            )
    progress.update("Loading the model", 1, 1)
    return Prepared(catalog, classifier, head, accuracy, vocabulary)


def _by_class(catalog: Catalog) -> list[list[Photo]]:
    training: list[list[Photo]] = [[] for _ in catalog.classes]
    for photo in catalog.photos:
        if photo.split == "train":
            training[photo.label].append(photo)
    return training


def _logits(
    classifier: Classifier, head: AlignedHead, photos: list[Photo], precision: Precision
) -> tuple[Tensor, Tensor]:
    """The logits (images, classes) and labels (images,) of the photos that can be decoded."""
    labels = {photo.digest: photo.label for photo in photos}
    backbone = Backbone(classifier.spec, classifier.blob, best_device(), precision)
    results = extract(list(labels), LocalPhotos(photos).open(list(labels)), backbone)
    seen = [result for result in results if isinstance(result, Seen)]
    features = torch.stack([image.features for image in seen]) if seen else torch.empty(0, classifier.spec.width)
    return features @ head.weight.T + head.bias, torch.tensor([labels[image.digest] for image in seen])


def _bears_bfloat16(classifier: Classifier, head: AlignedHead, catalog: Catalog) -> bool:
    """Whether the head stays the user's own in bfloat16. One that reads small changes in large features does not.

    Hardware without bfloat16 cannot tell, and a server that it sends the run to must then not use it either.
    """
    if choose_precision("auto") != "bfloat16":
        return False
    in_turn = (photo for photos in zip_longest(*_by_class(catalog)) for photo in photos if photo)
    sample = list(islice(in_turn, _PRECISION_SAMPLE))
    exact = _logits(classifier, head, sample, "float32")[0].log_softmax(1)
    rounded = _logits(classifier, head, sample, "bfloat16")[0].log_softmax(1)
    return bool((rounded - exact).norm() <= _ROUNDING * (exact - exact.mean(0)).norm())


def _try_head(classifier: Classifier, head: AlignedHead, catalog: Catalog, precision: Precision) -> float | None:
    training = _by_class(catalog)
    each = max(_SAMPLE_PER_CLASS, _SAMPLE // len(training))
    logits, labels = _logits(classifier, head, [photo for photos in training for photo in photos[:each]], precision)
    if not len(labels):
        return None
    check_head(logits, labels, catalog.classes, counts=[len(photos) for photos in training])
    return float((logits.argmax(1) == labels).double().mean())
