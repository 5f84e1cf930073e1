"""What a release stored must open in every later one. Each folder in tests/released was written by that release.

`run` there is a whole fit of drawn shapes, made with the models of tiny_models.py. Its image-text model is the folder
`tiny-siglip` beside it, which its settings name relative to the working directory.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import mcbm
import mcbm.llm.tasks
import mcbm.run_folder
from mcbm.errors import InputError
from mcbm.progress import Silent
from mcbm.run_folder import RunFolder
from mcbm.services.cli.drawn_sample import CLASSES
from mcbm.services.cli.main import app
from mcbm.store import Artifact

RELEASES = sorted(Path(__file__).with_name("released").iterdir())


def layouts():
    """Each kind of artifact's format, and for each of its fields whether a stored artifact must have it."""
    return {
        name: {"format": kind.format, "fields": {key: field.is_required() for key, field in kind.model_fields.items()}}
        for name, kind in Artifact.registry.items()
        if kind.__module__.startswith("mcbm.")
    }


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A copy of the run of 0.1.0, whose concepts are "green circle" and "green heart"."""
    monkeypatch.chdir(shutil.copytree(RELEASES[0], tmp_path / "release"))
    monkeypatch.setenv("MCBM_CACHE", str(tmp_path / "cache"))
    return Path("run").resolve()


@pytest.fixture
def review(run):
    """Also checks, after the test, that no edit took the run through the stages that find places."""
    yield mcbm.review(run, progress=Silent())
    store, edited = RunFolder(run).open_run()
    assert store.load(edited.features).pooled is None
    assert not {"GroundPhrases", "Inspect", "Pool"} & {path.name for path in (run / "store" / "tasks").iterdir()}
    model = mcbm.load(run).model
    assert model.place is None and all(card.phrase == card.name for card in model.concepts)


def cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


@pytest.mark.parametrize(("folder", "answer"), [(".", "expected.json"), ("run", "run-expected.json")])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_model_gives_the_answer_that_it_gave(release, folder, answer):
    expected = json.loads((release / answer).read_bytes())
    explanation = mcbm.load(release / folder).explain(release / "image.png", scores=True)

    assert explanation.predictions[0].label == expected["label"]
    assert explanation.predictions[0].logit == pytest.approx(expected["logit"], abs=0.02)
    assert explanation.scores == pytest.approx(expected["scores"], abs=0.02)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_released_artifact_still_fits_its_class(release):
    now = layouts()
    for name, then in json.loads((release / "layouts.json").read_bytes()).items():
        fields = now[name]["fields"]
        assert now[name]["format"] == then["format"], f"{name} needs a migration, and a test of it"
        assert set(then["fields"]) <= set(fields), f"{name} lost a field that stored runs have"
        assert all(key in then["fields"] for key in fields if fields[key]), f"a new field of {name} needs a default"


def test_a_released_run_is_listed_and_reported_on_with_its_own_figures(run, review):
    before = mcbm.load(run).explain("image.png", scores=True)
    then = json.loads((run / "metrics.json").read_bytes())["model"]
    (run / "report.html").unlink()

    cli("report", run)

    now = json.loads((run / "metrics.json").read_bytes())["model"]
    after = mcbm.load(run).explain("image.png", scores=True)
    assert (after.scores, after.predictions[0].logit) == (before.scores, before.predictions[0].logit)
    assert {key: now[key] for key in [*then, "named_share"]} == then | {"named_share": 1}
    assert "green heart" in (run / "report.html").read_text("utf-8")
    assert {entry.phrase for entry in review.list()} == {"green circle", "green heart"}
    assert "green circle" in cli("concepts", "list", run)


def test_a_ban_in_a_released_run_can_be_undone(run, review):
    before = mcbm.load(run).explain("image.png", scores=True)

    assert review.ban("green heart").lost == {"green heart": "a reviewer removed it"}
    assert "green heart" not in mcbm.load(run).concepts

    assert review.undo().gained == ["green heart"]
    after = mcbm.load(run).explain("image.png", scores=True)
    assert (after.scores, after.predictions[0].logit) == (before.scores, before.predictions[0].logit)


def test_a_rename_in_a_released_run_is_audited(run, review):
    with pytest.raises(InputError, match="fails its checks"):
        review.rename("green circle", "purple wing")

    change = review.rename("green circle", "green circles")  # the tiny model goes by a text's letters

    assert change.lost == {"green circle": "it is now 'green circles'"}
    assert "against tiny-siglip" in change.notes[0]
    assert "green circles" in mcbm.load(run).concepts


def test_a_released_run_takes_a_table_and_gives_a_sheet(run, review):
    store, fitted = RunFolder(run).open_run()
    features = store.load(fitted.features)
    with Path("truth.csv").open("w", newline="") as file:
        images = zip(features.photos["name"].to_pylist(), features.labels.tolist(), strict=True)
        rows = [[name, "blue square" in CLASSES[features.classes[label]]] for name, label in images]
        csv.writer(file).writerows([["path", "box"], *rows])

    assert review.add("truth.csv").gained == ["box"]
    assert next(entry for entry in review.list() if entry.name == "box").judge == "truth.csv"
    assert review.export_labels("sheet", "box", images=5).concepts == ["box"]
