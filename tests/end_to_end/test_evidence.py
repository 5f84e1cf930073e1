"""The evidence must be able to fail."""

import json
import shutil

import pytest
import torch

import mcbm
from mcbm.artifacts.run import Labelled
from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.run_folder import RunFolder
from mcbm.services.cli.drawn_sample import PARTS
from mcbm.services.orchestrator.pipeline import build_model
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.services.report.metrics import run_metrics
from mcbm.settings.run import RunSettings
from tests import tiny_models

EVERY_NAME_MOVED, EVERY_LABEL_NOISE = {"order": [1, 2, 3, 4, 0]}, {"noisy": [0, 1, 2, 3, 4]}


@pytest.fixture
def rebuild(sample_run):
    """Build the sample's model again from its five parts, after tampering with their names or their labels."""
    store, run = RunFolder(sample_run).open_run()
    named = store.load(run.concepts)
    sources = [named.names.index(part) for part in PARTS]

    def build(order=range(5), noisy=(), phrases_only=False, **settings):
        concepts = [concept.model_copy(update={"banned": True}) for concept in named.concepts]
        for part, (source, other) in enumerate(zip(sources, order, strict=True)):
            concepts[source] = named.concepts[source].model_copy(
                update={"name": PARTS[other], "renamed": part != other}
            )
        labels, spoilt = [], torch.tensor([sources[part] for part in noisy], dtype=torch.int32)
        for shard in map(store.load, run.labels):
            noise = torch.randint(2, shard.values.shape, generator=torch.Generator().manual_seed(0), dtype=torch.int8)
            values = torch.where(torch.isin(shard.concepts, spoilt), noise, shard.values)
            labels.append(store.save(shard.model_copy(update={"values": values})))
        changed = store.save(named.model_copy(update={"concepts": concepts, "phrases_only": phrases_only}))
        fields = {name: getattr(run, name) for name in Labelled.model_fields} | {"concepts": changed, "labels": labels}
        settings = RunSettings(baselines=False, head={"curve": []}, **settings)
        result = store.load(build_model(Labelled(**fields), settings, Embedded(Context(store))))
        model = store.load(store.load(result.outcome).model)
        return model, run_metrics(result, model, store)["verdict"]

    return build


def failed(model):
    return {item.name for item in model.dropped if item.cause == "failed"}


def test_names_shuffled_after_labelling_are_rejected(rebuild):
    model, _ = rebuild(order=[1, 2, 0, 3, 4], phrases_only=True)

    assert failed(model) == set(PARTS[:3])
    assert {card.phrase for card in model.concepts} == set(PARTS[3:])


def test_concepts_labelled_by_noise_are_rejected(rebuild):
    model, _ = rebuild(noisy=[1, 3])

    assert failed(model) == {PARTS[1], PARTS[3]}
    assert {card.name for card in model.concepts if card.unit is None} == {PARTS[0], PARTS[2], PARTS[4]}


def test_when_every_name_fails_the_model_rests_on_unnamed_units(rebuild):
    model, _ = rebuild(**EVERY_NAME_MOVED)
    named = [card for card in model.concepts if card.phrase]  # among many units, a few fit a wrong name by chance

    assert failed(model) == set(PARTS)
    assert all(card.unit is not None for card in model.concepts)
    assert len(named) < len(model.concepts) / 4


@pytest.mark.parametrize("tampering", [EVERY_NAME_MOVED, EVERY_LABEL_NOISE])
def test_without_units_there_is_then_no_model(rebuild, tampering):
    with pytest.raises(InputError, match=r"None of the \d+ concepts passed its checks"):
        rebuild(phrases_only=True, **tampering)


def test_failed_concepts_that_the_user_keeps_are_marked(rebuild):
    model, verdict = rebuild(phrases_only=True, layer={"drop_failed": False}, **EVERY_NAME_MOVED)

    assert [card.weak for card in model.concepts] == [True] * 5
    assert "Do not rely on these names." in verdict["sentences"]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_judge_is_asked_about_every_name_unless_it_is_a_copy_of_the_labeller(small_data, tiny, tmp_path, recipe):
    """This judge differs too little to disagree. tests/system/test_judge.py has a real one."""
    run, settings = tmp_path / "run", tiny | {"recipe": recipe, "layer": {"drop_failed": False}}
    judge = tiny_models.siglip(tmp_path / "models/judge", calm=4.1)
    cards = mcbm.fit(small_data, out=run, judge=judge, **settings).model.concepts

    assert {card.judge for card in cards if card.independent} == {"models/judge"}
    assert list(json.loads((run / "metrics.json").read_bytes())["names"]["judges"]) == ["models/judge"]
    with pytest.raises(InputError, match="the same model as the one that labelled"):
        mcbm.fit(
            small_data, out=run, judge=str(shutil.copytree(tiny["image_text_model"], tmp_path / "copy")), **settings
        )
