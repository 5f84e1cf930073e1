"""Arithmetic that gives the same bits on every x86-64 processor. Solvers would magnify the least difference."""

import platform
import warnings
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch

COMPARABLE = (platform.system(), platform.machine()) == ("Linux", "x86_64")
# One thread and the kernels that every x86 processor has, so that sums are taken in the same order everywhere.
VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MKL_CBWR": "COMPATIBLE",
    "ATEN_CPU_CAPABILITY": "default",
    "CUDA_VISIBLE_DEVICES": "",
}


def _sqrt(values):
    return torch.from_numpy(np.asarray(np.sqrt(values.detach().numpy())))


@contextmanager
def plain_kernels():
    """What no variable can set. It is for a process of its own, since it replaces operators."""
    # MKL's square root starts from an estimate that Intel and AMD make differently. NumPy's is correctly rounded.
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        library.impl("sqrt", _sqrt, "CPU")
        library.impl("sqrt_", lambda values: values.copy_(_sqrt(values)), "CPU")
        library.impl("sqrt.out", lambda values, *, out: out.resize_as_(values).copy_(_sqrt(values)), "CPU")
    # These libraries cut their work to suit the processor, which changes the order of their sums.
    with (
        patch("torch.backends.mkldnn.is_available", lambda: False),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.backends.nnpack.flags(enabled=False),
    ):
        yield
