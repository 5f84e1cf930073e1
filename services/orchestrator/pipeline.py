"""The order of the stages, written once for every way of running them."""

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import Dataset, Features
from mcbm.artifacts.labels import Labels
from mcbm.artifacts.run import Labelled, Run
from mcbm.artifacts.shards import ShardedMatrix, photo_shards
from mcbm.errors import InputError
from mcbm.services.orchestrator.auditing import as_judge
from mcbm.services.orchestrator.llm.session import Consultant
from mcbm.services.orchestrator.local_model import embed
from mcbm.services.orchestrator.modelling import build_model
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import Precision, RunSettings
from mcbm.store import Ref
from mcbm.tasks import (
    Assemble,
    ChooseImages,
    Extract,
    FindSiblings,
    LabelLocally,
    NameLocally,
    TrainSae,
)


def run_pipeline(source: Ref[Dataset], settings: RunSettings, runner: Runner, account: str | None = None) -> Ref[Run]:
    """`account` names the ledger that the LLM's budget is counted in. By default, a data set's runs share one."""
    vocabulary, llm = runner.store.load(source).vocabulary, settings.llm
    if llm.names and vocabulary is not None:
        raise InputError("--vocabulary is for the local namer. Leave it out, or set llm.use to `labels`.")
    if llm.model is None and settings.recipe == "paper":
        runner.progress.note("The paper names and labels with an LLM. Without --llm, the local model does both.")
    # These come first, so that a bad key or a failed download wastes no work.
    consultant = Consultant(settings, runner, account or source.digest) if llm.model else None
    model = None if llm.names and llm.labels else runner.image_text_model(settings)
    if settings.judge:
        runner.image_text_model(as_judge(settings))

    features, dictionary = find_units(source, settings, runner)
    local = embed(features, vocabulary, settings, runner) if model else None
    if consultant and llm.names:
        concepts = consultant.name(features, dictionary)
        if local:
            concepts = runner.run(FindSiblings(concepts=concepts, phrasebook=local.phrasebook, model=local.model))
    else:
        assert local is not None
        concepts = runner.run(
            NameLocally(
                features=features, dictionary=dictionary, settings=settings.namer, seed=settings.seed, **local._asdict()
            )
        )
    if consultant and llm.labels:
        labels = consultant.label(features, concepts)
    else:
        assert local is not None
        labels = _label_locally(features, concepts, local.embeddings, settings, runner)

    labelled = Labelled(
        settings=settings.model_dump(mode="json"),
        dataset=source,
        features=features,
        embeddings=local.embeddings if local else None,
        concepts=concepts,
        labels=labels,
        llm=consultant.summary(features, concepts) if consultant else None,
    )
    return build_model(labelled, settings, runner)


def extraction_tasks(dataset: Dataset, precision: Precision) -> list[Extract]:
    shards = photo_shards(dataset.photos["digest"].to_pylist())
    return [Extract(photos=shard, backbone=dataset.backbone, precision=precision) for shard in shards]


def find_units(source: Ref[Dataset], settings: RunSettings, runner: Runner) -> tuple[Ref[Features], Ref[Dictionary]]:
    extracted = runner.map(extraction_tasks(runner.store.load(source), runner.precision(settings)))
    features = runner.run(Assemble(dataset=source, shards=extracted))
    found = runner.store.load(features)
    for name, reason in found.skipped.items():
        runner.progress.note(f"Skipped {name}: {reason}")
    for name, twin in found.repeats.items():
        runner.progress.note(f"Moved {name} to the split of {twin}, which has the same pixels.")
    task = TrainSae(features=features, settings=settings.sae, seed=settings.seed, precision=runner.precision(settings))
    return features, runner.run(task)


def _label_locally(
    features: Ref[Features],
    concepts: Ref[Concepts],
    embeddings: Ref[ShardedMatrix],
    settings: RunSettings,
    runner: Runner,
) -> list[Ref[Labels]]:
    chosen = runner.run(
        ChooseImages(features=features, concepts=concepts, settings=settings.annotator, seed=settings.seed)
    )
    shards = runner.store.load(chosen).shards
    return runner.map([LabelLocally(questions=shard, concepts=concepts, embeddings=embeddings) for shard in shards])
