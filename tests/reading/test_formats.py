import bz2
import gzip
import json
import uuid
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from decoding import content, csv_text, encoder_of, read, table, values_of

from effselect import InputError
from effselect.reading.cells.chunks import Header
from effselect.reading.options import DataOptions
from effselect.reading.read import read as read_dataset
from effselect.reading.schema import FieldRule, Schema, TargetRule

ROWS = pl.DataFrame(table(item=[*"abcdefg"], city=["007", "Oslo", None]))


def ids(dataset, data):
    return [row for shard in encoder_of(dataset).encode(data) for row in shard.ids.tolist()]


def fields(dataset):
    return [field.name for field in dataset.layout.fields]


def json_lines(rows):
    """As Spark writes them, without the keys of nulls."""
    return "".join(json.dumps({key: cell for key, cell in row.items() if cell is not None}) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "write"),
    {
        "a[1].jsonl": ROWS.write_ndjson,
        "a.JSON": ROWS.write_ndjson,
        "bom.jsonl": lambda path: path.write_text(ROWS.write_ndjson() + "\n", "utf-8-sig", newline="\r\n"),
        "a.ndjson.gz": lambda path: path.write_bytes(gzip.compress(ROWS.write_ndjson().encode())),
        "a.jsonl.bz2": lambda path: path.write_bytes(bz2.compress(ROWS.write_ndjson().encode())),
        "a[1].arrow": ROWS.write_ipc,
        "a.feather": lambda path: ROWS.to_pandas().to_feather(path),
        "a[1].arrows": ROWS.write_ipc_stream,
        "a.parquet.gzip": ROWS.write_parquet,
        "part-00000": ROWS.write_csv,
        "a.log": ROWS.write_csv,
    }.items(),
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_format_is_read_by_its_suffix(name, write, tmp_path):
    write(tmp_path / name)
    assert content(read(tmp_path / name)) == content(read(ROWS))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.zip", b"PK\3\4\xff"),
        ("a.csv.tar.gz", b"\x1f\x8b"),
        ("a.libsvm", b"1 3:1 7:1\n0 2:1 7:1\n"),
        ("libsvm.txt", b"1 3:1 7:1\n0 2:1 7:1\n"),
        ("a.tfrecord-00000-of-00002", b"\x10\0\0\xfe"),
        ("a.unknown", b"\x10\0\0\xfe"),
        ("cut.jsonl", ROWS.write_ndjson().encode()[:-9]),
        ("cut.jsonl.gz", gzip.compress(ROWS.write_ndjson().encode())[:-30]),
        ("array.json", ROWS.write_json().encode()),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_any_other_file_gets_the_list_of_formats(name, data, file):
    with pytest.raises(InputError, match=f"{name}.*JSON Lines.*Parquet.*Arrow"):
        read(file(data, name))


def test_json_lines_keep_long_ids_and_keys_that_come_late(file, tmp_path):
    users = [2**64 - 1, 2**64 - 2, 2**53 + 1, -1, None]
    rows = [dict(row, user=users[n % 5]) for n, row in enumerate(ROWS.to_dicts() * 3)]
    file(json_lines(rows), "table/part-0.json")
    file(json_lines(rows + [dict(row, late="x") for row in rows]), "table/part-1.json")
    dataset = read(tmp_path / "table")
    assert values_of(dataset, "user") == {user and str(user) for user in users}
    assert values_of(dataset, "late") == {"x", None}


def test_pandas_index_is_left_out(tmp_path):
    frame = ROWS.to_pandas().set_axis(pd.Index([3 * n % 121 for n in range(len(ROWS))]))
    frame.to_parquet(tmp_path / "a.parquet")
    frame.reset_index(names="Unnamed: 0").to_csv(tmp_path / "a.csv")
    for data in (tmp_path / "a.parquet", tmp_path / "a.csv", pa.Table.from_pandas(frame)):
        assert content(read(data)) == content(read(ROWS))


def test_structs_are_flattened_wherever_they_come_from(tmp_path):
    flat = ROWS.with_columns(item=pl.when(pl.col("city").is_not_null()).then("item"))
    nested = flat.select("click", s=pl.when(pl.col("city").is_not_null()).then(pl.struct("item", t=pl.struct("city"))))
    nested.write_parquet(tmp_path / "a.parquet")
    dataset = read(tmp_path / "a.parquet")
    flat = flat.rename({"item": "s.item", "city": "s.t.city"})
    assert content(dataset) == content(read(flat)) == content(read(nested.to_pandas()))
    assert ids(dataset, nested.to_dicts()) == ids(dataset, flat)
    for null in ({"s": None}, {"s": {}}, pl.DataFrame({"s": [None]}), pd.DataFrame({"s": [None]})):
        assert ids(dataset, null) == ids(dataset, flat[2])
    assert fields(read(nested.with_columns(ROWS["item"]), ignore="s")) == ["item"]


