import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.artifacts.labels import Labels
from mcbm.services.annotator.merging import any_present, labels_of_any


@given(st.lists(st.sampled_from([1, 0, -1]), min_size=1, max_size=4))
def test_any_of_several_labels_is_known_only_if_every_reading_of_the_unknowns_agrees(labels):
    least, most = any(label == 1 for label in labels), any(label != 0 for label in labels)

    assert any_present(torch.tensor([labels])).item() == (int(least) if least == most else -1)


def shard(concept, rows, values, standing="model"):
    return Labels(
        concepts=torch.full((len(rows),), concept),
        rows=torch.tensor(rows),
        targeted=torch.zeros(len(rows), dtype=torch.bool),
        random=torch.ones(len(rows), dtype=torch.bool),
        values=torch.tensor(values, dtype=torch.int8),
        annotator=standing,
        standing=standing,
    )


def test_only_images_that_every_member_was_asked_about_are_a_fair_sample():
    inspected, table = shard(0, [0, 1], [1, 0]), shard(1, [0, 1, 2, 3], [0, 0, 1, 0], "person")

    together, by_people = labels_of_any([inspected, table], [0, 1], source=2)

    assert together.values.tolist() == [1, 0, 1, -1]
    assert together.random.tolist() == [True, True, False, False]
    assert len(by_people.rows) == 0
