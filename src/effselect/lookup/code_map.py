"""A static function with the codebooks that say what its words mean: the stored form, and the arrays that decode it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from effselect.lookup.code_layout import CodeLayout, stacked
from effselect.lookup.codebooks import AxisCodebook, Codebook, RowCodebook, Tiers
from effselect.lookup.static_function import READ_AHEAD, StaticFunction, salts_of
from effselect.lookup.varints import ByteReader, varints


class AxisArrays(NamedTuple):
    """The form `codes`: a vector is `corners[tier] + (steps[tier] * numbers) @ bases[vocabulary]`. All are float32."""

    corners: np.ndarray
    """`[tiers, columns]`: the vector whose numbers are all 0."""
    steps: np.ndarray
    """`[tiers, axes]`"""
    bases: np.ndarray
    """`[vocabularies, axes, columns]`"""

    @classmethod
    def of(cls, codebooks: Sequence[AxisCodebook]) -> Self:
        corners = stacked([book.origin + book.lows @ book.basis for book in codebooks])
        steps = stacked([book.steps for book in codebooks])
        bases = np.zeros((len(codebooks), steps.shape[1], corners.shape[1]), np.float32)
        for basis, book in zip(bases, codebooks, strict=True):
            basis[: len(book.basis), : len(book.origin)] = book.basis
        return cls(corners, steps, bases)


class RowArrays(NamedTuple):
    """The form `rows`: a row is `first_rows[tier] + number`, or 0 if its vocabulary has no such row. All are int64."""

    first_rows: np.ndarray
    """Per tier, within its vocabulary."""
    counts: np.ndarray
    row_starts: np.ndarray
    """Per vocabulary: how many rows it has, and where they begin in the whole table."""

    @classmethod
    def of(cls, tiers: Sequence[Tiers], counts: Sequence[int]) -> Self:
        sizes = [1 << book.widths[:, 0].astype(np.int64) for book in tiers]
        first_rows = np.concatenate([size.cumsum() - size for size in sizes])
        return cls(first_rows, np.array(counts), np.cumsum(counts) - counts)


def stored_codebooks(codebooks: Sequence[Codebook]) -> bytes:
    """What follows the bit array. Of the form `rows`, it has the tiers and the number of rows, but not the rows."""
    parts = [varints([2 * len(codebooks) + isinstance(codebooks[0], RowCodebook)])]
    for book in codebooks:
        if isinstance(book, RowCodebook):
            parts += [varints([len(book.rows), len(book.prefix_bits), *book.prefix_bits, *book.widths[:, 0]])]
        else:
            parts += [varints([len(stored := book.to_bytes())]), stored]
    return b"".join(parts).ljust(READ_AHEAD, b"\0")


class CodeMap:
    """It keeps a view of the reader's bytes, and raises ValueError if they make no sense."""

    def __init__(self, reader: ByteReader) -> None:
        self.function = StaticFunction(reader)
        unread = len(reader.rest)
        vocabularies, has_rows = divmod(reader.number(), 2)
        self.form = "rows" if has_rows else "codes"
        self.codebooks: Sequence[Tiers]
        self.arrays: AxisArrays | RowArrays
        if has_rows:
            counts, self.codebooks = zip(*(_row_tiers(reader) for _ in range(vocabularies)), strict=True)
            self.arrays = RowArrays.of(self.codebooks, counts)
        else:
            books = [AxisCodebook.from_bytes(reader.take(reader.number()).tobytes()) for _ in range(vocabularies)]
            self.codebooks, self.arrays = books, AxisArrays.of(books)
        reader.take(max(0, READ_AHEAD - (unread - len(reader.rest))))
        self.layout, self.salts = CodeLayout(self.codebooks), salts_of(vocabularies)


def _row_tiers(reader: ByteReader) -> tuple[int, Tiers]:
    rows, tiers = reader.numbers(2)
    return rows, Tiers(reader.take(tiers), reader.take(tiers)[:, None])
