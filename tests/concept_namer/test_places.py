import pytest
import torch

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED
from mcbm.models.backbone.locator import FIRST_PART
from mcbm.models.part_model import Patches
from mcbm.services.concept_namer.grounding import fit_finder
from mcbm.services.concept_namer.place_naming import assign, best_offers
from mcbm.services.concept_namer.vocabulary import domains, from_lines
from mcbm.services.concept_namer.vocabulary.parts import MAX_PARTS, is_small, own_parts, places_of, title
from mcbm.services.concept_namer.vocabulary.vague import vague_phrases


def placed(phrases, parts):
    names = ["object", "surroundings", *map(title, parts)]
    return {phrase.text: names[place] for phrase, place in zip(phrases, places_of(phrases, parts), strict=True)}


def test_a_users_families_give_the_parts():
    lines = ["red sepal", "green sepal", "Red Upper_Leaves", "green upper leaves", "striped sepal pattern"]
    lines += ["plain sepal pattern", "large size", "small size", "mostly red", "mostly green", "hairy stalk"]
    phrases = from_lines([*lines, "blue background", "white background"], "{}")

    parts = own_parts(phrases, ["stem/stalk", "sepals"])
    places = placed(phrases, parts)

    assert parts == ["sepal", "upper leaves", "stem/stalk"]
    assert [places[line] for line in lines[::2]] == ["sepal", "upper leaves", "sepal", "object", "object", "stem"]
    assert places["blue background"] == "surroundings"


def test_a_vocabulary_of_countless_parts_keeps_the_commonest():
    lines = [f"{colour} p{index}" for index in range(99) for colour in ["red", "blue", "pink"][: 2 + (index == 98)]]

    parts = own_parts(from_lines(lines, "{}"), ["wing"])

    assert len(parts) == MAX_PARTS
    assert "p98" in parts


def test_built_in_phrases_are_of_the_part_that_they_name():
    birds = domains()["birds"]
    places = placed(birds.phrases, birds.parts)

    texts = ["white wing bars", "black cap", "red patch on the breast", "olive plumage", "at a feeder"]
    assert [places[text] for text in texts] == ["wings", "crown", "breast", "object", "surroundings"]
    assert [title(part) for part in birds.parts if is_small(part)] == ["bill", "legs"]


@pytest.mark.parametrize("domain", domains().values(), ids=list(domains()))
def test_every_domain_can_say_that_any_part_has_a_patch_of_colour(domain):
    patches = [phrase for phrase in vague_phrases(domain) if phrase.text == "red patch"]

    assert places_of(patches, domain.parts) == [0, *range(FIRST_PART, FIRST_PART + len(domain.parts))]


def test_shades_have_a_vaguer_phrase():
    vague = {
        phrase.text: phrase.vague for phrase in vague_phrases(domains()["fruit and vegetables"]) if phrase.nameable
    }

    assert (vague["red skin"], vague["dark skin"]) == (1, 2)
    assert "yellow skin" not in vague  # it is an exact one


def name(shares, vague=None, repeat_cost=0.0, units=1):
    """Units that fire on 40 of 200 images. Each phrase is seen on a share of those, and of the others."""
    strength, steps = (torch.arange(200) < 40).float()[:, None].repeat(1, units), torch.arange(200) % 40 / 40
    seen = torch.stack([steps < torch.where(strength[:, 0] > 0, *pair) for pair in shares], 1)
    vague = torch.tensor(vague or [0] * len(shares))
    offers = best_offers(strength, torch.where(seen, PRESENT, ABSENT), vague, torch.ones(len(shares), dtype=torch.bool))
    return assign(offers, repeat_cost), offers


def test_an_exact_phrase_that_holds_beats_a_vague_one_that_holds_better():
    assert name([(1.0, 0.0), (0.7, 0.0)], vague=[2, 0])[0] == {0: 1}


def test_a_vague_phrase_that_holds_beats_an_exact_one_that_does_not():
    assert name([(0.7, 0.0), (0.4, 0.0)], vague=[2, 0])[0] == {0: 0}


def test_a_phrase_that_is_true_of_every_image_names_nothing():
    assert name([(1.0, 1.0), (0.0, 0.3)])[0] == {}


def test_a_phrase_that_does_not_hold_is_only_a_guess():
    given, offers = name([(0.4, 0.0)])

    assert given == {0: 0}
    assert 0 < offers.merits[0, 0] < 1


def test_unsure_answers_suggest_a_phrase_and_never_carry_it():
    strength = (torch.arange(100) < 30).float()[:, None]
    offers = best_offers(strength, torch.where(strength > 0, UNLABELLED, ABSENT), torch.zeros(1), torch.ones(1) > 0)

    assert 0 < offers.merits[0, 0] < 1


@pytest.mark.parametrize(("cost", "expected"), [(0.0, {0}), (0.1, {0, 1})])
def test_units_spread_over_the_phrases_that_hold_and_never_to_one_that_does_not(cost, expected):
    given, _ = name([(0.9, 0.0), (0.85, 0.0), (0.45, 0.0)], repeat_cost=cost, units=30)

    assert set(given.values()) == expected


def test_parts_are_found_from_noisy_answers_and_missed_where_they_are_not():
    """Each image has an object of 36 cells: a top half, and in every second image a bottom half of another kind."""
    kinds, halves = torch.zeros(120, 14, 14, dtype=torch.long), torch.arange(120) % 2 == 0
    for image, (top, left) in enumerate(torch.randint(9, (120, 2)).tolist()):
        kinds[image, top : top + 6, left : left + 6] = 3
        kinds[image, top : top + 3, left : left + 6] = 1
        kinds[image, top + 3 : top + 6, left : left + 6] = 2 if halves[image] else 3
    kinds = kinds.flatten(1)
    features = 3 * torch.randn(4, 24)[kinds] + torch.randn(120, 196, 24)
    logits = 2.0 * torch.nn.functional.one_hot(kinds)[..., 1:] + 2 * torch.randn(120, 196, 3)  # often wrong

    masks, seen = fit_finder(Patches(features, (kinds > 0) + torch.rand(120, 196)), logits).find(features)

    assert ((masks[:, 0] > 0.5) == (kinds > 0)).float().mean() > 0.99
    assert (kinds.gather(1, masks[:, FIRST_PART].argmax(1, keepdim=True)) == 1).all()
    assert seen[halves, FIRST_PART + 1].min() > 0.9 > 0.3 > seen[~halves, FIRST_PART + 1].mean()
