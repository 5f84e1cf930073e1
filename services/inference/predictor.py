"""The one way from an image to an explanation, behind every interface."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from PIL import Image

from mcbm.artifacts.model import Gallery, Model
from mcbm.errors import InputError, McbmError, NotFoundError
from mcbm.models.backbone.locator import Locator
from mcbm.models.backbone.runtime import Activations, Backbone
from mcbm.numerics.device import best_device, best_precision
from mcbm.run_folder import RunFolder
from mcbm.services.inference.examples import Examples
from mcbm.services.inference.explainer import Explainer
from mcbm.services.inference.explanation import Explanation
from mcbm.services.inference.names import ConceptNames, Names
from mcbm.services.inference.question import Options, Question, resolve
from mcbm.services.inference.reading import Input, Source, as_text, name_of, read
from mcbm.services.inference.render.overlay import as_jpeg
from mcbm.store import Ref

_BATCH = 32


class Predictor:
    """A trained concept model. It is safe to share between threads.

    `explain` and `explain_all` are made of three steps, which a server calls itself: `question`, `read` and `answer`.
    """

    def __init__(
        self, model: Model, name: str, ref: Ref[Model] | None = None, gallery: Callable[[], Gallery] | None = None
    ) -> None:
        self.model, self.name, self.version = model, as_text(name), ref.digest[:12] if ref else ""
        self.classes = model.classes
        self.concepts = [card.name for card in model.concepts]
        self.phrases = [card.phrase for card in model.concepts]
        device = best_device()
        precision = best_precision(device) if model.precision == "bfloat16" else model.precision
        self.backbone = Backbone(model.backbone, model.backbone_blob, device, precision)
        self._locator = Locator.from_bytes(model.locator, device) if model.locator else None
        self._explainer = Explainer(model, self.name, self.version)
        self._concepts, self._classes = ConceptNames(model.concepts), Names("class", self.classes)
        # Not `self.see`: in a cycle, a server's replaced model would hold its memory until a full collection.
        see = partial(self.backbone.run, maps=True, locator=self._locator)
        self._examples = gallery and Examples(model, gallery, see)

    def __repr__(self) -> str:
        return f"<Predictor {self.name!r}: {len(self.classes)} classes, {len(self.concepts)} concepts>"

    def explain(self, image: Source, **options: Unpack[Options]) -> Explanation:
        """Explain one image: a path, a file's bytes, or a Pillow image.

        Args:
            top_k: how many classes to explain, most probable first. By default, one.
            tau: the share of the contributions that the listed concepts must cover. By default, as in training.
            scores: also return every concept's score, and which concepts are present.
            heat_maps: also return where each concept is. `Explanation.overlay` draws one.
            set: interventions, such as `{"red crown": "absent"}`. A concept is a name, an id or a phrase.
                A phrase that is set absent switches off every concept that has it.
            versus: also explain why the prediction is not this class.
            why: the class to compare with `versus`, if not the prediction.
        """
        question = self.question(**options)
        if isinstance(item := self.read(image), McbmError):
            raise item
        (explanation,) = self.answer([item], [question])
        explanation.remember(item.pixels)
        return explanation

    def explain_all(self, images: Iterable[Source], **options: Unpack[Options]) -> Iterator[Explanation | McbmError]:
        """Explain many images in batches, in order. One that cannot be read yields its error, and the rest go on."""
        if isinstance(images, str | bytes | PathLike):
            raise InputError("explain_all takes a list of images. For one image, call explain.")
        return self._explain_all(iter(images), self.question(**options))

    def _explain_all(self, images: Iterator[Source], question: Question) -> Iterator[Explanation | McbmError]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while batch := list(pool.map(self.read, islice(images, _BATCH))):
                inputs = [item for item in batch if isinstance(item, Input)]
                answers = iter(self.answer(inputs, [question] * len(inputs)))
                yield from (next(answers) if isinstance(item, Input) else item for item in batch)

    def examples(self, concept: str | int, *, marked: bool = True) -> list[Image.Image]:
        """A concept's clearest training images. If it reads a place, its heat map is `marked` on them."""
        return [Image.open(io.BytesIO(jpeg)) for jpeg in self.example_files(concept, marked=marked)]

    def example_files(self, concept: str | int, *, marked: bool = True) -> list[bytes]:
        index = self.concept_id(concept)
        if self._examples is None:
            raise NotFoundError(f"The model {self.name} came without example images.")
        return self._examples.files(index, marked=marked)

    def concept_id(self, concept: str | int) -> int:
        return self._concepts.index(concept)

    def question(self, **options: Unpack[Options]) -> Question:
        return resolve(options, self._concepts, self._classes, self.model.tau)

    def read(self, source: Source, name: str | None = None) -> Input | McbmError:
        """Decode and resize. An error is returned, not raised, since it must not fail the rest of a batch."""
        name = name or name_of(source)
        try:
            return read(source, name, self.model.backbone.preprocess)
        except McbmError as error:
            return type(error)(f"{name}: {error}")

    def answer(self, inputs: Sequence[Input], questions: Sequence[Question]) -> list[Explanation]:
        """One explanation for each input. None depends on what else is in the batch."""
        groups: dict[Question, list[int]] = {}
        for index, question in enumerate(questions):
            groups.setdefault(question, []).append(index)
        answers: dict[int, Explanation] = {}
        for question, members in groups.items():
            group = [inputs[index] for index in members]
            pixels = torch.from_numpy(np.stack([item.pixels for item in group]))
            activations = self.see(pixels, maps=question.heat_maps)
            answers.update(zip(members, self.interpret(group, activations, question), strict=True))
        return [answers[index] for index in range(len(inputs))]

    def see(self, pixels: torch.Tensor, *, maps: bool) -> Activations:
        """Everything that the backbone gives for uint8 (images, height, width, 3) pixels."""
        return self.backbone.run(pixels, maps, self._locator)

    def interpret(self, inputs: Sequence[Input], activations: Activations, question: Question) -> list[Explanation]:
        """Everything that follows the backbone."""
        return self._explainer.explain(inputs, activations, question)

    def warm_up(self) -> None:
        """Pay the first call's costs: loading the decoder and compiling kernels."""
        jpeg = as_jpeg(Image.new("RGB", (64, 48), "grey"))
        for heat_maps in (False, True):
            self.explain(jpeg, heat_maps=heat_maps).to_json()


def load(run: str | PathLike[str]) -> Predictor:
    """Open the model in a run folder. This needs no network."""
    folder = RunFolder(Path(run))
    return open_model(folder, folder.current(), folder.name)


def open_model(folder: RunFolder, ref: Ref[Model], name: str) -> Predictor:
    return Predictor(folder.model(ref), name, ref, lambda: folder.gallery(ref))
