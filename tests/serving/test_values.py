"""Serving reads every cell as training does: the same values, or the same refusal."""

import datetime
import enum
import math
import uuid
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from effselect import InputError
from effselect.reading.cells.times import CLOCKS, DATE_FORMATS
from effselect.reading.cells.transforms import Transform
from effselect.reading.formats.dict_rows import DictRows
from effselect.reading.formats.structs import Nesting
from effselect.reading.limits import MAX_CELL_BYTES, MAX_LIST_LENGTH
from effselect.reading.schema import CALENDAR, TRANSFORMS, FieldRule, Schema, TargetRule
from effselect.serving.cells import Column
from effselect.serving.fields import read_fields
from effselect.serving.numbers import numbers_in, plain_number
from effselect.serving.times import times_in
from effselect.serving.values import ValueReader

EXAMPLES = settings(max_examples=150)
Colour = enum.Enum("Colour", {"RED": "red", "TWO": 2, "HALF": 0.5})
Size = enum.Enum("Size", {"LARGE": " large"}, type=str)


def joined(*pieces, most=6):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def in_a_row(*parts):
    return st.tuples(*parts).map("".join)


def edited(texts, pieces):
    """Mostly as they are, and sometimes with a piece put in or a character left out."""
    edits = st.tuples(texts, st.integers(0, 40), st.sampled_from(["", *pieces]), st.integers(0, 1))
    return texts | edits.map(lambda edit: edit[0][: edit[1]] + edit[2] + edit[0][edit[1] + edit[3] :])


SPACE = joined(" ", "\t", "\n", "\xa0", "\u2009", "\u3000", "\x1c", "\u200b", most=1)
WORDS = st.sampled_from("true True TRUE tRue false False FALSE NA n/a #N/A nan NULL None \\N inf Infinity é".split())  # noqa: SIM905
WRITTEN_NUMBERS = st.one_of(
    joined(*"0179.,-+eE' $%€\N{MINUS SIGN}\u202f\u0663", "234", ".0", "9007199254740993", "inf", "na"),
    in_a_row(
        joined(*"-+$€", most=2),
        st.sampled_from(["", "0", "1", "12", "007", "123456789012345678901"]),
        joined(",234", ".567", " 890", "'000", most=2),
        joined(".5", ",25", ".0", ".", ",1234567890123456789", most=1),
        joined("e3", "E-7", "e+18", "e400", "e-400", "%", " €", most=1),
    ),
    st.floats().map(repr),
)
STAMPS = st.datetimes().map(lambda time: time.strftime("%y%m%d%H")) | st.integers(0, 10**8).map(str)
TEXTS = in_a_row(SPACE, WORDS | WRITTEN_NUMBERS | STAMPS | st.text(max_size=4), SPACE)
ZONES = st.sampled_from([None, datetime.UTC, datetime.timezone(datetime.timedelta(hours=-3, minutes=-30))])
TIMES = st.datetimes(timezones=ZONES) | st.dates()
FLOATS = st.one_of(
    *(st.floats(width=8 * kind().itemsize).map(kind) for kind in (np.float16, np.float32, np.float64)),
    st.floats(),
    st.builds(
        lambda kind, digits, power: kind(digits * 10.0**power),
        st.sampled_from([float, np.float32]),
        st.integers(-20, 20),
        st.integers(-9, 18),
    ),
)
SCALARS = st.one_of(
    TEXTS,
    TEXTS.map(np.str_),
    st.none() | st.booleans() | st.booleans().map(np.bool_),
    st.integers() | STAMPS.map(int) | st.integers(0, 2**64 - 1).map(np.uint64) | st.integers(-128, 127).map(np.int8),
    FLOATS,
    st.decimals(allow_nan=False) | st.decimals(-100, 100, places=3),
    st.binary(max_size=4) | TEXTS.map(str.encode) | st.uuids() | st.uuids().map(lambda id_: id_.bytes),
    TIMES | st.times() | st.timedeltas() | st.datetimes().map(np.datetime64),
    st.sampled_from(
        [
            *(*Colour, *Size, pd.NA, pd.NaT, pd.Timestamp("2024-02-29 10:30"), pd.Timedelta(90, "s"), math.nan),
            *(np.datetime64("NaT", "s"), np.timedelta64(5, "s"), uuid.UUID(int=1), "\ud800", {1}, 1j, {}, {"a": 1}),
        ]
    ),
)
ELEMENTS = st.lists(
    st.one_of(st.integers(0, 20), st.text("ab ,'\"\\|[:\n😀", max_size=3), WORDS, st.none(), FLOATS), max_size=3
)
PRINTED = edited(
    st.one_of(
        *(ELEMENTS.map(write) for write in (repr, ascii, lambda items: repr(tuple(items)))),
        ELEMENTS.map(lambda items: "{" + ",".join(map(str, items)) + "}"),
        st.lists(st.integers(0, 20) | st.floats(0, 9).map(round).map(float), max_size=3).map(np.array).map(str),
        in_a_row(
            st.sampled_from("[({"),
            joined(*"'\",[]():\\ 1.", "np.int64(3)", "None", "\\/", "a", " ..., ", most=8),
            st.sampled_from("])}"),
        ),
        joined("a", "7.0", "|", ",", " ", "True", "::"),
    ),
    " |'[",
)
LISTS = st.one_of(
    st.lists(SCALARS, max_size=3),
    ELEMENTS.map(tuple),
    st.lists(st.sampled_from([1, 1.0, True]), max_size=1),
    st.lists(st.integers(0, 9), max_size=3).flatmap(
        lambda ids: st.sampled_from([np.array(ids), pl.Series(ids), [ids]])
    ),
)
FORMATS = st.sampled_from(
    [*DATE_FORMATS, *("%Y%m%d", "%Y%m%d%H%M%S", "%s", "%+", "%F %T", "%Y-%m", "%Y %j", "%a, %d %b %Y %R %z", "%A %D")]
)


