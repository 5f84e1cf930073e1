"""What report.html says, and when it is written."""

import html
import json
import re
from html.parser import HTMLParser

import pytest
import torch
from typer.testing import CliRunner

import mcbm
from mcbm.errors import NotFoundError
from mcbm.run_folder import RunFolder
from mcbm.services.cli.main import app
from mcbm.services.orchestrator.publishing import show
from mcbm.services.report.worked import cases, take_sample
from tests.report.variants import HOSTILE, Variant


@pytest.fixture
def variant(sample_run, tmp_path):
    return Variant(sample_run, tmp_path / "variant")


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.S)).split())


def markup(page):
    """The names of the page's elements and attributes."""
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag], dict(attributes))
    parser.feed(page)
    return found


def test_fit_writes_a_report_that_agrees_with_the_metrics(sample_run):
    text, metrics = (
        words((sample_run / "report.html").read_text()),
        json.loads((sample_run / "metrics.json").read_text()),
    )
    predictor = mcbm.load(sample_run)
    assert text.index("contains some of the training") < text.index("names are unverified") < text.index("Accuracy")
    for expected in [*metrics["verdict"]["sentences"], *predictor.classes, predictor.version, "nothing was spent"]:
        assert expected in text
    assert f"Concept model {metrics['model']['accuracy']:.1%} right" in text
    assert f"Validation {metrics['images']['validation']} images, held out by mcbm" in text
    assert "probably trained" not in text


def test_worked_explanations_are_what_explain_says_of_the_same_files(sample_run, sample_data):
    store, run = RunFolder(sample_run).open_run()
    predictor, features = mcbm.load(sample_run), store.load(run.features)
    sample = take_sample(features, predictor.model, store)
    accuracy = json.loads((sample_run / "metrics.json").read_text())["model"]["accuracy"]
    assert (sample.predicted == features.labels[sample.rows]).double().mean() == accuracy
    worked = cases(sample, features, predictor, store)
    assert len(worked) >= 3 and any(case.spotlights for case in worked)
    for case in worked:
        path, (ours,) = sample_data / case.explanation.image, case.explanation.predictions
        (theirs,) = predictor.explain(path).predictions
        assert (case.truth, ours.label) == (path.parent.name, theirs.label)
        assert ours.logit == pytest.approx(theirs.logit, abs=0.05)
        assert ours.bias + sum(item.contribution for item in case.listed) + case.rest == pytest.approx(ours.logit)


def test_the_command_writes_the_same_bytes_again_and_an_unchanged_run_is_left_alone(sample_run, tmp_path):
    store, _ = RunFolder(sample_run).open_run()
    folder, report = RunFolder(tmp_path / sample_run.name), tmp_path / sample_run.name / "report.html"
    history = RunFolder(sample_run).history().model_copy(update={"store": str(store.blobs.root.resolve())})
    show(history, store, folder)
    report.write_bytes(touched := report.read_bytes() + b"touched")
    show(history, store, folder)
    assert report.read_bytes() == touched
    assert CliRunner().invoke(app, ["report", str(folder.path)]).output == f"{report}\n"
    assert report.read_bytes() == (sample_run / "report.html").read_bytes()


def test_the_command_refuses_a_folder_that_is_no_run(tmp_path):
    assert isinstance(CliRunner().invoke(app, ["report", str(tmp_path)]).exception, NotFoundError)
    assert not list(tmp_path.iterdir())


def test_names_stay_text_and_each_shard_is_read_once(variant):
    variant.make_hostile()
    page = variant.publish()
    assert not {"script", "onerror"} & markup(page) and page.count("<b>") == page.count("</b>")
    assert all(name in words(page) for name in HOSTILE) and "names are doubtful" in page
    shards = [*variant.features.matrix.shards, *variant.features.thumbnails.shards]
    assert max(variant.store.blobs.reads[f"objects/{shard.digest}.json"] for shard in shards) == 1


def test_an_edit_renews_the_report_with_its_judge_and_mistakes(variant):
    variant.publish()
    variant.change_cards(independent=True, judge="labels.csv", weak=False, doubts=[])
    variant.change("model", head_bias=variant.model.head_bias + 100 * (torch.arange(10) == 0))
    text = words(variant.publish("imported labels.csv"))
    assert "names are verified" in text and "Edits imported labels.csv" in text
    assert text.count("Wrong: it is labelled") == 6 and "The black box says" in text


def test_missing_evidence_and_reasons_for_caution_are_stated(variant):
    variant.change_cards(evidence=None, auc=None)
    variant.change("run", baselines={}, embeddings=None)
    variant.change("gallery", images=[[] for _ in variant.model.concepts])
    variant.change("model", black_box="checkpoint")
    variant.change("dataset", made_splits=["validation", "test"])
    variant.change("features", saw_validation=True)
    variant.metrics["per_class"][3] |= {"images": 0, "right": 0, "black_box_right": 0}
    usage = {"calls": 1200, "input": 5000, "cached": 0, "output": 70, "embedding": 0}
    llm = {"model": "m", "url": "http://127.0.0.1/v1", "usage": usage, "unconfirmed": usage | {"calls": 2}}
    llm |= {"cost": 1.5, "cost_at_most": 1.75, "labels": 9, "unlabelled": 1}
    variant.change("run", llm=llm | {"consistency": {"pairs": 4, "agreement": 1.0, "kappa": None}})
    text = words(variant.publish())
    for expected in (
        "No evidence was measured",
        "No baseline was measured",
        "finds it in no training image",
        "Not tested",
        "Both accuracies are then too high",
        "probably trained on the validation images",
        "Spent $1.50 No bill came for 2 more calls, so it is at most $1.75",
    ):
        assert expected in text
    assert "nothing was spent" not in text


def test_a_thousand_classes_and_thousands_of_concepts_make_a_small_file(variant):
    model, classes, concepts = variant.model, 1010, 2648
    like = torch.arange(concepts) % len(model.concepts)
    weight = torch.zeros(classes, concepts).scatter_(1, torch.arange(classes * 12).view(-1, 12) % concepts, 0.5)
    variant.change(
        "model",
        **{name: getattr(model, name)[like] for name in ("weight", "bias", "mean", "std")},
        concepts=[model.concepts[j].model_copy(update={"name": f"concept {i}"}) for i, j in enumerate(like.tolist())],
        head_weight=weight,
        head_bias=torch.zeros(classes),
    )
    variant.change("gallery", images=[variant.gallery.images[j] for j in like.tolist()])
    variant.metrics["influence"] = [1 / concepts] * concepts
    variant.name_classes([f"class {index}" for index in range(classes)])
    page = variant.publish()
    assert len(page) < 6e6 and page.count("<img") < 700
    assert "The list stops at 1,000 of 1,010 classes" in page and "only 176 of these have pictures" in page
    assert len(set(re.findall(r"concept \d+", page))) == concepts
