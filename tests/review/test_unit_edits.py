"""Reviewing the concepts that are units, named or not. `with_units` in conftest.py says what each unit finds."""

import json

import pytest
from typer.testing import CliRunner

import mcbm
from mcbm.artifacts.labels import some_of
from mcbm.errors import InputError, NotFoundError
from mcbm.progress import Silent
from mcbm.services.cli.drawn_sample import PARTS
from mcbm.services.cli.main import app
from mcbm.services.review import changes, edits
from mcbm.services.review.adding import add_table
from mcbm.services.review.draft import Draft
from mcbm.services.review.sheets import export_sheet, import_sheet, question
from tests.review.sheet_files import read


def cards(draft):
    return {card.unit: card for card in draft.checked().concepts if card.unit is not None}


def names(draft):
    return {unit: card.name for unit, card in cards(draft).items()}


def next_draft(draft):
    """As the next edit finds it, but for the head."""
    layer = draft.store.save(draft.checked())
    return Draft(draft.store, draft.run.model_copy(update=dict(draft.labelled()) | {"layer": layer}), Silent())


def rename(draft, old, new):
    edits.rename(draft, old, new, same_meaning=False)
    return next_draft(draft)


def test_banning_a_bare_phrase_takes_its_units_and_none_returns_unnamed(units):
    edits.ban(units, ["Red Circle", "orange diamond"], backgrounds=False)

    assert set(cards(units)) == set(range(13)) - {0, 1, 10}
    assert changes.lost(units.layer, units.checked()) == {"red circle": "a reviewer removed it"}
    assert changes.gained(units.layer, units.checked()) == []


def test_banning_one_unit_leaves_its_phrase_and_the_others_names(units):
    before = names(units)

    edit = edits.ban(units, ["RED circle (2)", "unnamed 12"], backgrounds=False)

    assert edit == "ban 'red circle (2)', 'unnamed 12'"
    assert names(units) == {unit: name for unit, name in before.items() if unit not in (0, 11)}
    assert changes.lost(units.layer, units.checked()) == {}
    with pytest.raises(NotFoundError, match="may have banned it"):
        edits.ban(next_draft(units), ["unnamed 12"], backgrounds=False)


def test_banning_backgrounds_takes_the_unnamed_units_of_the_surroundings(units):
    assert edits.ban(units, [], backgrounds=True) == "ban backgrounds"
    assert set(cards(units)) == set(range(12))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("unnamed 11", "green circle", "fails its checks: it is too seldom seen"),
        ("unnamed 11", "red square", "speaks of the square, but 'unnamed 11' looks at the circle"),
        ("red circle (2)", "Red circle", "has the phrase 'red circle' already"),
        ("unnamed 11", "unnamed 3", "how mcbm numbers"),
        ("unnamed 11", "blue square (9)", "how mcbm numbers"),
        ("unnamed 11", "alfa circle", "gives away the class"),
    ],
)
def test_a_unit_is_refused_a_false_misplaced_or_confusing_name(units, old, new, message):
    with pytest.raises(InputError, match=message):
        rename(units, old, new)


def test_a_unit_takes_a_new_phrase_that_the_audit_supports(units):
    before = names(units)

    after = rename(units, "red circle (2)", "red patch")

    assert names(after) == before | {0: "red patch"}
    assert not cards(after)[0].weak
    assert changes.gained(units.layer, after.layer) == ["red patch"]
    assert names(rename(after, "red patch", "red circle")) == before


def test_a_unit_that_joins_a_phrase_is_renamed_and_banned_with_it(units):
    joined = rename(units, "unnamed 11", "RED circle")
    assert names(joined) == {card.unit: card.name for card in units.units()} | {10: "red circle (4)"}

    renamed = rename(joined, "red circle", "red patch")
    assert [names(renamed)[unit] for unit in (0, 1, 10)] == [f"red patch ({number})" for number in (2, 3, 4)]

    edits.ban(renamed, ["red patch"], backgrounds=False)
    assert set(cards(renamed)) == set(range(13)) - {0, 1, 10}


def test_on_specialist_images_a_name_is_taken_on_trust_for_that_unit_alone(specialist):
    after = cards(rename(specialist, "unnamed 2", "red circle"))

    assert (after[1].name, after[1].weak) == ("red circle", True)
    assert (after[0].phrase, after[0].suggestion) == (None, "red circle")


def test_names_taken_on_trust_can_be_merged(specialist):
    draft = rename(rename(specialist, "unnamed 1", "ruby"), "unnamed 3", "sapphire")

    edits.merge(draft, ["ruby", "sapphire"], None, same_meaning=False)

    named = {unit: (card.phrase, card.weak) for unit, card in cards(draft).items() if card.phrase}
    assert named == dict.fromkeys([0, 2], ("ruby or sapphire", True))


