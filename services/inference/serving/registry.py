"""The models that a server holds, kept up to date with their source."""

import asyncio

from prometheus_client import Counter, Gauge
from pydantic import BaseModel, Field

from mcbm.artifacts.model import Evidence, Model
from mcbm.errors import ForbiddenError, NotFoundError
from mcbm.services.inference.explanation import Concept
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.serving.sources import ModelSource
from mcbm.serving.logs import log
from mcbm.store import Ref

_POLL_SECONDS = 2
_MODELS = Gauge("mcbm_models", "Models being served")
_FAILURES = Counter("mcbm_model_load_failures", "Attempts to list or load models that failed")


class ModelInfo(BaseModel):
    name: str
    version: str = Field(description="Changes whenever the model does")
    backbone: str
    black_box: str = Field(description="`checkpoint` or `probe`")
    classes: list[str]
    concepts: int
    tau: float
    annotators: list[str] = Field(description="Who labelled the concepts")
    examples: bool = Field(description="Whether this server shows example images")


class ConceptInfo(Concept):
    place: str = Field(description="Where it looks: `object`, `surroundings` or a part. Empty if that has no name")
    support: float | None = Field(
        description="Of the training images where it is found, the share that show its phrase, or the one withheld"
    )
    kind: str
    prevalence: float = Field(description="The share of training images on which the model finds it")
    auc: float | None = Field(description="ROC-AUC against the annotator's labels on test images")
    weak: bool = Field(description="The evidence that the concept means what its name says is weak")
    doubts: list[str] = Field(description="Why it is weak, or why its phrase is withheld")
    judge: str = Field(description="Whose labels `evidence` rests on")
    independent: bool = Field(description="Whether the judge is a person, or another model than the annotator")
    evidence: Evidence | None


class Registry:
    """A request keeps the predictor that it began with, so replacing one drops nothing."""

    def __init__(self, source: ModelSource, examples: bool = False) -> None:
        self._source, self._examples = source, examples
        self._models: dict[str, tuple[Ref[Model], Predictor]] = {}
        self._complaints: dict[str | None, str] = {}
        self.listed = False  # whether the source has ever answered

    def get(self, name: str) -> Predictor:
        models = self._models
        if name not in models:
            offer = f"This server has {', '.join(sorted(models)[:20])}." if models else "This server has none yet."
            raise NotFoundError(f"There is no model {name[:80]!r}. {offer}")
        return models[name][1]

    def describe_all(self) -> list[ModelInfo]:
        return [self.describe(predictor) for _, predictor in self._models.values()]

    def describe(self, predictor: Predictor) -> ModelInfo:
        model = predictor.model
        return ModelInfo(
            name=predictor.name,
            version=predictor.version,
            backbone=model.backbone.name,
            black_box=model.black_box,
            classes=model.classes,
            concepts=len(model.concepts),
            tau=model.tau,
            annotators=model.annotators,
            examples=self._examples,
        )

    def concepts(self, name: str) -> list[ConceptInfo]:
        cards = self.get(name).model.concepts
        return [ConceptInfo(concept_id=index, **card.model_dump()) for index, card in enumerate(cards)]

    async def examples(self, name: str, concept: str) -> tuple[int, str, list[bytes]]:
        """A concept's id, name and JPEG files."""
        predictor = self.get(name)
        if not self._examples:
            raise ForbiddenError("Example images are training photos. To show them, start the server with --examples.")
        index = predictor.concept_id(concept)
        return index, predictor.concepts[index], await asyncio.to_thread(predictor.example_files, index)

    def refresh(self) -> None:
        """Load and warm what is new. A model that fails leaves its predecessor serving."""
        try:
            names = self._source.names()
        except Exception as error:
            self._failed(None, error)
            return
        self._complaints.pop(None, None)
        for name in names:
            try:
                self._update(name)
                self._complaints.pop(name, None)
            except Exception as error:
                self._failed(name, error)
        self._models = {name: self._models[name] for name in names if name in self._models}
        self.listed = True
        _MODELS.set(len(self._models))

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.to_thread(self.refresh)

    def _update(self, name: str) -> None:
        ref = self._source.current(name)
        if name not in self._models or self._models[name][0] != ref:
            predictor = self._source.load(name, ref)
            predictor.warm_up()
            self._models = self._models | {name: (ref, predictor)}  # a new dictionary, as other threads read the old
            log.info("model loaded", model=name, version=predictor.version)

    def _failed(self, name: str | None, error: Exception) -> None:
        if self._source.required and not self.listed:
            raise error
        _FAILURES.inc()
        if self._complaints.get(name) != str(error):
            self._complaints[name] = str(error)
            log.error("model not loaded", model=name, error=str(error))
