import math

import pytest
import torch

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.artifacts.labels import LEAST_SUPPORT
from mcbm.context import Context
from mcbm.progress import Silent
from mcbm.services.cbm_trainer.layer.checks import LAY_DOUBT, Finding
from mcbm.services.cbm_trainer.layer.group import Learnt
from mcbm.services.cbm_trainer.layer.units import unit_cards
from mcbm.store import FolderBlobs, Store
from tests.cbm_trainer.layer import made_up
from tests.cbm_trainer.layer.made_up import labels

WING = Concept(name="black wing", units=[0, 1], kind="colour")
YES, NO = [1] * 60, [0] * 60


@pytest.fixture
def decide(tmp_path):
    """Images 0 to 39 are for training and 40 to 59 for testing.

    Unit 0 fires on images 0 to 19 and 40 to 49, unit 1 on 20 to 39, and unit 2, of the surroundings, on 0 to 3.
    """
    context = Context(Store(FolderBlobs(tmp_path)), Silent())

    def cards(shards, audits=(), concepts=(WING,), learnt=(), taken=(), banned=(), first=1.0):
        values = torch.zeros(60, 3, 3)
        values[:20, 2, 0] = values[40:50, 2, 0] = values[20:40, 2, 1] = values[:4, 1, 2] = 1
        values[0, 2, 0] = first
        named = Concepts.model_construct(concepts=list(concepts), banned_units=list(banned))
        features, dictionary = made_up.features(context.store, values, 40), made_up.dictionary([2, 2, 1], 3)
        features = features.model_copy(update={"place_names": [*made_up.PLACES, "tails"]})
        return unit_cards(named, dictionary, features, shards, audits, learnt, set(taken), context)

    return cards


def names(cards):
    return [card.name for card in cards]


def person(values, rows=None, concept=0):
    return labels(values, rows, concept, by="a person", standing="person")


def detector(standing="model", failure=None):
    """It finds the phrase where unit 0 fires."""
    finding = Finding("its judge", standing, False, 1, 1, failure, [], None)
    return Learnt(0, torch.tensor([1.0, 0, 0]), torch.tensor(-0.5), None, finding, place=2)


def test_a_unit_keeps_its_phrase_only_where_the_phrase_is_seen(decide):
    seen, unseen, unlisted = decide([labels([1] * 20 + [0] * 40)])

    assert (seen.name, seen.phrase, seen.place, seen.kind, seen.doubts) == (*["black wing"] * 2, "wing", "colour", [])
    assert (unseen.name, unseen.phrase, unseen.suggestion, unseen.support) == ("unnamed 2", None, "black wing", 0)
    assert (unlisted.name, unlisted.source, unlisted.suggestion, unlisted.kind) == ("unnamed 3", None, None, "setting")


@pytest.mark.parametrize("other", [0, -1], ids=["no", "unsure"])
@pytest.mark.parametrize("short", [0, 1])
def test_the_phrase_must_be_seen_on_enough_of_a_units_images(decide, short, other):
    yes = math.ceil(21 * LEAST_SUPPORT + 1e-6) - short  # of 20 images, and an imagined one that lacks it

    card = decide([labels([1] * yes + [other] * (60 - yes))])[0]

    assert card.support == pytest.approx(yes / 21)
    assert (card.phrase is None) == bool(short)


def test_an_image_counts_by_how_strongly_the_unit_fires(decide):
    assert decide([labels([0, *YES[1:]])], first=57)[0].support == pytest.approx(19 / 76 * 20 / 21)


@pytest.mark.parametrize(("standing", "least"), [("model", 8), ("person", 5)])
def test_a_labeller_needs_enough_images_and_test_images_are_not_among_them(decide, standing, least):
    def card(count):
        rows = [*range(count), *range(40, 50)]
        return decide([labels([1] * len(rows), rows, standing=standing)])[0]

    assert card(least).phrase == "black wing"
    assert card(least - 1).doubts == ["too few labelled images show where it is found"]


def test_test_images_give_the_evidence_and_decide_nothing(decide):
    kind, harsh = (decide([labels([1] * 40 + [answer] * 20)])[0] for answer in (1, 0))

    assert (kind.evidence.found, kind.evidence.precision, harsh.evidence.precision) == (10, 1, 0)
    assert kind.model_copy(update={"evidence": None}) == harsh.model_copy(update={"evidence": None})


@pytest.mark.parametrize(("model", "human"), [(YES, NO), (NO, YES)])
def test_a_person_outranks_a_model(decide, model, human):
    card = decide([labels(model), person(human)])[0]

    assert (card.judge, card.phrase is not None) == ("a person", human is YES)


