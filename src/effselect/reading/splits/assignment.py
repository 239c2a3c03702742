"""Which split each row belongs to. Copies aside, it depends on the rows' order, labels and times, and the seed."""

import logging

import numpy as np

from effselect import ranks
from effselect.dataset.storage import SPLITS
from effselect.errors import InputError, require
from effselect.reading.options import DataOptions
from effselect.reading.presets.catalog import Preset
from effselect.reading.scanning.rank_offsets import RankOffsets
from effselect.reading.scanning.scan import Scan
from effselect.reading.schema import Schema
from effselect.reading.splits.copies import find_copies

logger = logging.getLogger(__name__)

TRAIN, VALID, TEST, COPY = range(4)
# Of DATA, for each held-out split that is not given: the usual 8:1:1 of click benchmarks.
SHARE = 0.1
# Under half of the rows, less is learned than is held out. The margin lets four days of about equal size stay whole.
MIN_TRAINING_SHARE = 0.45
# A held-out split needs this part of the rows that were meant for it, or as many as put its AUC within about 0.01.
MIN_HELD_OUT_PART, ENOUGH_HELD_OUT_ROWS = 0.25, 2000
# Under this many effective rows, one row has most of the weight.
MIN_EFFECTIVE_ROWS = 1.5
# Heavy rows that are as many as either of these are a part of the data, such as downsampled negatives.
ENOUGH_EFFECTIVE_SHARE, ENOUGH_EFFECTIVE_ROWS = 0.02, 1000
# The mean of log-normal or Pareto weights stays near or below their 95th percentile; outliers lift it far above.
MAX_MEAN_OVER_USUAL = 5
_WORDS = ("training", "validation", "test")


def assign_splits(
    scan: Scan, rank_offsets: RankOffsets, schema: Schema, options: DataOptions, preset: Preset | None
) -> tuple[np.ndarray, str]:
    """uint8 per row of all ranks: its position in `SPLITS`, or `COPY`. Also the kind of split that it came to."""
    labels = rank_offsets.whole(scan.labels)
    times = rank_offsets.whole(scan.times.read()) if schema.split == "time" else None
    splits = np.repeat(
        np.array([SPLITS.index(name) for name in rank_offsets.rows], np.uint8), list(rank_offsets.rows.values())
    )
    # Kept together, copies would still cross the gate's folds and the leak guard's halves, and count several times.
    all_times = times if len(rank_offsets.rows) == 1 else None
    splits[find_copies(scan, rank_offsets, schema, labels, all_times, is_time_named=bool(options.time))] = COPY
    shares = {split: SHARE for split in (VALID, TEST) if SPLITS[split] not in rank_offsets.rows}
    random, kind, data = np.random.default_rng(options.seed), schema.split, splits == TRAIN
    if preset and list(shares) == [VALID]:
        shares = {VALID: preset.valid_share}
        if preset.halves_test:
            given = splits == TEST
            splits[given], shares = stratified_splits(labels[given], TEST, {VALID: 0.5}, random), {}
    if shares and kind == "time":
        assert times is not None
        times = times[data]
        if times.min() < times.max():
            splits[data] = splits_by_time(times, labels[data], shares, str(schema.time), random)
        else:
            require(
                not (options.time or options.split),
                f"Column {schema.time!r} has too few distinct times to split by. "
                "Give --split random, or --valid and --test.",
            )
            logger.warning("Column %r holds one time only, so rows are split at random.", schema.time)
            kind = "random"
    if shares and kind == "random":
        splits[data] = stratified_splits(labels[data], TRAIN, shares, random)
    _require_both_classes(scan, rank_offsets.local(splits), schema)
    if scan.weights is not None:
        _require_usable_weights(rank_offsets.whole(scan.weights.read()), labels, splits, schema)
    return splits, kind if shares else "given"


def stratified_splits(
    labels: np.ndarray, rest: int, shares: dict[int, float], random: np.random.Generator
) -> np.ndarray:
    """A split for each row, drawn within each class. `shares` is by held-out split; the other rows go to `rest`."""
    splits, positives = np.empty(len(labels), np.uint8), np.count_nonzero(labels)
    rarer = int(2 * positives < len(labels))
    few = min(positives, len(labels) - positives)
    # The rarer class gets at least a row in each split, and the other fills up to the exact share.
    quota = np.array([max(round(share * few), few > len(shares)) for share in shares.values()])
    totals = np.array([round(share * len(labels)) for share in shares.values()])
    for label, rows, sizes in (
        (rarer, few, quota),
        (1 - rarer, len(labels) - few, np.maximum(totals - quota, quota)),
    ):
        drawn = np.repeat(np.array([*shares, rest], np.uint8), [*sizes, max(0, rows - sizes.sum())])[:rows]
        random.shuffle(drawn)
        splits[labels == label] = drawn
    return splits


