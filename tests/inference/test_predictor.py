import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image

from mcbm.errors import InputError, NotFoundError
from mcbm.images.decode import decode
from mcbm.services.inference.predictor import Predictor
from tests.inference.live import assert_same, encoded


def seen(predictor, photo):
    pixels = predictor.model.backbone.preprocess.pixels(decode(photo))
    return predictor.see(torch.from_numpy(pixels[None]), maps=False)


def class_logits(model, concept_logits):
    return model.scores(concept_logits)[0] @ model.head_weight.T + model.head_bias


def test_an_answer_is_the_stored_models_own_arithmetic(predictor, photo):
    model, activations = predictor.model, seen(predictor, photo)
    logits = class_logits(model, concept_logits := model.logits(activations.inputs))
    theirs = (activations.features[0] @ model.black_box_weight.T + model.black_box_bias).softmax(0)

    answer = predictor.explain(photo, top_k=99, scores=True)

    assert [p.label for p in answer.predictions] == [model.classes[i] for i in logits.argsort(descending=True)]
    for p in answer.predictions:
        assert p.logit == pytest.approx(logits[model.classes.index(p.label)].item(), abs=1e-3)
        assert p.probability == pytest.approx(logits.softmax(0)[model.classes.index(p.label)].item(), abs=1e-4)
        assert p.bias + sum(c.contribution for c in p.contributions) + p.remainder == pytest.approx(p.logit, abs=1e-12)
        assert all(c.present == (c.name in answer.present) for c in p.contributions)
    assert answer.present == [n for n, on in zip(predictor.concepts, concept_logits[0] > 0, strict=True) if on]
    assert answer.black_box.label == model.classes[theirs.argmax()]
    assert answer.black_box.probability == pytest.approx(theirs.max().item(), abs=1e-4)
    assert answer.black_box.agrees == (answer.black_box.label == answer.predictions[0].label)


def test_the_listed_concepts_are_the_fewest_that_cover_tau(predictor, photo):
    everything = predictor.explain(photo, tau=1).predictions[0]
    some = predictor.explain(photo, tau=0.6).predictions[0]

    assert (everything.remainder, everything.contributions[-1].cumulative_share) == (0, 1)
    assert some.contributions == everything.contributions[: some.ncc]
    assert [c.cumulative_share >= 0.6 for c in some.contributions] == [False] * (some.ncc - 1) + [True]


def test_an_answer_does_not_depend_on_its_batch(predictor, paths):
    asked = [{}, {"top_k": 3, "set": {0: "present"}}, {"heat_maps": True}, {"versus": "golf", "tau": 1}] * 2

    together = predictor.answer([predictor.read(p) for p in paths[:8]], [predictor.question(**o) for o in asked])

    for path, options, answer in zip(paths, asked, together, strict=False):
        assert_same(answer.model_dump(), predictor.explain(path, **options).model_dump())


def test_nor_does_it_depend_on_a_batch_that_shares_its_question(predictor, paths):
    options = {"top_k": 3, "scores": True, "heat_maps": True, "set": {0: "present"}}

    for path, answer in zip(paths, predictor.explain_all(paths, **options), strict=True):
        assert_same(answer.model_dump(), predictor.explain(path, **options).model_dump())


def test_only_what_is_found_counts(predictor, paths):
    for answer in predictor.explain_all(paths, top_k=99, tau=1, scores=True):
        assert [name for name, score in answer.scores.items() if score] == answer.present
        assert all(item.present for item in answer.listed().values())


def test_a_file_that_cannot_be_read_fails_alone(predictor, paths):
    first, bad, last = predictor.explain_all([paths[0], b"text", paths[1]])

    assert (first.image, last.image) == (str(paths[0]), str(paths[1]))
    assert isinstance(bad, InputError)


def test_noise_is_unfamiliar_and_test_images_are_not(predictor, paths):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (224, 224, 3), dtype=np.uint8))

    assert predictor.explain(noise).unfamiliar
    assert sum(answer.unfamiliar for answer in predictor.explain_all(paths)) <= 1


def test_an_intervention_gives_a_concept_its_typical_logit_and_is_marked(predictor, photo):
    model, before = predictor.model, predictor.explain(photo, scores=True)
    logits = model.logits(seen(predictor, photo).inputs)
    weights = model.head_weight.abs().sum(0)
    off, on = (int((weights * mask).argmax()) for mask in (logits[0] > 0, logits[0] <= 0))
    logits[0, off], logits[0, on] = model.when_absent[off], model.when_present[on]

    after = predictor.explain(photo, set={off: "absent", on: True}, top_k=99, tau=1, scores=True)

    assert after.predictions[0].logit == pytest.approx(class_logits(model, logits).max().item(), abs=1e-3)
    assert after.original.probability == pytest.approx(before.predictions[0].probability)
    assert {(i.concept_id, i.present, i.changed) for i in after.interventions} == {(off, False, True), (on, True, True)}
    assert set(after.present) ^ set(before.present) == {predictor.concepts[off], predictor.concepts[on]}
    marked = {(c.concept_id, c.present) for p in after.predictions for c in p.contributions if c.intervened}
    assert {(on, True)} <= marked <= {(on, True), (off, False)}


