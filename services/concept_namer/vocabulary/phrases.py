"""What a vocabulary is made of."""

from dataclasses import dataclass

KINDS = ("colour", "pattern", "shape", "texture", "material", "part", "setting")


@dataclass(frozen=True)
class Phrase:
    """One alternative in a family, such as "red crown" among the colours of a crown."""

    text: str
    prompt: str  # The finished caption to embed: "a photo of a bird with red crown".
    family: str  # Unique across domains.
    kind: str  # One of KINDS; a setting is the background or surroundings.
    value: str  # What varies within the family: "red".
    nameable: bool  # False for a foil, which competes with its siblings but never names a concept.
    optional: bool = False  # Whether an image may show no member of the family at all.
    vague: int = 0  # From 0 to 2. It is used only where no less vague phrase holds.
    part: str = ""  # The part that it is about, where its text does not say.


@dataclass(frozen=True)
class Domain:
    """The phrases that suit one sort of image."""

    name: str
    cues: tuple[str, ...]  # Captions of typical images.
    prompt: str  # A template, with {} for a phrase.
    phrases: tuple[Phrase, ...]
    specialist: bool = False  # Takes training to judge, which a general image-text model lacks.
    subject: str = "an object"  # What the parts are parts of.
    parts: tuple[str, ...] = ()  # Each with its other names: "crown/cap".


def fill(template: str, text: str) -> str:
    """Put text at a template's {}. Any other brace, in either, is ordinary text."""
    return template.replace("{}", text)
