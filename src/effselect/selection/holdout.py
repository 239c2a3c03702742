"""Which validation rows judge."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from effselect.dataset import Dataset, Split, Targets
from effselect.dataset.folds import rows_by_class
from effselect.errors import require


class Judging(NamedTuple):
    rows: Split
    is_timed: bool
    """Whether they come after the training rows, and stand for yet later ones."""


def set_aside(dataset: Dataset, times: np.ndarray | None, seed: int) -> tuple[Dataset, Judging]:
    """The dataset with half of its validation rows, for scoring and stopping, and the other half, to judge.

    `times` are the validation rows', if they follow the training rows: then the later half judges, in the order of
    time. If any is unknown (NaN), the rows are halved as if they had none.
    """
    valid, places = dataset.valid, np.arange(len(dataset.valid))
    order = np.random.default_rng(seed).permutation(len(valid))
    by_time = times is not None and not np.isnan(times).any()
    if times is not None and by_time:
        order, judges = order[np.argsort(times[order], kind="stable")], places >= len(valid) / 2
    else:
        order, judges = order[np.argsort(np.isin(order, rows_by_class(valid)[-1]), kind="stable")], places % 2 == 1
    # Stopping needs both classes. Judging can do without, so the scarce ones go there.
    judges[first_of_each_class(valid.targets.take(order))] = False
    require(
        bool(judges.any()),
        f"The {len(valid)} validation rows leave none to judge a size. Give more rows, or skip the gate with --keep.",
    )
    judging = valid.subset(order[judges] if by_time else np.sort(order[judges]))
    return replace(dataset, valid=valid.subset(np.sort(order[~judges]))), Judging(judging, times is not None)


def first_of_each_class(targets: Targets) -> np.ndarray:
    """The fewest leading rows that give each head a known target, and each label both of its classes."""
    is_known = np.ones(targets.values.shape, bool) if targets.weights is None else targets.weights > 0
    is_label = np.array([head.is_label for head in targets.task.heads])
    return np.unique([np.argmax(is_known & (~is_label | (targets.values == label)), axis=0) for label in (0, 1)])
