"""Units with the same name, or nearly the same, are one concept."""

from collections.abc import Sequence

from torch import Tensor

from mcbm.artifacts.concepts import Concept


def merge(concepts: Sequence[Concept], embeddings: Tensor, cosine: float) -> list[Concept]:
    """Join each concept to the first earlier one whose name is alike; that one's name stays.

    `embeddings`, (concepts, width), are the names' and have unit norm. Only kept names are compared with, so a chain
    of small differences cannot join two names that are far apart.
    """
    kept: list[int] = []
    kept_embeddings = embeddings.clone()  # in its first rows
    units: dict[int, list[int]] = {}
    by_name: dict[str, int] = {}
    for index, concept in enumerate(concepts):
        owner = by_name.get(concept.name.casefold())
        if owner is None and kept:
            similarity = kept_embeddings[: len(kept)] @ embeddings[index]
            owner = kept[int(similarity.argmax())] if similarity.max() > cosine else None
        if owner is None:
            kept_embeddings[len(kept)] = embeddings[index]
            kept.append(owner := index)
        by_name[concept.name.casefold()] = owner
        units.setdefault(owner, []).extend(concept.units)
    return [concepts[index].model_copy(update={"units": sorted(units[index])}) for index in kept]
