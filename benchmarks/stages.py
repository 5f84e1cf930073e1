"""Extraction and the image-text model, each beside the plain way of doing it."""

import time
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from transformers import AutoImageProcessor, AutoModel

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row
from mcbm.models import hub
from mcbm.models.backbone.stored import stored_backbone
from mcbm.models.image_text import ImageText
from mcbm.numerics.device import best_device, choose_precision
from mcbm.run_folder import RunFolder
from mcbm.services.activation_extractor.extraction import extract
from mcbm.settings.run import DEFAULT_MODEL, RunSettings
from mcbm.tasks import ImageTextModel

_EMBEDDED = 96


def run(bench: Bench) -> list[Row]:
    folder = RunFolder(bench.fit(bench.main_set))
    return [_extraction(bench, folder), _embedding(bench)]


def _seconds(work: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _extraction(bench: Bench, folder: RunFolder) -> Row:
    store, stored = folder.open_run()
    features, device, weights = store.load(stored.features), best_device(), bench.weights(bench.main_set)
    plain = (
        timm.create_model(DEFAULT_MODEL.removeprefix("timm/"), pretrained=not weights, num_classes=0).eval().to(device)
    )
    if weights:
        plain.load_state_dict({key: value for key, value in load_file(weights).items() if not key.startswith("fc.")})
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=plain))
    photos = ImageFolder(bench.source(bench.main_set) / "test", transform)

    @torch.inference_mode()
    def loop() -> Tensor:
        return torch.cat([plain(batch.to(device)).cpu() for batch, _ in DataLoader(photos, 32, num_workers=2)])

    backbone = stored_backbone(features.backbone, store, device, choose_precision("auto"))
    paths = [path for path, _ in photos.samples]
    ours, seen = _seconds(lambda: list(extract(paths, lambda path: Path(path).read_bytes(), backbone)))
    theirs, expected = _seconds(loop)
    first, second = (
        features.black_box_logits(x).argmax(1) for x in (torch.stack([s.features for s in seen]), expected)
    )
    note = f"top-1 agrees on {(first == second).float().mean():.1%}; ours also makes thumbnails"
    work, peer = f"Extraction from {len(paths):,} JPEG files", "float32 `DataLoader` loop"
    return Row(work, len(paths) / ours, peer, len(paths) / theirs, "images/s", note)


def _embedding(bench: Bench) -> Row:
    name, device = RunSettings().image_text_model, best_device()
    paths = sorted(bench.source(bench.main_set).glob("test/*/*.jpg"))[:_EMBEDDED]
    images = [Image.open(path).convert("RGB").resize((224, 224)) for path in paths]
    model = ImageText(
        ImageTextModel(name=name, revision=hub.revision(name), precision=choose_precision("auto")), device
    )
    plain = AutoModel.from_pretrained(hub.snapshot(name)).vision_model.to(device)
    processor = AutoImageProcessor.from_pretrained(hub.snapshot(name))

    @torch.inference_mode()
    def loop(some: list[Image.Image]) -> Tensor:
        pixels = processor(some, return_tensors="pt")["pixel_values"].to(device)
        return normalize(torch.cat([plain(pixel_values=batch).pooler_output for batch in pixels.split(16)])).cpu()

    model.embed_images(images[:4]), loop(images[:4])
    (ours, embedded), (theirs, expected) = _seconds(lambda: model.embed_images(images)), _seconds(lambda: loop(images))
    note = f"least cosine to the peer's {(embedded[:, 0] * expected).sum(1).min():.4f}; ours also embeds 9 regions"
    return Row(
        "Embedding for local naming and labelling",
        len(images) / ours,
        "plain float32",
        len(images) / theirs,
        "images/s",
        note,
    )
