from contextlib import contextmanager

import pytest
import torch

from mcbm.numerics.device import best_device
from tests.cuda.pretend import CUDA, pretend_gpu


@contextmanager
def _pretend():
    with pretend_gpu() as mode:
        yield CUDA
    assert mode.allocations, "nothing ran on the GPU"


@contextmanager
def _real():
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    yield best_device()
    assert torch.cuda.memory_stats().get("allocation.all.allocated", 0) > before, "nothing ran on the GPU"


@pytest.fixture(params=[pytest.param(_pretend, id="pretend"), pytest.param(_real, id="cuda", marks=pytest.mark.cuda)])
def gpu(request):
    """`with gpu() as device:` runs on a pretend GPU everywhere, and again on a real one where there is one."""
    return request.param
