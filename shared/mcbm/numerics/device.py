"""Where numbers are computed, and in what precision."""

from typing import Literal

import torch

from mcbm.settings.run import Precision

DTYPES: dict[Precision, torch.dtype] = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def best_device() -> torch.device:
    """CUDA when present. `CUDA_VISIBLE_DEVICES=` hides it."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def best_precision(device: torch.device) -> Precision:
    """bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bfloat16" if native else "float32"


def choose_precision(wanted: Precision | Literal["auto"]) -> Precision:
    return best_precision(best_device()) if wanted == "auto" else wanted
