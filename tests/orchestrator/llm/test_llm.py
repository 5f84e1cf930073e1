"""Runs against a server that answers from pixels. Most call the LLM's stages alone, on a dozen units."""

import hashlib
import itertools
import json
import shutil
import threading
import uuid
from collections import Counter

import pytest
import torch
from typer.testing import CliRunner

import mcbm
from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.context import Context
from mcbm.errors import BudgetError, InputError, McbmError
from mcbm.llm.endpoint import Endpoint
from mcbm.progress import Silent
from mcbm.services.activation_extractor.preparation import LocalPhotos, prepare
from mcbm.services.cli.drawn_sample import CLASSES, PARTS
from mcbm.services.cli.main import app
from mcbm.services.concept_namer.llm.stage import useful_units
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.llm.dry_run import forecast
from mcbm.services.orchestrator.llm.session import LlmSession
from mcbm.services.orchestrator.llm.transcripts import calls_behind, open_transcript
from mcbm.services.orchestrator.pipeline import find_units, label_with_llm, name_and_label, name_with_llm
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.services.sae_trainer.places import UNITS_IN_ALL
from mcbm.settings.files import fit_settings
from mcbm.store import FolderBlobs, Store
from tests.llm_server import PRICES, Album, LlmServer

SAE = {"units_per_feature": 12 / 512, "min_steps": 200, "tolerance": 0.01}  # the same in both recipes
QUICK = {"sae": SAE, "baselines": False, "head": {"curve": []}}


class Lab:
    def __init__(self, data, root):
        self.album, self.store = Album.of_sample(data), Store(FolderBlobs(root))
        settings = fit_settings(None, {"recipe": "paper", "sae": SAE})
        prepared = prepare(data, settings, Silent())
        self.source = prepared.save(self.store)
        self.runner = Embedded(Context(self.store, photos=LocalPhotos(prepared.catalog.photos)))
        self.features, self.dictionary = find_units(self.source, settings.for_run(), self.runner)
        named = [Concept(name=PARTS[unit % 5] + f" #{unit}", units=[unit % 5]) for unit in range(10)]
        self.concepts = self.store.save(Concepts(concepts=named, dictionary=self.dictionary, namer="test"))
        features = self.store.load(self.features)
        parts = [CLASSES[features.classes[label]] for label in features.labels.tolist()]
        self.truth = torch.tensor([[part in shown for part in PARTS * 2] for shown in parts])
        self.run = uuid.uuid4().hex

    def settings(self, server, recipe, llm):
        llm = {"model": self.run, "url": server.url, "prices": PRICES, "embedding_model": "e"} | llm
        return fit_settings(None, {"recipe": recipe, "sae": SAE, "llm": llm}).for_run()

    def start(self, server, recipe="default", endpoint=None, **llm):
        runner = Embedded(Context(self.store, llm=endpoint or Endpoint(server.url)))
        settings = self.settings(server, recipe, llm)
        return LlmSession(settings, runner, Budget(settings.llm, runner, self.run))

    def units_by_place(self):
        return find_units(self.source, fit_settings(None, {"sae": SAE}).for_run(), self.runner)

    def label(self, server, recipe="default", **llm):
        """How many labels were right, wrong and missing, and the run's summary."""
        session, marks = self.start(server, recipe, **llm), Counter()
        for labels in map(self.store.load, label_with_llm(self.features, self.concepts, session)):
            truth = self.truth[labels.rows.long(), labels.concepts.long()].tolist()
            pairs = zip(labels.values.tolist(), truth, strict=True)
            marks.update("missing" if value < 0 else "right" if value == true else "wrong" for value, true in pairs)
        return marks, session.summary(self.features, self.concepts)

    def name(self, server, **llm):
        return self.store.load(name_with_llm(self.features, self.dictionary, self.start(server, "paper", **llm))).names


@pytest.fixture(scope="module")
def one_lab(small_data, shared_store):
    return Lab(small_data, shared_store)


@pytest.fixture
def lab(one_lab):
    one_lab.run = uuid.uuid4().hex
    return one_lab


