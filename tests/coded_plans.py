"""Plans with random codebooks and codes, for the tests of what stores and decodes them."""

import numpy as np

from effselect.compression.plan import CodedVocabulary
from effselect.lookup.codebooks import AxisCodebook, RowCodebook

PREFIX_BITS = np.array([2, 7, 3, 4, 32], np.uint8)


def random_vocabulary(random, ids, form="codes", axes=6, columns=5, widest=9, prefix_bits=PREFIX_BITS):
    tiers = len(prefix_bits)
    widths = random.integers(0, widest + 1, (tiers, axes if form == "codes" else 1)).astype(np.uint8)
    widths[0] = 0
    if form == "rows":
        rows = random.normal(size=(int((1 << widths.astype(int)).sum()) - 1, columns)).astype("f4")
        book = RowCodebook(prefix_bits, widths, rows)
    else:
        directions, signs = random.integers(-20, 21, (1 + axes, columns)), random.integers(-1, 2, (tiers, axes))
        steps, centres = -4 * widths.astype(int), random.integers(-8, 0, (tiers, axes))
        book = AxisCodebook(prefix_bits, widths, -14, directions, steps, signs, centres)
    chosen = random.integers(int(prefix_bits[0] == 0), tiers, len(ids)).astype(np.uint8)
    return CodedVocabulary(book, ids, chosen, random.integers(1 << widths[chosen].astype(int)).astype(np.int32))


def planned_vectors(vocabulary):
    return vocabulary.codebook.vectors(vocabulary.tiers, vocabulary.numbers)
