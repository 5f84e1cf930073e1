import json

import pytest

from mcbm.errors import InputError, TooLargeError
from mcbm.services.cli.drawn_sample import CLASSES, PARTS
from mcbm.services.review import edits
from mcbm.services.review.adding import add_table
from mcbm.services.review.tables import read_attributes


def add(draft, path, columns=(), replace=False, keep_weak=False):
    return add_table(draft, path, columns, replace, keep_weak)


def first_part(label, place):
    return (str.upper if place % 2 else str)(CLASSES[label][0]) + "." * (place % 5 == 0)


def test_a_table_replaces_the_concepts_and_verifies_its_own(run, review, table, has):
    path = table({f"Has_{part.split()[1]}": has(part, "TRUE", "0") for part in PARTS})

    change = review.add(path, replace=True)

    assert sorted(change.gained) == ["has circle", "has heart", "has square", "has star", "has triangle"]
    assert set(change.lost) == set(PARTS)
    assert change.after.test_accuracy > 0.95
    assert all(entry.evidence.present == 40 for entry in review.list())
    assert json.loads((run / "metrics.json").read_text())["verdict"]["names"] == "verified"


def test_categories_become_concepts_and_bookkeeping_does_not(draft, table, has):
    columns = dict.fromkeys(["Label", "split", "group", "Patient_ID"], has("red circle")) | {
        "first_part": first_part,
        "kind": lambda label, place: f"type {sorted(CLASSES).index(label)}",
        "special": lambda label, place: label == "alfa",
        "comment": lambda label, place: f"image number {place}",
        "width": lambda label, place: place % 7,
    }

    found = read_attributes(table(columns), (), draft.features)

    assert {name for column in found.columns.values() for name in column} == {f"first part: {p}" for p in PARTS[:4]}
    circles = found.columns["first_part"]["first part: red circle"].tolist()
    classes = [draft.features.classes[label] for label in draft.features.labels[found.rows]]
    assert circles == [int("red circle" in CLASSES[label]) for label in classes]
    assert found.refused.keys() == {"kind", "special", "comment", "width"}
    assert found.refused["kind"] == found.refused["special"] == "it only restates the class"


@pytest.mark.parametrize(
    ("column", "message"),
    [("kind", "only restates the class"), ("like bravo", "gives away the class"), ("label", "no column 'label'")],
)
def test_a_named_column_that_cannot_be_a_concept_is_an_error(draft, table, has, column, message):
    path = table({"kind": lambda label, place: label[::-1], "like bravo": has(PARTS[0]), "label": has(PARTS[0])})

    with pytest.raises(InputError, match=message):
        add(draft, path, [column])


def test_a_typo_among_yes_and_no_names_its_line(draft, table):
    path = table({"disc": lambda label, place: "yse" if place == 7 else ("yes", "no")[place % 2]})

    with pytest.raises(InputError, match="line 9: 'disc' is 'yse'"):
        add(draft, path)


@pytest.mark.parametrize(("yes", "no"), [("1.0", "0,00"), ("1.000000e+00", "0.000000e+00"), ("1E+00", "0E+00")])
def test_ones_and_zeros_are_yes_and_no_in_any_notation(draft, table, has, yes, no):
    columns = {"plain": has(PARTS[0]), "written": has(PARTS[0], yes, no), "size": has(PARTS[0], "1e+01", "1,000")}

    found = read_attributes(table(columns), (), draft.features)

    assert found.columns["written"]["written"].equal(found.columns["plain"]["plain"])
    assert "numbers other than 0 and 1" in found.refused["size"]


def test_letter_codes_are_not_read_as_yes_and_no(draft, table):
    found = read_attributes(table({"cap": lambda label, place: "bfnty"[place % 5]}), (), draft.features)

    assert {name: int(labels.sum()) for name, labels in found.columns["cap"].items()} == {
        f"cap: {code}": 100 for code in "bfnty"
    }


