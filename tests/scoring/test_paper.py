from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import cells_of, from_codes, learner_of, main_effects, mixed, quick_trainer, whole
from scipy.stats import spearmanr

from effselect.learners.protocol import baseline_of
from effselect.models.click_model import ClickModel
from effselect.models.options import ModelOptions
from effselect.scoring.featis import featis
from effselect.scoring.mfcs import most_covering, share_for_error
from effselect.scoring.options import ScoringOptions
from effselect.scoring.paper import warmup_rows


def loss_at(model, table, split, rows):
    cells = cells_of(split.batch(rows))
    vectors = torch.stack([torch.stack([table[cell].mean(0) for cell in row]) for row in cells])
    losses = torch.nn.functional.binary_cross_entropy_with_logits(
        model.backbone(vectors)[:, 0], torch.tensor(split.labels[rows], dtype=table.dtype), reduction="none"
    )
    return (
        losses.mean()
        if split.weights is None
        else (losses * torch.tensor(split.weights[rows])).sum() / split.weights[rows].sum()
    )


def smooth_model(dataset):
    model = ClickModel(dataset.layout, ModelOptions(hidden=(6,), dim=3))
    model.backbone.deep[1] = torch.nn.Tanh()
    model.table.mul_(100).add_(0.3)
    return model.double()


@given(st.integers(0, 1000), st.integers(1, 12))
def test_lazy_mfcs_picks_what_algorithm_1_picks(seed, count):
    random = np.random.default_rng(seed)
    train = from_codes((random.random((120, 3)) ** 3 * 40).astype(int), np.arange(120) % 2).train
    batches = list(train.shuffled_rows(8, random))
    values = [set(train.batch(rows).ids) for rows in batches]
    picked, covered = [], set()
    for _ in range(count):
        remaining = [batch for batch in range(len(batches)) if batch not in picked]
        picked.append(max(remaining, key=lambda batch: len(values[batch] - covered)))
        covered |= values[picked[-1]]
    assert most_covering(train, batches, count) == picked


def test_the_bound_gives_the_papers_share_for_avazu():
    assert share_for_error(33_000_000, 1e-3) == pytest.approx(0.0559, abs=1e-4)
    assert share_for_error(1000, 1e-3) > 1


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (500_000, {}, 20_000),
        (50_000, {}, 10_000),
        (2500, {}, 2000),
        (50_000, {"warmup_share": 0.05}, 2000),
        (50_000, {"warmup_share": 0.0001}, 1000),
        (50_000, {"warmup_error": 0.02}, 5000),
    ],
)
def test_the_size_of_the_warm_up(rows, options, expected):
    chosen = warmup_rows(main_effects(rows)[0], 1000, ScoringOptions(**options), seed=0)
    assert len(set(chosen)) == len(chosen) == expected


@pytest.mark.parametrize("from_zero", [False, True])
@pytest.mark.parametrize("absolute", ["value", "coordinate"])
@pytest.mark.parametrize(
    ("rule", "points"), [("right", [1 / 3, 2 / 3, 1]), ("midpoint", [1 / 6, 1 / 2, 5 / 6]), ("taylor", [0])]
)
def test_scores_equal_a_literal_algorithm_2(rule, points, absolute, from_zero):
    dataset = mixed(rows=24)
    model, valid = smooth_model(dataset), dataset.valid
    start = torch.zeros_like(model.table)
    if not from_zero:
        start[:8], start[8:] = model.table[:8].mean(0), model.table[8:].mean(0)
    expected = torch.zeros(len(start), dtype=torch.double)
    for rows in valid.ordered_rows(10):
        for point in points:
            table = (start + point * (model.table - start)).requires_grad_()
            loss_at(model, table, valid, rows).backward()
            terms = table.grad * (model.table - start) / len(points)
            share = valid.weights[rows].sum() / valid.weights.sum()
            expected += share * (terms.sum(1).abs() if absolute == "value" else terms.abs().sum(1))
    options = ScoringOptions(rule=rule, points=5 if rule == "taylor" else 3, absolute=absolute)
    learner = learner_of(model, dataset, batch_rows=10)
    scores = featis(learner, valid, baseline_of(learner, np.full(len(start), not from_zero)), options)[:, 0]
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


@pytest.mark.parametrize(("rule", "order"), [("right", 1), ("midpoint", 2)])
def test_signed_scores_sum_to_the_change_in_loss(rule, order):
    dataset = mixed(rows=40)
    model, valid = smooth_model(dataset), dataset.valid
    learner = learner_of(model, dataset, batch_rows=16)
    (start,) = baseline_of(learner, np.ones(dataset.layout.table_rows))
    trained, started = (
        loss_at(model, table, valid, np.arange(40)).item()
        for table in (model.table, start[dataset.layout.vocabulary_of_ids()])
    )
    options = ScoringOptions(rule=rule, absolute="none")
    errors = np.array(
        [
            abs(featis(learner, valid, [start], replace(options, points=points)).sum() - (trained - started))
            for points in (16, 32, 64)
        ]
    )
    assert errors[-1] < 0.05 * abs(trained - started)
    np.testing.assert_allclose(errors[:-1] / errors[1:], 2**order, rtol=0.1)


def test_scores_agree_in_rank_with_masking_each_value():
    dataset, _ = main_effects(40_000, (12, 6), (1.5, 0.7))
    model, valid = quick_trainer(epochs=4).fit(dataset).model, dataset.valid
    batch, labels = whole(valid), torch.tensor(valid.labels).float()
    ids = np.flatnonzero(dataset.layout.value_mask())

    def loss_without(masked):
        vectors = model.look_up(batch) * torch.tensor(batch.ids != masked).view(len(batch), 2, 1)
        return torch.nn.functional.binary_cross_entropy_with_logits(model.backbone(vectors)[:, 0], labels).item()

    rises = [loss_without(own) - loss_without(-1) for own in ids]
    model.forget_calibration()
    scores = featis(learner_of(model, dataset, batch_rows=len(valid)), valid, [torch.zeros(2, 8)], ScoringOptions())[
        :, 0
    ]
    assert spearmanr(scores[ids], rises).statistic > 0.85
