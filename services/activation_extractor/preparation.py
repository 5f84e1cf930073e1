"""Everything that is checked before a run spends time: the images, the classifier, and that the two belong together."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import torch

from mcbm.artifacts.data import BackboneWeights, Dataset
from mcbm.backbone.runtime import Backbone
from mcbm.compute import best_device, choose_precision
from mcbm.errors import McbmError, UnavailableError
from mcbm.images import read_bytes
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
from mcbm.settings import FitSettings
from mcbm.store import Ref, Store
from mcbm.text_files import read_lines

# The head is checked on this many training images, or more where there are many classes.
_SAMPLE, _SAMPLE_PER_CLASS = 128, 8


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
    if isinstance(head, NoHead):
        progress.note(head.reason)
    accuracy = _try_head(classifier, head, catalog, settings) if isinstance(head, AlignedHead) else None
    progress.update("Loading the model", 1, 1)
    return Prepared(catalog, classifier, head, accuracy, vocabulary)


def _try_head(classifier: Classifier, head: AlignedHead, catalog: Catalog, settings: FitSettings) -> float | None:
    by_class: dict[int, list[Photo]] = defaultdict(list)
    for photo in catalog.photos:
        if photo.split == "train":
            by_class[photo.label].append(photo)
    each = max(_SAMPLE_PER_CLASS, _SAMPLE // len(by_class))
    sample = {photo.digest: photo for photos in by_class.values() for photo in photos[:each]}
    backbone = Backbone(classifier.spec, classifier.blob, best_device(), choose_precision(settings.precision))
    results = extract(list(sample), LocalPhotos(list(sample.values())).open(list(sample)), backbone)
    if not (seen := [result for result in results if isinstance(result, Seen)]):
        return None
    logits = torch.stack([image.features for image in seen]) @ head.weight.T + head.bias
    labels = torch.tensor([sample[image.digest].label for image in seen])
    check_head(logits, labels, catalog.classes, counts=[len(by_class[label]) for label in range(len(by_class))])
    return float((logits.argmax(1) == labels).double().mean())
