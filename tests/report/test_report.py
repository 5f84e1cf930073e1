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
from mcbm.services.cli.summary import print_summary
from mcbm.services.orchestrator.publishing import show
from mcbm.services.report.charts import accuracy_curve
from mcbm.services.report.worked import cases, take_sample
from tests.inference.relabelled import GUESS, WHY, relabelled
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


def cards_in(page):
    """Each concept's card, by its name."""
    cards = re.findall(r'<article class="card concept">.*?</article>', page, flags=re.S)
    return {html.unescape(re.search(r'class="label">(.*?)<', card)[1]): card for card in cards}


def test_a_units_card_has_its_support_and_a_withheld_phrase_is_only_a_guess(variant):
    variant.change("model", concepts=relabelled(variant.model))
    page = variant.publish()
    cards, text = cards_in(page), words(page)

    unit, unnamed = words(cards["spiky thing (3)"]), words(cards["unnamed 17"])
    assert "support 0.83 test precision 0.75 Found on 12 test images" in unit and "AUC" not in unit
    assert "AUC" in words(cards["bright thing"])
    assert (
        f"looks at the <i>lobe Unconfirmed guess, for a reviewer only: “ {GUESS} ”. Withheld because {WHY}" in unnamed
    )
    assert text.count(GUESS) == 1 and "support" not in unnamed and "kidney" not in markup(page)
    assert "A number in brackets" in text and "An unnamed concept" in text and "faint" not in text
    assert all(card.count("<img") == card.count('alt="Heat map of') > 1 for card in cards.values())


def test_concepts_with_the_same_examples_get_different_pictures(variant):
    variant.change("model", concepts=relabelled(variant.model))
    names = [card.name for card in variant.model.concepts]
    files = variant.gallery.images
    variant.change("gallery", images=[files[names.index("bright thing")]] * len(names))
    cards = cards_in(variant.publish())

    own, other = (set(re.findall(r'src="(.*?)"', cards[name])) for name in ("bright thing", "bright thing (2)"))
    assert len(own) == len(other) > 1 and not own & other


def test_a_run_with_nothing_named_claims_nothing(variant):
    variant.change_cards(phrase=None, suggestion="a guess", doubts=["it takes a specialist"])
    variant.metrics["model"] |= {"named_share": 0.0}
    text = words(variant.publish())

    assert "The concepts have no names" in text and "Named share 0.0%" in text
    assert not any(claim in text for claim in ("Mean AUC", "unverified", "doubtful", "In doubt"))


def test_the_chart_shows_the_figure_that_the_target_bounds(variant):
    for point in variant.metrics["curve"]:
        point |= {"ncc": 0.5, "predicted_ncc": 4.5}
    variant.metrics["model"] |= {"ncc": 3.0, "predicted_ncc": 2.0}
    page = variant.publish()
    series = accuracy_curve(json.loads((variant.folder.path / "metrics.json").read_text())).series

    assert ({point.x for point in series["curve"]}, series["model"][0].x) == ({4.5}, 3.0)
    assert "the larger of NCC and length" in page


def test_figures_stored_by_the_first_release_still_make_a_report_and_a_summary(variant, capsys):
    del variant.metrics["model"]["named_share"]
    for point in variant.metrics["curve"]:
        del point["predicted_ncc"]
    variant.metrics["model"] |= {"ncc": 4.9, "predicted_ncc": 7.8, "faint_share": 0.25}
    text = words(variant.publish())
    metrics = json.loads((variant.folder.path / "metrics.json").read_text())
    print_summary(metrics, variant.folder.path)

    assert metrics["model"]["named_share"] == 1 and accuracy_curve(metrics).series["model"][0].x == 4.9
    assert "Contributing concepts per class (NCC)" in text and "NCC is only 4.9" in text and "marked faint" in text
    assert re.search(r"7\.80 +4\.90", capsys.readouterr().out)


def test_a_thousand_classes_and_thousands_of_concepts_make_a_small_file(variant):
    model, classes, concepts = variant.model, 1010, 2648
    like = torch.arange(concepts) % len(model.concepts)
    weight = torch.zeros(classes, concepts).scatter_(1, torch.arange(classes * 12).view(-1, 12) % concepts, 0.5)
    variant.change(
        "model",
        **{name: getattr(model, name)[like] for name in ("weight", "bias", "mean", "std", "place")},
        concepts=[model.concepts[j].model_copy(update={"name": f"concept {i}"}) for i, j in enumerate(like.tolist())],
        head_weight=weight,
        head_bias=torch.zeros(classes),
    )
    variant.change("gallery", images=[variant.gallery.images[j] for j in like.tolist()])
    variant.metrics["influence"] = [1 / concepts] * concepts
    variant.name_classes([f"class {index}" for index in range(classes)])
    page = variant.publish()
    assert len(page) < 6e6 and page.count("<img") < 700
    assert "The list stops at 1,000 of 1,010 classes" in page and "only 528 of these have pictures" in page
    assert len(set(re.findall(r"concept \d+", page))) == concepts
