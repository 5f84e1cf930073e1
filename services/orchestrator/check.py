"""The checks that `fit` starts with, on their own."""

from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from mcbm.progress import Progress
from mcbm.services.activation_extractor.intake import Catalog, Duplicate, Skipped, read_catalog
from mcbm.settings.run import FitSettings
from mcbm.splits import SPLITS

_MODEL_SETTINGS = {"model", "weights", "classes", "preprocess", "feature_layer"}
_MATCHED_BY = {"classes": "--classes", "labels": "the model's own labels", "sorted": "sorted order"}


class BlackBox(BaseModel):
    model: str
    source: Literal["checkpoint", "probe"]
    sample_accuracy: float | None  # on training images, as many from each class
    summary: str


class Findings(BaseModel):
    classes: dict[str, int]  # usable images, in all splits together
    splits: dict[str, int]
    made_splits: list[str]
    skipped: list[Skipped]
    duplicates: list[Duplicate]
    black_box: BlackBox | None


def check_data(data: Path, settings: FitSettings, progress: Progress) -> Findings:
    """A classifier is loaded only if the settings speak of one."""
    if settings.model_fields_set & _MODEL_SETTINGS:
        catalog, black_box = _with_model(data, settings, progress)
    else:
        catalog, black_box = read_catalog(data, seed=settings.seed, **dict(settings.split), progress=progress), None
    labels = Counter(photo.label for photo in catalog.photos)
    splits = Counter(photo.split for photo in catalog.photos)
    return Findings(
        classes={name: labels[label] for label, name in enumerate(catalog.classes)},
        splits={split: splits[split] for split in SPLITS},
        made_splits=list(catalog.made_splits),
        skipped=catalog.skipped,
        duplicates=catalog.duplicates,
        black_box=black_box,
    )


def _with_model(data: Path, settings: FitSettings, progress: Progress) -> tuple[Catalog, BlackBox]:
    from mcbm.services.activation_extractor.models import NoHead  # brings torch, which data alone does not need
    from mcbm.services.activation_extractor.preparation import prepare

    prepared = prepare(data, settings, progress)
    name, head, accuracy = prepared.classifier.spec.name, prepared.head, prepared.sample_accuracy
    if isinstance(head, NoHead):
        return prepared.catalog, BlackBox(model=name, source="probe", sample_accuracy=None, summary=head.reason)
    summary = f"The outputs of {name} are matched to the classes by {_MATCHED_BY[head.matched_by]}."
    if accuracy is not None:
        summary += f" It gets {accuracy:.1%} of a sample of training images right."
    return prepared.catalog, BlackBox(model=name, source="checkpoint", sample_accuracy=accuracy, summary=summary)
