"""Rows that a run has learned are neither learned again nor used to judge."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from planted import GENERATOR, QUICK

import effselect
from effselect import InputError
from effselect.refresh.learned_rows import LearnedRows

OPTIONS = QUICK | {"keep": 80}
ROWS = 1500


def days(*numbers, timed=True):
    def day(number):
        rows = GENERATOR.frame(ROWS, number + 100)
        if not timed:
            return rows.with_columns(user=np.random.default_rng(number + 100).integers(0, 10**4, ROWS).astype(str))
        return rows.with_columns(when=datetime(2024, 6, 1) + pl.duration(days=number, seconds=pl.int_range(ROWS) * 50))

    return pl.concat(map(day, numbers))


@pytest.mark.parametrize("timed", [True, False])
def test_only_the_new_day_of_a_sliding_window_is_learned(timed):
    first = effselect.select(days(1, 2, 3, 4, timed=timed), **OPTIONS)
    run = effselect.select(days(2, 3, 4, 5, timed=timed), previous=first)
    assert run.record["left_out_rows"]["learned"] == pytest.approx(3 * ROWS, abs=3)
    assert list(run.record["rows"].values()) == pytest.approx([0.8 * ROWS, 0.1 * ROWS, 0.1 * ROWS], abs=3)
    sites = [each.scores.filter(field="site")["count"].sum() for each in (first, run)]
    assert sites[1] == pytest.approx(0.98 * sites[0] + run.record["rows"]["train"])
    for repeated in (days(5, timed=timed).sample(fraction=1, shuffle=True, seed=0), days(1, timed=timed)):
        with pytest.raises(InputError, match="learned already"):
            effselect.select(repeated, previous=run)


def test_far_older_rows_are_left_out_unless_they_are_accepted():
    first = effselect.select(days(1, 2), **OPTIONS)
    with pytest.raises(InputError, match="far older"):
        effselect.select(days(-60), previous=first)
    assert effselect.select(days(-60, 0, 3), previous=first).record["left_out_rows"] == {"learned": 0, "old": ROWS}
    assert effselect.select(days(-60), previous=first, accept_shift=True).record["left_out_rows"]["old"] == 0


def drawn(seed, kinds, rows, skew=0.0):
    """Keys of rows with this many possible kinds."""
    random = np.random.default_rng(seed)
    numbers = (kinds * random.random(rows) ** (1 + skew)).astype(np.uint64)
    return numbers * np.uint64(0x9E3779B97F4A7C15) << 1 | (random.random(rows) < 0.3)


@pytest.mark.parametrize("skew", [0, 3])
@pytest.mark.parametrize("kinds", [4, 100, 3000, 10**5, 10**12])
def test_equal_rows_of_other_events_are_new_and_reordered_ones_are_not(kinds, skew):
    learned = LearnedRows.none()
    for seed, rows in enumerate((5000, 5000, 300, 20_000, 5000)):
        keys = drawn(seed, kinds, rows, skew)
        assert not learned.recognised(keys, None).any()
        learned = learned.after(keys, None)
        assert learned.recognised(keys[::-1], None).all()


@pytest.mark.parametrize("kinds", [100, 1000, 10_000])
@pytest.mark.parametrize("skews", [(3, 0), (0, 3), (6, 1)])
def test_new_rows_stay_when_the_traffic_moves(kinds, skews):
    for seed in range(5):
        learned = LearnedRows.none().after(drawn(seed, kinds, 10_000, skews[0]), None)
        assert not learned.recognised(drawn(seed + 5, kinds, 5000, skews[1]), None).any()


@pytest.mark.parametrize("kinds", [4, 1000, 30_000])
def test_a_sliding_window_of_common_rows_is_recognised_by_their_order(kinds):
    keys, learned = [drawn(seed, kinds, 3001) for seed in range(6)], LearnedRows.none()
    learned = learned.after(np.concatenate(keys[:4]), None)
    for start in (1, 2):
        is_learned = learned.recognised(np.concatenate(keys[start : start + 4]), None)
        assert is_learned.tolist() == [True] * 9003 + [False] * 3001
        learned = learned.after(keys[start + 3], None)


def test_the_order_of_common_rows_is_stored():
    def few_kinds(*numbers):
        return days(*numbers, timed=False).select("click", "site")

    first = effselect.select(few_kinds(1, 2, 3, 4), **OPTIONS)
    assert effselect.select(few_kinds(2, 3, 4, 5), previous=first).record["left_out_rows"]["learned"] == 3 * ROWS


@pytest.mark.parametrize("rate", [0.002, 0.02, 0.3])
def test_sorted_rows_with_new_labels_are_new(rate):
    def day(seed):
        values = np.sort(drawn(seed, 20, 20_000)) >> 1 << 1
        return values | (np.random.default_rng(seed + 9).random(20_000) < rate)

    assert not LearnedRows.none().after(day(0), None).recognised(day(1), None).any()


def test_the_same_pairs_with_new_labels_are_new():
    pairs = drawn(0, 10**12, 5000) >> 1 << 1
    monday, tuesday = (pairs | (np.random.default_rng(seed).random(5000) < 0.2) for seed in (1, 2))
    assert not LearnedRows.none().after(monday, None).recognised(tuesday, None).any()


def test_past_its_bound_the_memory_is_a_sample_that_still_finds_repeats():
    keys, learned = [drawn(seed, 10**12, 20_000) for seed in range(4)], LearnedRows.none()
    for day in keys[:3]:
        learned = learned.after(day, None, most_keys=2000)
    assert len(learned.keys) <= 3003
    window = np.concatenate([keys[0], keys[3]])
    is_learned = learned.recognised(window, None)
    assert is_learned[:20_000].all()
    assert is_learned[20_000:].mean() < 0.02
    order = np.random.default_rng(0).permutation(len(window))
    assert (learned.recognised(window[order], order.astype(float)) == is_learned[order]).all()
    with pytest.raises(InputError, match="were learned already"):
        learned.recognised(window[order], None)
