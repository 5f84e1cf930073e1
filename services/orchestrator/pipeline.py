"""The order of the stages, written once for every way of running them."""

from mcbm.artifacts.data import Dataset
from mcbm.artifacts.run import Labelled, Run
from mcbm.artifacts.shards import ShardedMatrix, photo_shards
from mcbm.services.orchestrator.modelling import build_model
from mcbm.services.orchestrator.runner import Runner
from mcbm.settings import RunSettings
from mcbm.store import Ref
from mcbm.tasks import (
    Assemble,
    ChooseImages,
    ChoosePhrases,
    Embed,
    Extract,
    LabelLocally,
    NameLocally,
    TrainSae,
)


def run_pipeline(source: Ref[Dataset], settings: RunSettings, runner: Runner) -> Ref[Run]:
    store, seed = runner.store, settings.seed
    dataset = store.load(source)
    precision = runner.precision(settings)
    local_model = runner.image_text_model(settings)  # first, so that a failed download wastes no work

    shards = photo_shards(dataset.photos["digest"].to_pylist())
    extracted = runner.map([Extract(photos=shard, backbone=dataset.backbone, precision=precision) for shard in shards])
    features = runner.run(Assemble(dataset=source, shards=extracted))
    assembled = store.load(features)
    for name, reason in assembled.skipped.items():
        runner.progress.note(f"Skipped {name}: {reason}")

    dictionary = runner.run(TrainSae(features=features, settings=settings.sae, seed=seed))

    embedded = runner.map([Embed(thumbnails=shard, model=local_model) for shard in assembled.thumbnails.shards])
    embeddings = store.save(ShardedMatrix(shards=embedded, sizes=assembled.thumbnails.sizes))
    phrasebook = runner.run(
        ChoosePhrases(
            features=features,
            embeddings=embeddings,
            domain=settings.domain,
            vocabulary=dataset.vocabulary,
            model=local_model,
        )
    )
    concepts = runner.run(
        NameLocally(
            features=features,
            embeddings=embeddings,
            dictionary=dictionary,
            phrasebook=phrasebook,
            model=local_model,
            settings=settings.namer,
            seed=seed,
        )
    )

    questions = runner.run(ChooseImages(features=features, concepts=concepts, settings=settings.annotator, seed=seed))
    labels = runner.map(
        [
            LabelLocally(questions=shard, concepts=concepts, embeddings=embeddings)
            for shard in store.load(questions).shards
        ]
    )

    labelled = Labelled(
        settings=settings.model_dump(mode="json"),
        dataset=source,
        features=features,
        embeddings=embeddings,
        concepts=concepts,
        labels=labels,
    )
    return build_model(labelled, settings, runner)
