"""`compress --previous`."""

import shutil

import numpy as np
import polars as pl
import pytest
from planted import GENERATOR, QUICK, clicks
from sklearn.metrics import roc_auc_score

import effselect
from effselect import GateError, InputError
from effselect.compression import search
from effselect.training import calibration

SECOND, THIRD = (GENERATOR.frame(4000, day=day) for day in (1, 2))
LENIENT = {"max_auc_drop": 0.05, "size": "2x"}


@pytest.fixture(scope="module")
def first():
    return effselect.compress(clicks(), **QUICK, **LENIENT, form="rows")


def values_of(run):
    return set(run.uncompressed.vocabulary.select("field", "value").rows())


def test_the_full_model_learns_the_day_as_if_it_had_never_been_compressed(first, tmp_path):
    rows = SECOND.with_columns(pl.col("site").replace(SECOND["site"][0], "new"))
    rows.write_parquet(tmp_path / "day.parquet")
    run = effselect.compress(tmp_path / "day.parquet", previous=first, out=tmp_path / "run")
    assert run.record["refresh_gate"]["passed"]
    assert ("site", "new") in values_of(run) - values_of(first)
    assert run.record["changes"]["entered"] == len(values_of(run) - values_of(first))
    assert (run.record["form"], run.record["settings"]["size"]) == ("rows", "2x")
    assert run.record["bytes"]["selected"]["lookup"] == (run.path / "lookup.safetensors").stat().st_size
    assert "The full model was refreshed" in run.report.read_text()
    aucs = [roc_auc_score(THIRD["click"], model.predict(THIRD)) for model in (first, run.uncompressed, run)]
    assert aucs[0] < aucs[1] < aucs[2] + 0.005
    other = effselect.compress(rows, previous=effselect.compress(clicks(), **QUICK, size="8x"), **LENIENT)
    np.testing.assert_array_equal(other.uncompressed.predict(THIRD), run.uncompressed.predict(THIRD))
    again = effselect.compress(config=run.path / "effselect.toml", out=tmp_path / "again")
    assert again.record["files"] == run.record["files"]


def test_a_day_passes_the_guards_of_a_refresh(first, tmp_path):
    with pytest.raises(GateError, match="differ from the history"):
        effselect.compress(SECOND.with_columns(click=1 - pl.col("click")), previous=first, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="learned from these rows already"):
        effselect.compress(clicks(), previous=first)
    emptied = pl.concat([clicks(), SECOND.with_columns(noise=pl.lit(None, pl.String))])
    run = effselect.compress(emptied, previous=first, accept_shift=True)
    assert run.record["left_out_rows"]["learned"] >= 4000
    assert "noise" in run.record["accepted_shifts"][0]


def test_the_rows_that_judge_have_neither_trained_nor_calibrated(first, monkeypatch):
    seen = {}

    def compressed(problem, *others):
        seen["problem"] = problem
        return search.compressed(problem, *others)

    def fit_calibration(predictions):
        seen["calibrating"] = predictions.only.labels
        return calibration.fit_calibration(predictions)

    monkeypatch.setattr("effselect.jobs.compress_job.compressed", compressed)
    monkeypatch.setattr("effselect.refresh.warm_start.fit_calibration", fit_calibration)
    effselect.compress(pl.concat([clicks(), SECOND]), previous=first)
    problem = seen["problem"]
    np.testing.assert_array_equal(seen["calibrating"], problem.held_out.labels)
    assert set(problem.judging.selected).isdisjoint([*problem.train.selected, *problem.held_out.selected])


@pytest.mark.usefixtures("nothing_smaller_holds")
def test_values_that_go_out_of_use_lose_their_rows_and_it_works_in_place(first, tmp_path):
    first.save(place := tmp_path / "run")
    gone = [value for field, value in sorted(values_of(first)) if field == "noise"][:50]
    rows = SECOND.filter(~pl.col("noise").is_in(gone))
    options = {"previous": place, "out": place, "overwrite": True, "ageing": 0.01}
    run = effselect.compress(rows, **options)
    assert values_of(run).isdisjoint(("noise", value) for value in gone)
    assert sum(run.uncompressed.layout.values) == len(values_of(run))
    np.testing.assert_allclose(run.predict(THIRD), run.uncompressed.predict(THIRD), atol=1e-6)
    assert effselect.compress(rows, **options).checksum == run.checksum


def test_a_selected_model_is_carried_on_alike_by_itself_and_as_a_base():
    selected = effselect.select(clicks(), **QUICK, keep="30%")
    direct = effselect.compress(SECOND, previous=selected, **LENIENT)
    by_base = effselect.compress(SECOND, previous=effselect.compress(clicks(), base=selected, **LENIENT))
    assert len(values_of(direct)) > 2 * len(selected.vocabulary)
    assert by_base.record["files"] == direct.record["files"]


def test_predicting_does_not_read_what_is_carried(first, tmp_path):
    shutil.copytree(first.path, copy := tmp_path / "run")
    (copy / "full_model.safetensors").write_bytes(b"damaged")
    np.testing.assert_array_equal(effselect.load(copy).predict(THIRD), first.predict(THIRD))
    with pytest.raises(InputError, match=r"full_model\.safetensors is damaged"):
        effselect.compress(SECOND, previous=copy)


def test_options_that_could_not_be_followed_are_refused(first):
    for options, message in [
        ({"previous": first, "base": first}, "--base and --previous"),
        ({"previous": first, "dim": 3}, "--dim is 3"),
        ({"ageing": 0.5}, "only with --previous"),
    ]:
        with pytest.raises(InputError, match=message):
            effselect.compress(SECOND, **options)


def test_an_inherited_size_can_be_dropped(first):
    assert first.record["settings"]["size"]
    assert effselect.compress(SECOND, previous=first, size="none").record["settings"]["size"] is None
