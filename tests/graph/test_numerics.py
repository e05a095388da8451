import weakref

import pytest
import torch

from gda.graph.numerics import concatenate_blocks


@pytest.mark.parametrize("size", [1, 3, 7, 10])
def test_blocks_are_joined_in_order_with_their_gradients(size):
    x = torch.arange(14.0).view(7, 2).requires_grad_()
    joined = concatenate_blocks((block.square() for block in x.split(size)), 7)
    assert torch.equal(joined, x.square())
    assert torch.equal(torch.autograd.grad(joined.sum(), x)[0], 2 * x)


def test_blocks_are_not_retained():
    alive = weakref.WeakValueDictionary()

    def create_block(index):
        alive[index] = block = torch.tensor([len(alive)])
        return block

    assert concatenate_blocks(map(create_block, range(20)), 20).max() <= 2


def test_missing_rows_raise_an_error():
    with pytest.raises(ValueError, match="Expected 5 rows, but the blocks have 4"):
        concatenate_blocks(torch.ones(4).split(2), 5)
