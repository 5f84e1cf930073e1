import pytest
import torch

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.context import Context
from mcbm.progress import Silent
from mcbm.services.cbm_trainer.layer.places import learn_by_place
from mcbm.settings.run import LayerSettings
from mcbm.store import FolderBlobs, Store
from tests.cbm_trainer.layer import made_up
from tests.cbm_trainer.layer.made_up import labels

OBJECT, SURROUNDINGS, WING = range(3)
VALUES = torch.randn(300, 3, 4, generator=torch.Generator().manual_seed(0))
TRAIN = 120


def shown(place, feature=0):
    return VALUES[:, place, feature] > 0


@pytest.fixture
def learn(tmp_path):
    """Unit n reads place n."""
    context = Context(Store(FolderBlobs(tmp_path)), Silent())
    features, dictionary = made_up.features(context.store, VALUES, TRAIN), made_up.dictionary([0, 1, 2], 4)

    def learnt(concepts, shards, audits=()):
        named = Concepts.model_construct(concepts=[Concept(**({"name": "x", "units": []} | own)) for own in concepts])
        return learn_by_place(named, dictionary, features, shards, audits, LayerSettings(), context)

    return learnt


def test_each_detector_learns_its_own_labels_at_its_own_place(learn):
    truth = [(WING, 1), (OBJECT, 2), (WING, 3)]
    shards = [labels(shown(*pair), concept=source) for source, pair in enumerate(truth)]

    learnt = learn([{"place": place} for place, _ in truth], shards)

    assert [(item.source, item.place, int(item.weight.argmax())) for item in learnt] == [
        (0, 2, 1),
        (1, 0, 2),
        (2, 2, 3),
    ]
    assert [item.finding.failure for item in learnt] == [None] * 3


def test_a_phrase_fails_where_only_another_place_shows_it(learn):
    (item,) = learn([{"place": WING}], [labels(shown(SURROUNDINGS))])

    assert item.place == WING
    assert "does not follow" in item.finding.failure


def test_an_audit_reaches_the_concept_that_it_is_about(learn):
    shards = [labels(shown(OBJECT)), labels(shown(WING), concept=1)]

    passed, failed = learn([{"place": OBJECT}, {"place": WING}], shards, [labels(~shown(WING), concept=1, by="judge")])

    assert passed.finding.failure is None
    assert "labels of judge" in failed.finding.failure


def test_a_name_with_no_place_gets_the_one_that_tells_its_labels_apart(learn):
    shards = [labels(shown(place), concept=source) for source, place in enumerate([OBJECT, WING, SURROUNDINGS])]

    assert [item.place for item in learn([{"place": OBJECT}, {}, {}], shards)] == [OBJECT, WING, SURROUNDINGS]


def test_a_name_that_speaks_of_a_part_is_looked_for_there(learn):
    assert learn([{"name": "Black wings", "units": [0]}], [labels(shown(OBJECT))])[0].place == WING


@pytest.mark.parametrize(("units", "place"), [([1], SURROUNDINGS), ([1, 2], WING)])
def test_the_place_is_one_of_its_units(learn, units, place):
    assert learn([{"units": units}], [labels(shown(WING))])[0].place == place


def test_test_images_decide_neither_the_place_nor_the_detector(learn):
    misleading = torch.cat([shown(WING)[:TRAIN], shown(OBJECT)[TRAIN:]])

    (plain,), (misled,) = (learn([{}], [labels(values)]) for values in (shown(WING), misleading))

    assert (misled.place, misled.finding.failure, misled.finding.support) == (WING, None, plain.finding.support)
    assert torch.equal(misled.weight, plain.weight)


def test_concepts_without_labels_are_left_out(learn):
    assert [item.source for item in learn([{}, {"place": WING}, {}], [labels(shown(OBJECT), concept=2)])] == [2]
    assert learn([{}], []) == []
