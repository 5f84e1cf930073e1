"""The paper's two rivals that need no detector, written after their papers, on a run's own features.

Both get z-normalised scores and the elastic-net head, as in the M-CBM paper's comparison.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.run import Run
from mcbm.services.cbm_trainer.head.ncc import ncc
from mcbm.services.cbm_trainer.head.path import heads_at
from mcbm.store import Store

_PROJECTION_STEPS = 1000
_LEAST_SIMILARITY = 0.45  # LF-CBM drops concepts that it projects worse than this


class Rival(NamedTuple):
    accuracy: float
    ncc: float
    names: list[str]  # of the concepts that the head uses
    scores: Tensor  # (test images, those concepts)


def rivals(run: Run, store: Store) -> dict[str, Rival]:
    features, concepts = store.load(run.features), store.load(run.concepts)
    book, dictionary = store.load(concepts.phrasebook), store.load(concepts.dictionary)
    everything = torch.arange(len(features.labels))
    train, validation, test = map(features.rows, ("train", "validation", "test"))
    values, images = features.matrix.take(store, everything), store.load(run.embeddings).take(store, everything)[:, 0]
    phrases = [text for text, nameable in zip(book.texts, book.nameable, strict=True) if nameable]
    texts = normalize(book.embeddings[book.nameable], dim=1)

    def with_head(logits: Tensor, names: list[str]) -> Rival:
        scores, labels = (logits - logits[train].mean(0)) / logits[train].std(0).clamp(min=1e-9), features.labels
        (choice,) = heads_at(scores[train], labels[train], scores[validation], labels[validation], [5])
        weight, used = choice.head.weight, choice.head.weight.any(0).nonzero()[:, 0]
        right = (scores[test] @ weight.T + choice.head.bias).argmax(1) == labels[test]
        return Rival(
            float(right.float().mean()), ncc(scores[test], weight), [names[i] for i in used], scores[test][:, used]
        )

    projected, kept = _project(values, images @ texts.T, train, validation)
    activations = dictionary.activations(values)
    # DN-CBM names a unit by the text nearest to its direction. Here the units are not in the text's space, so the
    # direction is that of the unit's images.
    directions = activations[train].T @ (images[train] - images[train].mean(0))
    return {
        "LF-CBM's way": with_head(projected[:, kept], [phrases[index] for index in kept]),
        "DN-CBM's way": with_head(activations, [phrases[index] for index in (directions @ texts.T).argmax(1)]),
    }


def _project(values: Tensor, similarities: Tensor, train: Tensor, validation: Tensor) -> tuple[Tensor, Tensor]:
    """A linear map that maximises the "cos cubed" similarity, stopped on validation images, and what to keep."""

    def agreement(rows: Tensor) -> Tensor:
        ours, theirs = (normalize((x - x.mean(0)) ** 3, dim=0) for x in (layer(values[rows]), similarities[rows]))
        return (ours * theirs).sum(0)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layer = torch.nn.Linear(values.shape[1], similarities.shape[1], bias=False)
    optimiser, best = torch.optim.Adam(layer.parameters(), lr=1e-3), None
    for step in range(_PROJECTION_STEPS):
        optimiser.zero_grad()
        (-agreement(train).mean()).backward()
        optimiser.step()
        if step % 50 == 0:
            with torch.no_grad():
                held_out = agreement(validation)
                if best is not None and held_out.mean() < best[1].mean():
                    break
                best = layer(values), held_out
    good = (best[1] > _LEAST_SIMILARITY).nonzero()[:, 0]
    return best[0], good if len(good) > 1 else torch.arange(len(best[1]))
