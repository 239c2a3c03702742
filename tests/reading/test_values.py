import re
import zlib
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from decoding import HELD_OUT, content, csv_text, decoded, encoder_of, read, schema_of, table, values_of
from hypothesis import given
from hypothesis import strategies as st

from effselect import InputError
from effselect.dataset import Split
from effselect.reading.cells.texts import Texts
from effselect.reading.cells.value_table import ValueTable, stable_hashes

cells = st.lists(st.text("0.-7 \t\u00a0aé🙂", max_size=20) | st.text(max_size=3), max_size=60)


def canonical(text):
    text = re.sub(r"^[^\S\x1c-\x1f]+|[^\S\x1c-\x1f]+\Z", "", text)
    return text[:-2] if re.fullmatch(r"-?[0-9]+\.0", text) else text


@given(cells)
def test_the_value_table_equals_a_dict_of_canonical_texts(texts):
    numbers = {}
    expected = [numbers.setdefault(canonical(text), len(numbers)) for text in texts]
    assert ValueTable().add(Texts.from_strings(texts)).tolist() == expected
    assert stable_hashes(Texts.from_strings(texts)).tolist() == [
        zlib.crc32(canonical(text).encode()) & 0x7FFFFFFF for text in texts
    ]


def test_the_value_table_grows():
    texts, values = [f"{n:x}" * (1 + n % 9) + f"-{n}" for n in range(20_000)], ValueTable()
    assert values.add(Texts.from_strings(texts * 2)).tolist() == list(range(20_000)) * 2
    assert values.texts.to_series().to_list() == texts


def test_only_space_and_a_trailing_point_zero_are_removed(file):
    written = ["007", "7", "42", "42.0", " 42 ", "1.10", "12e34567", "NA", "None", "null", "nan", "", "abc"]
    dataset = read(file(csv_text(table(id=written))))
    assert values_of(dataset, "id") == {"007", "7", "42", "1.10", "12e34567", "NA", "None", "null", "nan", None, "abc"}


@pytest.mark.parametrize(
    "make",
    [
        lambda columns: pl.DataFrame(columns),
        lambda columns: pl.DataFrame(columns).cast({"id": pl.Float32}).fill_null(np.nan),
        lambda columns: pl.DataFrame(columns).cast({"id": pl.String}).cast({"id": pl.Categorical}).lazy(),
        lambda columns: pa.table(columns),
        lambda columns: pd.DataFrame(columns),
        lambda columns: pd.DataFrame(columns).astype({"id": "Int64"}),
        lambda columns: pd.DataFrame(columns).astype({"id": "int64[pyarrow]"}),
        lambda columns: pd.DataFrame(columns).astype({"id": "category"}),
        lambda columns: pd.DataFrame(
            columns | {"id": pd.Series([42, "7", None, " 42", 7.0, np.nan] * 20, dtype=object)}
        ),
    ],
)
def test_every_kind_of_table_reads_as_the_file_does(make, file):
    assert content(read(make(table(id=[42, 7, None])))) == content(read(file(csv_text(table(id=["42", "7.0", ""])))))


@pytest.mark.parametrize("kind", ["csv", "parquet", "pandas", "objects"])
def test_long_ids_keep_every_digit(kind, file, tmp_path):
    ids = [2**63 - 1, 2**63 - 2, 2**64 - 1, 2**64 - 2, None]
    columns = table(id=ids)
    pl.DataFrame(columns, schema_overrides={"id": pl.UInt64}).write_parquet(tmp_path / "ids.parquet")
    data = {
        "csv": file(csv_text(columns).replace("None", "")),
        "parquet": tmp_path / "ids.parquet",
        "pandas": pd.DataFrame(columns | {"id": pd.array(columns["id"], "UInt64")}),
        "objects": pd.DataFrame(columns, dtype=object),
    }
    assert values_of(read(data[kind]), "id") == {*map(str, ids[:4]), None}


@pytest.mark.parametrize(("dtype", "large"), [(pl.Float64, 2.0**53 + 2), (pl.Float32, 2.0**24 + 2)])
def test_float_ids_that_have_lost_digits_are_refused(dtype, large):
    frame = pl.DataFrame(table(id=[1.0, large]), schema_overrides={"id": dtype})
    for data in (frame, frame.to_pandas()):
        with pytest.raises(InputError, match=r"row 2: column 'id'.*digits are already lost"):
            read(data)
    assert schema_of(read(frame, numeric="id")).fields[0].transform == "bins"


def test_ids_that_a_spreadsheet_rounded_are_refused(file):
    with pytest.raises(InputError, match="digits are already lost"):
        read(file(csv_text(table(id=["7.50082E+18", "1.23457E+19"]))))


def test_counts_and_candidates_come_from_training_rows_alone():
    train, held_out = (
        pl.DataFrame(table(id=[*"aaabb", None, None, *map(str, range(60))])),
        pl.DataFrame(table(id=["a", "new"])),
    )
    dataset = read(train, valid=held_out, test=held_out, min_count=2)
    counts = Counter(train["id"])
    assert values_of(dataset, "id") == {value for value, count in counts.items() if count >= 2}
    assert dataset.occurrences[:4].tolist() == [list(counts.values()).count(1), 6, 4, 4]
    assert [row["id"] for row in decoded(dataset, dataset.test)[:2]] == ["a", HELD_OUT]
    assert dataset.test.shards[0].ids[1, 0] == ~(zlib.crc32(b"new") & 0x7FFFFFFF)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x: f"{x:.2f}".replace(".", ","),
        lambda x: f"{x:.5e}",
        lambda x: f"{x:,.2f}",
        lambda x: f"${x}",
        lambda x: f"{x} €",
        lambda x: f"{x}%",
    ],
)
def test_fractions_in_any_spelling_get_quantile_bins(spelling, file):
    prices = [n * 17.25 + 0.5 for n in range(100)]
    plain = read(pl.DataFrame(table(400, price=prices)), bins=4)
    assert content(read(file(csv_text(table(400, price=[*map(spelling, prices)]), ";")), bins=4)) == content(plain)
    np.testing.assert_allclose(plain.occurrences[1:], 80, atol=5)


