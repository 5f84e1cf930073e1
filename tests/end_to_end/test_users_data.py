"""Folders and tables as many hands leave them."""

import io
import json
import random
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps

import mcbm
from mcbm.services.cli.drawn_sample import CLASSES, draw
from mcbm.services.inference.serving.sources import RunSource
from tests.inference.live import encoded, live


def noise(path, kind="PNG"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes("RGB", (16, 16), random.Random(str(path)).randbytes(768)).save(path, kind)
    return path


def fill(folder, count):
    return [noise(folder / f"{index}.png") for index in range(count)]


@pytest.fixture
def check(command):
    def run(data):
        result = command("check", data, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    return run


@pytest.mark.parametrize("validation", ["valid", "validation", "Val"])
def test_classes_are_matched_by_name_where_a_split_lacks_one(check, tmp_path, validation):
    counts = {"Train/ant": 5, "Train/bee": 6, "Train/cow": 7, f"{validation}/cow": 1, "TEST/bee": 2, "TEST/Cow": 3}
    for folder, count in counts.items():
        fill(tmp_path / folder, count)
    (tmp_path / "TEST/ant").mkdir()
    found = check(tmp_path)

    assert found["classes"] == {"ant": 5, "bee": 8, "cow": 11}
    assert (found["splits"], found["made_splits"]) == ({"train": 18, "validation": 1, "test": 5}, [])


def test_litter_is_skipped_and_every_real_image_is_read(check, tmp_path):
    data, decomposed = tmp_path / "my photos", unicodedata.normalize("NFD", "crème brûlée")
    for name in ("A.JPG", "b c.jpeg", "day 1/morning/é.Jpg", "no suffix"):
        noise(data / decomposed / name, "JPEG")
    fill(data / " tart ", 3)
    (data / " tart /linked.png").symlink_to(noise(tmp_path / "elsewhere/one.png"))
    (data / " tart /more").symlink_to(fill(tmp_path / "archive", 2)[0].parent)
    (data / " tart /loop").symlink_to(data)
    for name in (".ipynb_checkpoints/a.png", "__MACOSX/tart/._a.jpg", " tart /._a.jpg", " tart /Thumbs.db"):
        noise(data / name)
    found = check(data)

    assert (found["classes"], found["skipped"], found["duplicates"]) == ({"tart": 6, "crème brûlée": 4}, [], [])


def test_bad_files_are_named_and_many_of_them_stop_the_run(check, command, tmp_path):
    data = tmp_path / "photos"
    whole = (fill(data / "ant", 20) + fill(data / "bee", 20))[0].read_bytes()
    for name, content in {"cut.png": whole[:400], "empty.jpg": b"", "page.jpg": b"<html>Not found</html>"}.items():
        (data / "ant" / name).write_bytes(content)
    found = check(data)
    for index in range(10):
        (data / f"bee/{index}.png").write_bytes(b"")
    stopped = command("fit", data, "--out", tmp_path / "run")

    assert found["classes"] == {"ant": 20, "bee": 20}
    assert [file["path"] for file in found["skipped"]] == ["ant/cut.png", "ant/empty.jpg", "ant/page.jpg"]
    for file, cause in zip(found["skipped"], ("truncated", "empty", "not an image"), strict=True):
        assert cause in file["reason"]
    assert (stopped.code, (tmp_path / "run").exists()) == (1, False)
    assert "13 of 43 images cannot be read" in stopped.err


def test_a_patient_is_never_on_both_sides_of_a_made_split(check, tmp_path):
    # Every patient has a multiple of 7 images, and so does a split that divides none of them.
    rows = [(f"{size}-{index}.png", index % 2, f"patient {size}") for size in (7, 14, 21, 28) for index in range(size)]
    for name, _, _ in rows:
        noise(tmp_path / name)
    (tmp_path / "a.csv").write_text("path,label,group\n" + "".join(f"{p},{c},{g}\n" for p, c, g in rows))
    splits = check(tmp_path / "a.csv")["splits"]

    assert [count % 7 for count in splits.values()] == [0, 0, 0]
    assert (sum(splits.values()), all(splits.values())) == (70, True)


def test_copies_and_patients_that_span_given_splits_are_reported_and_not_tested_on(check, tmp_path):
    rows = [f"{path.name},{index % 2},train,p{index}" for index, path in enumerate(fill(tmp_path, 20))]
    shutil.copy(tmp_path / "0.png", tmp_path / "copy.png")
    for name in ("again.png", "new.png"):
        noise(tmp_path / name)
    rows += ["copy.png,0,test,", "again.png,1,test,P1", "new.png,1,test,p99"]
    (tmp_path / "a.csv").write_text("\n".join(["path,label,split,group", *rows]))
    found = check(tmp_path / "a.csv")

    assert found["splits"]["test"] == 1
    assert [(group["paths"], group["kept"]) for group in found["duplicates"]] == [
        (["0.png", "copy.png"], ["0.png"]),
        (["1.png", "again.png"], ["1.png"]),
    ]


def test_a_table_saved_by_a_spreadsheet_reads_as_the_clean_one(check, tmp_path):
    labels = ["007"] * 4 + ["NA"] * 5 + ["7"] * 6
    fill(tmp_path / "scans", len(labels))
    clean = "path,label\n" + "".join(f"scans/{index}.png,{label}\n" for index, label in enumerate(labels))
    saved = "".join(f"scans\\{index}.png; {label} ;\r\n;;\r\n" for index, label in enumerate(labels))
    (tmp_path / "clean.csv").write_text(clean)
    (tmp_path / "saved.csv").write_bytes(f"\ufeffScans, May;;\r\n\r\nPath;Label;\r\n{saved}".encode())

    assert check(tmp_path / "saved.csv") == check(tmp_path / "clean.csv")
    assert check(tmp_path / "saved.csv")["classes"] == {"007": 4, "7": 6, "NA": 5}


def test_checking_images_alone_imports_no_torch(small_data):
    script = "import sys\nfrom mcbm.services.cli.main import app\napp(standalone_mode=False)\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "check", small_data], capture_output=True, text=True)

    assert "10 classes" in done.stdout
    assert not {"torch", "timm", "transformers"} & set(done.stdout.split())


def turned(image, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(image.rotate(90, expand=True), kind, exif=exif)


def stored_forms(image):
    """File name: its bytes, and what a person sees on opening it."""
    grey, palette = image.convert("L"), image.quantize(64)
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    holed, white = image.convert("RGBA"), image.copy()
    holed.paste((0, 0, 0, 0), (0, 0, 224, 20))
    white.paste("white", (0, 0, 224, 20))
    return {
        "turned.png": (turned(image, "PNG"), image),
        "turned.jpg": (jpeg := turned(image, "JPEG"), ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg)))),
        "cmyk.tif": (encoded(image.convert("CMYK"), "TIFF"), image),
        "cmyk.jpg": (jpeg := encoded(image.convert("CMYK")), Image.open(io.BytesIO(jpeg))),
        "palette.png": (encoded(palette, "PNG"), palette),
        "alpha.png": (encoded(holed, "PNG"), white),
        "grey.png": (encoded(grey, "PNG"), grey),
        "deep.png": (encoded(deep, "PNG"), grey),
        "deep.tif": (encoded(deep, "TIFF"), grey),
        "photo.webp": (encoded(image, "WEBP", lossless=True), image),
        "photo.bmp": (encoded(image, "BMP"), image),
    }


