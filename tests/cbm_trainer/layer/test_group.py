import pytest
import torch

from benchmarks.harness.scale_data import Width, generate
from benchmarks.scale import NAMES, Stages
from mcbm.services.cbm_trainer.layer.stage import train_layer
from mcbm.settings.run import AnnotatorSettings, LayerSettings
from mcbm.store import FolderBlobs, Store
from mcbm.tasks import ChooseImages, LabelLocally, TrainLayer


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    """The scale benchmark's stages, done on a narrow data set."""
    folder = tmp_path_factory.mktemp("scale")
    width = Width("test_resnet", units=96, phrases=64, concepts=48, classes=6)
    stages = Stages(folder, generate(1500, width, Store(FolderBlobs(folder / "store"))), {})
    for name in NAMES:
        getattr(stages, name)()
    return stages


def test_the_stages_find_the_generated_parts_and_classes(stages):
    metrics = stages.store.load(stages.made["outcome"]).metrics

    assert metrics["model"]["concepts"] >= 40
    assert metrics["model"]["accuracy"] > 0.5


def test_concepts_come_out_the_same_in_blocks_as_in_one_table(stages, monkeypatch):
    common, few = {"features": stages.world.features, "concepts": stages.made["concepts"]}, {"random_labels": 0}
    chosen = stages.runner.run(ChooseImages(settings=AnnotatorSettings(labels=100, **few), seed=0, **common))
    labels = [
        stages.runner.run(
            LabelLocally(questions=shard, concepts=common["concepts"], embeddings=stages.world.local.embeddings)
        )
        for shard in stages.store.load(chosen).shards
    ]
    task = TrainLayer(labels=labels, audits=[], settings=LayerSettings(tune=False, drop_failed=False), **common)

    in_blocks = train_layer(task, stages.context)
    monkeypatch.setattr("mcbm.services.cbm_trainer.layer.group._SMALLEST_BLOCK", 256)
    at_once = train_layer(task, stages.context)

    assert not torch.equal(in_blocks.weight, at_once.weight)  # or the blocks were never cut
    assert torch.cosine_similarity(in_blocks.weight, at_once.weight).min() > 0.9999
    assert [card.auc for card in in_blocks.concepts] == pytest.approx([card.auc for card in at_once.concepts], abs=0.02)
