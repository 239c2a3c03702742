"""`compress --base`."""

import numpy as np
import polars as pl
import pytest
from planted import GENERATOR, QUICK, clicks, with_history
from sklearn.metrics import log_loss

import effselect
from effselect import GateError, InputError
from effselect.runs.summary import caveats

ROWS, NEXT_DAY = with_history(clicks()), with_history(GENERATOR.frame(3000, day=1))
SELECT = QUICK | {"keep": "40%", "method": "frequency", "shared": "item+history", "seed": 3}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    ROWS.write_parquet(path := tmp_path_factory.mktemp("data") / "rows.parquet")
    return path


@pytest.fixture(scope="module")
def base(data):
    return effselect.select(data, **SELECT)


def assert_starts_from(run, base):
    for split in ("valid", "test"):
        assert run.metrics["full"][split]["logloss"] == pytest.approx(base.metrics["selected"][split]["logloss"])


def test_it_has_the_bases_model_and_split_and_says_what_each_ratio_is_against(base, data, tmp_path):
    run = effselect.compress(base=base, size="2x", seed=7, out=tmp_path / "run")
    assert_starts_from(run, base)
    sizes = run.record["bytes"]
    assert (sizes["full"], sizes["base_full"]) == (base.record["bytes"]["selected"], base.record["bytes"]["full"])
    assert "smaller than the base model's" in run.record["summary"]
    assert "of a row for every value" in run.record["summary"]
    assert "entered" not in effselect.diff(base, run)["change"]
    assert "full" not in run.record["seconds"]
    again = effselect.compress(config=run.path / "effselect.toml", out=tmp_path / "again")
    assert again.record["files"] == run.record["files"]
    with pytest.raises(InputError, match="is an input"):
        run.write_predictions(NEXT_DAY, data, overwrite=True)


@pytest.mark.usefixtures("nothing_smaller_holds")
def test_a_refresh_is_a_base(base):
    refreshed = effselect.select(NEXT_DAY, previous=base, keep="100", max_auc_drop=0.3)
    run = effselect.compress(NEXT_DAY, base=refreshed)
    assert_starts_from(run, refreshed)
    np.testing.assert_allclose(run.predict(ROWS), refreshed.predict(ROWS), atol=1e-6)
    with pytest.raises(InputError, match="cannot judge it"):
        effselect.compress(ROWS, base=refreshed)


def test_interactions_are_a_base(data, tmp_path):
    quick = {"order": 2, "top": 2, "search_epochs": 1, "epochs": 2, "baselines": "none"}
    base = effselect.interactions(data, label="click", **quick)
    assert_starts_from(effselect.compress(data, base=base, size="2x"), base)
    run = effselect.compress(NEXT_DAY[:2000], test=NEXT_DAY[2000:], base=base, size="2x")
    logloss = log_loss(NEXT_DAY["click"][2000:], run.predict(NEXT_DAY[2000:]))
    assert logloss == pytest.approx(run.metrics["selected"]["test"]["logloss"], abs=1e-6)
    assert any("other data" in note for note in caveats(run.typed_record))
    with pytest.raises(InputError, match="--model does not apply"):
        effselect.compress(data, base=base, model="dcn")
    with pytest.raises(InputError, match="under another split"):
        effselect.compress(data, base=base, test=NEXT_DAY)


def test_hashed_rows_are_part_of_the_base(data, request):
    base = effselect.select(data, **SELECT | {"method": "frequency-hashing", "keep": "20%"})
    run = effselect.compress(data, base=base, size="1x")
    assert_starts_from(run, base)
    assert run.record["values"]["candidates"] > len(base.vocabulary)
    request.getfixturevalue("nothing_smaller_holds")
    with pytest.raises(GateError, match="hashed rows"):
        effselect.compress(data, base=base)


def test_rows_that_the_base_learned_do_not_judge(base, caplog):
    run = effselect.compress(pl.concat([ROWS[:1000], NEXT_DAY]), base=base, size="2x")
    assert "They are left out" in caplog.text
    assert 260 < run.record["rows"]["test"] < 340
    for data, options in ((ROWS.reverse(), {}), (NEXT_DAY, {"valid": ROWS[:1000]})):
        with pytest.raises(InputError, match="cannot judge it"):
            effselect.compress(data, base=base, **options)


def test_a_refit_base_needs_other_rows(data):
    base = effselect.select(data, refit=True, **SELECT)
    with pytest.raises(InputError, match="--refit"):
        effselect.compress(data, base=base)
    assert effselect.compress(NEXT_DAY, base=base, size="2x").record["rows"]["test"] == 300


def test_what_could_do_nothing_is_refused(base, data):
    for options in ({"epochs": 9}, {"dim": 4}, {"ignore": "site"}, {"min_count": 5}, {"learning_rate": 0.1}):
        with pytest.raises(InputError, match="without --base"):
            effselect.compress(data, base=base, **options)
    with pytest.raises(InputError, match="no model to compress"):
        effselect.compress(data, base=effselect.select(data, retrain=False, **SELECT))
