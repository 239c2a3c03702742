import csv
import gzip
import io

import polars as pl
import pyarrow as pa
import pytest
from decoding import content, csv_text, encoder_of, read, table
from hypothesis import given
from hypothesis import strategies as st

from effselect import InputError
from effselect.reading import limits
from effselect.reading.cells.texts import Texts, buffer_of
from effselect.reading.formats import delimited
from effselect.reading.formats.delimited import DelimitedFile, TextFormat
from effselect.reading.formats.tokenizer import Tokenizer

COLUMNS = table(city=["Zürich", "Oslo", ""], item=[*map(str, range(7))], price=["1.5", "2.25"])
CLEAN = csv_text(COLUMNS)
LINES = CLEAN.splitlines(keepends=True)


@pytest.fixture(params=[64, delimited.BLOCK_BYTES], ids=["small blocks", "one block"])
def _any_block_size(request, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", request.param)


@given(
    st.lists(st.tuples(*[st.text('ab,;"\n\r é', max_size=6)] * 2), min_size=1, max_size=20),
    st.sampled_from(",;\t|"),
    st.integers(5, 50),
)
def test_cells_equal_those_of_pythons_csv_module(tmp_path_factory, rows, separator, block_bytes):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(
        [("click", "a", "b"), *((1, *row) for row in rows)]
    )
    (path := tmp_path_factory.getbasetemp() / "cells.csv").write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        chunks = DelimitedFile(path, TextFormat("utf-8", expected=["click"], targets=["click"])).chunks(["a", "b"])
        assert [
            (chunk.columns["a"].texts[n], chunk.columns["b"].texts[n]) for chunk in chunks for n in range(chunk.rows)
        ] == rows


@given(
    st.lists(
        st.lists(st.text("abé ", max_size=12) | st.sampled_from(['"', "a\r,", "x" * 150]), min_size=1, max_size=40)
    ),
    st.sampled_from(", \t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_rows_of_many_windows_equal_those_of_pythons_csv_module(rows, separator, ending):
    def line(row):
        csv.writer(text := io.StringIO(), delimiter=separator).writerow(row)
        return text.getvalue().removesuffix("\r\n") + ending

    data = buffer_of("".join(map(line, rows)).encode())
    found = Tokenizer(separator).rows(data, final=True)
    cells = Texts(data, found.spans)
    assert [
        [cells[first + n] for n in range(count)] for first, count in zip(found.first_cell, found.cells, strict=True)
    ] == rows
    assert found.longest_cell == max((len(cell.encode()) for row in rows for cell in row), default=0)


@pytest.mark.usefixtures("_any_block_size")
@pytest.mark.parametrize(
    ("name", "data"),
    {
        "tabs.tsv": csv_text(COLUMNS, "\t"),
        "semicolons.csv": csv_text(COLUMNS, ";").replace(".", ","),
        "pipes.txt": csv_text(COLUMNS, "|"),
        "crlf.csv": CLEAN.replace("\n", "\r\n"),
        "cr.csv": CLEAN.replace("\n", "\r"),
        "bom.csv": CLEAN.encode("utf-8-sig"),
        "excel-unicode.txt": csv_text(COLUMNS, "\t").encode("utf-16"),
        "quoted.csv": "".join('"' + line[:-1].replace(",", '","') + '"\n' for line in LINES),
        "spaced.csv": CLEAN.replace(",", ", "),
        "packed.csv.gz": gzip.compress(CLEAN.encode()),
        "packed.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
        "trailing.csv": CLEAN.replace("\n", ",\n"),
        "trailing-in-rows.csv": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
        "blank-rows.csv": "\n" + "".join(LINES[:50]) + "\n,\n  \n" + "".join(LINES[50:]) + "\n\n",
        "titles.csv": "Clicks, by click date\nExported on Monday,,,\n\n" + CLEAN,
        "no-last-break.csv": CLEAN[:-1],
    }.items(),
    ids=lambda part: part if isinstance(part, str) and len(part) < 30 else "",
)
def test_a_file_as_users_save_it_reads_as_the_clean_one(name, data, file):
    clean, path = read(file(CLEAN)), file(data, name)
    assert content(read(path)) == content(clean)
    ids = [
        [row for shard in encoder_of(clean).encode(each) for row in shard.ids.tolist()] for each in (path, file(CLEAN))
    ]
    assert ids[0] == ids[1]


def test_a_row_of_empty_cells_is_not_trained_on(file):
    assert content(read(file(CLEAN + ",,,\n", "spreadsheet.csv"))) == content(read(file(CLEAN)))


def test_many_files_are_one_table(file, tmp_path):
    frame = pl.DataFrame(COLUMNS)
    file(frame[:30].write_csv(), "parts/part-2.csv")
    file(frame[30:70].select(reversed(frame.columns)).write_csv(separator=";"), "parts/part-10.csv")
    frame[70:].write_parquet(tmp_path / "parts" / "part-11.parquet")
    for marker in ("_SUCCESS", ".part-2.csv.crc", "part-10.csv.crc"):
        file(b"\0", f"parts/{marker}")
    assert (
        content(read(tmp_path / "parts")) == content(read(str(tmp_path / "parts" / "*"))) == content(read(file(CLEAN)))
    )


@pytest.mark.usefixtures("_any_block_size")
@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (
            "long.csv",
            "".join(LINES[:40]) + "1,a,b,1.5,c\n" + "".join(LINES[40:]),
            "line 41: expected 4 cells but found 5",
        ),
        ("short.csv", "".join(LINES[:40]) + "1,a,1.5\n" + "".join(LINES[40:]), "line 41: expected 4 cells but found 3"),
        ("cut.csv", CLEAN + "1,Os", "line 122: .*cut off"),
        ("cut-in-quotes.csv", CLEAN + '1,a,b,"1.', "line 122: a quote is opened and never closed"),
        ("cut.csv.gz", gzip.compress(CLEAN.encode())[:-30], "is cut off"),
        ("cut.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-9], "is cut off"),
        ("cut.parquet", b"PAR1" + bytes(100), "cut off"),
        ("twice.csv", CLEAN.replace("item", "city"), "columns 2 and 3 are both named 'city'"),
        ("latin.csv", CLEAN.encode("cp1252"), "line 2: the byte 0xfc.*--encoding"),
        ("wide.csv", CLEAN.replace("ü", "u").encode("utf-16-le"), "line 1: NUL bytes.*--encoding"),
        ("empty.csv", "", "is empty"),
        ("blank.csv", "\n \n", "is empty"),
        ("header.csv", LINES[0], "a header but no rows"),
    ],
    ids=lambda part: part if isinstance(part, str) and len(part) < 20 else "",
)
def test_a_broken_file_is_refused_with_its_name_and_place(name, data, message, file):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(file(data, name))


def test_another_encoding_can_be_named(file):
    assert content(read(file(CLEAN.encode("cp1252"), "latin.csv"), encoding="cp1252")) == content(read(file(CLEAN)))


def test_a_file_that_lacks_a_column_is_refused(file):
    with pytest.raises(InputError, match=r"other\.csv has no column 'item'"):
        read([file(CLEAN), file(pl.DataFrame(COLUMNS).drop("item").write_csv(), "other.csv")])


def test_a_file_cannot_both_train_and_test(file):
    with pytest.raises(InputError, match="both in DATA and in --test"):
        read(file(CLEAN), test=file(CLEAN))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (lambda: "click" + "".join(f",c{n}" for n in range(limits.MAX_COLUMNS)) + "\n", {}),
        (lambda: CLEAN + f"1,{'a' * (limits.MAX_CELL_BYTES + 1)},1,1.5\n", {}),
        (lambda: CLEAN + '1,"' + "a" * 2 * limits.MAX_ROW_BYTES, {}),
        (lambda: CLEAN + f"1,{'a ' * (limits.MAX_LIST_LENGTH + 1)},1,1.5\n", {"multi_valued": "city= "}),
    ],
    ids=["columns", "cell", "row", "list"],
)
def test_input_past_a_limit_is_refused(text, options, file):
    with pytest.raises(InputError, match="limit"):
        read(file(text()), **options)
