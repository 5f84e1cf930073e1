import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError
from torchvision import transforms

from mcbm.errors import InputError
from mcbm.images.preprocess import Preprocess, PreprocessOverride

sides = st.integers(3, 120)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


@given(
    sides,
    sides,
    st.sampled_from([37, (40, 33)]),
    st.sampled_from([32, (24, 31)]),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_pixels_equal_torchvisions(width, height, resize, crop, interpolation):
    image = noise(width, height)
    resized = transforms.Resize(resize, transforms.InterpolationMode(interpolation))(image)

    pixels = Preprocess(resize=resize, crop=crop, interpolation=interpolation).pixels(image)

    assert np.array_equal(pixels, np.array(transforms.CenterCrop(crop)(resized)))


def test_the_box_is_the_part_that_the_model_sees():
    preprocess = Preprocess(resize=100, crop=50)
    image = noise(200, 100)

    assert preprocess.box(400, 200) == (0.375, 0.25, 0.625, 0.75)
    assert np.array_equal(preprocess.pixels(image), np.array(image)[25:75, 75:125])


def test_a_squashed_image_is_seen_whole():
    assert Preprocess(resize=(64, 48), crop=(64, 48)).box(1000, 10) == (0, 0, 1, 1)


def test_a_sliver_is_cropped_without_being_enlarged_whole():
    image = Image.new("RGB", (60_000, 1), "blue")
    image.paste("red", (29_990, 0, 30_010, 1))

    assert (Preprocess().pixels(image) == (255, 0, 0)).all()


@pytest.mark.parametrize(
    ("changes", "resize", "crop"),
    [
        ({"crop": 448}, 512, 448),
        ({"resize": 128}, 128, 112),
        ({"resize": [96, 64]}, (96, 64), (96, 64)),
        ({}, 256, 224),
    ],
)
def test_a_lone_size_carries_the_other_with_it(changes, resize, crop):
    assert Preprocess().overridden(PreprocessOverride(**changes)) == Preprocess(resize=resize, crop=crop)


def test_a_crop_larger_than_the_image_is_refused():
    with pytest.raises(InputError, match="crop 300 is larger than resize 256"):
        Preprocess().overridden(PreprocessOverride(resize=256, crop=300))


@pytest.mark.parametrize("fields", [{"reszie": 1}, {"std": (1, 0, 1)}, {"crop": 0}, {"resize": 10**6}])
def test_misspelt_and_impossible_settings_are_refused(fields):
    with pytest.raises(ValidationError):
        PreprocessOverride(**fields)


def test_settings_and_specs_load_without_torch():
    code = "import sys, mcbm.models.hub, mcbm.models.backbone.spec; "
    code += "sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
