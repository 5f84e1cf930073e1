"""A phrase is judged at its own place. Here every text has an axis of its own, so an embedding says what is seen."""

import pytest
import torch

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED, support
from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.images.colours import REGIONS, colours_in

WING, BACK = 2, 3
PHRASES = {  # place, family, and whether it may be missing
    "red wing": (WING, 0, False),
    "black wing": (WING, 0, False),
    "red back": (BACK, 1, False),
    "black back": (BACK, 1, False),
    "striped wing": (WING, 2, False),
    "plain wing": (WING, 2, False),
    "red bar": (WING, 3, True),
    "red spot": (WING, 4, True),
    "red collar": (BACK, 5, False),
    "bare neck": (BACK, 5, False),
}


def verdicts(said, pixels, seen=(1, 1, 1, 1), small=(False,) * 4, foil=None):
    """`said` is the model's logits, and `pixels` the colours' shares, at each place."""
    texts, (places, families, optional) = list(PHRASES), map(torch.tensor, zip(*PHRASES.values(), strict=True))
    book = Phrasebook(
        texts=texts,
        kinds=["colour" if colours_in(text) else "pattern" for text in texts],
        nameable=torch.tensor([text != foil for text in texts]),
        optional=optional,
        families=families,
        embeddings=torch.eye(len(texts)),
        names=torch.eye(len(texts)),
        prompt="{}",
        domains=[],
        specialist=False,
        model="test",
        small=torch.tensor(small),
        place=places,
        colours=torch.tensor([(colours_in(text) or [-1]) * 2 for text in texts]),
        vague=torch.zeros(len(texts), dtype=torch.long),
    )
    embeddings = torch.tensor([[said.get(place, {}).get(text, 0.0) for text in texts] for place in range(5)])
    colours = torch.tensor([[pixels.get(place, {}).get(name, 0.0) for name in REGIONS] for place in range(4)])
    found = book.assess_places(embeddings[None], colours[None], torch.tensor([seen], dtype=torch.float))
    return dict(zip(texts, found.verdicts[0].tolist(), strict=True))


def test_a_red_wing_does_not_make_the_back_red():
    red_all_over = {place: {"red wing": 4.0, "red back": 4.0, "black back": 2.0} for place in range(5)}

    found = verdicts(red_all_over, {WING: {"red": 0.5, "black": 0.4}, BACK: {"black": 0.9}})

    assert (found["red wing"], found["red back"], found["black back"]) == (PRESENT, ABSENT, PRESENT)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, PRESENT),
        ({"pixels": {WING: {"blue": 0.9}}}, ABSENT),
        ({"seen": (1, 1, 0, 1)}, ABSENT),
        ({"small": (False, False, True, False)}, UNLABELLED),
    ],
)
def test_a_colour_needs_its_pixels_and_a_part_that_is_seen_and_not_tiny(changes, expected):
    given = {"said": {WING: {"red wing": 8.0}}, "pixels": {WING: {"red": 0.6}}}

    assert verdicts(**given | changes)["red wing"] == expected


@pytest.mark.parametrize(("lead", "expected"), [(1.5, UNLABELLED), (5.0, PRESENT)])
def test_a_phrase_that_no_pixel_can_bear_out_needs_a_wide_lead(lead, expected):
    assert verdicts({WING: {"striped wing": lead}}, {})["striped wing"] == expected


def test_of_two_things_of_one_colour_at_one_place_only_the_better_is_there():
    found = verdicts({WING: {"red bar": 6.0, "red spot": 5.0}}, {WING: {"red": 0.5}})

    assert (found["red bar"], found["red spot"]) == (PRESENT, UNLABELLED)


def test_support_weighs_images_by_strength_and_doubts_a_handful():
    strength = torch.tensor([[3.0, 1.0], [1.0, 0.0], [0.0, 0.0], [4.0, 0.0]])
    labels = torch.tensor([[PRESENT], [ABSENT], [PRESENT], [UNLABELLED]])

    assert support(strength, labels)[:, 0].tolist() == pytest.approx([3 / 8 * 3 / 4, 1 * 1 / 2])


@pytest.mark.parametrize(("lead", "expected"), [(-1.5, ABSENT), (1.5, PRESENT)])
def test_pixels_do_not_help_a_thing_to_beat_its_foil(lead, expected):
    said = {BACK: {"red collar": 8.0 + lead, "bare neck": 8.0}}

    assert verdicts(said, {BACK: {"red": 0.9}}, foil="bare neck")["red collar"] == expected
