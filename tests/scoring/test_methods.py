"""What holds for every method and backbone, and what each method is designed to find."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import CPU, from_codes, main_effects, mixed, quick_trainer, whole
from sklearn.metrics import mutual_info_score

from effselect import DivergedError, InputError
from effselect.checkpoints import Checkpoints
from effselect.dataset.metrics import Outcomes
from effselect.models.backbones import BACKBONES
from effselect.scoring import methods
from effselect.scoring.fields.classical import held_out_rates
from effselect.scoring.methods import METHODS, WHOLE_TABLE_METHODS, MethodEntry, score
from effselect.scoring.options import ScoringOptions
from effselect.scoring.protocol import Scores
from effselect.selection.ranking import Ranking
from effselect.selection.retraining import retrained
from effselect.training.evaluation import evaluate
from effselect.training.history import History
from effselect.training.trainer import Trained

FIELD_METHODS = [name for name in METHODS if "cae" in name] + ["random-forest", "xgboost", "rfe", "pfi", "autofield"]
PER_SAMPLE_METHODS = ["adafs", "mvfs", "l2x"]


@pytest.mark.parametrize("method", METHODS)
def test_scores_repeat_need_no_test_rows_and_fill_the_budget(method, tmp_path):
    dataset, options, trainer = mixed(rows=300), ScoringOptions(method=method), quick_trainer(epochs=2)
    scores = score(dataset, options, replace(trainer, checkpoints=Checkpoints(tmp_path)))
    stored = score(None, options, replace(trainer, checkpoints=Checkpoints(tmp_path)))
    for again in (stored, score(replace(dataset, test=None), options, trainer)):
        np.testing.assert_array_equal(again.values, scores.values)
        torch.testing.assert_close(again.start, scores.start)
        assert (again.hashed_share, again.whole_fields) == (scores.hashed_share, scores.whole_fields)
        assert (again.starved is None) == (scores.starved is None)
    whole_fields_within = {0: 0, 1: 0, 6: 4, 11: 11}
    for rows, fitting in whole_fields_within.items():
        assert Ranking(dataset, scores).plan(rows).layout.table_rows - 2 == (
            fitting if method in FIELD_METHODS else rows
        )


@pytest.mark.parametrize("model", BACKBONES)
@pytest.mark.parametrize("method", [*METHODS, *WHOLE_TABLE_METHODS])
def test_every_method_trains_every_backbone(method, model):
    dataset, options = mixed(rows=80), ScoringOptions(method=method)
    trainer, layout = quick_trainer(model=model, epochs=1), dataset.layout
    if method in METHODS:
        ranking = Ranking(dataset, score(dataset, options, trainer))
        plan = ranking.plan(7)
        trained, dataset = retrained(plan, ranking.scores, dataset, trainer, "model"), plan.apply(dataset)
        assert dataset.layout.table_rows < layout.table_rows
    else:
        trained = WHOLE_TABLE_METHODS[method].train(replace(dataset, test=None), trainer, options, 0.5)
    assert trained.model.table.shape == (dataset.layout.table_rows, 8 + BACKBONES[model].wide)
    logits = evaluate(trained.model, dataset.test, CPU).outputs
    alone = evaluate(trained.model, dataset.test.subset(np.array([5])), CPU).outputs
    np.testing.assert_allclose(alone, logits[5:6], atol=1e-5)


@pytest.mark.parametrize("method", ["gain", "effselect", "effselect-zero", "mutual-information", "optfs"])
def test_methods_that_see_the_label_prefer_signal_to_more_frequent_noise(method):
    dataset, _ = main_effects(20_000, (30, 10), (1.5, 0.0))
    scores = score(dataset, ScoringOptions(method=method), quick_trainer())
    assert Ranking(dataset, scores).plan(12).layout.values == (12, 0)


@pytest.mark.parametrize("method", FIELD_METHODS)
def test_field_methods_find_the_fields_that_matter(method):
    dataset, _ = main_effects(12_000, (20,) * 8, (0, 0, 1.2, 0, 0, 0, 1.2, 0))
    scores = score(dataset, ScoringOptions(method=method), quick_trainer())
    assert Ranking(dataset, scores).plan(45).layout.values == (0, 0, 20, 0, 0, 0, 20, 0)


@pytest.mark.parametrize("method", PER_SAMPLE_METHODS)
def test_per_sample_methods_follow_the_field_that_matters_in_each_row(method):
    random, rows = np.random.default_rng(0), np.arange(16_000)
    codes, speaking = np.zeros((len(rows), 6), int), random.integers(0, 6, len(rows))
    codes[rows, speaking] = random.integers(1, 11, len(rows))
    logits = random.choice([-2.0, 2.0], (6, 11))[speaking, codes[rows, speaking]]
    dataset, trainer = from_codes(codes, random.logistic(size=len(rows)) < logits), quick_trainer(epochs=12)
    model = WHOLE_TABLE_METHODS[method].train(dataset, trainer, ScoringOptions(method=method), 1 / 3).model
    weights = model.selector.weights(model.look_up(whole(dataset.test)), None).detach().numpy()
    assert ((weights > 0).sum(1) == 2).all()
    # Any two fixed fields would speak in a third of the rows, for an AUC near 0.7.
    assert evaluate(model, dataset.test, CPU).only.auc() > 0.82
    assert model.parameter_count > trainer.build(dataset.layout).parameter_count


def test_optfs_retrains_from_its_early_weights_with_dropped_values_at_zero(monkeypatch):
    dataset, trainer = main_effects()[0], quick_trainer(epochs=3)
    ranking = Ranking(dataset, score(dataset, ScoringOptions(method="optfs"), trainer))
    monkeypatch.setattr(type(trainer), "fit", lambda *_, start: Trained(start, History()))
    start, early = (
        retrained(plan := ranking.plan(10), ranking.scores, dataset, trainer, "model").model,
        ranking.scores.start,
    )
    torch.testing.assert_close(start.table[plan.layout.value_mask()], early["table"][plan.kept])
    torch.testing.assert_close(start.backbone.deep[0].weight.data, early["backbone.deep.0.weight"])
    assert start.table[plan.layout.starts].abs().max() < 1e-4


@pytest.mark.parametrize(
    ("budget", "rows", "kept"),
    [
        ("importance", 4, (0, 10, 0, 0)),
        ("importance", 20, (0, 10, 0, 10)),
        ("importance", 40, (10,) * 4),
        ("count", 11, (0, 10, 0, 10)),
    ],
)
def test_the_papers_rule_takes_fields_until_their_share_is_first_exceeded(budget, rows, kept):
    dataset, _ = main_effects(500, (10,) * 4, (0,) * 4)
    scores = Scores.of_fields(dataset.layout, np.array([2.0, 5, -1, 3]), budget)
    assert Ranking(dataset, scores, field_rule="paper").plan(rows).layout.values == kept


def test_a_rows_own_label_is_not_in_its_rates():
    dataset, _ = main_effects(4000, (2000, 5), (0, 1.5))
    rates, labels, _ = held_out_rates(dataset, 0)
    noise, signal = (Outcomes(column, labels).auc() for column in rates.T)
    assert noise == pytest.approx(0.5, abs=0.04)
    assert signal > 0.6


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(methods, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"xgboost needs sklearn and xgboost.*\[baselines\]"):
        score(mixed(), ScoringOptions(method="xgboost"))


def test_mutual_information_equals_scikit_learns():
    dataset, _ = main_effects(500, (6, 3))
    scores = score(dataset, ScoringOptions(method="mutual-information")).values
    ids = whole(dataset.train).single_ids(2)
    for own in np.flatnonzero(dataset.layout.value_mask()):
        assert scores[own] == pytest.approx(mutual_info_score(dataset.train.labels, (ids == own).any(1)))


def test_a_score_that_is_not_finite_is_refused_and_not_stored(monkeypatch, tmp_path):
    dataset = mixed()
    broken = np.where(np.arange(dataset.layout.table_rows) == 9, np.nan, 1.0)
    monkeypatch.setitem(methods.METHODS, "gain", MethodEntry(lambda *_: Scores(broken)))
    with pytest.raises(DivergedError, match="not finite, first in 'site'"):
        score(dataset, trainer=replace(quick_trainer(), checkpoints=Checkpoints(tmp_path)))
    assert not list(tmp_path.iterdir())
