"""From a batch of features to explanations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mcbm.artifacts.model import Model
from mcbm.backbone.runtime import Activations
from mcbm.services.inference.breakdown import Split, split
from mcbm.services.inference.explanation import Explanation
from mcbm.services.inference.heat_maps import heat
from mcbm.services.inference.question import Question
from mcbm.services.inference.reading import Input

# Plain dictionaries, turned into an `Explanation` in one call: building each part as a model costs several times more.
Fields = dict[str, Any]
_DOUBLED = ("weight", "bias", "mean", "std", "head_weight", "head_bias", "black_box_weight", "black_box_bias")


class _States(NamedTuple):
    """Each is (images, concepts)."""

    scores: np.ndarray
    found: np.ndarray  # present, as the model sees it
    present: np.ndarray  # present, after interventions


class Explainer:
    def __init__(self, model: Model, name: str, version: str) -> None:
        # Double precision keeps the sums exact to the printed digit, and the same in any batch.
        self._model = model.model_copy(update={field: getattr(model, field).double() for field in _DOUBLED})
        self._name, self._version, self._classes = name, version, model.classes
        self._names = [card.name for card in model.concepts]
        self._weak = [card.weak for card in model.concepts]
        self._head: np.ndarray = self._model.head_weight.numpy()
        self._bias: list[float] = model.head_bias.tolist()

    @torch.inference_mode()
    def explain(self, inputs: Sequence[Input], activations: Activations, question: Question) -> list[Explanation]:
        model, features, top_k = self._model, activations.features.double(), question.top_k
        logits = model.logits(features)
        found = logits.numpy() > 0
        scores = model.scores(self._intervened(logits, question) if question.interventions else logits)
        states = _States(scores.numpy(), found, _with_interventions(found, question))
        probabilities = _softmax(scores, model.head_weight, model.head_bias)
        ranking = np.argsort(-probabilities, axis=1, kind="stable")
        best = ranking[:, :top_k]
        splits = split(states.scores.repeat(top_k, 0), self._head[best.ravel()], question.tau)
        black_box = _softmax(features, model.black_box_weight, model.black_box_bias)
        columns = (best.tolist(), black_box.argmax(1).tolist(), model.novelty(activations.features).tolist())
        answers: list[Fields] = [
            {
                "image": image.name,
                "model": self._name,
                "model_version": self._version,
                "tau": question.tau,
                "predictions": [
                    {
                        "label": self._classes[label],
                        "probability": probabilities.item(row, label),
                        "logit": self._bias[label] + part.total,
                        **self._breakdown(part, self._bias[label], states, row),
                    }
                    for label, part in zip(labels, splits[row * top_k : (row + 1) * top_k], strict=True)
                ],
                "black_box": {
                    "label": self._classes[theirs],
                    "probability": black_box.item(row, theirs),
                    "agrees": theirs == labels[0],
                },
                "novelty": novelty,
                "unfamiliar": novelty > 1,
                "crop": dict(zip(("left", "top", "right", "bottom"), image.crop, strict=True)),
            }
            for row, (image, labels, theirs, novelty) in enumerate(zip(inputs, *columns, strict=True))
        ]
        if question.scores:
            self._add_scores(answers, states)
        if question.interventions:
            self._add_interventions(answers, logits, found, question)
        if question.why is not None or question.versus is not None:
            self._add_contrasts(answers, states, probabilities, ranking, question)
        if question.heat_maps and activations.maps is not None:
            for answer, maps, seen in zip(answers, activations.maps, found, strict=True):
                answer["heat_maps"] = self._heat_maps(answer, maps, seen)
        return [Explanation.model_validate(answer) for answer in answers]

    def _intervened(self, logits: Tensor, question: Question) -> Tensor:
        """A concept that is already as the caller wants it keeps its own logit."""
        found = logits > 0
        wanted = torch.from_numpy(_with_interventions(found.numpy(), question))
        typical = torch.where(wanted, self._model.when_present, self._model.when_absent)
        return torch.where(wanted == found, logits, typical.to(logits))

    def _breakdown(self, part: Split, bias: float, states: _States, row: int) -> Fields:
        return {
            "bias": bias,
            "ncc": len(part.concepts),
            "remainder": part.remainder,
            "contributions": [
                {
                    "concept_id": concept,
                    "name": self._names[concept],
                    "score": score,
                    "weight": weight,
                    "contribution": score * weight,
                    "share": abs(score * weight) / part.size,
                    "cumulative_share": covered / part.size,
                    "present": (present := states.present.item(row, concept)),
                    "weak": self._weak[concept],
                    "intervened": present != states.found.item(row, concept),
                }
                for concept, score, weight, covered in zip(*part[:4], strict=True)
            ],
        }

    def _add_scores(self, answers: list[Fields], states: _States) -> None:
        for answer, scores, present in zip(answers, states.scores.tolist(), states.present, strict=True):
            answer["scores"] = dict(zip(self._names, scores, strict=True))
            answer["present"] = [self._names[concept] for concept in present.nonzero()[0]]

    def _add_interventions(self, answers: list[Fields], logits: Tensor, found: np.ndarray, question: Question) -> None:
        untouched = _softmax(self._model.scores(logits), self._model.head_weight, self._model.head_bias)
        for answer, probabilities, seen in zip(answers, untouched, found.tolist(), strict=True):
            answer["original"] = {"label": self._classes[probabilities.argmax()], "probability": probabilities.max()}
            answer["interventions"] = [
                {"concept_id": index, "name": self._names[index], "present": present, "changed": present != seen[index]}
                for index, present in question.interventions
            ]

    def _add_contrasts(
        self, answers: list[Fields], states: _States, probabilities: np.ndarray, ranking: np.ndarray, question: Question
    ) -> None:
        def chosen(named: int | None, other: int | None) -> list[int]:
            """A side that the caller left open is the most probable class that is not on the other side."""
            if named is not None:
                return [named] * len(answers)
            return [second if first == other else first for first, second in ranking[:, :2].tolist()]

        labels, rivals = chosen(question.why, question.versus), chosen(question.versus, question.why)
        splits = split(states.scores, self._head[labels] - self._head[rivals], question.tau)
        for row, (label, rival, part) in enumerate(zip(labels, rivals, splits, strict=True)):
            bias = self._bias[label] - self._bias[rival]
            answers[row]["contrast"] = {
                "label": self._classes[label],
                "versus": self._classes[rival],
                "versus_probability": probabilities.item(row, rival),
                "margin": bias + part.total,
                **self._breakdown(part, bias, states, row),
            }

    def _heat_maps(self, answer: Fields, maps: Tensor, found: np.ndarray) -> list[Fields]:
        _, rows, columns = maps.shape
        if rows * columns == 1:
            return []
        sums = [*answer["predictions"], *([answer["contrast"]] if "contrast" in answer else [])]
        listed = [item["concept_id"] for part in sums for item in part["contributions"]]
        concepts = list(dict.fromkeys([*listed, *found.nonzero()[0].tolist()]))
        # Scaled to its own peak, the map of a concept that is not there would point at something all the same.
        grids = heat(maps, self._model.weight[concepts]).flatten(1).numpy() * found[concepts, None]
        return [
            {"concept_id": concept, "name": self._names[concept], "rows": rows, "columns": columns, "values": values}
            for concept, values in zip(concepts, grids.round(3).tolist(), strict=True)
        ]


def _with_interventions(found: np.ndarray, question: Question) -> np.ndarray:
    present = found.copy()
    for concept, state in question.interventions:
        present[:, concept] = state
    return present


def _softmax(inputs: Tensor, weight: Tensor, bias: Tensor) -> np.ndarray:
    return torch.nn.functional.linear(inputs, weight, bias).softmax(1).numpy()
