"""What metrics.json and the verdict say of explanations."""

import json
from collections import Counter
from statistics import fmean

import pytest

import mcbm
from mcbm.services.report.verdict import verdict
from tests.inference.relabelled import WHY, relabelled
from tests.report.variants import Variant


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
    lists = [answer.predictions[0].contributions for answer in predictor.explain_all(photos)]
    length = fmean(map(len, lists))
    named = fmean(sum(item.share for item in one if item.phrase) / one[-1].cumulative_share for one in lists if one)

    assert metrics["model"]["predicted_ncc"] == pytest.approx(length, abs=0.05)
    assert metrics["model"]["named_share"] == pytest.approx(named, abs=0.005)
    assert metrics["model"]["faint_share"] == pytest.approx(faint, abs=0.005)
    assert {row["name"]: row["influence"] for row in metrics["per_concept"]} == pytest.approx(by_name, abs=0.005)


@pytest.mark.parametrize(("length", "rectified"), [(5.0, True), (8.0, True), (8.0, False)])
def test_it_says_when_and_why_ncc_understates_an_explanation(metrics, length, rectified):
    metrics["model"] |= {"ncc": 4.9, "predicted_ncc": length, "rectified": rectified, "faint_share": 0.25}
    text = " ".join(verdict(metrics)["sentences"])

    assert f"takes {length} concepts" in text and "25.0% of the contributions come from faint" in text
    assert ("NCC is only 4.9" in text, "rectified" in text) == (length > 5, length > 5 and rectified)


def test_it_does_not_warn_of_what_the_run_does_not_do(metrics):
    metrics["model"] |= {"ncc": 0.6, "predicted_ncc": 4.7}
    text = " ".join(verdict(metrics)["sentences"])

    assert "takes 4.7 concepts" in text and "NCC is only" not in text and "faint" not in text


def test_names_are_counted_apart_from_unnamed_concepts(metrics, sample_run, tmp_path):
    variant = Variant(sample_run, tmp_path / "variant")
    variant.change("model", concepts=relabelled(variant.model))
    variant.metrics["model"] |= {"named_share": 0.8, "accuracy": 0.9, "yes_no_accuracy": 0.5}
    variant.publish()
    changed = json.loads((variant.folder.path / "metrics.json").read_text())
    before, names, text = metrics["names"], changed["names"], " ".join(changed["verdict"]["sentences"])

    moved = {key: names[key] - before[key] for key in ("used", "named", "unnamed", "phrases", "weak")}
    assert moved == {"used": 0, "named": -1, "unnamed": 1, "phrases": -3, "weak": 0}
    assert WHY in names["withheld"] and WHY not in names["doubts"]
    assert next(row for row in changed["per_concept"] if row["name"] == "unnamed 17")["phrase"] is None
    for expected in ("named share is 80.0%", f"withheld because {WHY}", "yes or no, get 50.0%", "the unnamed concepts"):
        assert expected in text
    assert "kidney" not in text


@pytest.mark.parametrize(
    ("grounded", "counts", "standing"),
    [
        (True, {"named": 2, "unnamed": 90}, "unverified"),
        (True, {"named": 2, "unnamed": 90, "verified": 2}, "verified"),
        (True, {"named": 3, "unnamed": 90, "weak": 2, "doubts": {"few labels": 2}}, "doubtful"),
        (True, {"named": 0, "unnamed": 90}, "unnamed"),
        (False, {"named": 2, "unnamed": 0}, "doubtful"),
    ],
)
def test_withheld_phrases_cast_no_doubt_on_the_others(metrics, grounded, counts, standing):
    metrics["model"]["grounded"] = grounded
    metrics["names"] |= {"used": counts["named"] + counts["unnamed"], "dropped": {"failed": 50}} | counts

    assert verdict(metrics)["names"] == standing


def test_beating_random_names_with_units_is_no_evidence_for_the_names(metrics):
    metrics["baselines"]["random_names"]["accuracy"] = metrics["model"]["accuracy"] - 0.3

    assert "no evidence that the names are true" in verdict(metrics)["sentences"][-1]
    metrics["model"]["grounded"] = False
    assert "no evidence" not in verdict(metrics)["sentences"][-1]


def test_a_head_that_uses_no_concept_is_not_verified(metrics):
    metrics["names"] |= {"used": 0, "named": 0, "unnamed": 0, "verified": 0, "weak": 0, "dropped": {}}
    assert verdict(metrics)["names"] == "unverified"
