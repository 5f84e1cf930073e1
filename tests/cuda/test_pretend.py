"""The pretend GPU is only worth its likeness, so these rules run on a real one too."""

import numpy as np
import pytest
import torch

REFUSED = {
    "sum": lambda there, here: there + here,
    "GPU number with a CPU tensor": lambda there, here: here * there.sum(),
    "into a CPU number": lambda there, here: here.sum().add_(there.sum()),
    "joining": lambda there, here: torch.cat([there, here]),
    "stacking numbers": lambda there, here: torch.stack([there.sum(), here.sum()]),
    "GPU index into a CPU tensor": lambda there, here: here[there > 0],
    "CPU values at an index": lambda there, here: there.__setitem__(torch.arange(3), here),
    "CPU index in index_select": lambda there, here: there.index_select(0, torch.arange(2)),
    "view of a GPU tensor": lambda there, here: there[1:].numpy(),
    "NumPy": lambda there, here: np.asarray(there),
    "CPU generator": lambda there, here: torch.rand(3, device=there.device, generator=torch.Generator()),
    "integer product": lambda there, here: there.long()[None] @ there.long()[:, None],
    "oneDNN": lambda there, here: torch.ops.mkldnn._linear_pointwise(there[None], there[None], None, "none", [], ""),
}


@pytest.mark.parametrize("mistake", REFUSED)
def test_what_cuda_refuses_is_refused(gpu, mistake):
    with gpu() as device, pytest.raises((RuntimeError, TypeError), match=r"(?i)cuda|cpu"):
        REFUSED[mistake](torch.ones(3, device=device), torch.ones(3))


def test_what_cuda_allows_is_allowed(gpu):
    here = torch.arange(3.0)
    with gpu() as device:
        there = here.to(device)
        there[1:] = here[1:]
        found = there[torch.tensor([2, 0])] * here.sum()

        assert (found.device.type, found.is_cuda, found.is_cpu) == ("cuda", True, False)
        assert here.to(there).is_cuda
        assert all(tensor.is_cpu for tensor in (here, there.to(here), there.to("cpu"), here.expand_as(there)))
        assert found.cpu().numpy().tolist() == [6, 0]
