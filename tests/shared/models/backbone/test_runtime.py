import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch

from mcbm.errors import InputError
from mcbm.models.backbone.graph import INPUT, Graph, Node, Operand
from mcbm.models.backbone.runtime import Backbone
from mcbm.models.hub import snapshot


@pytest.fixture(scope="module")
def reference(resnet, blotches, normalised):
    model = timm.create_model(f"local-dir:{snapshot('timm/resnet18.a1_in1k')}", pretrained=True).eval()
    pixels = blotches(4, (224, 224))
    with torch.no_grad():
        return pixels, model.forward_features(normalised(pixels, resnet.spec.preprocess))


@pytest.mark.parametrize("onednn", [True, False])
def test_features_and_maps_are_the_models_own(resnet, reference, onednn, monkeypatch):
    pixels, maps = reference
    if not onednn:
        monkeypatch.setattr("mcbm.numerics.onednn.has_convolution", lambda dtype: False)

    found = Backbone(resnet.spec, resnet.blob, "cpu", "float32").run(pixels, maps=True)

    torch.testing.assert_close(found.maps, maps, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(found.features, maps.mean((2, 3)), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_bfloat16_stays_close_and_is_pooled_in_float32(resnet, reference, device):
    pixels, maps = reference

    found = Backbone(resnet.spec, resnet.blob, device, "bfloat16").run(pixels, maps=True)

    assert torch.cosine_similarity(found.features, maps.mean((2, 3))).min() > 0.995
    assert not torch.equal(found.features, found.features.bfloat16().float())
    assert found.maps.is_cpu


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_features_do_not_depend_on_batch_thread_or_maps(resnet, reference, precision):
    pixels, _ = reference
    backbone = Backbone(resnet.spec, resnet.blob, "cpu", precision)

    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda image: backbone.run(image, maps=True).features, pixels.split(1)))

    assert torch.equal(torch.cat(alone), backbone.run(pixels).features)


def test_an_empty_batch_has_no_features_and_a_wrong_one_is_refused(resnet):
    backbone = Backbone(resnet.spec, resnet.blob, "cpu", "float32")

    assert backbone.run(torch.empty(0, 224, 224, 3, dtype=torch.uint8)).features.shape == (0, 512)
    with pytest.raises(InputError, match="uint8"):
        backbone.run(torch.zeros(1, 224, 224, 3))


def test_running_imports_no_model_library():
    code = "import sys, mcbm.models.backbone.runtime; "
    code += "sys.exit(bool({'timm', 'torchvision', 'transformers'} & {*sys.modules}))"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("op", ["from_file.default", "as_strided.default", "add.out", "relu.__class__", "print"])
def test_a_graph_may_name_only_listed_arithmetic(resnet, op):
    blob = Graph({"n0": Node(op, {"self": Operand(INPUT)}, [2, 512])}, {}, "n0").to_bytes()

    with pytest.raises(InputError, match="not one that mcbm runs"):
        Backbone(resnet.spec, blob, "cpu", "float32")


def test_a_pickle_or_a_damaged_blob_is_refused(resnet):
    pickled = io.BytesIO()
    torch.save(torch.nn.Linear(1, 1), pickled)

    for blob in (pickled.getvalue(), resnet.blob[:5000], b""):
        with pytest.raises(InputError, match="cannot be read"):
            Backbone(resnet.spec, blob, "cpu", "float32")
