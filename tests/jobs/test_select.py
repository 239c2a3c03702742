import json

import numpy as np
import polars as pl
import pytest
from planted import QUICK, clicks, with_history
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file
from sklearn.metrics import log_loss, roc_auc_score

import effselect
from effselect import GateError, InputError
from effselect.models.backbones import BACKBONES
from effselect.scoring.methods import METHODS

ROWS = clicks(5000)
TRAIN, VALID, TEST = ROWS[:4000], ROWS[4000:4500], ROWS[4500:]


def select(data=TRAIN, **options):
    return effselect.select(data, **{"valid": VALID, "test": TEST} | QUICK | options)


def test_the_run_folder(tmp_path):
    run = select(keep="20%", out=tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    record = json.loads((run.path / "run.json").read_text())
    counts = pl.concat(
        TRAIN[name].value_counts().select(field=pl.lit(name), value=name, count="count").filter(pl.col("count") >= 2)
        for name in ("item", "site", "noise")
    )
    kept = len(counts) // 5
    assert record["rows"] == {"train": 4000, "valid": 500, "test": 500}
    assert record["values"] == {"candidates": len(counts), "kept": kept, "hashed": 0}
    assert list(record["metrics"]) == ["selected"]
    assert {"read", "score", "retrain"} <= record["seconds"].keys()
    assert record["training"]["rows_per_second"] > 0
    assert_frame_equal(run.scores.drop("score", "kept"), counts, check_row_order=False, check_dtypes=False)
    assert run.scores.filter("kept")["score"].min() >= run.scores.filter(~pl.col("kept"))["score"].max()
    assert_frame_equal(run.vocabulary.drop("row"), run.scores.filter("kept").select("field", "value"))
    table = load_file(run.path / "model.safetensors")["table"]
    assert table.shape == (kept + 3, 8)
    assert record["bytes"]["selected"]["table"] == table.nbytes


@pytest.mark.parametrize("model", BACKBONES)
@pytest.mark.parametrize("method", METHODS)
def test_a_loaded_run_predicts_what_the_trained_one_did(method, model, tmp_path):
    rows = with_history(ROWS[:1500]).with_columns(weight=pl.int_range(pl.len()) % 3 + 1)
    test = rows[1200:]
    options = {"shared": "item+history", "weight": "weight", "valid": rows[1000:1200], "test": test, "epochs": 1}
    select(rows[:1000], keep="30%", method=method, model=model, out=tmp_path / "run", **options)
    run = effselect.load(tmp_path / "run")
    predicted, measured = run.predict(test.drop("click", "weight")), run.metrics["selected"]["test"]
    assert log_loss(test["click"], predicted, sample_weight=test["weight"]) == pytest.approx(measured["logloss"])
    assert roc_auc_score(test["click"], predicted, sample_weight=test["weight"]) == pytest.approx(
        measured["auc"], abs=1e-3
    )
    assert set(run.vocabulary["field"]) <= {"item", "site", "noise"}


@pytest.mark.parametrize("options", [{"keep": "20%", "method": "effselect"}, {"keep": "20%"}, {"epochs": 1}])
def test_test_rows_influence_nothing(options):
    other = TEST.with_columns(click=1 - pl.col("click"), item=pl.lit("new"))[:300]
    first, second = select(**options), select(test=other, **options)
    for name in ("vocabulary.parquet", "scores.parquet", "schema.json", "model.safetensors"):
        assert (first.path / name).read_bytes() == (second.path / name).read_bytes()
    assert first.metrics["selected"]["test"] != second.metrics["selected"]["test"]


def test_the_default_finds_a_small_table_that_holds_up():
    run = effselect.select(clicks(20_000), **QUICK)
    record = run.record
    assert record["values"]["kept"] <= 0.5 * record["values"]["candidates"]
    assert run.metrics["selected"]["test"]["auc"] > run.metrics["full"]["test"]["auc"] - 0.005
    assert record["gate"]["passed"]
    assert any(not trial["passed"] for trial in record["gate"]["trials"])


def test_everything_is_kept_when_nothing_can_go():
    random = np.random.default_rng(0)
    item = random.integers(0, 20, 6000)
    labels = random.random(6000) < np.linspace(0.02, 0.98, 20)[item]
    run = effselect.select(pl.DataFrame({"click": labels, "item": item}), max_auc_drop=0, **QUICK | {"epochs": 12})
    assert run.record["values"]["kept"] >= 18


def test_a_missed_gate_publishes_nothing(tmp_path):
    with pytest.raises(GateError, match="--keep 1 misses the gate"):
        select(keep=1, max_auc_drop=0.001, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_met_gate_records_the_full_model():
    run = select(keep="50%", max_auc_drop=0.05)
    assert run.record["gate"]["rows"] == run.record["values"]["kept"] == run.record["values"]["candidates"] // 2
    assert run.metrics["full"]["test"]["auc"] > 0.6


@pytest.mark.parametrize("method", ["hashing", "frequency-hashing", "gain", "pfi"])
@pytest.mark.parametrize("options", [{"keep": "100%", "max_auc_drop": 0.2}, {"max_auc_drop": 0}])
def test_the_largest_size_ships_a_model_with_its_own_vocabulary(method, options):
    run = select(method=method, **options | {"epochs": 6})
    assert roc_auc_score(TEST["click"], run.predict(TEST)) > run.metrics["full"]["test"]["auc"] - 0.08


@pytest.mark.parametrize("options", [{}, {"method": "frequency", "retrain": False}, {"method": "hashing"}])
def test_without_a_gate_the_loss_is_estimated(options):
    run = select(keep=1, **options)
    lost = select(keep="100%").metrics["selected"]["valid"]["auc"] - select(keep=1).metrics["selected"]["valid"]["auc"]
    assert lost > 0.04
    assert lost - 0.03 < run.record["estimated_auc_drop"]["value"] < 0.25
    assert f"cost {run.record['estimated_auc_drop']['value']:.4f} AUC" in run.record["summary"]


def test_the_estimate_sees_interactions_and_forgives_dropped_copies():
    random = np.random.default_rng(0)
    left, right, site = random.integers(0, 4, (3, 12_000))
    labels = random.logistic(size=12_000) < 3 * ((left + right) % 2) - 1.5 + 0.5 * site
    rows = pl.DataFrame({"click": labels, "left": left, "right": right, "site": site, "host": site}).cast(pl.Int8)

    def estimate(*fields):
        options = {"keep": 4 * len(fields), "always_keep": fields, "categorical": "left,right,site,host"}
        return effselect.select(rows, label="click", retrain=False, **options).record["estimated_auc_drop"]["value"]

    assert estimate("site", "host", "left") > 0.1
    assert abs(estimate("site", "left", "right")) < 0.01


def test_a_budget_in_bytes():
    assert 1900 < select(keep="2kB", retrain=False).record["bytes"]["selected"]["lookup"] <= 2000


def test_values_that_are_always_kept_and_a_floor_per_field():
    value = TRAIN["noise"].mode().min()
    run = select(keep=30, retrain=False, always_keep=[f"noise= {value} ", "site"], min_per_field=4)
    assert ("noise", value) in run.vocabulary.select("field", "value").rows()
    assert dict(run.vocabulary["field"].value_counts().rows()) == {"site": 10, "noise": 4, "item": 16}


def test_a_refit_learns_from_held_out_rows_and_reports_the_figures_from_before():
    flipped = TEST.with_columns(click=pl.lit(1)).vstack(TEST[:1].with_columns(click=pl.lit(0)))
    plain, refitted = (select(keep="20%", test=flipped, refit=refit) for refit in (False, True))
    assert refitted.metrics == plain.metrics
    assert_frame_equal(refitted.vocabulary, plain.vocabulary)
    assert refitted.predict(TEST).mean() > plain.predict(TEST).mean() + 0.005


def test_auc_per_group_uses_raw_ids():
    run = select(keep=5, group="site")
    scored = TEST.with_columns(predicted=run.predict(TEST)).partition_by("site")
    groups = [rows for rows in scored if rows["click"].n_unique() == 2]
    aucs = [roc_auc_score(rows["click"], rows["predicted"].round(6)) for rows in groups]
    expected = np.average(aucs, weights=[len(rows) for rows in groups])
    assert run.metrics["selected"]["test"]["group_auc"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kep": 3}, "Did you mean 'keep'"),
        ({"method": "gian"}, "Did you mean 'gain'"),
        ({"model": "dnc"}, "no model 'dnc'"),
        ({"retrain": False}, "--no-retrain needs --keep"),
        ({"retrain": False, "keep": 5, "max_auc_drop": 0.1}, "--max-auc-drop needs"),
        ({"max_auc_drop": float("nan")}, "--max-auc-drop"),
        ({"epochs": 0}, "--epochs"),
        ({"epochs": 2.5}, "--epochs takes a whole number"),
        ({"hidden": "a,b"}, "--hidden takes"),
        ({"dim": 100_000}, "--dim"),
        ({"keep": True}, "--keep takes"),
        ({"always_keep": "itm=3"}, "Did you mean 'item'"),
        ({"always_keep": "item=unheard"}, "item=unheard"),
        ({"keep": 5, "min_per_field": 2}, "--keep 6 or more"),
        ({"points": 3}, "--points does nothing for gain"),
        ({"method": "effselect", "tree_depth": 3}, "takes it: random-forest, xgboost"),
        ({"method": "effselect", "rule": "taylor", "points": 3}, "--points does nothing"),
        ({"min_count": 10**6}, "--min-count"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        select(out=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "preset", "floor"), [("criteo/train.txt", "criteo", 0.74), ("avazu/train.csv", "avazu", 0.69)]
)
@pytest.mark.parametrize(("method", "keep"), [("effselect", "10%"), ("gain", "2%")])
def test_quality_on_real_samples(samples, file, preset, floor, method, keep):
    run = effselect.select(samples / file, preset=preset, method=method, keep=keep, hidden=(64, 64))
    assert run.metrics["selected"]["test"]["auc"] > floor


def test_where_ids_come_and_go_later_rows_judge_the_size():
    random = np.random.default_rng(0)
    day = np.arange(8000) // 400
    campaign, site = day * 5 + random.integers(0, 5, 8000), random.integers(0, 4, 8000)
    labels = random.logistic(size=8000) < random.normal(0, 1, 100)[campaign] + site - 1.5
    rows = pl.DataFrame({"click": labels, "day": day, "campaign": campaign, "site": site})
    run = effselect.select(rows, time="day", keep=4, always_keep="site", max_auc_drop=0.01, **QUICK | {"epochs": 8})
    assert run.record["gate"]["judged_on"] == "validation rows"


def test_rows_without_weight_do_not_starve_a_fold():
    weight = (pl.int_range(pl.len()).over("click") < 6).cast(pl.Float32)
    run = select(
        TRAIN.with_columns(w=weight),
        weight="w",
        valid=VALID.with_columns(w=1),
        test=TEST.with_columns(w=1),
        keep=5,
        max_auc_drop=0.4,
    )
    assert run.record["gate"]["judged_rows"] > 0