def column_of(cells):
    """Some cells, or one several times over."""
    return st.lists(cells, min_size=1, max_size=3) | cells.map(lambda cell: [cell, cell])


def outcome(read):
    try:
        return read()
    except InputError as error:
        return type(error), str(error)


def chunk_of(rules, rows):
    names = list(dict.fromkeys(rule.column for rule in rules))
    return next(DictRows(rows, Nesting(names)).chunks(names))


@pytest.fixture(scope="module")
def assert_agree(tmp_path_factory):
    path = tmp_path_factory.mktemp("schema") / "schema.json"

    def in_training(rules, rows):
        chunk = chunk_of(rules, rows)
        found = [Transform(rule)(chunk) for rule in rules]
        return [(texts.values().to_strings(), None if lengths is None else list(lengths)) for texts, lengths in found]

    def in_serving(rules, rows):
        Schema(fields=tuple(rules), targets=(TargetRule(column="click"),)).save(path)
        (chunk,), found = ValueReader(read_fields(path.read_bytes())).chunks(rows), []
        for number, value in enumerate(chunk.shared):
            values, lengths = chunk.others.get(number, ([value], None))
            times = len(rows) // len(lengths or values)
            found.append((list(values) * times, lengths and lengths * times))
        return found

    def check(rules, rows):
        assert outcome(lambda: in_serving(rules, rows)) == outcome(lambda: in_training(rules, rows))

    return check


@pytest.mark.parametrize("transform", TRANSFORMS)
@EXAMPLES
@given(data=st.data())
def test_every_transform_reads_every_kind_of_cell(assert_agree, transform, data):
    rule = replace(
        FieldRule.of("x", transform),
        booleans=data.draw(st.sampled_from([None, ("false", "true"), ("False", "True")])),
        decimal=data.draw(st.sampled_from(".,")),
        thousands=data.draw(st.booleans()),
        time_format=data.draw(st.sampled_from([None, "%d/%m/%Y"])),
        edges=data.draw(st.sampled_from([(), (-1.0, 0.1, 1.0, 1.234, 1234.0, 1e9)])),
    )
    usual = STAMPS | STAMPS.map(int) if transform in CALENDAR else TEXTS
    cells = data.draw(column_of(SCALARS) | column_of(usual) | column_of(SCALARS | LISTS))
    assert_agree([rule], [{"x": cell} for cell in cells])


