"""Test images are for measuring: their classes decide nothing."""

import random
import shutil

import pytest
import torch

import mcbm
from mcbm.run_folder import RunFolder


@pytest.fixture(scope="module")
def scrambled(small_data, tmp_path_factory):
    """The same images, with the test images dealt out to the classes at random."""
    folder = shutil.copytree(small_data, tmp_path_factory.mktemp("scrambled") / "data")
    paths = sorted(folder.glob("test/*/*.jpg"))
    files = [path.read_bytes() for path in paths]
    random.Random(0).shuffle(files)
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    return folder


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_scrambled_test_labels_give_identical_weights(small_data, scrambled, shared_store, tmp_path, recipe):
    models, accuracies = [], []
    for name, data in {"true": small_data, "scrambled": scrambled}.items():
        models.append(mcbm.fit(data, out=tmp_path / name, store=shared_store, recipe=recipe, baselines=False).model)
        accuracies.append(RunFolder(tmp_path / name).history().versions[0].accuracy)
    first, second = models
    weights = [name for name, value in first if isinstance(value, torch.Tensor)]

    assert accuracies[0] > 0.6 and accuracies[1] < 0.4
    assert {"weight", "head_weight", "black_box_weight"} < set(weights)
    assert [name for name in weights if not torch.equal(getattr(first, name), getattr(second, name))] == []
    assert [(card.name, card.weak) for card in first.concepts] == [(card.name, card.weak) for card in second.concepts]
