from dataclasses import replace

import polars as pl
import pytest
from planted import QUICK, clicks, main_effects, quick_trainer
from polars.testing import assert_frame_equal
from scipy import stats

import effselect
from effselect.checkpoints import Checkpoints
from effselect.experiments.differences import t_quantile
from effselect.scoring import methods
from effselect.training.loop import TrainingLoop

ROWS = clicks(3000)
GRID = QUICK | {"methods": "frequency,random,mutual-information", "keep": ["5%", "1.0"], "seeds": 3, "seed": 4}


@pytest.fixture(scope="module")
def comparison():
    return effselect.compare(ROWS, **GRID)


@pytest.fixture
def trainings(monkeypatch):
    calls, train = [], TrainingLoop.run
    monkeypatch.setattr(
        TrainingLoop, "run", lambda *args, **options: calls.append(args[0].stepper.dataset) or train(*args, **options)
    )
    return calls


def test_results_hold_each_cell_and_the_full_model(comparison):
    results = comparison.results
    assert results.columns[:9] == [
        "method",
        "model",
        "keep",
        "seed",
        "auc",
        "logloss",
        "values",
        "parameters",
        "seconds",
    ]
    assert results["seed"].to_list() == [4] * 7 + [5] * 7 + [6] * 7
    assert results["keep"][:3].to_list() == ["100%", "5%", "1.0"]
    assert results.group_by("seed", "keep").agg(pl.col("parameters").n_unique())["parameters"].max() == 1


def test_a_cell_equals_select_with_the_same_seed(comparison):
    run = effselect.select(ROWS, method="mutual-information", keep="5%", seed=5, **QUICK)
    cell = comparison.results.filter(method="mutual-information", keep="5%", seed=5)
    assert cell["auc"].item() == run.metrics["selected"]["test"]["auc"]


def test_noise_on_fixed_test_rows_has_no_winner():
    distinct = []
    for draw in range(3):
        rows = ROWS.with_columns(pl.col("click").shuffle(draw))
        given = {"valid": rows[2000:2500], "test": rows[2500:], "seeds": 4, "keep": "20%"}
        record = effselect.compare(rows[:2000], methods="frequency,mutual-information", **QUICK | given).record
        distinct += [gap["distinct"] for gap in record["differences"]]
    assert sum(distinct) <= 1


def test_differences_are_paired_and_a_little_wider_than_t_intervals(comparison):
    gaps = {(gap["method"], gap["other"], gap["keep"]): gap for gap in comparison.record["differences"]}
    random, frequency = (comparison.results.filter(method=name, keep="5%")["auc"] for name in ("random", "frequency"))
    interval = stats.ttest_rel(random, frequency).confidence_interval()
    gap = gaps["random", "frequency", "5%"]
    assert gap["auc"] == pytest.approx((interval.low + interval.high) / 2)
    assert 1 < gap["auc_margin"] / (interval.high - gap["auc"]) < 1.5
    assert not gaps["random", "frequency", "1.0"]["distinct"]
    assert "cannot be told apart" in comparison.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("freedom", [1, 2, 4, 9, 30, 1000])
def test_t_quantiles(freedom):
    assert t_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-4)


def test_common_work_is_done_once(monkeypatch, trainings):
    calls, entry = [], methods.METHODS["random"]
    monkeypatch.setitem(
        methods.METHODS, "random", methods.MethodEntry(lambda *args: calls.append(1) or entry.score(*args))
    )
    grid = {"methods": ["random", "effselect", "effselect-zero"], "keep": ["5%", "100%"], "models": ["dcn", "masknet"]}
    effselect.compare(ROWS, seeds=1, **QUICK, **grid)
    assert len(calls) == 1
    # For each model: the full one, one warm-up, and at most three plans at 5%.
    assert len(trainings) <= 2 * 5


def test_it_resumes_where_it_stopped(comparison, monkeypatch, trainings, tmp_path):
    counting = TrainingLoop.run

    def stopping(*args, **options):
        if len(trainings) == 6:
            raise KeyboardInterrupt
        return counting(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(TrainingLoop, "run", stopping)
        with pytest.raises(KeyboardInterrupt):
            effselect.compare(ROWS, out=tmp_path / "out", **GRID)
    resumed = effselect.compare(ROWS, out=tmp_path / "out", **GRID)
    assert len(trainings) == 3 * 4
    assert_frame_equal(
        resumed.results.drop("seconds", "scoring_seconds"), comparison.results.drop("seconds", "scoring_seconds")
    )


def test_each_kind_of_method_reports_its_true_size_and_time():
    grid = {"methods": "rfe,rfe:field-rule=fit,adafs,effselect,effselect-zero", "keep": "10%", "models": "deepfm"}
    results = effselect.compare(ROWS, seeds=1, **QUICK | grid).results
    full, by_paper, fitting, adafs, first, second = results.rows(named=True)
    assert by_paper["values"] > full["values"] / 10 >= fitting["values"] == 10
    assert full["parameters"] - by_paper["parameters"] == 9 * (full["values"] - by_paper["values"])
    assert adafs["values"] == full["values"]
    assert adafs["parameters"] > full["parameters"]
    assert all(own["seconds"] > own["scoring_seconds"] > 0 for own in (first, second))


def test_a_training_that_is_used_again_is_charged_again(tmp_path):
    trainer, dataset = replace(quick_trainer(epochs=1), checkpoints=Checkpoints(tmp_path)), main_effects()[0]
    history = trainer.fit(dataset).history
    _, charged = trainer.checkpoints.timed(lambda: trainer.fit(dataset))
    assert charged > trainer.checkpoints.reused_seconds[0] > history.seconds


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("effselect:pionts=3", "Did you mean 'points'"),
        ("effselect:points=x", "'x' is not a whole number"),
        ("gain:points=3", "--points does nothing for gain"),
        ("full:points=1", "no method"),
    ],
)
def test_a_bad_variant_is_refused(method, message):
    with pytest.raises(effselect.InputError, match=message):
        effselect.compare(ROWS, methods=method, keep="10%", **QUICK)


def test_select_refuses_a_method_without_a_vocabulary():
    with pytest.raises(effselect.InputError, match="Use it in compare"):
        effselect.select(ROWS, method="adafs", **QUICK)


@pytest.mark.parametrize("method", ["optfs", "pfi"])
def test_the_gate_judges_methods_with_weights_or_whole_fields(method):
    run = effselect.select(ROWS, method=method, max_auc_drop=0.05, model="wide-deep", **QUICK)
    assert run.record["values"]["kept"] <= run.record["gate"]["rows"] < run.record["values"]["candidates"]


def test_a_budget_in_bytes_counts_the_wide_table():
    run = effselect.select(ROWS, keep="3600B", model="deepfm", method="frequency", **QUICK)
    assert run.predictor.model.table.nbytes == run.record["bytes"]["selected"]["table"]
    assert 3600 - 2 * 36 < run.record["bytes"]["selected"]["lookup"] <= 3600


def test_the_verdict_counts_only_methods_that_keep_to_the_budget():
    options = QUICK | {"keep": "2%", "seeds": 1}
    summary = effselect.compare(ROWS, methods="mvfs,random", **options).record["summary"]
    assert summary.count("mvfs") == 1
    assert summary.endswith("left aside: mvfs.")
    assert "mvfs, which keeps 100% of the rows," in effselect.compare(ROWS, methods="mvfs", **options).record["summary"]
