"""Which rows are copies of an earlier one: equal in all columns, or in all but those that a delivery may set."""

import logging
import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from effselect import ranks
from effselect.errors import require
from effselect.reading.scanning.rank_offsets import RankOffsets
from effselect.reading.scanning.scan import Scan
from effselect.reading.schema import Schema
from effselect.reading.splits.column_relations import ColumnRelations
from effselect.reading.splits.events import run_keys
from effselect.reading.splits.repeats import (
    DISAGREEMENT,
    DISAGREEMENT_DESPITE_A_DIFFERENCE,
    MIN_EXCESS,
    MIN_REPEATS,
    KeyedRows,
    repeated_runs,
    whole_deliveries,
)
from effselect.reading.splits.row_hashes import (
    HashedColumn,
    RowHashes,
    count_repeats,
    estimate_repeats,
    field_columns,
    sampled_keys,
    sequential_fields,
    time_columns,
    unscanned_columns,
)

logger = logging.getLogger(__name__)

# Fewer copies than this share of an input move no metric.
MIN_REPEATED_SHARE = 0.001
# Retries do not make this share of a log, while the visits of returning users do.
MAX_RETRIED_SHARE = 1 / 3
# How many times chance the repeats must be where their counts could be those of events: for a few exact retries, and
# otherwise. Columns that are related in ways that no pair of them shows can make events repeat tens of times as often.
RETRIES_EXCESS, EVENT_LIKE_EXCESS = 30, 10_000
# Where rows were delivered again, fewer than this share of the rows that repeat do so with both labels.
MAX_RELABELLED_SHARE = 0.1
# Given rows of which more are copies of other inputs' are the wrong file, and not a small overlap of two periods.
MAX_OVERLAP = 0.2


class _Comparison(NamedTuple):
    columns: list[HashedColumn]
    has_all_columns: bool = False
    in_any_order: bool = True


def find_copies(
    scan: Scan,
    rank_offsets: RankOffsets,
    schema: Schema,
    labels: np.ndarray,
    times: np.ndarray | None,
    *,
    is_time_named: bool,
) -> np.ndarray:
    """Per row of all ranks, whether it repeats an earlier row's event. Given splits that are copies are refused.

    A time that the user has named tells events apart, except in long runs of rows that are otherwise equal.
    """
    least = max(MIN_REPEATS, round(MIN_REPEATED_SHARE * min(rank_offsets.rows.values())))
    copies = np.zeros(len(labels), bool)
    inputs = np.repeat(np.arange(len(rank_offsets.rows), dtype=np.uint8), list(rank_offsets.rows.values()))
    for comparison in _comparisons(scan, rank_offsets, schema, labels, times, least, is_time_named):
        hashes = RowHashes(comparison.columns, rank_offsets)
        if (keys := hashes.keys(least)) is None or count_repeats(keys[~copies]) < least:
            continue
        relations = ColumnRelations(hashes, keys)
        if relations.is_designed:
            continue
        rows = KeyedRows(keys, labels, inputs, cache(partial(hashes.log_chances, relations.settled_shares)))
        disagreement = DISAGREEMENT if comparison.has_all_columns else DISAGREEMENT_DESPITE_A_DIFFERENCE
        if comparison.in_any_order:
            copies[~copies] = whole_deliveries(rows.without(copies))
        copies[~copies] = repeated_runs(rows.without(copies), disagreement)
        if comparison.in_any_order:
            left = rows.without(copies)
            copies[~copies] = left.copies(disagreement, _least_excess(left, comparison, relations))
        if copies.any():
            _refuse_overlap(rows, copies, list(rank_offsets.rows))
    if copies.any():
        counts = zip(rank_offsets.rows, np.bincount(inputs[copies], minlength=3), strict=False)
        logger.warning(
            "Each event counts once, so rows that are copies of earlier ones are left out: %s. They repeat far more "
            "often than chance allows, and with the same labels.",
            ", ".join(f"{count:,} of {_option(name)}" for name, count in counts if count),
        )
    return copies


def _comparisons(
    scan: Scan,
    rank_offsets: RankOffsets,
    schema: Schema,
    labels: np.ndarray,
    times: np.ndarray | None,
    least: int,
    is_time_named: bool,
) -> Iterator[_Comparison]:
    """All columns; then without those that are no features, the sequential ones, and the dates. Most logs need none."""
    fields, time = [field for field in scan.fields if not field.needs_bins], time_columns(times, rank_offsets)
    sequential = sequential_fields(fields, rank_offsets)
    content = [field for field in fields if field not in sequential]
    by_code = partial(field_columns, by_code=ranks.count() == 1)
    if (keys := RowHashes(by_code(content), rank_offsets).keys(least)) is None:
        return
    is_redelivered = bool(content) and _look_redelivered(keys, labels, least)
    if not is_redelivered and RowHashes(time + by_code(fields), rank_offsets).keys(least) is None:
        return
    numbers, dates, others = unscanned_columns(scan, rank_offsets, schema, times)
    dates, all_fields = dates + time, field_columns(fields)
    of_content = [column for field, column in zip(fields, all_fields, strict=True) if field in content]
    yield _Comparison(others + dates + numbers + all_fields, has_all_columns=True)
    if others:
        yield _Comparison(dates + numbers + all_fields)
    if is_redelivered and sequential:
        yield _Comparison(dates + numbers + of_content)
    if is_redelivered and dates:
        yield _Comparison(numbers + of_content, in_any_order=not is_time_named)


def _look_redelivered(keys: np.ndarray, labels: np.ndarray, least: int) -> bool:
    """A quick sign that a closer look is worth its time: equal rows nearly always share their label, or runs recur."""
    labelled, is_sampled = keys + labels, sampled_keys(keys, least)
    counts = np.unique(keys[is_sampled], return_counts=True)[1]
    with_both_labels = count_repeats(keys[is_sampled]) - count_repeats(labelled[is_sampled])
    agree = with_both_labels <= MAX_RELABELLED_SHARE * np.count_nonzero(counts > 1)
    return bool(agree or estimate_repeats(run_keys(labelled), least) >= least)


def _least_excess(rows: KeyedRows, comparison: _Comparison, relations: ColumnRelations) -> float:
    """How many times as often as chance explains the rows must repeat to be copies."""
    if not rows.repeat_as_events_do():
        return MIN_EXCESS
    if comparison.has_all_columns and count_repeats(rows.keys) < MAX_RETRIED_SHARE * len(rows.keys):
        return RETRIES_EXCESS
    # All other columns may be attributes of a key, and then tell nothing about chance.
    return math.inf if relations.has_key else EVENT_LIKE_EXCESS


def _refuse_overlap(rows: KeyedRows, copies: np.ndarray, names: list[str]) -> None:
    origins = rows.inputs[rows.originals]
    for earlier, given in combinations(range(len(names)), 2):
        is_given = rows.inputs == given
        overlap, total = np.count_nonzero(copies & is_given & (origins == earlier)), np.count_nonzero(is_given)
        require(
            bool(overlap <= MAX_OVERLAP * total),
            f"{overlap:,} of the {total:,} rows of {_option(names[given])} are copies of rows of "
            f"{_option(names[earlier])}, so they would measure what the model has memorised. Give other rows, "
            f"or leave {_option(names[given])} out to have a tenth of DATA held out.",
        )


def _option(split: str) -> str:
    return "DATA" if split == "train" else f"--{split}"
