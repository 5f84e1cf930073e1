import torch
from PIL import Image

from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.phrasebook import Assessment
from mcbm.services.concept_namer.examples import dim, saliency
from mcbm.services.concept_namer.matching import Tally, among_clear, best_matches, distinct_matches
from mcbm.services.concept_namer.merging import merge


def assessed(*columns, lag=0.0):
    """An assessment in which each column, of 0s and 1s, says where a phrase is present."""
    present = torch.tensor(columns).T
    return Assessment(0.9 * present, present.to(torch.int8), torch.zeros(present.shape) + torch.tensor(lag))


def contrast(strong, inactive):
    """For the second of two units. The first has no examples."""
    tally = Tally(2, strong.lag.shape[1], torch.device("cpu"))
    for assessment, active in ((strong, True), (inactive, False)):
        tally.add(torch.ones(len(assessment.lag), dtype=torch.long), assessment, strong=active)
    assert not tally.contrasts()[0].any()
    return tally.contrasts()[1]


def test_a_name_must_be_on_several_strong_images_and_not_on_the_inactive_ones():
    strong = assessed([1, 1, 1, 1], [1, 1, 1, 1], [1, 0, 0, 0])
    inactive = assessed([0, 0], [1, 1], [0, 0])

    assert contrast(strong, inactive).tolist() == [torch.tensor(0.9), 0, 0]


def test_the_fuller_description_wins_a_tie():
    values = contrast(assessed([1, 1], [1, 1], lag=[2.0, 0.0]), assessed([0, 0], [0, 0]))

    assert best_matches(values[None]) == [(0, 1)]


def test_a_unit_that_no_phrase_fits_has_no_name():
    assert best_matches(torch.tensor([[0.0, -0.2], [0.1, 0.5]])) == [(1, 1)]


def test_a_unit_whose_name_is_taken_gets_another_only_if_it_fits_well():
    sample = assessed([1, 1, 0, 0, 0, 0], [0, 1, 1, 0, 1, 0], [0, 0, 0, 1, 1, 0])
    contrasts = torch.tensor([[0.6, 0, 0], [0.5, 0.4, 0], [0.5, 0, 0.04]])

    assert sorted(distinct_matches(contrasts, sample)) == [(0, 0), (1, 1), (2, 0)]


def test_a_twin_or_an_echo_of_a_taken_name_joins_it():
    circle, echo = [1] * 6 + [0] * 14, [1] * 3 + [0] * 17
    contrasts = torch.tensor([[0.8, 0, 0], [0, 0.7, 0], [0, 0, 0.7]])

    assert distinct_matches(contrasts, assessed(circle, circle, echo)) == [(0, 0), (1, 0), (2, 0)]


def test_a_phrase_that_is_mostly_a_close_call_names_nothing():
    verdicts = torch.tensor([[1, 1] + [0] * 38, [1] + [-1] * 7 + [0] * 32]).T

    assert among_clear(torch.tensor([[0.5, 0.75]]), verdicts).tolist() == [[0.5, 0]]


def test_alike_names_merge_but_do_not_chain():
    angles = torch.tensor([0.0, 0.15, 0.3, 2.0])  # neighbours have a cosine of 0.989
    concepts = [Concept(name=name, units=[unit]) for unit, name in enumerate(["red", "reddish", "rusty", "RED"])]
    merged = merge(concepts, torch.stack([angles.cos(), angles.sin()], dim=1), 0.98)

    assert [(concept.name, concept.units) for concept in merged] == [("red", [0, 1, 3]), ("rusty", [2])]


def test_an_example_is_dimmed_outside_the_saliency():
    maps = torch.tensor([[[[2.0, -1.0]], [[0.0, 5.0]]]])  # the unit's direction reads only the first channel
    shown = dim(Image.new("RGB", (40, 10), (200, 200, 200)), saliency(maps, torch.tensor([1.0, 0.0]))[0])

    assert shown.getpixel((0, 5)) == (200, 200, 200)
    assert shown.getpixel((39, 5)) == (49, 49, 49)
