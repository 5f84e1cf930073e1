import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.errors import InputError
from mcbm.numerics.coverage import covering_count
from mcbm.services.cbm_trainer.head.ncc import ncc, nec


def count_by_hand(contributions, tau):
    sizes = sorted((abs(value) for value in contributions if value), reverse=True)
    return next(count for count in range(len(sizes) + 1) if sum(sizes[:count]) >= tau * sum(sizes))


def dense_ncc(scores, weight, tau):
    return int(covering_count((scores[:, None] * weight).abs(), tau).sum()) / (len(scores) * len(weight))


@pytest.mark.parametrize(("tau", "expected"), [(0.5, 1), (0.8, 2), (0.9, 3), (1, 3)])
def test_evidence_against_a_class_counts_by_its_size(tau, expected):
    scores = torch.tensor([[1.0, -2.0, 1.0, 9.0]])
    weight = torch.tensor([[1.0, 2.0, 3.0, 0.0]])  # contributions 1, -4, 3, 0

    assert ncc(scores, weight, tau=tau) == expected


def test_classes_and_images_without_contributions_count_as_zero():
    assert ncc([[1, 1], [0, 0]], [[1, 1], [0, 0]]) == 2 / 4
    assert ncc([[1, 1]], [[0, 0]]) == 0


def test_a_tau_of_one_counts_even_a_contribution_that_the_sum_loses():
    assert ncc([[1e20, 1e-20, 0.0]], [[1.0, 1.0, 1.0]], tau=1) == 2


@given(seed=st.integers(0, 1000), density=st.floats(0, 1), tau=st.floats(0.01, 1), ties=st.booleans())
def test_ncc_and_a_single_explanation_both_count_as_the_definition_does(seed, density, tau, ties):
    generator = torch.Generator().manual_seed(seed)
    scores, weight = torch.randn(2, 6, 12, generator=generator)
    weight = weight * (torch.rand(6, 12, generator=generator) < density)
    if ties:
        scores, weight = scores.round(), weight.round()
    contributions = (scores[:, None] * weight).flatten(0, 1)
    expected = [count_by_hand(row, tau) for row in contributions.tolist()]

    assert ncc(scores, weight, tau) == sum(expected) / 36
    assert [int(covering_count(row.abs(), tau)) for row in contributions] == expected


def test_many_chunks_give_the_mean_of_the_dense_counts(draw):
    scores, _ = draw(3000, 60)
    weight = scores[:4]

    assert ncc(scores, weight) == dense_ncc(scores, weight, 0.95)


@given(
    seed=st.integers(0, 1000),
    density=st.floats(0.02, 1),
    tau=st.sampled_from([1e-9, 0.5, 0.75, 0.95, 0.999999, 1 - 1e-12, 1]) | st.floats(0.01, 1),
    kind=st.sampled_from(["normal", "ties", "rectified", "far apart", "float64"]),
)
def test_thousands_of_explanations_at_once_count_as_each_does_alone(seed, density, tau, kind):
    generator = torch.Generator().manual_seed(seed)
    scores, weight = torch.randn(333, 24, generator=generator), torch.randn(21, 24, generator=generator)
    weight *= torch.rand(21, 24, generator=generator) < density
    if kind == "ties":
        scores, weight = scores.round(), weight.round()
    elif kind == "rectified":
        scores = (scores - 1).relu()
    elif kind == "far apart":  # from sums that underflow float32 to sums that overflow it
        scores, weight = scores.tanh() * torch.logspace(-46, 38.4, 333)[:, None], weight.tanh()
    elif kind == "float64":
        weight = weight.double()

    assert ncc(scores, weight, tau) == dense_ncc(scores, weight, tau)


def test_classes_of_every_size_count_exactly_over_many_blocks():
    generator = torch.Generator().manual_seed(0)
    scores, weight = torch.randn(1001, 140, generator=generator), torch.randn(140, 140, generator=generator).tril(-1)
    before = scores.clone()

    assert ncc(scores, weight) == dense_ncc(scores, weight, 0.95)
    assert torch.equal(scores, before)


def test_counting_leaves_its_input_as_it_was():
    magnitudes = torch.tensor([1.0, 3.0, 2.0])

    assert covering_count(magnitudes, 0.8) == covering_count(magnitudes.bfloat16(), 0.8) == 2
    assert magnitudes.tolist() == [1, 3, 2]


def test_nec_is_the_mean_number_of_weights_in_a_class():
    assert nec([[1.0, -2.0, 0.0], [0.0, 1e-9, 0.0]]) == 1.5


@pytest.mark.parametrize(
    ("weight", "tau", "message"),
    [
        ([[1.0], [1.0]], 0.95, r"\(classes, 2 concepts\)"),
        ([[1.0, float("nan")]], 0.95, "NaN"),
        ([[1.0, 1.0]], 95, "`tau` is 95"),
        ([[1.0, 1.0]], 0, "`tau` is 0"),
    ],
)
def test_bad_input_is_named(weight, tau, message):
    with pytest.raises(InputError, match=message):
        ncc([[1.0, 2.0]], weight, tau)


@pytest.mark.cuda
def test_cuda_counts_the_same(draw):
    scores, _ = draw()

    assert ncc(scores.cuda(), scores[:5].relu()) == ncc(scores, scores[:5].relu())
