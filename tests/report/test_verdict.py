"""What metrics.json and the verdict say of explanations."""

import json
from collections import Counter
from statistics import fmean

import pytest

import mcbm
from mcbm.services.report.verdict import verdict


@pytest.fixture
def metrics(sample_run):
    return json.loads((sample_run / "metrics.json").read_text())


def test_the_figures_on_explanations_are_those_of_explain(metrics, sample_run, sample_data):
    predictor, photos = mcbm.load(sample_run), sorted((sample_data / "test").rglob("*.*"))
    items = [item for photo in photos for item in predictor.explain(photo, tau=1).predictions[0].contributions]
    total, by_name = sum(abs(item.contribution) for item in items), Counter()
    for item in items:
        by_name[item.name] += abs(item.contribution) / total
    faint = sum(abs(item.contribution) for item in items if not item.present and item.score > 0) / total
    length = fmean(predictor.explain(photo).predictions[0].ncc for photo in photos)

    assert metrics["model"]["predicted_ncc"] == pytest.approx(length, abs=0.05)
    assert metrics["model"]["faint_share"] == pytest.approx(faint, abs=0.005)
    assert {row["name"]: row["influence"] for row in metrics["per_concept"]} == pytest.approx(by_name, abs=0.005)


@pytest.mark.parametrize(("length", "rectified"), [(5.0, True), (8.0, True), (8.0, False)])
def test_it_says_when_and_why_ncc_understates_an_explanation(metrics, length, rectified):
    metrics["model"] |= {"ncc": 4.9, "predicted_ncc": length, "rectified": rectified, "faint_share": 0.25}
    text = " ".join(verdict(metrics)["sentences"])

    assert f"takes {length} concepts" in text and "25.0% of the contributions come from faint" in text
    assert ("NCC is only 4.9" in text, "rectified" in text) == (length > 5, length > 5 and rectified)


def test_a_head_that_uses_no_concept_is_not_verified(metrics):
    metrics["names"] |= {"used": 0, "verified": 0, "weak": 0, "dropped": {}}
    assert verdict(metrics)["names"] == "unverified"
