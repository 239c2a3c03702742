"""Today's rows without those that the run has learned already, or that are far older than those."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from effselect import ranks
from effselect.dataset import Dataset, Split
from effselect.dataset.storage import SPLITS
from effselect.errors import require
from effselect.reading.counting.writing import SPLIT_OF_ROWS
from effselect.reading.splits.assignment import SHARE
from effselect.reading.splits.classes import classes_by_head, strata
from effselect.reading.splits.events import event_keys, event_times, later_validation_times
from effselect.refresh.learned_rows import LearnedRows
from effselect.runs.summary import left_out_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivery:
    """The rows of DATA, in the order in which they were given. Those of `--valid` and `--test` are not among them."""

    dataset: Dataset
    names: list[str]
    """The splits that DATA was cut into."""
    places: np.ndarray
    """Each row's position among those splits, laid end to end."""
    keys: np.ndarray
    times: np.ndarray | None
    given_keys: dict[str, np.ndarray]
    """Those of the other splits' rows, by name."""
    valid_times: np.ndarray | None
    """Those of the dataset's validation rows, if they follow its training rows."""

    @classmethod
    def of(cls, dataset: Dataset, given: Collection[str]) -> Self:
        """`given` names the splits that have files or tables of their own."""
        assert dataset.folder is not None
        names = [name for name in SPLITS if name == "train" or name not in given]
        split_of_row = np.load(dataset.folder / SPLIT_OF_ROWS)
        split_of_row = split_of_row[np.isin(split_of_row, [SPLITS.index(name) for name in names])]
        places = np.empty(len(split_of_row), np.int64)
        places[np.argsort(split_of_row, kind="stable")] = np.arange(len(places))
        # A number counts as positive above the first run's mean, which stays the same from day to day.
        is_positive = {name: getattr(dataset, name).targets.values[:, 0] > 0 for name in SPLITS}
        keys = {name: key >> 1 << 1 | is_positive[name] for name, key in event_keys(dataset).items()}
        by_split = event_times(dataset)
        times = by_split and np.concatenate([by_split[name] for name in names])[places]
        return cls(
            dataset,
            names,
            places,
            np.concatenate([keys[name] for name in names])[places],
            times if isinstance(times, np.ndarray) and np.isfinite(times).all() else None,
            {name: keys[name] for name in SPLITS if name not in names},
            later_validation_times(dataset),
        )

    def without(self, learned: LearnedRows, earliest_time: float, seed: int) -> tuple[Self, dict[str, int]]:
        """The new rows, split afresh if there were others, and how many were left out for each reason."""
        is_learned = learned.recognised(self.keys, self.times)
        is_old = ~is_learned & (self.times is not None and self.times < earliest_time)
        is_new, left_out = ~is_learned & ~is_old, {"learned": int(is_learned.sum()), "old": int(is_old.sum())}
        dataset, valid_times = self._with_unlearned_valid(learned)
        if is_new.all():
            return replace(self, dataset=dataset, valid_times=valid_times), left_out
        account = left_out_text(left_out)
        times = None if self.times is None else self.times[is_new]
        rows, places = reduce(Split.joined, (getattr(dataset, name) for name in self.names)), self.places[is_new]
        classes = _classes(rows.subset(places))
        parts = _cut(strata(classes), times, len(self.names), seed)
        require(
            all(_are_varied(classes[:, part]) for part in parts),
            f"{account} The other {len(places):,} are too few to learn from. Give newer rows."
            + " With --accept-shift, old rows are learned too." * bool(left_out["old"]),
        )
        # The passes over a split need each rank's rows to lie together.
        rank_of_row = np.repeat(np.arange(len(rows.shards)) % ranks.count(), [len(shard) for shard in rows.shards])
        splits = {}
        for name, part in zip(self.names, parts, strict=True):
            chosen = part[np.lexsort((part, rank_of_row[places[part]]))]
            splits[name] = rows.subset(places[chosen])
            if name == "valid":
                valid_times = times[chosen] if times is not None and times[part].min() > times[parts[0]].max() else None
        dataset = replace(dataset, valid=splits.get("valid", dataset.valid), test=splits.get("test", dataset.test))
        dataset = dataset.with_training_rows(splits["train"])
        new = replace(self, dataset=dataset, places=places, keys=self.keys[is_new], times=times)
        return replace(new, valid_times=valid_times), left_out

    def _with_unlearned_valid(self, learned: LearnedRows) -> tuple[Dataset, np.ndarray | None]:
        """The dataset and its `valid_times`, without the rows of `--valid` that were learned."""
        valid, times = self.dataset.valid, self.valid_times
        if "valid" in self.names or not (is_learned := learned.recognised(self.given_keys["valid"], None)).any():
            return self.dataset, times
        account = f"{is_learned.sum():,} of the {len(valid):,} --valid rows were learned already, so they cannot judge."
        require(_are_varied(_classes(valid)[:, ~is_learned]), f"{account} Give other rows, or --valid none.")
        logger.warning("%s They are left out.", account)
        left = np.flatnonzero(~is_learned)
        return replace(self.dataset, valid=valid.subset(left)), None if times is None else times[left]


def has_both_classes(split: Split) -> bool:
    """For every head. A number's classes are its higher and its lower values."""
    return _are_varied(_classes(split))


def _classes(split: Split) -> np.ndarray:
    return classes_by_head(split.targets.with_missing(), [not head.is_label for head in split.task.heads])


def _are_varied(classes: np.ndarray) -> bool:
    """Whether every head has both classes among these `[heads, rows]`."""
    return bool(((classes == 0).any(1) & (classes == 1).any(1)).all())


def _cut(stratum_of_row: np.ndarray, times: np.ndarray | None, count: int, seed: int) -> list[np.ndarray]:
    """Positions for training and each held-out split: the latest where times allow, or else drawn by class."""
    shares = 1 - SHARE * np.arange(count - 1, 0, -1)
    if times is not None and len(times):
        order = np.argsort(times, kind="stable")
        ordered = times[order]
        parts = np.split(order, ordered.searchsorted(ordered[(shares * len(order)).astype(int)]))
        if min(map(len, parts)) >= SHARE / 2 * len(order):
            return parts
    random = np.random.default_rng(seed)
    classes = (
        random.permutation(np.flatnonzero(stratum_of_row == n)) for n in range(stratum_of_row.max(initial=0) + 1)
    )
    by_class = [np.split(rows, (shares * len(rows)).astype(int)) for rows in classes]
    return [np.concatenate(pair) for pair in zip(*by_class, strict=True)]