@settings(max_examples=400)
@given(
    cells=column_of(PRINTED) | column_of(LISTS) | column_of(PRINTED | LISTS | SCALARS),
    separator=st.sampled_from([None, "|", ",", " ", "::"]),
    brackets=st.booleans(),
)
def test_lists_have_the_same_elements(assert_agree, cells, separator, brackets):
    options = {"separator": separator, "brackets": brackets, "booleans": ("false", "true")}
    assert_agree([replace(FieldRule.of("x"), multi_valued=True, **options)], [{"x": cell} for cell in cells])


@settings(max_examples=400)
@given(cells=column_of(WRITTEN_NUMBERS | FLOATS), decimal=st.sampled_from(".,"), thousands=st.booleans())
def test_numbers_are_the_same_to_the_last_bit(cells, decimal, thousands):
    rule = replace(FieldRule.of("x", "bins"), decimal=decimal, thousands=thousands)
    expected = outcome(lambda: Transform(rule).numbers(chunk_of([rule], [{"x": cell} for cell in cells])).tolist())
    assert repr(outcome(lambda: numbers_in(Column("x", cells), decimal, thousands))) == repr(expected)
    for cell in cells:
        if (number := plain_number(cell, decimal)) is not None:
            np.testing.assert_array_equal([number], Transform(rule).numbers(chunk_of([rule], [{"x": cell}])))


@EXAMPLES
@given(time_format=FORMATS, data=st.data())
def test_times_are_the_same_to_the_last_bit(time_format, data):
    def written(time, clock):
        pattern = (time_format + clock).replace("%#z", "%:z")
        return pl.Series([time]).dt.convert_time_zone("Asia/Kolkata").dt.to_string(pattern).item()

    times = st.datetimes(datetime.datetime(1950, 1, 1), datetime.datetime(2100, 1, 1), timezones=st.just(datetime.UTC))
    texts = edited(st.builds(written, times, st.sampled_from(("", "", *CLOCKS))), " 0169+-:.Z")
    cells = data.draw(column_of(texts) | column_of(texts | TIMES | st.none()))
    rule = replace(FieldRule.of("x", "time_bins"), time_format=time_format)
    expected = outcome(lambda: Transform(rule).numbers(chunk_of([rule], [{"x": cell} for cell in cells])).tolist())
    assert repr(outcome(lambda: times_in(Column("x", cells), time_format))) == repr(expected)


KEYS = st.sampled_from(["item", "Item", "ITEM", "site:token", "Site", "site", "user", "User.id", "user.id", 7])
CELLS = st.sampled_from(["a", "b", None, {}, {"id": "c"}, {"ID": "d", "age": 3}])


@settings(max_examples=300)
@given(
    names=st.lists(st.sampled_from(["item", "Item", "site", "user.id", "7"]), min_size=1, max_size=2),
    rows=st.lists(st.dictionaries(KEYS, CELLS, max_size=6), min_size=1, max_size=3),
    kind=st.sampled_from([dict, lambda row: defaultdict(str, row)]),
)
def test_columns_are_found_under_the_same_keys(assert_agree, names, rows, kind):
    assert_agree([FieldRule.of(name) for name in names], [kind(row) for row in rows])


@pytest.mark.parametrize(
    "cell",
    ["a" * (MAX_CELL_BYTES + 1), "é" * MAX_CELL_BYTES, [1] * (MAX_LIST_LENGTH + 1)],
    ids=["text", "accents", "list"],
)
@pytest.mark.parametrize("multi_valued", [False, True])
def test_the_limits_are_the_same(assert_agree, cell, multi_valued):
    assert_agree([replace(FieldRule.of("x"), multi_valued=multi_valued, separator="|")], [{"x": "a"}, {"x": cell}])
