import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from effselect.training.row_adam import RowAdam, RowGradients
from effselect.training.workers import cpu_workers

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def assert_equals_sparse_adam(seed, rows, occurrences, dim=8, device="cpu", with_tensors=False):
    random = np.random.default_rng(seed)
    start = torch.from_numpy(random.standard_normal((rows, dim), np.float32))
    reference = torch.nn.Embedding.from_pretrained(start.clone(), freeze=False, sparse=True)
    sparse_adam = torch.optim.SparseAdam(reference.parameters(), 0.05, eps=1e-3)
    optimiser = RowAdam(start.to(device), 1e-3)
    if with_tensors:
        optimiser.uses_compiled_loops = lambda: False
    with cpu_workers() as workers:
        for number in range(1, 6):
            ids = (rows * random.random(occurrences) ** 3).astype(np.int32)
            gradients = torch.from_numpy(random.standard_normal((occurrences, dim), np.float32))
            sparse_adam.zero_grad()
            (reference(torch.from_numpy(ids)) * gradients).sum().backward()
            sparse_adam.step()
            parts = map(RowGradients, np.array_split(ids, 3), gradients.to(device).tensor_split(3))
            optimiser.step(list(parts), 0.05, number, workers)
    torch.testing.assert_close(optimiser.table.cpu(), reference.weight.data, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 1000), st.integers(1, 600), st.integers(1, 900), st.booleans())
def test_it_equals_sparse_adam(seed, rows, occurrences, with_tensors):
    assert_equals_sparse_adam(seed, rows, occurrences, with_tensors=with_tensors)


def test_it_equals_sparse_adam_when_threads_share_the_rows():
    assert_equals_sparse_adam(0, 20_000, 50_000, dim=3)


@needs_cuda
def test_it_equals_sparse_adam_on_cuda():
    assert_equals_sparse_adam(0, 500, 2000, device="cuda")
