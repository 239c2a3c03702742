"""How often each value will be looked up by examples that the model has not seen.

Training counts mislead: most values that were seen once never come back, ids go out of use, and a sample of the
training rows lacks ids that the model knows. Held-out rows show by how much, but only for whole classes of ids:
they may come from a few users, and favouring those would pass a model that fails all others.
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
# The commonest id of the held-out rows stands for unknown values if they hold it this often, and this many times as
# often as the training rows suggest.
LEAST_UNKNOWN_COUNT, UNKNOWN_MULTIPLE = 10, 4


def unknown_ids(train: Sensitivities, held_out: Sensitivities, ids: slice, is_value: np.ndarray) -> np.ndarray:
    """Whether each id gets unknown values. In a user's table, which has no OOV row, at most one does."""
    found, is_unknown = held_out.counts[ids], ~is_value
    if not found[is_unknown].any():
        top = found.argmax()
        foreseen = train.counts[ids][top] * held_out.rows / train.rows
        is_unknown[top] |= found[top] >= max(LEAST_UNKNOWN_COUNT, UNKNOWN_MULTIPLE * foreseen)
    return is_unknown


def future_traffic(
    train: Sensitivities, held_out: Sensitivities, ids: slice, is_unknown: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Look-ups per example for one vocabulary's ids. `distances` are those of their vectors from a usual one."""
    counts, found = train.counts[ids], held_out.counts[ids]
    expected = np.maximum(counts, UNSEEN_COUNT) * held_out.rows / train.rows
    by_count, within = COUNT_CLASSES.searchsorted(counts, "right"), RECENCY_CLASSES.searchsorted(train.last_seen[ids])
    if (unseen := counts == 0).any():
        # Of those, the ones that training has moved furthest are likely the most frequent.
        within[unseen] = np.quantile(distances[unseen], RECENCY_CLASSES).searchsorted(distances[unseen])
    for classes in (by_count, by_count * (len(RECENCY_CLASSES) + 1) + within):
        seen, foreseen = (np.bincount(classes, each * ~is_unknown) + PRIOR_LOOK_UPS for each in (found, expected))
        expected = expected * (seen / foreseen)[classes]
    # Where few held-out rows hold no unknown value, the training rows still show that there are some.
    unknown = np.maximum(found / held_out.rows, counts / train.rows)
    return np.where(is_unknown, unknown, expected / held_out.rows)
