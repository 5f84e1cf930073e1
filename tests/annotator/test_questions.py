import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.services.annotator.questions import by_image

ROWS = st.sets(st.integers(0, 5000), min_size=1, max_size=30).map(sorted)


@given(st.lists(ROWS, min_size=1, max_size=4), st.sampled_from([0, 10, 2500]))
def test_every_pair_is_asked_once_and_an_image_lies_in_one_shard(targeted, shared):
    concepts, random = 2 * torch.arange(len(targeted)), torch.randperm(5000)[:shared]

    shards = list(by_image(concepts, random, [torch.tensor(rows) for rows in targeted]))

    asked = [pair for shard in shards for pair in zip(*(values.tolist() for _, values in shard), strict=True)]
    chance = set(random.tolist())
    assert sorted(asked) == [
        (2 * place, row, row in own, row in chance)
        for place, own in enumerate(targeted)
        for row in sorted(chance | set(own))
    ]
    assert sum(len(shard.rows.unique()) for shard in shards) == len({row for _, row, _, _ in asked})
