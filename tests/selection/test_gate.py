import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import main_effects, quick_trainer

from effselect.dataset.metrics import Estimate
from effselect.scoring.methods import score
from effselect.selection import gate as gate_module
from effselect.selection.gate import Gate
from effselect.selection.ranking import Ranking
from effselect.selection.search import smallest_passing
from effselect.selection.verdict import Verdict


def verdict(drop, error, rise=0.0, rows=1):
    return Verdict(rows, 1000, Estimate(drop, error), Estimate(rise, 0.0), 0.001, 0.001)


def rank(dataset, trainer):
    return Ranking(dataset, score(dataset, trainer=trainer))


@pytest.mark.parametrize(
    ("drop", "error", "rise", "passed"),
    [
        (0.0007, 0.0001, 0, True),
        (0.0007, 0.0005, 0, False),
        (-0.0001, 0.01, 0, True),
        (0.0001, 0.01, 0, False),
        (-0.005, 0.0001, 0.002, False),
    ],
)
def test_a_pass_needs_a_margin_for_noise_and_logloss_to_hold(drop, error, rise, passed):
    assert verdict(drop, error, rise).passed is passed


def test_confidence_follows_the_error():
    assert verdict(0.001, 0.002).confidence == pytest.approx(0.5)
    assert verdict(0.0, 0.0005).confidence == pytest.approx(0.977, abs=0.001)


@given(st.integers(1, 100_000))
def test_the_search_lands_just_above_the_true_need_in_few_trials(needed):
    tried = set()

    def judge(rows):
        tried.add(rows)
        return verdict(0.0 if rows >= needed else 0.01, 0.0, rows=rows)

    assert needed <= smallest_passing(judge, 100_000, 1).rows <= max(3.4 * needed, 10)
    assert len(tried) <= 6


@pytest.mark.parametrize(
    ("first_drop", "second_drop", "rows"), [(0.0012, -0.0012, 2), (0.0012, 0, 40), (0.0012, 0.0012, 40), (0.01, -1, 40)]
)
def test_after_a_lucky_full_model_sizes_are_judged_against_the_mean_of_two(monkeypatch, first_drop, second_drop, rows):
    def measured(gate, size, trials):
        drop = second_drop if trials[0].has_new_reference else first_drop
        return verdict(drop * (size < 40), 0.0005, rows=size)

    monkeypatch.setattr(Gate, "_measured", measured)
    assert Gate(main_effects()[0], quick_trainer(), rank, 0.001).search(1).rows == rows


def test_full_models_that_disagree_lower_the_confidence():
    joined = verdict(0.004, 0.004).joined(verdict(-0.002, 0.004))
    assert (joined.auc_drop.value, joined.auc_drop.error) == pytest.approx((0.001, 0.005))
    assert joined.confidence == pytest.approx(0.5)


def test_an_unsure_pass_needs_a_larger_size_to_pass_too():
    def judge(rows):
        return (
            verdict(0.0, 0.0, rows=rows) if rows == 1000 else verdict(-0.0001 if rows >= 50 else 0.01, 0.01, rows=rows)
        )

    assert smallest_passing(judge, 1000, 1).rows == 70


@pytest.mark.parametrize("judging_rows", [100, 40_000], ids=["halved", "cross-fitted"])
def test_judging_rows_neither_train_score_nor_stop(monkeypatch, judging_rows):
    monkeypatch.setattr(gate_module, "JUDGING_ROWS", judging_rows)
    gate = Gate(main_effects()[0], quick_trainer(), rank, 0.001)
    assert gate.judged_on == ("training rows" if judging_rows > 100 else "validation rows")

    def rows_of(split):
        stored = np.arange(len(split)) if split.selected is None else split.selected
        return {(id(split.shards[0]), row) for row in stored}

    for trial in gate._trials:
        dataset = trial.attempt.dataset
        assert not rows_of(trial.judging) & (rows_of(dataset.train) | rows_of(dataset.valid))
        assert dataset.occurrences.sum() == 2 * len(dataset.train)


@pytest.mark.parametrize("fine_tuned", [False, True])
def test_the_search_drops_noise_and_keeps_signal(monkeypatch, fine_tuned):
    if fine_tuned:
        monkeypatch.setattr(gate_module, "FINE_TUNING_ROWS", 0)
    monkeypatch.setattr(gate_module, "JUDGING_ROWS", 2000)
    dataset, _ = main_effects(50_000, (20, 1000), (1.5, 0.0))
    gate = Gate(dataset, quick_trainer(epochs=4), rank, 0.002)
    chosen = smallest_passing(gate.judge, dataset.candidates, 1)
    signal, noise = gate.final.shrunk(chosen.rows).model.layout.values
    assert signal >= 13
    assert noise <= 100
