"""Training and scoring for several targets."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import CPU, from_codes, quick_trainer

from effselect import InputError
from effselect.dataset import Head, NumericHead, Targets, Task
from effselect.models.backbones import BACKBONES
from effselect.scoring.methods import METHODS, score
from effselect.scoring.options import ScoringOptions
from effselect.scoring.regression import Regression
from effselect.selection.ranking import Ranking
from effselect.training.evaluation import evaluate

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 10, (20_000, 4))
EFFECTS = np.linspace(-1.5, 1.5, 10)[CODES]
CLICKS = RANDOM.logistic(size=len(CODES)) < EFFECTS[:, 0]
CONVERSIONS = np.where(CLICKS, RANDOM.logistic(size=len(CODES)) < EFFECTS[:, 1] - 2.5, np.nan)
TIMES = 30_000 + 4000 * EFFECTS[:, 2] + 4000 * RANDOM.normal(size=len(CODES))
TASK = Task((Head("click"), Head("conversion"), NumericHead.fitted("time", TIMES)))


def three_heads():
    """Each head follows its own field, and the fourth field is noise."""
    dataset, labels = from_codes(CODES, CLICKS), TASK.scaled(np.column_stack([CLICKS, CONVERSIONS, TIMES])).astype("f4")
    train, valid, test = (
        split.with_targets(Targets.of(TASK, part))
        for split, part in zip(
            (dataset.train, dataset.valid, dataset.test), np.split(labels, [16_000, 18_000]), strict=True
        )
    )
    return replace(dataset, train=train, valid=valid, test=test)


@given(st.floats(-5, 5), st.floats(0, 1), st.sampled_from(TASK.heads))
def test_slope_and_curvature_are_the_derivatives_of_the_loss(output, target, head):
    step, targets = 1e-3, Targets(Task((head,)), np.array([[target]]))
    below, at, above = head.losses(output + step * np.array([-1, 0, 1]), target)
    for outputs, kind in ((np.array([[output]]), targets), (torch.tensor([[output]]), targets.map(torch.tensor))):
        assert kind.slopes(outputs).item() == pytest.approx((above - below) / (2 * step), abs=1e-5)
        assert kind.curvatures(outputs).item() == pytest.approx((above - 2 * at + below) / step**2, abs=1e-5)


@pytest.mark.parametrize("model", BACKBONES)
def test_one_table_feeds_every_head_and_missing_labels_teach_nothing(model):
    dataset = three_heads()
    predictions = evaluate(quick_trainer(model=model, epochs=4).fit(dataset).model, dataset.test, CPU)
    click, conversion, time = predictions.heads
    assert min(click.auc(), conversion.auc()) > 0.69
    assert 0.75 < conversion.calibration() < 1.3
    errors = TASK.predictions(predictions.outputs)[:, 2] - TIMES[18_000:]
    assert time.head.squared_error(time.loss()) == pytest.approx(np.square(errors).mean(), rel=1e-4)
    assert errors.std() < 4200


def test_the_regression_of_a_number_finds_its_effects():
    dataset = [*three_heads().by_head()][2]
    regression = Regression(dataset)
    regression.fit([0.9] * 8, lambda _: None)
    predicted = TASK.heads[2].predictions(regression.outputs(dataset.test))
    np.testing.assert_allclose(predicted, 30_000 + 4000 * EFFECTS[18_000:, 2], atol=500)


@pytest.mark.parametrize("method", ["gain", "effselect", "mutual-information"])
def test_every_head_keeps_its_values_before_noise_gets_any(method):
    dataset = three_heads()
    ranking = Ranking(dataset, score(dataset, ScoringOptions(method=method), quick_trainer(epochs=4)))
    *useful, noise = ranking.plan(21).layout.values
    assert min(useful) >= 5
    assert noise == 0


@pytest.mark.parametrize("method", [name for name, entry in METHODS.items() if not entry.any_targets])
def test_a_method_for_one_label_refuses_more_by_name(method):
    with pytest.raises(InputError, match=f"{method} takes one label"):
        score(three_heads(), ScoringOptions(method=method))
