"""A model of the form `codes`, which has no table: its lookup, and its dense part as a graph that takes vectors."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch

from effselect.lookup.keys import value_keys
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.exports.onnx_model import write_onnx_of_vectors
from effselect.runs.record import LOOKUP, SCHEMA, JsonObject

# Per vocabulary. The check draws about as many rows.
CHECKED_VALUES = 1000


def write_lookup(run: CompressedRun, folder: Path) -> JsonObject:
    """Write the schema and the lookup, and return what describes them."""
    for name in (SCHEMA, LOOKUP):
        (folder / name).write_bytes(run.snapshot.read(name))
    fields = {field.name: field.vocabulary for field in run.layout.fields}
    return {"file": LOOKUP, "columns": run.lookup.columns, "fields": fields}


def write_dense_onnx(run: CompressedRun, folder: Path) -> JsonObject:
    """It is checked against the run on the vectors of real values, the missing one among them."""
    by_vocabulary = []
    for number, name in enumerate(run.layout.vocabularies):
        values = run.vocabulary.filter(pl.col("field") == name)["value"].drop_nulls()
        sample = values.gather_every(len(values) // CHECKED_VALUES + 1)
        by_vocabulary.append(run.lookup.vectors(number, value_keys(["", *sample])))
    layout = replace(run.layout, values=tuple(len(vectors) - 1 for vectors in by_vocabulary))
    model = run.predictor.model.with_table(layout, torch.from_numpy(np.vstack(by_vocabulary)))
    return write_onnx_of_vectors(model, run.schema.task, folder)
