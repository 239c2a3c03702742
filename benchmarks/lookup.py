"""The map that stores no keys: its bytes against its codes' bits, and how fast it is built and read."""

import time
from functools import partial
from timeit import repeat

import numpy as np
from harness import print_machine, print_table

from effselect.compression.packing import packed_lookup
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.lookup.code_map import stored_codebooks
from effselect.lookup.codebooks import AxisCodebook
from effselect.lookup.table import Lookup

FIELDS = 39


def random_plan(values: int, vocabularies: int = 1, columns: int = 16, seed: int = 0) -> tuple[Plan, np.ndarray]:
    """Codes of 6, 12, 20 and `6 + 5 * columns` bits, for 50%, 30%, 15% and 5% of the values."""
    random, widths = np.random.default_rng(seed), np.zeros((5, columns), np.uint8)
    widths[1, :1], widths[2, :4], widths[3, :5], widths[4] = 3, 2, 3, 5
    zeros, directions = np.zeros(widths.shape, int), np.eye(1 + columns, columns, dtype=int)
    book = AxisCodebook(np.array([0, 3, 4, 5, 6], np.uint8), widths, 0, directions, zeros, zeros, zeros)
    coded = []
    for first in range(0, values * vocabularies, values):
        tiers = random.choice(5, values, p=[0, 0.5, 0.3, 0.15, 0.05]).astype(np.uint8)
        numbers = random.integers(1 << widths[tiers], dtype=np.int32)
        coded.append(CodedVocabulary(book, first + np.arange(values), tiers, numbers))
    return Plan(coded), random.integers(2**64, size=values * vocabularies, dtype=np.uint64)


def map_bytes(lookup: Lookup) -> int:
    """Without the codebooks, the checksum and the safetensors header."""
    header = 8 + int.from_bytes(lookup.to_bytes()[:8], "little")
    return lookup.nbytes - header - len(stored_codebooks(lookup.codebooks)) - 4


def building(values: int) -> list[str]:
    plans = [random_plan(values, seed=seed) for seed in range(max(1, min(50, 100_000 // values)))]
    bits = sum(coded.codebook.code_bits[coded.tiers].sum() for plan, _ in plans for coded in plan.vocabularies)
    started = time.process_time()
    lookups = [packed_lookup(*plan) for plan in plans]
    seconds, extra = time.process_time() - started, 8 * sum(map(map_bytes, lookups)) - bits
    sizes = [f"{bits / len(plans):,.0f}", f"{extra / 8 / len(plans):,.1f}", f"{extra / bits:.1%}"]
    return [*sizes, f"{1000 * seconds / len(plans):,.1f} ms"]


def reading(columns: int) -> list[str]:
    plan, keys = random_plan(10_000, FIELDS, columns)
    vectors, rows = partial(packed_lookup(plan, keys).vectors, np.arange(FIELDS)), keys.reshape(FIELDS, -1).T.copy()
    one = min(repeat(partial(vectors, rows[0]), timer=time.process_time, number=100)) / 100
    every = min(repeat(partial(vectors, rows), timer=time.process_time, number=1))
    return [str(columns), f"{1e6 * one:.0f} µs", f"{rows.size / every / 1e6:.1f} million"]


if __name__ == "__main__":
    print_machine()
    packed_lookup(*random_plan(1000))  # compiles
    sizes = (4, 70, 350, 7_000, 1_000_000)
    print_table(["Bits of the codes", "Further bytes", "Overhead", "Building"], *map(building, sizes))
    print_table(["Columns", f"One row of {FIELDS} keys", "Keys a second"], *map(reading, (8, 16, 32)))
