"""One graph from hashes to predictions, served from Python and by the JavaScript example of the docs."""

import datetime
import json
import re
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from exported import read_json
from planted import GENERATOR, QUICK, TARGETS, clicks, outcomes, with_history
from xxhash import xxh3_64_intdigest

import effselect
from effselect import GateError
from effselect.reading.schema import FieldRule
from effselect.runs.exports.exact_lookup import lookup_of

TESTS = Path(__file__).parents[1]
DOCS = TESTS.parent / "docs"
SHARED = {"shared": "item+history"}


def with_all_kinds(frame):
    """Adds a list, a list as text, booleans, integer ids, numbers and times, with odd spellings and missing cells."""
    row, site = pl.int_range(pl.len()), pl.col("site").rank("dense")
    return with_history(frame).with_columns(
        tags=pl.format("é{}| {}.0|", site, row % 3),
        new=pl.when(row % 5 > 0).then(row % 2 == 0),
        shop_id=pl.when(row % 7 > 0).then(row % 20),
        price=pl.when(row % 9 > 0).then(site + row % 97 / 100),
        signup_date=pl.lit(datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)) + pl.duration(hours=row * 7 % 999),
    )


def exported(run, folder, **options):
    return run, effselect.export(run, to="onnx-hashed", out=folder / "graph", **options).path


@pytest.fixture(scope="module")
def codes(tmp_path_factory):
    run = effselect.compress(with_all_kinds(outcomes()), size="2x", multi_valued="tags=|", **SHARED, **TARGETS)
    return exported(run, tmp_path_factory.mktemp("codes"))


@pytest.fixture(scope="module")
def hashed_rows(tmp_path_factory):
    options = {"method": "frequency-hashing", "keep": "30%", "multi_valued": "tags=|"}
    return exported(
        effselect.select(with_all_kinds(clicks()), **options, **SHARED, **QUICK), tmp_path_factory.mktemp("hashed")
    )


@pytest.fixture(scope="module")
def shared_rows(tmp_path_factory):
    clicks().write_parquet(data := (folder := tmp_path_factory.mktemp("rows")) / "rows.parquet")
    return exported(effselect.compress(data, form="rows", size="3x", **QUICK), folder)


