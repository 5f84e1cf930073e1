"""Phrases as the local image-text model sees them, and how it assesses an image by them.

Raw image-text similarity says little: "iridescent legs" has a top 10% of images like any other phrase. So a phrase
must beat its *siblings*, the alternatives for the same thing, and must also come near the image's best phrase of
all. It can fail on every image.
"""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED
from mcbm.numerics.matmul import linear
from mcbm.store import Artifact
from mcbm.store.artifact import added

VAGUEST = 2

# All in the model's logits.
_CLEAR_LOSS = 1.0  # a closer second place is left unlabelled
_REACH = 5.0  # how far under the image's best phrase a winner may be
_OPTIONAL_REACH = 3.0  # the same, where the image may show no member of the family
_PLACE_REACH = 7.0  # under the best phrase at its place, where the family always has a member
_ECHO = 0.3  # how far a thing may be behind another of its colour
_WHOLE = 0.3  # the whole image's say beside a place's

_PIXELS_SAY = 1.3  # logits for each factor of e in a colour's share of a place
_LEAST_SHARE, _PLAIN_SHARE, _ENOUGH_SHARE = 0.02, 0.07, 0.1  # noise; what neither helps nor harms; what bears a phrase
_ENOUGH_IF_VAGUE = 0.45  # "dark wings" and "red patch" have few rivals, and say nothing that pixels cannot check
_SURE, _SURE_OPTIONAL, _SURE_ALONE, _UNLIKELY = 0.55, 0.7, 0.85, 0.3  # probabilities for a yes, and for a no

_AT_ONCE, _AT_ONCE_ON_GPU = 2**18, 2**23  # pairs of an image and a phrase; each part makes the host wait for a GPU


class Assessment(NamedTuple):
    probabilities: Tensor  # (images, phrases), a softmax within each family
    verdicts: Tensor  # (images, phrases) PRESENT where a phrase wins, ABSENT where it clearly loses
    lag: Tensor  # (images, phrases) logits under the image's best phrase