def test_a_persons_blank_is_no_answer(decide):
    assert decide([person([1] * 9 + [-1] * 51)])[0].support == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("teacher", "second", "judge", "named"),
    [(YES, YES, "second", True), (YES, NO, "second", False), (NO, YES, "model", False)],
)
def test_the_least_convinced_model_decides_and_a_second_one_confirms(decide, teacher, second, judge, named):
    card = decide([labels(teacher)], [labels(second, by="second")])[0]

    assert (card.judge, card.phrase is not None, card.independent) == (judge, named, named)


def test_a_lay_model_has_no_say_either_way(decide):
    alone = decide([labels(YES, standing="lay model")])[0]

    assert (alone.phrase, alone.suggestion, alone.doubts) == (None, "black wing", [LAY_DOUBT])
    assert decide([labels(YES)], [labels(NO, by="lay", standing="lay model")])[0].phrase == "black wing"


def test_images_that_a_labelling_round_picked_are_not_held_against_a_unit(decide):
    shards = [labels([1] * 9, range(9)), labels([0] * 11, range(9, 20), random=False)]

    assert decide(shards)[0].support == pytest.approx(0.9)


def test_a_renamed_phrase_is_judged_only_by_answers_about_its_new_name(decide):
    renamed = [WING.model_copy(update={"renamed": True})]

    assert decide([labels(YES)], [], renamed)[0].phrase is None
    assert decide([labels(NO)], [labels(YES)], renamed)[0].phrase == "black wing"


def test_where_only_a_lay_model_can_judge_a_reviewer_is_trusted_even_about_a_rare_unit(decide):
    concepts = [WING, Concept(name="black wing", units=[2], renamed=True)]

    cards = decide([labels(NO, standing="lay model")], [labels(NO, concept=1, standing="lay model")], concepts)

    assert [(card.phrase, card.weak) for card in cards] == [(None, False), (None, False), ("black wing", True)]
    assert cards[2].source == 0


def test_the_detector_speaks_for_an_llm_that_saw_too_few_images(decide):
    few = [labels([1, 1, 0], [0, 1, 20], by="llm")]

    found, missed, _ = decide(few, learnt=[detector()])

    assert (found.phrase, found.judge, found.evidence, found.independent) == ("black wing", "its judge", None, False)
    assert missed.phrase is None
    assert decide(few, learnt=[detector(failure="it failed")])[0].phrase is None
    assert decide(few, learnt=[detector("lay model")])[0].phrase is None
    assert decide([labels(NO, by="llm")], learnt=[detector()])[0].phrase is None


def test_a_person_who_rejects_the_detector_withholds_the_phrase_but_from_a_unit_that_they_confirm(decide):
    confirmed, unasked, _ = decide([labels(YES), person([1] * 9)], learnt=[detector("person", "they said no")])

    assert confirmed.phrase == "black wing"
    assert (unasked.phrase, unasked.judge, unasked.doubts) == (None, "its judge", ["they said no"])


def test_a_persons_no_reaches_every_unit_of_a_phrase_with_no_detector(decide):
    cards = decide([labels(YES), person([0] * 6, [0, 1, 2, 3, 4, 20])])

    assert [(card.phrase, card.judge) for card in cards[:2]] == [(None, "a person")] * 2


def test_the_first_unit_has_the_bare_name_unless_a_detector_has_it(decide):
    assert names(decide([labels(YES)])) == ["black wing", "black wing (3)", "unnamed 3"]
    assert names(decide([labels(YES)], taken=[0])) == ["black wing (2)", "black wing (3)", "unnamed 3"]


def test_names_stay_unique_where_a_phrase_reads_like_a_units_name(decide):
    concepts = [WING, Concept(name="Black wing (3)", units=[]), Concept(name="unnamed 3", units=[])]

    assert names(decide([labels(YES)], concepts=concepts)) == ["black wing", "black wing (3)'", "unnamed 3'"]


def test_a_unit_belongs_to_the_last_concept_that_lists_it_and_is_banned_with_that(decide):
    shards, later = [labels(YES), labels(YES, concept=1)], Concept(name="glossy wing", units=[0])
    banned = {"banned": True}

    assert names(decide(shards, concepts=[WING, later], taken=[0])) == ["glossy wing", "black wing (3)", "unnamed 3"]
    assert names(decide(shards, concepts=[WING.model_copy(update=banned), later])) == ["glossy wing", "unnamed 3"]
    assert names(decide(shards, concepts=[WING, later.model_copy(update=banned)], banned=[2])) == ["black wing"]


@pytest.mark.parametrize(("name", "kept"), [("Black Tail", False), ("black wings, tail", True), ("detail", True)])
def test_a_model_cannot_give_a_unit_the_phrase_of_another_part(decide, name, kept):
    concepts = [Concept(name=name, units=[0])]

    assert (decide([labels(YES)], concepts=concepts)[0].phrase == name) == kept
    assert decide([person(YES)], concepts=concepts)[0].phrase == name
