"""The large inputs of the `interfaces` benchmark, and a run that it may edit."""

import os
import shutil
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from mcbm.artifacts.model import Gallery, Model
from mcbm.models.backbone.runtime import Backbone
from mcbm.run_folder import RunFolder
from mcbm.services.activation_extractor.models.classifier import load_classifier

CLASSES, CONCEPTS, WEIGHTS = 1000, 2648, 20
_PRESENT_ABOVE = 1.28  # standard deviations, so that an image shows a tenth of the concepts


def large_photo(source: Path, path: Path) -> Path:
    """12 megapixels, with grain, so that the file is as long as a camera's."""
    pixels = np.asarray(Image.open(source).convert("RGB").resize((4000, 3000)))
    grain = np.random.default_rng(0).integers(-8, 9, (3000, 4000, 1), np.int16)
    Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return path


def large_run(like: Model, photos: list[Path], path: Path) -> Path:
    """A model of ImageNet's size on a ResNet-50, with random weights and no places, and only what explaining needs."""
    torch.manual_seed(0)
    classifier = load_classifier(timm.create_model("resnet50", num_classes=CLASSES))
    spec = classifier.spec
    pixels = np.stack([spec.preprocess.pixels(Image.open(photo).convert("RGB")) for photo in photos])
    weight = torch.randn(CONCEPTS, spec.width)
    logits = Backbone(spec, classifier.blob, "cpu", "float32").run(torch.from_numpy(pixels)).features @ weight.T
    std = logits.std(0)
    used = torch.rand(CLASSES, CONCEPTS).topk(WEIGHTS).indices
    fields = {
        "backbone": spec,
        "backbone_blob": classifier.blob,
        "black_box_weight": classifier.head_weight,
        "black_box_bias": classifier.head_bias,
        "weight": weight,
        "place": None,
        "locator": None,
        "bias": -logits.mean(0) - _PRESENT_ABOVE * std,
        "mean": -_PRESENT_ABOVE * std,
        "std": std,
        "when_present": std,
        "when_absent": -std,
        "concepts": [
            like.concepts[0].model_copy(update={"name": f"concept {i}", "source": i}) for i in range(CONCEPTS)
        ],
        "classes": [f"class {index}" for index in range(CLASSES)],
        "head_weight": torch.zeros(CLASSES, CONCEPTS).scatter_(1, used, torch.randn(used.shape)),
        "head_bias": torch.zeros(CLASSES),
        "centre": torch.zeros(spec.width),
        "whitening": torch.randn(spec.width, spec.width) / spec.width,
    }
    RunFolder(path).publish(like.model_copy(update=fields), Gallery(jpegs=b"", bounds=[0], images=[[]] * CONCEPTS), {})
    return path


def editable_copy(run: Path, path: Path) -> Path:
    """Its store links to the original's files, so that an edit's results are gone with it and never timed as cached."""
    history = RunFolder(run).history()
    assert history and history.store
    shutil.copytree(run, path, ignore=shutil.ignore_patterns("store"))
    shutil.copytree((run / history.store).resolve(), path / "store", copy_function=os.symlink)
    RunFolder(path).record(history.model_copy(update={"store": "store"}))
    return path
