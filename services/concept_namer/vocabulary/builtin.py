"""The built-in domains, one file each in data/domains.

A file has a `name`, `cues`, a `prompt`, a `subject`, its `parts`, and a table of families for each kind that it uses:

    parts = "crown/cap, nape"                  # a phrase that has one of these words is judged at that part

    [prompts]                                  # optional: another caption for a whole kind
    setting = "a photo of a bird {}"

    [colour]
    "{} crown | {} nape" = "@basic, buff"      # two families; @basic is a list in [lists] or data/common.toml

    [part]
    crest = "crest on the head, !smooth head"  # with no {} the key is a label; ! marks a foil, written in full
    "{} collar" = "white, black, ?"            # ? says that there may be none
    pose = { values = "flying, perched", prompt = "a photo of a {} bird" }

The image-text model reads "no collar" much as "collar", so no phrase is a negation. Nor does any give the colour of
something as small as an eye: the model answers with the colour of the whole animal. Nor does any give the colour
of what is usually hidden: it sees "red flesh" on a whole apple.
"""

import hashlib
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

from mcbm.errors import InputError
from mcbm.services.concept_namer.vocabulary.phrases import KINDS, Domain, Phrase, fill

_DATA = files("mcbm.services.concept_namer.vocabulary") / "data"


@cache
def domains() -> dict[str, Domain]:
    """Every built-in domain by name, in alphabetical order."""
    loaded = [_domain(tomllib.loads(file.read_text("utf-8"))) for file in (_DATA / "domains").iterdir()]
    return {domain.name: domain for domain in sorted(loaded, key=lambda domain: domain.name)}


@cache
def word_lists(name: str) -> dict[str, list[str]]:
    """The named lists in data/NAME.toml."""
    lists = tomllib.loads((_DATA / f"{name}.toml").read_text("utf-8"))
    return {key: list(_expand(values, lists)) for key, values in lists.items()}


@cache
def words_digest() -> str:
    """Of the word lists, which the class-name ban and the grouping of a user's phrases read."""
    return _digest(_DATA)


@cache
def vocabulary_digest() -> str:
    """Of the word lists and the domains."""
    return _digest(_DATA, _DATA / "domains")


def check_digest(wanted: str, own: str) -> None:
    """A result must not be stored under the key of data that it was not made from."""
    if wanted != own:
        raise InputError("This worker has another built-in vocabulary than the run. Give every service the same mcbm.")


def _digest(*folders: Traversable) -> str:
    digest = hashlib.sha256()
    for folder in folders:
        for file in sorted(
            (file for file in folder.iterdir() if file.name.endswith(".toml")), key=lambda file: file.name
        ):
            digest.update(hashlib.sha256(f"{file.name}\n{file.read_text('utf-8')}".encode()).digest())
    return digest.hexdigest()


def _expand(values: str, lists: Mapping[str, str]) -> Iterator[str]:
    for value in map(str.strip, values.split(",")):
        if value.startswith("@"):
            name = value[1:]
            yield from _expand(lists[name], lists) if name in lists else word_lists("common")[name]
        else:
            yield value


def _domain(source: Mapping[str, Any]) -> Domain:
    phrases: list[Phrase] = []
    for kind in KINDS:
        default = source.get("prompts", {}).get(kind, source["prompt"])
        for keys, entry in source.get(kind, {}).items():
            values, prompt = (entry, default) if isinstance(entry, str) else (entry["values"], entry["prompt"])
            for key in map(str.strip, keys.split("|")):
                family = f"{source['name']}/{kind}/{key}"
                items = list(_expand(values, source.get("lists", {})))
                for item in (item for item in items if item != "?"):
                    value = item.removeprefix("!")
                    nameable = value == item
                    text = fill(key, value) if nameable and "{}" in key else value
                    phrases.append(Phrase(text, fill(prompt, text), family, kind, value, nameable, "?" in items))
    parts = tuple(_expand(source["parts"], {})) if "parts" in source else ()
    cues, specialist = tuple(source["cues"]), "specialist" in source
    return Domain(source["name"], cues, source["prompt"], tuple(phrases), specialist, source["subject"], parts)
