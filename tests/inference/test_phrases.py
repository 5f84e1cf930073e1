"""Concepts that share a phrase, and concepts that have none."""

import io
import json
import zipfile
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import mcbm
from mcbm.errors import InputError
from mcbm.rpc.v1 import inference_pb2 as pb
from mcbm.services.cli.main import app
from mcbm.services.inference import torchserve
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.serving.sources import RunSource
from tests.inference.live import live
from tests.inference.relabelled import drawn, relabelled

MIXED = drawn("blue square", "purple heart")
BRIGHT = drawn("red circle", "blue square")
PHRASES = {"bright thing (2)": "bright thing", "unnamed 17": None}


@pytest.fixture(scope="module")
def model(relabelled_run):
    return mcbm.load(relabelled_run)


@pytest.fixture
def explain(relabelled_run, tmp_path):
    (path := tmp_path / "mixed.png").write_bytes(MIXED)

    def explain(*options):
        arguments = ["explain", str(relabelled_run), str(path), *map(str, options)]
        return CliRunner(env={"COLUMNS": "200"}).invoke(app, arguments, catch_exceptions=False).stdout

    return explain


def torchserve_answer(model, folder):
    zipfile.ZipFile(io.BytesIO(torchserve.archive(model.model, "shapes"))).extractall(folder)
    context = SimpleNamespace(
        system_properties={"model_dir": folder},
        get_all_request_header=lambda _: {},
        set_response_content_type=lambda *_: None,
    )
    handler = torchserve.Handler()
    handler(None, context)
    return handler([{"image": MIXED}], context)[0]


def test_json_has_every_phrase_even_a_null_one_and_never_a_guess(model, relabelled_run, explain, tmp_path):
    with live(RunSource([relabelled_run])) as server:
        batch = server.http.post("/v1/models/shapes/explain-batch", files={"image": MIXED}).json()
        texts = [server.explain(MIXED).text, json.dumps(batch["results"][0]["explanation"])]
    texts += [model.explain(MIXED).to_json(), explain("--json"), torchserve_answer(model, tmp_path / "archive")]

    for text in texts:
        listed = json.loads(text)["predictions"][0]["contributions"]
        assert PHRASES.items() <= {item["name"]: item["phrase"] for item in listed}.items()
        assert "kidney" not in text


def test_both_transports_list_phrases_and_places_and_the_schema_requires_them(relabelled_run):
    with live(RunSource([relabelled_run])) as server:
        rest = server.http.get("/v1/models/shapes/concepts")
        listed = server.rpc.ListConcepts(pb.ListConceptsRequest(model="shapes")).concepts
        answer = server.rpc.Explain(pb.ExplainRequest(model="shapes", image=MIXED))
        schemas = server.http.get("/openapi.json").json()["components"]["schemas"]

    concepts = {item["name"]: item for item in rest.json()["concepts"]}
    assert (concepts["unnamed 17"]["phrase"], concepts["unnamed 17"]["place"]) == (None, "<i>lobe")
    assert (concepts["spiky thing (3)"]["phrase"], concepts["spiky thing (3)"]["support"]) == ("spiky thing", 0.83)
    assert "kidney" not in rest.text
    assert list(listed) == [pb.ConceptInfo(**item) for item in concepts.values()]
    for items in (listed, answer.predictions[0].contributions):
        phrases = {item.name: item.phrase if item.HasField("phrase") else None for item in items}
        assert PHRASES.items() <= phrases.items()
    for name in ("Contribution", "ConceptInfo"):
        assert {"name", "phrase", "place"} <= set(schemas[name]["required"])
        assert {"type": "null"} in schemas[name]["properties"]["phrase"]["anyOf"]


def test_the_terminal_gives_an_unnamed_concepts_place_and_says_once_what_the_names_mean(explain, tmp_path):
    shown = explain(tmp_path / "mixed.png", "--set", "spiky thing=absent")

    assert "present, looks at the <i>lobe" in next(line for line in shown.splitlines() if "unnamed 17" in line)
    assert "You set spiky thing absent (2 concepts)." in shown
    assert [shown.count(words) for words in ("A number in brackets", "An unnamed concept", "kidney")] == [1, 1, 0]


def test_a_notebook_shows_an_unnamed_concepts_place_and_no_training_image(model):
    picture = ElementTree.fromstring(model.explain(MIXED)._repr_svg_())

    assert "unnamed 17: present, looks at the <i>lobe" in list(picture.itertext())
    assert "kidney" not in "".join(picture.itertext())
    assert model.examples("unnamed 17")
    assert len(picture.findall("{*}image")) == 1


