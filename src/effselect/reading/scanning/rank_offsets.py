"""Where this rank's rows lie among all that were read: DATA's by rank, then the given splits' likewise."""

from collections.abc import Mapping

import numpy as np

from effselect import ranks
from effselect.reading.scanning.spool import Spool


class Places:
    def __init__(self, own_rows: Mapping[str, int]) -> None:
        self._sizes = np.array(ranks.gathered(list(own_rows.values()))).T  # [inputs, ranks]
        self._starts = (self._sizes.cumsum() - self._sizes.ravel()).reshape(self._sizes.shape)
        self.rows = dict(zip(own_rows, self._sizes.sum(1).tolist(), strict=True))
        """Of all ranks, by the split that they were given as."""
        self.first = int(self._starts[0, ranks.own()])
        """How many of DATA's rows come before this rank's."""
        self.own_data_rows = int(self._sizes[0, ranks.own()])
        self.own_rows = sum(own_rows.values())
        self.largest_share = float(self._sizes[0].max() / max(self._sizes[0].sum(), 1))

    def whole(self, own: np.ndarray) -> np.ndarray:
        """An entry for every row, from each rank's for its own."""
        if ranks.count() == 1:
            return own
        parts = [
            np.split(part, sizes.cumsum()[:-1]) for part, sizes in zip(ranks.gathered(own), self._sizes.T, strict=True)
        ]
        return np.concatenate([part for by_rank in zip(*parts, strict=True) for part in by_rank])

    def whole_times(self, times: Spool) -> np.ndarray | None:
        """Every row's time, NaN for the given splits' rows where only DATA's were read. None if none were."""
        if not any(ranks.gathered(len(times))):
            return None
        unread = self.own_rows - len(times)
        return self.whole(np.append(times.read(0, len(times)), np.full(unread, np.nan)))

    def of_rank(self, whole: np.ndarray, rank: int) -> np.ndarray:
        if ranks.count() == 1:
            return whole
        spans = zip(self._starts[:, rank], self._sizes[:, rank], strict=True)
        return np.concatenate([whole[start : start + size] for start, size in spans])

    def own(self, whole: np.ndarray) -> np.ndarray:
        return self.of_rank(whole, ranks.own())
