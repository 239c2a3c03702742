"""Reading data and turning it back into text, to compare with what was written."""

import polars as pl
from planted import cells_of, whole

from effselect.reading.encoder import Encoder
from effselect.reading.options import DataOptions
from effselect.reading.read import read as read_dataset
from effselect.reading.schema import Schema
from effselect.runs.values import candidate_values, vocabulary_table

HELD_OUT = "?"


def read(data, **options):
    defaults = {"min_count": 1} | ({} if "preset" in options else {"label": "click"})
    return read_dataset(data, DataOptions(**defaults | options))


def schema_of(dataset):
    return Schema.load(dataset.folder / "schema.json")


def encoder_of(dataset):
    return Encoder(
        schema_of(dataset), dataset.layout, vocabulary_table(candidate_values(dataset).with_columns(kept=True))
    )


def values_of(dataset, field):
    return set(candidate_values(dataset).filter(pl.col("field") == field)["value"])


def decoded(dataset, split):
    """The split's rows as dicts of text; a value without a row is HELD_OUT."""
    texts = dict(zip(dataset.layout.value_mask().nonzero()[0], candidate_values(dataset)["value"], strict=True))
    return [
        {
            field.name: [texts.get(element, HELD_OUT) for element in cell]
            if field.multi_valued
            else texts.get(cell[0], HELD_OUT)
            for field, cell in zip(dataset.layout.fields, row, strict=True)
        }
        for row in cells_of(whole(split))
    ]


def content(dataset):
    """Everything that later stages see."""
    splits = (dataset.train, dataset.valid, dataset.test)
    return [(decoded(dataset, split), split.labels.tolist()) for split in splits], candidate_values(dataset).rows()


def labels(rows):
    """No short cycle of values predicts these."""
    return [row * row % 101 % 2 for row in range(rows)]


def table(rows=120, **columns):
    """Columns that repeat the given cells, beside a label."""
    return {"click": labels(rows)} | {
        name: [cells[row % len(cells)] for row in range(rows)] for name, cells in columns.items()
    }


def csv_text(columns, separator=","):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)
