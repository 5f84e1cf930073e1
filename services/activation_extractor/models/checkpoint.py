"""Read a checkpoint as training scripts save it, and load it so that no layer stays random."""

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from mcbm.errors import InputError, NotFoundError

State = dict[str, Tensor]

_CONTAINERS = ("state_dict", "model", "model_state_dict", "model_state", "net", "network", "module", "weights")
_WRAPPERS = re.compile(r"(^|(?<=\.))((module|_orig_mod)\.)+")
# Saved with the model, but not part of a prediction.
_TRAINING_ONLY = re.compile(r"(^|\.)(AuxLogits|aux[12]|criterion|loss\w*)\.|(^|\.)(num_batches_tracked|n_averaged)$")


class MismatchError(InputError):
    """A checkpoint belongs to another architecture."""


def read_checkpoint(path: Path) -> State:
    """The model's tensors. No code in the file runs."""
    if not path.is_file():
        raise NotFoundError(f"The checkpoint {path} is not a file. Check the path given to --weights.")
    try:
        with path.open("rb") as file:
            if file.read(9)[8:] == b"{":  # By content: users rename files.
                return _unwrapped(safetensors.torch.load_file(path), path)
            file.seek(0)
            with torch.serialization.safe_globals([argparse.Namespace]):
                saved = torch.load(file, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        refused = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if refused or "TorchScript" in str(error):
            raise InputError(
                f"{path} holds Python objects ({refused[1] if refused else 'TorchScript'}), and loading those could "
                "run code, so it was not loaded. Convert it in your training code, with "
                '`safetensors.torch.save_model(model, "model.safetensors")`, and pass that file.'
            ) from None
        raise InputError(
            f"{path} cannot be read as a PyTorch or safetensors checkpoint: it is damaged, cut short or another kind "
            "of file. Copy it again, or save it with `torch.save(model.state_dict(), path)`."
        ) from error
    return _unwrapped(saved, path)


def _unwrapped(saved: Any, path: Path) -> State:
    while isinstance(saved, Mapping):
        inner = [key for key in _CONTAINERS if isinstance(saved.get(key), Mapping)]
        inner = inner or [key for key, value in saved.items() if _is_state(value)]
        if _is_state(saved) or not inner:
            break
        if len(inner) > 1 and inner[0] not in _CONTAINERS:
            raise InputError(f"{path} holds several sets of weights ({_some(inner)}). Save the one you want alone.")
        saved = saved[inner[0]]
    if not _is_state(saved):
        raise InputError(f"{path} holds no model weights. Save them with `torch.save(model.state_dict(), path)`.")
    state = {_WRAPPERS.sub("", key): value for key, value in saved.items()}
    if broken := [key for key, value in state.items() if value.is_floating_point() and value.isnan().any()]:
        raise InputError(f"{path} has NaN in {_some(broken)}. Its training diverged: use an earlier checkpoint.")
    return state


def _is_state(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and bool(value)
        and all(isinstance(key, str) and isinstance(item, Tensor) for key, item in value.items())
    )


def without_prefix(state: State, wanted: Collection[str]) -> State:
    """Drop what a wrapper, such as `self.model`, put before the keys: the prefix under which most are `wanted`."""
    votes = Counter(
        key[:cut]
        for key in state
        for cut in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[cut:] in wanted
    )
    prefix = votes.most_common(1)[0][0] if votes else ""
    renamed = {key.removeprefix(prefix): value for key, value in state.items()}
    return {key: value for key, value in renamed.items() if key in wanted or not _TRAINING_ONLY.search(key)}


def load_checkpoint(module: nn.Module, path: Path, name: str) -> bool:
    """Load every weight of `module`, resizing its head to the checkpoint's. Returns False if that has no head."""
    current = module.state_dict()
    keys = {_WRAPPERS.sub("", key): key for key in current}
    state = {keys.get(key, key): value for key, value in without_prefix(read_checkpoint(path), keys).items()}
    has_head = _fit_head(module, state, path)
    current = module.state_dict()
    # Some libraries' versions save buffers that others compute.
    computed = {key for key, _ in module.named_buffers()} - current.keys()
    state = {key: value for key, value in state.items() if key not in computed}
    state = {key: value for key, value in current.items() if key.endswith("num_batches_tracked")} | state
    require_match(
        path,
        name,
        missing=[key for key in current if key not in state],
        unexpected=[key for key in state if key not in current],
        resized=[
            (key, state[key].shape, value.shape)
            for key, value in current.items()
            if key in state and state[key].shape != value.shape
        ],
    )
    module.load_state_dict(state)
    return has_head


def _fit_head(module: nn.Module, state: State, path: Path) -> bool:
    """Give `module` the head that `state` has, and `state` the module's names for it."""
    names = _head_names(module)
    if not names:
        return True
    known = module.state_dict()
    extra = [key for key in state if key not in known]
    if len(names) == 1 and f"{names[0]}.weight" not in state:
        layers = sorted({key.rpartition(".")[0] for key in extra})
        if not extra:
            module.set_submodule(names[0], nn.Identity())
            return False
        if len(layers) == 1 and state.get(f"{layers[0]}.weight", torch.empty(0)).ndim == 2:
            for key in extra:  # Such as `nn.Sequential(nn.Dropout(), nn.Linear(...))` in place of the head.
                state[names[0] + key.removeprefix(layers[0])] = state.pop(key)
        elif all(layer.startswith(names[0].partition(".")[0] + ".") for layer in layers):
            raise InputError(
                f"The head in {path} has several layers ({_some(layers)}), and a checkpoint does not say what runs "
                "between them. Build the model in Python and pass it to `mcbm.fit(..., model=module)`."
            )
    for name in names:
        layer, weight = module.get_submodule(name), state.get(f"{name}.weight")
        if weight is not None and weight.shape[1:] == known[f"{name}.weight"].shape[1:]:
            layer.weight = nn.Parameter(torch.empty(weight.shape))
            layer.register_parameter(
                "bias", nn.Parameter(torch.empty(len(weight))) if f"{name}.bias" in state else None
            )
    return True


def _head_names(module: nn.Module) -> list[str]:
    layers = dict(module.named_modules())
    if callable(get_classifier := getattr(module, "get_classifier", None)):
        found = get_classifier()
        heads = [part for head in (found if isinstance(found, tuple) else [found]) for part in head.modules()]
        names = [name for name, layer in layers.items() if layer in heads and isinstance(layer, nn.Linear | nn.Conv2d)]
        return names if isinstance(found, tuple) else names[-1:]
    return [name for name, layer in layers.items() if isinstance(layer, nn.Linear)][-1:]


def require_match(
    path: Path,
    name: str,
    *,
    missing: Collection[str],
    unexpected: Collection[str],
    resized: Collection[tuple[str, torch.Size, torch.Size]],
) -> None:
    """Raise unless the checkpoint and the model agree. `resized` holds (key, checkpoint's shape, model's shape)."""
    faults = []
    if missing:
        faults.append(f"it lacks {len(missing)} of the model's tensors ({_some(missing)})")
    if unexpected:
        faults.append(f"it has {len(unexpected)} that the model does not ({_some(unexpected)})")
    if resized:
        key, saved, wanted = min(resized)
        faults.append(f"{len(resized)} differ in shape ({key} is {tuple(saved)}, not {tuple(wanted)})")
    if not faults:
        return
    fix = "Pass --model with the architecture that it was trained as."
    if not missing and not unexpected and all("pos" in key for key, _, _ in resized):
        fix = "It was trained at another image size: set preprocess.crop to that size."
    raise MismatchError(f"The weights in {path} do not match {name}: {'; '.join(faults)}. {fix}")


def _some(keys: Iterable[str]) -> str:
    ordered = sorted(keys)
    return ", ".join(ordered[:3]) + (", ..." if len(ordered) > 3 else "")
