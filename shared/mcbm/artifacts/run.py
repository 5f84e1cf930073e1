"""A finished run: what went in, and what each stage made of it."""

from typing import Any

from mcbm.artifacts.concepts import Concepts
from mcbm.artifacts.data import Dataset, Features
from mcbm.artifacts.labels import Labels
from mcbm.artifacts.model import ConceptLayer, Figures, Outcome
from mcbm.artifacts.shards import ShardedMatrix
from mcbm.store import Artifact, Ref


class Labelled(Artifact):
    """A run as far as its labels."""

    settings: dict[str, Any]  # `RunSettings`, as JSON so that a run still opens after a setting is retired
    dataset: Ref[Dataset]
    features: Ref[Features]
    embeddings: Ref[ShardedMatrix] | None
    concepts: Ref[Concepts]
    labels: list[Ref[Labels]]
    llm: dict[str, Any] | None = None  # usage, cost and consistency, where an LLM named or labelled


class Run(Labelled):
    layer: Ref[ConceptLayer]
    outcome: Ref[Outcome]
    baselines: dict[str, Ref[Figures]]
