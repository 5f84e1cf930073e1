"""Each stage gives on a GPU what it gives on the CPU from the same inputs, up to rounding.

Rounding can tip a close call, so choices are compared by how much they overlap.
"""

import hashlib
import itertools
from importlib import import_module
from types import SimpleNamespace

import pyarrow as pa
import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from benchmarks.harness.scale_data import Width, generate
from mcbm.artifacts.data import Dataset
from mcbm.context import Context, perform
from mcbm.llm.settings import RoundSettings
from mcbm.llm.tasks import ChooseFirstRound, PlanNaming, PlanRound
from mcbm.models import hub
from mcbm.models.backbone.stored import stored_backbone
from mcbm.models.image_text import image_text
from mcbm.progress import Silent
from mcbm.services.cbm_trainer.head.saga import saga
from mcbm.services.concept_namer.text_cache import embed_texts
from mcbm.services.inference import predictor
from mcbm.services.sae_trainer.training import train_sae
from mcbm.settings.run import AnnotatorSettings, HeadSettings, LayerSettings, NamerSettings, SaeSettings
from mcbm.store import FolderBlobs, Store
from mcbm.tasks import (
    Assemble,
    ChooseImages,
    Embed,
    Extract,
    ImageTextModel,
    LabelLocally,
    MeasureBaseline,
    NameLocally,
    TrainHead,
    TrainLayer,
    TrainSae,
)

CPU = torch.device("cpu")
WIDTH = Width(backbone="test_resnet", units=160, phrases=320, concepts=160, classes=6)


class Lab:
    """A small generated data set, some drawn photos, and each stage's task for them."""

    def __init__(self, folder, photos):
        self.store = Store(FolderBlobs(folder))
        self.world = generate(1500, WIDTH, self.store)
        self.common = {"features": self.world.features, "seed": 0}
        self.backbone = self.store.load(self.world.features).backbone
        self.paths = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in photos}

    def context(self, device):
        photos = SimpleNamespace(open=lambda _: lambda digest: self.paths[digest].read_bytes())
        return Context(self.store, device=device, photos=photos)

    def cpu(self, task):
        return perform(task, stages(task), self.context(CPU))

    def both(self, task, gpu):
        """The stored result from the GPU, then from the CPU."""
        expected = self.cpu(task)
        with gpu() as device:
            found = self.store.save(stages(task)[type(task)](task, self.context(device)))
        stored_backbone.cache_clear()
        return self.store.load(found), self.store.load(expected)

    def pairs(self, *shards):
        loaded = [self.store.load(shard) for shard in shards]
        return {pair for part in loaded for pair in zip(part.concepts.tolist(), part.rows.tolist(), strict=True)}

    def extraction(self, precision="float32"):
        return Extract(photos=list(self.paths), backbone=self.backbone, precision=precision)

    def naming(self, **settings):
        local, settings = self.world.local._asdict(), NamerSettings(**settings)
        return NameLocally(dictionary=self.world.dictionary, settings=settings, **local, **self.common)

    def concepts(self):
        named = self.store.load(self.cpu(self.naming()))
        return self.store.save(named.model_copy(update={"concepts": named.concepts[:24]}))

    def choosing(self):
        settings = AnnotatorSettings(labels=100, random_labels=300)
        return ChooseImages(concepts=self.concepts(), settings=settings, **self.common)

    def labelling(self, choosing):
        first, *rest = (self.store.load(shard) for shard in self.store.load(self.cpu(choosing)).shards)
        joined = {name: torch.cat([values, *(getattr(part, name) for part in rest)]) for name, values in first}
        questions = self.store.save(first.model_copy(update=joined))
        return LabelLocally(questions=questions, concepts=self.concepts(), embeddings=self.world.local.embeddings)

    def layer(self, **settings):
        labels, settings = [self.cpu(self.labelling(self.choosing()))], LayerSettings(**settings)
        return TrainLayer(
            features=self.world.features, concepts=self.concepts(), labels=labels, audits=labels, settings=settings
        )

    def head(self, **settings):
        settings = HeadSettings(curve=(3,), **settings)
        return TrainHead(layer=self.cpu(self.layer()), ncc=3, precision="float32", settings=settings, **self.common)


def stages(task):
    return import_module(f"mcbm.services.{task.service}.stage").STAGES


def overlap(first, second):
    return len(set(first) & set(second)) / len(set(first) | set(second))


def error(found, expected):
    return float((found.float() - expected.float()).norm() / expected.float().norm())