def test_agreeing_with_the_model_removes_faint_traces_and_changes_nothing_else(predictor, photo):
    before, logits = predictor.explain(photo, scores=True), predictor.model.logits(seen(predictor, photo).inputs)[0]
    traces = ((logits <= 0) & (logits > predictor.model.when_absent)).tolist()

    after = predictor.explain(photo, set={name: name in before.present for name in predictor.concepts}, scores=True)

    assert [item.changed for item in after.interventions] == traces
    for item in after.interventions:
        assert item.found == item.present
        assert after.scores[item.name] <= before.scores[item.name]
        assert item.changed or after.scores[item.name] == before.scores[item.name]


def test_a_concept_may_be_typed_in_any_case_and_spacing(predictor):
    name = predictor.concepts[1]

    assert predictor.question(set=[f" {name.upper()} = Absent"]) == predictor.question(set={name: False})
    assert predictor.question(set="1=present") == predictor.question(set={name: "present"})


def test_a_contrast_adds_up_to_the_difference_of_two_logits(predictor, photo):
    ranked = predictor.explain(photo, top_k=99).predictions

    for options, (a, b) in [
        ({"versus": ranked[4].label}, (0, 4)),
        ({"versus": ranked[0].label}, (1, 0)),
        ({"why": ranked[0].label}, (0, 1)),
        ({"why": ranked[3].label, "versus": ranked[2].label}, (3, 2)),
    ]:
        contrast = predictor.explain(photo, **options).contrast
        assert (contrast.label, contrast.versus) == (ranked[a].label, ranked[b].label)
        assert contrast.margin == pytest.approx(ranked[a].logit - ranked[b].logit)
        listed = sum(c.contribution for c in contrast.contributions)
        assert contrast.bias + listed + contrast.remainder == pytest.approx(contrast.margin)


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"tau": 0}, InputError, "tau is 0"),
        ({"tau": float("nan")}, InputError, "tau is nan"),
        ({"top_k": 0}, InputError, "top_k is 0"),
        ({"topk": 2}, InputError, "no option 'topk'"),
        ({"set": {0: "maybe"}}, InputError, "present or absent"),
        ({"set": {-1: True}}, NotFoundError, "no concept '-1'"),
        ({"set": ["0=present", "0=absent"]}, InputError, "both"),
        ({"set": ["0"]}, InputError, "CONCEPT=present"),
        ({"versus": "alpha"}, NotFoundError, "such as 'alfa'"),
        ({"why": "alfa", "versus": "ALFA"}, InputError, "same class"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(predictor, options, kind, cause):
    with pytest.raises(kind, match=cause):
        predictor.explain_all([], **options)


def test_a_picture_gives_the_same_answer_however_it_is_stored(predictor, photo):
    image = decode(photo)
    exif = Image.Exif()
    exif[0x0112] = 6
    grey = image.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)

    def answer(source):
        return predictor.explain(source).predictions

    assert answer(encoded(image.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)) == answer(image)
    assert answer(encoded(image.convert("CMYK"), "TIFF")) == answer(image.convert("RGBA")) == answer(photo)
    assert answer(encoded(deep, "PNG")) == answer(grey)
    assert answer(Image.new("RGBA", (64, 64))) == answer(Image.new("RGB", (64, 64), "white"))


def test_odd_bytes_in_a_files_name_still_give_json(predictor, photo, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.jpg")
    path.write_bytes(photo)

    assert json.loads(predictor.explain(path).to_json())["image"].endswith("caf\\udce9.jpg")


def test_a_weak_name_is_marked_and_markup_in_it_stays_text(predictor, photo):
    cards = [c.model_copy(update={"name": f"<b>{c.name}&\x01", "weak": True}) for c in predictor.model.concepts]
    answer = Predictor(predictor.model.model_copy(update={"concepts": cards}), "odd").explain(photo, heat_maps=True)

    picture = ElementTree.fromstring(answer._repr_svg_())

    assert all(item.weak for item in answer.predictions[0].contributions)
    assert any(text.startswith("<b>") and "weak name" in text for text in picture.itertext())
    assert len(picture.findall("{*}image")) > 1


def test_examples_are_images(predictor):
    assert {image.format for image in predictor.examples(predictor.concepts[0])} == {"JPEG"}