@pytest.mark.parametrize(("yes", "no", "cause"), [("x", "", "an empty cell means"), ("+", "-", "'-' means")])
def test_a_column_of_ticks_is_refused_with_its_cause(draft, table, has, yes, no, cause):
    path = table({"disc": has("red circle", yes, no), "other": has("red circle")})

    assert cause in read_attributes(path, (), draft.features).refused["disc"]


def test_two_columns_with_one_name_are_an_error(draft, table, has):
    with pytest.raises(InputError, match="'red_disc' and 'red disc' would be one concept"):
        read_attributes(table({"red_disc": has(PARTS[0]), "Red disc": has(PARTS[1])}), (), draft.features)


@pytest.mark.parametrize("limit", [499, 1999])
def test_too_many_labels_are_refused(draft, table, monkeypatch, limit):
    monkeypatch.setattr("mcbm.services.review.tables.MAX_LABELS", limit)

    with pytest.raises(TooLargeError, match="--columns"):
        read_attributes(table({"first_part": first_part}), (), draft.features)


def test_paths_are_matched_however_they_are_written(draft, table, has, sample_data):
    columns = {"disc": has("red circle")}
    clean = read_attributes(table(columns), (), draft.features)
    for spell in (sample_data.joinpath, "./{}".format, lambda name: "C:\\photos\\" + name.replace("/", "\\")):
        found = read_attributes(table(columns, spell), (), draft.features)
        assert found.rows.tolist() == list(range(500))
        assert found.columns["disc"]["disc"].equal(clean.columns["disc"]["disc"])
    with pytest.raises(InputError, match=r"No path in .* is an image of this run"):
        read_attributes(table(columns, "{}.png".format), (), draft.features)


def test_one_image_with_two_answers_is_an_error(draft, table, has):
    path = table({"disc": has("red circle")})
    path.write_text(path.read_text() + "test/alfa/000.jpg,no\n")

    with pytest.raises(InputError, match="lines 2 and 502"):
        add(draft, path)


def test_labels_of_chosen_images_are_not_passed_off_as_a_random_sample(draft, table, has):
    add(draft, table({"disc": has("red circle")}, keep=lambda name: name < "test/golf" or name > "train"))

    card = next(card for card in draft.checked().concepts if card.name == "disc")
    assert (card.independent, card.evidence.auc) == (True, None)
    assert "no evidence to report" in draft.notes[0]


def test_a_table_of_noise_adds_nothing(draft, table):
    with pytest.raises(InputError, match=r"No concept in .* passes its checks"):
        add(draft, table({"odd": lambda label, place: place % 2}))


@pytest.mark.parametrize(("parts", "gives_way"), [(PARTS, True), (PARTS[:1], False)])
def test_weak_concepts_give_way_only_where_the_table_stands_in_for_them(draft, table, has, parts, gives_way):
    weak = [card.model_copy(update={"weak": True}) for card in draft.model.concepts]
    draft.model = draft.model.model_copy(update={"concepts": weak})

    add(draft, table({f"has {part.split()[1]}": has(part) for part in parts}))

    assert [draft.concepts[card.source].banned for card in weak] == [gives_way] * 5


@pytest.mark.parametrize("same_meaning", [False, True])
def test_a_persons_labels_confirm_a_new_name_only_on_the_reviewers_word(draft, table, has, same_meaning):
    add(draft, table({"red circle": has("red circle")}))

    edit = edits.rename(draft, "red circle", "red disc", same_meaning)

    card = next(card for card in draft.checked().concepts if card.name == "red disc")
    assert (card.judge == "truth.csv", card.independent, "carry over" in edit) == (same_meaning,) * 3


def test_a_persons_labels_do_not_shield_a_false_rename(draft, table, has):
    add(draft, table({"disc": has("red circle")}, keep=lambda name: not name.endswith("0.jpg")))

    with pytest.raises(InputError, match=r"fails its checks.*--same-meaning"):
        edits.rename(draft, "disc", "orange blob", same_meaning=False)
