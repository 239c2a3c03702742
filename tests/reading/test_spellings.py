import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from decoding import content, encoder_of, read, schema_of, table, values_of
from hypothesis import given
from hypothesis import strategies as st

from effselect import InputError
from effselect.reading.encoder import Encoder
from effselect.reading.options import DataOptions
from effselect.reading.read import read as read_dataset
from effselect.runs.values import candidate_values, vocabulary_table

words = st.text("ab ,'\"\\[]/é🙂\n3.", min_size=1, max_size=5)
lists = st.lists(st.integers(-5, 10**12), max_size=30) | st.lists(words, max_size=4)


def ids(encoder, name, cell):
    (shard,) = encoder.encode({name: cell})
    return (shard.lists[0].ids if shard.lists else shard.ids).tolist()


@pytest.mark.parametrize("options", [{}, {"categorical": "new"}])
def test_booleans_are_one_value_in_any_spelling(options):
    dataset = read(pl.DataFrame(table(new=["True", "FALSE", "true", " False", "TRUE", "unknown"])), **options)
    assert values_of(dataset, "new") == {"true", "false", "unknown"}
    assert ids(encoder_of(dataset), "new", True) == ids(encoder_of(dataset), "new", "TRUE")
    assert json.loads((dataset.folder / "schema.json").read_text())["fields"][0]["booleans"] == ["false", "true"]


@pytest.mark.parametrize(("cells", "values"), [(["True", "true"], {"true"}), (["[1]", "[]", "[1, 2]"], {"1", "2"})])
def test_spellings_that_the_first_rows_lack(cells, values):
    dataset = read(pl.DataFrame(table(6000, late=[None] * 5500 + cells * 250)))
    assert values_of(dataset, "late") == values | {None}


@pytest.mark.parametrize(("learned", "is_reached"), [(["True", "False"], True), (["True", "TRUE"], False)])
def test_a_schema_without_booleans_goes_by_the_learned_spelling(learned, is_reached):
    frame = pl.DataFrame(table(new=learned))
    schema = schema_of(read(frame))
    stored = replace(schema, fields=(replace(schema.fields[0], booleans=None),))
    dataset = read_dataset(frame, DataOptions(label="click"), stored)
    encoder = Encoder(stored, dataset.layout, vocabulary_table(candidate_values(dataset).with_columns(kept=True)))
    assert {ids(encoder, "new", cell)[0][0] for cell in learned} == {1, 2}
    assert (ids(encoder, "new", True) == ids(encoder, "new", "True")) == is_reached


@pytest.mark.parametrize("options", [{}, {"multi_valued": "seen"}, {"multi_valued": "seen=,"}])
@pytest.mark.parametrize(
    "printing", [str, lambda cell: str(tuple(cell)), lambda cell: f"{{{','.join(map(str, cell))}}}"]
)
def test_lists_in_brackets_are_lists(options, printing):
    cells = [[3, 14], [], [7], [14, 14, 2]]
    printed = pl.DataFrame(table(seen=[*map(printing, cells)]))
    assert content(read(printed, **options)) == content(read(pl.DataFrame(table(seen=cells))))


@pytest.fixture(scope="module")
def encoder():
    return encoder_of(read(pl.DataFrame(table(seen=[["a"], ["b", "3"]]))))


@given(lists)
def test_a_printed_list_equals_the_list(encoder, elements):
    array = np.array(elements)
    for printed in (str(elements), json.dumps(elements), str(array), str(list(array)), str(tuple(elements))):
        assert ids(encoder, "seen", printed) == ids(encoder, "seen", elements), printed


def test_sparks_lists_and_those_with_gaps(encoder):
    assert ids(encoder, "seen", "[New York, b, null]") == ids(encoder, "seen", ["New York", "b"])
    assert ids(encoder, "seen", "[ 3. nan 14.]") == ids(encoder, "seen", [3, 14])
    with pytest.raises(InputError, match="Save it whole"):
        ids(encoder, "seen", str(np.arange(2000)))


@pytest.mark.parametrize(("text", "multi_valued"), [("['b', 3]", ()), ("b|3", ["seen=|"])])
def test_a_batch_may_mix_lists_and_text(encoder, text, multi_valued):
    def encoded(cells):
        (shard,) = encoder.encode([{"seen": cell} for cell in cells], multi_valued=multi_valued)
        return [part.tolist() for part in shard.lists[0]]

    lists = [["a", "b"], ["b", 3], [], ["a"], ["b", 3], [], ["a"]]
    assert encoded([lists[0], text, None, "a", text, "", ["a"]]) == encoded(lists)
    assert encoded([lists[0], "a"]) == encoded([lists[0], ["a"]])


def test_printed_vectors_are_refused():
    with pytest.raises(InputError, match=r"(?s)vectors.*--ignore vector$"):
        read(pl.DataFrame(table(id=[*"abc"], vector=["[0.25, -1.5]", "[0.5, 0.125]"])))
