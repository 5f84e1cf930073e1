import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.services.annotator.merging import any_present


@given(st.lists(st.sampled_from([1, 0, -1]), min_size=1, max_size=4))
def test_any_of_several_labels_is_known_only_if_every_reading_of_the_unknowns_agrees(labels):
    least, most = any(label == 1 for label in labels), any(label != 0 for label in labels)

    assert any_present(torch.tensor([labels])).item() == (int(least) if least == most else -1)
