"""Test images' classes decide nothing, and no class trains the concept layer."""

import random
import shutil

import pytest
import torch

import mcbm
from mcbm.run_folder import RunFolder


def scrambled(data, folder, split):
    """The same images, with those of one split dealt out to the classes at random."""
    paths = sorted(shutil.copytree(data, folder).glob(f"{split}/*/*.jpg"))
    files = [path.read_bytes() for path in paths]
    random.Random(0).shuffle(files)
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    return folder


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_scrambled_test_labels_give_identical_weights(small_data, quick, tmp_path, recipe):
    models, accuracies = [], []
    for name, data in {"true": small_data, "scrambled": scrambled(small_data, tmp_path / "data", "test")}.items():
        models.append(mcbm.fit(data, out=tmp_path / name, recipe=recipe, **quick).model)
        accuracies.append(RunFolder(tmp_path / name).history().versions[0].accuracy)
    first, second = models
    weights = [name for name, value in first if isinstance(value, torch.Tensor)]

    assert accuracies[0] > 0.6 and accuracies[1] < 0.4
    assert {"weight", "head_weight", "black_box_weight"} < set(weights)
    assert [name for name in weights if not torch.equal(getattr(first, name), getattr(second, name))] == []
    assert [(card.name, card.weak) for card in first.concepts] == [(card.name, card.weak) for card in second.concepts]


def test_scrambled_training_labels_give_identical_detectors(small_data, tiny, tmp_path):
    data = shutil.copytree(small_data, tmp_path / "data")
    for path in sorted(data.glob("train/*/000.jpg")):  # a validation split that mcbm made would follow the classes
        (folder := data / "val" / path.parent.name).mkdir(parents=True)
        path.rename(folder / path.name)
    layers, accuracies = [], []
    for name, images in {"true": data, "scrambled": scrambled(data, tmp_path / "other", "train")}.items():
        mcbm.fit(images, out=tmp_path / name, **tiny)
        store, run = RunFolder(tmp_path / name).open_run()
        layers.append(store.load(run.layer))
        accuracies.append(RunFolder(tmp_path / name).history().versions[0].accuracy)
    first, second = layers

    assert accuracies[0] > 0.6 and accuracies[1] < 0.4
    assert {card.unit is None for card in first.concepts} == {True, False}
    assert [card.name for card in first.concepts] == [card.name for card in second.concepts]
    for name in ("weight", "bias", "place", "mean", "std"):
        assert torch.equal(getattr(first, name), getattr(second, name)), name
