"""Several labels and numeric targets, from `select` to predictions, exports and comparisons."""

import json
import multiprocessing

import numpy as np
import onnxruntime
import polars as pl
import pytest
from planted import TARGETS, command, outcomes
from sklearn import metrics

import effselect
from effselect.errors import InputError

ROWS = outcomes(6000)
SPLITS = {"data": ROWS[:4000], "valid": ROWS[4000:5000], "test": ROWS[5000:]}
TEST = SPLITS["test"]
NAMES = ["click", "bought", "seconds"]
NUMBER = {"regression": "seconds", "ignore": ["click", "bought", "liked"], "hidden": [16], "epochs": 3}


@pytest.fixture(scope="module")
def run():
    return effselect.select(**SPLITS, keep="30%", group="site", **TARGETS)


@pytest.fixture(scope="module")
def number_run():
    return effselect.select(**SPLITS, keep="30%", method="frequency", **NUMBER)


def test_each_heads_figures_are_those_of_its_known_rows(run):
    predicted, heads = run.predict(TEST), run.metrics["selected"]["test"]["heads"]
    assert list(heads) == run.targets == NAMES
    for number, name in enumerate(NAMES[:2]):
        known = TEST[name].is_not_null().to_numpy()
        pair = TEST[name].drop_nulls(), predicted[known, number]
        assert heads[name]["auc"] == pytest.approx(metrics.roc_auc_score(*pair), abs=1e-4)
        assert heads[name]["logloss"] == pytest.approx(metrics.log_loss(*pair), abs=1e-5)
        assert heads[name]["auc"] > 0.6
        assert "group_auc" in heads[name]
        assert run.record["positives"]["test"][name] == TEST[name].sum()
        assert run.record["target_rows"]["test"][name] == known.sum()
    pair, figures = (TEST["seconds"], predicted[:, 2]), heads["seconds"]
    assert figures["mse"] == pytest.approx(metrics.mean_squared_error(*pair), rel=1e-4)
    assert figures["rmse"] ** 2 == pytest.approx(figures["mse"])
    assert figures["mae"] == pytest.approx(metrics.mean_absolute_error(*pair), rel=1e-4)
    assert figures["r2"] == pytest.approx(metrics.r2_score(*pair), abs=1e-4)
    assert figures["r2"] > 0.2


def test_the_summary_and_the_estimate_cover_every_head(run):
    assert list(run.record["estimated_drops"]) == NAMES
    assert all(run.record["summary"].count(f" for {name}") == 2 for name in NAMES)


def test_predictions_have_a_column_for_each_target(run, tmp_path):
    expected, out = run.predict(TEST), tmp_path / "out.csv"
    assert expected.shape == (1000, 3)
    np.testing.assert_allclose(run.predict(TEST.row(0, named=True)), expected[:1], rtol=1e-5)
    for _ in range(2):  # an earlier output is replaced
        run.write_predictions(TEST.drop(NAMES), out)
    assert pl.read_csv(out).columns == NAMES
    np.testing.assert_allclose(pl.read_csv(out).to_numpy(), expected, rtol=1e-6)


def test_a_lone_number_is_a_flat_array_and_a_column_under_its_name(number_run, tmp_path):
    predicted, out = number_run.predict(TEST), tmp_path / "out.csv"
    assert predicted.shape == (1000,)
    mse = number_run.metrics["selected"]["test"]["heads"]["seconds"]["mse"]
    assert mse == pytest.approx(metrics.mean_squared_error(TEST["seconds"], predicted), rel=1e-4)
    for _ in range(2):
        number_run.write_predictions(TEST, out)
    assert pl.read_csv(out).columns == ["seconds"]


@pytest.mark.parametrize("name", ["run", "number_run"])
def test_true_values_under_the_targets_names_are_not_replaced(name, request, tmp_path):
    run = request.getfixturevalue(name)
    TEST.select(run.targets).drop_nulls().write_csv(tmp_path / "truth.csv")
    with pytest.raises(InputError, match="no earlier output"):
        run.write_predictions(TEST, tmp_path / "truth.csv")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_predicts_every_target(run):
    rows, context = TEST[:5].to_dicts(), multiprocessing.get_context("fork")
    expected, (received, sent) = run.predict(rows), context.Pipe()
    child = context.Process(target=lambda: sent.send(run.predict(rows)), daemon=True)
    child.start()
    assert received.poll(60)
    np.testing.assert_allclose(received.recv(), expected, rtol=1e-6)


def test_a_refitted_model_keeps_each_heads_units():
    predicted = effselect.select(**SPLITS, keep="30%", method="frequency", refit=True, **TARGETS).predict(TEST)
    assert metrics.r2_score(TEST["seconds"], predicted[:, 2]) > 0.2
    assert predicted[:, 0].mean() == pytest.approx(TEST["click"].mean(), abs=0.05)


def test_without_a_model_there_is_a_vocabulary_and_an_estimate():
    run = effselect.select(**SPLITS, keep="30%", retrain=False, **TARGETS)
    assert list(run.record["estimated_drops"]) == NAMES
    assert run.encode(TEST).shape == (1000, 3)


