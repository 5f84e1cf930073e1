import pytest

SPLIT = ["train/cat", "train/dog", "val/cat", "val/dog", "test/cat", "test/dog"]
ROWS = [(f"{folder}/{n}.png", folder[-3:], folder[:-4], f"{folder}{n}") for folder in SPLIT for n in range(2)]


def names(catalog):
    return {photo.name for photo in catalog.photos}


@pytest.mark.parametrize(
    ("first", "second", "kind", "kept"),
    [
        ("train/cat/a.png", "train/cat/b.png", "copies", 1),
        ("train/cat/a.png", "test/cat/a.png", "across splits", 1),
        ("train/cat/a.png", "val/cat/a.png", "across splits", 1),
        ("val/cat/a.png", "test/cat/a.png", "across splits", 1),
        ("train/cat/a.png", "test/dog/a.png", "conflicting labels", 0),
    ],
)
def test_identical_files_are_reported_and_used_at_most_once(data, first, second, kind, kept):
    data.fill(*SPLIT)
    data.image(first, showing="Tom")
    data.image(second, showing="Tom")

    catalog = data.read()

    [duplicate] = catalog.duplicates
    assert (duplicate.kind, duplicate.paths, duplicate.kept) == (kind, (first, second), (first,) * kept)
    assert names(catalog) & {first, second} == set(duplicate.kept)
    assert len(catalog.photos) == 30 + kept
    assert second in data.notes[0]


def test_a_test_folder_copied_from_train_is_replaced_by_a_clean_one(data):
    for name in [f"{label}/{n}.png" for label in ("cat", "dog") for n in range(10)]:
        data.image(f"train/{name}", showing=name)
        data.image(f"test/{name}", showing=name)

    catalog = data.read()

    assert catalog.made_splits == ("validation", "test")
    assert len({photo.digest for photo in catalog.photos}) == len(catalog.photos) == 20


def test_a_patient_seen_in_training_is_kept_out_of_the_figures(data):
    ann = [("a.png", "cat", "train", "Ann"), ("b.png", "dog", "val", "Ann"), ("c.png", "cat", "test", "Ann")]

    catalog = data.read(data.table("path,label,split,group", ROWS + ann))

    [duplicate] = catalog.duplicates
    assert (duplicate.kind, duplicate.paths) == ("group across splits", ("a.png", "b.png", "c.png"))
    assert names(catalog) == {row[0] for row in ROWS} | {"a.png"}
    assert "same group: b.png, c.png" in data.notes[0]


@pytest.mark.parametrize(("label", "kept"), [("cat", {"a.png"}), ("dog", {"c.png"})])
def test_groups_that_share_an_image_are_one_unless_its_labels_conflict(data, label, kept):
    data.image("a.png", showing="Ann")
    data.image("b.png", showing="Ann")
    extra = [("a.png", "cat", "train", "Ann"), ("b.png", label, "test", "Anne"), ("c.png", "cat", "test", "Anne")]

    assert names(data.read(data.table("path,label,split,group", ROWS + extra))) == {row[0] for row in ROWS} | kept
