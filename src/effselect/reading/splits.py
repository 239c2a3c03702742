"""Which split each row belongs to. It depends on the rows' order, labels and times, and the seed alone."""

import logging

import numpy as np

from effselect import ranks
from effselect.dataset.storage import SPLITS
from effselect.errors import InputError, require
from effselect.reading.options import DataOptions
from effselect.reading.places import Places
from effselect.reading.presets import Preset
from effselect.reading.quantiles import nearest_cuts
from effselect.reading.scan import Scan
from effselect.reading.schema import Schema

logger = logging.getLogger(__name__)

TRAIN, VALID, TEST = range(3)
SHARE = 0.1
_WORDS = ("training", "validation", "test")


def assign_splits(
    scan: Scan, places: Places, schema: Schema, options: DataOptions, preset: Preset | None
) -> tuple[np.ndarray, str]:
    """uint8 per row of all ranks: its position in `SPLITS`. Also the kind of split that it came to."""
    labels = places.whole(scan.labels)
    splits = np.repeat(np.array([SPLITS.index(name) for name in places.rows], np.uint8), list(places.rows.values()))
    shares = {split: SHARE for split in (VALID, TEST) if SPLITS[split] not in places.rows}
    random, kind, data = np.random.default_rng(options.seed), schema.split, slice(places.rows["train"])
    if preset and list(shares) == [VALID]:
        shares = {VALID: preset.valid_share}
        if preset.halves_test:
            given = slice(data.stop, None)
            splits[given], shares = _stratified(labels[given], TEST, {VALID: 0.5}, random), {}
    if shares and kind == "time":
        times = np.concatenate(ranks.gathered(scan.times.read(0, len(scan.times))))
        if times.min() == times.max() and not (options.time or options.split):
            logger.warning("Column %r holds one time only, so rows are split at random.", schema.time)
            kind = "random"
        else:
            splits[data] = _by_time(times, shares, str(schema.time))
    if shares and kind == "random":
        splits[data] = _stratified(labels[data], TRAIN, shares, random)
    _require_both_classes(scan, places.own(splits), schema)
    return splits, kind if shares else "given"


def _stratified(labels: np.ndarray, rest: int, shares: dict[int, float], random: np.random.Generator) -> np.ndarray:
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


def _by_time(times: np.ndarray, shares: dict[int, float], name: str) -> np.ndarray:
    """The latest rows are cut off for each split in turn, always leaving a time for those before it."""
    ordered, splits = np.sort(times), np.full(len(times), TRAIN, np.uint8)
    earliest = [0]
    for _ in shares:
        earliest.append(int(ordered.searchsorted(ordered[earliest[-1]], "right")))
        require(
            earliest[-1] < len(ordered),
            f"Column {name!r} has too few distinct times to split by. Give --split random, or --valid and --test.",
        )
    end = len(ordered)
    for split in reversed(shares):
        target = np.array([max(0, end - round(shares[split] * len(times)))])
        end = max(int(nearest_cuts(ordered[:end], target)[0]), earliest.pop())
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
    if scan.weights is not None:
        totals = sum((np.bincount(cells[part], own, 6) for part, own in scan.weights.blocks()), np.zeros(6))
        for split, label in np.argwhere(ranks.summed(totals).reshape(3, 2) == 0):
            raise InputError(
                f"In the {_WORDS[split]} split, every row with the label {label} has the weight 0. "
                f"Correct column {schema.weight!r}."
            )
