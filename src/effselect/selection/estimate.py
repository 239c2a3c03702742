"""What a smaller table costs, roughly, where no full model is trained to compare with."""

from collections.abc import Sequence

from effselect import progress
from effselect.dataset import Dataset, RowMap
from effselect.dataset.metrics import Estimate, Predictions, quality_drop
from effselect.scoring.gain import FIT_DAMPINGS
from effselect.scoring.interaction_effect import fit_probe
from effselect.scoring.regression import Regression
from effselect.training.trainer import Trainer

# With few values and no precise weights wanted, half of `gain`'s passes are enough.
SMALLER_DAMPINGS = (0.5, 0.9, 0.9, 0.9)


def estimated_drops(dataset: Dataset, row_map: RowMap, trainer: Trainer) -> list[Estimate]:
    """Each head's `quality_drop` on the validation rows, for the quick model that `gain` uses.

    That is a regression, and a probe for interactions. The regression is fitted again under the map,
    so that a kept copy of a dropped value can take over its effect.
    """
    return [_drop(rows, row_map, trainer.within(f"head {number}")) for number, rows in enumerate(dataset.by_head())]


def _drop(dataset: Dataset, row_map: RowMap, trainer: Trainer) -> Estimate:
    smaller, probe = row_map.apply(dataset), fit_probe(dataset, trainer, lambda: _fitted(dataset, FIT_DAMPINGS))
    regression = _fitted(smaller, SMALLER_DAMPINGS)
    interactions = probe.under(row_map, dataset.counts).predict(dataset.valid).outputs
    after = Predictions(regression.outputs(smaller.valid)[:, None] + interactions, dataset.valid.targets)
    return quality_drop(probe.predict(probe.dataset.valid).only, after.only)


def _fitted(dataset: Dataset, dampings: Sequence[float]) -> Regression:
    regression = Regression(dataset)
    with progress.task("Estimating the loss", len(dampings)) as advance:
        regression.fit(dampings, advance)
    return regression
