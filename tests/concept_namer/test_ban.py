import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcbm.services.concept_namer.ban import ClassNameBan

GIVEAWAYS = {
    "010.Red_winged_Blackbird": ["blackbird", "BLACKBIRDS", "red-winged blackbird", "a blackbird's wing"],
    "017.Cardinal": ["cardinal red"],
    "Belted Kingfisher": ["king-fisher bill"],
    "Granny-Smith": ["granny smith green", "GrannySmith"],
    "n02085620-Chihuahua": ["chihuahua ears"],
    "RedDelicious": ["red delicious", "RedDelicious", "delicious"],
    "Tomato___Late_blight": ["tomatoes", "blighted leaf"],
    "tench, Tinca tinca": ["tenches", "tinca"],
    "Banana": ["banana-shaped", "bananalike"],
    "Blueberries": ["blueberry", "blue berries"],
    "Jalapeño": ["jalapenos", "jalapen\u0303o"],
    "creme_brulee": ["Crème Brûlée top"],
    "Canada Goose": ["geese"],
    "Wolf": ["wolves"],
    "Leaf_Mold": ["mouldy patch"],
    "Orange": ["orange", "an orange", "orange slices", "orange skin", "oranges"],
    "Lime": ["lime green"],
    "striped": ["stripes", "stripy belly"],
    "gray": ["grey back"],
    "red-circle": ["red circle", "circles in red", "red filled circle"],
    "0": ["0", "digit zero", "zero-shaped loop"],
    "A": ["A", "the letter a", "A-shaped frame"],
    "737-800": ["737 nose"],
    "кошка": ["Кошка"],
    "猫": ["猫の耳"],
    "eosinophil": ["eosinophilic granules"],
    "lymphocyte": ["lymphocytic nucleus"],
    "Pneumonia": ["pneumonic shadow"],
    "necrosis": ["necrotic core"],
    "malignant": ["signs of malignancy"],
    "cancer": ["cancerous mass"],
    "defect": ["defective weld"],
    "crack": ["cracking paint"],
}
DESCRIPTIONS = {
    "010.Red_winged_Blackbird": ["red wing", "black bird", "010"],
    "Yellow_headed_Blackbird": ["yellow head"],
    "Great_Crested_Flycatcher": ["crested head"],
    "Yellow_breasted_Chat": ["yellow breast"],
    "Common_Yellowthroat": ["yellow throat"],
    "Spotted_Catbird": ["spotted belly"],
    "Scissor_tailed_Flycatcher": ["tail", "long tail"],
    "Tree_Swallow": ["perched in a tree"],
    "Green-Bell-Pepper": ["green skin", "bell-shaped"],
    "Pepper,_bell___healthy": ["bell-shaped bloom"],
    "Leaf_Mold": ["leaf", "curled leaves"],
    "Red-Delicious": ["red skin"],
    "red-circle": ["red square", "blue circle"],
    "Cat": ["scattered dots", "catkins"],
    "Pine": ["pinned wings", "metal pins"],
    "Car": ["cared for"],
    "Bass": ["flat base"],
    "2": ["two loops"],
    "A": ["a closed loop"],
    "黒猫": ["黒い耳"],
    "Bunting": ["bunt"],
    "Mass": ["massive rock"],
    "???": ["red wing", ""],
}


def pairs(table):
    return [(label, name) for label, names in table.items() for name in names]


@pytest.mark.parametrize(("label", "name"), pairs(GIVEAWAYS))
def test_a_name_that_gives_a_class_away_is_refused(label, name):
    assert ClassNameBan(["other things", label]).offence(name) == label


@pytest.mark.parametrize(("label", "name"), pairs(DESCRIPTIONS))
def test_a_description_may_share_ordinary_words_with_a_class(label, name):
    assert ClassNameBan([label]).offence(name) is None


def test_only_the_unspaced_part_of_a_label_is_looked_for_inside_words():
    ban = ClassNameBan(["cat (猫)"])

    assert (ban.offence("delicate fur"), ban.offence("黒猫の耳")) == (None, "cat (猫)")


def test_the_class_named_most_fully_is_the_one_reported():
    ban = ClassNameBan(["Blackbird", "Brewer_Blackbird", "Rusty_Blackbird"])

    assert ban.offence("rusty blackbird") == "Rusty_Blackbird"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("abdeinrsé", min_size=2, max_size=7), min_size=1, max_size=4), st.sampled_from("_- "))
def test_a_whole_class_name_is_refused_however_it_is_written(words, separator):
    label = "042." + separator.join(words).title()

    assert ClassNameBan([label]).offence(f"looks like {' '.join(words).upper()} here") == label
