"""The default recipe's stages give on a GPU what they gave on the CPU in a small fit, up to rounding."""

from dataclasses import replace
from importlib import import_module
from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

import mcbm
from mcbm import tasks
from mcbm.images.batches import as_pixels
from mcbm.llm.tasks import PlanNaming
from mcbm.models.backbone.locator import Locator
from mcbm.models.backbone.stored import stored_backbone
from mcbm.models.image_text import image_text
from mcbm.models.part_model import patch_encoder
from mcbm.progress import Silent
from mcbm.run_folder import RunFolder
from mcbm.services.concept_namer.examples import at_their_places
from mcbm.services.inference import predictor
from mcbm.services.orchestrator.runners.embedded import Embedded
from tests import tiny_models
from tests.cuda.test_stages import CPU, error, overlap
from tests.task_keys.runs import QUICK


class Fit:
    """A fit on the CPU, and the first task of each kind that it did."""

    def __init__(self, data, out, helpers):
        self.tasks, real = {}, Embedded.map

        def noted(runner, batch):
            runner._context = self.context = replace(runner._context, device=CPU)
            for task in batch:
                self.tasks.setdefault(type(task), task)
            return real(runner, batch)

        with patch.object(Embedded, "map", noted):
            self.model = mcbm.fit(
                data, out=out, progress=Silent(), **QUICK, **helpers, **tiny_models.classifier()
            ).model
        self.store, self.run = RunFolder(out).open_run()

    def on(self, device, task):
        stage = import_module(f"mcbm.services.{task.service}.stage").STAGES[type(task)]
        return self.store.save(stage(task, replace(self.context, device=device)))

    def both(self, kind, gpu):
        """The result from the GPU, then from the CPU."""
        with gpu() as device:
            found = self.on(device, self.tasks[kind])
        return self.store.load(found), self.store.load(self.store.find(self.tasks[kind].key))


@pytest.fixture(scope="module")
def fit(small_data, tiny_helpers, tmp_path_factory):
    return Fit(small_data, tmp_path_factory.mktemp("run"), tiny_helpers)


@pytest.fixture(autouse=True)
def no_model_stays_on_the_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("MCBM_CACHE", str(tmp_path))
    yield
    for loaded in (stored_backbone, image_text, patch_encoder):
        loaded.cache_clear()


def test_grounding(fit, gpu):
    results = fit.both(tasks.GroundPhrases, gpu)

    ours, theirs = (fit.store.load(result.phrasebook) for result in results)
    assert (ours.texts, ours.parts) == (theirs.texts, theirs.parts)
    assert error(*(fit.store.load(result.finder).weight for result in results)) < 0.02


def test_inspecting(fit, gpu):
    found, expected = fit.both(tasks.Inspect, gpu)

    assert [name for name, values in found if error(values, getattr(expected, name)) > 0.02] == []


def test_training_the_locator(fit, gpu):
    """Principal axes have no fixed sign, so only where the two locators look is comparable."""
    results = fit.both(tasks.TrainLocator, gpu)

    features = fit.store.load(fit.run.features)
    backbone = stored_backbone(features.backbone, fit.store, CPU, "float32")
    pixels = as_pixels(features.thumbnails.take(fit.store, torch.arange(20)), backbone.spec.preprocess.size)
    located = [backbone.run(pixels, True, Locator.from_bytes(result.blob, CPU)).located for result in results]
    assert error(*(item.attention for item in located)) < 0.35


def test_pooling(fit, gpu):
    results = fit.both(tasks.Pool, gpu)

    assert error(*(torch.stack([fit.store.load(ref).values for ref in result.places]) for result in results)) < 2e-3


def test_an_autoencoder_for_each_place(fit, gpu):
    found, expected = fit.both(tasks.TrainSae, gpu)

    assert found.place.unique().tolist() == expected.place.unique().tolist()
    assert found.health.explained_variance == pytest.approx(expected.health.explained_variance, abs=0.05)
    assert found.health.active_units == pytest.approx(expected.health.active_units, rel=0.2)


@pytest.mark.parametrize("kind", [tasks.NameByPlace, tasks.DrawNames])
def test_naming_by_place(fit, gpu, kind):
    assert overlap(*(result.names for result in fit.both(kind, gpu))) > 0.8


def test_labelling_by_place(fit, gpu):
    found, expected = fit.both(tasks.LabelLocally, gpu)

    assert (found.values == expected.values).float().mean() > 0.99


def test_choosing_and_cropping_examples_for_an_llm(fit, gpu):
    features, dictionary = fit.store.load(fit.run.features), fit.store.load(fit.run.concepts).dictionary
    task = PlanNaming(features=fit.run.features, dictionary=dictionary, examples=3, coverage=0.9, most=4, seed=0)

    def shown(device):
        [examples] = map(fit.store.load, fit.store.load(fit.on(device, task)).shards)
        backbone = stored_backbone(features.backbone, fit.store, device, "float32")
        places, rows = fit.store.load(dictionary).place[examples.units], list(map(torch.tensor, examples.strong))
        crops = at_their_places(rows, places, features, backbone, fit.store)
        return examples, as_pixels([crop for unit in crops for crop in unit], (32, 32))

    with gpu() as device:
        found = shown(device)
    expected = shown(CPU)

    assert (found[0].units, found[0].strong) == (expected[0].units, expected[0].strong)
    assert error(found[1], expected[1]) < 0.05


def test_a_concept_layer_by_place(fit, gpu):
    found, expected = fit.both(tasks.TrainLayer, gpu)

    ours, theirs = ({c.name: row for c, row in zip(x.concepts, x.weight, strict=True)} for x in (found, expected))
    same = [name for name in ours.keys() & theirs.keys() if error(ours[name], theirs[name]) < 0.02]
    assert len(same) > 0.85 * len(ours.keys() | theirs.keys())


def test_the_head_and_its_baseline_by_place(fit, gpu):
    heads = [outcome.metrics["model"] for outcome in fit.both(tasks.TrainHead, gpu)]
    baselines = [figures.values for figures in fit.both(tasks.MeasureBaseline, gpu)]

    for found, expected in (heads, baselines):
        assert found["accuracy"] == pytest.approx(expected["accuracy"], abs=0.11)  # two of the 20 test images
        assert found["predicted_ncc"] == pytest.approx(expected["predicted_ncc"], rel=0.2)


def test_explaining_by_place(fit, gpu, small_data, monkeypatch):
    paths = sorted(small_data.glob("test/*/000.jpg"))[:3]

    def explain(device):
        monkeypatch.setattr(predictor, "best_device", lambda: device)
        return list(predictor.Predictor(fit.model, "test").explain_all(paths, scores=True, heat_maps=True))

    with gpu() as device:
        explanations = explain(device)

    for found, expected in zip(explanations, explain(CPU), strict=True):
        assert found.scores == pytest.approx(expected.scores, abs=1e-2)
        maps = [torch.tensor([heat.values for heat in answer.heat_maps]) for answer in (found, expected)]
        assert maps[1].any()
        assert_close(*maps, atol=0.02, rtol=0)
