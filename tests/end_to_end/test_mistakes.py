"""A user's mistake ends with one message that names the cause, and leaves nothing behind."""

import shutil
import zlib

import pytest
import timm
from PIL import Image
from safetensors.torch import save_file

import mcbm
from mcbm.run_folder import RunFolder


@pytest.fixture
def refused(command, tmp_path):
    def fit(data, *arguments):
        result = command("fit", data, "--out", tmp_path / "run", *arguments)
        assert (result.code, result.out, result.err.count("Error: ")) == (1, "", 1)
        assert not (tmp_path / "run").exists()
        return result.err.partition("Error: ")[2]

    return fit


def test_an_empty_folder(refused, tmp_path):
    (tmp_path / "photos").mkdir()

    assert "no images" in refused(tmp_path / "photos")


def test_one_class(refused, small_data, tmp_path):
    shutil.copytree(small_data / "train/alfa", tmp_path / "photos/alfa")

    assert "only one class, 'alfa'" in refused(tmp_path / "photos")


def test_an_unknown_model(refused, small_data):
    assert "resnet81" in refused(small_data, "--model", "timm/resnet81")


def test_weights_of_another_architecture(refused, small_data, tmp_path):
    save_file(timm.create_model("resnet10t", num_classes=10).state_dict(), tmp_path / "best.safetensors")
    message = refused(small_data, "--weights", tmp_path / "best.safetensors")

    assert "best.safetensors" in message
    assert "resnet18" in message


def test_weights_for_other_classes(refused, small_data, tmp_path):
    save_file(timm.create_model("resnet18", num_classes=11).state_dict(), tmp_path / "best.safetensors")

    assert "has 11 outputs, but" in refused(small_data, "--weights", tmp_path / "best.safetensors")


def test_a_misspelt_setting(refused, small_data, tmp_path):
    (tmp_path / "settings.yaml").write_text("domian: birds")

    assert "Did you mean domain?" in refused(small_data, "--config", tmp_path / "settings.yaml")


def test_a_damaged_image_is_named_and_skipped(command, small_data, config, tmp_path):
    data = shutil.copytree(small_data, tmp_path / "photos")
    (data / "train/alfa/cut.jpg").write_bytes((data / "train/alfa/000.jpg").read_bytes()[:2000])
    fitted = command("fit", data, "--out", tmp_path / "run", "--config", config)
    explained = command("explain", tmp_path / "run", data / "train/alfa", "--json")

    assert fitted.code == 0
    assert "Skipped train/alfa/cut.jpg: The image is truncated" in fitted.err
    assert (explained.code, len(explained.out.splitlines())) == (1, 8)
    assert "cut.jpg: The image is truncated" in explained.err


def test_damage_that_shows_only_in_decoding_leaves_the_rest_of_its_shard_in_order(small_data, tiny, tmp_path):
    data = shutil.copytree(small_data, tmp_path / "photos")
    Image.open(data / "train/alfa/000.jpg").save(bad := data / "test/alfa/bad.png")
    whole, noise = bad.read_bytes(), b"IDAT" + bytes(range(200))  # under a right checksum
    chunk = (200).to_bytes(4) + noise + zlib.crc32(noise).to_bytes(4)
    bad.write_bytes(whole[: whole.index(b"IDAT") - 4] + chunk + whole[-12:])
    for name, images in {"whole": small_data, "damaged": data}.items():
        mcbm.fit(images, out=tmp_path / name, **tiny)
    store, run = RunFolder(tmp_path / "damaged").open_run()

    assert list(store.load(run.features).skipped) == ["test/alfa/bad.png"]
    assert RunFolder(tmp_path / "damaged").current() == RunFolder(tmp_path / "whole").current()


def test_a_part_model_of_another_kind(command, small_data, tiny, file_of, tmp_path):
    config = file_of(tiny | {"part_model": tiny["image_text_model"]})

    assert (
        "is not a DINOv2 model. Set part_model"
        in command("fit", small_data, "--out", tmp_path / "run", "--config", config).err
    )


def test_a_folder_that_holds_something_else_is_left_alone(command, small_data, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")

    assert "holds metrics.json and is not a run" in command("fit", small_data, "--out", tmp_path).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_run_inside_the_data(command, small_data):
    assert "would pass for a class" in command("fit", small_data, "--out", small_data / "run").err
