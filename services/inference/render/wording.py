"""What the terminal and the notebook say beside the numbers."""

from mcbm.services.inference.explanation import Contribution, Explanation


def percent(probability: float) -> str:
    """Never 100% or 0%, which would claim a certainty that no model has."""
    return ">99.9%" if probability > 0.999 else "<0.1%" if probability < 0.001 else f"{probability:.1%}"


def presence(present: bool, score: float) -> str:
    """A concept can count a little without being present. Calling that absent would credit its absence."""
    return "present" if present else "faint" if score > 0 else "absent"


def state(item: Contribution) -> str:
    text = f"set {presence(item.present, 0)}" if item.intervened else presence(item.present, item.score)
    return f"{text}, weak name" if item.weak else text


def notes(explanation: Explanation) -> list[str]:
    """Reasons for caution, most serious first."""
    lines = []
    if explanation.unfamiliar:
        lines.append("This image is unlike the training data. Do not rely on the prediction.")
    if explanation.original:
        changes = (f"{item.name} {'present' if item.present else 'absent'}" for item in explanation.interventions or ())
        before = explanation.original
        lines.append(f"You set {', '.join(changes)}. Without that: {before.label}, {percent(before.probability)}.")
    if not explanation.black_box.agrees:
        lines.append(f"The black box disagrees: it says {explanation.black_box.label}.")
    return lines
