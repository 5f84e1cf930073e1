"""Extraction, the image-text model and the autoencoder, each beside the plain way of doing it."""

import itertools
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

from benchmarks.setup import Bench
from benchmarks.table import Row
from mcbm import hub
from mcbm.compute import best_device, choose_precision
from mcbm.image_text import ImageText
from mcbm.progress import Silent
from mcbm.run_folder import RunFolder
from mcbm.services.activation_extractor.extraction import extract
from mcbm.services.sae_trainer.pruning import Validation
from mcbm.services.sae_trainer.training import Sae, train_sae
from mcbm.settings import DEFAULT_MODEL, RunSettings
from mcbm.stored_backbone import stored_backbone
from mcbm.tasks import ImageTextModel

_EMBEDDED = 96


def run(bench: Bench) -> list[Row]:
    folder = RunFolder(bench.fit(bench.main_set))
    return [_extraction(bench, folder), _embedding(bench), _autoencoder(folder)]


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


def _autoencoder(folder: RunFolder) -> Row:
    """Ours gets the sparsity that the peer ends with, and more steps until it recovers as much of the loss."""
    store, stored = folder.open_run()
    features = store.load(stored.features)
    train, held_out = (features.matrix.take(store, features.rows(split)) for split in ("train", "validation"))
    validation = Validation(held_out, features.labels[features.rows("validation")], features.black_box_logits)

    def quality(sae: Sae) -> tuple[float, float]:
        activations = sae.encode(held_out)
        return validation.recovered_loss(sae.decode(activations)), int(activations.count_nonzero()) / len(held_out)

    def train_ours(steps: int) -> Sae:
        generator = torch.Generator().manual_seed(0)
        batches = (train[torch.randint(len(train), (256,), generator=generator)] for _ in itertools.count())
        size = {"units": train.shape[1], "active_units": 0.93 * active, "steps": steps}
        return train_sae(batches, train, **size, generator=generator, progress=Silent()).sae

    theirs, peer = _seconds(lambda: _authors_sae(train, held_out))
    recovered, active = quality(peer)
    for steps in (200, 400, 800, 1600):
        ours, sae = _seconds(lambda steps=steps: train_ours(steps))
        if (reached := quality(sae))[0] >= recovered and reached[1] <= active:
            break
    note = f"recovered loss {reached[0]:.3f} at L0 {reached[1]:.1f}, against {recovered:.3f} at {active:.1f}"
    return Row("Autoencoder", ours, "the authors' CUB settings in plain PyTorch", theirs, note=note)


def _authors_sae(train: Tensor, held_out: Tensor) -> Sae:
    """One unit per feature, λ 0.002 on the mean squared error, Adam at 0.0001, batches of 32, a patience of 50."""
    torch.manual_seed(0)
    width = train.shape[1]
    encoder, decoder = torch.nn.Linear(width, width), torch.nn.Linear(width, width)
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-4)

    def loss(batch: Tensor) -> Tensor:
        hidden = encoder(batch - decoder.bias).relu()
        return (decoder(hidden) - batch).square().mean() + 2e-3 * hidden.sum(1).mean()

    least, waited = torch.inf, 0
    for _ in range(1000):
        for batch in train[torch.randperm(len(train))].split(32):
            optimiser.zero_grad()
            loss(batch).backward()
            optimiser.step()
            decoder.weight.data /= decoder.weight.data.norm(dim=0)
        value = loss(held_out).item()
        least, waited = (value, 0) if value < least else (least, waited + 1)
        if waited == 50:
            break
    bias = encoder.bias - encoder.weight @ decoder.bias
    return Sae(encoder.weight.detach(), bias.detach(), decoder.weight.T.detach(), decoder.bias.detach())
