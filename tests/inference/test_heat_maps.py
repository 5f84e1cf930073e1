import json
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import mcbm
from mcbm.models.backbone.locator import Locator
from mcbm.models.backbone.runtime import Backbone
from mcbm.services.activation_extractor.models import load_classifier
from mcbm.services.cli.drawn_sample import CLASSES, PARTS, draw
from mcbm.services.inference.heat_maps import cell_logits
from mcbm.services.inference.predictor import Predictor
from tests.inference.live import encoded

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
MARGIN = 168  # on each side of a wide image


@pytest.fixture(scope="module")
def released():
    return mcbm.load(RELEASED)


def square(image):
    return encoded(image, "PNG"), 0, 224


def wide(image, **options):
    canvas = Image.new("RGB", (224 + 2 * MARGIN, 224), image.getpixel((0, 0)))
    canvas.paste(image, (MARGIN, 0))
    return encoded(canvas.transpose(Image.Transpose.ROTATE_90) if options else canvas, **options), MARGIN, canvas.width


def wide_and_rotated(image):
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer turns it a quarter clockwise.
    return wide(image, exif=exif)


def peak(heat_map, crop, width):
    """In the upright upload's pixels."""
    row, column = divmod(int(np.argmax(heat_map.values)), heat_map.columns)
    x = crop.left + (crop.right - crop.left) * (column + 0.5) / heat_map.columns
    return x * width, (crop.top + (crop.bottom - crop.top) * (row + 0.5) / heat_map.rows) * 224


def falls_on(box, x, y, slack=16):
    return box[0] - slack <= x <= box[2] + slack and box[1] - slack <= y <= box[3] + slack


@pytest.mark.parametrize("stored", [square, wide, wide_and_rotated])
def test_heat_maps_fall_on_the_parts_that_they_name(predictor, stored):
    rng, hits = random.Random(1), {}
    for parts in [*CLASSES.values()] * 2:
        drawing = draw(parts, rng)
        upload, offset, width = stored(drawing.image)
        answer = predictor.explain(upload, heat_maps=True)
        for heat_map in (item for item in answer.heat_maps if any(item.values)):
            for part in (part for part in parts if heat_map.name in (part, part.split()[1])):
                x, y = peak(heat_map, answer.crop, width)
                hits.setdefault(part, []).append(falls_on(drawing.boxes[part], x - offset, y))

    assert set(hits) == set(PARTS)
    assert np.mean([hit for part in hits.values() for hit in part]) >= 0.9


def test_the_cells_of_a_map_add_up_to_its_concepts_logit(predictor, paths):
    model, everything = predictor.model, range(len(predictor.concepts))
    activations = predictor.see(torch.from_numpy(np.stack([predictor.read(path).pixels for path in paths])), maps=True)

    sums = torch.stack([cell_logits(model, list(everything), activations, image).sum(1) for image in range(len(paths))])

    # The logits read features that were rounded to half precision.
    assert ((sums - model.logits(activations.inputs)).abs() < 0.01 * model.when_present).all()


def test_a_map_is_those_cells_on_a_grid_of_14_by_14(predictor, photo):
    activations = predictor.see(torch.from_numpy(np.stack([predictor.read(photo).pixels])), maps=True)

    maps = predictor.explain(photo, heat_maps=True).heat_maps

    assert {(item.rows, item.columns) for item in maps} == {(14, 14)}
    for item in maps:
        cells = cell_logits(predictor.model, [item.concept_id], activations, 0)[0]
        assert item.values == pytest.approx((cells.relu() / cells.max()).tolist(), abs=1e-3)


@pytest.mark.parametrize("part", PARTS)
def test_covering_a_part_lowers_its_score_far_more_than_covering_the_other(predictor, part):
    rng = random.Random(5)
    for other in sorted(set(PARTS) - {part}):
        drawing = draw([part, other], rng)
        scores = []
        for covered in (None, part, other):
            image = drawing.image.copy()
            if covered:
                ImageDraw.Draw(image).rectangle(drawing.boxes[covered], image.getpixel((0, 0)))
            scores.append(predictor.explain(image, scores=True).scores[part])
        whole, without_own, without_other = scores

        assert without_own < 0.2 * whole
        assert whole - without_own > 3 * (whole - without_other)


def test_an_image_in_which_nothing_is_found_has_no_maps(predictor, photo):
    blind = Predictor(predictor.model.model_copy(update={"bias": predictor.model.bias - 1000}), "blind")

    answer = blind.explain(photo, heat_maps=True)

    assert (answer.predictions[0].contributions, answer.heat_maps) == ([], [])


