"""What a run's figures do and do not show, in plain sentences."""

from typing import Any

_CLOSE = 0.02  # of accuracy
_NOTABLY_LONGER = 1.1


def verdict(metrics: dict[str, Any]) -> dict[str, Any]:
    """`names` is `verified`, `partly verified`, `unverified`, `doubtful` or `unnamed`."""
    names, model = metrics["names"], metrics["model"]
    standing = _standing(names, model["grounded"])
    sentences = [
        *_accuracy(metrics),
        *_named_share(names, model["named_share"]),
        *_names(names, standing),
        *_explanations(model),
        *_leakage(metrics),
    ]
    return {"names": standing, "sentences": sentences}


def _standing(names: dict[str, Any], grounded: bool) -> str:
    if names["unnamed"] and not names["named"]:
        return "unnamed"
    # A grounded model tries many phrases and keeps those that hold, so those that it withheld do not count against it.
    failed = 0 if grounded else names["dropped"].get("failed", 0)
    if 2 * names["weak"] > names["named"] or failed > names["named"]:
        return "doubtful"
    if names["verified"] == names["named"] > 0:
        return "verified"
    return "partly verified" if names["verified"] else "unverified"


def _accuracy(metrics: dict[str, Any]) -> list[str]:
    model, black_box = metrics["model"], metrics["black_box"]["accuracy"]
    kept = f", which keeps {model['accuracy'] / black_box:.1%} of it" if black_box > model["accuracy"] else ""
    sentences = [
        f"On {metrics['images']['test']:,} test images, the black box gets {black_box:.1%} right and the concept model "
        f"{model['accuracy']:.1%}{kept}. The two agree on {model['agreement']:.1%}."
    ]
    if metrics["black_box"]["saw_test"]:
        sentences.append(
            "mcbm took the test images from the training folder, so the black box was probably trained on them. "
            "Both accuracies are then too high."
        )
    return sentences


def _named_share(names: dict[str, Any], share: float) -> list[str]:
    used, named, unnamed = names["used"], names["named"], names["unnamed"]
    phrases = f", with {names['phrases']} different phrases" if 1 < names["phrases"] < named else ""
    if not unnamed:
        return [f"Every concept in use is named{phrases}, so the named share is 100%."] if used else []
    reasons = [f"for {count} a phrase was withheld because {why}" for why, count in names["withheld"].items()]
    if nameless := unnamed - sum(names["withheld"].values()):
        reasons.append(f"for {nameless} no phrase was found")
    shown = f"shown as unnamed, with pictures and a place: {'; '.join(reasons)}."
    if not named:
        return [f"No concept in use is named, so the named share is 0%. All {used} are {shown}"]
    return [
        f"The named share is {share:.1%}: that much of an explanation, on average, comes from the {named} named "
        f"concepts in use{phrases}.",
        f"The other {unnamed} {'is' if unnamed == 1 else 'are'} {shown}",
    ]


def _names(names: dict[str, Any], standing: str) -> list[str]:
    if standing == "unnamed":
        return ["Only a person's labels, or a model that knows these images, can support a name."]
    named, sentences = names["named"], []
    if standing == "doubtful":
        sentences.append("Do not rely on these names.")
    if names["judges"]:
        checked, judges = sum(names["judges"].values()), " and ".join(names["judges"])
        sentences.append(f"Of the {named} named concepts in use, {names['verified']} are confirmed by {judges}.")
        if checked < named:
            sentences.append(f"{named - checked} were not checked, so they are not independently verified.")
    else:
        sentences.append(
            f"The {named} names in use are not independently verified: they are model-labelled by "
            f"{' and '.join(names['annotators'])}, and the evidence shows only that the scores follow those labels."
        )
    if names["weak"]:
        sentences.append(
            f"{names['weak']} are marked as weak wherever they show. Commonest doubt: {next(iter(names['doubts']))}."
        )
    if failed := names["dropped"].get("failed"):
        sentences.append(f"{failed} more failed their checks and were rejected.")
    return sentences


def _explanations(model: dict[str, Any]) -> list[str]:
    length = f"Explaining the predicted class takes {model['predicted_ncc']:.1f} concepts on average."
    if model["predicted_ncc"] > _NOTABLY_LONGER * max(model["ncc"], model["target_ncc"]):
        cause = ", where rectified scores are often 0" if model["rectified"] else ""
        length += f" NCC is only {model['ncc']:.1f} because it also averages over the other classes{cause}."
    faint = (
        f"{model['faint_share']:.1%} of the contributions come from faint concepts, which count although the model "
        "does not find them present."
    )
    return [length, faint] if model["faint_share"] >= 0.0005 else [length]


def _leakage(metrics: dict[str, Any]) -> list[str]:
    model, sentences = metrics["model"], []
    if metrics["names"]["named"]:
        sentence = f"The phrases alone, each reduced to yes or no, get {model['yes_no_accuracy']:.1%} right"
        if model["yes_no_accuracy"] < model["accuracy"] - 2.5 * _CLOSE:
            sentence += f". The model relies on more than they say: {_unsaid(metrics['names'])}"
        sentences.append(f"{sentence}.")
    if metrics.get("edits"):
        stale = " The baselines are those of the unedited model." if metrics["baselines"] else ""
        sentences.append(f"A reviewer has edited the concepts, and could see test accuracy while doing so.{stale}")
    elif random := metrics["baselines"].get("random_names"):
        sentence = f"Names drawn at random reach {random['accuracy']:.1%}"
        if model["grounded"]:
            sentence += (
                " with one detector each, which is to be compared with the phrases alone. The model also has the "
                "autoencoder's units, so its accuracy is no evidence that the names are true"
            )
        elif random["accuracy"] >= model["accuracy"] - _CLOSE:
            sentence += ", so accuracy is no evidence that the names are true"
        sentences.append(f"{sentence}.")
    return sentences


def _unsaid(names: dict[str, Any]) -> str:
    more = ["how strongly each concept shows"]
    if names["phrases"] < names["named"]:
        more.append("which of a phrase's concepts is found")
    if names["unnamed"]:
        more.append("the unnamed concepts")
    return "; ".join(more)
