import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageColor

from mcbm.images.colours import REGIONS, colours_in, memberships

NAMES = list(REGIONS)
BASIC = ["black", "white", "grey", "brown", "red", "orange", "yellow", "green", "blue", "purple", "pink"]


def shares(rgb):
    return dict(zip(NAMES, memberships(torch.tensor(rgb, dtype=torch.uint8)).tolist(), strict=True))


@pytest.mark.parametrize(
    ("css", "colour"),
    [
        ("black", "black"),
        ("whitesmoke", "white"),
        ("gray", "grey"),
        ("#654321", "brown"),
        ("firebrick", "red"),
        ("red", "red"),
        ("darkorange", "orange"),
        ("gold", "yellow"),
        ("forestgreen", "green"),
        ("royalblue", "blue"),
        ("steelblue", "blue"),
        ("purple", "purple"),
        ("hotpink", "pink"),
    ],
)
def test_a_css_colour_is_of_its_own_basic_colour_alone(css, colour):
    found = shares(ImageColor.getrgb(css))

    assert [name for name in BASIC if found[name] > 0.5] == [colour]


def test_shades_part_a_colour_by_lightness():
    dark, pale = shares(ImageColor.getrgb("darkgreen")), shares(ImageColor.getrgb("palegreen"))

    assert dark["dark green"] > 0.9 > 0.1 > dark["pale green"]
    assert pale["pale green"] > 0.9 > 0.1 > pale["dark green"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dark Red skin", ["dark red"]),
        ("light gray wing", ["pale grey"]),
        ("reddish-brown cap", ["rufous"]),
        ("black and yellow plumage", ["black", "yellow"]),
        ("wing_color: navy", ["dark blue"]),
        ("indicator light", []),
        ("multi-colored, layered pattern", []),
    ],
)
def test_the_colours_that_a_phrase_names(text, expected):
    assert [NAMES[place] for place in colours_in(text)] == expected


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_no_pixel_is_both_of_two_opposite_colours(rgb):
    found = shares(rgb)

    assert all(0 <= value <= 1 for value in found.values())
    for pair in [("black", "white"), ("red", "green"), ("blue", "yellow"), ("dark", "pale")]:
        assert min(found[name] for name in pair) < 0.05
