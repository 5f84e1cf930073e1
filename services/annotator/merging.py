"""Labels for a concept that a reviewer has merged from several."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mcbm.artifacts.label_table import LabelTable, label_table
from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED, Labels, some_of


def labels_of_any(own: Sequence[Labels], members: Sequence[int], source: int) -> list[Labels]:
    """Labels for "any of the members": from all labellers together, and from people where they answered for each."""
    if not own:
        return []
    rows = torch.cat([shard.rows for shard in own]).long().unique()
    models, people = ([shard for shard in own if (shard.standing == "person") == human] for human in (False, True))
    made = []
    for credited, used in ((models, own), (people, people)):
        if not credited:
            continue
        table = _columns(used, members, rows)
        standing = next((shard.standing for shard in credited if shard.standing == "lay model"), credited[0].standing)
        labels = Labels(
            concepts=torch.full_like(rows, source).int(),
            rows=rows.int(),
            targeted=table.targeted.any(1),
            random=table.random.all(1),
            values=any_present(table.values),
            annotator=" and ".join(dict.fromkeys(shard.annotator for shard in credited)),
            standing=standing,
        )
        # A person who was asked about one member must not seem to have confirmed the others.
        asked = table.asked.all(1) if standing == "person" and models else table.asked.any(1)
        made.append(some_of(labels, asked))
    return made


def _columns(shards: Sequence[Labels], members: Sequence[int], rows: Tensor) -> LabelTable:
    tables = [label_table(shards, member, member + 1, rows)[1:] for member in members]
    return LabelTable(rows, *(torch.cat(parts, 1) for parts in zip(*tables, strict=True)))


def any_present(values: Tensor) -> Tensor:
    """Ternary (images, concepts) to (images,): present if any is, absent if all are, and otherwise unknown."""
    unknown_or_absent = torch.where((values == ABSENT).all(1), ABSENT, UNLABELLED)
    return torch.where((values == PRESENT).any(1), PRESENT, unknown_or_absent).to(values.dtype)
