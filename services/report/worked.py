"""Worked explanations of test images, chosen by a fixed rule."""

from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import Model
from mcbm.images.batches import as_pixels
from mcbm.services.inference.explanation import Contribution, Explanation
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.reading import Input
from mcbm.services.report.pictures import LARGE, embedded, spotlight
from mcbm.store import Store

_SAMPLE = 2000
_EACH, _ROWS, _HEAT_MAPS = 3, 8, 2

Kind = Literal["right", "mistake", "disagreement"]


class Sample(NamedTuple):
    rows: Tensor  # (images,)
    values: Tensor  # (images, width), the stored features
    places: Tensor | None  # (images, places, width)
    confidence: Tensor  # (images,)
    predicted: Tensor
    black_box: Tensor  # its predictions


class Case(NamedTuple):
    kind: Kind
    truth: str
    explanation: Explanation
    listed: list[Contribution]
    rest: float  # the sum of the contributions that are not listed
    photo: str
    spotlights: list[tuple[str, str]]  # a concept's name, and the photo under its heat map


def take_sample(features: Features, model: Model, store: Store) -> Sample:
    """Rows are ordered by hash, so the first test images are a fair sample, and they lie in the fewest shards."""
    rows = features.rows("test", _SAMPLE)
    values = features.matrix.take(store, rows)
    places = features.pooled.take(store, rows) if features.pooled else None
    scores = model.scores(model.logits(values if places is None else places))
    confidence, predicted = torch.addmm(model.head_bias, scores, model.head_weight.T).double().softmax(1).max(1)
    return Sample(
        rows=rows,
        values=values,
        places=places,
        confidence=confidence,
        predicted=predicted,
        black_box=features.black_box_logits(values).argmax(1),
    )


def choose(confidence: Tensor, predicted: Tensor, labels: Tensor, black_box: Tensor) -> list[tuple[Kind, int]]:
    """From (images,) each: the surest mistakes, and the quartiles by confidence of right answers and disagreements."""
    order = confidence.argsort(descending=True, stable=True)
    mistakes = order[(predicted != labels)[order]][:_EACH].tolist()
    disputed = _quartiles([index for index in order[(predicted != black_box)[order]].tolist() if index not in mistakes])
    right = _quartiles([index for index in order[(predicted == labels)[order]].tolist() if index not in disputed])
    groups: dict[Kind, list[int]] = {"right": right, "mistake": mistakes, "disagreement": disputed}
    return [(kind, index) for kind, group in groups.items() for index in group]


def _quartiles(ranked: list[int]) -> list[int]:
    count = min(_EACH, len(ranked))
    return [ranked[len(ranked) * step // (count + 1)] for step in range(1, count + 1)]


def cases(sample: Sample, features: Features, predictor: Predictor, store: Store) -> list[Case]:
    """The numbers come from the stored features, as those in metrics.json do. Thumbnails give only the heat maps."""
    chosen = choose(sample.confidence, sample.predicted, features.labels[sample.rows], sample.black_box)
    positions = [position for _, position in chosen]
    rows = sample.rows[positions]
    photos = features.thumbnails.take(store, rows)
    pixels = as_pixels(photos, predictor.backbone.spec.preprocess.size)
    names = features.photos["name"].take(rows.numpy()).to_pylist()
    places = None if sample.places is None else sample.places[positions]
    explanations = predictor.interpret(
        [Input(name, image.numpy(), (0, 0, 1, 1)) for name, image in zip(names, pixels, strict=True)],
        replace(predictor.see(pixels, maps=True), features=sample.values[positions], places=places),
        predictor.question(heat_maps=True),
    )
    found = []
    for (kind, _), label, photo, explanation in zip(chosen, features.labels[rows], photos, explanations, strict=True):
        prediction = explanation.predictions[0]
        listed = prediction.contributions[:_ROWS]
        maps = {heat_map.concept_id: heat_map for heat_map in explanation.heat_maps or () if any(heat_map.values)}
        mapped = [item for item in listed if item.present and item.concept_id in maps]
        # After the largest, those that have nothing but their place to be known by.
        mapped = [*mapped[:1], *sorted(mapped[1:], key=lambda item: item.phrase is not None)][:_HEAT_MAPS]
        found.append(
            Case(
                kind=kind,
                truth=features.classes[label],
                explanation=explanation,
                listed=listed,
                rest=prediction.remainder + sum(item.contribution for item in prediction.contributions[_ROWS:]),
                photo=embedded(photo, LARGE),
                spotlights=[(item.name, spotlight(photo, maps[item.concept_id])) for item in mapped],
            )
        )
    return found
