"""Give each unit the phrase that best tells its strong images from its inactive ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT, clarity, has_both_answers
from mcbm.artifacts.phrasebook import Judgement

_LEAST_SUPPORT = 0.5  # the share of a unit's strong images on which its name must be present
_GOOD_ENOUGH, _MOST_WORSE = 0.3, 0.2  # beside the contrast of a unit's best phrase: as a share, and as a difference
_SHORTLIST = 32
_CLEAR_YES, _CLEAR_NO = 0.25, 0.7
_LEAST_CONTRAST = 0.1
_LEAST_NAMED = 0.25  # of the units
_LAG_COST = 0.07  # per logit
_CLEAR_CUT, _INSIDE, _ECHO = 0.8, 0.9, 0.55
_TWINS = 0.93  # phrases that correlate above this are one thing to the image-text model


class Match(NamedTuple):
    unit: int
    phrase: int


def contrast(strong: Judgement, inactive: Tensor) -> Tensor:
    """How well each phrase fits one unit, (phrases,); 0 or less where it does not.

    `inactive` is the probabilities on its inactive examples. Of two phrases that separate equally well, the one that
    describes the strong examples better wins: "yellow star" over "star".
    """
    gap = strong.probabilities.mean(0) - inactive.sum(0) / max(len(inactive), 1)
    supported = (strong.verdicts == PRESENT).float().mean(0) >= _LEAST_SUPPORT
    return gap * supported * (-_LAG_COST * strong.lag.mean(0)).exp()


def among_clear(contrasts: Tensor, verdicts: Tensor) -> Tensor:
    """Keep to the phrases that the model answers clearly on (images, phrases) `verdicts`.

    On images that it knows little about, too few are left. The unclear ones then stay, and end up marked as weak.
    """
    yes, no = clarity(verdicts, torch.ones_like(verdicts, dtype=torch.bool))
    clear = contrasts * ((yes > _CLEAR_YES) & (no > _CLEAR_NO) & (contrasts > _LEAST_CONTRAST))
    enough = clear.any(1).float().mean() >= _LEAST_NAMED
    return clear if enough else contrasts * has_both_answers(verdicts)


def best_matches(contrasts: Tensor) -> list[Match]:
    """Each unit's best phrase, from (units, phrases), clearest first. A unit that no phrase fits is left out."""
    values, phrases = contrasts.max(1)
    order = values.argsort(descending=True, stable=True)
    return [Match(unit, int(phrases[unit])) for unit in order[values[order] > 0].tolist()]


def distinct_matches(contrasts: Tensor, sample: Judgement) -> list[Match]:
    """Like `best_matches`, but a unit whose phrase is taken may have another that fits it well.

    A phrase counts as taken when its twin on the `sample` of images is, because two names for one signal would claim
    a difference that the annotator cannot see. So does the echo of a clear-cut phrase, which is only ever found with
    it: "red oval" on some of the red circles.
    """
    profiles = torch.nn.functional.normalize(sample.probabilities - sample.probabilities.mean(0), dim=0)
    present, possible = (sample.verdicts == PRESENT).float(), (sample.verdicts != ABSENT).float()
    clear_cut = present.sum(0) > _CLEAR_CUT * possible.sum(0)
    values, phrases = contrasts.topk(min(_SHORTLIST, contrasts.shape[1]), dim=1)
    best = values[:, :1]
    offers = ((values > 0) & (values >= _GOOD_ENOUGH * best) & (values >= best - _MOST_WORSE)).nonzero()
    offers = offers[values[offers[:, 0], offers[:, 1]].argsort(descending=True, stable=True)]
    holder = torch.full((contrasts.shape[1],), -1)  # for each phrase, the taken phrase that stands for it
    named: dict[int, int] = {}
    for unit, place in offers.tolist():
        phrase = int(phrases[unit, place])
        if unit not in named and holder[phrase] < 0:
            named[unit] = phrase
            correlation = profiles[:, phrase] @ profiles
            inside = possible[:, phrase] @ present >= _INSIDE * present.sum(0)
            echoes = clear_cut[phrase] & inside & (correlation > _ECHO)
            holder[((correlation > _TWINS) | echoes) & (holder < 0)] = phrase
            holder[phrase] = phrase
    rest = [Match(unit, int(holder[phrase])) for unit, phrase in best_matches(contrasts) if unit not in named]
    return [Match(*pair) for pair in named.items()] + rest
