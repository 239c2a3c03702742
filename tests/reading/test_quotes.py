import polars as pl
import pytest
from decoding import content, csv_text, encoder_of, read, table
from hypothesis import given
from hypothesis import strategies as st

from effselect import InputError
from effselect.reading.cells.texts import Texts, buffer_of
from effselect.reading.formats.tokenizer import Tokenizer


def titled(titles):
    return table(item=[*"abc"]) | {"title": [titles.get(row, "plain") for row in range(120)]}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "titles",
    [{10: '"open', 90: 'vinyl 12"'}, {118: '"open', 119: '12"'}, {10: '"Heroes" live'}, {10: '"open'}],
    ids=["far apart", "adjacent", "quoted word", "never closed"],
)
def test_stray_quotes_lose_no_rows(titles, ending, file):
    rows = pl.DataFrame(titled(titles))
    path = file(csv_text(titled(titles), "\t").replace("\n", ending), "a.tsv")
    for attempt in (lambda: read(path), lambda: list(encoder_of(read(rows)).encode(path))):
        with pytest.raises(InputError, match=f"line {min(titles) + 2}: .*--quoting none"):
            attempt()
    assert content(read(path, quoting="none")) == content(read(rows))


@pytest.mark.parametrize(
    "text", ["two\nlines", "1 Main St\nTown, State, 123", "a,\n\nb\n" * 20, "a" + "\n1,b,c" * 20 + ","]
)
def test_a_quoted_cell_may_hold_lines(text, file):
    rows = pl.DataFrame(titled({5: text, 119: text}))
    assert content(read(file(rows.write_csv()))) == content(read(rows))


def test_a_quoted_cell_that_looks_like_rows_can_be_declared(file):
    rows = pl.DataFrame(titled({5: "a\n1,b,c"}))
    with pytest.raises(InputError, match="--quoting doubled"):
        read(file(rows.write_csv()))
    assert content(read(file(rows.write_csv()), quoting="doubled")) == content(read(rows))


def test_sparks_escapes_are_refused_until_they_are_named(file):
    path = file(csv_text(titled({5: r'"the \"best\", really"'})))
    with pytest.raises(InputError, match=r"line 7: .*--quoting backslash"):
        read(path)
    assert content(read(path, quoting="backslash")) == content(read(pl.DataFrame(titled({5: 'the "best", really'}))))


@given(st.lists(st.text('a,"\\\n', max_size=8), min_size=1))
def test_backslash_escapes_are_undone(cells):
    escaped = (cell.replace("\\", "\\\\").replace('"', '\\"') for cell in cells)
    data = buffer_of(",".join(f'"{cell}"' for cell in escaped).encode())
    rows = Tokenizer(",", "backslash").rows(data, final=True)
    assert [Texts(data, rows.spans)[n] for n in range(rows.cells.sum())] == cells