def test_the_terminal_shows_every_head(tmp_path):
    ROWS[:1500].write_csv(tmp_path / "rows.csv")
    flags = "--label bought,click --regression seconds --ignore liked --keep 30% --method frequency --hidden 8"
    done = command("select", tmp_path / "rows.csv", *flags.split(), "--out", tmp_path / "run")
    for shown in ("Test AUC for bought", "Test logloss for click", "Test RMSE for seconds", "for bought: too few"):
        assert shown in done.stdout
    assert effselect.load(tmp_path / "run").targets == ["bought", "click", "seconds"]


@pytest.mark.parametrize("name", ["run", "number_run"])
def test_onnx_predicts_as_the_run(name, request, tmp_path):
    run = request.getfixturevalue(name)
    export = effselect.export(run, to="onnx", out=tmp_path / "out")
    assert export.record["onnx"]["targets"] == run.targets
    rows = run.encode(TEST).select(export.record["onnx"]["inputs"]["rows"]).to_numpy().astype(np.int64)
    (found,) = onnxruntime.InferenceSession(export.path / "model.onnx").run(["predictions"], {"rows": rows})
    np.testing.assert_allclose(found, run.predict(TEST), rtol=1e-6, atol=1e-5)


def test_int8_is_measured_for_every_head(run, tmp_path):
    export = effselect.export(run, TEST, to="vocabulary", int8=True, out=tmp_path / "out")
    int8, exact = export.record["int8"], run.metrics["selected"]["test"]["heads"]
    auc_drop = exact["bought"]["auc"] - int8["heads"]["bought"]["auc"]
    assert int8["drops"]["bought"]["value"] == pytest.approx(auc_drop, abs=1e-4)
    mse_rise = int8["heads"]["seconds"]["mse"] / exact["seconds"]["mse"] - 1
    assert int8["drops"]["seconds"]["value"] == pytest.approx(mse_rise, abs=1e-5)
    assert all(f"for {name}" in export.record["summary"] for name in NAMES)
    with pytest.raises(InputError, match="one class only for 'bought'"):
        effselect.export(run, TEST.filter(pl.col("bought").ne_missing(1)), to="onnx", int8=True, out=tmp_path / "other")


def test_fuxictr_gets_every_target_and_refuses_missing_ones(run, tmp_path):
    with pytest.raises(InputError, match="'bought' is missing in"):
        effselect.export(run, **SPLITS, to="fuxictr", out=tmp_path / "out")
    filled = {name: rows.with_columns(pl.col("bought").fill_null(0)) for name, rows in SPLITS.items()}
    folder = effselect.export(run, **filled, to="fuxictr", out=tmp_path / "out").path
    assert json.loads((folder / "feature_map.json").read_text())["labels"] == NAMES
    with np.load(folder / "test.npz") as stored:
        for name in NAMES:
            np.testing.assert_allclose(stored[name], filled["test"][name], rtol=1e-6)


def test_a_comparison_covers_every_head():
    compared = effselect.compare(**SPLITS, methods="frequency", keep="1%", seeds=2, **TARGETS)
    results, record = compared.results, compared.record
    assert {"auc.click", "logloss.bought", "valid_auc.bought", "rmse.seconds", "valid_mse.seconds"} < {*results.columns}
    full, small = (results.filter(method=method) for method in ("full", "frequency"))
    differences = {gap["head"]: gap for gap in record["differences"]}
    for name, measure in zip(NAMES, ("auc", "auc", "mse"), strict=True):
        column = f"{measure}.{name}"
        assert record["means"][0]["heads"][name][measure] == pytest.approx(full[column].mean())
        assert differences[name][measure] == pytest.approx((small[column] - full[column]).mean(), rel=1e-5)
        assert f"for {name} against" in record["summary"]
        assert f"Paired differences for {name}" in compared.report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("job", "options", "named"),
    [
        (effselect.select, {"method": "pfi"}, "pfi"),
        (effselect.compare, {"methods": "gain,l2x", "keep": "10%"}, "l2x"),
        (effselect.interactions, {}, "interactions"),
        (effselect.study, {"studies": "kept-share"}, "study"),
    ],
)
@pytest.mark.parametrize("targets", [TARGETS, NUMBER], ids=["several", "number"])
def test_what_takes_one_label_refuses_others_by_name(job, options, named, targets):
    with pytest.raises(InputError, match=f"^{named} takes one label"):
        job(ROWS[:2000], **options, **targets)


def test_the_gate_is_followed_by_each_heads_difference_on_the_test_rows():
    run = effselect.select(**SPLITS, keep="50%", max_auc_drop=0.2, method="frequency", **TARGETS)
    full, selected = (run.metrics[name]["test"]["heads"] for name in ("full", "selected"))
    drops = {name: drop["value"] for name, drop in run.record["test_drops"].items()}
    assert drops["bought"] == pytest.approx(full["bought"]["auc"] - selected["bought"]["auc"], abs=1e-9)
    assert drops["seconds"] == pytest.approx(selected["seconds"]["mse"] / full["seconds"]["mse"] - 1, abs=1e-6)
