"""Get the local image-text model ready to name or to label a run's images."""

from typing import NamedTuple

from mcbm.artifacts.data import Features
from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.artifacts.shards import ShardedMatrix
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref
from mcbm.tasks import ChoosePhrases, Embed, ImageTextModel


class Local(NamedTuple):
    model: ImageTextModel
    embeddings: Ref[ShardedMatrix]
    phrasebook: Ref[Phrasebook]


def embed(features: Ref[Features], vocabulary: list[str] | None, settings: RunSettings, runner: Runner) -> Local:
    """Whatever the run has already embedded with this model comes from the store."""
    model, thumbnails = runner.image_text_model(settings), runner.store.load(features).thumbnails
    shards = runner.map([Embed(thumbnails=shard, model=model) for shard in thumbnails.shards])
    embeddings = runner.store.save(ShardedMatrix(shards=shards, sizes=thumbnails.sizes))
    phrasebook = runner.run(
        ChoosePhrases(
            features=features, embeddings=embeddings, domain=settings.domain, vocabulary=vocabulary, model=model
        )
    )
    return Local(model, embeddings, phrasebook)