def always(fault):
    return lambda number, kind: None if kind == "trial" else fault


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_fit_runs_end_to_end_and_shows_the_grids_behind_a_label(lab, small_data, shared_store, tmp_path, recipe):
    llm = {"prices": PRICES, "embedding_model": "e" if recipe == "default" else None}
    (tmp_path / "c.json").write_text(json.dumps(QUICK | {"store": str(shared_store), "llm": llm}))
    run = tmp_path / "run"
    with LlmServer(lab.album) as server:
        fit = f"fit {small_data} --out {run} --config {tmp_path}/c.json --recipe {recipe} --llm {lab.run}"
        fit += f" --llm-url {server.url}"
        dry = CliRunner().invoke(app, f"{fit} --dry-run", catch_exceptions=False)
        assert "Total, at most" in dry.stdout
        assert "if all merge into one concept" in dry.stdout
        assert not server.calls
        done = CliRunner().invoke(app, f"{fit} --budget 5", catch_exceptions=False)

    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["model"]["concept_macro_auc"] > 0.9
    assert metrics["llm"]["cost"] == pytest.approx(server.cost)
    assert f"billed {len(server.bills)} calls" in done.stdout
    assert not any(name in call["prompt"] for call in server.calls for name in CLASSES)

    assert {"tile is cropped" in call["prompt"] for call in server.calls if call["kind"] == "naming"} == {
        recipe == "default"
    }

    name = next(part for part in PARTS if any(part in call["prompt"] for call in server.calls))
    show = ["labels", str(run), name, "--out", str(tmp_path / "why")]
    CliRunner().invoke(app, show, catch_exceptions=False)
    grids = {hashlib.sha256(path.read_bytes()).hexdigest() for path in (tmp_path / "why").rglob("*.jpg")}
    assert {image for call in server.calls if name in call["prompt"] for image in call["images"]} < grids
    tile = json.loads(next((tmp_path / "why").rglob("tiles.json")).read_text())[0]
    shutil.rmtree(tmp_path / "why")
    assert f"{tile['image']}, {tile['label']}" in CliRunner().invoke(app, [*show, tile["image"]]).stdout


def test_a_unit_is_named_from_crops_of_its_place_and_leads_to_its_own_call(lab, small_data, shared_store, tmp_path):
    with LlmServer(lab.album) as server:
        llm = {"model": lab.run, "url": server.url, "embedding_model": "e"}
        mcbm.fit(small_data, out=tmp_path, store=shared_store, llm=llm, **QUICK)
    store, record = open_transcript(tmp_path)
    asked = {item.unit: item.name for ref in record.transcript.names for item in store.load(ref).names}
    units = [card for card in record.cards if card.unit is not None]
    at_parts = [card for card in units if card.phrase and any(card.place in part for part in PARTS)]

    assert sum(call["kind"] == "naming" for call in server.calls) == 12 < len(units)  # one autoencoder's worth
    assert all(card.phrase is None and card.suggestion is None for card in units if card.unit not in asked)
    assert at_parts and all(card.place in card.phrase for card in at_parts)
    for card in at_parts[-1:]:
        titles = [call.title for call in calls_behind(card.name, None, record, store)]
        assert [title for title in titles if "tiles" not in title] == [f"named unit {card.unit} {card.phrase!r}"]


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(("use", "asked"), [("names", "naming"), ("labels", "labelling")])
def test_the_local_model_does_the_job_that_the_llm_does_not(small_data, shared_store, tmp_path, recipe, use, asked):
    album = Album.of_sample(small_data)
    for parts in album.attributes:  # the local namer may call a shape by its colour or outline alone
        parts.update([word for part in parts for word in part.split()] if use == "labels" else [])
    with LlmServer(album) as server:
        llm = {"model": "m", "url": server.url, "use": use, "embedding_model": "e", "rounds": {"labels": 192}}
        mcbm.fit(small_data, out=tmp_path / "run", store=shared_store, recipe=recipe, llm=llm, **QUICK)

    names = json.loads((tmp_path / "run" / "metrics.json").read_text())["names"]
    assert {call["kind"] for call in server.calls} - {"embedding"} == {"trial", asked}
    assert (names["namer"] == "m", names["annotators"] == ["m"]) == (use == "names", use == "labels")


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_labels_are_true_unless_the_tile_order_is_shifted(lab, recipe):
    with LlmServer(lab.album) as server, LlmServer(lab.album, shift=1) as shifted:
        (marks, summary), (shifted_marks, shifted_summary) = lab.label(server, recipe), lab.label(shifted, recipe)

    assert set(marks) == {"right"}
    assert summary["consistency"]["agreement"] == 1
    assert shifted_marks["wrong"] > 0.25 * shifted_marks.total()
    assert shifted_summary["consistency"]["agreement"] < 1


