"""Checkpoints and modules as users' own training scripts leave them. The architectures are real, but tiny."""

import argparse
import json
import os
import random
import subprocess
import sys

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

import mcbm
from mcbm.services.cli.drawn_sample import CLASSES, draw

MEAN, STD = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)
SMALL = {"resize": 32, "crop": 32, "mean": MEAN, "std": STD}
# The default model's crop, so that these fits reuse what the helper models saw in other tests.
STEPS = [transforms.Resize(235, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(224)]
TRANSFORM = transforms.Compose([*STEPS, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
QUICK = {"baselines": False, "sae": {"min_steps": 200}, "head": {"curve": []}}


def loaded(folder, transform):
    images, labels = zip(*ImageFolder(folder, transform), strict=True)
    return torch.stack(images), torch.tensor(labels)


@torch.no_grad()
def give_head(model, images, labels):
    """Fit a timm model's last layer by ridge regression."""
    features = model.eval().forward_head(model.forward_features(images), pre_logits=True).double()
    mean, scale = features.mean(0), features.std(0).mean()
    inputs, targets = (features - mean) / scale, nn.functional.one_hot(labels).double()
    weight = torch.linalg.solve(inputs.T @ inputs + torch.eye(len(mean)), inputs.T @ targets).T * 8 / scale
    model.get_classifier().load_state_dict({"weight": weight, "bias": -weight @ mean})
    return model


@pytest.fixture(scope="module")
def swatches(tmp_path_factory):
    """Folders `0` to `11`, each of one colour."""
    folder, rng = tmp_path_factory.mktemp("swatches"), random.Random(0)
    for label in range(12):
        (folder / str(label)).mkdir()
        for index in range(8):
            colour = (40 + 80 * (label % 3), 60 + 120 * (label // 3 % 2), 60 + 120 * (label // 6))
            pixels = bytes(level + rng.randint(-20, 20) for _ in range(32 * 32) for level in colour)
            Image.frombytes("RGB", (32, 32), pixels).save(folder / f"{label}/{index}.png")
    return folder


@pytest.fixture(scope="module")
def state(swatches):
    """Weights that get every swatch right, with outputs in `ImageFolder`'s order: 0, 1, 10, 11, 2 and so on."""
    torch.manual_seed(0)
    images, labels = loaded(swatches, transforms.Compose(TRANSFORM.transforms[2:]))
    return give_head(timm.create_model("test_resnet", num_classes=12), images, labels).state_dict()


def with_outputs(state, rows):
    return state | {key: state[key][rows] for key in ("fc.weight", "fc.bias")}


@pytest.fixture
def check(command, swatches, tmp_path):
    def run(weights, classes=None, data=swatches, **preprocess):
        path = tmp_path / "best.pt" if isinstance(weights, dict) else weights
        if isinstance(weights, dict):
            torch.save(weights, path)
        (tmp_path / "small.json").write_text(json.dumps({"preprocess": SMALL | preprocess}))
        options = ["--model", "timm/test_resnet", "--weights", path, "--config", tmp_path / "small.json"]
        if classes:
            (tmp_path / "classes.txt").write_text("\n".join(map(str, classes)))
            options += ["--classes", tmp_path / "classes.txt"]
        result = command("check", data, "--json", *options)
        run.notes = result.err
        return json.loads(result.out)["black_box"] if result.code == 0 else result.err.partition("Error: ")[2]

    return run


@pytest.mark.parametrize(
    ("name", "container", "prefix"),
    [
        ("best.pt", None, "module."),
        ("best.pth", "model", "_orig_mod."),
        ("last.ckpt", "state_dict", "model."),
        ("model.safetensors", None, "module._orig_mod."),
    ],
)
def test_wrapped_checkpoints_load(check, state, tmp_path, name, container, prefix):
    saved = {prefix + key: value for key, value in state.items()}
    saved = {container: saved, "epoch": 9, "args": argparse.Namespace(lr=0.1)} if container else saved
    (save_file if name.endswith("safetensors") else torch.save)(saved, tmp_path / name)

    assert check(tmp_path / name)["sample_accuracy"] == 1


def test_a_test_set_that_the_model_may_have_seen_is_called_so(check, state):
    check(state)

    assert "the test figures will flatter it" in check.notes


def test_no_layer_stays_random(check, state):
    message = check({key: value for key, value in state.items() if key != "layer2.0.conv1.weight"})

    assert "lacks 1 of the model's tensors (layer2.0.conv1.weight)" in message


def test_a_pickled_object_runs_no_code(check, state, tmp_path):
    class Hook:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert "safetensors.torch.save_model" in check({"state_dict": state, "hook": Hook()})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("order", "cause"), [(list(range(12)), "numeric order"), ([5, 3, 11, 0, 8, 1, 9, 2, 7, 10, 4, 6], "another order")]
)
def test_a_head_in_another_order_stops_with_the_list_that_fixes_it(check, state, order, cause):
    weights = with_outputs(state, [sorted(range(12), key=str).index(label) for label in order])
    message = check(weights)

    assert cause in message
    assert f"the list is: {', '.join(map(str, order))}." in message
    assert check(weights, classes=order)["sample_accuracy"] == 1


def test_wrong_preprocessing_stops(check, state):
    assert "The likely cause is preprocessing" in check(state, mean=[123, 116, 103], std=[58, 57, 57])


def test_a_head_with_more_classes_is_mapped_or_gives_way_to_a_probe(check, state):
    weights = with_outputs(state, [0] * 988 + list(range(12)))
    names = [f"other {index}" for index in range(988)] + sorted(range(12), key=str)

    assert check(weights, classes=names)["sample_accuracy"] == 1
    assert "a linear probe on its features is the black box" in check(weights)["summary"]


def test_one_logit_serves_two_classes(check, state, swatches, tmp_path):
    (tmp_path / "two").mkdir()
    (tmp_path / "two/benign").symlink_to(swatches / "0")
    (tmp_path / "two/malignant").symlink_to(swatches / "1")
    rising, falling = (
        state | {key: sign * state[key][:2].diff(dim=0) for key in ("fc.weight", "fc.bias")} for sign in (1, -1)
    )

    assert check(rising, data=tmp_path / "two")["sample_accuracy"] == 1
    assert check(falling, classes=["benign"], data=tmp_path / "two")["sample_accuracy"] == 1
    assert "Pass --classes" in check(falling, data=tmp_path / "two")


@pytest.fixture(scope="module")
def training(small_data):
    return loaded(small_data / "train", TRANSFORM)


def assert_same_answers(explained, model, transform, folder):
    data = ImageFolder(folder, transform)
    with torch.no_grad():
        probabilities, labels = model(torch.stack([image for image, _ in data])).softmax(1).max(1)
    answers = [explained.explain(path).black_box for path, _ in data.samples]
    assert [answer.label for answer in answers] == [data.classes[label] for label in labels]
    assert [answer.probability for answer in answers] == pytest.approx(probabilities.tolist(), abs=2e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_vit", {"img_size": 224, "patch_size": 14, "reg_tokens": 4, "depth": 1}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 16, "depths": (1, 2, 1), "num_heads": (1, 2, 2)}),
        ("test_convnext", {"dims": (16, 16, 32, 64)}),
    ],
)
def test_other_architectures_keep_their_answers_and_have_maps(
    small_data, training, shared_store, tmp_path, name, options
):
    torch.manual_seed(0)
    model = give_head(timm.create_model(name, num_classes=10, **options), *training)
    explained = mcbm.fit(
        small_data,
        out=tmp_path,
        model=model,
        transform=TRANSFORM,
        store=shared_store,
        layer={"drop_failed": False},
        **QUICK,
    )
    maps = explained.explain(small_data / "test/alfa/000.jpg", heat_maps=True).heat_maps

    assert_same_answers(explained, model, TRANSFORM, small_data / "test")
    assert {(item.rows, item.columns) for item in maps} == {(14, 14)}


def test_a_backbone_without_positions_fits_and_has_no_maps(small_data, tiny_helpers, tmp_path):
    class Flat(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 64), nn.ReLU())

        def forward(self, images):
            return self.body(images)

    small = transforms.Compose([transforms.Resize((16, 16)), *TRANSFORM.transforms[2:]])
    options = {"model": Flat(), "transform": small, "feature_layer": "body"}
    explained = mcbm.fit(small_data, out=tmp_path, **options, **tiny_helpers, **QUICK)
    explanation = explained.explain(small_data / "test/alfa/000.jpg", heat_maps=True, scores=True)

    assert explanation.predictions[0].label in CLASSES
    assert explanation.scores and not explanation.heat_maps


def test_a_model_whose_input_is_not_square_keeps_its_answers_and_has_maps(small_data, tiny_helpers, tmp_path):
    wide = transforms.Compose([transforms.Resize((96, 160)), *TRANSFORM.transforms[2:]])
    model = give_head(timm.create_model("test_resnet", num_classes=10), *loaded(small_data / "train", wide))
    explained = mcbm.fit(small_data, out=tmp_path, model=model, transform=wide, **tiny_helpers, **QUICK)
    maps = explained.explain(small_data / "test/alfa/000.jpg", heat_maps=True).heat_maps

    assert_same_answers(explained, model, wide, small_data / "test")
    assert {(item.rows, item.columns) for item in maps} == {(14, 14)}


def test_a_reordered_head_with_its_class_list_is_the_same_black_box(small_data, training, shared_store, tmp_path):
    torch.manual_seed(0)
    model, order = (
        give_head(timm.create_model("test_resnet", num_classes=10), *training),
        [3, 9, 0, 4, 1, 8, 2, 7, 5, 6],
    )
    torch.save(with_outputs(model.state_dict(), order), tmp_path / "best.pt")
    (tmp_path / "classes.txt").write_text("\n".join(sorted(CLASSES)[index].title() for index in order))
    explained = mcbm.fit(
        small_data,
        out=tmp_path / "run",
        model="timm/test_resnet",
        weights=tmp_path / "best.pt",
        classes=tmp_path / "classes.txt",
        preprocess={"resize": 235, "crop": 224, "interpolation": "bicubic", "mean": MEAN, "std": STD},
        store=shared_store,
        **QUICK,
    )

    assert_same_answers(explained, model, TRANSFORM, small_data / "test")


def test_a_custom_module_is_served_without_its_class(small_data, shared_store, tmp_path):
    class Colours(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.AvgPool2d(16), nn.Conv2d(3, 64, 1), nn.ReLU())
            self.prototypes = nn.Parameter(torch.randn(10, 64))

        def forward(self, images):
            return -(self.body(images).mean((2, 3))[:, None] - self.prototypes).square().sum(2)

    torch.manual_seed(0)
    options = {"model": Colours(), "transform": TRANSFORM, "store": shared_store, **QUICK}
    with pytest.raises(mcbm.McbmError, match="Pass feature_layer"):
        mcbm.fit(small_data, out=tmp_path / "run", **options)
    fitted = mcbm.fit(small_data, out=tmp_path / "run", feature_layer="body", **options)
    drawing = draw(CLASSES["alfa"], random.Random(5))
    drawing.image.save(tmp_path / "new.png")
    arguments = ["explain", tmp_path / "run", tmp_path / "new.png", "--json", "--scores"]
    elsewhere = json.loads(subprocess.check_output([sys.executable, "-m", "mcbm.services.cli", *arguments]))
    here = fitted.explain(tmp_path / "new.png", scores=True, heat_maps=True)

    assert elsewhere["predictions"][0]["label"] == "alfa"
    assert elsewhere["scores"] == pytest.approx(here.scores, abs=1e-4)
    for part, (left, top, right, bottom) in drawing.boxes.items():
        [found] = [item for item in here.heat_maps if item.name == part]
        row, column = divmod(found.values.index(1), found.columns)
        assert left < 16 * column + 8 < right
        assert top < 16 * row + 8 < bottom


def test_a_module_that_cannot_be_stored_is_refused_before_training(small_data, tmp_path):
    class Moody(nn.Linear):
        def forward(self, images):
            return super().forward(images.mean((2, 3)) if images.mean() > 0 else images.amax((2, 3)))

    with pytest.raises(mcbm.McbmError, match="cannot be stored as a graph"):
        mcbm.fit(small_data, out=tmp_path / "run", model=Moody(3, 10), transform=TRANSFORM)
    assert not (tmp_path / "run").exists()
