"""Give each unit the phrase that best tells its strong images from its inactive ones."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.labels import ABSENT, PRESENT, clarity, has_both_answers
from mcbm.artifacts.phrasebook import Assessment
from mcbm.numerics.matmul import linear

_LEAST_SUPPORT = 0.3  # the share of a unit's strong images on which its name must be present
_LEAST_CONTRAST = 0.04
_LAG_COST = 0.07  # per logit under an image's best phrase
_CLEAR_YES, _CLEAR_NO = 0.17, 0.65  # see `clarity`
_LEAST_NAMED = 0.25  # the share of units that clear phrases must be able to name

_SHORTLIST = 32
_GOOD_ENOUGH, _MOST_WORSE = 0.1, 0.4  # beside the contrast of a unit's best phrase: as a share, and as a difference
_TWINS = 0.89  # phrases that correlate above this are one thing to the image-text model
_CLEAR_CUT = 0.78  # the share of a phrase's possible images on which it is surely present
_INSIDE, _ECHO = 0.9, 0.55  # the share of an echo's images that its original covers, and how well the two correlate


class Match(NamedTuple):
    unit: int
    phrase: int


class Tally:
    """Sums up the local model's assessments of all units' examples, which arrive in any order."""

    def __init__(self, units: int, phrases: int, device: torch.device) -> None:
        self._counts = torch.zeros(2, units, device=device)  # inactive, then strong
        self._probabilities = torch.zeros(2, units, phrases, device=device)
        self._present, self._lag = torch.zeros(2, units, phrases, device=device)

    def add(self, units: Tensor, assessment: Assessment, *, strong: bool) -> None:
        """`units`, (images,), says whose example each assessed image is."""
        self._counts[int(strong)] += units.bincount(minlength=len(self._lag))
        self._probabilities[int(strong)].index_add_(0, units, assessment.probabilities)
        if strong:
            self._present.index_add_(0, units, (assessment.verdicts == PRESENT).float())
            self._lag.index_add_(0, units, assessment.lag)

    def contrasts(self) -> Tensor:
        """How well each phrase fits each unit, (units, phrases); 0 or less where it does not.

        Of two phrases that separate equally well, the one that describes the strong examples better wins.
        """
        inactive, strong = self._counts.clamp(min=1)[:, :, None].unbind()
        gap = self._probabilities[1] / strong - self._probabilities[0] / inactive
        return gap.mul_(self._present / strong >= _LEAST_SUPPORT).mul_((-_LAG_COST * self._lag / strong).exp_())


def among_clear(contrasts: Tensor, verdicts: Tensor) -> Tensor:
    """Keep to the phrases that the model answers clearly on (images, phrases) `verdicts`.

    On images that it knows little about, too few are left. The unclear ones then stay, and end up marked as weak.
    """
    yes, no = clarity(verdicts, torch.ones_like(verdicts, dtype=torch.bool))
    # Where the model is sure about the typical unit, its hesitant answers are noise, so the bar rises.
    least = max(_CLEAR_YES, 0.7 * float(yes[contrasts.argmax(1)].median()) ** 4)
    clear = contrasts * ((yes > least) & (no > _CLEAR_NO) & (contrasts > _LEAST_CONTRAST))
    enough = clear.any(1).float().mean() >= _LEAST_NAMED
    return clear if enough else contrasts * has_both_answers(verdicts)


def best_matches(contrasts: Tensor) -> list[Match]:
    """Each unit's best phrase, from (units, phrases), clearest first. A unit that no phrase fits is left out."""
    values, phrases = contrasts.max(1)
    order = values.argsort(descending=True, stable=True)
    return [Match(unit, int(phrases[unit])) for unit in order[values[order] > 0].tolist()]


def distinct_matches(contrasts: Tensor, sample: Assessment) -> list[Match]:
    """Like `best_matches`, but a unit whose phrase is taken may have another that fits it well.

    A phrase counts as taken when its twin on the `sample` of images is, because two names for one signal would claim
    a difference that the annotator cannot see.
    """
    profiles = normalize(sample.probabilities - sample.probabilities.mean(0), dim=0).T.contiguous()
    originals = _originals(sample, profiles, offered=(contrasts > 0).any(0))
    contrasts = torch.zeros_like(contrasts).scatter_reduce_(1, originals.expand_as(contrasts), contrasts, "amax")
    values, phrases = contrasts.topk(min(_SHORTLIST, contrasts.shape[1]), dim=1)
    best = values[:, :1]
    offers = ((values > 0) & (values >= _GOOD_ENOUGH * best) & (values >= best - _MOST_WORSE)).nonzero()
    offers = offers[values[offers[:, 0], offers[:, 1]].argsort(descending=True, stable=True)]
    holder = torch.full((contrasts.shape[1],), -1)  # for each phrase, the taken phrase that stands for it
    named: dict[int, int] = {}
    twins = _above(profiles, profiles, _TWINS)
    for unit, phrase in zip(offers[:, 0].tolist(), phrases[offers[:, 0], offers[:, 1]].tolist(), strict=True):
        if unit not in named and holder[phrase] < 0:
            named[unit] = phrase
            holder[twins[phrase] & (holder < 0)] = phrase
            holder[phrase] = phrase
    rest = [Match(unit, int(holder[phrase])) for unit, phrase in best_matches(contrasts) if unit not in named]
    return [Match(*pair) for pair in named.items()] + rest


def _originals(sample: Assessment, profiles: Tensor, offered: Tensor) -> Tensor:
    """For each phrase, the clear-cut phrase that it merely echoes, or else itself.

    An echo is only ever found with its original: "red oval" on some of the red circles, "star" on the yellow stars.
    """
    present, possible = (sample.verdicts == PRESENT).float(), (sample.verdicts != ABSENT).float()
    counts = present.sum(0)
    clear_cut = (offered & (counts > _CLEAR_CUT * possible.sum(0))).nonzero()[:, 0]
    lag = (sample.lag * present).sum(0) / counts.clamp(min=1)
    originals, free = torch.arange(len(counts)), torch.ones_like(offered)
    clear_cut = clear_cut[lag[clear_cut].argsort(stable=True)]
    # Counts are whole numbers, so "at least" is "above a little less".
    inside = _above(possible.T[clear_cut], present.T.contiguous(), _INSIDE * counts - 0.01)
    for phrase, alike in zip(clear_cut.tolist(), inside & _above(profiles[clear_cut], profiles, _ECHO), strict=True):
        if free[phrase]:
            echoes = free & alike
            originals[echoes], free[echoes] = phrase, False
    return originals


def _above(some: Tensor, others: Tensor, bar: Tensor | float) -> Tensor:
    """Whether the products of (some, images) and (others, images) are above the bar, (some, others)."""
    return torch.cat([linear(part, others) > bar for part in some.split(1024)])
