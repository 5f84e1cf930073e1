"""Teach the backbone's own maps where the helper models found each place, so that a model can do without them."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from mcbm.artifacts.places import StoredLocator
from mcbm.context import Context
from mcbm.images.batches import as_pixels
from mcbm.models.backbone.locator import Locator, place_logits
from mcbm.models.backbone.stored import stored_backbone
from mcbm.models.backbone.taps import CELLS
from mcbm.tasks import TrainLocator

_AXES_IMAGES, _AT_ONCE = 256, 32
_EARLY_WIDTH, _LAST_WIDTH = 192, 384  # of a column; the latter grows with the number of classes
_EARLY_SCALE = 0.6
_HIDDEN, _STEPS, _BATCH, _RATE = 128, 400, 16, 4e-3

Layer = tuple[Tensor, Tensor]


def train_locator(task: TrainLocator, context: Context) -> StoredLocator:
    store = context.store
    inspections, rows = store.load(task.inspections), torch.tensor(task.rows)
    backbone = stored_backbone(task.backbone, store, context.device, task.precision)
    images = store.load(task.thumbnails).take(store, rows)

    def tap(start: int) -> list[Tensor]:
        context.progress.update(task.activity, start, len(images) + _STEPS)
        return backbone.tap(as_pixels(images[start : start + _AT_ONCE], backbone.spec.preprocess.size))

    starts = range(0, len(images), _AT_ONCE)
    first = [tap(start) for start in starts[: _AXES_IMAGES // _AT_ONCE]]
    *early, last = map(torch.cat, zip(*first, strict=True))
    axes = [principal_axes(maps, _EARLY_WIDTH, _EARLY_SCALE, level=True) for maps in early]
    axes.append(principal_axes(last, max(_LAST_WIDTH, task.classes), 1, level=False))
    locator = Locator(backbone.taps, axes)
    columns = torch.cat([locator.columns(first.pop(0) if first else tap(start)).bfloat16() for start in starts])

    blocks = [(block.masks.float(), block.seen) for _, block in inspections.blocks(store, rows)]
    masks, seen = (torch.cat(parts).to(context.device) for parts in zip(*blocks, strict=True))
    targets = masks / masks.sum(2, keepdim=True).clamp(min=1) * seen[..., None]
    layers = fit_attention(
        columns, targets, lambda step: context.progress.update(task.activity, len(images) + step, len(images) + _STEPS)
    )
    return StoredLocator(blob=Locator(backbone.taps, [*axes, *layers]).to_bytes())


def principal_axes(maps: Tensor, width: int, scale: float, *, level: bool) -> Layer:
    """A projection of (images, channels, rows, columns) maps, to a mean variance of `scale²`.

    Channels from several layers are brought to one `level` first, or the layer with the largest numbers would decide.
    """
    values = maps.movedim(1, -1).flatten(0, 2)
    mean, spread = values.mean(0), values.std(0)
    gains = 1 / (spread + 0.3 * spread.median() + 1e-9) if level else torch.ones_like(mean)
    centred = (values - mean) * gains
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(values))
    weight = (scale * axes[:, -width:] / variances[-width:].mean().clamp(min=1e-18).sqrt()).float().T * gains
    return weight.contiguous(), -weight @ mean


def fit_attention(columns: Tensor, targets: Tensor, report: Callable[[int], None]) -> Sequence[Layer]:
    """Two layers from (images, cells, width) columns to (images, places, cells) targets, which sum to at most 1."""
    generator = torch.Generator().manual_seed(0)

    def layer(inputs: int, outputs: int, bias: float) -> Layer:
        weight = torch.randn(outputs, inputs, generator=generator) / math.sqrt(3 * inputs)
        return weight.to(targets).requires_grad_(), targets.new_full((outputs,), bias).requires_grad_()

    hidden, output = layer(columns.shape[2], _HIDDEN, 0), layer(_HIDDEN, targets.shape[1], -math.log(CELLS) / 2)
    targets = pad(targets, (0, 1))
    targets[..., -1] = (1 - targets.sum(2)).relu()
    optimiser = torch.optim.AdamW([*hidden, *output], _RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=_STEPS, pct_start=0.1)
    with torch.enable_grad():
        for step in range(_STEPS):
            batch = torch.randint(len(columns), (_BATCH,), generator=generator).to(columns.device)
            logits = place_logits(linear(linear(columns[batch].float(), *hidden).relu(), *output))
            optimiser.zero_grad()
            (-(logits.log_softmax(2) * targets[batch]).sum(2).mean()).backward()
            optimiser.step()
            schedule.step()
            if step % 20 == 0:
                report(step)
    return hidden, output
