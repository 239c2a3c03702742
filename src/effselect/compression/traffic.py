"""How often each value will be looked up by examples that the model has not seen.

Training counts mislead: most values that were seen once never come back, ids go out of use, and a sample of the
training rows lacks ids that the model knows. Held-out rows show by how much, for whole classes of ids. They say
nothing of a single id unless it stands out, as that of unknown values does, so they can still judge the result.
"""

import numpy as np

from effselect.compression.sensitivity import Sensitivities

COUNT_CLASSES = np.array([1, 2, 3, 5, 9, 17, 33, 129])
# When an id was last seen, as a share of the training batches. It tells only where those are in the order of time.
RECENCY_CLASSES = np.array([0.5, 0.8, 0.95])
# What an id that the training rows lack counts as, until held-out rows say otherwise.
UNSEEN_COUNT = 0.3
# A class is taken to be like the wider one that it lies in, as surely as this many look-ups would show.
PRIOR_LOOK_UPS = 20
# An id stands out where held-out rows hold it this often, and this many times as often as its class would.
OUTLIER_COUNT, OUTLIER_MULTIPLE = 10, 4
# It must also recur over this share of the held-out batches. A burst, as of one user, says nothing of later rows.
OUTLIER_SPAN = 0.75


def future_traffic(train: Sensitivities, held_out: Sensitivities, ids: slice, distances: np.ndarray) -> np.ndarray:
    """Look-ups per example for one vocabulary's ids. `distances` are those of their vectors from a usual one."""
    counts, found = train.counts[ids], held_out.counts[ids]
    expected = np.maximum(counts, UNSEEN_COUNT) * held_out.rows / train.rows
    by_count, within = COUNT_CLASSES.searchsorted(counts, "right"), RECENCY_CLASSES.searchsorted(train.last_seen[ids])
    if (unseen := counts == 0).any():
        # Of those, the ones that training has moved furthest are likely the most frequent.
        within[unseen] = np.quantile(distances[unseen], RECENCY_CLASSES).searchsorted(distances[unseen])
    is_lasting = (found >= OUTLIER_COUNT) & (held_out.last_seen[ids] - held_out.first_seen[ids] >= OUTLIER_SPAN)
    for classes in (by_count, by_count * (len(RECENCY_CLASSES) + 1) + within):
        is_usual = ~is_lasting | (found < OUTLIER_MULTIPLE * expected)
        seen, foreseen = (np.bincount(classes, each * is_usual) + PRIOR_LOOK_UPS for each in (found, expected))
        expected = expected * (seen / foreseen)[classes]
    is_usual = ~is_lasting | (found < OUTLIER_MULTIPLE * expected)
    return np.where(is_usual, expected, found) / held_out.rows