@pytest.fixture(scope="module")
def lab(tmp_path_factory, small_data):
    photos = [path for folder in sorted(small_data.glob("train/*"))[:3] for path in sorted(folder.iterdir())]
    return Lab(tmp_path_factory.mktemp("store"), photos)


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """A tiny untrained one. tests/shared/models/test_image_text.py puts the real one on a real GPU."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipImageProcessor, SiglipModel

    folder, words = tmp_path_factory.mktemp("siglip"), ["<pad>", "?", "red", "blue", "spot", "stripe"]
    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = SiglipConfig(text_config=tower | {"vocab_size": len(words)}, vision_config=tower | {"image_size": 64})
    SiglipModel(config).save_pretrained(folder)
    SiglipImageProcessor().save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)
    return lambda precision: ImageTextModel(name=str(folder), revision=hub.revision(str(folder)), precision=precision)


# TF32, which cuDNN would use for float32 unless told not to, is off by about 1e-3.
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 5e-5), ("bfloat16", 0.03)])
def test_extraction(lab, gpu, precision, tolerance):
    found, expected = lab.both(lab.extraction(precision), gpu)

    assert (found.digests, found.thumbnails) == (expected.digests, expected.thumbnails)
    assert error(lab.store.load(found.features).values, lab.store.load(expected.features).values) < tolerance


def test_probe(lab, gpu):
    classes = sorted({path.parent.name for path in lab.paths.values()})
    photos = {
        "digest": list(lab.paths),
        "name": [path.name for path in lab.paths.values()],
        "label": [classes.index(path.parent.name) for path in lab.paths.values()],
        "split": ["train", "train", "validation", "test"] * (len(lab.paths) // 4),
    }
    dataset = Dataset(classes=classes, photos=pa.table(photos), made_splits=[], backbone=lab.backbone)

    found, expected = lab.both(Assemble(dataset=lab.store.save(dataset), shards=[lab.cpu(lab.extraction())]), gpu)

    values = found.matrix.take(lab.store, torch.arange(len(lab.paths)))
    assert found.black_box == "probe"
    assert_close(*(result.black_box_logits(values).softmax(1) for result in (found, expected)), atol=0.02, rtol=0)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 5e-3), ("bfloat16", 0.05)])
def test_embedding_images_and_phrases(lab, gpu, siglip, precision, tolerance, monkeypatch, tmp_path):
    monkeypatch.setenv("MCBM_CACHE", str(tmp_path))
    model, features = siglip(precision), lab.cpu(lab.extraction())
    found, expected = lab.both(Embed(thumbnails=lab.store.load(features).thumbnails, model=model), gpu)
    assert error(found.values, expected.values) < tolerance

    texts = ["red spot", "blue spot", "red stripe"]
    with gpu() as device:
        phrases = embed_texts(texts, model, lab.context(device))
    image_text.cache_clear()
    assert error(phrases, embed_texts(texts, model, lab.context(CPU))) < tolerance


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_autoencoder(lab, gpu, precision):
    settings = SaeSettings(units_per_feature=2, active_units=12, min_steps=100, tolerance=0)

    found, expected = lab.both(TrainSae(settings=settings, precision=precision, **lab.common), gpu)

    assert found.health.explained_variance == pytest.approx(expected.health.explained_variance, abs=0.03)
    assert found.health.recovered_loss == pytest.approx(expected.health.recovered_loss, abs=0.1)
    assert found.health.active_units == pytest.approx(expected.health.active_units, rel=0.15)


def test_reviving_dead_units(gpu):
    """Two images leave most units with nothing to fire on."""
    sample = torch.randn(200, 16)
    settings = {"units": 64, "active_units": 2, "steps": 10, "epochs": 1, "dtype": torch.float32, "progress": Silent()}

    def directions(features):
        generator = torch.Generator().manual_seed(0)
        return train_sae(itertools.repeat(features[:2]), features, generator=generator, **settings).sae.decoder.cpu()

    with gpu() as device:
        found = directions(sample.to(device))

    # One unit more or less among the dead changes every later draw, so only the aim at some image is comparable.
    ours, theirs = ((units @ normalize(sample).T).amax(1).mean() for units in (found, directions(sample)))
    assert_close(ours, theirs, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    "settings", [{}, {"saliency": True, "distinct": False, "examples": 1}], ids=["plain", "salient"]
)
def test_naming(lab, gpu, settings):
    found, expected = lab.both(lab.naming(**settings), gpu)

    names = ([(unit, c.name) for c in result.concepts for unit in c.units] for result in (found, expected))
    assert overlap(*names) > 0.9


def test_choosing_examples_for_an_llm(lab, gpu):
    task = PlanNaming(dictionary=lab.world.dictionary, examples=4, coverage=0.9, most=WIDTH.units, **lab.common)

    found, expected = ([lab.store.load(shard) for shard in plan.shards] for plan in lab.both(task, gpu))

    for kind in ("strong", "inactive"):
        rows = ([tuple(unit) for shard in shards for unit in getattr(shard, kind)] for shards in (found, expected))
        assert overlap(*rows) > 0.9


def test_choosing_images(lab, gpu):
    found, expected = lab.both(lab.choosing(), gpu)

    assert overlap(lab.pairs(*found.shards), lab.pairs(*expected.shards)) > 0.98


def test_local_labelling(lab, gpu):
    found, expected = lab.both(lab.labelling(lab.choosing()), gpu)

    assert (found.values == expected.values).float().mean() > 0.999
    assert_close(found.degrees, expected.degrees, atol=2e-3, rtol=0)


def test_assessing_with_several_domains(lab, gpu):
    book = lab.store.load(lab.world.local.phrasebook)
    book = book.model_copy(update={"domain_sizes": [160, 152], "cue_sizes": [4, 4]})
    images = lab.store.load(lab.world.local.embeddings).take(lab.store, torch.arange(50))

    with gpu() as device:
        found = book.to(device).assess(images.to(device)).probabilities.cpu()

    assert_close(found, book.assess(images).probabilities, atol=1e-3, rtol=0)


def test_planning_rounds_of_labelling(lab, gpu):
    first = ChooseFirstRound(concepts=lab.concepts(), settings=RoundSettings(), **lab.common)
    found, expected = lab.both(first, gpu)
    assert overlap(lab.pairs(*found.shards), lab.pairs(*expected.shards)) > 0.98

    labels = [lab.cpu(lab.labelling(first))]
    task = PlanRound(
        features=lab.world.features, labels=labels, previous=None, settings=RoundSettings(), layer=LayerSettings()
    )
    found, expected = lab.both(task.model_copy(update={"previous": lab.cpu(task)}), gpu)

    assert error(found.scores, expected.scores) < 0.02
    assert overlap(lab.pairs(found.questions), lab.pairs(expected.questions)) > 0.9


@pytest.mark.parametrize("graded", [True, False])
def test_concept_layer(lab, gpu, graded):
    found, expected = lab.both(lab.layer(graded=graded), gpu)

    ours, theirs = ({c.name: row for c, row in zip(x.concepts, x.weight, strict=True)} for x in (found, expected))
    same = [name for name in ours.keys() & theirs.keys() if error(ours[name], theirs[name]) < 0.02]
    assert len(same) > 0.85 * len(ours.keys() | theirs.keys())


@pytest.mark.parametrize(
    "settings",
    [{}, {"balanced": True}, {"solver": "elastic-net"}, {"solver": "elastic-net", "balanced": True}],
    ids=["distilled", "distilled, balanced", "elastic net", "elastic net, balanced"],
)
def test_head(lab, gpu, settings):
    found, expected = (outcome.metrics for outcome in lab.both(lab.head(**settings), gpu))

    assert found["black_box"]["accuracy"] == pytest.approx(expected["black_box"]["accuracy"], abs=0.005)
    assert found["model"]["ncc"] == pytest.approx(expected["model"]["ncc"], rel=0.1)
    for figure in ("accuracy", "fidelity", "yes_no_accuracy"):
        assert found["model"][figure] == pytest.approx(expected["model"][figure], abs=0.04)


def test_calibrating_by_a_black_box_that_saw_the_validation_images(lab, gpu):
    features = lab.store.save(lab.store.load(lab.world.features).model_copy(update={"saw_validation": True}))

    found, expected = lab.both(lab.head(solver="elastic-net").model_copy(update={"features": features}), gpu)

    assert error(lab.store.load(found.model).head_weight, lab.store.load(expected.model).head_weight) < 0.1


def test_glm_saga(gpu):
    scores = torch.randn(200, 8)
    labels, weights = (scores[:, :3] + torch.randn(200, 3)).argmax(1), torch.rand(200)

    with gpu() as device:
        found = saga(scores.to(device), labels.to(device), 0.05, sample_weight=weights.to(device))

    assert found.objective == pytest.approx(saga(scores, labels, 0.05, sample_weight=weights).objective, abs=1e-3)


def test_random_baseline(lab, gpu):
    task = MeasureBaseline(layer=lab.cpu(lab.layer()), randomise=True, ncc=3, settings=HeadSettings(), **lab.common)

    found, expected = (figures.values for figures in lab.both(task, gpu))

    assert found["accuracy"] == pytest.approx(expected["accuracy"], abs=0.04)
    assert found["ncc"] == pytest.approx(expected["ncc"], rel=0.1)


def test_explaining_with_heat_maps_and_interventions(lab, gpu, monkeypatch):
    model = lab.store.load(lab.store.load(lab.cpu(lab.head())).model)
    options = {"scores": True, "heat_maps": True, "set": {model.concepts[0].name: "present"}, "top_k": 2}

    def explain(device):
        monkeypatch.setattr(predictor, "best_device", lambda: device)
        return list(predictor.Predictor(model, "test").explain_all(list(lab.paths.values())[:3], **options))

    with gpu() as device:
        explanations = explain(device)

    for found, expected in zip(explanations, explain(CPU), strict=True):
        assert found.scores == pytest.approx(expected.scores, abs=1e-3)
        assert found.interventions == expected.interventions
        assert found.predictions[0].label == expected.predictions[0].label
        assert found.predictions[0].logit == pytest.approx(expected.predictions[0].logit, abs=1e-2)
        maps = [torch.tensor([heat.values for heat in answer.heat_maps]) for answer in (found, expected)]
        assert maps[1].any()
        assert_close(*maps, atol=0.01, rtol=0)
