"""Intervals, axes and the rule that picks worked explanations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from mcbm.services.report.accuracy import effective_images, wilson
from mcbm.services.report.charts import round_ticks
from mcbm.services.report.worked import choose


@pytest.mark.parametrize(("right", "images"), [(0, 1), (1, 1), (0, 30), (7, 29), (100, 100), (1036, 1389)])
def test_intervals_are_wilsons(right, images):
    expected = binomtest(right, images).proportion_ci(method="wilson")
    assert wilson(right / images, images) == pytest.approx((right / images, *expected), abs=1e-6)


def test_the_balanced_interval_covers_the_truth_when_classes_differ_in_size():
    counts, truth = np.array([900, 60, 12, 8]), np.array([0.95, 0.8, 0.6, 0.5])
    measured = (np.random.default_rng(0).binomial(counts, truth, (2000, 4)) / counts).mean(1)
    intervals = [wilson(value, effective_images([*counts, 0])) for value in measured]
    assert 0.9 < np.mean([low <= truth.mean() <= high for _, low, high in intervals]) < 0.99


@given(st.lists(st.floats(0, 3000), min_size=1, max_size=8))
def test_an_axis_spans_its_values_with_few_ticks(values):
    ticks = round_ticks(values)
    assert ticks[0] - 1e-3 <= min(values) and max(values) <= ticks[-1] + 1e-3
    assert 2 <= len(set(ticks)) == len(ticks) <= 8


def test_typical_answers_are_not_the_surest_ones():
    confidence, same = torch.linspace(1, 0, 100), torch.zeros(100)
    assert choose(confidence, same, same, same) == [("right", 25), ("right", 50), ("right", 75)]


@given(st.lists(st.tuples(st.floats(0, 1), *[st.integers(0, 2)] * 3), min_size=1, max_size=40))
def test_the_surest_mistakes_are_always_shown_and_no_image_twice(images):
    chosen = choose(*map(torch.tensor, zip(*images, strict=True)))
    assert 0 < len(chosen) == len({index for _, index in chosen})
    wrong = sorted((sure for sure, predicted, label, _ in images if predicted != label), reverse=True)
    assert [images[index][0] for kind, index in chosen if kind == "mistake"] == pytest.approx(wrong[:3], abs=1e-6)
    for kind, index in chosen:
        _, predicted, label, black_box = images[index]
        assert {"right": predicted == label, "mistake": predicted != label, "disagreement": predicted != black_box}[
            kind
        ]
