import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.numerics.coverage import covering_count
from mcbm.services.inference.breakdown import difference, split

NUMBERS = st.sampled_from([0.0, 1.0, -1.0, 0.5]) | st.floats(-50, 50, allow_subnormal=False, width=32)


@pytest.mark.parametrize(("tau", "listed", "remainder"), [(0.5, [1], 4), (0.8, [1, 2], 1), (1, [1, 2, 0], 0)])
def test_evidence_against_a_class_is_listed_by_its_size(tau, listed, remainder):
    part = split([1.0, -2.0, 1.0, 9.0], {0: 1.0, 1: 2.0, 2: 3.0}, tau)  # contributions 1, -4, 3, 0

    assert (part.concepts, part.remainder, part.total, part.size) == (listed, remainder, 0, 8)


@given(st.lists(st.tuples(NUMBERS, NUMBERS), max_size=30), st.sampled_from([0.5, 0.95, 1]) | st.floats(0.01, 1))
def test_it_lists_as_many_concepts_as_training_counts(pairs, tau):
    contributions = [score * weight for score, weight in pairs]

    part = split([score for score, _ in pairs], {index: weight for index, (_, weight) in enumerate(pairs)}, tau)

    assert len(part.concepts) == covering_count(torch.tensor(contributions, dtype=torch.float64).abs(), tau)
    assert sum(contributions[i] for i in part.concepts) + part.remainder == pytest.approx(sum(contributions), abs=1e-8)


def test_a_contrast_covers_the_concepts_of_both_classes():
    assert difference({0: 2.0, 1: 1.0}, {1: 3.0, 2: 1.0}) == {0: 2.0, 1: -2.0, 2: -1.0}
