import pytest
import torch

from mcbm.errors import InputError
from mcbm.services.cli.drawn_sample import CLASSES
from mcbm.services.review import sheets
from mcbm.services.review.sheets import export_sheet, import_sheet, question
from tests.review.sheet_files import read, write


@pytest.fixture
def sheet(draft, tmp_path):
    return export_sheet(draft, tmp_path / "sheet", ["red circle"], 20).sheet


def test_a_sheet_is_blind(sheet, fill):
    assert not any(label in sheet.read_text("utf-8") for label in [*CLASSES, "train", "test"])
    assert list(read(sheet)[0]) == ["image", "question", "answer"]

    fill(sheet, "red circle")

    answers = [line["answer"] == "yes" for line in read(sheet)]
    thirds = [sum(answers[start : start + 20]) for start in (0, 20, 40)]
    assert len(answers) == 60
    assert 2 < min(thirds) <= max(thirds) < 20  # the twenty likely positives are not in one block


def test_answers_confirm_a_concept_with_evidence_from_a_uniform_sample(review, draft, sheet, fill):
    rows = fill(sheet, "red circle", ["Yes", "y", "1", "TRUE", " yes. "], ["NO", "n", "0", "False"], delimiter=";")

    review.import_labels(sheet)

    entry = next(entry for entry in review.list() if entry.name == "red circle")
    assert (entry.judge, entry.independent, entry.doubts) == ("a person", True, [])
    tested = torch.isin(torch.tensor(rows), draft.features.rows("test"))
    assert entry.evidence.present + entry.evidence.absent == tested.sum() == 20
    assert entry.evidence.auc > 0.9
    import_sheet(draft, sheet)
    assert draft.store.load(draft.labels[-1]).random.sum() == 40


@pytest.mark.parametrize("elsewhere", ["yes", "no"])
def test_a_person_who_disagrees_outranks_the_model(draft, sheet, fill, elsewhere):
    fill(sheet, "red circle", yes=["no"], no=[elsewhere])

    import_sheet(draft, sheet)

    (failed,) = [item for item in draft.checked().dropped if item.name == "red circle"]
    assert (failed.cause, "a person" in failed.reason) == ("failed", True)


def test_blank_and_unsure_are_no_answer_and_a_few_answers_decide_nothing(draft, sheet):
    lines = read(sheet)
    for line, word in zip(lines, ["yes", "", "Unsure", "?", "don\N{RIGHT SINGLE QUOTATION MARK}t know"], strict=False):
        line["answer"] = word
    write(sheet, lines)

    import_sheet(draft, sheet.parent)

    assert draft.store.load(draft.labels[-1]).values.tolist() == [1]
    assert "do not decide 'red circle'" in draft.notes[0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"answer": "yse"}, "line 4: the answer is 'yse'"),
        ({"answer": "yes", "image": "cat.jpg"}, "line 4: 'cat.jpg' is not an image that this run exported"),
        ({"answer": "yes", "question": "Does it show: blue square?"}, "line 4: this image was exported with"),
        ({"answer": ""}, "has no yes or no"),
    ],
)
def test_a_spoilt_sheet_is_refused_with_its_line(draft, sheet, cells, message):
    lines = read(sheet)
    lines[2] |= cells
    write(sheet, lines)

    with pytest.raises(InputError, match=message):
        import_sheet(draft, sheet)


def test_answers_about_an_old_name_are_not_applied_to_the_new(draft, sheet, fill):
    fill(sheet, "red circle")
    draft.change(draft.find("red circle"), name="red disc")

    with pytest.raises(InputError, match="no concept of that name now"):
        import_sheet(draft, sheet)


def test_exporting_never_overwrites_answers(draft, sheet, fill):
    fill(sheet, "red circle")
    filled = sheet.read_bytes()

    with pytest.raises(InputError, match="not empty"):
        export_sheet(draft, sheet.parent, [], 20)
    assert sheet.read_bytes() == filled


def test_a_name_like_a_formula_stays_text_and_comes_back(draft, tmp_path, fill):
    name = '=1+1;"é",@x'
    draft.change(draft.find("red circle"), name=name)
    sheet = export_sheet(draft, tmp_path / "sheet", [name], 5).sheet

    assert {(line["image"][0], line["question"][0]) for line in read(sheet)} == {("i", "D")}
    assert read(sheet)[0]["question"] == question(name)
    fill(sheet, "red circle")
    assert repr(name) in import_sheet(draft, sheet)


@pytest.mark.parametrize("dropped", [False, True])
def test_a_large_runs_sheet_is_drawn_from_its_first_images(draft, fill, tmp_path, monkeypatch, dropped):
    monkeypatch.setattr(sheets, "_POOL", 60)
    monkeypatch.setattr(sheets, "_WRITTEN_AT_ONCE", 7)
    if dropped:
        others = torch.arange(5) != draft.find("red circle")
        draft.layer, draft.model = draft.layer.only(others), draft.model.only(others)
        draft.model = draft.model.model_copy(update={"head_weight": draft.model.head_weight[:, others]})

    sheet = export_sheet(draft, tmp_path / "sheet", ["red circle"], 10).sheet
    rows = fill(sheet, "red circle")
    import_sheet(draft, sheet)

    labels = draft.store.load(draft.labels[-1])
    assert labels.rows.tolist() == sorted(rows)
    assert set(rows) <= {row for split in ("train", "test") for row in draft.features.rows(split)[:60].tolist()}
    assert labels.values[~labels.random].tolist() == [1] * 10
