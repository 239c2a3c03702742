"""The gate's statistics, on models whose true losses are known."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from effselect.dataset import Head, NumericHead, Targets, Task
from effselect.dataset.metrics import Outcomes, Predictions, auc_drop
from effselect.dataset.task import ONE_LABEL, sigmoid
from effselect.refresh.replacement import judge
from effselect.runs.gate_figures import verdict_figures
from effselect.runs.json_form import to_json
from effselect.selection.differences import Reference
from effselect.selection.gate import Gate
from effselect.selection.search import ladder, smallest_passing
from effselect.selection.verdict import Cost, Verdict


class Fixed(NamedTuple):
    """A model whose examples are their targets."""

    outputs: np.ndarray

    def predict(self, targets):
        return Predictions(self.outputs.reshape(len(targets), -1), targets)


def world(rows, seed=0):
    """True logits, labels drawn from them, and two unrelated noises."""
    random = np.random.default_rng(seed)
    logits = random.normal(-1, 1, rows)
    return logits, Targets.of(ONE_LABEL, random.logistic(size=rows) < logits), *random.normal(size=(2, rows))


def verdict_on(smaller, full, targets, **options):
    return Gate(Fixed(full), 100, targets, 0.001, **options).judge(1, lambda _: Fixed(smaller))


@settings(max_examples=30, derandomize=True)
@given(st.integers(0, 1000))
def test_the_expected_drop_counts_every_pair_by_its_chance(seed):
    random = np.random.default_rng(seed)
    (full, smaller), weights = random.integers(-3, 3, (2, 30)), random.uniform(0.1, 1, 30)
    chances = sigmoid(full)
    pairs = np.outer(weights * chances, weights * (1 - chances))
    full_auc, smaller_auc = (np.average(np.sign(z[:, None] - z) + 1, weights=pairs) / 2 for z in (full, smaller))
    reference = Reference(Outcomes(full, chances, weights), is_labelled=False)
    assert reference.auc_drop(Outcomes(smaller, chances, weights)).expected == pytest.approx(full_auc - smaller_auc)


@pytest.mark.parametrize("metric", ["auc_drop", "loss_rise"])
def test_measurements_scatter_around_the_expectation_as_stated(metric):
    logits, _, noise, _ = world(2000)
    draws = np.random.default_rng(1).logistic(size=(200, 2000)) < logits
    differences = [
        getattr(Reference(Outcomes(logits, labels), True), metric)(Outcomes(logits + noise / 3, labels))
        for labels in draws
    ]
    measured, error = [each.measured for each in differences], np.linalg.norm(differences[0].label_effects)
    assert np.std(measured) == pytest.approx(error, rel=0.15)
    assert np.mean(measured) == pytest.approx(np.mean([each.expected for each in differences]), abs=float(error) / 4)


def test_over_many_searches_the_stated_confidence_holds():
    """Each full model has a part that is real in some measure, and each smaller size loses that part on more rows."""
    held, stated, limit = [], [], 0.001
    for seed in range(40):
        base, _, part, _ = world(24_000, seed)
        random = np.random.default_rng([seed, 1])
        truth = base + random.normal(0.9, 0.3) * 0.3 * part
        targets, judging = Targets.of(ONE_LABEL, random.logistic(size=len(base)) < truth), slice(4000)

        def outputs(size, base=base, part=part):
            return base + 0.3 * part * (np.arange(len(part)) % 100 < size)

        gate = Gate(Fixed(outputs(100)[judging]), 100, targets.take(judging), limit)
        verdict = smallest_passing(gate, range(1, 100), lambda size: Fixed(outputs(size)[judging])).verdict  # noqa: B023
        exact = Reference(Outcomes(truth, targets.values[:, 0]), is_labelled=False)
        small, full = (exact.auc_drop(replace(exact.outcomes, outputs=outputs(size))) for size in (verdict.size, 100))
        held.append(small.expected - full.expected <= limit)
        stated.append(verdict.confidence)
        assert verdict.size < 100
    assert np.mean(held) >= 0.85
    assert np.mean(stated) == pytest.approx(np.mean(held), abs=0.1)


def test_enough_labels_overrule_the_full_models_expectation():
    logits, targets, noise, _ = world(60_000)
    overfitted = logits + 0.3 * noise
    assert verdict_on(logits, overfitted, targets).passed
    assert not verdict_on(logits, overfitted, targets, is_labelled=False).passed


def test_labels_show_a_loss_that_a_timid_model_does_not_expect():
    base, _, part, _ = world(60_000)
    targets = Targets.of(ONE_LABEL, np.random.default_rng(1).logistic(size=60_000) < base + 0.6 * part)
    assert verdict_on(base, base + 0.05 * part, targets, is_labelled=False).passed
    assert not verdict_on(base, base + 0.05 * part, targets).passed


@pytest.mark.parametrize("wrong_scale_and_shift", [(4, 2), (0.02, -3)])
def test_a_miscalibrated_model_expects_what_a_calibrated_one_does(wrong_scale_and_shift):
    logits, targets, noise, _ = world(20_000)
    right, wrong = (
        verdict_on(scale * (logits + noise / 5) + shift, scale * logits + shift, targets).costs[0].expected
        for scale, shift in ((1, 0), wrong_scale_and_shift)
    )
    assert wrong == pytest.approx(right, rel=0.1)


def test_without_labels_none_are_read():
    logits, targets, noise, _ = world(5000)
    verdicts = [
        verdict_on(logits + noise / 30, logits, replace(targets, values=values), is_labelled=False)
        for values in (targets.values, np.zeros((5000, 1)))
    ]
    assert verdicts[0] == verdicts[1]
    assert verdicts[0].passed
    assert verdicts[0].costs[0].measured is None


def test_a_few_unchanged_rows_prove_nothing():
    logits, targets, *_ = world(20)
    verdict = verdict_on(logits.copy(), logits, targets)
    assert not verdict.passed
    assert "20 rows give only" in str(verdict)


def test_rows_that_come_in_bursts_count_for_less():
    random = np.random.default_rng(0)
    effects, changes = np.repeat(random.normal(0, [[1], [0.2]], (2, 40)), 500, axis=1)
    logits = random.normal(size=20_000)
    labels = random.logistic(size=20_000) < logits + effects
    errors = [
        verdict_on((logits + changes)[order], logits[order], Targets.of(ONE_LABEL, labels[order])).costs[0].error
        for order in (random.permutation(20_000), np.arange(20_000))
    ]
    assert errors[1] > 2 * errors[0]


def heads(rows=8000):
    """A label, a label that is often missing, and a number with a variance of 200."""
    random = np.random.default_rng(0)
    outputs = random.normal(size=(rows, 3))
    time = NumericHead("time", mean=100, deviation=200**0.5)
    task = Task((Head("click"), Head("conversion"), time))
    labels = (random.logistic(size=(rows, 3)) < outputs).astype(float)
    labels[labels[:, 0] == 0, 1] = np.nan
    labels[:, 2] = time.predictions(outputs[:, 2]) + random.normal(0, 12, rows)
    return outputs, Targets.of(task, task.scaled(labels)), random.normal(size=(rows, 3))


@pytest.mark.parametrize(
    ("number", "head", "metric"), [(0, "click", "auc"), (1, "conversion", "auc"), (2, "time", "mse")]
)
def test_every_head_must_hold_and_a_miss_names_it(number, head, metric):
    outputs, targets, noise = heads()
    assert verdict_on(outputs + noise / 100, outputs, targets).passed
    record = to_json(verdict_figures(verdict_on(outputs + noise * (np.arange(3) == number) / 3, outputs, targets)))
    assert record["missed"] == {"head": head, "metric": metric}
    assert record["reason"].startswith(f"for {head}, ")
    assert record["heads"]["time"]["max_mse_rise"] == pytest.approx(0.0025 * 12**2, rel=0.05)


def test_a_head_with_no_known_target_is_judged_by_expectation():
    outputs, targets, noise = heads()
    targets = replace(targets, weights=targets.weights * [1, 0, 1])
    verdict = verdict_on(outputs + noise * [0, 0.3, 0], outputs, targets)
    assert (verdict.passed, verdict.deciding.head, verdict.deciding.measured) == (False, "conversion", None)


@pytest.mark.parametrize(("harmed", "decision"), [(None, "replace"), (1, "fail"), (2, "fail")])
def test_a_refresh_must_hold_on_every_head(harmed, decision):
    outputs, targets, noise = heads()
    before, after = (Predictions(each, targets).heads for each in (outputs, outputs + noise * (np.arange(3) == harmed)))
    assert judge(before, after, np.arange(8000) % 2 == 0, 1, 0.001, has_shifted=False)[0] == decision


def test_the_labels_figure_is_the_plain_paired_one():
    logits, targets, noise, _ = world(3000)
    full, smaller = (Fixed(outputs).predict(targets).only for outputs in (logits, logits + noise))
    measured = verdict_on(smaller.outputs, logits, targets).costs[0].measured
    assert measured == pytest.approx(auc_drop(full, smaller).value)


def test_heads_multiply_their_confidence_and_a_heads_metrics_do_not():
    even = Cost("a", "auc", 0.001, 0.002, 0.001, None)
    assert Verdict(1, 1, (even, replace(even, metric="logloss"))).confidence == pytest.approx(0.5)
    assert Verdict(1, 1, (even, replace(even, head="b"))).confidence == pytest.approx(0.25)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 100_000), st.sampled_from([0.75, 1, 50]))
def test_the_search_lands_just_above_the_need_with_few_tunings(needed, needed_when_tuned):
    logits, targets, noise, _ = world(1000)
    sizes, tuned = ladder(100_000), []

    def model(size, need):
        return Fixed(logits + noise * (size < need))

    def tuning(size):
        tuned.append(size)
        return model(size, needed * needed_when_tuned)

    gate = Gate(Fixed(logits), 100_000, targets, 0.001)
    chosen = smallest_passing(gate, sizes, lambda size: model(size, needed), [tuning])
    assert chosen.verdict.size <= min(size for size in [*sizes, 100_000] if size >= needed)
    np.testing.assert_array_equal(chosen.model.outputs, logits)
    assert len(tuned) <= 3
    assert len(gate.trials) <= 14
