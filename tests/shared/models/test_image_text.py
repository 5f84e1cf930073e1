import random

import pytest
import torch
from transformers import AutoModel, AutoProcessor

from mcbm.errors import InputError
from mcbm.models import hub
from mcbm.models.image_text import ImageText, logit_scale
from mcbm.models.siglip import REGIONS
from mcbm.numerics.device import best_precision
from mcbm.services.cli.drawn_sample import draw
from mcbm.settings.run import RunSettings
from mcbm.tasks import ImageTextModel

NAME = RunSettings().image_text_model
TEXTS = ["a yellow star", "a purple heart", "a purple star", "a yellow heart"]
IMAGES = [draw(["yellow star", "purple heart"], random.Random(seed)).image for seed in range(3)]


def identity(device):
    return ImageTextModel(name=NAME, revision=hub.revision(NAME), precision=best_precision(device))


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def embedded(request):
    device = torch.device(request.param)
    model = ImageText(identity(device), device)
    return model.embed_images(IMAGES), model.embed_texts(TEXTS)


def test_embeddings_are_those_of_transformers_in_float32(embedded):
    images, texts = embedded
    folder = hub.snapshot(NAME)
    inputs = AutoProcessor.from_pretrained(folder)(
        images=IMAGES, text=TEXTS, padding="max_length", max_length=64, return_tensors="pt"
    )
    reference = AutoModel.from_pretrained(folder)
    with torch.no_grad():
        expected = reference(**inputs)

    assert images.shape == (3, REGIONS, 768)
    assert (images[:, 0] * expected.image_embeds).sum(1).min() > 0.998
    assert (texts * expected.text_embeds).sum(1).min() > 0.998
    assert logit_scale(identity(torch.device("cpu"))) == pytest.approx(reference.logit_scale.exp().item())


def test_regions_keep_each_colour_with_its_own_shape(embedded):
    images, texts = embedded
    best = (images @ texts.T).amax(1)

    assert (best[:, :2].amin(1) > best[:, 2:].amax(1)).all()


def test_another_revision_of_the_model_is_refused():
    with pytest.raises(InputError, match="another revision"):
        ImageText(ImageTextModel(name=NAME, revision="0" * 40, precision="float32"), torch.device("cpu"))


def test_a_place_is_embedded_as_what_lies_under_its_mask():
    drawing, device = draw(["yellow star", "purple heart"], random.Random(0)), torch.device("cpu")
    centres = (torch.arange(14) + 0.5) * 16
    masks = [
        ((centres > top) & (centres < bottom))[:, None] & (centres > left) & (centres < right)
        for left, top, right, bottom in drawing.boxes.values()
    ]
    model = ImageText(identity(device), device)

    (places,) = model.embed_places([drawing.image], torch.stack(masks).flatten(1)[None].float())

    assert (places[:2] @ model.embed_texts(TEXTS).T).argmax(1).tolist() == [0, 1]
    assert places[2] @ model.embed_images([drawing.image])[0, 0] > 0.999
