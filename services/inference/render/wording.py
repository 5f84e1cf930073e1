"""What the terminal and the notebook say beside the numbers."""

from collections.abc import Iterable, Sequence

from mcbm.artifacts.model import ConceptCard
from mcbm.services.inference.explanation import Contribution, Explanation, Intervention

NUMBERED = "A number in brackets tells apart concepts that share a phrase. Each finds its own sort of that thing."
UNNAMED = "An unnamed concept counts like any other, but no phrase could be shown to be true of it."


def percent(probability: float) -> str:
    """Never 100% or 0%, which would claim a certainty that no model has."""
    return ">99.9%" if probability > 0.999 else "<0.1%" if probability < 0.001 else f"{probability:.1%}"


def presence(present: bool, score: float) -> str:
    """A concept can count a little without being present. Calling that absent would credit its absence."""
    return "present" if present else "faint" if score > 0 else "absent"


def state(item: Contribution) -> str:
    text = f"set {presence(item.present, 0)}" if item.intervened else presence(item.present, item.score)
    if item.phrase is None and item.place:
        return f"{text}, {looks_at(item.place)}"
    return f"{text}, weak name" if item.weak else text


def looks_at(place: str) -> str:
    return f"looks at the {place}"


def key_to_names(items: Iterable[Contribution | ConceptCard]) -> list[str]:
    """What the names that are not plain phrases mean."""
    needed = {UNNAMED if item.phrase is None else NUMBERED for item in items if item.name != item.phrase}
    return [line for line in (NUMBERED, UNNAMED) if line in needed]


def notes(explanation: Explanation) -> list[str]:
    """Reasons for caution, most serious first."""
    lines = []
    if explanation.unfamiliar:
        lines.append("This image is unlike the training data. Do not rely on the prediction.")
    if explanation.original:
        changes = _changes(explanation.interventions or ())
        before = explanation.original
        lines.append(f"You set {', '.join(changes)}. Without that: {before.label}, {percent(before.probability)}.")
    if not explanation.black_box.agrees:
        lines.append(f"The black box disagrees: it says {explanation.black_box.label}.")
    return lines


def _changes(interventions: Sequence[Intervention]) -> list[str]:
    """One phrase can set dozens of concepts."""
    groups: dict[tuple[str, str], list[str]] = {}
    for item in interventions:
        groups.setdefault((item.phrase or item.name, presence(item.present, 0)), []).append(item.name)
    return [
        f"{names[0]} {how}" if len(names) == 1 else f"{phrase} {how} ({len(names)} concepts)"
        for (phrase, how), names in groups.items()
    ]
