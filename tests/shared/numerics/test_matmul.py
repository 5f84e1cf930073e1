import pytest
import torch

from mcbm.numerics.matmul import linear

LAYOUTS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T.contiguous().T,
    "sliced": lambda x: torch.nn.functional.pad(x, (0, 1))[:, :-1],
}


@pytest.mark.parametrize("inputs_layout", LAYOUTS)
@pytest.mark.parametrize("weight_layout", LAYOUTS)
def test_a_large_product_is_right_in_any_layout(inputs_layout, weight_layout):
    inputs, weight, bias = torch.randn(300, 200), torch.randn(150, 200), torch.randn(150, 2)[:, 0]

    found = linear(LAYOUTS[inputs_layout](inputs), LAYOUTS[weight_layout](weight), bias)

    torch.testing.assert_close(found.double(), inputs.double() @ weight.double().T + bias, atol=1e-4, rtol=0)
