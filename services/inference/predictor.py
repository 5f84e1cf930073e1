"""The one way from an image to an explanation, behind every interface."""

import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mcbm.artifacts.model import Model
from mcbm.backbone.runtime import Backbone
from mcbm.compute import best_device, best_precision
from mcbm.errors import InputError, McbmError
from mcbm.images import decode, read_bytes
from mcbm.run_folder import RunFolder
from mcbm.services.inference.breakdown import breakdown
from mcbm.services.inference.explanation import Explanation

Source = str | PathLike[str] | bytes | Image.Image
_BATCH = 32


class Input(NamedTuple):
    name: str
    pixels: np.ndarray  # (height, width, 3), as the backbone takes them


class Predictor:
    """A trained concept model. It is safe to share between threads."""

    def __init__(self, model: Model, name: str) -> None:
        self.model, self.name = model, name
        self.classes = model.classes
        self.concepts = [card.name for card in model.concepts]
        device = best_device()
        precision = best_precision(device) if model.precision == "bfloat16" else model.precision
        self._backbone = Backbone(model.backbone, model.backbone_blob, device, precision)
        # Double precision keeps the sums exact to the printed digit, and the same in any batch.
        self._head = model.head_weight.double()

    def explain(self, image: Source, *, top_k: int = 1, tau: float | None = None, scores: bool = False) -> Explanation:
        """Explain one image: a path, a file's bytes, or a Pillow image.

        Args:
            top_k: how many classes to explain, most probable first.
            tau: the share of the contributions that the listed concepts must cover. By default, as in training.
            scores: also return every concept's score.
        """
        (result,) = self.explain_all([image], top_k=top_k, tau=tau, scores=scores)
        if isinstance(result, McbmError):
            raise result
        return result

    def explain_all(
        self, images: Iterable[Source], *, top_k: int = 1, tau: float | None = None, scores: bool = False
    ) -> Iterator[Explanation | McbmError]:
        """Explain many images in batches, in order. One that cannot be read yields its error, and the rest go on."""
        tau = self.model.tau if tau is None else tau
        if not 0 < tau <= 1:
            raise InputError(f"tau is {tau}. It is a share of the contributions: above 0 and at most 1.")
        if top_k < 1:
            raise InputError(f"top_k is {top_k}. Ask for at least one class.")
        remaining = iter(images)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while batch := list(pool.map(self._read, islice(remaining, _BATCH))):
                inputs = [item for item in batch if isinstance(item, Input)]
                pairs = zip(inputs, self._features(inputs), strict=True)
                for item in batch:
                    yield self._explain(*next(pairs), top_k, tau, scores) if isinstance(item, Input) else item

    def _read(self, source: Source) -> Input | McbmError:
        preprocess = self.model.backbone.preprocess
        name = "image" if isinstance(source, bytes | Image.Image) else str(source)
        try:
            return Input(name, preprocess.pixels(decode(_file_bytes(source), preprocess.min_side)))
        except McbmError as error:
            return type(error)(f"{name}: {error}")

    def _features(self, inputs: Sequence[Input]) -> Tensor:
        if not inputs:
            return torch.empty(0)
        return self._backbone.run(torch.from_numpy(np.stack([item.pixels for item in inputs]))).features.double()

    def _explain(self, image: Input, features: Tensor, top_k: int, tau: float, with_scores: bool) -> Explanation:
        concept_logits = self.model.logits(features[None])
        scores = self.model.scores(concept_logits)[0]
        probabilities = (self._head @ scores + self.model.head_bias).softmax(0)
        explanation = Explanation(
            image=image.name,
            model=self.name,
            tau=tau,
            predictions=[
                breakdown(
                    self.classes[index],
                    float(probabilities[index]),
                    scores=scores,
                    present=concept_logits[0] > 0,
                    weight=self._head[index],
                    bias=float(self.model.head_bias[index]),
                    names=self.concepts,
                    tau=tau,
                )
                for index in probabilities.argsort(descending=True, stable=True)[:top_k].tolist()
            ],
            scores=dict(zip(self.concepts, scores.tolist(), strict=True)) if with_scores else None,
        )
        explanation._seen = Image.fromarray(image.pixels)
        return explanation


def _file_bytes(source: Source) -> bytes:
    if not isinstance(source, Image.Image):
        return source if isinstance(source, bytes) else read_bytes(Path(source))
    # Through a lossless file, so that rotation, profiles and odd modes are read by the same code as in training.
    buffer = io.BytesIO()
    kind = "PNG" if source.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else "TIFF"
    source.save(buffer, kind, compress_level=0, exif=source.getexif(), icc_profile=source.info.get("icc_profile"))
    return buffer.getvalue()


def load(run: str | PathLike[str]) -> Predictor:
    """Open the model in a run folder. This needs no network."""
    folder = RunFolder(Path(run))
    return Predictor(folder.model(folder.current()), folder.name)