class Phrasebook(Artifact):
    texts: list[str]
    kinds: list[str]
    nameable: Tensor  # (phrases,) False for phrases that only compete: foils, and banned names
    optional: Tensor  # (phrases,)
    families: Tensor  # (phrases,) siblings share a number
    embeddings: Tensor  # (phrases, width), scaled so that their product with an image's embedding is a logit
    names: Tensor  # (phrases, width) the bare texts' unit embeddings, for merging
    # Where several domains are in use, the first rows are theirs, in order, and the rows after them their cues.
    domain_sizes: list[int] = Field(default_factory=list)
    cue_sizes: list[int] = Field(default_factory=list)
    prompt: str  # turns a further phrase into a caption
    domains: list[str]  # of the built-in vocabulary, best fit first
    specialist: bool  # whether these images take training to judge, which the model lacks
    model: str
    # For assessing place by place.
    parts: list[str] = added([])  # each with its other names: "crown/cap"
    small: Tensor | None = added()  # (places,) whether it is too small for any colour to be sure there
    place: Tensor | None = added()  # (phrases,) the one that each speaks of
    colours: Tensor | None = added()  # (phrases, 2) the colours that each names, a single one twice; -1 for none
    vague: Tensor | None = added()  # (phrases,) from 0 to `VAGUEST`; used only where no less vague one holds

    def assess(self, images: Tensor) -> Assessment:
        """`images` is their embeddings, (images, regions, width)."""
        parts = images.split(max(64, (_AT_ONCE if images.is_cpu else _AT_ONCE_ON_GPU) // len(self.texts)))
        return Assessment(*map(torch.cat, zip(*map(self._assess, parts), strict=True)))

    def _assess(self, images: Tensor) -> Assessment:
        logits = linear(images, self.embeddings).logsumexp(1)
        if self.domain_sizes:
            logits[:, : sum(self.domain_sizes)] += self._domain_odds(images[:, 0])
        best = logits.amax(1, keepdim=True)
        none = best - torch.where(self.optional, _OPTIONAL_REACH, _REACH)
        winner = torch.maximum(self._over_family(logits, "amax"), none)
        behind, odds = winner - logits, (logits - winner).exp()
        verdicts = torch.where(behind == 0, PRESENT, torch.where(behind > _CLEAR_LOSS, ABSENT, UNLABELLED))
        probabilities = odds / (self._over_family(odds, "sum") + (none - winner).exp())
        return Assessment(probabilities, verdicts.to(torch.int8), best - logits)

    def assess_places(self, embeddings: Tensor, colours: Tensor, seen: Tensor) -> Assessment:
        """Each phrase at its own place, from the fields of an `Inspection`."""
        size = max(1, (_AT_ONCE if embeddings.is_cpu else _AT_ONCE_ON_GPU) * 16 // (len(self.texts) * seen.shape[1]))
        parts = map(self._assess_places, embeddings.split(size), colours.split(size), seen.split(size))
        return Assessment(*map(torch.cat, zip(*parts, strict=True)))

    def _assess_places(self, embeddings: Tensor, colours: Tensor, seen: Tensor) -> Assessment:
        """A phrase needs its part in the image, a win over its siblings, and pixels of any colour that it names."""
        assert self.small is not None and self.place is not None and self.colours is not None and self.vague is not None
        everywhere = linear(embeddings[:, :-1].lerp(embeddings[:, -1:], _WHOLE), self.embeddings)
        if self.domain_sizes:
            everywhere[..., : sum(self.domain_sizes)] += self._domain_odds(embeddings[:, -1])[:, None]
        logits = everywhere.gather(1, self.place.expand(len(seen), 1, -1))[:, 0]
        lag = everywhere.amax(2)[:, self.place] - logits

        coloured = self.colours[:, 0] >= 0
        shares = colours[:, self.place[:, None], self.colours].amin(2) * (
            1 + (self.colours[:, 0] != self.colours[:, 1])
        )
        pixels = coloured * _PIXELS_SAY * ((shares + _LEAST_SHARE) / _PLAIN_SHARE).log()
        # Pixels choose among colours. They must not help "a pile of red produce" to beat its foil, "a single piece".
        logits += torch.where(coloured | self.nameable, pixels, self._over_family(pixels, "amax"))
        odds = (logits - self._over_family(logits, "amax")).exp()
        probabilities = odds / self._over_family(odds, "sum") * seen[:, self.place]
        probabilities *= (2 * (torch.where(self.optional, _OPTIONAL_REACH, _PLACE_REACH) - lag)).sigmoid()
        enough = torch.where(self.vague == VAGUEST, _ENOUGH_IF_VAGUE, _ENOUGH_SHARE)
        probabilities *= torch.where(coloured, (shares / enough).clamp(max=1), 1)
        # Pixels vouch for the colour of something that is surely there. They cannot say that a brown patch is a bruise.
        witnessed = coloured & coloured.new_tensor([kind == "colour" for kind in self.kinds])
        bar = torch.where(witnessed, torch.where(self.optional, _SURE_OPTIONAL, _SURE), _SURE_ALONE)
        sure = (
            (probabilities > bar)
            & ~(coloured & self.small[self.place])
            & (self._behind_same_colour(everywhere) < _ECHO)
        )
        verdicts = torch.where(sure, PRESENT, torch.where(probabilities < _UNLIKELY, ABSENT, UNLABELLED))
        return Assessment(probabilities, verdicts.to(torch.int8), lag)

    def _behind_same_colour(self, everywhere: Tensor) -> Tensor:
        """(images, phrases): for a coloured thing that may be absent, how much better another describes its place.

        The model takes a red circle for a passable red oval, and a blue carton for a passable blue bottle.
        """
        assert self.place is not None and self.colours is not None
        rivals = (self.optional & (self.colours[:, 0] >= 0)).nonzero()[:, 0]
        behind = everywhere.new_full((len(everywhere), len(self.texts)), -torch.inf)
        if len(rivals):
            logits, colour, place = everywhere[..., rivals], self.colours[rivals, 0], self.place[rivals]
            best = logits.new_full((*logits.shape[:2], int(colour.max()) + 1), -torch.inf)
            best.scatter_reduce_(2, colour.expand_as(logits), logits, "amax")
            behind[:, rivals] = best[:, place, colour] - everywhere[:, place, rivals]
        return behind

    def rows_of(self, phrase: int) -> list[int]:
        """Where to look for a phrase. Two domains may list it, and "red patch" is listed for every part."""
        if self.place is None:
            return [phrase]
        same = (row for row, text in enumerate(self.texts) if text == self.texts[phrase])
        return [row for row in same if row == phrase or self.nameable[row]]

    def _domain_odds(self, images: Tensor) -> Tensor:
        """The log probability that an image is of a phrase's domain, so that apples have no "green packaging"."""
        cues = self.embeddings[sum(self.domain_sizes) :][: sum(self.cue_sizes)]
        fits = torch.stack([part.amax(1) for part in (images @ cues.T).split(self.cue_sizes, dim=1)], dim=1)
        return fits.log_softmax(1).repeat_interleave(torch.tensor(self.domain_sizes, device=fits.device), dim=1)

    def _over_family(self, values: Tensor, reduction: str) -> Tensor:
        index = self.families.expand_as(values)
        pooled = values.new_zeros(len(values), int(self.families.max()) + 1)
        return pooled.scatter_reduce_(1, index, values, reduction, include_self=False).gather(1, index)
