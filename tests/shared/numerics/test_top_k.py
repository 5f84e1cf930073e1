import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.numerics.top_k import TopK


@given(st.integers(0, 10_000), st.integers(0, 30), st.integers(1, 50))
def test_leaders_found_block_by_block_are_those_of_one_sort(seed, size, block):
    values = torch.randn(100, 3, generator=torch.Generator().manual_seed(seed))
    values[values < torch.tensor([-9, 1, 9])] = -torch.inf
    top = TopK(3, size)
    for rows in torch.arange(100).split(block):
        top.add(values[rows], rows)

    for column, own in enumerate(values.T):
        assert top.of(column).tolist() == own.argsort(descending=True)[: min(size, own.isfinite().sum())].tolist()
