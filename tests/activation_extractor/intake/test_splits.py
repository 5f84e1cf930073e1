from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcbm.errors import InputError
from mcbm.services.activation_extractor.intake.records import Entry
from mcbm.services.activation_extractor.intake.splits import make_splits
from mcbm.splits import SPLITS


def sizes(catalog):
    counts = Counter((photo.label, photo.split) for photo in catalog.photos)
    return {name: tuple(counts[label, split] for split in SPLITS) for label, name in enumerate(catalog.classes)}


def splits(catalog):
    return {photo.digest: photo.split for photo in catalog.photos}


def test_each_class_is_split_in_proportion_however_rare(data):
    for name, count in {"common": 120, "few": 10, "three": 3, "two": 2, "one": 1}.items():
        data.fill(name, count=count)

    catalog = data.read()

    assert sizes(catalog) == {
        "common": (84, 12, 24),
        "few": (7, 1, 2),
        "three": (1, 1, 1),
        "two": (1, 0, 1),
        "one": (1, 0, 0),
    }
    assert "Held out 14 images for validation and 28 images for test, leaving 94 for training." in data.notes
    assert any("Fewer than 5 training images are left for one, three, two" in note for note in data.notes)


@pytest.mark.parametrize(
    ("folder", "made", "expected"), [("test", "validation", (18, 2, 5)), ("val", "test", (16, 5, 4))]
)
def test_the_missing_split_comes_out_of_train(data, folder, made, expected):
    data.fill("train/cat", "train/dog", count=20)
    data.fill(f"{folder}/cat", f"{folder}/dog")

    catalog = data.read()

    assert catalog.made_splits == (made,)
    assert sizes(catalog) == {"cat": expected, "dog": expected}
    assert all(photo.name.startswith("train/") for photo in catalog.photos if photo.split == made)


def test_splits_follow_contents_and_seed_but_not_names_or_order(data):
    data.fill("cat", "dog", count=20)
    first = data.read()
    assert splits(data.read(seed=1)) != splits(first)

    rows = [(f"moved/{n}.png", photo.name[:3]) for n, photo in enumerate(reversed(first.photos))]
    for (name, _), photo in zip(rows, reversed(first.photos), strict=True):
        data.write(name, photo.path.read_bytes())

    assert list(splits(data.read(data.table("path,label", rows))).items()) == list(splits(first).items())


def test_too_few_images_or_impossible_shares_are_refused(data):
    data.fill("cat", "dog", count=2)

    with pytest.raises(InputError, match="too few images to hold out a validation set"):
        data.read()
    with pytest.raises(InputError, match="sum to under 1"):
        data.read(validation=0.5, test=0.5)


def test_a_patient_stays_in_one_split_however_the_name_is_typed(data):
    rows = [(f"{p}/{n}.png", "sick" if n < p % 4 else "well", f"{'pP'[n % 2]}{p}") for p in range(30) for n in range(4)]

    catalog = data.read(data.table("path,label,group", rows))

    assert len({(photo.path.parent, photo.split) for photo in catalog.photos}) == 30
    for train, validation, test in sizes(catalog).values():
        assert validation / (train + validation + test) == pytest.approx(0.1, abs=0.05)
        assert test / (train + validation + test) == pytest.approx(0.2, abs=0.05)


def test_three_patients_fill_three_splits_and_two_cannot(data):
    rows = [(f"{p}/{n}.png", "ab"[n % 2], str(p)) for p in range(3) for n in range(6)]

    assert sizes(data.read(data.table("path,label,group", rows))) == {"a": (3, 3, 3), "b": (3, 3, 3)}
    with pytest.raises(InputError, match="too few groups"):
        data.read(data.table("path,label,group", rows[:12]))


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from(["", *"pqrstu"])), max_size=60), st.integers())
def test_made_splits_keep_groups_whole_and_every_class_in_training(images, seed):
    images = [("a", "p"), ("a", "x"), ("a", "y"), ("a", "z"), *images]
    entries = [Entry(Path(), "", label, group=group, digest=str(n)) for n, (label, group) in enumerate(images)]

    make_splits(entries, {"test": 0.2, "validation": 0.1}, seed)

    grouped = [entry for entry in entries if entry.group]
    assert len({(entry.group, entry.split) for entry in grouped}) == len({entry.group for entry in grouped})
    assert {entry.label for entry in entries if entry.split == "train"} == {label for label, _ in images}
    assert {entry.split for entry in entries} == set(SPLITS)
