"""The drawn sample's classes are made of known parts, so here an explanation can be checked for truth."""

import json
from pathlib import Path
from statistics import fmean

import pytest

import mcbm
from mcbm.services.cli.drawn_sample import CLASSES, PARTS


def metrics_of(run):
    return json.loads((run / "metrics.json").read_bytes())


@pytest.fixture(scope="module")
def explained(sample_run, sample_data):
    """Each test image's class and its explanation, with every contribution listed."""
    paths = sorted(sample_data.glob("test/*/*.jpg"))
    explanations = mcbm.load(sample_run).explain_all(paths, scores=True, tau=1)
    return [(path.parent.name, explanation) for path, explanation in zip(paths, explanations, strict=True)]


@pytest.mark.parametrize("part", PARTS)
def test_a_part_is_found_where_it_is_drawn_and_nowhere_else(explained, part):
    found = {True: [], False: []}
    for label, explanation in explained:
        found[part in CLASSES[label]].append(part in explanation.present)

    assert fmean(found[True]) >= 0.98
    assert fmean(found[False]) <= 0.02


def test_each_image_is_explained_by_its_own_two_parts(explained):
    true = 0
    for label, explanation in explained:
        (prediction,) = explanation.predictions
        reasons = {item.phrase for item in prediction.contributions[:2] if item.contribution > 0}
        true += prediction.label == label and reasons == set(CLASSES[label])

    assert true >= 95


def test_nothing_counts_that_the_model_does_not_find(sample_run, explained):
    for _, explanation in explained:
        assert {name for name, score in explanation.scores.items() if score} == set(explanation.present)
        assert all(item.present for item in explanation.predictions[0].contributions)
    assert metrics_of(sample_run)["model"]["faint_share"] == 0


def test_the_target_bounds_both_ncc_and_the_length_of_an_explanation(sample_run):
    model = metrics_of(sample_run)["model"]

    assert 1 <= model["predicted_ncc"] <= model["target_ncc"] == 5
    assert 0 < model["ncc"] <= 5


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
    assert metrics["model"]["named_share"] > 0.95
    assert 0 < metrics["baselines"]["random_names"]["accuracy"] <= 1
    assert metrics["verdict"]["names"] == "unverified"


def test_the_model_folder_holds_no_image(sample_run):
    files = [path.read_bytes() for path in (sample_run / "model").rglob("*.*")]

    assert files
    assert not any(b"\xff\xd8\xff\xe0\x00\x10JFIF" in data for data in files)


def test_a_vocabulary_limits_the_names_and_keeps_their_spelling(small_data, quick, file_of, tmp_path, command):
    vocabulary = tmp_path / "phrases.txt"
    vocabulary.write_bytes(
        "\ufeffRed circle\r\n\r\nblue square \r\nYellow Star\r\norange elephant\r\nalfa\r\n".encode()
    )
    config = file_of(quick)
    result = command("fit", small_data, "--out", tmp_path / "run", "--vocabulary", vocabulary, "--config", config)

    assert result.code == 0
    assert "Black box (linear probe)" in result.out
    phrases = {card.phrase for card in mcbm.load(tmp_path / "run").model.concepts}
    assert phrases - {None} == {"Red circle", "Yellow Star", "blue square"}


def test_the_paper_recipe_finds_the_parts_too(small_data, quick, tmp_path):
    model = mcbm.fit(small_data, out=tmp_path, recipe="paper", ncc=3, **quick)
    metrics = metrics_of(tmp_path)

    for part in PARTS:  # it may say "star" or "yellow shape" for the yellow star
        assert any(set(name.split()) <= {*part.split(), "shape"} for name in model.concepts), part
    assert metrics["model"]["validation"]["ncc"] <= 3
    assert metrics["model"]["solver"]["converged"]
    assert min(model.explain(small_data / "test/alfa/000.jpg", scores=True).scores.values()) < 0