def test_bins_ignore_held_out_rows():
    train = pl.DataFrame(table(price=[0.5, 1.5, 2.5]))
    shifted = train.with_columns(pl.col("price") * 1000)
    assert schema_of(read(train, valid=shifted, test=shifted)).fields[0].edges == (1, 2)


def test_a_mark_that_could_mean_either_is_refused(file):
    path = file(csv_text(table(price=["1,234", "5,678", "12"]), ";"))
    with pytest.raises(InputError, match=r"line 2: column 'price' holds '1,234'.*--decimal"):
        read(path)
    assert (
        schema_of(read(path, decimal=",")).fields[0].edges[-1]
        < 12
        < schema_of(read(path, decimal=".")).fields[0].edges[0]
    )


def test_a_point_is_ambiguous_beside_decimal_commas(file):
    with pytest.raises(InputError, match=r"column 'views' holds '1\.234'.*--decimal"):
        read(file(csv_text(table(views=["1.234", "12"], price=["1,5", "2,5"]), ";")))


def test_a_nul_inside_a_value_is_text(file):
    assert values_of(read(file(csv_text(table(id=["a\0b", "a", "c"])))), "id") == {"a\0b", "a", "c"}


def test_a_fraction_that_first_appears_late_still_makes_the_column_numeric(monkeypatch):
    monkeypatch.setattr("effselect.reading.cells.chunks.CHUNK_CELLS", 320)
    dataset = read(pl.DataFrame(table(price=["1", "2"] * 40 + ["2.5"] * 40)))
    assert schema_of(dataset).fields[0].transform == "bins"


def test_stray_text_among_numbers_is_refused_with_its_place(file):
    with pytest.raises(InputError, match=r"line 101: column 'price' holds 'free'"):
        read(file(csv_text(table(price=["1.5"] * 99 + ["free"]))))


def test_roles_are_announced_and_frozen(caplog):
    caplog.set_level("INFO")
    frame = pl.DataFrame(table(zip=[1, 2, 3], age=[20, 30, 40], version=[1.5, 2.5]))
    dataset = read(frame, numeric="age", categorical="version")
    assert {"Ids: zip, version", "Numeric, in bins: age"} <= set(caplog.messages)
    shards = encoder_of(dataset).encode({"zip": 1.5, "age": 31, "version": "2.5"})
    assert decoded(dataset, Split(dataset.layout, tuple(shards))) == [
        {"zip": HELD_OUT, "age": "[25, 35)", "version": "2.5"}
    ]


def test_lists_in_parquet_and_in_text_are_the_same_field(file, tmp_path):
    pl.DataFrame(table(tags=[[1, 2], [], None, [3, None, 3]])).write_parquet(tmp_path / "lists.parquet")
    from_lists = read(tmp_path / "lists.parquet")
    from_text = read(file(csv_text(table(tags=["1| 2.0", "", " ", "3||3"]))), multi_valued="tags=|")
    assert content(from_lists) == content(from_text)
    assert {tuple(row["tags"]) for row in decoded(from_text, from_text.train)} == {("1", "2"), (None,), ("3", "3")}


def test_shared_columns_have_one_vocabulary():
    frame = pl.DataFrame(table(item=["a", "b"], history=[["b", "c"], ["a"]]))
    dataset = read(frame, shared="item+history", valid=frame, test=frame)
    assert dataset.layout.vocabularies == ("item",)
    assert dataset.occurrences.tolist() == [0, 120, 120, 60]


def test_the_encoder_gives_the_ids_that_training_saw(file):
    columns = table(id=[*map(str, range(70))], price=[0.5, 7.25, ""], tags=["a b", "", "c d e"], note=["x"])
    path = file(csv_text(columns))
    dataset = read(
        path,
        multi_valued="tags= ",
        ignore="note",
        min_count=2,
        valid=pl.read_csv(path)[:4],
        test=pl.read_csv(path)[4:8],
    )
    del columns["click"], columns["note"]
    reordered = file(csv_text(dict(reversed(columns.items())) | {"extra": columns["id"]}, "\t"), "other.tsv")
    (shard,) = encoder_of(dataset).encode(reordered)
    np.testing.assert_array_equal(shard.ids, dataset.train.shards[0].ids)
    np.testing.assert_array_equal(shard.lists[0].ids, dataset.train.shards[0].lists[0].ids)
    with pytest.raises(InputError, match="no column 'price'"):
        list(encoder_of(dataset).encode({"id": 1, "tags": "a"}))


def test_a_number_that_training_gives_no_way_to_read_is_refused_when_predicting(file):
    encoder = encoder_of(read(file(csv_text(table(price=["0,33", "1,75"]), ";"))))
    with pytest.raises(InputError, match=r"holds '1\.250'.*--decimal"):
        list(encoder.encode({"price": "1.250"}))
    assert next(encoder.encode({"price": "1.250"}, decimal=".")).ids == next(encoder.encode({"price": 1.25})).ids


def test_whole_decimals_are_ids():
    columns = table(id=[Decimal("42.00"), Decimal("100.00")])
    for data in (pl.DataFrame(columns), pd.DataFrame(columns)):
        assert values_of(read(data), "id") == {"42", "100"}
