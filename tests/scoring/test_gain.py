import numpy as np
import pytest
from planted import cells_of, from_codes, main_effects, mixed, quick_trainer, whole
from scipy.optimize import minimize
from scipy.stats import spearmanr

from effselect.scoring import field_major
from effselect.scoring.methods import score
from effselect.scoring.regression import Regression
from effselect.selection.ranking import Ranking


def kept_per_field(dataset, rows):
    return Ranking(dataset, score(dataset, trainer=quick_trainer())).plan(rows).layout.values


@pytest.mark.parametrize("dropped", [[], [2, 3, 10]])
def test_the_regression_reaches_the_optimum_that_a_general_solver_finds(monkeypatch, dropped):
    monkeypatch.setattr(field_major, "CHUNK_ROWS", 64)
    dataset = mixed(rows=150, shards=2)
    train, layout = dataset.train, dataset.layout
    regression = Regression(dataset)
    regression.restart_without_values()
    regression.kept[:] = layout.value_mask()
    regression.kept[dropped] = False
    regression.variances[:] = 0.5, 0.2
    regression.fit([0.9] * 200, lambda _: None)

    vocabulary = layout.vocabulary_of_ids()
    design = np.zeros((len(train), layout.table_rows))
    for row, cells in enumerate(cells_of(whole(train))):
        for cell in cells:
            for own in cell:
                design[row, layout.starts[vocabulary[own]] if own in dropped else own] += 1 / len(cell)

    def objective(parameters):
        logits = parameters[0] + design @ parameters[1:]
        losses = (np.logaddexp(0, logits) - train.labels * logits) * train.weights / train.weights.mean()
        return losses.sum() + (parameters[1:] ** 2 / regression.variances[vocabulary]).sum() / 2

    optimum = minimize(objective, np.zeros(layout.table_rows + 1)).x
    np.testing.assert_allclose(regression.outputs(train), optimum[0] + design @ optimum[1:], atol=2e-3)
    np.testing.assert_allclose(regression.training_outputs(), regression.outputs(train), atol=1e-3)


def test_the_regression_learns_each_fields_variance():
    regression = Regression(main_effects(40_000, (300, 300, 300), (1.0, 0.4, 0.0))[0])
    regression.fit([0.9] * 10, lambda _: None)
    np.testing.assert_allclose(np.sqrt(regression.variances), [1.0, 0.4, 0.0], atol=0.12)


def test_values_rank_by_their_true_effect():
    dataset, effects = main_effects(30_000, (60, 20), (1.0, 0.0))
    scores = score(dataset, trainer=quick_trainer()).values
    assert spearmanr(scores[1:61], abs(effects[0] - effects[0].mean())).statistic > 0.9
    assert kept_per_field(dataset, 30) == (30, 0)


def test_a_pair_with_no_main_effect_beats_more_frequent_noise():
    random = np.random.default_rng(0)
    codes = random.integers(0, (60, 60, *[30] * 8), (20_000, 10))
    labels = (codes[:, 0] % 2 == codes[:, 1] % 2) ^ (random.random(len(codes)) < 0.1)
    assert kept_per_field(from_codes(codes, labels), 120) == (60, 60, *[0] * 8)


def test_a_copy_of_a_field_mostly_yields_to_other_effects():
    random = np.random.default_rng(0)
    item, site = random.integers(0, 500, (2, 100_000))
    logits = random.normal(0, 0.8, 500)[item] + random.normal(0, 0.4, 500)[site]
    dataset = from_codes(np.column_stack([item, item, site]), random.logistic(size=len(item)) < logits)
    kept = Ranking(dataset, score(dataset, trainer=quick_trainer())).plan(120).kept
    first, second = kept[1:501], kept[502:1002]
    assert (first & second).sum() < 0.2 * (first | second).sum()
