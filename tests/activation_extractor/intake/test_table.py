import unicodedata

import pytest

from mcbm.errors import InputError

ROWS = [
    (f"café/{label}-{index}.png", label, split)
    for label in ("007", "NA", "=SUM(A1)", "../x")
    for index, split in enumerate(["train", "train", "val", "test"])
]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeffMy study;;\r\n\r\n" + text.replace(",", ";").replace("\n", "\r\n;;\r\n"),
        lambda text: text.replace("path,label,split", "Path, Label, SPLIT").replace(",val", ", Validation "),
        lambda text: text.replace("café/", "café\\"),
        lambda text: text.replace("café/", "./café/"),
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace(",train", ","),
    ],
    ids=["spreadsheet", "typed", "backslashes", "dots", "decomposed accents", "only held-out rows marked"],
)
def test_a_resaved_csv_gives_the_same_catalog(data, resave):
    table = data.table("path,label,split", ROWS)
    clean = data.read(table)

    assert clean.classes == ["../x", "007", "=SUM(A1)", "NA"]
    assert [photo.split for photo in clean.photos if photo.name == "café/NA-2.png"] == ["validation"]
    assert data.read(data.write("other.csv", resave(table.read_bytes().decode()).encode())) == clean


def test_paths_are_absolute_or_relative_to_the_csv(data, monkeypatch):
    table = data.table("path,label,split", ROWS)
    absolute = data.write("other.csv", table.read_bytes().replace(b"caf", bytes(data.root / "caf")))
    monkeypatch.chdir(data.root.parent)

    assert data.read(absolute) == data.read(table.relative_to(data.root.parent))


def test_incomplete_rows_and_missing_files_are_skipped_by_name(data):
    table = data.table("path,label,split", ROWS)
    table.write_bytes(table.read_bytes() + b"\ngone.png,NA,train\nnew.png,,test\n,NA,test")

    catalog = data.read(table)

    assert len(catalog.photos) == len(ROWS)
    assert [(file.path, file.reason[:20]) for file in catalog.skipped] == [
        ("gone.png", "The file does not ex"),
        ("labels.csv, line 20", "The row has no path."),
        ("new.png", "The row has no label"),
    ]


def test_paths_that_all_miss_say_where_they_were_looked_for(data):
    table = data.table("path,label,split", ROWS)

    with pytest.raises(InputError, match=r"None of the files .* exists.*data/lists/café/007-0\.png.*relative to"):
        data.read(data.write("lists/labels.csv", table.read_bytes()))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*ROWS, ("a.png", "NA", "tset")], "line 18: the split is 'tset'"),
        ([*ROWS, ("a.png", "NA", "")], "line 18: the split is empty"),
        ([*ROWS, ("a.png", "na", "train")], "'NA' and 'na' differ only in letter case"),
        ([*ROWS, ("a.png", '"NA\n007"', "train")], "line 18: the label .* holds a line break"),
        ([], "no row"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_its_cause(data, rows, cause):
    with pytest.raises(InputError, match=cause):
        data.read(data.table("path,label,split", rows))


def test_labels_that_look_alike_are_one_class(data):
    labels = ["café noir", "cafe\u0301 noir", "café\u00a0noir", "tea"]
    rows = [(f"{index}.png", labels[index % 4]) for index in range(12)]

    assert data.read(data.table("path,label", rows)).classes == ["café noir", "tea"]


def test_single_letters_in_either_case_are_different_classes(data):
    rows = [(f"{index}.png", "aA"[index % 2]) for index in range(10)]

    assert data.read(data.table("path,label", rows)).classes == ["A", "a"]


def test_a_patient_column_that_is_not_called_group_is_pointed_out(data):
    data.read(data.table("path,label,split,Patient ID", ROWS))

    assert "The column 'patient id' is not used. Rename it to 'group' if splits should follow it." in data.notes
