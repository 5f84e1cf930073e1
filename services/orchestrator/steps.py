"""Each stage's tasks, built from a run's settings and handed to its runner. `pipeline.py` puts them in order."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import Dataset, Extracted, Features
from mcbm.artifacts.labels import Labels, Questions
from mcbm.artifacts.model import ConceptLayer, Figures, Outcome
from mcbm.artifacts.places import Grounding, Inspections, Pooled, StoredLocator, inspections_in
from mcbm.artifacts.run import Audit, Labelled
from mcbm.artifacts.shards import ShardedMatrix, by_shard, photo_shards
from mcbm.llm.artifacts import Round
from mcbm.llm.tasks import ChooseFirstRound, PlanRound, SplitQuestions
from mcbm.sampling import inspected_sample
from mcbm.services.concept_namer.vocabulary.builtin import vocabulary_digest, words_digest
from mcbm.services.orchestrator.local_model import Local
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref
from mcbm.tasks import (
    Assemble,
    AssemblePlaces,
    ChooseImages,
    ChoosePhrases,
    DrawNames,
    Embed,
    Extract,
    FindSiblings,
    GroundPhrases,
    Inspect,
    LabelLocally,
    MeasureBaseline,
    NameByPlace,
    NameLocally,
    PlanAudit,
    Pool,
    TrainHead,
    TrainLayer,
    TrainLocator,
    TrainSae,
)


class NextRound(NamedTuple):
    plan: Ref[Round]
    questions: Ref[Questions]


class Steps:
    """A step that the run has taken before comes from the store."""

    def __init__(self, settings: RunSettings, runner: Runner) -> None:
        self.settings, self.runner, self.store = settings, runner, runner.store

    # Features and units

    def extract(self, source: Ref[Dataset]) -> list[Ref[Extracted]]:
        dataset = self.store.load(source)
        task = partial(Extract, backbone=dataset.backbone, precision=self.runner.precision(self.settings))
        return self.runner.map([task(photos=shard) for shard in _shards(dataset)])

    def assemble(self, source: Ref[Dataset], shards: list[Ref[Extracted]]) -> Ref[Features]:
        features = self.runner.run(Assemble(dataset=source, shards=shards))
        found = self.store.load(features)
        for name, reason in found.skipped.items():
            self.runner.progress.note(f"Skipped {name}: {reason}")
        for name, twin in found.repeats.items():
            self.runner.progress.note(f"Moved {name} to the split of {twin}, which has the same pixels.")
        return features

    def train_sae(self, features: Ref[Features]) -> Ref[Dictionary]:
        settings, precision = self.settings, self.runner.precision(self.settings)
        task = TrainSae(features=features, settings=settings.sae, seed=settings.seed, precision=precision)
        return self.runner.run(task)

    # Places

    def ground(self, source: Ref[Dataset], features: Ref[Features], like: Ref[Grounding] | None) -> Ref[Grounding]:
        found = self.store.load(features)
        task = GroundPhrases(
            thumbnails=self.store.save(found.thumbnails),
            rows=found.rows_to_learn_from[: GroundPhrases.images].tolist(),
            classes=found.classes,
            domain=self.settings.domain,
            vocabulary=self.store.field(source, "vocabulary"),
            model=self.runner.image_text_model(self.settings),
            part_model=self.runner.part_model(self.settings),
            builtin=vocabulary_digest(),
            like=like,
        )
        return self.runner.run(task)

    def inspect(self, features: Ref[Features], grounding: Ref[Grounding]) -> Local:
        settings, runner = self.settings, self.runner
        found, grounded, model = (
            self.store.load(features),
            self.store.load(grounding),
            runner.image_text_model(settings),
        )
        shards = list(by_shard(found.thumbnails.sizes, inspected_sample(found, settings.annotator.random_labels)))
        task = partial(Inspect, finder=grounded.finder, model=model, part_model=runner.part_model(settings))
        seen = runner.map([task(thumbnails=found.thumbnails.shards[i], offsets=offsets) for i, _, offsets in shards])
        inspections = Inspections(grounding=grounding, shards=seen, rows=[rows for _, rows, _ in shards])
        return Local(model, self.store.save(inspections), grounded.phrasebook)

    def train_locator(self, features: Ref[Features], local: Local) -> Ref[StoredLocator]:
        assert local.inspections is not None
        found, inspected = self.store.load(features), self.store.load(local.inspections).all_rows
        task = TrainLocator(
            thumbnails=self.store.save(found.thumbnails),
            rows=inspected[torch.isin(inspected, found.rows_to_learn_from)][: TrainLocator.images].tolist(),
            classes=len(found.classes),
            backbone=found.backbone,
            inspections=local.inspections,
            precision=self.runner.precision(self.settings),
        )
        return self.runner.run(task)

    def pool(self, source: Ref[Dataset], locator: Ref[StoredLocator]) -> list[Ref[Pooled]]:
        dataset, precision = self.store.load(source), self.runner.precision(self.settings)
        task = partial(Pool, backbone=dataset.backbone, locator=locator, precision=precision)
        return self.runner.map([task(photos=shard) for shard in _shards(dataset)])

    def assemble_places(
        self, features: Ref[Features], grounding: Ref[Grounding], locator: Ref[StoredLocator], shards: list[Ref[Pooled]]
    ) -> Ref[Features]:
        return self.runner.run(AssemblePlaces(features=features, grounding=grounding, locator=locator, shards=shards))

    # Names and labels

    def embed(self, features: Ref[Features]) -> Ref[ShardedMatrix]:
        model, thumbnails = self.runner.image_text_model(self.settings), self.store.load(features).thumbnails
        shards = self.runner.map([Embed(thumbnails=shard, model=model) for shard in thumbnails.shards])
        return self.store.save(ShardedMatrix(shards=shards, sizes=thumbnails.sizes))

    def choose_phrases(self, source: Ref[Dataset], features: Ref[Features], embeddings: Ref[ShardedMatrix]) -> Local:
        task = ChoosePhrases(
            features=features,
            embeddings=embeddings,
            domain=self.settings.domain,
            vocabulary=self.store.field(source, "vocabulary"),
            model=self.runner.image_text_model(self.settings),
            builtin=vocabulary_digest(),
        )
        return Local(task.model, embeddings, self.runner.run(task))

    def name_locally(self, features: Ref[Features], dictionary: Ref[Dictionary], local: Local) -> Ref[Concepts]:
        namer, seed, run = self.settings.namer, self.settings.seed, self.runner.run
        if seen := local.inspections:
            return run(NameByPlace(features=features, inspections=seen, dictionary=dictionary, settings=namer))
        return run(NameLocally(features=features, dictionary=dictionary, settings=namer, seed=seed, **local._asdict()))

    def draw_names(self, labelled: Labelled, count: int, local: Local) -> Ref[Concepts]:
        task = DrawNames(
            features=labelled.features,
            embeddings=local.embeddings,
            phrasebook=local.phrasebook,
            concepts=labelled.concepts,
            count=count,
            seed=self.settings.seed,
        )
        return self.runner.run(task)

    def find_siblings(self, concepts: Ref[Concepts], local: Local) -> Ref[Concepts]:
        task = FindSiblings(concepts=concepts, phrasebook=local.phrasebook, model=local.model, words=words_digest())
        return self.runner.run(task)

    def choose_images(self, features: Ref[Features], concepts: Ref[Concepts]) -> list[Ref[Questions]]:
        task = ChooseImages(
            features=features, concepts=concepts, settings=self.settings.annotator, seed=self.settings.seed
        )
        return self.store.load(self.runner.run(task)).shards

    def ask_about_all(self, features: Ref[Features], concepts: Ref[Concepts], local: Local) -> Audit:
        seen = local.inspections
        task = PlanAudit(features=features, concepts=concepts, labels=[], everything=True, inspections=seen)
        return self.store.load(self.runner.run(task))

    def ask_about_due(self, labelled: Labelled) -> Audit:
        task = PlanAudit(
            features=labelled.features,
            concepts=labelled.concepts,
            labels=labelled.labels,
            everything=False,
            inspections=inspections_in(labelled.embeddings),
        )
        return self.store.load(self.runner.run(task))

    def label_locally(
        self, shards: Sequence[Ref[Questions]], concepts: Ref[Concepts], local: Local
    ) -> list[Ref[Labels]]:
        task = partial(LabelLocally, concepts=concepts, embeddings=local.embeddings)
        return self.runner.map([task(questions=shard) for shard in shards])

    # An LLM's questions

    def first_questions(self, features: Ref[Features], concepts: Ref[Concepts]) -> list[Ref[Questions]]:
        """The first round, or the paper's whole sample."""
        llm, seed, run = self.settings.llm, self.settings.seed, self.runner.run
        if not self.store.load(concepts).concepts:  # no phrase fitted any unit
            return []
        if llm.in_rounds:
            chosen = run(ChooseFirstRound(features=features, concepts=concepts, settings=llm.rounds, seed=seed))
        else:
            # The local annotator's thousands of random labels are free. Here they would not be.
            sample = self.settings.annotator.model_copy(update={"random_labels": 0})
            whole = run(ChooseImages(features=features, concepts=concepts, settings=sample, seed=seed))
            chosen = run(SplitQuestions(questionnaire=whole))
        return self.store.load(chosen).shards

    def plan_round(
        self, features: Ref[Features], labels: Sequence[list[Ref[Labels]]], going: Mapping[int, NextRound | None]
    ) -> dict[int, NextRound]:
        """For those of the `going` groups of concepts that need another. Each comes with its last round."""
        task = partial(PlanRound, features=features, settings=self.settings.llm.rounds, layer=self.settings.layer)
        plans = self.runner.map(
            [task(labels=labels[group], previous=last.plan if last else None) for group, last in going.items()]
        )
        return {
            group: NextRound(plan, questions)
            for group, plan in zip(going, plans, strict=True)
            if (questions := self.store.load(plan).questions)
        }

    # The model

    def train_layer(
        self,
        features: Ref[Features],
        concepts: Ref[Concepts],
        labels: list[Ref[Labels]],
        audits: list[Ref[Labels]] | None,
    ) -> Ref[ConceptLayer]:
        """With `audits` None, the names are not meant to be true, and none is dropped for failing."""
        settings = self.settings.layer
        if audits is None:
            settings = settings.model_copy(update={"drop_failed": False})
        task = TrainLayer(features=features, concepts=concepts, labels=labels, audits=audits or [], settings=settings)
        return self.runner.run(task)

    def train_head(self, features: Ref[Features], layer: Ref[ConceptLayer]) -> Ref[Outcome]:
        settings = self.settings
        task = TrainHead(
            features=features,
            layer=layer,
            ncc=settings.ncc,
            precision=self.runner.precision(settings),
            settings=settings.head,
            seed=settings.seed,
        )
        return self.runner.run(task)

    def measure_baselines(
        self, features: Ref[Features], layer: Ref[ConceptLayer], random_names: Ref[ConceptLayer] | None
    ) -> dict[str, Ref[Figures]]:
        settings = self.settings
        task = partial(MeasureBaseline, features=features, ncc=settings.ncc, settings=settings.head, seed=settings.seed)
        tasks = {"random_layer": task(layer=layer, randomise=True)}
        if random_names:
            tasks["random_names"] = task(layer=random_names, randomise=False)
        return dict(zip(tasks, self.runner.map(list(tasks.values())), strict=True))


def _shards(dataset: Dataset) -> list[list[str]]:
    return photo_shards(dataset.photos["digest"].to_pylist())
