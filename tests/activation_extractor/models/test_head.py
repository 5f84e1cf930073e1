import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.errors import InputError
from mcbm.images.preprocess import Preprocess
from mcbm.models.backbone.spec import BackboneSpec
from mcbm.services.activation_extractor.models import Classifier, NoHead, align_head, check_head, load_classifier

SPEC = BackboneSpec(family="timm", architecture="a", name="mine", preprocess=Preprocess(), width=1)


def classifier(outputs, labels=None, own=True):
    """Output i has weight and bias i + 1."""
    rows = torch.arange(1.0, outputs + 1)
    return Classifier(SPEC, b"", rows[:, None] if outputs else None, rows if outputs else None, labels, own)


@pytest.mark.parametrize(
    ("model", "classes", "listed", "rows"),
    [
        (classifier(3), ["b", "C", "a"], None, [3, 1, 2]),
        (classifier(3), ["a", "b"], ["b", "other", "a"], [3, 1]),
        (classifier(2, ["a", "b"]), ["a", "b"], ["b", "a"], [2, 1]),
        (classifier(3, ["Sea Lion", "cat, tabby", "dog"]), ["sea_lion", "tabby"], None, [1, 2]),
        (classifier(1), ["no", "yes"], None, [-0.5, 0.5]),
        (classifier(1), ["ill", "well"], ["ill"], [0.5, -0.5]),
        (classifier(1), ["ill", "well"], ["well", "ill"], [0.5, -0.5]),
    ],
)
def test_rows_follow_the_datas_classes(model, classes, listed, rows):
    head = align_head(model, classes, listed)

    assert head.bias.tolist() == head.weight.flatten().tolist() == rows


def test_imagenet_classes_are_matched_by_name_or_synset():
    model = load_classifier("resnet18")

    assert torch.equal(align_head(model, ["Goldfish", "n01440764"], None).weight, model.head_weight[[1, 0]])


@pytest.mark.parametrize(
    "model",
    [
        classifier(0),
        classifier(1000),
        classifier(2, ["cat", "dog"], own=False),
        classifier(3, ["a", "a", "b"], own=False),
    ],
)
def test_a_head_for_other_classes_gives_way_to_a_probe(model):
    head = align_head(model, ["a", "b"], None)

    assert isinstance(head, NoHead)
    assert "linear probe" in head.reason


@pytest.mark.parametrize(
    ("model", "listed", "message"),
    [
        (classifier(3), None, "The checkpoint has 3 outputs, but birds/train has 2 classes. Pass --classes"),
        (classifier(3), ["a", "b"], "lists 2 names, but the head has 3"),
        (classifier(2), ["a", "c"], "'b', but --classes does not list it"),
        (classifier(3), ["a", "b", "b"], "more than once"),
        (classifier(2, ["b", "x"]), None, "calls its outputs b, x"),
        (classifier(0), ["a", "b"], "has none"),
    ],
)
def test_a_users_head_is_never_guessed(model, listed, message):
    with pytest.raises(InputError, match=message):
        align_head(model, ["a", "b"], listed, data="birds/train")


def sample(counts, signal, seed=0):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    noise = torch.randn(len(labels), len(counts), generator=torch.Generator().manual_seed(seed))
    return noise + signal * torch.eye(len(counts))[labels], labels


@pytest.mark.parametrize(
    ("trained", "message"),
    [
        ([str(number) for number in range(12)], "numeric order.*0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11"),
        (["ant", "Bee", "cat", "Dog"], "ignores case.*ant, Bee, cat, Dog"),
        (["c", "a", "d", "b"], "another order.*c, a, d, b"),
        (["well", "ill"], "another order.*well, ill"),
        (list("abcdefgihjklmnop"), "'h' is really 'i'"),
    ],
)
def test_a_wrong_order_is_found_and_spelt_out(trained, message):
    classes = sorted(trained)
    logits, outputs = sample([10] * len(classes), 5)
    labels = torch.tensor([classes.index(trained[output]) for output in outputs])

    with pytest.raises(InputError, match=message):
        check_head(logits, labels, classes)


@pytest.mark.parametrize(("counts", "signal"), [([200, 200], 0), ([8] * 50, 0), ([8] * 50, 0.6)])
def test_a_head_near_chance_points_to_preprocessing(counts, signal):
    with pytest.raises(InputError, match=r"near chance.*preprocessing"):
        check_head(*sample(counts, signal), [f"{index:02}" for index in range(len(counts))])


def test_one_answer_for_everything_is_chance_unless_the_classes_are_imbalanced():
    logits, labels = sample([100, 100], 2)
    logits[:, 0] += 20

    check_head(logits, labels, ["a", "b"], counts=[6000, 100])
    with pytest.raises(InputError, match="near chance"):
        check_head(logits, labels, ["a", "b"], counts=[100, 100])


@given(st.sampled_from([[100, 100], [240, 4], [20] * 12, [5] * 50, [120, 2, 2], [3, 3]]), st.integers(0, 10**6))
def test_a_mediocre_or_imbalanced_head_passes(counts, seed):
    logits, labels = sample(counts, 1 if len(counts) < 10 else 1.8, seed)

    assert check_head(logits + torch.tensor(counts).log(), labels, [str(index) for index in range(len(counts))]) is None
