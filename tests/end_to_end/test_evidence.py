"""The evidence must be able to fail."""

import pytest
import torch

from mcbm.artifacts.run import Labelled
from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.run_folder import RunFolder
from mcbm.services.orchestrator.pipeline import build_model
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.services.report.metrics import run_metrics
from mcbm.settings.run import RunSettings


@pytest.fixture
def rebuild(sample_run):
    """Build the sample's model again after tampering with its names or its labels."""
    store, run = RunFolder(sample_run).open_run()
    concepts = store.load(run.concepts)

    def build(order=None, noisy=(), **settings):
        names = [concepts.names[index] for index in order] if order else concepts.names
        renamed = [old.model_copy(update={"name": name}) for old, name in zip(concepts.concepts, names, strict=True)]
        labels = []
        for shard in map(store.load, run.labels):
            noise = torch.randint(2, shard.values.shape, generator=torch.Generator().manual_seed(0), dtype=torch.int8)
            values = torch.where(
                torch.isin(shard.concepts, torch.tensor(noisy, dtype=torch.int32)), noise, shard.values
            )
            labels.append(store.save(shard.model_copy(update={"values": values})))
        changed = {"concepts": store.save(concepts.model_copy(update={"concepts": renamed})), "labels": labels}
        labelled = Labelled(**{name: getattr(run, name) for name in Labelled.model_fields} | changed)
        result = store.load(build_model(labelled, RunSettings(baselines=False, **settings), Embedded(Context(store))))
        model = store.load(store.load(result.outcome).model)
        return model, run_metrics(result, model, store)["verdict"]

    return build


def test_names_shuffled_after_labelling_are_rejected(rebuild):
    model, verdict = rebuild(order=[1, 2, 0, 3, 4])

    assert [(item.source, item.cause) for item in model.dropped] == [(0, "failed"), (1, "failed"), (2, "failed")]
    assert [card.source for card in model.concepts] == [3, 4]
    assert verdict["names"] == "doubtful"
    assert "3 more failed their checks and were rejected." in verdict["sentences"]


def test_concepts_labelled_by_noise_are_rejected(rebuild):
    model, verdict = rebuild(noisy=[1, 3])

    assert [(item.source, item.cause) for item in model.dropped] == [(1, "failed"), (3, "failed")]
    assert "2 more failed their checks and were rejected." in verdict["sentences"]


@pytest.mark.parametrize("tampering", [{"order": [1, 2, 3, 4, 0]}, {"noisy": [0, 1, 2, 3, 4]}])
def test_when_every_concept_fails_there_is_no_model(rebuild, tampering):
    with pytest.raises(InputError, match=r"None of the 5 concepts passed its checks.*does not follow the labels"):
        rebuild(**tampering)


def test_failed_concepts_that_the_user_keeps_are_marked(rebuild):
    model, verdict = rebuild(order=[1, 2, 3, 4, 0], layer={"drop_failed": False})

    assert all(card.weak for card in model.concepts)
    assert "Do not rely on these names." in verdict["sentences"]
