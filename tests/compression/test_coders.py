"""Both forms on one vocabulary, whatever its vectors are like."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from effselect.compression.axis_codes import axis_codes
from effselect.compression.packing import packed_lookup
from effselect.compression.plan import Plan
from effselect.compression.prefixes import whole_prefix_lengths
from effselect.compression.shared_rows import shared_rows
from effselect.compression.space import Space, importance_sample
from effselect.compression.tier_fitting import ABSENT, Quantisers, Values
from effselect.lookup.golomb import GolombReader, golomb_bytes

CODERS = {
    "codes": axis_codes,
    "rows": partial(shared_rows, is_exact=False),
    "exact rows": partial(shared_rows, is_exact=True),
}
SEEDS = st.integers(0, 2**32 - 1)


def space_of(vectors, weights, metric=None):
    """Id 0 is OOV."""
    whitening = np.linalg.cholesky(np.eye(vectors.shape[1]) if metric is None else metric)
    return Space(whitening, (vectors @ whitening).astype("f4"), weights, np.arange(len(vectors)) > 0)


def shipped(coder, space, price):
    """The lookup, and the points that it gives for all ids."""
    coded, _ = coder(space, space.points, price)
    keys = np.random.default_rng(1).integers(2**63, size=len(space.weights)).astype("u8")
    lookup = packed_lookup(Plan([coded]), keys)
    return lookup, lookup.vectors(0, keys) @ space.whitening


def error(space, points):
    return space.weights @ np.square(points - space.points).sum(1)


@pytest.mark.parametrize("coder", CODERS.values(), ids=CODERS)
@given(
    seed=SEEDS,
    ids=st.sampled_from([1, 2, 5, 60, 400]),
    columns=st.sampled_from([1, 3, 17]),
    scale=st.sampled_from([0, 1e-8, 1, 1e5]),
    offset=st.sampled_from([0, 100]),
    price=st.sampled_from([1e-9, 1e-3, 1, np.inf]),
)
def test_the_lookup_gives_what_was_planned_and_beats_one_vector_for_all(
    coder, seed, ids, columns, scale, offset, price
):
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(columns, columns))
    vectors = scale * (offset + random.standard_t(3, (ids, columns)) * 0.6 ** np.arange(columns))
    space = space_of(vectors, random.pareto(1, ids) + 1e-3, mixing @ mixing.T + 0.03 * np.eye(columns))
    price *= scale**2 or 1
    coded, planned = coder(space, space.points, price)
    _, points = shipped(coder, space, price)
    assert 0 not in coded.ids
    np.testing.assert_allclose(points[coded.ids], planned[coded.ids], atol=1e-4 * np.abs(planned).max() + 1e-15)
    assert np.isfinite(points).all()
    if scale and price < np.inf:
        stake = error(space, np.average(space.points, 0, space.weights))
        assert error(space, planned) <= stake + 20 * columns * price + 1e-9 * error(space, 0)


def test_codes_come_within_a_bit_an_axis_of_the_rate_distortion_bound():
    random, deviations = np.random.default_rng(0), np.array([8, 4, 2, 1])
    rotation = np.linalg.qr(random.normal(size=(12, 12))).Q[:4]
    space = space_of(random.normal(size=(5000, 4)) * deviations @ rotation, np.ones(5000))
    lookup, points = shipped(axis_codes, space, 0.1)
    bound = np.log2(np.square(deviations) / (error(space, points) / 5000 / 4)).sum() / 2
    assert bound < 8 * lookup.nbytes / 5000 < bound + 4


@pytest.mark.parametrize("coder", CODERS.values(), ids=CODERS)
def test_a_lower_price_buys_less_error_with_more_bytes(coder):
    random = np.random.default_rng(0)
    space = space_of(random.normal(size=(3000, 3)), 1 / np.arange(1, 3001))
    results = [shipped(coder, space, price) for price in (1e-2, 1e-3, 1e-4, 1e-5)]
    assert (np.diff([lookup.nbytes for lookup, _ in results]) > 0).all()
    assert (np.diff([error(space, points) for _, points in results]) < 0).all()


def test_frequent_values_get_more_bits_and_ignored_columns_none():
    random = np.random.default_rng(0)
    space = space_of(
        random.normal(size=(3000, 2)), np.repeat([1, 1e3, 10, 1e-3], [1, 999, 1000, 1000]), np.diag([1, 1e-8])
    )
    coded, _ = axis_codes(space, space.points, 1)
    bits = np.zeros(3000)
    bits[coded.ids] = coded.codebook.widths[coded.tiers].sum(1)
    frequent, usual, rare = bits.reshape(3, -1).mean(1)
    assert frequent > usual + 2 > rare + 2 == 2
    assert len(coded.codebook.basis) == 1


@pytest.mark.parametrize("form", ["codes", "rows"])
def test_check_bits_grow_with_the_traffic_of_unknown_values(form):
    vectors, shortest = np.random.default_rng(0).normal(size=(1000, 2)), []
    for unknown in (1, 1e6):
        space = space_of(vectors, np.append(unknown, np.full(999, 100.0)))
        shortest.append(int(CODERS[form](space, space.points, 1)[0].codebook.prefix_bits[1:].min()))
    assert shortest[1] >= shortest[0] + 4


def test_a_heavy_unknown_vector_far_from_the_values_stays_where_it_is():
    vectors = np.random.default_rng(0).normal(size=(1000, 6))
    vectors[0] = 37.3
    space = space_of(vectors, np.append(1e4, np.full(999, 10.0)))
    assert np.abs(axis_codes(space, space.points, 1)[1][0] - vectors[0]).max() < 0.1


@pytest.mark.parametrize(("clusters", "size"), [(7, 100), (1500, 2)])
def test_rows_find_planted_clusters_even_when_they_are_many(clusters, size):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(clusters, 6)).repeat(size, 0)
    space = space_of(vectors + 1e-3 * random.normal(size=vectors.shape), np.full(len(vectors), 1e4))
    coded, points = shared_rows(space, space.points, 1, is_exact=True)
    assert clusters <= len(coded.codebook.rows) <= 1.02 * clusters + 1
    assert np.abs(points - vectors).max() < 0.02


@given(SEEDS)
def test_each_value_takes_the_cheapest_code_that_there_is(seed):
    random = np.random.default_rng(seed)
    widths = random.integers(0, 3, (4, 2)) * (np.arange(4) > 0)[:, None]
    quantisers = Quantisers(
        widths, random.normal(size=(4, 2)), random.random((4, 2)) * (widths > 0), np.array([1.0, 3, 4, 5])
    )
    values = Values(random.normal(size=(30, 2)).astype("f4"), random.pareto(0.5, 30), np.ones(30, bool), np.ones(30))
    codes = [(tier, numbers) for tier in range(4) for numbers in product(*(range(2**width) for width in widths[tier]))]
    points = np.array([quantisers.lows[tier] + quantisers.steps[tier] * numbers for tier, numbers in codes])
    bits = np.array([quantisers.prefixes[tier] + widths[tier].sum() for tier, _ in codes])
    errors = values.weights[:, None] * np.square(values.coordinates[:, None] - points).sum(2)
    by_chance = errors @ np.append(1 - np.exp2(-bits[1:]).sum(), np.exp2(-bits[1:]))

    tiers = quantisers.assigned(values)[0]
    numbers = quantisers.numbers(values.coordinates, tiers)
    for value, (tier, chosen) in enumerate(zip(tiers, numbers, strict=True)):
        cost = by_chance[value] if tier == ABSENT else (errors[value] + bits)[codes.index((tier, tuple(chosen)))]
        assert cost == pytest.approx(min(by_chance[value], (errors[value] + bits).min()), rel=1e-4)


@given(SEEDS)
def test_prefixes_fit_a_code_and_cost_nearly_the_least(seed):
    random = np.random.default_rng(seed)
    counts, damages = np.ceil(random.pareto(0.5, 3)), random.pareto(0.3, 3).clip(max=1e3) * [0, 1, 1]
    lengths, every = whole_prefix_lengths(counts, damages), np.array(list(product(range(1, 14), repeat=3)))
    every = every[np.exp2(-every).sum(1) <= 1]
    assert np.exp2(-lengths).sum() <= 1
    assert (
        counts @ lengths + damages @ np.exp2(-lengths)
        <= (every @ counts + np.exp2(-every) @ damages).min() + 0.2 * counts.sum()
    )


def test_a_sample_holds_the_heaviest_values_and_stands_for_all():
    energies = np.random.default_rng(0).pareto(0.5, 100_000)
    places, copies = importance_sample(energies, 2000)
    assert len(places) < 2200
    assert np.isin(energies.argsort()[-20:], places).all()
    assert copies @ np.sqrt(energies[places]) == pytest.approx(np.sqrt(energies).sum(), rel=0.01)


@given(st.lists(st.lists(st.integers(-(2**30), 2**30), max_size=9), max_size=4))
def test_small_numbers_are_read_back(arrays):
    reader = GolombReader(golomb_bytes(map(np.array, arrays)))
    assert [reader.array(len(array)).tolist() for array in arrays] == arrays
