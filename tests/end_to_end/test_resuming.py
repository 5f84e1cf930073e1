import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import mcbm


class Watcher:
    """Records which stages did any work, and can stop the run at one."""

    def __init__(self, stop_at=None):
        self.activities, self.stop_at = set(), stop_at

    def update(self, activity, done, total):
        self.activities.add(activity)
        if activity == self.stop_at:
            raise KeyboardInterrupt

    def note(self, message):
        pass


@pytest.fixture(scope="module")
def whole(tiny):
    """Settings that leave out no stage."""
    return tiny | {"baselines": True, "head": {"curve": [2]}}


@pytest.fixture(scope="module")
def unbroken(small_data, whole, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    mcbm.fit(small_data, out=run, **whole)
    return run


def test_a_run_killed_in_every_stage_ends_as_an_unbroken_one_does(small_data, unbroken, whole, tmp_path):
    script, settings = Path(__file__).with_name("killed_fit.py"), json.dumps(whole | {"store": None})
    result = subprocess.run(
        [sys.executable, script, small_data, tmp_path / "run", settings], capture_output=True, text=True
    )

    assert result.returncode == 0, result.stderr
    assert {"Extract", "GroundPhrases", "Inspect", "TrainLocator", "Pool", "AssemblePlaces"} <= set(
        result.stdout.split()
    )
    assert {"TrainSae", "NameByPlace", "LabelLocally", "TrainHead", "Publish"} <= set(result.stdout.split())
    assert (tmp_path / "run/metrics.json").read_text() == (unbroken / "metrics.json").read_text()


def test_a_repeated_fit_does_no_stage_again_wherever_the_images_now_are(small_data, unbroken, whole, tmp_path):
    watcher = Watcher()
    mcbm.fit(shutil.copytree(small_data, tmp_path / "moved"), out=unbroken, progress=watcher, **whole)

    assert watcher.activities == {"Checking images", "Loading the model"}


def test_another_ncc_redoes_only_the_head(small_data, unbroken, tiny, tmp_path):
    watcher = Watcher()
    mcbm.fit(small_data, out=tmp_path, ncc=1.2345, progress=watcher, **tiny)

    assert watcher.activities <= {"Checking images", "Loading the model", "Fitting the head", "Writing the report"}


def extracts(data, tmp_path, **settings):
    watcher = Watcher(stop_at="Finding the parts")
    with pytest.raises(KeyboardInterrupt):
        mcbm.fit(data, out=tmp_path / "run", progress=watcher, **settings)
    return "Extracting features" in watcher.activities


def test_changed_images_or_weights_under_the_same_names_never_hit_the_cache(small_data, tmp_path):
    data, weights = shutil.copytree(small_data, tmp_path / "data"), tmp_path / "best.safetensors"
    state = timm.create_model("resnet10t", num_classes=0).state_dict()
    save_file(state, weights)
    settings = {"model": "timm/resnet10t", "weights": weights, "preprocess": {"resize": 64, "crop": 64}}

    assert extracts(data, tmp_path, **settings)
    assert not extracts(data, tmp_path, **settings)
    (data / "train/alfa/000.jpg").write_bytes((data / "train/alfa/000.jpg").read_bytes() + b"edited")
    assert extracts(data, tmp_path, **settings)
    save_file(state | {"bn1.bias": torch.ones_like(state["bn1.bias"])}, weights)
    assert extracts(data, tmp_path, **settings)
