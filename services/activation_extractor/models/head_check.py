"""Notice a head that does not fit the labels, before anything is trained on it."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mcbm.errors import InputError

_MIN_IMAGES = 10
_SIGMAS = 3.0


def _natural(name: str) -> list[Any]:
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", name))]


_USUAL_ORDERS: dict[str, Callable[[str], Any]] = {
    "numeric order (2 before 10)": _natural,
    "alphabetical order that ignores case": str.casefold,
}


def check_head(logits: Tensor, labels: Tensor, classes: list[str]) -> None:
    """Raise if the head's outputs are in another order than `classes`, or if it is no better than chance.

    `logits` (images, classes) and `labels` (images,) come from training images, ideally as many from each class.
    """
    if not logits.isfinite().all():
        raise InputError("The model gives NaN or infinite logits. Check its weights, and preprocess.mean and std.")
    if len(labels) < _MIN_IMAGES or len(labels.unique()) < 2:
        return
    # Each output is judged against its own mean, so a head that leans towards a common class still shows what it knows.
    weight = 1 / torch.bincount(labels)[labels].double()
    weight /= weight.sum()
    centred = logits.double() - weight @ logits.double()
    _check_order(logits.argmax(1), centred.argmax(1), labels, classes)
    _check_chance(logits.argmax(1), centred, labels, weight)


def _check_order(predicted: Tensor, centred: Tensor, labels: Tensor, classes: list[str]) -> None:
    """A candidate order gives, for each output, the class that it would stand for."""
    rank = sorted(range(len(classes)), key=classes.__getitem__)
    for description, key in _USUAL_ORDERS.items():
        order = torch.empty(len(classes), dtype=torch.long)
        order[rank] = torch.tensor(sorted(rank, key=lambda index: key(classes[index])))
        if _far_better(order[predicted], predicted, labels):
            raise _wrong_order(f"in {description}", order, rank, predicted, labels, classes)

    order = _best_order(predicted, labels, len(classes))
    if torch.equal(order, torch.arange(len(classes))):
        return
    # An order fitted to some images flatters itself on them, so each half of the sample is judged by the other's.
    first = torch.zeros(len(labels), dtype=torch.bool)
    first[labels.argsort(stable=True)[::2]] = True
    held_out = torch.empty_like(predicted)
    for half in (first, ~first):
        held_out[half] = _best_order(predicted[~half], labels[~half], len(classes))[predicted[half]]
    if _far_better(held_out, predicted, labels):
        raise _wrong_order("in another order", order, rank, predicted, labels, classes)


def _best_order(predicted: Tensor, labels: Tensor, count: int) -> Tensor:
    confusion = torch.bincount(predicted * count + labels, minlength=count**2).view(count, count).double()
    if (confusion.diagonal() == confusion.amax(0)).all():
        return torch.arange(count)
    from scipy.optimize import linear_sum_assignment

    # The small diagonal breaks ties towards the order as it stands.
    gain = confusion / confusion.sum(0).clamp(min=1) + 1e-6 * torch.eye(count)
    return torch.from_numpy(linear_sum_assignment(gain.numpy(), maximize=True)[1])


def _far_better(reordered: Tensor, predicted: Tensor, labels: Tensor) -> bool:
    """Among images whose answer changes, the new one is right far more often than the old, beyond luck."""
    weight = 1 / torch.bincount(labels)[labels].double()
    won = weight[(reordered == labels) & (predicted != labels)]
    lost = weight[(reordered != labels) & (predicted == labels)]
    # A model that gives one answer to everything wins a class and loses a class, whatever their sizes.
    margin = won.sum() - lost.sum()
    noise = (won.square().sum() + lost.square().sum()).sqrt()
    return bool(won.sum() > 3 * lost.sum() and margin > _SIGMAS * noise)


def _wrong_order(
    how: str, order: Tensor, rank: list[int], predicted: Tensor, labels: Tensor, classes: list[str]
) -> InputError:
    moved = [f"{classes[index]!r} is really {classes[order[index]]!r}" for index in rank if order[index] != index]
    listed = ", ".join(classes[order[index]] for index in rank[:50]) + (", ..." if len(rank) > 50 else "")
    before, after = ((answers == labels).double().mean() for answers in (predicted, order[predicted]))
    return InputError(
        f"The head's outputs seem to be {how}: it gets {before:.0%} of {len(labels)} training images right as they "
        f"are matched now, and {after:.0%} that way (its output for {'; for '.join(moved[:3])}). Pass --classes with "
        f"the class names, one per line, in output order. In place of sorted order, that is: {listed}."
    )


def _check_chance(predicted: Tensor, centred: Tensor, labels: Tensor, weight: Tensor) -> None:
    chance = 1 / len(labels.unique())
    plain, fair = (float(weight @ (answers == labels).double()) for answers in (predicted, centred.argmax(1)))
    if max(plain, fair) >= chance + min(0.1 * (1 - chance), 2 * chance):
        return
    raise InputError(
        f"The model is near chance on its training images: {plain:.0%} right per class, where guessing gives "
        f"{chance:.0%}. The likely cause is preprocessing that differs from training: set preprocess.resize, crop, "
        "mean and std, or pass the transform. Otherwise check that --weights is the trained checkpoint for these "
        "classes, and that --classes gives their order."
    )
