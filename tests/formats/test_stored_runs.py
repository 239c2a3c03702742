"""Runs as each format first wrote them, less their reports. Never write them again: every version must open them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import effselect
from effselect.runs.json_form import to_json
from effselect.runs.record_types import typed
from effselect.runs.run import Comparison, Result

FIRST, SECOND = (Path(__file__).with_name(number) for number in "12")
RUNS = [
    pytest.param(FIRST / name, expected, id=name)
    for listing in sorted(FIRST.glob("expected*.json"))
    for name, expected in json.loads(listing.read_bytes()).items()
]


@pytest.mark.parametrize(("path", "expected"), RUNS)
def test_a_run_encodes_and_predicts_as_it_did(path, expected):
    run, rows = effselect.load(path), path.with_name("rows.csv")
    assert list(map(list, run.encode(rows).rows())) == expected["encoded"]
    assert run.scores["kept"].sum() == len(run.vocabulary)
    if expected["predicted"]:
        np.testing.assert_allclose(run.predict(rows), expected["predicted"], atol=1e-6)


@pytest.mark.parametrize("name", ["codes", "rows", "base", "daily"])
def test_a_compressed_run_predicts_as_it_did_and_is_exported(name, tmp_path):
    run, rows = effselect.load(SECOND / name), FIRST / "rows.csv"
    np.testing.assert_allclose(run.predict(rows), pl.read_csv(SECOND / f"{name}.csv").to_numpy().squeeze(), rtol=1e-5)
    assert set(effselect.diff(run, run)["change"]) == {"stayed"}
    assert "schema.json" in effselect.export(run, to="vocabulary", out=tmp_path / "out").record["files"]


@pytest.mark.usefixtures("nothing_smaller_holds")
def test_a_compressed_run_is_carried_forward():
    rows = pl.read_csv(FIRST / "next-day-targets.csv", infer_schema=False).reverse()
    rows = rows.with_columns(pl.col("history").shift(1))  # so that they are not the rows that it has learned
    assert len(effselect.compress(rows, previous=SECOND / "daily").record["days"]) == 3


@pytest.mark.parametrize("folder", [FIRST], ids=lambda folder: folder.name)
class TestSelectingFormats:
    @pytest.mark.parametrize("name", ["select", "refresh", "schema-2"])
    def test_a_run_is_refreshed(self, folder, name):
        refreshed = effselect.select(folder / "next-day.csv", previous=folder / name)
        assert "stayed" in effselect.diff(folder / name, refreshed)["change"]

    def test_a_run_with_several_targets_is_refreshed_and_exported(self, folder, tmp_path):
        rows = folder / "next-day-targets.csv"
        assert effselect.select(rows, previous=folder / "targets").predict(rows).shape == (400, 3)
        export = effselect.export(folder / "targets", rows, to="vocabulary", int8=True, out=tmp_path / "out")
        assert list(export.record["int8"]["drops"]) == ["click", "bought", "seconds"]

    def test_a_vocabulary_is_searched_for_interactions(self, folder):
        quick = {"order": 2, "top": 1, "search_epochs": 1, "epochs": 1, "baselines": "none"}
        run = effselect.interactions(folder / "next-day.csv", vocabulary=folder / "select", **quick)
        assert run.interactions.filter("kept", order=2).height == 1

    def test_interactions_are_listed_and_exported(self, folder, tmp_path):
        run = effselect.load(folder / "interactions")
        assert run.interactions.filter("kept", order=3).height == 2
        assert "table.safetensors" in effselect.export(run, to="vocabulary", out=tmp_path / "out").record["files"]

    def test_comparisons_and_exports_open(self, folder):
        assert [len(Comparison(folder / name).results) for name in ("compare", "study")] == [2, 5]
        assert Result(folder / "export", "export").record["vocabularies"]["site"]["file"]


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*/*/run.json")), ids=lambda path: path.parent.name)
def test_a_typed_record_holds_all_that_was_stored(path):
    stored = json.loads(path.read_bytes())
    assert is_within(
        {key: stored[key] for key in stored.keys() - {"format", "files", "checksum"}}, to_json(typed(stored))
    )


def is_within(stored, written):
    if isinstance(stored, dict):
        return all(is_within(value, written[key]) for key, value in stored.items())
    return stored == written
