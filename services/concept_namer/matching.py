"""Give each unit the phrase that best tells its strong images from its inactive ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT

_LEAST_SUPPORT = 0.5  # the share of a unit's strong images on which its name must be present
_GOOD_ENOUGH = 0.3  # of the contrast of the unit's best phrase
_SHORTLIST = 32
_LEAST_CLARITY = 0.25
_TWINS = 0.93  # phrases that correlate above this are one thing to the image-text model


class Match(NamedTuple):
    unit: int
    phrase: int


def contrast(strong: Tensor, inactive: Tensor, present: Tensor) -> Tensor:
    """How well each phrase fits one unit, (phrases,); 0 or less where it does not.

    `strong` and `inactive` are (examples, phrases) probabilities, and `present` is the verdicts on the strong ones.
    """
    gap = strong.mean(0) - inactive.sum(0) / max(len(inactive), 1)
    return gap * (present.float().mean(0) >= _LEAST_SUPPORT)


def is_clear(verdicts: Tensor) -> Tensor:
    """(phrases,) from (images, phrases): whether a phrase wins often enough where it comes close to winning.

    One that is mostly a close second is something that the image-text model cannot really see.
    """
    return (verdicts == PRESENT).sum(0) > _LEAST_CLARITY * (verdicts != ABSENT).sum(0)


def best_matches(contrasts: Tensor) -> list[Match]:
    """Each unit's best phrase, from (units, phrases), clearest first. A unit that no phrase fits is left out."""
    values, phrases = contrasts.max(1)
    order = values.argsort(descending=True, stable=True)
    return [Match(unit, int(phrases[unit])) for unit in order[values[order] > 0].tolist()]


def distinct_matches(contrasts: Tensor, profiles: Tensor) -> list[Match]:
    """Like `best_matches`, but a unit whose phrase is taken may have another that fits it well.

    `profiles`, (images, phrases), are probabilities on a sample. A phrase counts as taken when its twin is, because
    two names for one signal would claim a difference that the annotator cannot see.
    """
    profiles = torch.nn.functional.normalize(profiles - profiles.mean(0), dim=0)
    values, phrases = contrasts.topk(min(_SHORTLIST, contrasts.shape[1]), dim=1)
    offers = ((values > 0) & (values >= _GOOD_ENOUGH * values[:, :1])).nonzero()
    offers = offers[values[offers[:, 0], offers[:, 1]].argsort(descending=True, stable=True)]
    holder = torch.full((contrasts.shape[1],), -1)  # for each phrase, the taken phrase that stands for it
    named: dict[int, int] = {}
    for unit, place in offers.tolist():
        phrase = int(phrases[unit, place])
        if unit not in named and holder[phrase] < 0:
            named[unit] = phrase
            holder[(profiles[:, phrase] @ profiles > _TWINS) & (holder < 0)] = phrase
            holder[phrase] = phrase
    rest = [Match(unit, int(holder[phrase])) for unit, phrase in best_matches(contrasts) if unit not in named]
    return [Match(*pair) for pair in named.items()] + rest
