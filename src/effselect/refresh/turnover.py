"""Which values enter and leave a vocabulary from one day to the next, and which rows they take."""

import numpy as np

# A newcomer displaces a value only if it is worth this many times as much, so that neither flips on noise.
INCUMBENT_ADVANTAGE = 8.0


def next_kept(worth: np.ndarray, rows: np.ndarray, required: np.ndarray, budget: int) -> np.ndarray:
    """The positions of the values to keep, best first. `rows` are yesterday's, with 0 for none."""
    priority = worth * np.where(rows > 0, INCUMBENT_ADVANTAGE, 1)
    return np.lexsort((rows == 0, -priority, ~required))[:budget]


def next_rows(kept: np.ndarray, rows: np.ndarray, vocabulary: np.ndarray, most_rows: float) -> np.ndarray:
    """Each value's row. Those that stay keep theirs; the others take the lowest free ones.

    A freed row that no newcomer of its vocabulary takes still fills the table, so newcomers
    that would lengthen the table past `most_rows` wait, the weakest first.
    """
    new = np.zeros_like(rows)
    new[kept] = rows[kept]
    entering, is_appended, length = kept[rows[kept] == 0], np.zeros(len(rows), bool), 0
    for number in np.unique(vocabulary[kept]):
        taken, arriving = new[kept[vocabulary[kept] == number]], entering[vocabulary[entering] == number]
        new[arriving] = np.setdiff1d(np.arange(1, len(taken) + 1), taken)[: len(arriving)]
        is_appended[arriving] = new[arriving] > taken.max()
        length += taken.max()
    appended = entering[is_appended[entering]]
    new[appended[int(min(max(most_rows - length, 0), len(appended))) :]] = 0
    return new
