"""Today's evidence about each value's effect, with every other value at its best estimate.

Asked one at a time, two new ids for one item would each claim the whole of its effect.
"""

import numpy as np

from effselect import ranks
from effselect.dataset import Dataset
from effselect.scoring.field_major import RowFit, field_major
from effselect.scoring.regression import MAX_STEP
from effselect.training.workers import Workers

SWEEPS = 2


def joint_pulls(
    dataset: Dataset,
    outputs: np.ndarray,
    modelled: np.ndarray,
    has_row: np.ndarray,
    prior_pull: np.ndarray,
    prior_precision: np.ndarray,
) -> np.ndarray:
    """Per id, the effect that the training rows ask for, times their curvature.

    `outputs` are a model's for those rows, and `modelled` the effect that it gives each id already.
    """
    train, layout = dataset.train, dataset.layout
    chunks = field_major(train, dataset.folder, Workers())
    fit, effects, pulls = (
        RowFit.of(train, outputs.clip(-30, 30)),
        prior_pull / prior_precision,
        np.zeros(layout.table_rows),
    )
    sums, steps = np.zeros((layout.table_rows, 3)), fit.state_of(effects - modelled).astype(np.float32)
    for chunk in chunks:
        for column in chunk.columns.values():
            column.follow(fit.take(chunk.rows), steps)
    for vocabulary in list(range(len(layout.sizes))) * SWEEPS:
        ids = slice(layout.starts[vocabulary], layout.starts[vocabulary] + layout.sizes[vocabulary])
        fields = np.flatnonzero(layout.field_vocabularies == vocabulary).tolist()
        columns = [(chunk.rows, chunk.columns[field]) for chunk in chunks for field in fields]
        sums[ids] = 0
        for rows, column in columns:
            column.add_derivatives(fit.take(rows), sums)
        slopes, curvatures, margins = ranks.summed(sums[ids]).T
        stiffness = (curvatures + margins) * len(fields)
        # What all values with a row, or all without, have in common is the backbone's or OOV's to learn.
        side = has_row[ids].astype(int)
        common = (np.bincount(side, slopes) / (np.bincount(side, stiffness) + 1))[side]
        slopes = slopes - common * stiffness
        pulls[ids] = slopes + curvatures * effects[ids]
        step = (slopes + prior_pull[ids] - prior_precision[ids] * effects[ids]) / (stiffness + prior_precision[ids])
        step = step.clip(-MAX_STEP, MAX_STEP)
        effects[ids] += step
        steps[ids] = fit.state_of(step + common.clip(-MAX_STEP, MAX_STEP))
        for rows, column in columns:
            column.follow(fit.take(rows), steps)
    return pulls
