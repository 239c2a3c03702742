"""`predict --carry`."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import effselect
from effselect import InputError

STORED = Path(__file__).parents[1] / "formats"
ROWS = pl.read_csv(STORED / "1" / "next-day.csv", infer_schema=False).head(4)
TEXTS = ["007", ' a, "b"\n', "123456789012345678901234567890", None]
TYPED = pl.DataFrame(
    {
        "id": pl.Series([2**64 - 1, 0, None, 7], dtype=pl.UInt64),
        "at": [datetime.datetime(2024, 1, day, tzinfo=datetime.UTC) for day in range(1, 5)],
        "cost": [Decimal("-1.50")] * 4,
        "tags": [["a b", "c"], [], None, ["d"]],
        "raw": [b"x"] * 4,
    }
)


@pytest.fixture(scope="module")
def run():
    return effselect.load(STORED / "1" / "select")


@pytest.mark.parametrize("kind", ["csv", "parquet", "ndjson", "polars", "lazy", "pandas", "dicts"])
def test_text_comes_through_as_it_was_from_any_input(run, kind, tmp_path):
    rows = ROWS.with_columns(id=pl.Series(TEXTS))
    data = {"polars": rows, "lazy": rows.lazy(), "dicts": rows.to_dicts()}.get(kind)
    if kind == "pandas":
        data = pytest.importorskip("pandas").DataFrame(rows.to_dicts())
    elif data is None:
        getattr(rows, f"write_{kind}")(data := tmp_path / f"rows.{kind}")
    for suffix, separator in (("csv", ","), ("tsv", "\t"), ("parquet", None)):
        run.write_predictions(data, out := tmp_path / f"out.{suffix}", carry="id,item")
        written = pl.read_csv(out, separator=separator, infer_schema=False) if separator else pl.read_parquet(out)
        assert_frame_equal(written.drop("probability"), rows.select("id", "item"))
        np.testing.assert_allclose(written["probability"].cast(float), run.predict(rows))


def test_types_are_kept_and_spelled_out_in_text(run, tmp_path):
    ROWS.hstack(TYPED).write_parquet(data := tmp_path / "rows.parquet")
    run.write_predictions(data, tmp_path / "out.parquet", carry=TYPED.columns)
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet").drop("probability"), TYPED)
    run.write_predictions(data, tmp_path / "out.csv", carry=["id", "cost", "tags", "raw"])
    assert pl.read_csv(tmp_path / "out.csv", infer_schema=False).row(0)[:4] == (
        str(2**64 - 1),
        "-1.50",
        '["a b","c"]',
        "x",
    )


def test_rows_stay_together_over_files_of_several_kinds_and_many_writes(run, tmp_path, monkeypatch):
    monkeypatch.setattr("effselect.runs.run.BATCH_ROWS", 3)
    monkeypatch.setattr("effselect.runs.run.BATCHES_PER_WRITE", 1)
    for day in "12":
        (tmp_path / "log" / f"part={day}").mkdir(parents=True)
    ROWS.with_columns(id=pl.Series(["01", "02", "03", "04"])).write_csv(first := tmp_path / "log/part=1/a.csv")
    ROWS.reverse().with_columns(id=pl.Series([5, 6, 7, 2**62 + 1])).write_parquet(
        second := tmp_path / "log/part=2/a.parquet"
    )
    run.write_predictions([first, second], out := tmp_path / "out.parquet", carry=["id", "part"])
    written = pl.read_parquet(out)
    assert written["id"].to_list() == ["01", "02", "03", "04", "5", "6", "7", str(2**62 + 1)]
    assert written["part"].to_list() == [*"11112222"]
    np.testing.assert_allclose(written["probability"], run.predict([first, second]), atol=1e-6)


def test_no_cell_becomes_a_formula(run, tmp_path, caplog):
    rows = ROWS.with_columns(pl.Series("=id", ["=1+1", "-5", "@a", "-1+A1"]))
    for _ in range(2):
        run.write_predictions(rows, tmp_path / "out.csv", carry="=id")
    assert pl.read_csv(tmp_path / "out.csv")["'=id"].to_list() == ["'=1+1", "-5", "'@a", "'-1+A1"]
    assert "3 cells get a leading apostrophe" in caplog.text


def test_a_clash_or_a_missing_column_is_refused_and_only_predictions_are_replaced(tmp_path):
    run, data = effselect.load(STORED / "2" / "codes"), STORED / "1" / "next-day-targets.csv"
    for carry, message in (
        ("click", "COLUMN=NAME"),
        ("item,item", "two columns"),
        ("iten", "no column 'iten' to carry"),
    ):
        with pytest.raises(InputError, match=message):
            run.write_predictions(data, tmp_path / "out.csv", carry=carry)
    for carry in ((), "click=observed", "click=observed"):
        run.write_predictions(data, out := tmp_path / "out.csv", carry=carry)
    assert pl.read_csv(out).columns == ["observed", "click", "bought", "seconds"]
    pl.read_csv(data).select("item", *run.targets).write_csv(out)
    with pytest.raises(InputError, match="no earlier output"):
        run.write_predictions(data, out, carry="item")


def test_lists_of_mixed_numbers_keep_their_digits(run, tmp_path):
    row = dict.fromkeys((field.column for field in run.schema.fields), "1")
    run.write_predictions([row | {"tags": [1]}, row | {"tags": [2.5]}], tmp_path / "out.parquet", carry="tags")
    assert pl.read_parquet(tmp_path / "out.parquet")["tags"].to_list() == ["[1]", "[2.5]"]