def test_every_kind_of_file_is_seen_alike_in_training_and_serving(command, small_data, config, tmp_path):
    """Each odd file is in the test folder, and a plain copy of what it shows is in training: twins, if read right."""
    data, rng = tmp_path / "photos", random.Random(1)
    for folder in ("train/alfa", "train/juliett", "test/alfa", "test/juliett"):
        shutil.copytree(small_data / folder, data / folder)
    shutil.copytree(data / "train/juliett", data / "val/juliett", ignore=lambda _, names: sorted(names)[2:])
    for path in (data / "val/juliett").iterdir():
        (data / "train/juliett" / path.name).unlink()
    names = list(stored_forms(Image.new("RGB", (224, 224))))
    for name in names:
        content, seen = stored_forms(draw(CLASSES["alfa"], rng).image)[name]
        (data / "test/alfa" / name).write_bytes(content)
        seen.convert("RGB").save(data / f"train/alfa/{name}.ppm")
    (data / "train/alfa/cut.jpg").write_bytes((data / "train/alfa/000.jpg").read_bytes()[:2000])
    fitted = command("fit", data, "--out", tmp_path / "run", "--config", config)

    assert fitted.code == 0, fitted.err
    assert "On 4 test images, the black box gets 100.0% right" in fitted.out
    model = mcbm.load(tmp_path / "run")
    with live(RunSource([tmp_path / "run"])) as server:
        for name in names:
            assert f"Moved test/alfa/{name} to the split of train/alfa/{name}.ppm" in fitted.err
            served = server.explain((data / "test/alfa" / name).read_bytes(), model="run", scores=True).json()
            assert served["scores"] == pytest.approx(model.explain(data / f"train/alfa/{name}.ppm", scores=True).scores)
