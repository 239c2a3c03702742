"""Which split each row belongs to. Copies aside, it depends on the rows' order, labels and times, and the seed."""

import logging

import numpy as np

from effselect.dataset.storage import SPLITS
from effselect.errors import require
from effselect.reading.options import DataOptions
from effselect.reading.presets.catalog import Preset
from effselect.reading.scanning.rank_offsets import RankOffsets
from effselect.reading.scanning.scan import Scan
from effselect.reading.schema import Schema
from effselect.reading.splits.checks import require_usable_splits
from effselect.reading.splits.classes import MISSING, classes_by_head, fullest_head, strata
from effselect.reading.splits.copies import find_copies

logger = logging.getLogger(__name__)

TRAIN, VALID, TEST, COPY = range(4)
# Of DATA, for each held-out split that is not given: the usual 8:1:1 of click benchmarks.
SHARE = 0.1
# Under half of the rows, less is learned than is held out. The margin lets four days of about equal size stay whole.
MIN_TRAINING_SHARE = 0.45
# A held-out split needs this part of the rows that were meant for it, or as many as put its AUC within about 0.01.
MIN_HELD_OUT_PART, ENOUGH_HELD_OUT_ROWS = 0.25, 2000


def assign_splits(
    scan: Scan, rank_offsets: RankOffsets, schema: Schema, options: DataOptions, preset: Preset | None
) -> tuple[np.ndarray, str]:
    """uint8 per row of all ranks: its position in `SPLITS`, or `COPY`. Also the kind of split that it came to."""
    targets = rank_offsets.whole(scan.labels)
    times = rank_offsets.whole(scan.times.read()) if schema.split == "time" else None
    splits = np.repeat(
        np.array([SPLITS.index(name) for name in rank_offsets.rows], np.uint8), list(rank_offsets.rows.values())
    )
    # Given validation and test rows have no say in how DATA is split.
    numeric, is_data = [rule.numeric for rule in schema.targets], splits == TRAIN
    classes = classes_by_head(targets, numeric, is_data)
    labels = classes[fullest_head(classes, is_data)] % MISSING
    # Kept together, copies would still cross the gate's folds and the leak guard's halves, and count several times.
    all_times = times if len(rank_offsets.rows) == 1 else None
    splits[find_copies(scan, rank_offsets, schema, labels, all_times, is_time_named=bool(options.time))] = COPY
    shares = {split: SHARE for split in (VALID, TEST) if SPLITS[split] not in rank_offsets.rows}
    random, kind, data = np.random.default_rng(options.seed), schema.split, splits == TRAIN
    if preset and list(shares) == [VALID]:
        shares = {VALID: preset.valid_share}
        if preset.halves_test:
            given = splits == TEST
            splits[given], shares = (
                stratified_splits(strata(classes_by_head(targets[given], numeric)), TEST, {VALID: 0.5}, random),
                {},
            )
    if shares and kind == "time":
        assert times is not None
        times = times[data]
        if times.min() < times.max():
            splits[data] = splits_by_time(
                times, strata(classes.compress(data, axis=1)), shares, str(schema.time), random
            )
        else:
            require(
                not (options.time or options.split),
                f"Column {schema.time!r} has too few distinct times to split by. "
                "Give --split random, or --valid and --test.",
            )
            logger.warning("Column %r holds one time only, so rows are split at random.", schema.time)
            kind = "random"
    if shares and kind == "random":
        splits[data] = stratified_splits(strata(classes.compress(data, axis=1)), TRAIN, shares, random)
    weights = None if scan.weights is None else rank_offsets.whole(scan.weights.read())
    require_usable_splits(splits, targets, weights, schema)
    if without_target := np.count_nonzero((classes == MISSING).all(axis=0) & (splits != COPY)):
        logger.warning(
            "Rows with no value for %s are neither learned from nor judged on: %s of %s.",
            " or ".join(map(repr, schema.target_columns)),
            f"{without_target:,}",
            f"{np.count_nonzero(splits != COPY):,}",
        )
    return splits, kind if shares else "given"


def stratified_splits(
    stratum_of_row: np.ndarray, rest: int, shares: dict[int, float], random: np.random.Generator
) -> np.ndarray:
    """A split for each row, drawn within each stratum. `shares` is by held-out split; the other rows go to `rest`."""
    splits, quota = np.empty(len(stratum_of_row), np.uint8), np.zeros(len(shares), int)
    wanted = np.array([round(share * len(splits)) for share in shares.values()])
    counts = [np.count_nonzero(stratum_of_row == stratum) for stratum in _each(stratum_of_row)]
    *smaller, largest = np.argsort(counts, kind="stable").tolist()
    for stratum in (*smaller, largest):
        rows = counts[stratum]
        # The smaller strata get at least a row in each split, and the largest fills up to the exact share.
        if stratum == largest:
            quota = np.maximum(wanted, quota)
        else:
            quota = np.array([max(round(share * rows), rows > len(shares)) for share in shares.values()])
            wanted -= quota
        drawn = np.repeat(np.array([*shares, rest], np.uint8), [*quota, max(0, rows - quota.sum())])[:rows]
        random.shuffle(drawn)
        splits[np.flatnonzero(stratum_of_row == stratum)] = drawn  # quicker than through a random mask
    return splits


def _each(stratum_of_row: np.ndarray) -> range:
    return range(int(stratum_of_row.max(initial=0)) + 1)


def splits_by_time(
    times: np.ndarray, stratum_of_row: np.ndarray, shares: dict[int, float], name: str, random: np.random.Generator
) -> np.ndarray:
    """No row is later than any of the next split's. Equal times stay together unless that starves a split."""
    if (splits := _by_whole_times(times, shares)) is not None:
        return splits
    logger.warning(
        "So many rows share a time in column %r that keeping them together would leave a split too few rows. "
        "The splits follow each other in time, but rows of one time are divided among them at random.",
        name,
    )
    # Each stratum is spread evenly over the rows of a time, so that a cut through them is stratified.
    spread = np.empty(len(times))
    for stratum in _each(stratum_of_row):
        rows = random.permutation(np.flatnonzero(stratum_of_row == stratum))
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