@pytest.fixture(scope="module")
def javascript(tmp_path_factory):
    """Runs the example of the docs, with more lines after it."""
    if not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    packages, folder = TESTS / "javascript", tmp_path_factory.mktemp("javascript")
    subprocess.run([shutil.which("npm") or "npm", "install", "--prefer-offline"], cwd=packages, check=True)
    (folder / "node_modules").symlink_to(packages / "node_modules")
    (example,) = re.findall(r"```js\n(.*?)```", (DOCS / "other-languages.md").read_text(encoding="utf-8"), re.DOTALL)

    def served(export, rows, more=""):
        (folder / "predict.mjs").write_text(example + more, encoding="utf-8")
        given = json.dumps(rows, default=datetime.datetime.isoformat)
        done = subprocess.run(
            ["node", folder / "predict.mjs", export], input=given, capture_output=True, encoding="utf-8"
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return served


def later_rows():
    """Of another day, so that many values are new."""
    rows = with_all_kinds(GENERATOR.frame(300, day=1)).to_dicts()
    rows[0] |= {
        "item": "never seen 🙂",
        "history": ["also new", "", None],
        "tags": "|",
        "new": "TRUE",
        "shop_id": " 3.0",
    }
    return [*rows, dict.fromkeys(rows[0])]


def python_predictions(folder, inputs, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)[0]


@pytest.mark.parametrize("kind", ["codes", "hashed_rows", "shared_rows"])
def test_javascript_predicts_as_the_run_does(kind, javascript, request):
    (run, folder), rows = request.getfixturevalue(kind), later_rows()
    expected = run.predict(rows)
    assert expected.std(0).min() > 1e-3
    np.testing.assert_allclose(javascript(folder, rows), expected.ravel(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", ["refresh", "interactions"])
def test_javascript_serves_runs_of_the_first_format(kind, javascript, tmp_path):
    stored = TESTS / "formats" / "1"
    run, folder = exported(effselect.load(stored / kind), tmp_path, data=stored / "rows.csv")
    rows = pl.read_csv(stored / "rows.csv", try_parse_dates=True).to_dicts()
    np.testing.assert_allclose(javascript(folder, rows), run.predict(stored / "rows.csv"), atol=1e-5)


def test_javascript_gives_the_documented_values_and_keys_or_refuses(javascript, shared_rows):
    page = (DOCS / "lookup.md").read_text(encoding="utf-8")
    vectors = re.findall(r"^\| `(\{.*\})` \| `(.*)` \| `(.*)` \| .*$", page, re.MULTILINE)
    cases, expected = [], []
    for field, cell, values in vectors:
        rule = FieldRule(name="x", column="x", vocabulary="x", **json.loads(field))
        cases.append([asdict(rule) | {"bins": rule.bins if rule.edges else None}, {"x": json.loads(cell)}])
        expected.append([json.loads(value) for value in values.split("`, `")])
    more = f"""console.log(JSON.stringify({json.dumps(cases)}.map(([field, row]) => {{
        try {{ return values(field, row); }} catch {{ return null; }}
    }})));"""
    found = javascript(shared_rows[1], later_rows()[:1], more)
    refused = [row["x"] for (_, row), values in zip(cases, found, strict=True) if values is None]
    assert refused == ["$1,234.50", "1,234", "NA", "14/11/2023 22:13:19", "['café', None, 7]"]
    assert all(values is None or (values or [""]) == wanted for values, wanted in zip(found, expected, strict=True))


@pytest.mark.parametrize("rows", [1, 50])
def test_hashes_alone_give_the_predictions(shared_rows, rows, monkeypatch):
    (run, folder), later = shared_rows, GENERATOR.frame(rows, day=1)
    fields = read_json(folder / "run.json")["onnx"]["inputs"]["hashes"]
    hashes = np.array([[xxh3_64_intdigest(cell.encode()) for cell in row] for row in later[fields].rows()], np.uint64)
    found = python_predictions(folder, {"hashes": hashes.view(np.int64)}, monkeypatch)
    np.testing.assert_allclose(found, run.predict(later), atol=1e-5)


@pytest.mark.parametrize("kind", ["codes", "hashed_rows"])
def test_it_is_one_small_graph_of_standard_operators_with_one_lookup_and_no_raw_ids(kind, request):
    import onnx

    run, folder = request.getfixturevalue(kind)
    record, stored = read_json(folder / "run.json"), (folder / "model.onnx").read_bytes()
    assert record["files"].keys() == {"model.onnx", "schema.json"}
    assert record["onnx"]["crc_inputs"] == ([] if kind == "codes" else ["hashes_crc", "list_0_crc", "list_1_crc"])
    onnx.checker.check_model(model := onnx.load_from_string(stored), full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert sum(node.op_type == "BitwiseXor" for node in model.graph.node) == 4
    dense = sum(weights.nbytes for weights in run.predictor.model.parameters())
    assert len(stored) < 1.2 * lookup_of(run).nbytes + dense + 25_000
    items = set(clicks()["item"]) - {"00000000"}  # a row of equal numbers can spell that one
    assert not any(item.encode() in stored for item in items)


def test_a_model_of_lists_alone_takes_an_int8_table_and_lists_of_no_length(tmp_path, monkeypatch):
    data = with_history(clicks()).select("click", "history")
    run, folder = exported(effselect.select(data, keep="50%", **QUICK), tmp_path, data=data, int8=True)
    record = read_json(folder / "run.json")
    assert (record["onnx"]["inputs"], record["onnx"]["source"]) == ({"list_0": ["history"]}, "data")
    found = python_predictions(folder, {"list_0": np.empty((1, 0), np.int64)}, monkeypatch)
    np.testing.assert_allclose(found, run.predict({"history": []}), atol=0.01)


def test_a_graph_that_disagrees_with_the_run_is_not_published(shared_rows, tmp_path, monkeypatch):
    run, predict = shared_rows[0], type(shared_rows[0]).predict
    monkeypatch.setattr(type(run), "predict", lambda *given: predict(*given) + 1e-4)
    with pytest.raises(GateError, match="differs from the run by"):
        exported(run, tmp_path)
    assert not (tmp_path / "graph").exists()
