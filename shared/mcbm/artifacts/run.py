"""A finished run: what went in, and what each stage made of it."""

from collections.abc import Sequence
from typing import Any

from mcbm.artifacts.concepts import Concepts
from mcbm.artifacts.data import Dataset, Features
from mcbm.artifacts.labels import Labels, Questionnaire
from mcbm.artifacts.model import ConceptLayer, Figures, Outcome
from mcbm.artifacts.places import Views
from mcbm.store import Artifact, Ref, Store


class Labelled(Artifact):
    """A run as far as its labels."""

    settings: dict[str, Any]  # `RunSettings`, as JSON so that a run still opens after a setting is retired
    dataset: Ref[Dataset]
    features: Ref[Features]
    embeddings: Views | None
    concepts: Ref[Concepts]
    labels: list[Ref[Labels]]
    llm: dict[str, Any] | None = None  # usage, cost and consistency, where an LLM named or labelled


class Audit(Questionnaire):
    """Questions about concepts by their names alone. It has no shards where no concept needs them."""

    concepts: Ref[Concepts]  # in their places, but with only the names that are asked about


class Run(Labelled):
    layer: Ref[ConceptLayer]
    outcome: Ref[Outcome]
    baselines: dict[str, Ref[Figures]]


def labelled_locally(concepts: Ref[Concepts], labels: Sequence[Ref[Labels]], store: Store) -> set[int]:
    """The concepts whose labels came from the local model."""
    book = store.load(concepts).phrasebook
    if book is None:
        return set()
    local = store.field(book, "model")
    shards = (store.load(ref) for ref in labels if store.field(ref, "annotator") == local)
    return {index for shard in shards for index in shard.concepts.unique_consecutive().tolist()}
