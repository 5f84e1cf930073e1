import torch

from mcbm.artifacts.phrasebook import Phrasebook


def verdicts(regions, optional=False):
    """Two colours of a wing and two of a leg, with the logits that each region of one image gives them."""
    book = Phrasebook(
        texts=["red wing", "blue wing", "red leg", "blue leg"],
        kinds=["colour"] * 4,
        nameable=torch.ones(4, dtype=torch.bool),
        optional=torch.tensor([False, False, optional, optional]),
        families=torch.tensor([0, 0, 1, 1]),
        embeddings=torch.eye(4),
        names=torch.eye(4),
        prompt="{}",
        domains=[],
        specialist=False,
        model="test",
    )
    return book.assess(torch.tensor([regions], dtype=torch.float32)).verdicts[0].tolist()


def test_a_phrase_is_present_only_where_it_beats_its_siblings():
    assert verdicts([[12, 9, 9, 11]]) == [1, 0, 0, 1]


def test_a_close_second_is_unlabelled():
    assert verdicts([[12, 11.5, 9, 11]]) == [1, -1, 0, 1]


def test_a_whole_family_is_absent_when_nothing_in_it_fits():
    assert verdicts([[12, 9, 2, 4]]) == [1, 0, 0, 0]


def test_something_that_may_be_missing_needs_a_closer_fit():
    assert verdicts([[12, 9, 5, 7.5]])[3] == 1
    assert verdicts([[12, 9, 5, 7.5]], optional=True)[3] == 0


def test_one_region_is_enough():
    assert verdicts([[10, 11, 9, 0], [15, 5, 12, 0]]) == [1, 0, 1, 0]


def test_an_image_has_only_the_phrases_of_its_own_domain():
    book = Phrasebook(
        texts=["green skin", "green packaging", "a photo of fruit", "a photo of a carton"],
        kinds=["colour", "colour", "", ""],
        nameable=torch.tensor([True, True, False, False]),
        optional=torch.zeros(4, dtype=torch.bool),
        families=torch.tensor([0, 1, 2, 2]),
        embeddings=torch.eye(4),
        names=torch.eye(4),
        domain_sizes=[1, 1],
        cue_sizes=[1, 1],
        prompt="{}",
        domains=["fruit", "packs"],
        specialist=False,
        model="test",
    )
    apples, carton = [12.0, 11, 12, 4], [11.0, 12, 4, 12]

    assert book.assess(torch.tensor([[apples], [carton]])).verdicts[:, :2].tolist() == [[1, 0], [0, 1]]
