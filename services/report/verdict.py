"""What a run's figures do and do not show, in plain sentences."""

from typing import Any

_CLOSE = 0.02  # of accuracy
_NOTABLY_LONGER = 1.1


def verdict(metrics: dict[str, Any]) -> dict[str, Any]:
    """`names` is `verified`, `partly verified`, `unverified` or `doubtful`."""
    names = metrics["names"]
    failed = names["dropped"].get("failed", 0)
    if 2 * names["weak"] > names["used"] or failed > names["used"]:
        standing = "doubtful"
    elif names["verified"] == names["used"] > 0:
        standing = "verified"
    else:
        standing = "partly verified" if names["verified"] else "unverified"
    sentences = [*_accuracy(metrics), *_names(names, standing), *_explanations(metrics["model"]), *_leakage(metrics)]
    return {"names": standing, "sentences": sentences}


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


def _names(names: dict[str, Any], standing: str) -> list[str]:
    used, sentences = names["used"], []
    if standing == "doubtful":
        sentences.append("Do not rely on these names.")
    if names["judges"]:
        checked, judges = sum(names["judges"].values()), " and ".join(names["judges"])
        sentences.append(f"Of the {used} concepts in use, {names['verified']} are confirmed by {judges}.")
        if checked < used:
            sentences.append(f"{used - checked} were not checked, so they are not independently verified.")
    else:
        sentences.append(
            f"The {used} names in use are not independently verified: they are model-labelled by "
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
    if model["predicted_ncc"] > _NOTABLY_LONGER * model["ncc"]:
        cause = ", where rectified scores are often 0" if model["rectified"] else ""
        length += f" NCC is only {model['ncc']:.1f} because it also averages over the other classes{cause}."
    faint = (
        f"{model['faint_share']:.1%} of the contributions come from faint concepts, which count although the model "
        "does not find them present."
    )
    return [length, faint] if model["faint_share"] >= 0.0005 else [length]


def _leakage(metrics: dict[str, Any]) -> list[str]:
    model, sentences = metrics["model"], []
    if metrics.get("edits"):
        stale = " The baselines are those of the unedited model." if metrics["baselines"] else ""
        sentences.append(f"A reviewer has edited the concepts, and could see test accuracy while doing so.{stale}")
    elif random := metrics["baselines"].get("random_names"):
        sentence = f"Names drawn at random reach {random['accuracy']:.1%}"
        close = random["accuracy"] >= model["accuracy"] - _CLOSE
        sentences.append(sentence + (", so accuracy is no evidence that the names are true." if close else "."))
    if model["yes_no_accuracy"] < model["accuracy"] - 2.5 * _CLOSE:
        sentences.append(
            f"With each score reduced to yes or no, accuracy falls to {model['yes_no_accuracy']:.1%}: the model relies "
            "on how strongly each concept shows, which can carry more than its name says."
        )
    return sentences