def test_a_backbone_without_positions_explains_without_maps(predictor, photo, monkeypatch):
    monkeypatch.setattr("mcbm.models.backbone.runtime.choose_taps", lambda graph, *_: [[graph.output]])
    model, width = predictor.model, predictor.model.weight.shape[1]
    taps = Backbone(model.backbone, model.backbone_blob, "cpu", "float32").taps
    sizes = [(width - 1, model.backbone.width), (8, width), (int(model.place.max()) + 1, 8)]
    locator = Locator(taps, [(torch.randn(size) / 100, torch.zeros(size[0])) for size in sizes])
    changes = {"locator": locator.to_bytes(), "bias": model.bias + 1000}
    flat = Predictor(model.model_copy(update=changes), "flat", None, lambda: SimpleNamespace(of=lambda _: [photo]))

    answer = flat.explain(photo, heat_maps=True)

    assert answer.predictions[0].contributions and answer.heat_maps == []
    assert flat.example_files(0) == [photo]
    assert answer._repr_svg_().count("<image") >= 1


def test_a_model_without_places_has_phrases_and_its_backbones_own_maps(released):
    expected = json.loads((RELEASED / "expected.json").read_bytes())

    answer = released.explain(RELEASED / "image.png", scores=True, heat_maps=True)

    listed = answer.predictions[0].contributions
    assert answer.scores == pytest.approx(expected["scores"], abs=0.02)
    assert {(item.name, item.phrase, item.place) for item in listed} == {
        (name, name, "") for name in ("yellow star", "red circle")
    }
    pixels = torch.from_numpy(np.stack([released.read(RELEASED / "image.png").pixels]))
    local = torch.tensordot(released.model.weight[listed[0].concept_id], released.see(pixels, maps=True).maps[0], 1)
    above = (local - local.mean()).relu().flatten()
    assert answer.heat_maps[0].values == pytest.approx((above / above.max()).tolist(), abs=1e-3)


def test_a_vision_transformers_heat_map_falls_on_the_part_too(predictor):
    vit, rng = load_classifier("facebook/dinov2-small"), random.Random(2)
    pixels = [vit.spec.preprocess.pixels(draw(PARTS[start:3], rng).image) for start in (0, 0, 0, 1, 1, 1)]
    features = Backbone(vit.spec, vit.blob, "cpu", "float32").run(torch.from_numpy(np.stack(pixels))).features
    direction, count = features[:3].mean(0) - features[3:].mean(0), len(predictor.concepts)
    changes = {
        "backbone": vit.spec,
        "backbone_blob": vit.blob,
        "locator": None,
        "place": None,
        "weight": direction.expand(count, -1),
        "bias": (-features[3:].mean(0) @ direction).expand(count),
        "black_box_weight": torch.zeros(len(CLASSES), vit.spec.width),
        "centre": torch.zeros(vit.spec.width),
        "whitening": torch.eye(vit.spec.width),
    }
    drawing = draw(PARTS[:3], rng)
    upload, offset, width = wide_and_rotated(drawing.image)

    answer = Predictor(predictor.model.model_copy(update=changes), "vit").explain(upload, heat_maps=True)

    x, y = peak(answer.heat_maps[0], answer.crop, width)
    assert answer.heat_maps[0].rows == 16
    assert falls_on(drawing.boxes[PARTS[0]], x - offset, y)


def test_a_concept_of_which_there_is_no_sign_points_nowhere(predictor, photo):
    own = predictor.explain(photo, scores=True)
    unseen = {name for name, score in own.scores.items() if score <= 0} - set(own.present)

    answer = predictor.explain(photo, heat_maps=True, top_k=99, set=dict.fromkeys(predictor.concepts, True))

    lit = {item.name for item in answer.heat_maps if any(item.values)}
    assert unseen & {item.name for item in answer.heat_maps}
    assert lit >= set(own.present)
    assert not lit & unseen


def test_a_faint_concept_that_counts_has_its_map(released):
    model, photo = released.model, RELEASED / "image.png"
    shy = Predictor(model.model_copy(update={"bias": model.bias - 1000, "mean": model.mean - 1000}), "shy")

    answer = shy.explain(photo, heat_maps=True)

    assert not answer.predictions[0].contributions[0].present
    assert answer.heat_maps[0] == released.explain(photo, heat_maps=True).heat_maps[0]


def test_an_overlay_keeps_the_evidence_in_its_colours_and_greys_what_the_model_never_saw(predictor):
    upload, _, width = wide_and_rotated(image := draw(CLASSES["alfa"], random.Random(3)).image)
    answer = predictor.explain(upload, heat_maps=True)
    heat_map = next(item for item in answer.heat_maps if any(item.values))
    x, y = map(int, peak(heat_map, answer.crop, width))

    picture = answer.overlay(upload, heat_map.name)

    assert picture.size == (width, 224)
    assert picture.getpixel((x, y)) == pytest.approx(image.getpixel((x - MARGIN, y)), abs=40)
    assert max(picture.getpixel((10, 100))) < 175 < min(image.getpixel((0, 0)))
