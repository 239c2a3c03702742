"""The gate on trained models: the built-in one, and a user's."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from planted import QUICK, clicks, from_codes, main_effects, quick_trainer
from torch import nn

import effselect
from effselect import InputError
from effselect.checkpoints import Checkpoints
from effselect.dataset import Head, NumericHead, RowMap, Targets, Task
from effselect.dataset.metrics import Outcomes, auc_drop
from effselect.dataset.task import ONE_LABEL
from effselect.learners.built_in import BuiltInLearner
from effselect.learners.module.embedding_hooks import HookedModel
from effselect.learners.module.learner import ModuleLearner
from effselect.learners.module.table_usage import TableUsage
from effselect.reading.options import DataOptions
from effselect.reading.read import read
from effselect.reading.splits.events import later_validation_times
from effselect.scoring.methods import score
from effselect.selection import gated
from effselect.selection.distillation import Distiller
from effselect.selection.gate import Gate
from effselect.selection.gated import choose
from effselect.selection.holdout import set_aside
from effselect.selection.ranking import Ranking
from effselect.selection.search import ladder, smallest_passing
from effselect.training.hooks import Schedule
from effselect.training.loop import TrainingLoop


def prepared(dataset, epochs=4):
    dataset, judging = set_aside(dataset, None, seed=0)
    trainer = quick_trainer(epochs=epochs)
    return BuiltInLearner.trained(dataset, trainer, "full"), Ranking(dataset, score(dataset, trainer=trainer)), judging


def test_the_search_drops_noise_keeps_signal_and_beats_a_frequency_cutoff(monkeypatch):
    monkeypatch.setattr(gated, "ROWS_TO_TRY_LABELS", 0)
    choice = choose(*prepared(main_effects(50_000, (400, 200), (1.5, 0.0))[0]), 0.002)
    signal, noise = choice.model.row_map.layout.values
    assert signal >= 280
    assert noise <= 60
    assert choice.frequency_cutoff.size == choice.verdict.size
    assert choice.frequency_cutoff.costs[0].value > 0.02


def test_distilling_lets_kept_values_take_over_from_their_dropped_copies():
    random = np.random.default_rng(0)
    item = random.integers(0, 30, 10_000)
    full, *_ = prepared(from_codes(np.column_stack([item, item]), random.logistic(size=10_000) < (item - 15) / 5))
    row_map = RowMap.keeping(full.layout, full.layout.value_mask() & (np.arange(62) < 31))
    before = full.predict(full.dataset.test).outputs
    cut, distilled = (
        np.abs(model.predict(full.dataset.test).outputs - before).mean()
        for model in (Distiller(full).cut(row_map), Distiller(full).distilled(row_map))
    )
    assert distilled < cut / 3
    np.testing.assert_array_equal(full.predict(full.dataset.test).outputs, before)


def test_each_head_keeps_the_field_that_it_needs():
    random = np.random.default_rng(0)
    codes = random.integers(0, (10, 10, 200), (20_000, 3))
    effects = np.linspace(-1.5, 1.5, 10)[codes[:, :2]]
    labels = np.column_stack([random.logistic(size=20_000) < effects[:, 0], random.normal(50 + effects[:, 1])])
    task, dataset = Task((Head("click"), NumericHead.fitted("time", labels[:, 1]))), from_codes(codes, labels[:, 0])
    parts = np.split(task.scaled(labels).astype("f4"), [16_000, 18_000])
    splits = {
        name: getattr(dataset, name).with_targets(Targets.of(task, part))
        for name, part in zip(("train", "valid", "test"), parts, strict=True)
    }
    choice = choose(*prepared(replace(dataset, **splits)), 0.003)
    for_click, for_time, noise = choice.model.row_map.layout.values
    assert min(for_click, for_time) >= 8
    assert noise <= 100
    assert set(choice.verdict.by_head) == {"click", "time"}


def test_a_users_model_is_judged_on_a_ladder_of_maps():
    torch.manual_seed(0)
    table, ids = nn.Embedding(200, 1), torch.randint(200, (12_000,))
    table.weight.data[40:] *= 0.01
    labels = table(ids)[:, 0].sigmoid().bernoulli().detach()
    batches = list(zip(ids.split(1000), labels.split(1000), strict=True))
    train, judging = batches[:6], batches[6:]
    hooked = HookedModel(nn.Sequential(table), lambda model, batch: (model(batch[0])[:, 0], batch[1]), "logit")
    full = ModuleLearner(hooked, TableUsage(hooked, train, keep_rows=False).ids, ONE_LABEL)
    worth = np.append(0, table.weight.detach().abs())
    taught = Targets(ONE_LABEL, ONE_LABEL.expected(full.predict(train).outputs))

    def cut(size):
        return full.under(RowMap.keeping(full.layout, worth >= np.sort(worth)[-size]), np.ones(201))

    def tuned(size):
        return cut(size).tuned(train, taught, Schedule(pace=0.1, epochs=1))

    chosen = smallest_passing(Gate(full, 200, judging, 0.001), ladder(200), cut, [tuned])
    assert 30 <= chosen.verdict.size <= 150
    measured = auc_drop(full.predict(judging).only, chosen.model.predict(judging).only).value
    assert chosen.verdict.costs[0].measured == pytest.approx(measured)


def test_judging_rows_are_the_later_half_in_the_order_of_time():
    dataset = main_effects(2000)[0]
    times = np.random.default_rng(0).permutation(200).astype(float)
    rest, judging = set_aside(dataset, times, seed=0)
    assert judging.is_timed
    assert times[judging.rows.selected].tolist() == list(range(100, 200))
    assert times[rest.valid.selected].max() == 99


@pytest.mark.parametrize("times", [None, np.arange(20.0), np.full(20, np.nan)], ids=["none", "known", "given rows"])
def test_a_lone_positive_stops_training_and_no_row_does_both(times):
    dataset = from_codes(np.zeros((200, 1), int), np.arange(200) % 20 == 19)
    rest, judging = set_aside(dataset, times, seed=0)
    assert rest.valid.labels.sum() == 1
    assert sorted([*rest.valid.selected, *judging.rows.selected]) == list(range(20))


def test_validation_rows_that_leave_none_to_judge_are_refused():
    with pytest.raises(InputError, match="leave none to judge"):
        set_aside(from_codes(np.zeros((20, 1), int), np.arange(20) % 2), None, seed=0)


ROWS = clicks(6000).with_columns(at=pl.int_range(pl.len()))
LATER_HALF = ROWS[5100:5400]


def select(rows=ROWS, **options):
    return effselect.select(rows, time="at", **QUICK | {"max_auc_drop": 0.02} | options)


@pytest.fixture(scope="module")
def full_outputs():
    return select(keep="100%").predict(LATER_HALF)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "hashing", "max_auc_drop": 0.1},
        {"method": "frequency-hashing"},
        {"method": "optfs"},
        {"method": "pfi"},
        {"method": "effselect", "keep": "30%", "max_auc_drop": 0.1},
    ],
    ids=str,
)
def test_the_stored_model_is_the_judged_one_against_the_full_model(full_outputs, options):
    run, labels = select(**options), LATER_HALF["click"].to_numpy()
    gate = run.record["gate"]
    measured = auc_drop(Outcomes(full_outputs, labels), Outcomes(run.predict(LATER_HALF), labels)).value
    assert gate["rows"] < run.record["values"]["candidates"]
    assert gate["judged_rows"] == len(LATER_HALF)
    assert gate["auc_drop"]["measured"] == pytest.approx(measured, abs=1e-4)


@pytest.mark.parametrize("are_later", [True, False])
def test_given_validation_rows_are_ordered_by_time_only_if_they_follow_the_training_rows(are_later):
    rows = ROWS if are_later else ROWS.sample(fraction=1, shuffle=True, seed=0)
    dataset = read(rows[:5000], DataOptions(label="click", time="at", valid=rows[5000:5500], test=rows[5500:]))
    assert (later_validation_times(dataset) is not None) == are_later


def test_the_judging_labels_shape_no_model():
    flipped = ROWS.with_columns(click=pl.when(pl.col("at") >= 5100).then(1 - pl.col("click")).otherwise("click"))
    first, second = (select(rows, keep="30%", max_auc_drop=0.3) for rows in (ROWS, flipped))
    assert (first.path / "model.safetensors").read_bytes() == (second.path / "model.safetensors").read_bytes()
    assert first.record["gate"]["auc_drop"] != second.record["gate"]["auc_drop"]


def test_a_search_resumes_without_training_again(tmp_path):
    dataset, judging = set_aside(main_effects(6000, (20, 300))[0], None, seed=0)

    def search():
        trainer = replace(quick_trainer(epochs=3), checkpoints=Checkpoints(tmp_path))
        full = BuiltInLearner.trained(dataset, trainer, "full")
        return choose(full, Ranking.by_count(dataset, None, 0), judging, 0.01).trials

    first = search()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingLoop, "run", lambda *_, **__: pytest.fail("trained again"))
        assert search() == first


@pytest.mark.parametrize("seed", [0, 2])
def test_a_number_whose_loss_lies_in_rare_values_keeps_them(seed):
    prices, popularity = np.random.default_rng(99).lognormal(0, 1.5, 300), 1 / np.arange(1, 301) ** 1.2

    def sales(rows, seed):
        random = np.random.default_rng(seed)
        item = random.choice(300, rows, p=popularity / popularity.sum())
        return pl.DataFrame({"item": item, "revenue": prices[item] * random.exponential(1, rows)})

    options = {"regression": "revenue", "method": "frequency", "hidden": [16], "seed": seed}
    metrics = effselect.select(sales(10_000, seed), test=sales(100_000, 1000), **options).metrics
    full, selected = (metrics[model]["test"]["heads"]["revenue"]["mse"] for model in ("full", "selected"))
    assert selected < 1.0025 * full


def test_a_missed_gate_gives_its_figures():
    with pytest.raises(effselect.GateError) as missed:
        effselect.select(clicks(), keep=1, max_auc_drop=0.001, **QUICK)
    assert missed.value.figures["gate"]["auc_drop"]["value"] > 0.01


def test_examples_that_change_their_order_are_refused():
    full, _, judging = prepared(main_effects()[0], epochs=1)

    class Shuffling:
        def predict(self, examples):
            return full.predict(examples).take(np.random.default_rng(0).permutation(len(examples)))

    with pytest.raises(InputError, match="another order"):
        Gate(full, 40, judging.rows, 0.001).judge(20, lambda _: Shuffling())
