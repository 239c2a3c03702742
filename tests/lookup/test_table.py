"""A packed lookup gives each value of a plan its vector, in hardly more bytes than the codes take."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from coded_plans import PREFIX_BITS, planned_vectors, random_vocabulary
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save

from effselect import InputError
from effselect.compression.packing import packed_lookup
from effselect.compression.plan import Plan
from effselect.lookup.keys import value_keys
from effselect.lookup.table import Lookup


def random_plan(sizes, seed=0, **shape):
    random, ends = np.random.default_rng(seed), np.cumsum(sizes)
    ids = np.split(np.arange(ends[-1]), ends[:-1])
    # Every vocabulary has the same keys.
    keys = value_keys(str(number) for size in sizes for number in range(size))
    return Plan([random_vocabulary(random, part, **shape) for part in ids]), keys


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0, 1, 2, 30, 700]), min_size=1, max_size=4),
    st.integers(0, 99),
    st.sampled_from([("rows", 1, 9), ("codes", 0, 0), ("codes", 3, 4), ("codes", 20, 31)]),
    st.sampled_from([PREFIX_BITS, np.array([0, 1, 1], np.uint8), np.array([0, 9], np.uint8)]),
)
def test_every_value_reads_its_own_code(sizes, seed, shape, prefix_bits):
    form, axes, widest = shape
    plan, keys = random_plan(sizes, seed, form=form, axes=axes, widest=widest, prefix_bits=prefix_bits)
    lookup = Lookup.from_bytes(packed_lookup(plan, keys).to_bytes())
    order = np.random.default_rng(seed).permutation(len(keys))
    vocabularies, keys = np.repeat(np.arange(len(sizes)), sizes)[order], keys[order]
    expected = np.vstack([planned_vectors(coded) for coded in plan.vocabularies])[order]
    for count in (9, len(keys)):
        np.testing.assert_allclose(lookup.vectors(vocabularies[:count], keys[:count]), expected[:count], atol=1e-4)
    assert (lookup.tiers(vocabularies, keys) == np.hstack([coded.tiers for coded in plan.vocabularies])[order]).all()
    if form == "rows":
        assert (lookup.table[lookup.row_starts[vocabularies] + lookup.rows(vocabularies, keys)] == expected).all()


def test_many_keys_keep_their_shape():
    plan, keys = random_plan([10_000] * 3)
    expected = np.stack([planned_vectors(coded) for coded in plan.vocabularies], 1)
    found = packed_lookup(plan, keys).vectors([0, 1, 2], keys.reshape(3, -1).T)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("size", [0, 1, 5000])
@pytest.mark.parametrize("unknown", [np.arange(100_000), value_keys(f"new {n}" for n in range(100_000))])
def test_unknown_keys_hit_each_tier_as_its_prefix_says(size, unknown):
    plan, keys = random_plan([size])
    hits = np.bincount(packed_lookup(plan, keys).tiers(0, unknown), minlength=len(PREFIX_BITS))[1:]
    expected = len(unknown) * 0.5 ** PREFIX_BITS[1:].astype(int)
    assert (abs(hits - expected) < 4 * np.sqrt(expected)).all()


def test_a_chance_hit_past_the_last_row_is_row_0():
    plan, keys = random_plan([0], form="rows", prefix_bits=np.array([0, 1], np.uint8))
    book = replace(plan.vocabularies[0].codebook, widths=np.array([[0], [3]], np.uint8), rows=np.eye(4, dtype="f4"))
    lookup = packed_lookup(Plan([replace(plan.vocabularies[0], codebook=book)]), keys)
    assert set(lookup.rows(0, np.arange(500))) == {0, 1, 2, 3}


@pytest.mark.parametrize("size", [400, 20_000])
def test_the_map_takes_under_4_percent_more_than_the_codes(size):
    plan, keys = random_plan([size])
    (coded,) = plan.vocabularies
    empty = replace(coded, ids=coded.ids[:0], tiers=coded.tiers[:0], numbers=coded.numbers[:0])
    map_bytes = packed_lookup(plan, keys).nbytes - packed_lookup(Plan([empty]), keys).nbytes
    assert 8 * map_bytes < 1.04 * coded.codebook.code_bits[coded.tiers].sum()


def test_of_equal_keys_the_first_wins():
    plan, keys = random_plan([300])
    found = packed_lookup(plan, np.tile(keys[:100], 3)).vectors(0, keys[:100])
    np.testing.assert_allclose(found, planned_vectors(plan.vocabularies[0])[:100], atol=1e-4)


@pytest.mark.parametrize("form", ["codes", "rows"])
def test_the_file_is_repeatable_safetensors_and_opens(form, tmp_path):
    plan, keys = random_plan([500, 20], form=form)
    lookup, path = packed_lookup(plan, keys), tmp_path / "lookup.safetensors"
    assert path.write_bytes(packed_lookup(plan, keys).to_bytes()) == lookup.nbytes
    assert list(load(path.read_bytes())) == ["1"]
    for opened in (Lookup.open(path), pickle.loads(pickle.dumps(Lookup.open(path)))):
        assert opened.to_bytes() == lookup.to_bytes()
        assert (opened.vectors(0, keys) == lookup.vectors(0, keys)).all()


def test_rows_that_float16_holds_take_half_the_bytes():
    plan, keys = random_plan([50], form="rows")
    (coded,) = plan.vocabularies
    rows = coded.codebook.rows.astype("f2").astype("f4")
    rounded = packed_lookup(Plan([replace(coded, codebook=replace(coded.codebook, rows=rows))]), keys)
    assert (rounded.table == rows).all()
    assert packed_lookup(plan, keys).nbytes - rounded.nbytes == pytest.approx(2 * rows.size, abs=8)


def test_damaged_and_newer_files_are_refused(tmp_path):
    stored = packed_lookup(*random_plan([20], axes=1, columns=1)).to_bytes()
    for place in range(len(stored)):
        for damaged in (stored[:place], stored[:place] + bytes([stored[place] ^ 16]) + stored[place + 1 :]):
            with pytest.raises(InputError, match="damaged"):
                Lookup.from_bytes(damaged)
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        Lookup.from_bytes(save({"2": load(stored)["1"]}))
    (tmp_path / "empty").touch()
    for name in ("empty", "absent"):
        with pytest.raises(InputError, match=name):
            Lookup.open(tmp_path / name)


def test_codes_have_no_rows():
    with pytest.raises(InputError, match="--form rows"):
        packed_lookup(*random_plan([20])).rows(0, [1])


def test_reading_needs_no_heavy_library():
    code = "import sys, effselect.lookup.table, effselect.lookup.keys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numba", "polars", "effselect.dataset"} & set(loaded)
