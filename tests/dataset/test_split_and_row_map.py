import numpy as np
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from planted import cells_of, mixed, whole

from effselect.dataset import RowMap
from effselect.dataset import split as split_module

seeds = st.integers(0, 1000)


def stored_cells(split):
    return [
        [shard.lists[0].ids[start:end].tolist(), [item], [site]]
        for shard in split.shards
        for (item, site), start, end in zip(
            shard.ids.tolist(), shard.lists[0].offsets, shard.lists[0].offsets[1:], strict=False
        )
    ]


@given(seeds, st.tuples(st.integers(0, 3), st.integers(0, 3)), st.integers(1, 3))
def test_batches_under_a_plan_equal_a_lookup_of_each_value(seed, hashed, shards):
    dataset, random = mixed(seed, 12, shards), np.random.default_rng(seed)
    layout = dataset.layout
    plan = RowMap.keeping(layout, layout.value_mask() & (random.random(layout.table_rows) < 0.5), hashed)

    def expected_id(stored, vocabulary):
        start = layout.starts[vocabulary]
        kept = [own for own in range(start, start + layout.sizes[vocabulary]) if plan.kept[own]]
        if stored in kept:
            return plan.layout.starts[vocabulary] + 1 + kept.index(stored)
        bucket = (~stored if stored < 0 else dataset.hashes[stored]) % (hashed[vocabulary] + 1)
        return plan.layout.starts[vocabulary] + (len(kept) + bucket if bucket else 0)

    stored, rows = stored_cells(dataset.train), random.permutation(len(dataset.train))[:9]
    smaller = plan.apply(dataset)
    assert cells_of(smaller.train.batch(rows)) == [
        [
            [expected_id(own, vocabulary) for own in cell]
            for cell, vocabulary in zip(stored[row], (0, 0, 1), strict=True)
        ]
        for row in rows
    ]
    recounted = np.bincount(whole(smaller.train).ids, minlength=plan.layout.table_rows)
    np.testing.assert_array_equal(smaller.occurrences, recounted)
    np.testing.assert_allclose(smaller.counts, smaller.with_training_rows(smaller.train).counts)


def test_subsets_and_joins_keep_rows_with_their_labels():
    dataset = mixed(shards=2)
    rows = np.array([100, 3, 64])
    joined = dataset.train.subset(rows).joined(dataset.valid)
    train_cells = cells_of(whole(dataset.train))
    assert cells_of(whole(joined)) == [train_cells[row] for row in rows] + cells_of(whole(dataset.valid))
    np.testing.assert_array_equal(joined.weights, np.append(dataset.train.weights[rows], dataset.valid.weights))


def test_a_shuffle_gives_each_row_once_across_windows(monkeypatch):
    monkeypatch.setattr(split_module, "SHUFFLE_WINDOW_BLOCKS", 3)
    sets = list(mixed(rows=1500).train.shuffled_rows(170, np.random.default_rng(0)))
    assert [len(rows) for rows in sets] == [170] * 8 + [140]
    assert sorted(np.concatenate(sets)) == list(range(1500))
    assert np.ptp(sets[0]) > 170


@given(seeds, st.tuples(st.integers(0, 3), st.integers(0, 3)))
def test_a_stored_row_map_gives_the_same_table(seed, hashed):
    dataset = mixed(seed, 12)
    layout = dataset.layout
    kept = layout.value_mask() & (np.random.default_rng(seed).random(layout.table_rows) < 0.5)
    row_map = RowMap.keeping(layout, kept, hashed)
    loaded = RowMap.from_arrays(layout, **safetensors.numpy.load(safetensors.numpy.save(row_map.arrays())))
    assert loaded.layout == row_map.layout
    np.testing.assert_array_equal(loaded.table_ids(dataset.hashes), row_map.table_ids(dataset.hashes))
    assert row_map.nbytes(32) == 32 * (2 + kept.sum() + sum(hashed)) + 4 * kept.sum()
