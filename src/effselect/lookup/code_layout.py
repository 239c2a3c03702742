"""Where the prefix and the numbers of each tier's codes lie in the words of the static function."""

from collections.abc import Sequence

import numpy as np

from effselect.lookup.codebooks import MAX_PREFIX_BITS, Tiers
from effselect.lookup.static_function import WORD_BITS


class CodeLayout:
    """The tiers of all vocabularies are numbered through, so that one array operation serves any mix of them.

    A word is filled from its highest bit. A number that does not fit begins the next word, at no cost: the bits that
    a word leaves unused are not stored. All arrays are int64.
    """

    def __init__(self, codebooks: Sequence[Tiers]) -> None:
        counts = np.array([len(book.prefix_bits) for book in codebooks])
        self.first_tiers = counts.cumsum() - counts
        """Per vocabulary."""
        self.prefix_bits = np.concatenate([book.prefix_bits for book in codebooks]).astype(np.int64)
        self.widths = stacked([book.widths for book in codebooks]).astype(np.int64)
        self.masks = (1 << self.widths) - 1

        self.places, self.shifts = np.zeros_like(self.widths), np.zeros_like(self.widths)
        """`[tiers, axes]`: a number is `words[place] >> shift & mask`."""
        place, used = np.zeros_like(self.prefix_bits), self.prefix_bits
        for axis, width in enumerate(self.widths.T):
            is_full = used + width > WORD_BITS
            place, used = place + is_full, np.where(is_full, 0, used) + width
            self.places[:, axis], self.shifts[:, axis] = place, WORD_BITS - used
        self.word_counts = place + 1
        """Per tier."""

        self.prefixes = np.zeros_like(self.prefix_bits)
        """Per tier, at the top of `MAX_PREFIX_BITS` bits."""
        self.span_tiers = np.repeat(self.first_tiers[:, None], counts.max() + 1, 1)
        self.span_ends = np.full_like(self.span_tiers, 1 << MAX_PREFIX_BITS)
        """`[vocabularies, spans]`: the values of a first word's highest 32 bits fall into spans, each of one tier."""
        for vocabulary, (first, book) in enumerate(zip(self.first_tiers, codebooks, strict=True)):
            order = np.argsort(book.prefix_bits, kind="stable")
            order = first + order[book.prefix_bits[order] > 0]
            spans = 1 << (MAX_PREFIX_BITS - self.prefix_bits[order])
            if spans.sum() > 1 << MAX_PREFIX_BITS:
                raise ValueError("its prefixes are no prefix code")
            self.prefixes[order] = spans.cumsum() - spans
            self.span_tiers[vocabulary, : len(order)], self.span_ends[vocabulary, : len(order)] = order, spans.cumsum()
        self._all_ends = (self.span_ends + (np.arange(len(codebooks))[:, None] << MAX_PREFIX_BITS)).ravel()

    def tiers(self, vocabularies: np.ndarray, first_words: np.ndarray) -> np.ndarray:
        wanted = vocabularies << MAX_PREFIX_BITS | first_words >> (WORD_BITS - MAX_PREFIX_BITS)
        return self.span_tiers.take(self._all_ends.searchsorted(wanted, "right"))

    def numbers(self, tiers: np.ndarray, words: np.ndarray) -> np.ndarray:
        """`[keys, axes]`, from words `[places, keys]`."""
        numbers = self.shifts.take(tiers, 0)
        if len(words) == 1:
            np.right_shift(words.T, numbers, out=numbers)
        else:
            cells = self.places.take(tiers, 0)
            cells += np.arange(0, words.size, len(words))[:, None]
            np.right_shift(words.T.take(cells), numbers, out=numbers)
        numbers &= self.masks.take(tiers, 0)
        return numbers

    def words(self, tiers: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `tiers` and `numbers`: `[keys, places]` words, and how many bits of each count."""
        keys = np.arange(len(tiers))
        words = np.zeros((len(tiers), self.word_counts[tiers].max(initial=1)), np.int64)
        lengths = np.zeros_like(words)
        words[:, 0], lengths[:, 0] = self.prefixes[tiers] << (WORD_BITS - MAX_PREFIX_BITS), self.prefix_bits[tiers]
        for axis, column in enumerate(numbers.T):
            cells, shifts = keys * words.shape[1] + self.places[tiers, axis], self.shifts[tiers, axis]
            words.ravel()[cells] |= (column & self.masks[tiers, axis]) << shifts
            lengths.ravel()[cells] = WORD_BITS - shifts
        return words, lengths


def stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of all the matrices, filled with zeros to the widest one's width, and to at least one column."""
    width = max(1, *(part.shape[1] for part in parts))
    rows = np.zeros((sum(map(len, parts)), width), parts[0].dtype)
    for part, end in zip(parts, np.cumsum([len(part) for part in parts]), strict=True):
        rows[end - len(part) : end, : part.shape[1]] = part
    return rows
