"""`gain`: the likelihood that a value's own row adds, alone and in interactions. See docs/methods.md."""

import numpy as np

from effselect import progress
from effselect.dataset import Dataset
from effselect.scoring.interaction_effect import fit_probe, interaction_effect
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.scoring.regression import Regression
from effselect.training.trainer import Trainer

# The share of a Newton step that each pass takes. The first are cautious, as correlated fields overshoot together.
FIT_DAMPINGS = (0.5, 0.5, 0.5, 0.9, 0.9, 0.9, 0.9, 0.9)
REFIT_DAMPINGS = (0.9, 0.9)
# The share of the values kept after each round. Beyond the last, refitting hardly changes the order.
ROUND_SHARES = (0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08)
# Of the gain that a value's vocabulary and count lead one to expect. More lets frequent noise crowd out real effects.
EXPECTED_GAIN_WEIGHT = 0.03
# With few values kept, each carries the effects of its dropped neighbours, so the prior is widened.
LOOSENING = 2
STARVED_HASHED_SHARE = 0.4


def gain(dataset: Dataset, trainer: Trainer, options: ScoringOptions) -> Scores:
    by_head = [_gain_for_head(rows, trainer.within(f"head {number}")) for number, rows in enumerate(dataset.by_head())]
    values = dataset.train.targets.combined(np.column_stack(by_head))
    # Where few values fit, the small fields kept whole and hashed rows for the rest can together tell more ids apart.
    return Scores(values, starved=Scores(values * dataset.counts**2, STARVED_HASHED_SHARE))


def _gain_for_head(dataset: Dataset, trainer: Trainer) -> np.ndarray:
    regression = Regression(dataset)
    with progress.task("Fitting main effects", len(FIT_DAMPINGS)) as advance:
        regression.fit(FIT_DAMPINGS, advance)
    interactions = interaction_effect(fit_probe(dataset, trainer, lambda: regression))
    return _rank_in_rounds(regression, interactions) / (2 * len(dataset.train))


def _rank_in_rounds(regression: Regression, interactions: np.ndarray) -> np.ndarray:
    """Start from no values; add the best, refit, and ask again what each of the others would add.

    So a value that repeats a kept one falls back, and one that stands in for many dropped ones moves up.
    Each round's scores lie above the next one's, so one ranking serves every budget.
    """
    is_value = regression.kept.copy()
    variances = np.repeat(regression.variances, regression.layout.sizes)
    curvatures, weights = regression.curvatures.copy(), regression.weights.copy()
    expected = EXPECTED_GAIN_WEIGHT * curvatures**2 * variances / (curvatures + 1 / variances)
    scores = (curvatures * weights**2 + expected + interactions) * is_value
    rounds = []
    regression.restart_without_values()
    regression.variances *= LOOSENING
    with progress.task("Ranking values", len(ROUND_SHARES) * len(REFIT_DAMPINGS)) as advance:
        for share in ROUND_SHARES:
            regression.fit(REFIT_DAMPINGS, advance)
            waiting = np.flatnonzero(is_value & ~regression.kept)
            if not (count := int(share * is_value.sum()) - regression.kept.sum()):
                continue
            spread = max(float(regression.training_outputs(slice(None, None, 16)).std()), 0.1)
            beside_all = _ranking_gain(curvatures[waiting], weights[waiting], spread)
            curvature = regression.curvatures[waiting]
            weight = regression.slopes[waiting] / (curvature + 1 / (LOOSENING * variances[waiting]))
            beside_kept = _ranking_gain(curvature, weight, spread)
            worth = (beside_all + beside_kept) / 2 + (expected + interactions)[waiting]
            best = np.argpartition(-worth, count)[:count]
            regression.kept[waiting[best]] = True
            rounds.append((waiting[best], worth[best]))
    floor = scores[~regression.kept].max()
    for ids, worth in reversed(rounds):
        scores[ids] = worth + max(np.nextafter(floor, np.inf) - worth.min(), 0)
        floor = scores[ids].max()
    return scores


def _ranking_gain(curvatures: np.ndarray, weights: np.ndarray, spread: float) -> np.ndarray:
    """`curvatures * weights ** 2` for small weights, and linear in those far beyond the logits' spread.

    AUC counts pairs put in order, and gains nothing more from pushing a row that has passed all the others.
    """
    gap = spread * 2 / np.sqrt(np.pi)  # the mean distance between two normal logits
    return curvatures * 2 * gap * (np.hypot(weights, gap) - gap)
