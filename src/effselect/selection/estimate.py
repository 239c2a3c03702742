"""What a smaller table costs, roughly, where no full model is trained to compare with."""

from effselect import progress
from effselect.dataset import Dataset, RowMap
from effselect.dataset.metrics import Estimate, Predictions, quality_drop
from effselect.scoring.gain import FIT_DAMPINGS
from effselect.scoring.interaction_effect import fit_probe
from effselect.scoring.regression import Regression
from effselect.training.trainer import Trainer


def estimated_drops(dataset: Dataset, row_map: RowMap, trainer: Trainer) -> list[Estimate]:
    """Each head's `quality_drop` on the validation rows, for the quick model that `gain` uses.

    That is a regression, and a probe for interactions. The regression is fitted again under the map,
    so that a kept copy of a dropped value can take over its effect.
    """
    return [_drop(rows, row_map, trainer.within(f"head {number}")) for number, rows in enumerate(dataset.by_head())]


def _drop(dataset: Dataset, row_map: RowMap, trainer: Trainer) -> Estimate:
    smaller = row_map.apply(dataset)
    with progress.task("Estimating the loss", 2 * len(FIT_DAMPINGS)) as advance:
        regression = Regression(dataset)
        regression.fit(FIT_DAMPINGS, advance)
        probe = fit_probe(dataset, trainer, regression)
        regression = Regression(smaller)
        regression.fit(FIT_DAMPINGS, advance)
    interactions = probe.under(row_map, dataset.counts).predict(dataset.valid).outputs
    after = Predictions(regression.outputs(smaller.valid)[:, None] + interactions, dataset.valid.targets)
    return quality_drop(probe.predict(probe.dataset.valid).only, after.only)
