import hashlib
import os
import subprocess
import sys
import unicodedata

import pytest

from mcbm.errors import InputError, NotFoundError
from mcbm.services.activation_extractor.intake import Skipped, check_damage


def placed(catalog):
    return {photo.name: (catalog.classes[photo.label], photo.split) for photo in catalog.photos}


def test_classes_are_numbered_as_image_folder_numbers_them(data):
    data.fill("2", "10", "apple", "Zebra", "Émile ")

    catalog = data.read()

    assert catalog.classes == ["10", "2", "Zebra", "apple", "Émile"]
    assert len(catalog.photos) == 25
    for photo in catalog.photos:
        assert catalog.classes[photo.label] == photo.path.parent.name.strip()
        assert photo.digest == hashlib.sha256((data.root / photo.name).read_bytes()).hexdigest()


@pytest.mark.parametrize(
    "splits",
    [("Train", "valid", "TEST"), ("training_set", "Validation", "testing"), ("seg_train", "seg_val", "seg_test")],
)
def test_given_splits_are_kept_and_classes_match_by_name(data, splits):
    train, validation, test = splits
    decomposed = unicodedata.normalize("NFD", "café")
    data.fill(f"{train}/ant", f"{train}/café", f"{train}/dog", f"{validation}/Dog", f"{test}/{decomposed}")
    (data.root / test / "ant").mkdir()

    catalog = data.read()

    assert (catalog.classes, catalog.made_splits) == (["ant", "café", "dog"], ())
    assert placed(catalog)[f"{validation}/Dog/0.png"] == ("dog", "validation")
    assert placed(catalog)[f"{test}/{decomposed}/0.png"] == ("café", "test")
    assert any("no test image of ant, dog" in note for note in data.notes)


def test_splits_inside_class_folders_are_kept(data):
    data.fill("cat/train", "cat/test", "dog/train", "dog/test")

    assert {photo.name.split("/")[1] for photo in data.read().photos if photo.split == "test"} == {"test"}
    assert data.read().made_splits == ("validation",)


def test_a_class_may_be_a_train(data):
    data.fill("bus", "train", "bullet train", "rapid_test")

    assert data.read().classes == ["bullet train", "bus", "rapid_test", "train"]


def test_litter_is_ignored_and_every_real_image_is_read(data, tmp_path):
    real = ["cat/A.JPG", "cat/day 1/é.png", "cat/no-suffix", "dog/a.jpeg", "dog/b.png"]
    for name in [*real, "cat/._A.JPG", "cat/Thumbs.db", ".ipynb_checkpoints/a.png", "__MACOSX/cat/a.png"]:
        data.image(name)
    data.write("README.md", b"Pets")
    data.image(os.fsdecode(b"dog/caf\xe9.png"))
    data.fill("../elsewhere", count=1)
    (data.root / "cat/linked").symlink_to(tmp_path / "elsewhere")

    catalog = data.read()

    assert set(placed(catalog)) == {*real, "cat/linked/0.png", "dog/caf\\xe9.png"}
    assert (catalog.classes, catalog.skipped) == (["cat", "dog"], [])


def test_unusable_files_are_named_and_labels_stay_aligned(data):
    data.fill("cat", "dog")
    data.write("cat/0-cut.png", data.image("cat/0-cut.png").read_bytes()[:60])
    data.write("cat/1-empty.jpg", b"")
    data.write("cat/2-page.jpg", b"<html>")
    data.write("dog/notes.txt", b"Good dogs")
    data.image("loose.png")
    (data.root / "dog/link.png").symlink_to("gone.png")
    (data.root / "fox").symlink_to("unmounted")
    (data.root / "owl").mkdir()
    causes = {
        "cat/0-cut.png": "truncated",
        "cat/1-empty.jpg": "empty",
        "cat/2-page.jpg": "not an image",
        "dog/link.png": "does not exist",
        "dog/notes.txt": "not an image",
        "fox": "leads nowhere",
        "loose.png": "not in a class folder",
    }

    catalog = data.read()

    assert [file.path for file in catalog.skipped] == list(causes)
    assert all(causes[file.path] in file.reason for file in catalog.skipped)
    assert all(name in " ".join(data.notes) for name in [*causes, "owl"])
    assert [label for label, _ in placed(catalog).values()] == [name[:3] for name in placed(catalog)]


def test_many_damaged_files_stop_the_run_but_annotation_files_do_not(data):
    data.fill("cat", "dog", count=10)
    for index in range(30):
        data.write(f"cat/{index}.xml", b"<box/>")
    assert len(data.read().photos) == 20

    for index in range(11):
        data.write(f"dog/bad{index}.jpg", b"")
    with pytest.raises(InputError, match=r"11 of 31 images cannot be read.*dog/bad0\.jpg.*empty"):
        data.read()


@pytest.mark.parametrize(("allowed", "total"), [(3, 6), (10, 100), (500, 10_000)])
def test_the_damage_allowed_grows_with_the_data(allowed, total):
    file = Skipped("a.jpg", "The file is empty.")

    check_damage([file] * allowed, total)
    with pytest.raises(InputError, match="too many"):
        check_damage([file] * (allowed + 1), total)


def test_unlabelled_test_images_and_other_folders_are_skipped(data):
    data.fill("train/cat", "train/dog", "test", "masks")

    catalog = data.read()

    assert catalog.made_splits == ("validation", "test")
    assert {file.path.split("/")[0] for file in catalog.skipped} == {"test", "masks"}


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ([], "holds no images"),
        (["."], "5 images outside any class folder"),
        (["cat"], "only one class, 'cat'"),
        (["train/cat", "test/cat"], "only one class, 'cat'"),
        (["pets/cat", "pets/dog"], "pass .*data/pets instead"),
        (["train", "test"], "train has no class folders"),
        (["cat", "dog", "test/cat"], "test/ but no train/"),
        (["cat", "dog", "val"], "val/ but no train/"),
        (["test/cat", "test/dog"], "test/ but no train/"),
        (["train/cat", "train/dog", "fox"], r"mixes split folders \(train\).*\(fox\)"),
        (["train/cat", "train/dog", "test/cat", "dog"], "mixes split folders"),
        (["cat/train", "cat/test", "dog"], "dog/0.png is not"),
        (["train/cat", "train/dog", "test/fox"], "no training image of 'fox'"),
        (["cat", "Cat", "dog"], "'Cat' and 'cat' differ only in letter case"),
    ],
)
def test_an_unusable_layout_is_refused_with_its_cause(data, folders, cause):
    data.fill(*folders)

    with pytest.raises(InputError, match=cause):
        data.read()


def test_a_class_of_only_damaged_files_is_not_dropped_unnoticed(data):
    data.fill("cat", "dog")
    data.write("fox/a.jpg", b"")

    with pytest.raises(InputError, match=r"no training image of 'fox'.*unreadable"):
        data.read()


def test_the_wrong_path_gets_a_pointer_to_the_right_one(data):
    data.table("path,label", [("images/a.png", "cat")])

    with pytest.raises(InputError, match=r"labels\.csv lists the images"):
        data.read()
    with pytest.raises(InputError, match="neither a folder nor a CSV"):
        data.read(data.root / "images/a.png")
    with pytest.raises(NotFoundError, match="gone does not exist"):
        data.read(data.root / "gone")


def test_the_intake_starts_without_torch():
    code = "import sys, mcbm.services.activation_extractor.intake; print('torch' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
