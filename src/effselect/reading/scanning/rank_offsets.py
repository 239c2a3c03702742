"""Where this rank's rows lie among all that were read: DATA's by rank, then the given splits' likewise."""

from collections.abc import Mapping

import numpy as np

from effselect import ranks


class RankOffsets:
    """Converts between arrays over this rank's rows and arrays over all ranks' rows."""

    def __init__(self, local_rows: Mapping[str, int]) -> None:
        self._sizes = np.array(ranks.gathered(list(local_rows.values()))).T  # [inputs, ranks]
        self._starts = (self._sizes.cumsum() - self._sizes.ravel()).reshape(self._sizes.shape)
        self.rows = dict(zip(local_rows, self._sizes.sum(1).tolist(), strict=True))
        """Of all ranks, by the split that they were given as."""
        self.first = int(self._starts[0, ranks.own()])
        """How many of DATA's rows come before this rank's."""
        self.local_data_rows = int(self._sizes[0, ranks.own()])
        self.local_rows = sum(local_rows.values())
        self.largest_share = float(self._sizes[0].max() / max(self._sizes[0].sum(), 1))

    def whole(self, local: np.ndarray) -> np.ndarray:
        """An entry for every row, from each rank's entries for the rows that it has read."""
        if ranks.count() == 1:
            return local
        parts = [
            np.split(part, sizes.cumsum()[:-1])
            for part, sizes in zip(ranks.gathered(local), self._sizes.T, strict=True)
        ]
        return np.concatenate([part for by_rank in zip(*parts, strict=True) for part in by_rank])

    def of_rank(self, whole: np.ndarray, rank: int) -> np.ndarray:
        if ranks.count() == 1:
            return whole
        spans = zip(self._starts[:, rank], self._sizes[:, rank], strict=True)
        return np.concatenate([whole[start : start + size] for start, size in spans])

    def local(self, whole: np.ndarray) -> np.ndarray:
        return self.of_rank(whole, ranks.own())
