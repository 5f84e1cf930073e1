"""From a batch of features to explanations."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.model import Model
from mcbm.models.backbone.runtime import Activations
from mcbm.services.inference.breakdown import Weights, difference, split
from mcbm.services.inference.explanation import Explanation
from mcbm.services.inference.heat_maps import heat
from mcbm.services.inference.question import Question
from mcbm.services.inference.reading import Input

# Plain dictionaries, turned into an `Explanation` in one call: building each part as a model costs several times more.
Fields = dict[str, Any]
_DOUBLED = ("weight", "bias", "mean", "std", "head_weight", "head_bias", "black_box_weight", "black_box_bias")


class _Reading(NamedTuple):
    """One image's numbers."""

    logits: list[float]  # by concept, as the model sees them
    used: list[float]  # the same, after interventions
    scores: list[float]  # by concept, after interventions
    probabilities: list[float]  # by class, after interventions
    black_box: list[float]  # by class
    novelty: float
    interventions: list[tuple[int, bool]]  # a concept, and whether it is to be present


class Explainer:
    def __init__(self, model: Model, name: str, version: str) -> None:
        # Double precision keeps the sums exact to the printed digit, and the same in any batch.
        self._model = model.model_copy(update={field: getattr(model, field).double() for field in _DOUBLED})
        self._name, self._version, self._classes = name, version, model.classes
        self._names = [card.name for card in model.concepts]
        self._phrases = [card.phrase for card in model.concepts]
        self._places = [card.place for card in model.concepts]
        self._weak = [card.weak for card in model.concepts]
        self._head: list[Weights] = [{} for _ in model.classes]
        used = model.head_weight != 0
        for (label, concept), weight in zip(used.nonzero().tolist(), model.head_weight[used].tolist(), strict=True):
            self._head[label][concept] = weight
        self._average: list[float] = model.mean.tolist()
        self._bias: list[float] = model.head_bias.tolist()

    def explain(self, inputs: Sequence[Input], activations: Activations, question: Question) -> list[Explanation]:
        model, features = self._model, activations.features.double()
        logits = model.logits(activations.inputs.double())
        settings = [self._settings(own, question) for own in logits]
        used = torch.stack(list(map(self._intervened, logits, settings))) if question.interventions else logits
        scores = model.scores(used)
        columns = (
            logits,
            used,
            scores,
            _softmax(scores, model.head_weight, model.head_bias),
            _softmax(features, model.black_box_weight, model.black_box_bias),
            model.novelty(activations.features),
        )
        readings = list(map(_Reading, *(column.tolist() for column in columns), settings))
        answers = [self._answer(image, reading, question) for image, reading in zip(inputs, readings, strict=True)]
        if question.interventions:
            untouched = _softmax(model.scores(logits), model.head_weight, model.head_bias).tolist()
            for answer, probabilities in zip(answers, untouched, strict=True):
                answer["original"] = self._verdict(probabilities)
        if question.heat_maps:
            for image, (answer, reading) in enumerate(zip(answers, readings, strict=True)):
                answer["heat_maps"] = self._heat_maps(answer, reading, activations, image)
        return [Explanation.model_validate(answer) for answer in answers]

    def _settings(self, logits: Tensor, question: Question) -> list[tuple[int, bool]]:
        """For one image's logits, (concepts,)."""
        if not question.interventions:
            return []
        nearness = (logits / self._model.when_present).tolist()
        return sorted((max(group, key=nearness.__getitem__), present) for group, present in question.interventions)

    def _intervened(self, logits: Tensor, settings: list[tuple[int, bool]]) -> Tensor:
        """A concept that is already present, or at least as clearly absent as is typical, keeps its own logit."""
        concepts, states = map(torch.tensor, zip(*settings, strict=True))
        own = logits[concepts]
        present = torch.where(own > 0, own, self._model.when_present[concepts])
        absent = torch.minimum(own, self._model.when_absent[concepts])
        return logits.index_copy(0, concepts, torch.where(states, present, absent))

    def _answer(self, image: Input, reading: _Reading, question: Question) -> Fields:
        probabilities = reading.probabilities
        predictions = [
            {
                "label": self._classes[label],
                "probability": probabilities[label],
                **self._breakdown("logit", self._head[label], self._bias[label], reading, question.tau),
            }
            for label in _best(probabilities, question.top_k)
        ]
        black_box = self._verdict(reading.black_box)
        left, top, right, bottom = image.crop
        answer: Fields = {
            "image": image.name,
            "model": self._name,
            "model_version": self._version,
            "tau": question.tau,
            "predictions": predictions,
            "black_box": black_box | {"agrees": black_box["label"] == predictions[0]["label"]},
            "novelty": reading.novelty,
            "unfamiliar": not reading.novelty <= 1,  # true also where it is not a number
            "crop": {"left": left, "top": top, "right": right, "bottom": bottom},
        }
        if question.scores:
            answer["scores"] = dict(zip(self._names, reading.scores, strict=True))
            answer["present"] = [name for name, logit in zip(self._names, reading.used, strict=True) if logit > 0]
        if question.interventions:
            answer["interventions"] = [
                {
                    "concept_id": concept,
                    "name": self._names[concept],
                    "phrase": self._phrases[concept],
                    "present": present,
                    "found": reading.logits[concept] > 0,
                    "changed": reading.used[concept] != reading.logits[concept],
                }
                for concept, present in reading.interventions
            ]
        if question.why is not None or question.versus is not None:
            answer["contrast"] = self._contrast(reading, question)
        return answer

    def _verdict(self, probabilities: list[float]) -> Fields:
        highest = max(probabilities)
        return {"label": self._classes[probabilities.index(highest)], "probability": highest}

    def _breakdown(self, total: str, weights: Weights, bias: float, reading: _Reading, tau: float) -> Fields:
        """`total` names the field that holds the sum."""
        part = split(reading.scores, weights, tau)
        contributions = []
        for concept, covered in zip(part.concepts, part.covered, strict=True):
            score, weight = reading.scores[concept], weights[concept]
            contributions.append(
                {
                    "concept_id": concept,
                    "name": self._names[concept],
                    "phrase": self._phrases[concept],
                    "place": self._places[concept],
                    "score": score,
                    "weight": weight,
                    "contribution": score * weight,
                    "share": abs(score * weight) / part.size,
                    "cumulative_share": covered / part.size,
                    "present": reading.used[concept] > 0,
                    "weak": self._weak[concept],
                    "intervened": reading.used[concept] != reading.logits[concept],
                }
            )
        return {
            total: bias + part.total,
            "bias": bias,
            "ncc": len(contributions),
            "remainder": part.remainder,
            "contributions": contributions,
        }

    def _contrast(self, reading: _Reading, question: Question) -> Fields:
        # A side that the caller left open is the most probable class that is not on the other side.
        spare = (label for label in _best(reading.probabilities, 2) if label not in (question.why, question.versus))
        label, rival = (next(spare) if side is None else side for side in (question.why, question.versus))
        weights, bias = difference(self._head[label], self._head[rival]), self._bias[label] - self._bias[rival]
        return {
            "label": self._classes[label],
            "versus": self._classes[rival],
            "versus_probability": reading.probabilities[rival],
            **self._breakdown("margin", weights, bias, reading, question.tau),
        }

    def _heat_maps(self, answer: Fields, reading: _Reading, activations: Activations, image: int) -> list[Fields]:
        sums = [*answer["predictions"], *([answer["contrast"]] if "contrast" in answer else [])]
        listed = [item["concept_id"] for part in sums for item in part["contributions"]]
        found = [concept for concept, logit in enumerate(reading.logits) if logit > 0]
        # Scaled to its own peak, the map of a concept that is not there would point at something all the same.
        # So it must be found, or at least be stronger than in an average image.
        mapped = found + [concept for concept in listed if self._average[concept] < reading.logits[concept] <= 0]
        if (maps := heat(self._model, mapped, activations, image)) is None:
            return []
        _, rows, columns = maps.shape
        values = maps.flatten(1).round(decimals=3).tolist()
        grids, blank = dict(zip(mapped, values, strict=True)), [0.0] * (rows * columns)
        return [
            {"concept_id": i, "name": self._names[i], "rows": rows, "columns": columns, "values": grids.get(i, blank)}
            for i in dict.fromkeys(listed + found)
        ]


def _best(probabilities: list[float], count: int) -> list[int]:
    return nlargest(count, range(len(probabilities)), key=probabilities.__getitem__)


def _softmax(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.addmm(bias, inputs, weight.T).softmax(1)