def test_faults_leave_images_unlabelled_and_never_wrong(lab):
    faults = ["429", "500", "timeout", "refusal", "empty", "short", "long", "repeat", "length", "filter", "unsure"]
    with LlmServer(lab.album, fault=lambda number, kind: dict(enumerate(faults, start=1)).get(number)) as server:
        marks, summary = lab.label(server, "paper", attempts=1, timeout=3, concurrency=2)  # few, so none is slow

    assert set(marks) == {"right", "missing"}
    assert summary["grids"] | {"answered": 0} == {"answered": 0, "refused": 2, "empty": 1, "malformed": 3, "cut off": 1}
    assert summary["cost"] < server.cost <= summary["cost_at_most"]


def test_an_unusable_answer_is_asked_for_again(lab):
    with LlmServer(lab.album, fault=lambda number, kind: "short" if number in (1, 2) else None) as server:
        assert set(lab.label(server, attempts=3)[0]) == {"right"}  # both faults may fall on one grid


def test_an_error_sent_with_status_200_is_tried_again_and_not_kept_as_a_refusal(lab):
    with LlmServer(lab.album, fault=lambda number, kind: "error as 200" if number in (0, 2) else None) as server:
        marks, summary = lab.label(server, attempts=1, rounds={"labels": 20})

    assert (set(marks), set(summary["grids"])) == ({"right"}, {"answered"})


def test_retry_after_is_honoured(lab):
    with LlmServer(lab.album, fault=lambda number, kind: "429" if number == 0 else None) as server:
        lab.start(server)

    assert server.calls[1]["time"] - server.calls[0]["time"] >= 0.3


def test_a_server_that_takes_one_image_gets_no_reference_grid(lab):
    with LlmServer(lab.album, most_images=1) as server:
        assert set(lab.label(server, "paper")[0]) == {"right"}


@pytest.mark.parametrize(("fault", "word"), [("quota", "quota"), ("refusal", "refused"), ("filter", "refused")])
def test_a_hopeless_run_ends_soon_with_its_reason(lab, fault, word):
    with LlmServer(lab.album, fault=always(fault), latency=0.05) as server, pytest.raises(McbmError, match=word):
        lab.label(server, "paper", grid={"size": 1, "pixels": 256})

    assert len(server.calls) < 100


@pytest.mark.parametrize(("fault", "word"), [("blind", "see images"), ("redirect", "redirects"), ("quota", "quota")])
def test_one_trial_call_finds_what_would_spoil_the_run(lab, fault, word):
    with LlmServer(lab.album, fault=lambda *_: fault) as server, pytest.raises(McbmError, match=word):
        lab.start(server)

    assert len(server.calls) == 1


@pytest.mark.parametrize("fault", ["blind", "refusal"])
def test_a_server_that_failed_its_trial_is_tried_again_once_repaired(lab, fault):
    with LlmServer(lab.album, fault=lambda *_: fault) as server:
        with pytest.raises(McbmError):
            lab.start(server)
        failed, server.fault = len(server.calls), lambda *_: None

        lab.start(server)
        summary = lab.start(server).summary(lab.features, lab.concepts)

    assert len(server.calls) == failed + 1
    assert summary["cost"] == pytest.approx(server.cost)


