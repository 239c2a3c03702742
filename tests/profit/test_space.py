from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from effselect.profit.kept import InteractionModel
from effselect.profit.priority import relative_ranks
from effselect.profit.ranking import Ranked, promising, strongest_sets
from effselect.profit.space import weighted_sum


def one_product_per_set(embeddings, factors, order):
    sets = map(list, combinations(range(embeddings.shape[1]), order))
    terms = (factors[:, own].prod(1).sum() * embeddings[:, own].prod(1).sum(1) for own in sets)
    return sum(terms, 0 * embeddings.sum((1, 2)) * factors.sum())


@given(st.integers(0, 1000), st.integers(1, 7), st.integers(1, 4), st.integers(1, 5))
def test_the_sum_and_its_gradients_equal_one_product_per_set(seed, fields, order, rank):
    torch.manual_seed(seed)
    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((5, fields, 3), (rank, fields))]
    fast, plain = weighted_sum(*inputs, order), one_product_per_set(*inputs, order)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), inputs) for each in (fast, plain)))


@pytest.mark.parametrize(("fields", "order"), [(39, 3), (8, 4)])
def test_they_agree_where_one_field_is_a_thousand_times_longer(fields, order):
    torch.manual_seed(0)
    embeddings, factors = torch.randn(4, fields, 8), torch.randn(4, fields)
    embeddings[:, 2] *= 1000
    plain = one_product_per_set(embeddings.double(), factors.double(), order)
    torch.testing.assert_close(weighted_sum(embeddings, factors, order), plain.float(), rtol=1e-5, atol=0)


@given(st.integers(0, 1000), st.integers(1, 4))
def test_a_beam_that_holds_all_smaller_sets_finds_the_strongest(seed, order):
    torch.manual_seed(seed)
    factors, variances = torch.randn(3, 9).double(), torch.rand(9, 2).double()
    worth = {
        own: factors[:, list(own)].prod(1).sum() ** 2 * variances[list(own)].prod(0).sum()
        for own in combinations(range(9), order)
    }
    found = strongest_sets(factors, variances, order, 84)
    assert list(map(tuple, found.tolist())) == sorted(worth, key=worth.get, reverse=True)[:84]


def test_a_narrow_beam_finds_a_set_among_300_fields():
    torch.manual_seed(0)
    factors = torch.randn(4, 300) * 0.2
    factors[1, [7, 100, 101, 299]] = 2
    assert strongest_sets(factors, torch.ones(300, 8), 4, 50)[0].tolist() == [7, 100, 101, 299]


def ranked(sets, scores=None):
    scores = np.arange(len(sets), 0, -1.0) if scores is None else np.array(scores)
    return Ranked(np.array(sets), scores, scores)


def test_three_fair_pairs_promise_more_than_one_strong_one():
    others = [own for own in combinations(range(6), 2) if own not in ((0, 1), (2, 3), (2, 4), (3, 4))]
    pairs = ranked([(0, 1), (2, 3), (2, 4), (3, 4), *others], [5, 0.3, 0.2, 0.2, *[0.1] * len(others)])
    first, second = promising(pairs, 6, 2)
    assert first == (2, 3, 4)
    assert second[:2] == (0, 1)


@given(st.permutations(list(combinations(range(6), 3))), st.integers(1, 20))
def test_relative_ranks_equal_a_loop(triples, listed):
    pairs = list(combinations(range(6), 2))
    places = {own: place + 1 if place < listed else (listed + 21) / 2 for place, own in enumerate(triples)}
    expected = [np.mean([place / 20 for own, place in places.items() if set(pair) < set(own)]) for pair in pairs]
    np.testing.assert_allclose(relative_ranks(ranked(pairs), ranked(triples[:listed]), 6)[1], expected)


@pytest.mark.parametrize("output", ["linear", "mlp", "hybrid"])
def test_the_kept_terms_equal_a_loop(output):
    sets, weights = [[0, 1], [1, 3], [0, 2, 3]], [1.0, -0.5, 0.25]
    backbone = InteractionModel(dim=3, sets=sets, weights=weights, bias=0.7, output=output).backbone(4, 1)
    vectors = torch.randn(5, 4, 4, generator=torch.Generator().manual_seed(0))
    crossed = torch.cat([weight * vectors[:, own, :3].prod(1) for own, weight in zip(sets, weights, strict=True)], 1)
    expected = 0.7 + vectors[:, :, 3].sum(1) + crossed.sum(1) * (output != "mlp")
    torch.testing.assert_close(
        backbone(vectors), expected[:, None] + (0 if output == "linear" else backbone.deep(crossed))
    )
