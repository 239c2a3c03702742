import numpy as np
import polars as pl
import pytest
from exported import encode_from_files, predict_from_files, read_json
from planted import QUICK, clicks, with_history
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

import effselect
from effselect import GateError, InputError
from effselect.models.backbones import BACKBONES
from effselect.runs.exports import onnx_model

ROWS = (
    with_history(clicks())
    .select("click", "history", "item", price=pl.int_range(pl.len()) % 97 / 4, site="site", noise="noise")
    .with_columns(
        site=pl.when(pl.int_range(pl.len()) % 5 > 0).then("site"),
        noise=pl.when(pl.int_range(pl.len()) % 7 > 0).then("noise").otherwise(pl.lit("__OOV__")),
    )
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    ROWS.write_parquet(path := tmp_path_factory.mktemp("data") / "rows.parquet")
    return path


@pytest.fixture(scope="module")
def run(data):
    return effselect.select(data, keep="20%", method="frequency-hashing", shared="item+history", **QUICK)


@pytest.mark.parametrize("target", ["vocabulary", "fuxictr"])
def test_raw_rows_are_encoded_from_the_exported_files_alone(run, target, tmp_path):
    folder = effselect.export(run, to=target, out=tmp_path / "out").path
    assert encode_from_files(folder, ROWS) == run.encode(ROWS).to_dict(as_series=False)


@pytest.mark.parametrize("model", BACKBONES)
def test_onnx_predicts_raw_rows_as_the_run_does(model, tmp_path, monkeypatch):
    run = effselect.select(ROWS, keep="20%", method="frequency-hashing", model=model, **QUICK)
    folder = effselect.export(run, to="onnx", out=tmp_path / "out").path
    for rows in (ROWS[:1], ROWS):
        np.testing.assert_allclose(predict_from_files(folder, rows, monkeypatch), run.predict(rows), atol=1e-5)
    assert b"effselect/models" not in (folder / "model.onnx").read_bytes()


def test_int8_shrinks_the_file_and_reports_its_true_cost(tmp_path, monkeypatch):
    rows = ROWS.drop("history")
    run = effselect.select(rows, keep="100%", dim=32, **QUICK)
    exact, rounded = (
        effselect.export(run, rows if int8 else None, to="onnx", int8=int8, out=tmp_path / str(int8))
        for int8 in (False, True)
    )
    figures = rounded.record["int8"]
    saved = (exact.path / "model.onnx").stat().st_size - (rounded.path / "model.onnx").stat().st_size
    assert saved > 0.7 * figures["bytes_before"]
    before, after = (
        roc_auc_score(rows["click"], predict_from_files(own.path, rows, monkeypatch)) for own in (exact, rounded)
    )
    assert figures["auc_drop"]["value"] == pytest.approx(before - after, abs=1e-5)
    assert abs(before - after) < 0.0005


def test_int8_without_data_measures_on_the_runs_test_rows(run, tmp_path):
    result = effselect.export(run, to="vocabulary", int8=True, out=tmp_path / "out")
    figures = result.record["int8"]
    assert figures["auc"] + figures["auc_drop"]["value"] == pytest.approx(run.metrics["selected"]["test"]["auc"])
    assert load_file(result.path / "table.safetensors")["codes"].dtype == np.int8


def test_fuxictr_gets_the_runs_splits_with_padding_first_and_oov_last(run, tmp_path):
    folder = effselect.export(run, to="fuxictr", out=tmp_path / "out").path
    splits = [np.load(folder / f"{name}.npz") for name in run.record["rows"]]
    assert [len(split["label"]) for split in splits] == list(run.record["rows"].values())
    tokens, rows = read_json(folder / "feature_vocab.json")["noise"], run.encode(ROWS)["noise"].to_numpy()
    assert tokens["__PAD__"] == 0 < tokens[" __OOV__"] < tokens["__OOV__"]
    assert sorted(np.concatenate([split["noise"] for split in splits])) == sorted(
        np.where(rows, rows, tokens["__OOV__"])
    )
    assert sum((split["history"] > 0).sum() for split in splits) == ROWS["history"].list.len().clip(1).sum()


def test_an_onnx_file_that_disagrees_is_not_published(run, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_model, "TOLERANCE", -1)
    with pytest.raises(GateError, match="differs from PyTorch"):
        effselect.export(run, to="onnx", out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_refused(run, tmp_path):
    unmodelled = effselect.select(ROWS, keep=10, retrain=False, **QUICK)
    for source, options, message in (
        (run, {"to": "onx"}, "Did you mean 'onnx'"),
        (run, {"to": "fuxictr", "int8": True}, "--int8"),
        (run, {"to": "vocabulary", "out": run.path, "overwrite": True}, "holds the input"),
        (unmodelled, {"to": "onnx"}, "--no-retrain"),
        (unmodelled, {"to": "fuxictr"}, "Give labelled rows"),
    ):
        with pytest.raises(InputError, match=message):
            effselect.export(source, **{"out": tmp_path / "out"} | options)
    effselect.export(unmodelled, to="vocabulary", out=tmp_path / "out")
    with pytest.raises(InputError, match="--overwrite"):
        effselect.export(run, to="vocabulary", out=tmp_path / "out")
    assert (
        "table.safetensors"
        in effselect.export(run, to="vocabulary", out=tmp_path / "out", overwrite=True).record["files"]
    )


def test_an_export_never_replaces_a_run_or_reuses_stale_rows(file, tmp_path):
    rows = ROWS.drop("history")
    run = effselect.select(path := file(rows.write_csv()), keep=50, out=tmp_path / "run", **QUICK)
    run.save(tmp_path / "copy")
    with pytest.raises(InputError, match="written by select"):
        effselect.export(run, to="vocabulary", out=tmp_path / "copy", overwrite=True)
    flipped, options = (
        rows.with_columns(click=1 - pl.col("click")),
        {"to": "vocabulary", "int8": True, "out": tmp_path / "out", "overwrite": True},
    )
    assert sum(effselect.export(run, own, **options).record["int8"]["auc"] for own in (rows, flipped)) == pytest.approx(
        1
    )
    flipped.write_csv(path)
    with pytest.raises(InputError, match="have changed"):
        effselect.export(run, **options)
