"""The form `codes` for one vocabulary: a few bits along each of the axes that matter."""

import numpy as np

from effselect.compression.plan import CodedVocabulary
from effselect.compression.space import Space, importance_sample, principal_axes, weighted_mean
from effselect.compression.tier_fitting import ABSENT, Values, fitted_tiers
from effselect.lookup.codebooks import ORIGIN_OFFSET, AxisCodebook, from_exponents, nearest_exponents

# Tiers that are fitted on more values are no better.
FITTED_VALUES = 4000
# About what one number of the origin or of an axis takes.
BITS_PER_COLUMN = 5
# A value with less at stake than this many bits is unlikely to get a code.
LEAST_STAKE = 5


def axis_codes(space: Space, targets: np.ndarray, price: float) -> tuple[CodedVocabulary, np.ndarray]:
    """Codes for the points `targets`, with ids from the vocabulary's start; and the points that they give.

    `price` is the weighted squared error that one bit is worth.
    """
    weights = space.weights / price
    sample, copies = importance_sample(space.stakes, FITTED_VALUES)
    axis_bits = BITS_PER_COLUMN * targets.shape[1]
    unit, directions = _frame(space, targets[sample], weights[sample], copies, axis_bits)
    frame = np.vstack([directions[0] + ORIGIN_OFFSET, directions[1:]]) * from_exponents(unit) @ space.whitening
    lengths = np.linalg.norm(frame[1:], axis=1)
    axes = frame[1:] / lengths[:, None]
    origin = frame[0].astype(np.float32)
    coordinates = (targets - origin) @ np.linalg.pinv(axes).astype(np.float32)

    values = Values(coordinates, weights, space.may_code, np.ones(len(weights)))
    quantisers = fitted_tiers(
        Values(coordinates[sample], weights[sample], space.may_code[sample], copies), lengths, axis_bits
    )
    tiers = quantisers.assigned(values)[0]
    ids, counts = np.flatnonzero(tiers != ABSENT), np.bincount(tiers + 1, minlength=len(quantisers.prefixes) + 1)[1:]
    # From the fewest bits up, as that stores best.
    used = 1 + np.flatnonzero(counts[1:])
    used = np.append(0, used[quantisers.widths[used].sum(1).argsort(kind="stable")])
    places = np.zeros(len(counts), np.uint8)
    places[used], quantisers = np.arange(len(used)), quantisers.part(used)
    tiers, on = places[tiers[ids]], (quantisers.widths > 0).any(0) | (quantisers.centres != 0).any(0)
    numbers = quantisers.numbers(coordinates[ids], tiers)
    codebook = AxisCodebook(
        np.where(counts[used] > 0, quantisers.prefixes, 0).astype(np.uint8),
        quantisers.widths[:, on].astype(np.uint8, order="C"),
        int(unit),
        directions[np.append(True, on)],
        (nearest_exponents(quantisers.steps / lengths) * (quantisers.widths > 0))[:, on],
        np.sign(quantisers.centres[:, on]).astype(np.int64),
        (nearest_exponents(np.abs(quantisers.centres) / lengths) * (quantisers.centres != 0))[:, on],
    )
    coded = _with_exact_default(CodedVocabulary(codebook, ids, tiers, numbers[:, on]), space, targets, weights)
    return coded, _reached(coded, space)


def _reached(coded: CodedVocabulary, space: Space) -> np.ndarray:
    whitening = space.whitening.astype(np.float32)
    default = coded.codebook.vectors(np.zeros(1, int), np.zeros((1, coded.numbers.shape[1]))) @ whitening
    points = default.repeat(len(space.weights), 0)
    points[coded.ids] = coded.codebook.vectors(coded.tiers, coded.numbers) @ whitening
    return points


def _with_exact_default(
    coded: CodedVocabulary, space: Space, targets: np.ndarray, weights: np.ndarray
) -> CodedVocabulary:
    """With one more axis for tier 0 alone, if that pays: the vector of unknown values can be heavy and far out."""
    book, weights = coded.codebook, weights.copy()
    assert isinstance(book, AxisCodebook)
    weights[coded.ids[coded.tiers > 0]] = 0
    miss = weighted_mean(targets, weights) - (book.origin + book.lows[0] @ book.basis) @ space.whitening
    direction = _rounded(space.vectors_at(miss[None]) / from_exponents(np.array(book.unit_exponent)), space.whitening)
    if weights.sum() * (miss @ miss) < BITS_PER_COLUMN * len(miss) or not direction.any():
        return coded
    widths, steps, signs, centres, numbers = (
        np.pad(each, ((0, 0), (0, 1)))
        for each in (book.widths, book.step_exponents, book.centre_signs, book.centre_exponents, coded.numbers)
    )
    signs[0, -1], directions = 1, np.vstack([book.directions, direction])
    book = AxisCodebook(book.prefix_bits, widths, book.unit_exponent, directions, steps, signs, centres)
    return CodedVocabulary(book, coded.ids, coded.tiers, numbers)


def _frame(
    space: Space, points: np.ndarray, weights: np.ndarray, copies: np.ndarray, axis_bits: float
) -> tuple[np.ndarray, np.ndarray]:
    """A unit's exponent, and in whole units the origin and the axes that may pay, each as exact as pays."""
    origin = weighted_mean(points, weights * copies)
    # The axes serve the values that get a code.
    stakes = weights * np.square(points - origin).sum(1)
    axes, energies = principal_axes(points - origin, weights * copies * stakes / (stakes + LEAST_STAKE))
    count = np.count_nonzero(energies > axis_bits)
    # Rounding a column to a grid g, as `_rounded` does, costs weight x (g x the whitening's diagonal)^2 / 12,
    # and halving the grid costs a bit.
    totals = np.append((weights * copies).sum(), energies[:count])
    grids = np.sqrt(12 / np.log(4) / np.maximum(totals, 1e-30) / np.square(space.whitening.diagonal()).mean())
    vectors = space.vectors_at(np.vstack([origin, axes[:count]]))
    # The bounds keep an axis from vanishing, the unit like the vectors in size, and whole numbers exact in float32.
    longest, spread = np.maximum(np.abs(vectors).max(1), 1e-20), space.vectors_at(points - origin).std()
    unit = nearest_exponents(grids[0].clip(longest[0] / 2**22, longest[0] + spread))
    grids = np.append(from_exponents(unit), grids[1:].clip(longest[1:] / 2**12, longest[1:] / 3))
    return unit, _rounded(vectors / grids[:, None], space.whitening)


def _rounded(vectors: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Whole numbers, where each column makes up for the errors of the later ones (Babai's nearest plane)."""
    whole, errors = np.zeros(vectors.shape, np.int64), np.zeros(vectors.shape)
    for column in reversed(range(vectors.shape[1])):
        whole[:, column] = np.rint(vectors[:, column] + errors @ whitening[:, column] / whitening[column, column])
        errors[:, column] = vectors[:, column] - whole[:, column]
    return whole
