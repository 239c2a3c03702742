"""How much of each field's traffic has a row of its own."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from effselect import ranks
from effselect.dataset import Batch, Layout

logger = logging.getLogger(__name__)

MIN_ROWS_TO_WARN = 50
MIN_STANDARD_ERRORS = 5


class Coverage:
    """Counts, per field, the ids seen and those among them that are known."""

    def __init__(self, layout: Layout) -> None:
        self._fields = layout.fields
        self._seen, self._hits = np.zeros((2, len(layout.fields)))

    def add(self, batch: Batch, known: np.ndarray) -> None:
        """`known` is per id."""
        hits = known.take(batch.ids)
        if batch.cells is None:
            self._seen += len(batch)
            self._hits += np.einsum("rf->f", hits.reshape(len(batch), -1), dtype=np.int32)
        else:
            fields = batch.cells % batch.fields
            self._seen += np.bincount(fields, minlength=batch.fields)
            self._hits += np.bincount(fields, hits, batch.fields)

    def oov_shares(self) -> np.ndarray:
        return 1 - ranks.summed(self._hits) / np.maximum(ranks.summed(self._seen), 1)

    def warn_of_jumps(self, expected: Sequence[float]) -> None:
        """Name each field that has lost a fifth of its traffic to OOV, or most of what it had."""
        for field, seen, share, usual in zip(self._fields, self._seen, self.oov_shares(), expected, strict=True):
            if seen < MIN_ROWS_TO_WARN:
                continue
            noise = MIN_STANDARD_ERRORS * math.sqrt(usual * (1 - usual) / seen)
            if share - usual > max(min(0.2, (1 - usual) / 2), noise, 0.02):
                logger.warning(
                    "%r has no row for %.0f%% of its values here, against %.0f%% in validation. "
                    "Check how the column is written; if its ids have moved on, select again on newer rows.",
                    field.name,
                    100 * share,
                    100 * usual,
                )