def settings(answer):
    return {item.name: (item.present, item.changed) for item in answer.interventions}


def test_a_phrase_that_is_set_absent_switches_off_all_its_concepts(model):
    assert {"bright thing", "bright thing (2)"} <= set(model.explain(BRIGHT, scores=True).present)

    answer = model.explain(BRIGHT, set=["Bright  THING=absent"], scores=True)

    assert settings(answer) == {"bright thing": (False, True), "bright thing (2)": (False, True)}
    assert answer.scores["bright thing"] == answer.scores["bright thing (2)"] == 0
    assert list(settings(model.explain(BRIGHT, set={"spiky thing": False}))) == sorted(
        ["spiky thing (3)", "spiky thing (7)"], key=model.concepts.index
    )


def test_an_id_or_a_numbered_name_sets_one_concept_and_outranks_its_phrase(model):
    own = model.concepts.index("bright thing")

    for one in (own, str(own)):
        assert settings(model.explain(BRIGHT, set={one: False})) == {"bright thing": (False, True)}
    assert settings(model.explain(BRIGHT, set={"bright thing (2)": False})) == {"bright thing (2)": (False, True)}
    for asked in (
        ["bright thing=absent", "bright thing (2)=present"],
        ["bright thing (2)=present", "bright thing=absent"],
    ):
        assert settings(model.explain(BRIGHT, set=asked)) == {
            "bright thing": (False, True),
            "bright thing (2)": (True, False),
        }


def test_a_phrase_that_is_set_present_switches_on_at_most_one_concept(model):
    assert settings(model.explain(drawn("yellow star"), set={"bright thing": True})) == {"bright thing": (True, True)}
    for part, name in (("green triangle", "spiky thing (3)"), ("yellow star", "spiky thing (7)")):
        assert settings(model.explain(drawn(part, "red circle"), set={"spiky thing": True})) == {name: (True, False)}
    assert list(settings(model.explain(BRIGHT, set={"spiky thing": True})).values()) == [(True, True)]
    assert settings(model.explain(drawn("yellow star"), set={"spiky thing": True, "spiky thing (7)": False})) == {
        "spiky thing (3)": (True, True),
        "spiky thing (7)": (False, True),
    }


@pytest.mark.parametrize(
    "asked",
    [
        ["spiky thing=present", "Spiky thing=absent"],
        ["spiky thing=present", "spiky thing (3)=absent", "spiky thing (7)=absent"],
    ],
)
def test_a_phrase_cannot_be_both_present_and_absent(model, asked):
    with pytest.raises(InputError, match="both present and absent"):
        model.question(set=asked)


def test_a_phrase_finds_a_concept_that_has_only_a_numbered_name(model):
    image = drawn("green triangle", "red circle")
    answer = model.explain(image, heat_maps=True)

    assert model.concepts[model.concept_id("spiky thing")] == "spiky thing (7)"
    assert answer.overlay(image, "spiky thing") == answer.overlay(image, "spiky thing (3)")


def test_concepts_with_the_same_examples_are_told_apart_by_their_marks(predictor, monkeypatch):
    gallery = SimpleNamespace(of=lambda _: [BRIGHT])
    model = Predictor(
        predictor.model.model_copy(update={"concepts": relabelled(predictor.model)}), "", None, lambda: gallery
    )
    original = np.asarray(Image.open(io.BytesIO(BRIGHT))).astype(int)
    red, blue = ((original[..., channel] > 180) & (original[..., 1] < 100) for channel in (0, 2))

    for name, own, other in (("bright thing", red, blue), ("bright thing (2)", blue, red)):
        change = np.abs(np.asarray(model.examples(name)[0]) - original).max(2)
        assert np.quantile(change[own], 0.1) < 10 < 30 < np.quantile(change[other], 0.1)
    assert model.example_files("bright thing", marked=False) == [BRIGHT]
    monkeypatch.setattr(model.backbone, "_passes", None)
    assert model.example_files("bright thing") != [BRIGHT], "the marks are remembered"


def test_the_command_saves_the_marked_examples(model, explain, tmp_path):
    shown = explain("--examples", tmp_path / "e")

    (first,) = tmp_path.glob("e/*-unnamed-17/1.jpg")
    assert (
        first.read_bytes() == model.example_files("unnamed 17")[0] != model.example_files("unnamed 17", marked=False)[0]
    )
    assert f"Their pictures are in {tmp_path / 'e'}" in shown
