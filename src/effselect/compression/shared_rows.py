"""The form `rows` for one vocabulary: weighted k-means, in which every row and every entry of the map has its price."""

import numpy as np

from effselect.compression.plan import CodedVocabulary
from effselect.compression.prefixes import whole_prefix_lengths
from effselect.compression.space import Space, importance_sample, principal_axes, weighted_mean
from effselect.kernels import kernel
from effselect.lookup.codebooks import RowCodebook, row_number_bits

# Rows are what this form leaves in the model, while the map can move into the feature pipeline. So a bit of the map
# counts for this share of a bit of a row.
MAP_SHARE = 0.25
BITS_PER_COLUMN = 32
# With so many check bits, one unknown value in 16 million gets a row by chance.
EXACT_CHECK_BITS = 24
USUAL_ENTRY_BITS = 12
ROUNDS = 6
FITTED_VALUES = 20_000
# Values that want more rows are clustered in halves, so that the time grows with their number and not its square.
MOST_ROWS_AT_ONCE = 1024


def shared_rows(
    space: Space, targets: np.ndarray, price: float, *, is_exact: bool
) -> tuple[CodedVocabulary, np.ndarray]:
    """As `axis_codes`. With `is_exact`, values that are not in the map all but never get a row by chance."""
    weights, row_bits = space.weights / price, BITS_PER_COLUMN * targets.shape[1]
    entry_bits = MAP_SHARE * (USUAL_ENTRY_BITS + EXACT_CHECK_BITS * is_exact)
    # Row 0 is for the values without an entry.
    rows, usual = np.zeros(len(weights), np.int64), weighted_mean(targets, weights)
    for _ in range(ROUNDS):
        stays = (weights * np.square(targets - usual).sum(1) <= entry_bits) | ~space.may_code
        usual = weighted_mean(targets, weights * (stays + 1e-6))
    ids = np.flatnonzero(~stays)
    rows[ids] = _clusters(targets[ids] - usual, weights[ids], row_bits, entry_bits)
    centres = _means(targets, weights, rows, rows.max() + 1)
    centres[0] = weighted_mean(targets, weights * ((rows == 0) + 1e-6))

    has_row, width = rows > 0, row_number_bits(len(centres) - 1)
    damage = np.square(centres[1:] - centres[0]).sum() / 2**width / MAP_SHARE
    counts, is_listed = np.array([0, has_row.sum()]), np.zeros(len(rows), bool)
    prefixes = np.array([0, EXACT_CHECK_BITS])
    for _ in range(0 if is_exact else 3):
        # A frequent value in row 0 is better off with an entry of one bit than with the chance of a hit.
        prefixes = whole_prefix_lengths(counts, np.array([0, damage * weights[~has_row & ~is_listed].sum()]))
        is_listed = ~has_row & space.may_code & (weights * damage / 2 ** prefixes[1] > 1)
        counts[0] = is_listed.sum()
    prefixes[0] = counts[0] > 0
    tiers, ids = 1 + has_row.any(), np.flatnonzero(has_row | is_listed)
    codebook = RowCodebook(
        prefixes[:tiers].astype(np.uint8),
        np.array([[0], [width]], np.uint8)[:tiers],
        space.vectors_at(centres).astype(np.float32),
    )
    numbers = np.maximum(rows[ids, None] - 1, 0).astype(np.int32)
    return CodedVocabulary(codebook, ids, has_row[ids].astype(np.uint8), numbers), centres[rows]


