import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from effselect.dataset.metrics import Outcomes, Predictions, auc_drop, loss_rise
from effselect.dataset.task import ONE_LABEL, Targets, sigmoid
from effselect.training.calibration import fit_calibration


def tied_outcomes(seed, weighted):
    random = np.random.default_rng(seed)
    weights = random.uniform(0.1, 3, 80) if weighted else None
    return Outcomes(random.integers(-4, 4, 80) / 2, random.permutation(80) % 3 // 2, weights)


@given(st.integers(0, 1000), st.booleans())
def test_auc_and_logloss_equal_scikit_learns(seed, weighted):
    rows = tied_outcomes(seed, weighted)
    assert rows.auc() == pytest.approx(roc_auc_score(rows.labels, rows.outputs, sample_weight=rows.weights))
    assert rows.loss() == pytest.approx(log_loss(rows.labels, sigmoid(rows.outputs), sample_weight=rows.weights))


@given(st.integers(0, 1000), st.booleans())
def test_group_auc_equals_a_loop_over_groups(seed, weighted):
    rows, groups = tied_outcomes(seed, weighted), np.random.default_rng(seed).integers(-5, 15, 80)
    weights = rows.row_weights()
    mixed = [own for group in set(groups) if len(set(rows.labels[own := groups == group])) == 2]
    aucs = [roc_auc_score(rows.labels[own], rows.outputs[own], sample_weight=weights[own]) for own in mixed]
    assert rows.group_auc(groups) == pytest.approx(np.average(aucs, weights=[weights[own].sum() for own in mixed]))


def test_group_auc_needs_a_group_with_both_classes():
    assert tied_outcomes(0, False).group_auc(np.arange(80)) is None


def test_calibration_is_one_for_true_probabilities_and_grows_with_bias():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1, 100_000)
    labels = random.random(len(logits)) < sigmoid(logits)
    assert Outcomes(logits, labels).calibration() == pytest.approx(1, abs=0.01)
    assert Outcomes(logits + 0.5, labels).calibration() > 1.25
    np.testing.assert_allclose(*zip(*Outcomes(logits, labels).calibration_curve(), strict=True), atol=0.015)


def fitted(logits, labels):
    return fit_calibration(Predictions(logits[:, None], Targets.of(ONE_LABEL, labels)))


def test_fitted_calibration_undoes_a_distortion_and_is_cautious_on_few_rows():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1, 200_000)
    labels = random.random(len(logits)) < sigmoid(logits)
    assert fitted((logits - 0.5) / 1.3, labels) == pytest.approx((1.3, 0.5), abs=0.03)
    assert fitted(np.array([-1.0, 1.0]), np.array([1, 0])) == pytest.approx((1, 0), abs=0.05)


@pytest.mark.parametrize("difference", [auc_drop, loss_rise])
def test_standard_errors_match_the_spread_over_fresh_samples(difference):
    random, estimates = np.random.default_rng(0), []
    for _ in range(300):
        logits, weights = random.normal(-1, 1, 800), random.uniform(0.5, 2, 800)
        labels = random.random(800) < sigmoid(logits)
        noisy = logits + random.normal(0, 0.4, 800)
        estimates.append(difference(Outcomes(logits, labels, weights), Outcomes(noisy, labels, weights)))
    values = [estimate.value for estimate in estimates]
    assert np.mean(values) > 0
    assert np.mean([estimate.error for estimate in estimates]) == pytest.approx(np.std(values), rel=0.15)
