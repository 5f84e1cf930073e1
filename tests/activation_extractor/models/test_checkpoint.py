import argparse
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from mcbm.errors import InputError, NotFoundError
from mcbm.images.preprocess import Preprocess, PreprocessOverride
from mcbm.models import hub
from mcbm.services.activation_extractor.models import load_classifier

NAME = "timm/test_resnet"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(hub, "_download", lambda *args: pytest.fail("weights that get replaced were downloaded"))


@pytest.fixture(scope="module")
def model():
    return timm.create_model("test_resnet", num_classes=5).eval()


def load(saved, folder, name=NAME, **options):
    torch.save(saved, folder / "best.pt")
    return load_classifier(name, weights=folder / "best.pt", **options)


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"state_dict": prefixed(state, "model.") | {"criterion.weight": torch.ones(5)}, "epoch": 3},
        lambda state: {"model": prefixed(state, "module."), "args": argparse.Namespace(lr=0.1), "optimizer": {}},
        lambda state: {"model_state_dict": prefixed(state, "_orig_mod.module."), "loss": torch.ones(())},
        lambda state: {key: value for key, value in state.items() if "num_batches" not in key},
        lambda state: {key.replace("fc.", "fc.1."): value for key, value in state.items()},
    ],
    ids=["plain", "lightning", "data parallel", "compiled", "no counters", "dropout then linear"],
)
def test_every_way_of_saving_gives_the_same_bytes_and_head(model, wrap, tmp_path):
    save_file(model.state_dict(), tmp_path / "renamed.bin")
    clean = load_classifier(NAME, weights=tmp_path / "renamed.bin")

    found = load(wrap(model.state_dict()), tmp_path)

    assert found.blob == clean.blob
    assert torch.equal(found.head_weight, model.fc.weight)
    assert torch.equal(found.head_bias, model.fc.bias)
    assert found.own_weights
    assert found.labels is None


def test_a_checkpoint_without_a_head_gets_no_random_one(model, tmp_path):
    found = load({key: value for key, value in model.state_dict().items() if not key.startswith("fc.")}, tmp_path)

    assert found.head_weight is None
    assert found.spec.width == model.num_features


def test_a_head_without_a_bias_has_none_added(model, tmp_path):
    found = load({key: value for key, value in model.state_dict().items() if key != "fc.bias"}, tmp_path)

    assert not found.head_bias.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bn1.running_var": None}, r"lacks 1 of the model's tensors \(bn1.running_var\)"),
        ({"layer5.weight": torch.ones(1)}, r"has 1 that the model does not \(layer5.weight\)"),
        ({"fc.weight": torch.ones(5, 7)}, "differ in shape"),
        ({"fc.bias": torch.full([5], torch.nan)}, "NaN in fc.bias"),
        (
            {"fc.weight": None, "fc.bias": None, "fc.0.weight": torch.ones(9, 96), "fc.2.weight": torch.ones(5, 9)},
            r"several layers \(fc.0, fc.2\)",
        ),
    ],
)
def test_weights_that_do_not_fit_are_named(model, change, message, tmp_path):
    state = {key: value for key, value in (model.state_dict() | change).items() if value is not None}

    with pytest.raises(InputError, match=message):
        load(state, tmp_path)


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_with_objects_runs_no_code(model, tmp_path):
    for saved in (model, {"state_dict": model.state_dict(), "extra": LeavesAMark(tmp_path / "ran")}):
        with pytest.raises(InputError, match=r"holds Python objects.*save_model"):
            load(saved, tmp_path)

    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04", b"\xff" * 8 + b"{}"])
def test_a_damaged_checkpoint_says_so(content, tmp_path):
    (tmp_path / "best.pt").write_bytes(content)

    with pytest.raises(InputError, match="damaged"):
        load_classifier(NAME, weights=tmp_path / "best.pt")


def test_a_missing_checkpoint_says_so(tmp_path):
    with pytest.raises(NotFoundError, match=r"best\.pt"):
        load_classifier(NAME, weights=tmp_path / "best.pt")


def test_a_bare_name_with_weights_is_torchvisions(tmp_path):
    model = torchvision.models.resnet18(num_classes=3)

    found = load(nn.DataParallel(model).state_dict(), tmp_path, "resnet18")

    assert (found.spec.family, found.spec.preprocess) == ("torchvision", Preprocess())
    assert torch.equal(found.head_weight, model.fc.weight.cpu())


def test_a_bare_name_is_timms_when_the_keys_are(tmp_path):
    found = load(timm.create_model("efficientnet_b0", num_classes=3).state_dict(), tmp_path, "efficientnet_b0")

    assert (found.spec.family, len(found.head_weight)) == ("timm", 3)


def test_a_transformer_trained_at_another_size_says_which_setting_to_change(tmp_path):
    state = timm.create_model("test_vit", img_size=64, num_classes=2).state_dict()

    with pytest.raises(InputError, match=r"preprocess\.crop"):
        load(state, tmp_path, "timm/test_vit")
    assert load(state, tmp_path, "timm/test_vit", preprocess=PreprocessOverride(crop=64)).spec.width == 64


def test_a_headless_architecture_takes_the_checkpoints_head(tmp_path):
    model = timm.create_model("convnextv2_atto.fcmae", num_classes=3)

    assert torch.equal(
        load(model.state_dict(), tmp_path, "timm/convnextv2_atto.fcmae").head_weight, model.head.fc.weight
    )
