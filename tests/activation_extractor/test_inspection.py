import pytest
import torch
from PIL import Image, ImageDraw

from mcbm.images.colours import REGIONS
from mcbm.services.activation_extractor.places.inspection import colour_shares


@pytest.mark.parametrize("small", [False, True])
def test_a_places_colours_leave_out_what_spills_into_it(small):
    """A blue object on green. Its mask takes in some green, and its part is half red and half its blue."""
    image, masks = Image.new("RGB", (224, 224), "forestgreen"), torch.zeros(3, 14, 14)
    ImageDraw.Draw(image).rectangle((56, 56, 167, 167), "royalblue")
    ImageDraw.Draw(image).rectangle((96, 96, 111, 127), "red")
    masks[0, 3:11, 3:11], masks[2, 6:8, 6:8] = 1, 1
    masks[1] = 1 - masks[0]

    (shares,) = colour_shares([image], masks.flatten(1)[None], torch.tensor([small]))

    whole, around, part = (dict(zip(REGIONS, place.tolist(), strict=True)) for place in shares)
    assert whole["blue"] > 0.6 and whole["green"] == 0
    assert around["green"] > 0.95
    assert part["red"] > 0.3
    assert (part["blue"] == 0) == small