def splits_by_time(
    times: np.ndarray, labels: np.ndarray, shares: dict[int, float], name: str, random: np.random.Generator
) -> np.ndarray:
    """No row is later than any of the next split's. Equal times stay together unless that starves a split."""
    if (splits := _by_whole_times(times, shares)) is not None:
        return splits
    logger.warning(
        "So many rows share a time in column %r that keeping them together would leave a split too few rows. "
        "The splits follow each other in time, but rows of one time are divided among them at random.",
        name,
    )
    # Each class is spread evenly over the rows of a time, so that a cut through them is stratified.
    spread = np.empty(len(times))
    for label in (0, 1):
        rows = random.permutation(np.flatnonzero(labels == label))
        _, of_time, sizes = np.unique(times[rows], return_inverse=True, return_counts=True)
        within = np.arange(len(rows)) - (sizes.cumsum() - sizes).repeat(sizes)
        spread[rows[of_time.argsort(kind="stable")]] = (within + 0.5) / sizes.repeat(sizes)
    held_out, splits = [round(share * len(times)) for share in shares.values()], np.empty(len(times), np.uint8)
    splits[np.lexsort((spread, times))] = np.repeat([TRAIN, *shares], [len(times) - sum(held_out), *held_out])
    return splits


def _by_whole_times(times: np.ndarray, shares: dict[int, float]) -> np.ndarray | None:
    """The latest times are cut off for each split in turn. None if too few rows would be left for training."""
    ordered, splits, end = np.sort(times), np.full(len(times), TRAIN, np.uint8), len(times)
    for split in reversed(shares):
        if ordered[0] == ordered[end - 1]:
            return None
        wanted = round(shares[split] * len(times))
        least = max(1, min(round(MIN_HELD_OUT_PART * wanted), ENOUGH_HELD_OUT_ROWS))
        target = max(0, end - wanted)
        time = ordered[min(target, end - 1)]
        before, after = int(ordered.searchsorted(time)), int(ordered.searchsorted(time, "right"))
        # The end of that time's rows which is nearer to the target, unless it leaves one side empty.
        nearest = before if before > 0 and (target - before <= after - target or after == end) else after
        end = min(nearest, int(ordered.searchsorted(ordered[end - least])))
        if end < MIN_TRAINING_SHARE * len(times):
            return None
        splits[(times >= ordered[end]) & (splits == TRAIN)] = split
    return splits


def _require_both_classes(scan: Scan, splits: np.ndarray, schema: Schema) -> None:
    cells = 2 * splits + scan.labels
    rows = ranks.summed(np.array([np.count_nonzero(cells == cell) for cell in range(6)])).reshape(3, 2)
    for split, label in np.argwhere(rows == 0):
        if not rows[:, label].any():
            raise InputError(
                f"The label {schema.label!r} has one class only: it is {1 - label} in all {rows.sum():,} rows. "
                "Name the right column in --label, or add rows of the other class."
            )
        raise InputError(
            f"The label {schema.label!r} has one class only in the {_WORDS[split]} split: none of its "
            f"{rows[split].sum():,} rows is {label}. Add such rows"
            f"{', or give --split random' if schema.split == 'time' else ''}."
        )


def _require_usable_weights(weights: np.ndarray, labels: np.ndarray, splits: np.ndarray, schema: Schema) -> None:
    for split, word in enumerate(_WORDS):
        counted = (splits == split) & (weights > 0)
        for label in (0, 1):
            require(
                bool((labels[counted] == label).any()),
                f"In the {word} split, every row with the label {label} has the weight 0. "
                f"Correct column {schema.weight!r}.",
            )
        heavy = weights[counted].astype(float)
        effective = heavy.sum() ** 2 / (heavy @ heavy)  # Kish's effective sample size
        if _is_dominated(heavy, effective):
            raise InputError(
                f"The weights in column {schema.weight!r} leave an effective number of rows of {effective:,.1f} "
                f"among the {len(heavy):,} of the {word} split: the largest is {heavy.max():g}, and the median "
                f"{np.median(heavy):g}. Correct or cap the largest weights, or drop --weight."
            )


def _is_dominated(weights: np.ndarray, effective: float) -> bool:
    """Whether a few rows outweigh all others. A heavy tail alone, as of prices, does not do that."""
    if effective < MIN_EFFECTIVE_ROWS:
        return len(weights) > 10  # among fewer, ordinary weights can do that
    is_few = effective < min(ENOUGH_EFFECTIVE_SHARE * len(weights), ENOUGH_EFFECTIVE_ROWS)
    return bool(is_few and weights.mean() > MAX_MEAN_OVER_USUAL * np.quantile(weights, 0.95))