def test_a_uuid_is_one_value_from_every_source(file, tmp_path):
    users = [uuid.uuid5(uuid.NAMESPACE_OID, "a"), uuid.UUID(int=5), None]
    columns = table(user=users)
    cells = pa.array([user and user.bytes for user in columns["user"]], pa.uuid())
    pq.write_table(pa.table(columns | {"user": cells}), tmp_path / "a.parquet")
    dataset = read(tmp_path / "a.parquet")
    assert values_of(dataset, "user") == {user and str(user) for user in users}
    for data in (file(csv_text(columns).replace("None", "")), [{"user": user} for user in columns["user"]]):
        assert ids(dataset, data) == ids(dataset, tmp_path / "a.parquet")
    assert values_of(read(pl.DataFrame(table(user=[b"0123456789abcdef"]))), "user") == {"0123456789abcdef"}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (pa.array([[0.25, 1.0]]), "vectors of numbers in 'odd'"),
        (pa.array([[1e-9, 1e-8]], pa.list_(pa.float32(), 2)), "vectors of numbers in 'odd'"),
        (pa.array([Decimal("1.5")], pa.decimal256(50, 2)), "'odd' holds cells of the type [dD]ecimal"),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())), "'odd' holds cells of the type Map"),
        (pa.array([[{"a": 1}]]), r"'odd' holds cells of the type List\(Struct"),
    ],
)
def test_a_type_that_is_no_field_is_named_unless_it_is_ignored(cells, message, tmp_path):
    rows = ROWS.to_arrow().append_column("odd", pa.concat_arrays([cells] * len(ROWS)))
    pq.write_table(rows, tmp_path / "a.parquet")
    for data in (rows, tmp_path / "a.parquet"):
        with pytest.raises(InputError, match=message):
            read(data)
        assert content(read(data, ignore="odd")) == content(read(ROWS))


def test_a_column_that_cannot_be_decoded_loses_no_rows(tmp_path):
    rows = ROWS.to_arrow().append_column("odd", pa.array([Decimal(1)] * len(ROWS), pa.decimal256(10, 1)))
    with pa.ipc.new_file(tmp_path / "a.arrow", rows.schema) as writer:
        writer.write_table(rows)
    with pytest.raises(InputError, match="256-bit decimal"):
        read(tmp_path / "a.arrow")


def test_lists_of_floats_are_ids_if_whole_or_declared():
    assert values_of(read(pl.DataFrame(table(tags=[[1.0, 2.0], [3.0]]))), "tags") == {"1", "2", "3"}
    assert values_of(read(pl.DataFrame(table(tags=[[1.5], [2.5]])), multi_valued="tags"), "tags") == {"1.5", "2.5"}


def test_recbole_types_are_taken_off_the_names(file):
    header = Header.of_columns("", ["a:token", "b:float", "c:token_seq", "d:e", "f:token", "f:float"])
    assert header.names == ("a", "b", "c", "d:e", "f:token", "f:float")
    assert [header.declared.get(name) for name in header.names[:4]] == ["ids", "numeric", "list", None]
    typed = ROWS.rename({"click": "click:float", "item": "item:token"})
    path = file(typed.write_csv(separator="\t"), "a.inter")
    assert content(read(path)) == content(read(path, label="click:float")) == content(read(ROWS))
    with pytest.raises(InputError, match="vectors of numbers in 'v'"):
        read(typed.with_columns(pl.lit("0.5 1").alias("v:float_seq")))


def test_a_stored_run_finds_the_columns_that_it_learned():
    columns = {"item:token": [*"ab"], "__index_level_0__": [*"cd"], "v:float_seq": ["0.5 1"]}
    stored = Schema(fields=tuple(FieldRule.of(name, "text") for name in columns), targets=(TargetRule(column="click"),))
    dataset = read_dataset(pl.DataFrame(table(**columns)), DataOptions(label="click"), stored)
    assert {name: values_of(dataset, name) for name in columns} == {name: set(cells) for name, cells in columns.items()}


def test_each_dict_may_spell_a_key_in_its_own_way():
    dataset = read(ROWS)
    rows = [{"item": "a", "city": "007"}, {"Item": "b", "city": "Oslo"}, {" ITEM": "c"}, {}]
    assert ids(dataset, rows) == ids(dataset, pl.concat([ROWS[:3], ROWS.clear(1)]))
    both = read(pl.DataFrame(table(a=[*"xy"], A=[*"xyz"])))
    assert ids(both, [{"a": "x"}, {"A": "y"}]) == ids(both, pl.DataFrame({"a": ["x", None], "A": [None, "y"]}))


@pytest.mark.parametrize("columns", [["click", "item", "city"], ["item", "city"], ["item"]])
def test_a_row_of_empty_cells_is_predicted(columns, file):
    dataset = read(ROWS.select("click", *(name for name in columns if name != "click")))
    rows = pl.concat([ROWS.clear(1), ROWS[:2], ROWS.clear(1), ROWS[:1], ROWS.clear(1)]).select(columns)
    assert len(ids(dataset, rows)) == 6
    assert ids(dataset, file(rows.write_csv())) == ids(dataset, file(json_lines(rows.to_dicts()), "a.jsonl"))
    assert ids(dataset, file(rows.write_csv())) == ids(dataset, rows)