def _clusters(points: np.ndarray, weights: np.ndarray, row_bits: float, entry_bits: float) -> np.ndarray:
    """Each point's row, from 1 up without gaps; or 0, which lies at the origin and needs no entry."""
    sample, copies = importance_sample(weights * np.square(points).sum(1), FITTED_VALUES)
    axes, energies = principal_axes(points[sample], weights[sample] * copies)
    points = points @ axes[: max(np.count_nonzero(energies > row_bits / 10), 1)].T
    heaviest_first = (-weights[sample] * copies).argsort(kind="stable")
    sample, copies = sample[heaviest_first], copies[heaviest_first]
    fitted, fitted_weights = points[sample], weights[sample]
    centres = np.zeros((points.shape[1], MOST_ROWS_AT_ONCE), np.float32)
    count = _seed(fitted, fitted_weights, copies, row_bits, entry_bits, centres)
    if count == MOST_ROWS_AT_ONCE:
        rows, centred = np.zeros(len(points), np.int64), points - weighted_mean(points, weights)
        for half in np.array_split((centred @ principal_axes(centred, weights)[0][0]).argsort(kind="stable"), 2):
            found = _clusters(points[half], weights[half], row_bits, entry_bits)
            rows[half] = (found + rows.max()) * (found > 0)
        return rows
    centres = centres[:, :count].T
    for left in reversed(range(ROUNDS)):
        rows, next_rows, regrets = _nearest(fitted, fitted_weights, np.ascontiguousarray(centres.T), entry_bits)
        savings = np.bincount(rows, regrets * copies, len(centres))
        # A row that does not pay goes, unless its values would move to another that has just gone.
        neighbours, is_kept = np.zeros(len(centres), np.int64), savings > 0
        neighbours[rows[::-1]], is_needed = next_rows[::-1], np.zeros(len(centres), bool)
        for row in savings.argsort()[: np.count_nonzero(savings < row_bits) * (left > 0)]:
            if not is_needed[row] and (is_kept[neighbours[row]] or not neighbours[row]):
                is_kept[row], is_needed[neighbours[row]] = False, True
        rows = np.where(is_kept[rows] | (rows == 0), rows, next_rows)
        centres = _means(fitted, fitted_weights * copies, rows, len(centres))
        centres[0], is_kept[0] = 0, True
        centres = centres[is_kept]
    rows = _nearest(points, weights, np.ascontiguousarray(centres.T), entry_bits)[0]
    return np.union1d(0, rows).searchsorted(rows)


def _means(points: np.ndarray, weights: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    shares = weights / np.maximum(np.bincount(rows, weights, count), 1e-300)[rows]
    return np.column_stack([np.bincount(rows, shares * column, count) for column in points.T]).astype(np.float32)


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _distances(point: np.ndarray, centres: np.ndarray, squares: np.ndarray) -> None:
    """To as many of the `[axes, rows]` centres as `squares` has room for."""
    for row in range(len(squares)):
        squares[row] = 0
    for axis in range(len(point)):
        for row in range(len(squares)):
            squares[row] += (point[axis] - centres[axis, row]) ** 2


@kernel()
def _seed(
    points: np.ndarray, weights: np.ndarray, copies: np.ndarray, row_bits: float, entry_bits: float, centres: np.ndarray
) -> int:
    """Open a row whenever the errors since the last one would have paid for it (Meyerson's facility location).

    Returns how many centres it has filled, after the origin.
    """
    count, owed, squares = 1, 0.0, np.empty(centres.shape[1], np.float32)
    for i in range(len(points)):
        _distances(points[i], centres, squares[:count])
        error = weights[i] * squares[0] - entry_bits
        for row in range(1, count):
            error = min(error, weights[i] * squares[row])
        owed += max(error, 0) * copies[i]
        if owed > row_bits / 2 and count < len(squares):
            for axis in range(len(centres)):
                centres[axis, count] = points[i, axis]
            count, owed = count + 1, 0.0
            if count == len(squares):
                break
    return count


@kernel()
def _nearest(points: np.ndarray, weights: np.ndarray, centres: np.ndarray, entry_bits: float) -> tuple[np.ndarray, ...]:
    """Each point's best row, its next best, and how much more that would cost."""
    rows, next_rows = np.zeros(len(points), np.int64), np.zeros(len(points), np.int64)
    regrets, squares = np.empty(len(points)), np.empty(centres.shape[1], np.float32)
    for i in range(len(points)):
        _distances(points[i], centres, squares)
        best, second, best_row, next_row = squares[0] - entry_bits / weights[i], np.inf, 0, 0
        for row in range(1, len(squares)):
            if squares[row] < best:
                best, second, best_row, next_row = squares[row], best, row, best_row
            elif squares[row] < second:
                second, next_row = squares[row], row
        rows[i], next_rows[i], regrets[i] = best_row, next_row, (second - best) * weights[i]
    return rows, next_rows, regrets
