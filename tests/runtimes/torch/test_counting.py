import pytest
import torch
from torch.nn import functional

from infermeter.runtimes.torch.counting import WorkCounter


def counted(call):
    with WorkCounter() as counter:
        call()
    return counter


def gradient(function, *shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    output = function(*inputs)
    return lambda: torch.autograd.grad(output, inputs, torch.ones_like(output))


X, W = torch.randn(8, 16), torch.randn(16, 32)
ENDS = torch.tensor([3, 8], dtype=torch.int32)
CALLS = {
    "inference mode": (torch.inference_mode()(lambda: functional.linear(X, W.T)), 2 * 8 * 16 * 32),
    "in place": (lambda: torch.zeros(8, 32).addmm_(X, W), 2 * 8 * 16 * 32),
    "summed batches": (lambda: torch.addbmm(X @ W, X.expand(3, 8, 16), W.expand(3, 16, 32)), 4 * 2 * 8 * 16 * 32),
    "integers": (lambda: torch._int_mm(X.char(), W.char()), 2 * 8 * 16 * 32),
    "experts": (lambda: torch._grouped_mm(X, torch.randn(2, 16, 32), ENDS), 2 * 8 * 16 * 32),
    "depthwise gradients": (
        gradient(lambda x, w: functional.conv2d(x, w, padding=1, groups=4), (2, 4, 5, 5), (4, 1, 3, 3)),
        2 * 2 * (2 * 4 * 5 * 5) * 9,
    ),
    "attention's gradients": (
        gradient(functional.scaled_dot_product_attention, *[(1, 2, 7, 8)] * 3),
        5 * 2 * (2 * 7 * 7 * 8),
    ),
    "no product": (lambda: functional.interpolate(X[None, None].softmax(0), scale_factor=2, mode="bilinear"), 0),
}


@pytest.mark.parametrize("name", CALLS)
def test_flops_match_hand_calculation(name):
    call, flops = CALLS[name]
    counter = counted(call)
    assert (counter.flops, counter.uncounted) == (flops, [])


def test_a_product_without_a_formula_is_named():
    assert counted(lambda: functional.bilinear(X, X, torch.randn(4, 16, 16))).uncounted == ["_trilinear"]
    sparse = X.to_sparse()
    assert counted(lambda: torch.mm(sparse, W)).uncounted == ["mm"]


def test_a_table_counts_for_the_rows_that_are_read():
    rows = torch.tensor([[1, 5]])
    assert counted(lambda: W.index_select(0, rows[0])).bytes_read([W]) == 2 * 32 * 4
    assert counted(lambda: functional.embedding_bag(rows, W)).bytes_read([W]) == 2 * 32 * 4
    assert counted(lambda: W[:1] + 1).bytes_read([W]) == 32 * 4
    assert counted(lambda: W.sum(0) + W[rows]).bytes_read([W]) == W.nbytes
    assert counted(lambda: torch.mul(W, 1, out=W)).bytes_read([W]) == W.nbytes
