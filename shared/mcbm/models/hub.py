"""Find a model's files: in a local folder, in the Hugging Face cache, or on the hub."""

import hashlib
import json
from pathlib import Path

from mcbm.errors import InputError, NotFoundError, UnavailableError

# Configs, tokenisers and safetensors: nothing that holds code or a pickle.
_PATTERNS = ["*.json", "*.safetensors", "merges.txt", "vocab.txt"]


def snapshot(name: str, *, weights: bool = True) -> Path:
    """The folder of a hub model or a local one. A cached model is used with no network call.

    With `weights=False`, only the configs are needed.
    """
    local = Path(name).expanduser()
    if local.is_dir():
        return local
    if local.is_file():
        raise InputError(f"{name} is a file. Name the architecture with --model, and pass the file with --weights.")
    if local.is_absolute() or name.startswith("."):
        raise NotFoundError(f"The model folder {name} does not exist.")
    folder = _cached(name)
    if folder is None or (weights and not _has_weights(folder)):
        folder = _download(name, _PATTERNS if weights else ["*.json"])
    if weights and not _has_weights(folder):
        raise InputError(
            f"{name} has no safetensors weights on the hub. Download its checkpoint and pass it with --weights."
        )
    return folder


def revision(name: str) -> str:
    """Identifies a model's contents: the commit of a hub model, or a hash of a local folder's files."""
    folder = snapshot(name)
    if folder != Path(name).expanduser():
        return folder.name
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _PATTERNS for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def snapshot_at(name: str, wanted: str | None) -> Path:
    """The model's folder, if it holds the revision that a task is keyed by."""
    if revision(name) != wanted:
        raise InputError(f"This machine has another revision of {name} than the run's, {wanted}.")
    return snapshot(name)


def _cached(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:
        raise _unknown(name) from None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    # Another program may have cached a transformers model without its processor. A sentence model has none.
    processor = any(folder.glob("*processor_config.json")) or (folder / "modules.json").exists()
    whole = processor or b'"model_type"' not in Path(config).read_bytes()
    return folder if whole else None


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    if index.exists():
        return all((folder / shard).exists() for shard in json.loads(index.read_bytes())["weight_map"].values())
    return any(folder.glob("*.safetensors"))


def _download(name: str, patterns: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        # Weights come last, so a folder that has them is whole even if a download was killed.
        for wanted in ([pattern for pattern in patterns if pattern != "*.safetensors"], patterns):
            folder = snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*", "open_clip_*"])
    except errors.GatedRepoError:
        raise UnavailableError(f"{name} is gated. Accept its terms on the hub, then run `hf auth login`.") from None
    except Exception as error:  # The hub client passes on the errors of its transports and of the disk.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) in (401, 403, 404):
            raise _unknown(name) from None
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise UnavailableError(
            f"{name} is not in the cache and could not be downloaded ({cause}). Check the network and the free disk "
            "space, or copy the model's folder to this machine and pass its path."
        ) from error
    return Path(folder)


def _unknown(name: str) -> NotFoundError:
    return NotFoundError(
        f"Unknown model {name!r}: it is not a local folder, and the Hugging Face hub offers no such model. "
        "Check the spelling; for a private model, run `hf auth login`."
    )
