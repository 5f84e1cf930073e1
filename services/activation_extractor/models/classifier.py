"""Turn any supported model into a stored backbone and one linear head, and prove that the two give its logits."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mcbm.errors import InputError
from mcbm.images.preprocess import Preprocess, PreprocessOverride
from mcbm.models.backbone.runtime import Backbone
from mcbm.models.backbone.spec import BackboneSpec
from mcbm.services.activation_extractor.models.sources import Source, open_model
from mcbm.services.activation_extractor.models.split import as_features, linear_head, logits_of
from mcbm.services.activation_extractor.models.trace import UntraceableError, trace
from mcbm.services.activation_extractor.models.transforms import from_transform

_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Classifier:
    spec: BackboneSpec
    blob: bytes = field(repr=False)
    """The backbone's graph and weights, without the head. The same weights give the same bytes."""
    head_weight: Tensor | None = field(repr=False)
    """(outputs, width)"""
    head_bias: Tensor | None = field(repr=False)
    labels: list[str] | None = field(repr=False)
    """The model's own names for its outputs."""
    own_weights: bool
    """Whether the user supplied the weights, as a checkpoint, a local folder or a module."""


def load_classifier(
    model: str | nn.Module,
    *,
    weights: Path | None = None,
    preprocess: PreprocessOverride | None = None,
    feature_layer: str | None = None,
    transform: object | None = None,
) -> Classifier:
    """Load a model by name, from a folder or from a module, which is left unchanged."""
    given = None if transform is None else from_transform(transform)

    def choose(own: Callable[[], Preprocess]) -> Preprocess:
        whole = preprocess is not None and None not in (preprocess.resize, preprocess.mean, preprocess.std)
        try:
            base = given or own()
        except InputError:
            if not whole:
                raise
            base = Preprocess()
        return base.overridden(preprocess)

    with torch.random.fork_rng(devices=[]):
        source = open_model(model if isinstance(model, str) else copy.deepcopy(model), weights, choose)
        source.module.to("cpu", torch.float32).eval().requires_grad_(False)
        try:
            return _take_apart(source, feature_layer)
        except UntraceableError as error:
            raise InputError(
                f"{source.name} cannot be stored as a graph: {error}. Rewrite that step with plain tensor "
                "operations, or pass the part of the model that has none."
            ) from None


def _take_apart(source: Source, feature_layer: str | None) -> Classifier:
    pixels, images = _probe_images(source.preprocess)
    forward = _forward(source, feature_layer)
    with torch.inference_mode():  # Before the recording, so that what a model caches on its first call is in place.
        expected = [result[:1] for result in forward(images[[3, 0]])]
    if not expected[0].isfinite().all():
        raise InputError(f"{source.name} gives NaN or infinite outputs. Its training diverged: use other weights.")
    graph, (output, *named) = trace(source.module, forward, images[:3])
    head = None if source.headless else linear_head(graph, logits_of(graph, output))
    if head is None and not named and not source.headless:
        raise InputError(
            f"{source.name} does not end in a linear layer, so it has no head that mcbm can read. Pass feature_layer "
            "with the name of the layer that gives its features; a linear probe is then the black box."
        )
    if head and (not named or logits_of(graph, named[0]) == logits_of(graph, output)):
        named = head.inputs
    backbone = as_features(graph, named or [output])
    spec = BackboneSpec(
        family=source.family,
        architecture=source.architecture,
        name=source.name,
        preprocess=source.preprocess,
        width=backbone.nodes[backbone.output].shape[1],
    )
    blob = backbone.to_bytes()

    # A fresh image, alone, through the stored bytes: what the recording could not see shows up here.
    try:
        features = Backbone(spec, blob, "cpu", "float32").run(pixels[3:]).features
    except RuntimeError as error:
        raise UntraceableError(f"its recorded steps fail on one image ({error})") from error
    if head is None:
        if expected[-1].numel() == spec.width and not _close(features, expected[-1]):
            raise UntraceableError("its recorded steps give other features than the model does")
        return Classifier(spec, blob, None, None, None, source.own_weights)
    if head.weight.shape[1] != spec.width or not _same_logits(features @ head.weight.T + head.bias, expected[0]):
        if feature_layer is None:
            raise UntraceableError("its recorded steps give other logits than the model does")
        raise InputError(
            f"The features of {feature_layer!r} and the last linear layer do not reproduce the logits of "
            f"{source.name}. Leave feature_layer out, and the input of that linear layer is used."
        )
    labels = source.labels if source.labels and len(source.labels) == len(head.weight) else None
    return Classifier(spec, blob, head.weight, head.bias, labels, source.own_weights)


def _probe_images(preprocess: Preprocess) -> tuple[Tensor, Tensor]:
    """Four images of coloured blotches, as pixels (4, height, width, 3) and as the model takes them.

    Each has a tint of its own. Blotches alone pool to nearly the same features, which hides a step that mixes images.
    """
    tints = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 0, 1], [1, 1, 0.5]])[:, :, None, None]
    coarse = (torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0)) + tints) / 2
    pixels = (nn.functional.interpolate(coarse, preprocess.size, mode="bilinear") * 255).byte().permute(0, 2, 3, 1)
    images = (pixels / 255 - torch.tensor(preprocess.mean)) / torch.tensor(preprocess.std)
    return pixels, images.permute(0, 3, 1, 2).contiguous()


def _forward(source: Source, feature_layer: str | None) -> Callable[[Tensor], list[Tensor]]:
    """A function that gives the model's output and, if one is named, the feature layer's."""
    seen: list[Any] = []
    if feature_layer is not None:
        layers = dict(source.module.named_modules())
        if feature_layer not in layers:
            similar = get_close_matches(feature_layer, layers) or list(layers)[-5:]
            raise InputError(f"{source.name} has no layer {feature_layer!r}. Try one of: {', '.join(similar)}.")
        layers[feature_layer].register_forward_hook(lambda _layer, _inputs, output: seen.append(output))

    def forward(images: Tensor) -> list[Tensor]:
        seen.clear()
        try:
            output = source.module(images)
        except UntraceableError:
            raise
        except Exception as error:  # The user's own code may raise anything.
            raise InputError(
                f"{source.name} fails on RGB images of {images.shape[2]} × {images.shape[3]} pixels ({error}). "
                "Set preprocess.resize and preprocess.crop, or pass the transform that it was trained with."
            ) from error
        if feature_layer is not None and not seen:
            raise InputError(f"The layer {feature_layer!r} never runs in {source.name}. Name another feature_layer.")
        return [_main_tensor(result) for result in (output, *seen[-1:])]

    return forward


def _main_tensor(output: Any) -> Tensor:
    if isinstance(output, Mapping) and output:
        key = next((key for key in ("logits", "pooler_output") if key in output), next(iter(output)))
        return _main_tensor(output[key])
    if isinstance(output, list | tuple) and output:
        return _main_tensor(output[0])
    if not isinstance(output, Tensor):
        raise UntraceableError(f"it returns {type(output).__name__}, not a tensor")
    return output


def _same_logits(logits: Tensor, output: Tensor) -> bool:
    return any(_close(form, output) for form in (logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid()))


def _close(found: Tensor, expected: Tensor) -> bool:
    return bool((found.flatten() - expected.flatten()).abs().max() <= _TOLERANCE * expected.abs().max() + 1e-6)
