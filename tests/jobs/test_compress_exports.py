"""A compressed model in other stacks, from its exported files alone."""

import json

import numpy as np
import polars as pl
import pytest
from exported import encode_from_files, predict_from_files
from planted import GENERATOR, QUICK, TARGETS, clicks, outcomes, with_history
from safetensors.numpy import load_file

import effselect
from effselect import InputError
from effselect.lookup.keys import value_keys
from effselect.lookup.table import Lookup

LATER = with_history(GENERATOR.frame(600, day=1))


def test_shared_rows_are_exported_as_any_table(tmp_path, monkeypatch):
    with_history(clicks()).write_parquet(data := tmp_path / "rows.parquet")
    run = effselect.compress(data, form="rows", size="3x", shared="item+history", **QUICK)
    folder = effselect.export(run, to="onnx", out=tmp_path / "onnx").path
    assert encode_from_files(folder, LATER) == run.encode(LATER).to_dict(as_series=False)
    np.testing.assert_allclose(predict_from_files(folder, LATER, monkeypatch), run.predict(LATER), atol=1e-5)
    export = effselect.export(run, to="vocabulary", int8=True, out=tmp_path / "int8")
    assert len(load_file(export.path / "table.safetensors")["codes"]) == len(run.lookup.table)
    int8 = export.record["int8"]
    assert int8["auc"] + int8["auc_drop"]["value"] == pytest.approx(run.metrics["selected"]["test"]["auc"])


def test_codes_are_exported_as_the_lookup_and_a_graph_of_vectors(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    run = effselect.compress(with_history(outcomes()), size="3x", shared="item+history", **TARGETS)
    folder = effselect.export(run, to="onnx", out=tmp_path / "onnx").path
    record, lookup = json.loads((folder / "run.json").read_bytes()), Lookup.open(folder / "lookup.safetensors")

    def vector(field, cell):
        values = (cell or [""]) if isinstance(cell, list) else [cell]
        return lookup.vectors(record["lookup"]["fields"][field], value_keys(values)).mean(0)

    fields = record["onnx"]["inputs"]["vectors"]
    vectors = np.array([[vector(field, row[field]) for field in fields] for row in LATER.to_dicts()])
    (found,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"vectors": vectors})
    np.testing.assert_allclose(found, run.predict(LATER), rtol=1e-5, atol=1e-5)
    plain = effselect.export(run, to="vocabulary", out=tmp_path / "plain")
    assert plain.record["files"].keys() == {"lookup.safetensors", "schema.json"}
    with pytest.raises(InputError, match="--form rows"):
        effselect.export(run, pl.DataFrame(), to="onnx", int8=True, out=tmp_path / "int8")
