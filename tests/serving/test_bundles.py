"""A bundle predicts as its run does, and holds none of its values."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from planted import GENERATOR, QUICK, TARGETS, clicks, outcomes, with_history

import effselect
import effselect.serving
from effselect import GateError, InputError
from effselect.lookup.keys import value_keys
from effselect.lookup.table import Lookup
from effselect.runs.exports.exact_lookup import lookup_of
from effselect.runs.exports.lookup_bytes import exact_lookup_bytes

FORMATS = Path(__file__).parents[1] / "formats"
STORED_ROWS = pl.read_csv(FORMATS / "1/rows.csv", infer_schema=False).to_dicts()
LATER = with_history(GENERATOR.frame(1100, day=1)).to_dicts()


def assert_serves(folder, run, rows):
    """Many rows, one, and a request whose rows share all but their first column."""
    bundle, first = effselect.serving.load(folder), run.schema.fields[0].column
    request = [rows[2] | {first: row[first]} for row in rows]
    for given in (rows, rows[0], rows[2:3], request, [rows[2]] * 3):
        np.testing.assert_allclose(bundle.predict(given), run.predict(given), rtol=1e-5, strict=True)
    assert bundle.targets == run.targets


@pytest.mark.parametrize("name", ["1/refresh", "1/interactions", "2/rows", "2/base"])
def test_a_stored_run_is_served(name, tmp_path):
    run = effselect.load(FORMATS / name)
    export = effselect.export(run, to="bundle", out=tmp_path / "bundle")
    assert_serves(export.path, run, STORED_ROWS)
    assert export.record["bundle"]["check"]["source"] == "run_values"


def test_codes_with_lists_and_several_targets_are_served_from_the_runs_own_bytes(tmp_path):
    run = effselect.compress(with_history(outcomes()), size="3x", shared="item+history", **TARGETS)
    export = effselect.export(run, LATER, to="bundle", out=tmp_path / "bundle")
    assert_serves(export.path, run, LATER)
    assert (export.path / "lookup.safetensors").read_bytes() == (run.path / "lookup.safetensors").read_bytes()
    bundle = export.record["bundle"]
    assert bundle["bytes"]["lookup"] == run.record["bytes"]["selected"]["lookup"]
    assert (bundle["check"]["source"], bundle["check"]["rows"]) == ("data", len(LATER))
    with pytest.raises(InputError, match="has no column 'site'"):
        effselect.export(run, pl.DataFrame(LATER).drop("site"), to="bundle", out=tmp_path / "other")


@pytest.fixture(scope="module")
def selected(tmp_path_factory):
    """With hashed rows, prices, dates and printed lists, from a file whose path and kept value are private."""
    rows = with_history(clicks()).with_row_index("number")
    rows = rows.with_columns(
        history="[" + pl.col("history").list.join(", ") + "]",
        price=(pl.col("number") % 97 / 8).cast(pl.String).str.replace(r"\.", ","),
        signup_date=(pl.date(2020, 1, 1) + pl.duration(days=pl.col("number") * 7 % 90)).dt.to_string("%d/%m/%Y"),
    ).drop("number")
    rows.write_csv(data := tmp_path_factory.mktemp("private") / "secret-name.csv")
    kept = {"method": "frequency-hashing", "keep": "50%", "always_keep": [f"item={rows['item'][0]}"]}
    run = effselect.select(data, decimal=",", **kept, **QUICK)
    assert any(run.layout.hashed)
    return run, rows


def test_a_bundle_is_checked_on_the_runs_files_and_holds_no_value_or_path(selected, tmp_path):
    run, rows = selected
    assert {rule.transform for rule in run.schema.fields} == {"text", "bins", "time_bins"}
    export = effselect.export(run, to="bundle", out=tmp_path / "bundle")
    assert_serves(export.path, run, rows.to_dicts())
    files, bundle = {path.name: path.read_bytes() for path in export.path.iterdir()}, export.record["bundle"]
    assert files.keys() == {"lookup.safetensors", "model.onnx", "schema.json", "run.json"}
    private = {"secret-name", "private", str(run.path), *rows["item"], *rows["noise"]} - {"00000000"}
    assert not [text for text in private for content in files.values() if text.encode() in content]
    assert (bundle["check"]["source"], bundle["check"]["rows"]) == ("run_files", len(rows))
    assert bundle["bytes"]["total"] == sum(map(len, files.values())) - len(files["run.json"])
    assert f"{1000 * bundle['row_seconds']:.2g} ms" in export.record["summary"]


def test_an_int8_bundle_has_rows_of_a_quarter_of_the_bytes(selected, tmp_path):
    run, rows = selected
    export = effselect.export(run, to="bundle", int8=True, out=tmp_path / "bundle")
    int8, bundle = export.record["int8"], effselect.serving.load(export)
    assert (
        bundle.record["bundle"]["bytes"]["lookup"] == lookup_of(run).nbytes - int8["bytes_before"] + int8["bytes_after"]
    )
    assert 0 < np.abs(bundle.predict(rows.to_dicts()) - run.predict(rows)).max() < 0.01
    table = run.predictor.model.table.numpy()
    np.testing.assert_allclose(
        Lookup.open(bundle.path / "lookup.safetensors").table, table, atol=abs(table).max() / 250
    )


def test_a_bundle_that_disagrees_is_not_published(selected, tmp_path, monkeypatch):
    monkeypatch.setattr("effselect.serving.model.value_keys", lambda texts: value_keys(texts) + 1)
    with pytest.raises(GateError, match="differs from the run"):
        effselect.export(selected[0], to="bundle", out=tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_the_bytes_of_a_lookup_are_known_without_building_it(selected):
    for run in (selected[0], effselect.load(FORMATS / "1/refresh")):
        estimate = exact_lookup_bytes(run.layout.values, run.predictor.model.table.shape[1], run.layout.hashed)
        assert estimate == pytest.approx(lookup_of(run).nbytes, rel=0.03)


def test_a_damaged_bundle_is_exported_again(tmp_path):
    run, out = effselect.load(FORMATS / "2/rows"), tmp_path / "bundle"
    effselect.export(run, to="bundle", out=out)
    (out / "model.onnx").write_bytes(b"cut")
    assert_serves(effselect.export(run, to="bundle", out=out, overwrite=True).path, run, STORED_ROWS)


def test_a_decimal_comma_is_read_alike_beside_a_float(selected, tmp_path):
    run, rows = selected
    row, bundle = (
        rows.row(5, named=True),
        effselect.serving.load(effselect.export(run, to="bundle", out=tmp_path / "b")),
    )
    for predict in (run.predict, bundle.predict):
        beside = predict([row | {"price": "1,234"}, row | {"price": 2.5}])[0]
        assert beside == pytest.approx(predict(row | {"price": 1.234})[0], abs=1e-6)
