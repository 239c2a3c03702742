"""Parts of a split that each hold both classes."""

from collections.abc import Iterator

import numpy as np

from effselect.dataset.split import Split
from effselect.errors import require


def stratified_parts(split: Split, parts: int, seed: int) -> Iterator[tuple[Split, Split]]:
    """For each of some parts, the other rows and its own. Each class is dealt out evenly."""
    random, part = np.random.default_rng(seed), np.zeros(len(split), np.int8)
    for rows in rows_by_class(split):
        require(
            len(rows) >= parts,
            f"Only {len(rows)} rows of one class are left for {parts} held-out parts, which is too few. "
            "Give more rows. A first run can also skip the gate, with --keep alone.",
        )
        part[random.permutation(rows)] = np.arange(len(rows)) % parts
    return ((split.subset(np.flatnonzero(part != n)), split.subset(np.flatnonzero(part == n))) for n in range(parts))


def rows_by_class(split: Split) -> list[np.ndarray]:
    """The rows that have a weight, as the rarest class of any label and all others. Numbers alone have one class."""
    targets, counts = split.targets, split.row_weights() > 0
    known = np.ones(targets.values.shape, bool) if targets.weights is None else targets.weights > 0
    labels = (number for number, head in enumerate(split.task.heads) if head.is_label)
    classes = [(known[:, head] & (targets.values[:, head] == label), label) for head in labels for label in (0, 1)]
    if not classes:
        return [np.flatnonzero(counts)]
    rarest, label = min(classes, key=lambda found: np.count_nonzero(found[0]))
    rows = [np.flatnonzero(counts & ~rarest), np.flatnonzero(rarest)]
    return rows if label else rows[::-1]
