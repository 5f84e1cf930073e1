import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import transforms
from torchvision.transforms import v2

from mcbm.errors import InputError, NotFoundError
from mcbm.images.preprocess import Preprocess
from mcbm.models.backbone.runtime import Backbone
from mcbm.models.backbone.spec import BackboneSpec
from mcbm.services.activation_extractor.models import load_classifier

IMAGE = Image.fromarray(np.random.default_rng(3).integers(256, size=(45, 71, 3), dtype=np.uint8))
NORMALISE = transforms.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])
TRANSFORM = transforms.Compose([transforms.Resize(36), transforms.CenterCrop(32), transforms.ToTensor(), NORMALISE])


class Custom(nn.Module):
    def __init__(self, between=lambda x: x, after=lambda x: x):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU())
        self.body = nn.Conv2d(6, 8, 3)
        self.head = nn.Linear(8, 4)
        self.between, self.after = between, after
        for statistic in (self.stem[1].running_var, self.stem[1].weight):
            nn.init.uniform_(statistic, 0.5, 2)
        nn.init.uniform_(self.stem[1].running_mean, -0.5, 0)  # higher means would shut every ReLU, and hide the image

    def forward(self, images):
        return self.after(self.head(self.between(self.body(self.stem(images))).mean((2, 3), True).squeeze()))


def logits_of(classifier, image=IMAGE):
    spec = BackboneSpec.model_validate_json(classifier.spec.model_dump_json())
    pixels = torch.from_numpy(spec.preprocess.pixels(image))[None]
    features = Backbone(spec, classifier.blob, "cpu", "float32").run(pixels).features
    return (features @ classifier.head_weight.T + classifier.head_bias)[0]


def write_through_a_view(x):
    x[:, :2] *= 3
    return x


@pytest.mark.parametrize("layer", [None, "body", "head"])
def test_features_and_head_give_the_modules_logits(layer):
    module = Custom()

    classifier = load_classifier(nn.DataParallel(module), transform=TRANSFORM, feature_layer=layer)

    assert module.training
    assert classifier.spec.exported
    torch.testing.assert_close(logits_of(classifier), module.cpu().eval()(TRANSFORM(IMAGE)[None]))


@pytest.mark.parametrize(
    "options",
    [
        {"between": write_through_a_view},
        {"between": lambda x: torch.cat(x.chunk(2, 1)[::-1], 1)},
        {"after": lambda x: x / 2},
    ],
)
def test_a_modules_own_steps_are_kept(options):
    module = Custom(**options).eval()

    torch.testing.assert_close(logits_of(load_classifier(module, transform=TRANSFORM)), module(TRANSFORM(IMAGE)[None]))


def test_the_head_is_found_under_a_softmax():
    module = Custom(after=lambda x: {"logits": x.log_softmax(-1)})

    assert torch.equal(load_classifier(module, transform=TRANSFORM).head_weight, module.head.weight)


@pytest.mark.parametrize(
    ("between", "cause"),
    [
        (lambda x: x * 2 if x.mean() > 0 else x, "decisions in Python"),
        (lambda x: x + torch.rand(1), "rand"),
        (lambda x: torch.fft.fft(x).real, "fft"),
        (lambda x: x * 2 if len(x) == 3 else x, "number of images"),
        (lambda x: torch.from_numpy(np.tanh(x.numpy())), "cannot be stored"),
    ],
)
def test_a_module_that_is_not_a_fixed_graph_is_refused(between, cause):
    with pytest.raises(InputError, match=cause):
        load_classifier(Custom(between), transform=TRANSFORM)


@pytest.mark.parametrize("share", [1, 0.25])
def test_a_module_that_mixes_the_images_of_a_batch_is_refused_whatever_its_weights(share):
    for _ in range(20):
        with pytest.raises(InputError, match="other logits"):
            load_classifier(Custom(lambda x: x - share * x.mean(0)), transform=TRANSFORM)


@pytest.mark.parametrize(("layer", "message"), [("stem", "do not reproduce the logits"), ("bdy", "Try one of: body")])
def test_a_wrong_feature_layer_is_refused(layer, message):
    with pytest.raises(InputError, match=message):
        load_classifier(Custom(), transform=TRANSFORM, feature_layer=layer)


def test_a_module_without_a_linear_head_needs_a_feature_layer():
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    with pytest.raises(InputError, match="feature_layer"):
        load_classifier(module, transform=TRANSFORM)
    classifier = load_classifier(module, transform=TRANSFORM, feature_layer="0")

    assert (classifier.head_weight, classifier.spec.width) == (None, 8)


def test_a_v2_transform_is_read():
    steps = [v2.ToImage(), v2.Resize((24, 32)), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.25])]

    found = load_classifier(Custom(), transform=v2.Compose(steps)).spec.preprocess

    assert found == Preprocess(resize=(24, 32), crop=(24, 32), mean=[0.5] * 3, std=[0.25] * 3)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([transforms.RandomHorizontalFlip(), *TRANSFORM.transforms], "RandomHorizontalFlip"),
        ([*TRANSFORM.transforms, transforms.Lambda(lambda x: x.flip(0))], "does more than"),
        ([transforms.Resize(32), transforms.ToTensor()], "one size"),
    ],
)
def test_a_transform_that_cannot_be_stored_is_refused(steps, message):
    with pytest.raises(InputError, match=message):
        load_classifier(Custom(), transform=transforms.Compose(steps))


@pytest.mark.parametrize("crop_mode", ["center", "squash"])
def test_a_timm_folder_brings_its_labels_and_preprocessing(crop_mode, tmp_path):
    model = timm.create_model("test_efficientnet", num_classes=2, pretrained_cfg_overlay={"crop_mode": crop_mode})
    timm.models.save_for_hf(model, tmp_path, model_config={"label_names": ["ok", "bad"]}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    classifier = load_classifier(str(tmp_path))

    assert (classifier.labels, classifier.own_weights, classifier.spec.name) == (["ok", "bad"], True, tmp_path.name)
    torch.testing.assert_close(logits_of(classifier), model.eval()(transform(IMAGE)[None])[0], atol=1e-5, rtol=1e-3)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(NotFoundError, match="Did you mean resnet18"):
        load_classifier("resnet_18")


def test_a_folder_without_a_config_says_so(tmp_path):
    with pytest.raises(InputError, match=r"config\.json"):
        load_classifier(str(tmp_path))
