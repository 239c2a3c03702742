"""Parts of a split that each hold both classes."""

from collections.abc import Iterator

import numpy as np

from effselect.dataset.split import Split
from effselect.errors import require


def stratified_parts(split: Split, parts: int, seed: int) -> Iterator[tuple[Split, Split]]:
    """For each of some parts, the other rows and its own. Each class is dealt out evenly."""
    random, part = np.random.default_rng(seed), np.zeros(len(split), np.int8)
    for label, rows in enumerate(rows_by_class(split)):
        require(
            len(rows) >= parts,
            f"Only {len(rows)} rows with the label {label} are left for {parts} held-out parts, which is too few. "
            "Give more rows. A first run can also skip the gate, with --keep alone.",
        )
        part[random.permutation(rows)] = np.arange(len(rows)) % parts
    return ((split.subset(np.flatnonzero(part != n)), split.subset(np.flatnonzero(part == n))) for n in range(parts))


def rows_by_class(split: Split) -> list[np.ndarray]:
    counts = True if split.weights is None else split.weights > 0
    return [np.flatnonzero((split.labels == label) & counts) for label in (0, 1)]