def test_only_the_endpoints_key_is_sent_and_it_is_never_kept(lab, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: ambient")
    with LlmServer(lab.album, key="right-secret") as server:
        with pytest.raises(McbmError, match="API key") as caught:
            lab.start(server, endpoint=Endpoint(server.url, "wrong-secret"))
        lab.start(server, endpoint=Endpoint(server.url, "right-secret"))

    assert "secret" not in str(caught.value)
    assert "ambient" not in str(server.calls)
    assert server.calls[1]["parameters"] == {"model", "messages", "response_format", "max_tokens"}
    assert not any(b"-secret" in lab.store.blobs.get(name) for name in lab.store.blobs.names("llm"))


def test_a_worker_refuses_a_task_that_names_another_server(lab):
    with LlmServer(lab.album) as named, LlmServer(lab.album) as own, pytest.raises(InputError, match="MCBM_LLM_URL"):
        lab.start(named, endpoint=Endpoint(own.url))

    assert not named.calls + own.calls


def test_a_run_stops_just_under_its_budget_and_a_higher_one_continues(lab):
    with LlmServer(lab.album) as server:
        for budget in (0.2, 0.3):
            with pytest.raises(BudgetError, match="--budget"):
                lab.label(server, "paper", budget=budget, grid={"size": 2})
            assert 0.95 * budget < server.cost <= budget
        marks, summary = lab.label(server, "paper", budget=5, grid={"size": 2}, concurrency=8)

    assert set(marks) == {"right"}
    assert len({bill["request"] for bill in server.bills}) == len(server.bills)
    assert summary["cost"] == pytest.approx(server.cost)


def test_a_server_that_ignores_the_output_limit_stops_a_budgeted_run(lab):
    with LlmServer(lab.album, fault=always("overrun")) as server, pytest.raises(McbmError, match="limit_parameter"):
        lab.label(server, budget=5)


def test_calls_overlap_up_to_the_workers_own_limit(lab):
    together = threading.Barrier(12, timeout=60)

    def gather(number, kind):
        if 1 <= number <= 12:
            together.wait()

    with LlmServer(lab.album, latency=0.2, fault=gather) as server:
        label_with_llm(lab.features, lab.concepts, lab.start(server, "paper", Endpoint(server.url, concurrency=12)))

    assert server.busiest == 12


def test_a_name_that_gives_a_class_away_is_asked_for_again(lab):
    with LlmServer(lab.album, rename=lambda name, prompt, _: name if "Alfa's" in prompt else "Alfa's mark") as server:
        names = lab.name(server)

    assert len(set(names)) == len(names) >= 3
    assert set(names) <= set(PARTS)


def test_the_estimate_is_within_a_fifth_of_the_bill(lab):
    numbers = itertools.count()
    with LlmServer(lab.album, rename=lambda name, *_: f"{name} #{next(numbers)}") as server:
        settings = lab.settings(server, "paper", {})
        estimates = forecast(lab.source, settings, Embedded(Context(lab.store)), lab.run).estimates
        session = lab.start(server, "paper")
        label_with_llm(lab.features, name_with_llm(lab.features, lab.dictionary, session), session)

    assert sum(item.tokens.cost(settings.llm.prices) for item in estimates) == pytest.approx(server.cost, rel=0.2)


def test_the_estimate_counts_every_unit_where_the_local_model_names_them(lab):
    llm = {"model": "m", "use": "labels", "unit_coverage": 0.1}
    settings = fit_settings(None, {"recipe": "paper", "sae": SAE, "llm": llm}).for_run()

    labelling = forecast(lab.source, settings, Embedded(Context(lab.store)), lab.run).estimates[-1]

    assert labelling.stage == f"Labelling {len(lab.store.load(lab.dictionary).decoder)} concepts"


def test_the_estimate_counts_the_phrases_that_the_local_model_gives_by_place(lab):
    with LlmServer(lab.album) as server:
        session = lab.start(server, use="labels", in_rounds=False)
        labelling = forecast(lab.source, session.settings, lab.runner, lab.run).estimates[-1]
        name_and_label(
            lab.source, session.settings, session.runner, Budget(session.settings.llm, session.runner, lab.run)
        )

    assert not labelling.at_most
    assert labelling.tokens.calls == sum(call["kind"] == "labelling" for call in server.calls) > 0


def test_the_llm_labels_nothing_where_no_phrase_fits_any_unit(lab):
    nothing = lab.store.save(Concepts(concepts=[], dictionary=lab.dictionary, namer="test"))
    with LlmServer(lab.album) as server:
        assert label_with_llm(lab.features, nothing, lab.start(server, grid={"reference": True})) == []


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_once_names_are_stored_the_estimate_knows_which_merged(lab, recipe):
    features, dictionary = lab.units_by_place() if recipe == "default" else (lab.features, lab.dictionary)
    with LlmServer(lab.album) as server:
        session = lab.start(server, recipe, in_rounds=False, max_units=20)
        concepts, sent = name_with_llm(features, dictionary, session), len(server.calls)
        _, naming, labelling = (
            item.tokens for item in forecast(lab.source, session.settings, lab.runner, lab.run).estimates
        )
        assert len(server.calls) == sent
        label_with_llm(features, concepts, session)

    assert naming.calls == sum(call["kind"] == "naming" for call in server.calls) <= 20
    assert labelling.calls == sum(call["kind"] == "labelling" for call in server.calls)
    assert labelling.input + labelling.output == pytest.approx(server.tokens("labelling"), rel=0.2)


def test_a_dry_run_on_a_large_set_runs_no_stage_and_gives_an_upper_limit(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("mcbm.services.orchestrator.llm.dry_run._QUICK", 10)
    store, dataset = Store(FolderBlobs(tmp_path)), lab.store.load(lab.source)
    store.save(lab.store.load(dataset.backbone))
    settings = fit_settings(None, {"recipe": "paper", "llm": {"model": "m"}}).for_run()

    estimates = forecast(store.save(dataset), settings, Embedded(Context(store)), lab.run).estimates

    assert [item.tokens.calls for item in estimates] == [1, 512, 512 * 41]
    assert not store.blobs.names("tasks")


@pytest.mark.parametrize(("tolerance", "rounds"), [(1, 2), (0, 4)])
def test_rounds_ask_about_new_training_images_until_a_concept_is_calm_or_full(lab, tolerance, rounds):
    with LlmServer(lab.album) as server:
        settings = {"labels": 60, "step": 10, "test": 4, "tolerance": tolerance}
        refs = label_with_llm(lab.features, lab.concepts, lab.start(server, rounds=settings))

    shards = [lab.store.load(ref) for ref in refs]
    pairs = [pair for shard in shards for pair in zip(shard.concepts.tolist(), shard.rows.tolist(), strict=True)]
    later = [shard for shard in shards if not shard.random.any()]
    assert len(set(pairs)) == len(pairs)
    assert max(Counter(concept for concept, _ in pairs).values()) <= 60
    assert max(Counter(concept for shard in later for concept in set(shard.concepts.tolist())).values()) == rounds
    assert all(torch.isin(shard.rows, lab.store.load(lab.features).rows("train")).all() for shard in later)


@pytest.mark.parametrize(
    ("llm", "units"), [({}, 512), ({"max_units": 100}, 100), ({"use": "labels"}, UNITS_IN_ALL * 512)]
)
def test_on_a_large_set_the_upper_limit_is_the_most_units_that_get_names(lab, tmp_path, monkeypatch, llm, units):
    monkeypatch.setattr("mcbm.services.orchestrator.llm.dry_run._QUICK", 10)
    store, dataset = Store(FolderBlobs(tmp_path)), lab.store.load(lab.source)
    store.save(lab.store.load(dataset.backbone))
    settings = fit_settings(None, {"llm": {"model": "m"} | llm}).for_run()

    labelling = forecast(store.save(dataset), settings, Embedded(Context(store)), lab.run).estimates[-1]

    assert (labelling.stage, labelling.at_most) == (f"Labelling {units:,} concepts", True)
    assert not store.blobs.names("tasks")


def test_of_too_many_units_those_with_the_most_effect_are_named():
    assert useful_units(torch.tensor([1.0, 4, 2, 3]), torch.eye(4), torch.eye(4), 1, most=2).tolist() == [1, 3]


def test_a_unit_that_moves_all_classes_alike_is_not_named():
    head = torch.tensor([[1.0, 5.0, 0.0], [-1.0, 5.0, 2.0]])

    assert useful_units(torch.ones(3), torch.eye(3), head, 0.98, most=3).tolist() == [0, 2]
