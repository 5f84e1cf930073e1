import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from typer.testing import CliRunner

import mcbm
from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.label_table import label_table
from mcbm.errors import InputError, NotFoundError
from mcbm.run_folder import RunFolder
from mcbm.services.cli.drawn_sample import CLASSES, PARTS
from mcbm.services.cli.main import app
from mcbm.services.orchestrator.publishing import publish
from mcbm.services.review import edits
from mcbm.services.review.adding import add_table


def names(review):
    return {entry.name for entry in review.list()}


def cli(*arguments):
    result = CliRunner().invoke(app, ["concepts", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_a_ban_is_reported_and_undoing_restores_the_same_model(run, review):
    folder = RunFolder(run)
    fitted, metrics = folder.current(), (run / "metrics.json").read_bytes()

    printed = cli("ban", run, " RED  circle")

    edited = json.loads((run / "metrics.json").read_text())
    assert "red circle" not in mcbm.load(run).concepts
    assert all(words in printed for words in ("Validation", f"{edited['model']['accuracy']:.1%}", "steer nothing"))
    sentences = " ".join(edited["verdict"]["sentences"])
    assert "baselines are those of the unedited model" in sentences
    assert "Names drawn at random" not in sentences
    listed = {entry["name"]: entry for entry in json.loads(cli("list", run, "--json", "--dropped"))}
    assert listed["red circle"]["dropped"] == "a reviewer removed it"
    assert listed["blue square"]["evidence"]["auc"] > 0.9
    assert "red circle" not in cli("list", run)

    assert review.undo().gained == ["red circle"]
    assert (folder.current(), (run / "metrics.json").read_bytes()) == (fitted, metrics)
    assert [(step["edit"], step["applied"]) for step in json.loads(cli("history", run, "--json"))] == [
        ("fit", True),
        ("ban 'red circle'", False),
    ]
    with pytest.raises(InputError, match="no edit to undo"):
        review.undo()
    assert list(review.undo(to=1).lost) == ["red circle"]


def test_two_edits_at_once_both_take_effect(run, review):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: mcbm.review(run).ban(name), ["red circle", "blue square"]))

    assert names(review) == set(PARTS) - {"red circle", "blue square"}
    assert [step.parent for step in review.history()] == [None, 0, 1]


def test_a_ban_does_not_bring_back_a_duplicate(run, review, draft):
    twin = draft.append(Concept(name="crimson disc", units=[], place=draft.concepts[0].place))
    original = draft.find("red circle")
    for shard in map(draft.store.load, draft.labels):
        own = edits.some_of(shard, shard.concepts == original)
        draft.add_labels(own.model_copy(update={"concepts": torch.full_like(own.concepts, twin), "annotator": "other"}))
    publish(draft.build(), draft.store, RunFolder(run))
    (kept,) = names(review) & {"red circle", "crimson disc"}

    change = review.ban(kept)

    assert names(review) == set(PARTS) - {"red circle"}
    assert "same signal under another name" in change.notes[0]


def test_banning_backgrounds_takes_the_concepts_that_describe_the_setting(draft):
    with pytest.raises(InputError, match="No concept is of the kind"):
        edits.ban(draft, [], backgrounds=True)
    draft.change(draft.find("yellow star"), kind="setting")

    edits.ban(draft, [], backgrounds=True)

    assert set(PARTS) - {card.name for card in draft.checked().concepts} == {"yellow star"}


def test_a_true_rename_passes_and_a_false_one_changes_nothing(run, review):
    with pytest.raises(InputError, match=r"'green circle' fails its checks: .*Nothing was changed"):
        review.rename("red circle", "green circle")
    with pytest.raises(InputError, match="speaks of the square, but 'red circle' looks at the circle"):
        review.rename("red circle", "red square")
    assert len(review.history()) == 1

    change = review.rename("red circle", "red disc")

    assert change.lost == {"red circle": "it is now 'red disc'"}
    assert change.after.test_accuracy == change.before.test_accuracy
    assert "red disc" in mcbm.load(run).concepts


@pytest.mark.parametrize(
    ("name", "message"), [("Alfa shape", "gives away the class"), ("Blue  Square", "already"), (" ", "printable")]
)
def test_new_names_obey_the_ban_and_are_unique(draft, name, message):
    with pytest.raises(InputError, match=message):
        edits.rename(draft, "red circle", name, same_meaning=False)
    with pytest.raises(InputError, match=message):
        edits.merge(draft, ["red circle", "yellow star"], name, same_meaning=False)


def test_a_misspelt_name_gets_a_suggestion_and_the_last_concept_stays(review, draft):
    with pytest.raises(NotFoundError, match="Did you mean 'red circle'"):
        review.ban("red cirlce")
    with pytest.raises(InputError, match="no concept"):
        review.ban(*(concept.name for concept in draft.concepts))


def test_a_merged_concept_is_present_where_either_member_is(draft):
    edits.merge(draft, ["red circle", "blue square"], None, same_meaning=False)

    layer, features = draft.checked(), draft.features
    merged = [card.name for card in layer.concepts].index("red circle or blue square")
    rows = features.rows("test")
    found = layer.logits(features.inputs.take(draft.store, rows))[:, merged] > 0
    truth = [bool({"red circle", "blue square"} & set(CLASSES[features.classes[i]])) for i in features.labels[rows]]
    assert (found == torch.tensor(truth)).float().mean() > 0.9
    assert {item.name for item in layer.dropped if item.cause == "banned"} >= {"red circle", "blue square"}


def test_a_persons_labels_for_one_member_do_not_confirm_a_merge(draft, table, has):
    add_table(draft, table({"red circle": has("red circle")}), (), replace=False, keep_weak=True)

    edits.merge(draft, ["red circle", "blue square"], None, same_meaning=False)

    merged = draft.find("red circle or blue square")
    people = draft.by_people().values()
    assert not len(label_table(people, merged, merged + 1).rows)
    assert not draft.checked().concepts[-1].independent


def test_the_commands_export_import_add_and_merge(run, review, table, has, tmp_path):
    sheet = tmp_path / "sheet" / "labels.csv"
    assert str(sheet) in cli("label", run, "--export", sheet.parent, "red circle", "--images", 5)
    sheet.write_bytes(sheet.read_bytes().replace(b',""', b",no", 1))
    path = table({"disc": has("red circle"), "box": has("blue square"), "star": has("yellow star")})

    assert "do not decide 'red circle'" in cli("label", run, "--import", sheet)
    assert json.loads(cli("add", run, "--table", path, "--columns", "Disc, box", "--json"))["gained"] == ["disc", "box"]
    assert "Gained 'disc or box'" in cli("merge", run, "disc", "box")
    assert "Disc or box" in cli("rename", run, "disc or box", "Disc or box")
    assert "undo rename" in cli("undo", run)
    assert next(entry for entry in review.list() if entry.name == "disc or box").judge == "truth.csv"
