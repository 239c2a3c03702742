"""`learned.parquet`: digests of the rows that a run has learned, by which they are recognised when they come again.

A delivery is the rows that one run or refresh took in. Equal rows can be different events, so a delivery counts
as repeated only if it matches today's rows better than chance allows.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from effselect.errors import require
from effselect.refresh.learned_runs import in_known_runs, telling_runs
from effselect.runs.record import LEARNED, JsonObject
from effselect.runs.record_types import (
    RefreshableRecord,
)
from effselect.runs.run import Run

# About 16 MB, and as much again for runs of rows.
# The latest deliveries are remembered whole, and the others by a sample that still shows a repeat.
MAX_KEYS = 2_000_000
SAMPLE_KEYS = 500
MAX_DELIVERIES = 1000
STANDARD_ERRORS = 4
# Ids come in bursts, so equal rows of different events can be more frequent than independent draws would make them.
CHANCE_MULTIPLE = 2
# A Poisson count that is not 0 equals a given number above 1 less often than this, whatever its mean.
CHANCE_OF_EQUAL_COUNT = 0.35
# Fewer keys that come twice show nothing of how often chance brings one.
MIN_DOUBLES = 3
# Events can be logged late, but rarely by more than a week. Times without a unit get twice a delivery's span.
LATE_SECONDS = 7 * 86_400
LATE_SPANS = 2
# Leaves out a delivery's own late rows and wrong clocks.
SPAN_QUANTILES = (0.05, 0.95)


@dataclass(frozen=True)
class LearnedRows:
    deliveries: list[JsonObject]
    """The latest first. Each has the `share` of all possible keys that is remembered, and its span of `times`."""
    keys: pl.DataFrame
    """`delivery`, a position in that list; `key`, whose lowest bit is the label; and the `count` of such rows."""
    runs: np.ndarray
    """Digests of runs of rows, the latest first. The file has them as keys without a delivery."""

    @classmethod
    def none(cls) -> Self:
        return cls(
            [], pl.DataFrame(schema={"delivery": pl.Int32, "key": pl.UInt64, "count": pl.Int64}), np.empty(0, np.uint64)
        )

    @classmethod
    def of(cls, run: Run) -> Self:
        record = run.typed_record
        if not (isinstance(record, RefreshableRecord) and record.deliveries):
            return cls.none()
        stored, is_run = pl.read_parquet(run.file(LEARNED), glob=False), pl.col("delivery").is_null()
        return cls(record.deliveries, stored.filter(~is_run), stored.filter(is_run)["key"].to_numpy())

    def stored(self) -> pl.DataFrame:
        return pl.concat([self.keys, pl.DataFrame({"key": self.runs})], how="diagonal")

    def after(self, keys: np.ndarray, times: np.ndarray | None, most_keys: int = MAX_KEYS) -> Self:
        """With one more delivery. A sample is the lowest keys, so that a later reader can take the same one."""
        distinct, counts = np.unique(keys, return_counts=True)
        span = None if times is None else np.quantile(times, SPAN_QUANTILES).tolist()
        tables = [pl.DataFrame({"key": distinct, "count": counts}), *self._tables()]
        runs = np.concatenate([telling_runs(keys), self.runs])[:most_keys]
        deliveries, kept = [], list[pl.DataFrame]()
        for delivery, table in zip([{"share": 1.0, "times": span}, *self.deliveries], tables, strict=True):
            room, share = max(most_keys, SAMPLE_KEYS), delivery["share"]
            if len(table) > room:
                share = table["key"][room] / 2**64
                table = table.filter(_is_sampled(table["key"].to_numpy(), share))
            most_keys -= len(table)
            deliveries.append(delivery | {"share": share})
            kept.append(table.select(pl.lit(len(kept), pl.Int32).alias("delivery"), "key", "count"))
        return type(self)(deliveries[:MAX_DELIVERIES], pl.concat(kept[:MAX_DELIVERIES]), runs)

    def recognised(self, keys: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        """bool per row: whether it was learned. The rows are in the order in which they were given."""
        by_counts, is_learned = self._recognised_by_counts(keys, times), in_known_runs(keys, self.runs)
        if by_counts.all() or not is_learned.any():
            return by_counts
        # Runs say which of several equal rows are the repeats, and counts do not.
        if (rest := ~is_learned).any():
            is_learned[rest] = self._recognised_by_counts(keys[rest], None if times is None else times[rest])
        return is_learned

    def _recognised_by_counts(self, keys: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        distinct, counts = np.unique(keys, return_counts=True)
        is_learned, copies = np.zeros(len(keys), bool), np.zeros(len(distinct), np.int64)
        for delivery, table in zip(self.deliveries, self._tables(), strict=True):
            earlier = table["key"].to_numpy()
            places = distinct.searchsorted(earlier).clip(max=len(distinct) - 1)
            today = counts[places] * (distinct[places] == earlier)
            if not today.any():
                continue
            is_sampled = _is_sampled(distinct, delivery["share"])
            repeated = _repeated(table["count"].to_numpy(), today, earlier % 2 == 1, counts[is_sampled].sum())
            copies[places[today > 0]] += repeated[today > 0]
            if delivery["share"] < 1 and repeated.any():
                is_known = np.isin(keys, earlier[repeated > 0])
                is_learned |= _repeated_stretch(is_known, _is_sampled(keys, delivery["share"]), times)
        if copies.any():
            # Of each key's rows, the first are the repeats.
            ends = np.repeat(counts.cumsum() - counts + copies, counts)
            is_learned[np.argsort(keys, kind="stable")] |= np.arange(len(keys)) < ends
        return is_learned

    def earliest_time(self, *, in_seconds: bool) -> float:
        """Rows from before this are far older than the latest that were learned."""
        if not self.deliveries or self.deliveries[0]["times"] is None:
            return -math.inf
        start, end = self.deliveries[0]["times"]
        return start - (LATE_SECONDS if in_seconds else LATE_SPANS * (end - start) or math.inf)

    def _tables(self) -> list[pl.DataFrame]:
        return self.keys.partition_by("delivery")


def _is_sampled(keys: np.ndarray, share: float) -> np.ndarray:
    return keys <= share * 2**64


def _repeated(earlier: np.ndarray, today: np.ndarray, is_positive: np.ndarray, rows: int) -> np.ndarray:
    """How many of each key's rows today repeat a delivery, given its counts then and now, and today's `rows`."""
    frequent = (earlier > 1) & (today > 0)
    equal = (earlier[frequent] == today[frequent]).sum()
    is_copy = rows == earlier.sum() and (earlier == today).all()
    if is_copy or _is_above_chance(equal, CHANCE_OF_EQUAL_COUNT * frequent.sum(), frequent.sum()):
        # The other frequent keys are those that new events have added to, or that were repeated in part.
        return np.minimum(earlier, today)
    single = earlier == 1
    hits, singles = today[single] > 0, int(single.sum())
    # Good and Turing: keys that were seen once draw about two new rows for each key that was seen twice.
    expected_rows = 2 * (np.count_nonzero(earlier == 2) + 1) * rows / earlier.sum()
    chance = -singles * math.expm1(-expected_rows / max(singles, 1))
    is_chance = not _is_above_chance(hits.sum(), chance, singles) or _return_as_events_do(today[single])
    if is_chance or _favours_one_label(hits, is_positive[single]):
        return np.zeros_like(today)
    repeated_share = (hits.sum() - chance) / (singles - chance)
    return np.minimum(np.ceil(repeated_share * earlier).astype(np.int64), today)


def _is_above_chance(hits: float, chance: float, trials: float) -> bool:
    noise = STANDARD_ERRORS * math.sqrt(2 * chance * (1 - chance / max(trials, 1)))  # twice: chance is estimated too
    return hits > max(min(CHANCE_MULTIPLE * chance, (chance + trials) / 2), chance + noise)


def _return_as_events_do(counts: np.ndarray) -> bool:
    """Whether today's counts of the keys that were seen once could be drawn anew, however the traffic has moved.

    Draws give a mixture of Poisson counts, in which n(1)^2 <= 2 n(0) n(2). A repeat brings each key exactly once.
    """
    never, once, twice = np.bincount(counts, minlength=3)[:3].tolist()
    slack = [STANDARD_ERRORS / 2 * math.sqrt(count + 1) for count in (never, once, twice)]  # three counts share it
    return twice >= MIN_DOUBLES and max(once - slack[1], 0) ** 2 <= 2 * (never + slack[0]) * (twice + slack[2])


def _favours_one_label(hits: np.ndarray, is_positive: np.ndarray) -> bool:
    """Where the same ads meet the same users every day, only the label is drawn anew, and the usual one recurs more."""
    rarer, usual = sorted((hits[is_positive], hits[~is_positive]), key=len)
    expected = len(rarer) * usual.mean()
    return bool(rarer.sum() < min(0.75 * expected, expected - STANDARD_ERRORS * math.sqrt(expected)))


def _repeated_stretch(is_known: np.ndarray, is_sampled: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Where only a sample is remembered: all rows between the nearest sampled rows that are not known."""
    order = np.arange(len(is_known)) if times is None else np.argsort(times, kind="stable")
    known, unknown = np.flatnonzero(is_known[order]), np.flatnonzero((is_sampled & ~is_known)[order])
    before, after = unknown.searchsorted(known[[0, -1]])
    require(
        after - before <= 0.05 * len(known),  # room for a few late rows
        f"About {len(known) / is_sampled.sum():.0%} of these rows were learned already. They lie among the new ones, "
        "and the run remembers too few of them to say which they are. Give only newer rows.",
    )
    bounds = np.concatenate([[-1], unknown, [len(order)]])
    is_learned = np.zeros(len(order), bool)
    is_learned[order[bounds[before] + 1 : bounds[after + 1]]] = True
    return is_learned
