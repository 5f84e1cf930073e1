import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image, ImageDraw
from torch import nn

from mcbm.images.preprocess import PreprocessOverride
from mcbm.models.backbone.runtime import Backbone
from mcbm.services.activation_extractor.models import load_classifier

VIT = {"depth": 2, "embed_dim": 24, "num_heads": 2, "num_classes": 3}


def backbone_of(module, size, device="cpu"):
    classifier = load_classifier(module, preprocess=PreprocessOverride(resize=size))
    return Backbone(classifier.spec, classifier.blob, device, "float32")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("name", "options", "size", "grid"),
    [
        ("test_convnext", {}, (96, 64), (3, 2)),
        ("mobilenetv3_small_050", {}, (96, 96), (3, 3)),
        ("swin_tiny_patch4_window7_224", {"depths": (2, 1, 1, 1), "embed_dim": 24}, (224, 224), (7, 7)),
        ("vit_small_patch14_reg4_dinov2", VIT | {"img_size": (56, 84)}, (56, 84), (4, 6)),
        ("vit_tiny_patch16_384", VIT, (384, 384), (24, 24)),
        ("deit_tiny_distilled_patch16_224", VIT, (224, 224), (14, 14)),
        ("test_vit3", {}, (160, 160), (10, 10)),
        ("xcit_nano_12_p16_224", {"depth": 1}, (64, 64), (4, 4)),
    ],
)
def test_maps_cover_the_grid_and_average_to_the_features(name, options, size, grid, device, blotches):
    torch.manual_seed(0)

    found = backbone_of(timm.create_model(name, **options), size, device).run(blotches(2, size), maps=True)

    assert found.maps.shape[2:] == grid
    assert found.maps.std((2, 3)).max() > 0
    torch.testing.assert_close(found.maps.mean((2, 3)), found.features, atol=1e-4, rtol=1e-3)


def test_torchvisions_attention_gives_maps(blotches):
    model = torchvision.models.VisionTransformer(64, 16, 2, 2, 16, 32)

    assert backbone_of(model, (64, 64)).run(blotches(1, (64, 64)), maps=True).maps.shape == (1, 16, 4, 4)


def test_swins_maps_are_its_last_tokens(blotches, normalised):
    model = timm.create_model("swin_tiny_patch4_window7_224", depths=(2, 1, 1, 1), embed_dim=24).eval()
    backbone, pixels = backbone_of(model, (224, 224)), blotches(1, (224, 224))

    expected = model.forward_features(normalised(pixels, backbone.spec.preprocess)).permute(0, 3, 1, 2)

    torch.testing.assert_close(backbone.run(pixels, maps=True).maps, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "tail",
    [
        lambda: [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(8)],
        lambda: [nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.Hardswish(True), nn.Flatten()],
        lambda: [nn.AdaptiveMaxPool2d(1), nn.Flatten()],
        lambda: [nn.Flatten(), nn.Linear(8 * 12, 8), nn.GELU(), nn.Dropout()],
    ],
    ids=["norm after pooling", "layers after pooling", "max pooling", "flattening"],
)
def test_only_the_cell_with_a_mark_has_a_share(tail):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 8, 8, bias=False), nn.ReLU(), *tail(), nn.Linear(8, 2))
    plain = PreprocessOverride(resize=(24, 32), mean=(0, 0, 0), std=(1, 1, 1))
    classifier = load_classifier(model, preprocess=plain)
    pixels = torch.zeros(2, 24, 32, 3, dtype=torch.uint8)
    pixels[0, 8:16, 24:32] = 255

    found = Backbone(classifier.spec, classifier.blob, "cpu", "float32").run(pixels, maps=True)

    heat = torch.einsum("c,chw->hw", found.features[0] - found.features[1], found.maps[0])
    assert heat.argmax() == 1 * 4 + 3
    assert len(heat.unique()) == 2


def test_a_norm_after_pooling_is_frozen_at_the_images_statistics(blotches, normalised):
    model = timm.create_model("test_convnext").eval()
    nn.init.normal_(model.head.norm.weight)
    backbone, pixels = backbone_of(model, (96, 96)), blotches(1, (96, 96))
    cells = model.forward_features(normalised(pixels, backbone.spec.preprocess))
    spread = (cells.mean((2, 3), True).var(1, False, True) + model.head.norm.eps).sqrt()

    expected = (cells - cells.mean(1, True)) / spread * model.head.norm.weight[:, None, None]

    torch.testing.assert_close(backbone.run(pixels, maps=True).maps, expected, atol=1e-3, rtol=1e-3)


def scene(seed, with_disc):
    """A blue square, a yellow triangle and perhaps a red disc, in three quarters; and the disc's box."""
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(90, 170, (8, 8, 3), dtype=np.uint8)).resize((224, 224))
    corners = [112 * np.array(divmod(quarter, 2)) + random.integers(8, 48, 2) for quarter in random.permutation(4)]
    disc, square, triangle = ([*corner, *corner + 56] for corner in corners[:3])
    draw = ImageDraw.Draw(image)
    draw.rectangle(square, "blue")
    draw.polygon([*triangle, triangle[0], triangle[3]], "yellow")
    if with_disc:
        draw.ellipse(disc, "red")
    return np.array(image), disc


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small"])
def test_the_direction_of_red_discs_lights_up_on_the_disc(name):
    classifier = load_classifier(name)
    backbone = Backbone(classifier.spec, classifier.blob, "cpu", "float32")

    def run(seeds, with_disc, maps=False):
        return backbone.run(torch.from_numpy(np.stack([scene(seed, with_disc)[0] for seed in seeds])), maps)

    direction = (run(range(4), True).features - run(range(4), False).features).mean(0)
    heat = torch.einsum("c,nchw->nhw", direction, run(range(4, 8), True, maps=True).maps)

    for seed, one in enumerate(heat, 4):
        left, top, right, bottom = scene(seed, True)[1]
        y, x = ((index + 0.5) * 224 / len(one) for index in divmod(int(one.argmax()), len(one)))
        assert left - 8 <= x <= right + 8
        assert top - 8 <= y <= bottom + 8
