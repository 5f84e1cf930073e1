"""Vaguer phrases, for a unit whose shade or part is unclear. They come from the wording of a domain's own."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from mcbm.artifacts.phrasebook import VAGUEST
from mcbm.services.concept_namer.vocabulary.builtin import word_lists
from mcbm.services.concept_namer.vocabulary.parts import title
from mcbm.services.concept_namer.vocabulary.phrases import Domain, Phrase, fill

_LEAST_SHADES = 6  # a smaller family lists only the colours that a thing can have


def vague_phrases(domain: Domain) -> Iterator[Phrase]:
    """Such as "red skin" for dark or bright red, "dark wings" for black or brown, and "red patch" for any part."""
    hues, vivid = word_lists("common")["hues"], word_lists("common")["bright"]
    for family, members in groupby(domain.phrases, lambda phrase: phrase.family):
        shades = list(members)
        wording = family.rpartition("/")[2]
        always_there = all(phrase.nameable and not phrase.optional for phrase in shades)
        if shades[0].kind != "colour" or len(shades) < _LEAST_SHADES or "{}" not in wording or not always_there:
            continue
        exact = {phrase.value for phrase in shades}
        plain = {hue for hue in hues for value in exact if value.split()[-1] == hue} - exact
        groups = {"tone": {"dark": True, "pale": True, "colourful": False}}
        if plain:
            groups["hue"] = {hue: hue in plain for hue in hues}
        for group, values in groups.items():
            for value, nameable in values.items():
                text = fill(wording, value)
                caption = shades[0].prompt.replace(shades[0].text, text)
                yield replace(
                    shades[0],
                    text=text,
                    prompt=caption,
                    family=f"{family}/{group}",
                    value=value,
                    nameable=nameable,
                    vague=1 if group == "hue" else VAGUEST,
                )
    for part in ("object", *map(title, domain.parts)):
        for hue in hues:
            text, family = f"{hue} patch", f"{domain.name}/patch/{part}"
            yield Phrase(
                text, fill(domain.prompt, f"a {text}"), family, "colour", hue, hue in vivid, vague=VAGUEST, part=part
            )
