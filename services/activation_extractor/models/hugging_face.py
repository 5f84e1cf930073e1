"""Load a transformers image model and its preprocessing. Code that comes with a model never runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from mcbm.errors import InputError
from mcbm.images.preprocess import Preprocess
from mcbm.services.activation_extractor.models.checkpoint import State, read_checkpoint, require_match, without_prefix
from mcbm.services.activation_extractor.models.transforms import (
    SET_BY_HAND,
    from_timm,
    interpolation_name,
    per_channel,
    verified,
)

_HEAD = re.compile(r"(\w+_)?classifier\.(\d+\.)?(weight|bias)")


def load_model(folder: Path, name: str, weights: Path | None) -> tuple[nn.Module, bool, list[str] | None]:
    """The module, whether it is headless, and its labels."""
    state = read_checkpoint(weights) if weights else None
    try:
        with _quiet():
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            if state is None:
                has_head = any("ImageClassification" in kind for kind in config.architectures or [])
            else:
                state, has_head = _fit_head(state, config)
            kind = _model_class(config, has_head)
            module, report = kind.from_pretrained(
                folder if state is None else None,
                config=config if has_head else getattr(config, "vision_config", config),
                state_dict=state,
                dtype=torch.float32,
                use_safetensors=True,
                ignore_mismatched_sizes=True,  # Reported below, in one message with the rest.
                output_loading_info=True,
            )
    except Exception as error:  # transformers passes on whatever reading the folder raised.
        cause = str(error).partition("\n")[0][:300]
        raise InputError(
            f"{name} cannot be loaded as an image model ({cause}). Give an image classifier or backbone that "
            "transformers knows, saved as safetensors."
        ) from error
    missing = set(report["missing_keys"])
    if not has_head and (unsaved := {key for key in missing if key.startswith("pooler.")}):
        module.pooler = None  # It would be random. The class token is the features.
        missing -= unsaved
    # A backbone may be saved with a decoder or a text tower. Anything left over inside its own layers is a mismatch.
    own = {key.partition(".")[0] for key in module.state_dict()} | {module.base_model_prefix}
    unexpected = [
        key
        for key in report["unexpected_keys"]
        if (has_head or key.partition(".")[0] in own) and not re.search(r"(^|\.)pooler\.|mask_token", key)
    ]
    require_match(weights or folder, name, missing=missing, unexpected=unexpected, resized=report["mismatched_keys"])
    # A config's labels describe the weights that were saved with it.
    return module, not has_head, real_labels(config) if weights is None or weights.parent == folder else None


def _model_class(config: Any, has_head: bool) -> Any:
    if has_head:
        kinds = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
    else:
        kinds = transformers.MODEL_MAPPING[type(getattr(config, "vision_config", config))]
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    kind = next((kind for kind in kinds if kind.__name__ in (config.architectures or [])), kinds[0])
    if kind.main_input_name != "pixel_values":
        raise ValueError(f"{kind.__name__} does not take images")
    return kind


def _fit_head(state: State, config: Any) -> tuple[State, bool]:
    """Strip any wrapper's prefix, and size the config's head to the checkpoint's."""
    can_classify = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    has_head = can_classify and any(_HEAD.search(key) for key in state)
    with torch.device("meta"):
        blank = _model_class(config, has_head)(config if has_head else getattr(config, "vision_config", config))
    keys = blank.state_dict()
    state = without_prefix(state, keys)
    saved, wanted = ([key for key in names if _HEAD.fullmatch(key)] for names in (state, keys))
    if len(saved) == len(wanted) == 2:  # Such as `nn.Sequential(nn.Dropout(), nn.Linear(...))` in place of the head.
        state |= {new: state.pop(old) for old, new in zip(sorted(saved), sorted(wanted), strict=True)}
    if wanted and wanted[0] in state and len(state[wanted[0]]) != config.num_labels:
        config.num_labels = len(state[wanted[0]])
    return state, has_head


def real_labels(config: Any) -> list[str] | None:
    """The config's names for its outputs, unless they are the placeholders LABEL_0, LABEL_1, ..."""
    labels = [str(label) for _, label in sorted((config.id2label or {}).items())]
    return None if all(re.fullmatch(r"LABEL_\d+", label) for label in labels) else labels


def read_preprocess(folder: Path, name: str) -> Preprocess:
    """What the model's image processor does."""
    try:
        with _quiet():
            processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False, backend="pil")
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} has no usable preprocessor_config.json. Save its image processor in the same folder, with "
            f"`processor.save_pretrained(folder)`. {SET_BY_HAND}"
        ) from error
    if timm_config := getattr(processor, "data_config", None):
        return from_timm(timm_config)
    size = dict(processor.size or {})
    resize: Any = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    crop = resize
    if getattr(processor, "crop_pct", None) and isinstance(resize, int):
        resize = int(resize / processor.crop_pct) if resize < 384 else (resize, resize)
    elif getattr(processor, "do_center_crop", False):
        crop = (processor.crop_size["height"], processor.crop_size["width"])
    fields = {
        "resize": resize,
        "crop": crop,
        "crop_rounding": "down",
        "interpolation": interpolation_name(processor.resample),
        "mean": per_channel(processor.image_mean if processor.do_normalize else 0),
        "std": per_channel(processor.image_std if processor.do_normalize else 1),
    }
    subject = f"The image processor of {name}"
    return verified(fields, lambda image: processor(image, return_tensors="pt")["pixel_values"][0], subject)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back transformers' progress bars and loading reports: what matters in them becomes an error."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
