import logging

import numpy as np
import polars as pl
import pytest
from planted import QUICK, clicks, with_history
from polars.testing import assert_frame_equal

import effselect
from effselect import InputError

ROWS = with_history(clicks(6000))


@pytest.fixture(scope="module")
def run():
    return effselect.select(ROWS, keep="30%", shared="item+history", **QUICK)


def test_every_kind_of_input_predicts_alike(run, tmp_path):
    expected = run.predict(ROWS)
    ROWS.write_parquet(tmp_path / "rows.parquet")
    rearranged = ROWS.select("history", "noise", "site", "item", extra=1)
    for data in (tmp_path / "rows.parquet", ROWS.to_pandas(), ROWS.to_arrow(), rearranged):
        np.testing.assert_allclose(run.predict(data), expected, atol=1e-6)
    np.testing.assert_allclose(run.predict(ROWS.row(17, named=True)), expected[17:18], atol=1e-6)


def test_encoding_equals_a_lookup_in_the_vocabulary(run):
    rows = {(field, value): row for field, value, row in run.vocabulary.rows()}
    expected = [
        (
            *(rows.get((name, row[name]), 0) for name in ("item", "site", "noise")),
            [rows.get(("item", value), 0) for value in row["history"] or [None]],
        )
        for row in ROWS.to_dicts()
    ]
    assert run.encode(ROWS).select("item", "site", "noise", "history").rows() == expected


@pytest.mark.parametrize("name", ["out.csv", "deep/out.TSV", "out.parquet"])
def test_written_predictions_are_in_input_order(run, name, tmp_path):
    assert run.write_predictions([ROWS[:100], ROWS[100:]], tmp_path / name) == len(ROWS)
    written = (pl.read_parquet if name.endswith("parquet") else pl.read_csv)(tmp_path / name)
    assert_frame_equal(written, pl.DataFrame({"probability": run.predict(ROWS)}))


def test_lists_are_written_with_spaces_in_text(run, tmp_path):
    run.write_encoded(ROWS, tmp_path / "out.csv")
    written = pl.read_csv(tmp_path / "out.csv", schema_overrides={"history": pl.String})
    as_lists = written.with_columns(pl.col("history").str.split(" ").cast(pl.List(pl.Int32)))
    assert_frame_equal(as_lists, run.encode(ROWS), check_dtypes=False)


def test_a_field_whose_oov_share_jumps_is_named(run, caplog):
    with caplog.at_level(logging.WARNING):
        run.predict(ROWS[:500])
        assert not caplog.records
        run.predict(ROWS[:500].with_columns(site="new-" + pl.col("site")))
    assert [record.args[0] for record in caplog.records] == ["site"]


def test_a_failure_halfway_leaves_the_old_output(run, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError, match="site"):
        run.write_predictions([ROWS, ROWS.with_columns(site=2.0**60)], tmp_path / "out.csv", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_inputs_and_the_run_are_never_overwritten(run, tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    (tmp_path / "link.parquet").symlink_to(tmp_path / "rows.parquet")
    for out in (tmp_path / "rows.parquet", tmp_path / "link.parquet", run.path / "scores.parquet"):
        with pytest.raises(InputError, match="never overwritten"):
            run.write_encoded(tmp_path / "rows.parquet", out)


def test_a_run_without_a_model_encodes_and_says_why_it_cannot_predict():
    run = effselect.select(ROWS, keep=20, retrain=False, **QUICK)
    assert run.encode(ROWS).shape == (len(ROWS), 4)
    with pytest.raises(InputError, match="--no-retrain"):
        run.predict(ROWS)


def test_awkward_names_and_values_stay_text(tmp_path):
    names = ["type", "a.b", "count", "value", "row", "field", "=1+1", "^x.*$", "*"]
    values = ["__OOV__", "<script>", "=1+1", 'a "b"', "two\nlines", "🙂", "NA", None]
    random = np.random.default_rng(0)
    columns = {name: [values[n] for n in random.integers(0, len(values), 400)] for name in names}
    rows = pl.DataFrame(columns | {"click": random.integers(0, 2, 400)})
    run = effselect.select(rows, keep="100%", **QUICK)
    assert set(run.vocabulary.select("field", "value").rows()) == {(name, value) for name in names for value in values}
    assert run.encode(rows).to_numpy().min() == 1
    run.write_encoded(rows, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[0] == "type,a.b,count,value,row,field,'=1+1,^x.*$,*"


def test_a_blank_line_of_a_one_column_file_is_a_row(file):
    training = file(ROWS.select("click", "site").write_csv(), "training.csv")
    run, sites = (
        effselect.select(training, keep=5, **QUICK),
        ROWS.select("site")[:3].vstack(pl.DataFrame({"site": [None, "a"]})),
    )
    np.testing.assert_array_equal(run.predict(file(sites.write_csv())), run.predict(sites))
    with pytest.raises(InputError, match="never overwritten"):
        run.write_predictions(sites, training)
    with pytest.raises(InputError, match="Did you mean 'separator'"):
        run.predict(sites, seperator=",")