def test_a_merge_is_of_phrases_and_keeps_their_units(units):
    with pytest.raises(InputError, match="share a phrase count as one"):
        edits.merge(units, ["red circle", "red circle (2)"], None, same_meaning=False)
    with pytest.raises(InputError, match="'unnamed 11' has no phrase"):
        edits.merge(units, ["red circle", "unnamed 11"], None, same_meaning=False)
    draft = rename(units, "red circle (2)", "red patch")

    edits.merge(draft, ["red patch", "blue square (3)"], None, same_meaning=False)

    phrases = [cards(draft)[unit].phrase for unit in range(4)]
    assert phrases == ["red patch or blue square", "red circle", *["red patch or blue square"] * 2]


def test_a_sheet_asks_about_phrases_and_guesses(units, tmp_path):
    exported = export_sheet(units, tmp_path / "sheet", ["red circle (3)", "red circle", "unnamed 11"], 5)

    assert {line["question"] for line in read(exported.sheet)} == {question("red circle"), question("orange diamond")}
    with pytest.raises(InputError, match="not even a guess"):
        export_sheet(units, tmp_path / "other", ["unnamed 12"], 5)


def test_a_persons_yes_turns_a_guess_into_a_name(specialist, fill, tmp_path):
    sheet = export_sheet(specialist, tmp_path / "sheet", ["unnamed 2"], 20).sheet
    fill(sheet, "red circle")

    import_sheet(specialist, sheet)

    named = {unit: (card.phrase, card.judge, card.weak) for unit, card in cards(specialist).items() if card.phrase}
    assert named == dict.fromkeys([0, 1], ("red circle", "a person", False))
    assert not any("do not decide" in note for note in specialist.notes)


def test_a_persons_no_withholds_the_phrase_from_all_its_units(units, fill, tmp_path):
    sheet = export_sheet(units, tmp_path / "sheet", ["red circle (3)"], 20).sheet
    fill(sheet, "red circle", yes=["no"])

    import_sheet(units, sheet)

    assert [names(units)[unit] for unit in (0, 1)] == ["unnamed 1", "unnamed 2"]
    assert "a person" in changes.lost(units.layer, units.checked())["red circle"]


def test_a_dropped_phrase_is_not_taken_for_rare_where_only_a_sample_is_labelled(specialist, tmp_path):
    edits.ban(specialist, ["unnamed 1", "unnamed 2"], backgrounds=False)
    draft = next_draft(specialist)
    draft.labels = [draft.store.save(some_of(shard, shard.rows < 125)) for shard in map(draft.store.load, draft.labels)]
    draft.model = draft.model.model_copy(update={"head_weight": 0 * draft.model.head_weight})

    assert export_sheet(draft, tmp_path / "sheet", ["red circle"], 10).images <= 33


def test_a_run_with_no_name_lists_guesses_and_a_table_takes_over(specialist_copy, table, has, tmp_path):
    review = mcbm.review(specialist_copy, progress=Silent())
    entries = review.list()
    guessed = next(entry for entry in entries if entry.suggestion in PARTS)
    assert {entry.phrase for entry in entries} == {None}
    assert guessed.place == guessed.suggestion.split()[1]
    printed = CliRunner().invoke(app, ["concepts", "list", str(specialist_copy)]).stdout
    assert f"{guessed.suggestion}?" in printed and "Guess: a phrase that could not be supported" in printed
    assert guessed.suggestion in review.export_labels(tmp_path / "sheet", images=5).concepts

    change = review.add(table({f"has {part.split()[1]}": has(part) for part in PARTS}))

    assert change.gained == [f"has {part.split()[1]}" for part in PARTS]
    assert (change.before.named_share, change.after.named_share, change.after.unnamed) == (0, 1, 0)
    assert {entry.name: entry.place for entry in review.list()} == {name: name[4:] for name in change.gained}
    assert json.loads((specialist_copy / "metrics.json").read_text())["model"]["accuracy"] > 0.95


@pytest.mark.parametrize("keep_weak", [False, True])
def test_unnamed_concepts_stay_where_a_table_cannot_stand_in_for_them(specialist, table, has, keep_weak):
    add_table(specialist, table({"disc": has("red circle")}), (), replace=False, keep_weak=keep_weak)

    assert len(cards(specialist)) == 13


def test_replacing_removes_every_unit(units, table, has):
    add_table(units, table({"red circle": has("red circle"), "box": has("blue square")}), (), True, False)

    assert [card.name for card in units.checked().concepts] == ["red circle", "box"]
