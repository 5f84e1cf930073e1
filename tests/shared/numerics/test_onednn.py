from types import SimpleNamespace

import pytest
import torch

import mcbm
from mcbm.numerics import onednn
from mcbm.numerics.matmul import linear
from tests import tiny_models
from tests.task_keys.runs import QUICK


def changed(*arguments):
    raise RuntimeError("expected at most 2 arguments")


OPERATORS = {
    "gone": SimpleNamespace(),
    "changed": SimpleNamespace(
        _is_mkldnn_bf16_supported=lambda: True, _linear_pointwise=changed, _reorder_convolution_weight=changed
    ),
}


@pytest.fixture(params=OPERATORS)
def another_torch(request, monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", OPERATORS[request.param])
    for name in ("has_linear", "has_convolution"):  # they remember their answers
        monkeypatch.setattr(onednn, name, getattr(onednn, name).__wrapped__)


@pytest.mark.usefixtures("another_torch")
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_fit_needs_no_private_operator(small_data, tiny_helpers, tmp_path, monkeypatch, precision):
    monkeypatch.setenv("MCBM_CACHE", str(tmp_path / "cache"))
    settings = QUICK | tiny_helpers | {"precision": precision}

    model = mcbm.fit(small_data, out=tmp_path / "run", baselines=False, **settings, **tiny_models.classifier())

    assert model.explain(next(small_data.rglob("*.jpg"))).predictions[0].label in model.classes


@pytest.mark.usefixtures("another_torch")
def test_nor_does_a_large_product():
    assert torch.equal(linear(torch.ones(300, 200), torch.ones(150, 200)), torch.full((300, 150), 200.0))
