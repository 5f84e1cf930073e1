"""Decide what a model's name means, and build the module from timm, torchvision or transformers."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import nn

from mcbm.errors import InputError, NotFoundError, UnavailableError
from mcbm.images.preprocess import Preprocess
from mcbm.models import hub
from mcbm.models.backbone.spec import Family
from mcbm.services.activation_extractor.models.checkpoint import MismatchError, load_checkpoint
from mcbm.services.activation_extractor.models.transforms import from_timm, from_transform

log = logging.getLogger(__name__)

Choose = Callable[[Callable[[], Preprocess]], Preprocess]
"""From a way to read the model's own preprocessing to the preprocessing that the user wants."""


@dataclass(frozen=True)
class Source:
    module: nn.Module
    family: Family
    architecture: str
    name: str
    preprocess: Preprocess
    own_weights: bool
    headless: bool = False
    """Whether the module returns features, not logits."""
    labels: list[str] | None = None


def open_model(model: str | nn.Module, weights: Path | None, choose: Choose) -> Source:
    if not isinstance(model, str):
        return _from_module(model, weights, choose)
    name = model.strip()
    if Path(name).expanduser().exists():
        return _from_folder(name, weights, choose)
    library, _, short = name.partition("/")
    if library == "torchvision":
        return _from_torchvision(short, weights, choose)
    if library == "timm" or not short:
        return _from_short_name(name, weights, choose)
    return _from_folder(name.removeprefix("hf-hub:").removeprefix("hf_hub:"), weights, choose)


def _from_short_name(name: str, weights: Path | None, choose: Choose) -> Source:
    import timm
    import torchvision

    short = name.removeprefix("timm/")
    torchvision_names = torchvision.models.list_models(torchvision.models)
    in_timm = timm.is_model(short)
    if name in torchvision_names and (weights or not in_timm):
        try:
            return _from_torchvision(name, weights, choose)
        except MismatchError:
            if not in_timm:
                raise
    if not in_timm and short != name:
        try:
            return _from_folder(name, weights, choose)
        except NotFoundError:
            pass
    try:
        config = timm.models.get_pretrained_cfg(short) if in_timm else None
    except RuntimeError:  # An unknown tag.
        config = None
    if config is None:
        raise _unknown(name, [*timm.list_models(), *timm.list_pretrained(), *torchvision_names])
    if weights:
        return _from_timm(short, f"timm/{short}", weights, choose, own_weights=True)
    if not config.hf_hub_id:
        raise InputError(f"{name} has no pretrained weights on the hub. Pass your checkpoint with --weights.")
    return _from_folder(config.hf_hub_id, None, choose)


def _from_folder(name: str, weights: Path | None, choose: Choose) -> Source:
    folder = hub.snapshot(name, weights=weights is None)
    local = Path(name).expanduser().is_dir()
    shown = folder.resolve().name if local else name
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} has no readable config.json ({error}). Save the model with `save_pretrained`, or name its "
            "architecture with --model and pass its checkpoint with --weights."
        ) from None
    own_weights = local or weights is not None
    if "architecture" in config and config.get("model_type") != "timm_wrapper":
        return _from_timm(f"local-dir:{folder}", shown, weights, choose, own_weights=own_weights)
    from mcbm.services.activation_extractor.models.hugging_face import load_model, read_preprocess

    module, headless, labels = load_model(folder, shown, weights)
    preprocess = choose(lambda: read_preprocess(folder, shown))
    architecture = type(module).__name__
    return Source(module, "transformers", architecture, shown, preprocess, own_weights, headless, labels)


