"""The drawn sample's classes are made of known parts, so here an explanation can be checked for truth."""

import json
from pathlib import Path
from statistics import fmean

import pytest

import mcbm
from mcbm.services.cli.drawn_sample import CLASSES, PARTS


def metrics_of(run):
    return json.loads((run / "metrics.json").read_bytes())


def test_the_concepts_are_the_parts_that_the_classes_are_made_of(sample_run):
    assert sorted(mcbm.load(sample_run).concepts) == sorted(PARTS)


def test_each_image_is_explained_by_its_own_two_parts(sample_run, sample_data):
    paths = sorted(sample_data.glob("test/*/*.jpg"))
    true = 0
    for path, explanation in zip(paths, mcbm.load(sample_run).explain_all(paths), strict=True):
        (prediction,) = explanation.predictions
        reasons = {item.name for item in prediction.contributions[:2] if item.contribution > 0}
        true += prediction.label == path.parent.name and reasons == set(CLASSES[prediction.label])

    assert true >= 95


def test_metrics_can_be_recomputed_from_the_explanations(sample_run, sample_data, command):
    result = command("explain", sample_run, sample_data / "test", "--json", "--top-k", 50, "--tau", 1)
    explanations, right, counts = [json.loads(line) for line in result.out.splitlines()], [], []
    for explanation in explanations:
        right.append(explanation["predictions"][0]["label"] == Path(explanation["image"]).parent.name)
        for prediction in explanation["predictions"]:
            terms = [item["contribution"] for item in prediction["contributions"]]
            assert prediction["bias"] + sum(terms) + prediction["remainder"] == pytest.approx(prediction["logit"])
            sizes = sorted(map(abs, terms), reverse=True)
            counts.append(next(n for n in range(len(sizes) + 1) if sum(sizes[:n]) >= 0.95 * sum(sizes)))
    model = metrics_of(sample_run)["model"]

    assert (len(right), len(counts)) == (100, 1000)
    assert fmean(right) == model["accuracy"]
    assert fmean(counts) == pytest.approx(model["ncc"], abs=0.002)


def test_metrics_hold_the_promised_figures(sample_run):
    metrics = metrics_of(sample_run)

    assert min(metrics["black_box"]["accuracy"], metrics["model"]["accuracy"]) >= 0.97
    assert metrics["model"]["concept_macro_auc"] > 0.95
    assert [point["target_ncc"] for point in metrics["curve"]] == [5, 10, 15, 20, 25, 30]
    assert metrics["baselines"]["random_layer"]["accuracy"] < metrics["model"]["accuracy"]
    assert 0 < metrics["baselines"]["random_names"]["accuracy"] <= 1
    assert metrics["verdict"]["names"] == "unverified"


def test_the_model_folder_holds_no_image(sample_run):
    files = [path.read_bytes() for path in (sample_run / "model").rglob("*.*")]

    assert files
    assert not any(b"\xff\xd8\xff\xe0\x00\x10JFIF" in data for data in files)


def test_a_vocabulary_limits_the_names_and_keeps_their_spelling(sample_data, config, tmp_path, command):
    vocabulary = tmp_path / "phrases.txt"
    vocabulary.write_bytes(
        "\ufeffRed circle\r\n\r\nblue square \r\nYellow Star\r\norange elephant\r\nalfa\r\n".encode()
    )
    result = command("fit", sample_data, "--out", tmp_path / "run", "--vocabulary", vocabulary, "--config", config)

    assert result.code == 0
    assert "Black box (linear probe)" in result.out
    assert sorted(mcbm.load(tmp_path / "run").concepts) == ["Red circle", "Yellow Star", "blue square"]


def test_the_paper_recipe_finds_the_parts_too(sample_data, shared_store, tmp_path):
    model = mcbm.fit(sample_data, out=tmp_path, store=shared_store, recipe="paper", ncc=3)
    metrics = metrics_of(tmp_path)

    for part in PARTS:  # it may say "star" or "yellow shape" for the yellow star
        assert any(set(name.split()) <= {*part.split(), "shape"} for name in model.concepts), part
    assert metrics["model"]["validation"]["ncc"] <= 3
    assert metrics["model"]["solver"]["converged"]
    assert min(model.explain(sample_data / "test/alfa/000.jpg", scores=True).scores.values()) < 0
