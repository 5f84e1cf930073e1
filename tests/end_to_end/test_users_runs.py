"""Awkward data, names and machines, through a whole fit. Tables relabel one set of images."""

import csv
import errno
import itertools
import json
import os
import socket
import subprocess
import sys
import zipfile

import pytest

import mcbm
from mcbm.services.cli.drawn_sample import CLASSES
from mcbm.services.inference.serving.sources import RunSource
from tests.inference.live import live


@pytest.fixture
def relabelled(small_data, tmp_path):
    """Write a table of the hundred images. `cells(path)` gives a row's label, and perhaps its split."""

    def write(cells):
        with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            rows = [[path, *cells(path)] for path in sorted(small_data.rglob("*.jpg"))]
            csv.writer(file).writerows([["path", "label", "split"], *rows])
        return tmp_path / "labels.csv"

    return write


@pytest.fixture
def sound_fit(command, tiny, file_of, small_data, tmp_path):
    """Fit with the baselines and a curve, and see that every output is made of finite numbers."""

    def refuse(constant):
        raise AssertionError(constant)

    def fit(data, settings=tiny):
        run = tmp_path / "run"
        config = file_of(settings | {"baselines": True, "head": {"curve": [2]}})
        fitted = command("fit", data, "--out", run, "--config", config)
        assert fitted.code == 0, fitted.err
        explained = command("explain", run, small_data / "test/alfa", "--json", "--top-k", 20, "--scores")
        assert (explained.code, explained.out.count("\n")) == (0, 2)
        assert explained.out.count("null") == explained.out.count('"phrase":null')
        for text in (fitted.out, (run / "report.html").read_text("utf-8")):
            assert not [word for word in (" nan", ">nan", '"nan', " inf%", ">inf<") if word in text]
        metrics = json.loads((run / "metrics.json").read_bytes(), parse_constant=refuse)
        assert set(metrics["baselines"]) == {"random_layer", "random_names"}
        return metrics, fitted

    return fit


def test_a_hundred_images_with_a_class_of_two(relabelled, sound_fit):
    def cells(path):
        if path.parent.name not in ("alfa", "bravo"):
            return [path.parent.name]
        return ["rare" if path.match("test/alfa/*") else "common"]

    metrics, fitted = sound_fit(relabelled(cells))

    assert "Fewer than 5 training images are left for rare" in fitted.err
    assert sum(metrics["images"].values()) == 100
    assert metrics["model"]["accuracy"] >= 0.8


def test_two_classes(relabelled, sound_fit, quick, small_data, tmp_path):
    def cells(path):  # With the folder's own split, the real helper models have seen these images already.
        return ["sick" if "red circle" in CLASSES[path.parent.name] else "well", path.parents[1].name]

    metrics, _ = sound_fit(relabelled(cells), quick)
    [prediction] = mcbm.load(tmp_path / "run").explain(small_data / "test/alfa/000.jpg").predictions

    assert metrics["model"]["accuracy"] >= 0.9
    assert (prediction.label, prediction.contributions[0].phrase) == ("sick", "red circle")


def test_one_image_in_sixty_one_is_of_the_rare_class(relabelled, sound_fit):
    common, rare = itertools.count(), itertools.count()

    def cells(path):
        if path.parent.name == "alfa":
            return ["rare", (["train"] + ["val"] * 2 + ["test"] * 7)[next(rare)]]
        return ["common", (["train", "train", "val"] * 10 + ["train", "train", "test"] * 20)[next(common)]]

    metrics, fitted = sound_fit(relabelled(cells))

    assert metrics["images"]["train"] == 61
    assert "Fewer than 5 training images are left for rare" in fitted.err
    assert "Balanced" in fitted.out


def test_hostile_names_stay_text(command, relabelled, tiny, file_of, small_data, tmp_path):
    classes = {"alfa": "=SUM(A1)", "bravo": "../x", "charlie": "<i>", "delta": "[/bold]{0}%s"}
    phrases = [f"=../<b>{letter * 20}" for letter in "abcdefgh"]  # the tiny model reads only letters
    (tmp_path / "phrases.txt").write_text("\n".join(phrases))
    data = relabelled(lambda path: [classes.get(path.parent.name, path.parent.name)])
    run, saved, photo = tmp_path / "runs/run", tmp_path / "saved", small_data / "test/charlie/000.jpg"
    config = file_of(tiny | {"layer": {"drop_failed": False}})
    fitted = command("fit", data, "--out", run, "--vocabulary", tmp_path / "phrases.txt", "--config", config)
    assert fitted.code == 0, fitted.err
    concepts = mcbm.load(run).concepts
    pictures = ("--heat-maps", saved / "maps", "--examples", saved / "examples")
    printed = command("explain", run, photo, "--top-k", 10, "--scores", *pictures).out
    exported = command("export", run, "--out", saved / "archive")
    with live(RunSource([run])) as server:
        served = server.explain(photo.read_bytes(), model="run", top_k=10, scores=True, versus="../x").json()
    explanations = mcbm.load(run).explain_all(sorted(small_data.rglob("*.jpg")), tau=1)
    named = next(item for item in explanations if any(one.phrase for one in item.predictions[0].contributions[:3]))
    pages = [(run / "report.html").read_text("utf-8"), named._repr_svg_()]

    assert {None} < {None, *(card.phrase for card in mcbm.load(run).model.concepts)} <= {None, *phrases}
    assert set(served["scores"]) == set(concepts)
    assert set(classes.values()) < {prediction["label"] for prediction in served["predictions"]}
    assert served["contrast"]["versus"] == "../x"
    assert all(name in printed for name in [*classes.values(), *concepts])
    assert all("=../&lt;b&gt;" in page and "=../<b>" not in page for page in pages)
    assert {path.name for path in saved.iterdir()} == {"maps", "examples", "archive"}
    assert {path.name for path in run.parent.iterdir()} == {"run"}
    assert not [name for name in zipfile.ZipFile(exported.out.strip()).namelist() if ".." in name or "SUM" in name]


def test_a_full_disk_loses_nothing(command, small_data, config, tmp_path, monkeypatch):
    run, photo, sync = tmp_path / "run", small_data / "test/alfa/000.jpg", os.fsync
    arguments = ("fit", small_data, "--out", run, "--config", config)
    assert command(*arguments).code == 0
    before, room = mcbm.load(run).explain(photo), iter(range(2))

    def fill_up(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", fill_up)
        stopped = command(*arguments, "--ncc", 1.5)

    assert (stopped.code, stopped.out) == (1, "")
    assert "No space left on device. Finished work is kept" in stopped.err
    assert mcbm.load(run).explain(photo) == before
    assert not list(run.rglob("*.part"))
    assert command(*arguments, "--ncc", 1.5).code == 0
    assert mcbm.load(run).explain(photo).model_version != before.model_version


def test_a_download_without_a_network_says_so(small_data, tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        arguments = ["fit", small_data, "--out", tmp_path / "run", "--model", "facebook/dinov2-small"]
        done = subprocess.run(
            [sys.executable, "-m", "mcbm.services.cli", *arguments],
            env=os.environ | hub | {"no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=120,
        )

    assert (done.returncode, "Traceback" in done.stderr, (tmp_path / "run").exists()) == (1, False, False)
    assert "facebook/dinov2-small is not in the cache and could not be downloaded" in done.stderr
