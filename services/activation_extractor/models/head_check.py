"""Notice a head that does not fit the labels, before anything is trained on it."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mcbm.errors import InputError

_MIN_IMAGES = 10
_SIGMAS = 3.0
_BALANCED = 3  # The largest class over the smallest.
# Shares of the way from guessing to perfect.
_NEAR_CHANCE = 0.15
_MEDIOCRE = 0.3


def _natural(name: str) -> list[Any]:
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", name))]


_USUAL_ORDERS: dict[str, Callable[[str], Any]] = {
    "alphabetical order that ignores case": str.casefold,
    "numeric order (2 before 10)": _natural,
}


def check_head(logits: Tensor, labels: Tensor, classes: list[str], counts: list[int] | None = None) -> None:
    """Raise if the head's outputs are in another order than `classes`, or if it is no better than chance.

    `logits` (images, classes) and `labels` (images,) come from training images, ideally as many from each class.
    `counts` is the size of each class in all the training images, which makes the test for chance sharper.
    """
    if not logits.isfinite().all():
        raise InputError("The model gives NaN or infinite logits. Check its weights, and preprocess.mean and std.")
    if len(labels) < _MIN_IMAGES or len(labels.unique()) < 2:
        return
    _check_order(logits.argmax(1), labels, classes)
    _check_chance(logits.double(), labels, balanced=counts is not None and max(counts) <= _BALANCED * min(counts))


def _check_order(predicted: Tensor, labels: Tensor, classes: list[str]) -> None:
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
        f"the class names, one per line, in output order. If you gave no order before, the list is: {listed}."
    )


def _check_chance(logits: Tensor, labels: Tensor, *, balanced: bool) -> None:
    chance = 1 / len(labels.unique())
    weight = chance / torch.bincount(labels)[labels].double()
    best = plain = float(weight @ (logits.argmax(1) == labels).double())
    if not balanced:
        # A head may always name the common class and still know the rare ones: judge each output against its mean.
        best = max(plain, float(weight @ ((logits - weight @ logits).argmax(1) == labels).double()))
    near_chance = best < chance + _NEAR_CHANCE * (1 - chance)
    # A small sample can make a mediocre model look like guessing.
    error = (chance * (1 - chance) * float(weight.square().sum())) ** 0.5
    if not near_chance or best + 2 * error >= chance + _MEDIOCRE * (1 - chance):
        return
    raise InputError(
        f"The model is near chance on its training images: {plain:.0%} right per class, where guessing gives "
        f"{chance:.0%}. The likely cause is preprocessing that differs from training: set preprocess.resize, crop, "
        "mean and std, or pass the transform. Otherwise check that --weights is the trained checkpoint for these "
        "classes, and that --classes gives their order."
    )
