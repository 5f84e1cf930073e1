import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.numerics.top_k import TopK
from mcbm.sampling import Candidates
from mcbm.services.annotator.sampling import stratified, targeted_sample


def ranked(rows):
    top = TopK(1, len(rows))
    top.add(-torch.arange(len(rows))[:, None].float(), torch.tensor(rows))
    return top


def candidates(active):
    return Candidates(
        ranked(range(min(active, 40))), ranked(range(100, 140)), ranked(range(200, 240)), torch.tensor([active])
    )


def test_half_are_active_a_quarter_near_and_a_quarter_random():
    rows = targeted_sample(candidates(60), 0, 40, torch.zeros(300, dtype=torch.long))

    assert rows.tolist() == [*range(20), *range(100, 110), *range(200, 210)]


def test_a_rare_concept_gets_as_many_inactive_images_as_active_ones():
    assert len(targeted_sample(candidates(6), 0, 40, torch.zeros(300, dtype=torch.long))) == 12


def test_a_common_concept_spreads_its_top_twentieth_over_classes():
    classes = (torch.arange(300) >= 30).long()  # the 30 strongest images are all of one class
    rows = targeted_sample(candidates(800), 0, 40, classes)[:20]

    assert torch.bincount(classes[rows]).tolist() == [10, 10]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(0, 30))
def test_no_class_gets_two_more_than_one_that_has_images_left(labels, count):
    classes = torch.tensor(labels)
    chosen = stratified(torch.arange(len(labels)), count, classes)
    taken, sizes = torch.bincount(classes[chosen], minlength=4), torch.bincount(classes, minlength=4)

    assert len(chosen.unique()) == min(count, len(labels))
    assert (taken[taken < sizes] >= taken.max() - 1).all()