def _from_timm(model: str, name: str, weights: Path | None, choose: Choose, *, own_weights: bool) -> Source:
    import timm

    try:
        module = timm.create_model(model, pretrained=weights is None)
        config = module.pretrained_cfg
        preprocess = choose(lambda: from_timm(config))
        if config.get("fixed_input_size") and preprocess.size != tuple(config["input_size"][1:]):
            module = timm.create_model(model, pretrained=weights is None, img_size=preprocess.size)
    except InputError:
        raise
    except Exception as error:  # timm passes on whatever reading the folder raised.
        raise InputError(f"timm cannot load {name}: {str(error)[:300]}. Check its config.json and weights.") from error
    if weights and module.num_classes == 0:
        module.reset_classifier(1)  # A backbone such as DINOv2 may have been given a head.
    headless = not load_checkpoint(module, weights, name) if weights else module.num_classes == 0
    labels = None if weights else config.get("label_names")
    if not labels and not own_weights and timm.data.infer_imagenet_subset(config) == "imagenet-1k":
        labels = _imagenet_labels()
    labels = labels if isinstance(labels, list) else None
    return Source(module, "timm", config["architecture"], name, preprocess, own_weights, headless, labels)


def _from_torchvision(short: str, weights: Path | None, choose: Choose) -> Source:
    from torchvision import models

    name = f"torchvision/{short}"
    architecture, _, tag = short.partition(".")
    if architecture not in (known := models.list_models(models)):
        raise _unknown(name, known)
    recipes = models.get_model_weights(architecture)
    # Training scripts mostly keep the first recipe's preprocessing (256 then 224), whichever weights they start from.
    tag = tag.upper() or (next(iter(recipes)).name if weights else "DEFAULT")
    if tag not in recipes.__members__:
        raise NotFoundError(f"Unknown model {name!r}. Its tags are {', '.join(recipes.__members__)}.")
    recipe = recipes[tag]
    preprocess = choose(lambda: from_transform(recipe.transforms()))
    if weights is None:
        try:
            module = models.get_model(architecture, weights=recipe)
        except OSError as error:
            raise UnavailableError(
                f"The weights of {name} could not be downloaded ({error}). Check the network, or pass --weights."
            ) from error
        return Source(module, "torchvision", architecture, name, preprocess, False, labels=_imagenet_labels())
    options: dict[str, Any] = {}
    if architecture in ("googlenet", "inception_v3"):  # As torchvision builds them for fine-tuning.
        options = {"aux_logits": False, "transform_input": True, "init_weights": False}
    elif architecture.startswith("vit_"):
        options = {"image_size": preprocess.size[0]}
    module = models.get_model(architecture, **options)
    headless = not load_checkpoint(module, weights, name)
    return Source(module, "torchvision", architecture, name, preprocess, True, headless)


def _from_module(module: nn.Module, weights: Path | None, choose: Choose) -> Source:
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = getattr(module, "_orig_mod", None) or module.get_submodule("module")
    name = type(module).__name__
    from_transformers = type(module).__module__.startswith("transformers.")
    config: Any = getattr(module, "config", None)

    def own() -> Preprocess:
        if timm_config := getattr(module, "pretrained_cfg", None):
            return from_timm(timm_config)
        if from_transformers and config.name_or_path:
            from mcbm.services.activation_extractor.models.hugging_face import read_preprocess

            return read_preprocess(hub.snapshot(config.name_or_path, weights=False), name)
        log.warning("No transform was given for %s, so its preprocessing starts from the usual ImageNet one.", name)
        return Preprocess()

    headless = weights is not None and not load_checkpoint(module, weights, name)
    labels = None
    if from_transformers:
        from mcbm.services.activation_extractor.models.hugging_face import real_labels

        headless, labels = headless or "ImageClassification" not in name, real_labels(config)
    elif hasattr(module, "pretrained_cfg"):
        headless = headless or getattr(module, "num_classes", None) == 0
    return Source(module, "exported", name, name, choose(own), True, headless, labels)


def _imagenet_labels() -> list[str]:
    """Such as "n01440764, tench, Tinca tinca": a class matches by any of the parts."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    return [f"{synset}, {info.label_name_to_description(synset, detailed=False)}" for synset in info.label_names()]


def _unknown(name: str, known: list[str]) -> NotFoundError:
    similar = get_close_matches(name.rpartition("/")[2], set(known))
    hint = f"Did you mean {' or '.join(similar)}?" if similar else "Give one such as timm/resnet18.a1_in1k."
    return NotFoundError(f"Unknown model {name!r}: it is not a timm or torchvision name, nor a local folder. {hint}")
