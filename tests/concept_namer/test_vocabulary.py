from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcbm.errors import InputError, TooLargeError
from mcbm.services.concept_namer.vocabulary import KINDS, domains, from_lines

PROMPT = "a photo of a bird with {}"


def families(phrases):
    grouped = defaultdict(list)
    for phrase in phrases:
        grouped[phrase.family].append(phrase)
    return list(grouped.values())


def siblings(lines):
    return [[phrase.text for phrase in family if phrase.nameable] for family in families(from_lines(lines, PROMPT))]


def named(domain, text):
    return next(phrase for phrase in domains()[domain].phrases if phrase.text == text)


@pytest.mark.parametrize("domain", domains().values(), ids=domains())
def test_a_domain_is_made_of_families_of_distinct_alternatives(domain):
    assert 4 <= len(domain.cues) <= 8
    assert len(domain.phrases) <= (350 if domain.name == "general" else 700)
    names = Counter(phrase.text for phrase in domain.phrases if phrase.nameable)
    assert [text for text, count in names.items() if count > 1] == []
    for family in families(domain.phrases):
        assert len({phrase.text for phrase in family}) == len(family), family[0].family
        assert len(family) > 1 or family[0].optional, family[0].family
        assert any(phrase.nameable for phrase in family)
    for phrase in domain.phrases:
        assert phrase.kind in KINDS
        assert phrase.value
        assert {"no", "not", "without"}.isdisjoint(phrase.text.split()), "the image-text model cannot read negation"
        assert phrase.value in phrase.text
        assert phrase.text in phrase.prompt
        assert set(phrase.prompt).isdisjoint("{}@!|\n")


def test_no_family_spans_two_domains():
    counts = Counter(name for domain in domains().values() for name in {p.family for p in domain.phrases})

    assert set(counts.values()) == {1}


def test_a_template_makes_one_family_for_each_part():
    red, black = named("birds", "red crown"), named("birds", "black crown")

    assert (red.value, red.kind, red.prompt) == ("red", "colour", "a photo of a bird with red crown")
    assert red.family == black.family != named("birds", "red throat").family


def test_a_kind_or_a_family_may_have_its_own_caption():
    assert named("birds", "on grass").prompt == "a photo of a bird on grass"
    assert named("general", "mostly red").prompt == "a photo of something that is mostly red"


def test_a_foil_competes_but_is_never_a_name():
    crest, foil = named("birds", "crest on the head"), named("birds", "smooth head")

    assert crest.family == foil.family
    assert (crest.nameable, foil.nameable) == (True, False)


@pytest.mark.parametrize(
    "expected",
    [
        [["red throat", "blue throat"], ["red wing", "blue wing"]],
        [["dark red throat", "pale red throat", "Blue Throat"]],
        [["striped belly pattern", "solid belly pattern"], ["striped wing pattern", "solid wing pattern"]],
        [
            ["hooked seabird bill shape", "hooked bill shape", "cone bill shape"],
            ["fan tail shape", "forked tail shape"],
        ],
        [["red upper tail", "blue upper tail"], ["red under tail", "blue under tail"], ["red tail", "blue tail"]],
        [["mostly buff", "mostly pink", "mostly dark pink"], ["buff wing", "pink wing"]],
        [["bill longer than head", "bill shorter than head"]],
        [["wing colour red", "wing colour blue"], ["bill colour red", "bill colour blue"]],
        [["red square", "blue square"], ["red circle", "blue circle"]],
        [["has_bill_shape::hooked", "has_bill_shape::cone"], ["has_bill_color::red", "has_bill_color::buff"]],
        [["same as head bill length", "longer than head bill length", "shorter than head bill length"]],
        [["red throat"], ["red wing"], ["a crest"], ["a mask"]],
    ],
)
def test_families_follow_the_wording(expected):
    assert siblings([text for family in expected for text in family]) == expected


def test_a_comparison_is_no_sibling_of_a_colour():
    lines = ["red head", "blue head", "bill longer than head", "bill shorter than head"]

    assert siblings(lines) == [lines[:2], lines[2:]]


def test_the_value_is_what_varies():
    phrases = from_lines(["dark red throat", "blue throat", "mostly buff", "mostly pink"], PROMPT)

    assert [phrase.value for phrase in phrases] == ["dark red", "blue", "buff", "pink"]
    assert {phrase.kind for phrase in phrases} == {"colour"}


def test_spelling_is_kept_while_repeats_and_blank_lines_go():
    assert siblings(["Red  Throat\r\n", "", "red throat", " BLUE throat"]) == [["Red  Throat", "BLUE throat"]]


def test_braces_stay_text():
    assert from_lines(["{0} and {} {x"], PROMPT)[0].prompt == "a photo of a bird with {0} and {} {x"


@pytest.mark.parametrize(
    ("lines", "error", "message"),
    [
        (["", "  "], InputError, "no phrases"),
        (["crest", "x" * 201], TooLargeError, "Line 2 .* 201 characters"),
        ([f"mark {n}" for n in range(20_001)], TooLargeError, "more than 20,000"),
    ],
    ids=["empty", "long", "many"],
)
def test_an_unusable_vocabulary_is_refused_with_its_cause(lines, error, message):
    with pytest.raises(error, match=message):
        from_lines(lines, PROMPT)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["red", "dark", "wing", "bar", "of", "{}"]), min_size=1, max_size=4).map(" ".join),
        min_size=1,
        unique=True,
    )
)
def test_every_line_is_a_name_with_a_rival_or_optional_whatever_the_order(lines):
    phrases = from_lines(lines, PROMPT)

    assert [phrase.text for phrase in phrases if phrase.nameable] == lines
    assert all((len(family) == 1) == family[0].optional for family in families(phrases))
    assert set(phrases) == set(from_lines(lines[::-1], PROMPT))
