import pytest
import timm
import torch
from torch import nn

from mcbm.images.preprocess import PreprocessOverride
from mcbm.models.backbone.locator import Locator, blind_when_unseen, by_place
from mcbm.models.backbone.runtime import Backbone
from mcbm.services.activation_extractor.models import load_classifier
from mcbm.services.activation_extractor.places.locating import fit_attention, principal_axes

VIT = {"depth": 4, "embed_dim": 24, "num_heads": 2, "num_classes": 3}
SWIN = {"depths": (2, 1, 1, 1), "embed_dim": 24}


def backbone_of(module, size):
    classifier = load_classifier(module, preprocess=PreprocessOverride(resize=size))
    return Backbone(classifier.spec, classifier.blob, "cpu", "float32")


def test_a_resnet_is_tapped_at_the_end_of_each_stage(resnet, blotches, normalised):
    pixels, model = blotches(2, (224, 224)), timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    with torch.no_grad():
        *early, last = model.forward_intermediates(normalised(pixels, resnet.spec.preprocess), intermediates_only=True)

    ours = Backbone(resnet.spec, resnet.blob, "cpu", "float32").tap(pixels)

    expected = torch.cat([nn.functional.adaptive_avg_pool2d(stage, 14) for stage in early[1:]], 1)
    assert torch.allclose(ours[0], expected, atol=1e-3)
    assert torch.allclose(ours[1], last, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "size", "grids"),
    [
        ("test_convnext", {}, (96, 64), [(14, 14), (3, 2)]),
        ("mobilenetv3_small_050", {}, (96, 96), [(14, 14), (3, 3)]),
        ("test_efficientnet", {}, (160, 160), [(14, 14), (5, 5)]),
        ("densenet121", {"block_config": (1, 1, 1, 1)}, (224, 224), [(14, 14), (7, 7)]),
        ("swin_tiny_patch4_window7_224", SWIN, (224, 224), [(14, 14), (7, 7)]),
        ("vit_small_patch14_reg4_dinov2", VIT | {"img_size": (56, 84)}, (56, 84), [(4, 6), (4, 6)]),
        ("deit_tiny_distilled_patch16_224", VIT, (224, 224), [(14, 14), (14, 14)]),
    ],
)
def test_the_taps_keep_the_images_layout(name, options, size, grids, blotches):
    backbone, pixels = backbone_of(timm.create_model(name, **options), size), blotches(1, size).repeat(2, 1, 1, 1)
    pixels[1, : size[0] // 4, -size[1] // 4 :] ^= 255  # the top right

    maps = backbone.tap(pixels)

    assert [tuple(group.shape[2:]) for group in maps] == grids
    row, column = divmod(int((maps[0][0] - maps[0][1]).norm(dim=0).argmax()), grids[0][1])
    assert (row + 0.5) / grids[0][0] < 0.4 < 0.6 < (column + 0.5) / grids[0][1]


def test_a_backbone_without_positions_gives_its_features(blotches):
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 20), nn.ReLU(), nn.Linear(20, 3))
    backbone, pixels = backbone_of(module, (16, 16)), blotches(2, (16, 16))

    assert not backbone.has_positions
    assert torch.equal(backbone.tap(pixels)[0][..., 0, 0], backbone.run(pixels).features)


def test_a_locator_learns_where_a_thing_is_and_when_it_is_missing():
    maps, cells, there = torch.randn(200, 8, 14, 14), torch.randint(196, (200,)), torch.arange(200) % 2 == 0
    maps.view(200, 8, 196)[there, 0, cells[there]] += 8
    targets = (nn.functional.one_hot(cells, 196) * there[:, None])[:, None].float()
    axes = [principal_axes(maps, 8, 1, level=True)]
    columns = Locator([["a"]], axes).columns([maps])
    trained = Locator([["a"]], [*axes, *fit_attention(columns[:150], targets[:150], lambda step: None)])

    found = Locator.from_bytes(trained.to_bytes(), torch.device("cpu"))([maps[150:]])

    seen, there = found.places[:, 0, -1], there[150:]
    assert torch.equal(found.attention[there, 0].argmax(1), cells[150:][there])
    assert seen[there].min() > 0.7 > 0.3 > seen[~there].max()


def test_a_detector_is_unchanged_where_its_place_is_seen_and_silent_where_it_is_not():
    weight, bias, seen = torch.randn(50, 9), 3 * torch.randn(50), torch.randn(40, 9).index_fill(1, torch.tensor(8), 1)
    ours, lowered = blind_when_unseen(weight, bias, torch.ones(50))

    assert torch.allclose(seen @ ours.T + lowered, seen @ weight.T + bias, atol=1e-5)
    assert (0.01 * seen @ ours.T + lowered).max() < 0


@pytest.mark.parametrize("images", [1, 5])
def test_each_detector_reads_its_own_place(images):
    inputs, weight, bias, place = torch.randn(images, 3, 6), torch.randn(7, 6), torch.randn(7), torch.randint(3, (7,))

    expected = torch.stack([inputs[:, place[k]] @ weight[k] + bias[k] for k in range(7)], 1)
    assert torch.allclose(by_place(inputs, weight, bias, place), expected, atol=1e-5)
