"""`--to onnx-hashed`: one graph from the hashes of values to predictions, for any language that can run ONNX."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from effselect.errors import GateError
from effselect.lookup.keys import value_keys
from effselect.runs.exports.bundle import SOURCES, run_predictions, target_scales
from effselect.runs.exports.exact_lookup import lookup_of
from effselect.runs.exports.hashed_graph import HashedGraph
from effselect.runs.exports.int8 import Int8Table
from effselect.runs.exports.onnx_model import FILE, PADDING, TOLERANCE, DenseGraph, exported, named_inputs
from effselect.runs.record import SCHEMA, JsonObject
from effselect.runs.run import Run
from effselect.runs.wording import size_text
from effselect.serving.dense import session_of
from effselect.serving.fields import read_fields
from effselect.serving.rows import ColumnReader

Rows = Sequence[Mapping[str, Any]]

# The first rows are checked alone, as a graph can go wrong on an axis of length 1. Long lists limit the other batches.
SINGLE_ROWS = 3
BATCH_ROWS = 256


def write_hashed_onnx(run: Run, int8: Int8Table | None, rows: Rows, source: str, folder: Path) -> JsonObject:
    """Write the graph and the schema, check them on `rows`, and return what `run.json` has under `onnx`."""
    from effselect.runs.exports.onnx_compaction import UNSIGNED_SHIFTS, compact  # it needs the extra `onnx`

    task, layout = run.schema.task, run.layout
    inputs, shapes = named_inputs(layout, "hashes")
    crc_shapes = {f"{name}_crc": shape for name, shape in shapes.items() if any(layout.hashed)}
    shapes |= crc_shapes
    # The exporter would take an axis of length 1 to be always so.
    example = [np.zeros((2, 3 if 1 in shape else len(layout.single_fields)), np.int64) for shape in shapes.values()]
    graph = HashedGraph(lookup_of(run, int8), layout, int8, DenseGraph(run.predictor.model, task))
    program = exported(graph, shapes, example, task, UNSIGNED_SHIFTS)
    compact(program.model.graph)
    program.save(folder / FILE)
    run.encoder.schema.save(folder / SCHEMA)

    described = {"inputs": inputs, "crc_inputs": list(crc_shapes), "padding": PADDING}
    errors = _predictions(folder, described, rows) - run_predictions(run, int8, rows)
    difference = float(np.abs(errors / target_scales(task)).max())
    check = {"source": source, "rows": len(rows), "largest_difference": difference if np.isfinite(difference) else None}
    if not difference <= TOLERANCE:
        raise GateError(
            f"{FILE} differs from the run by {difference:.2g}, so nothing was written. Try another onnxruntime.",
            {"onnx": check},
        )
    targets = {} if task.is_one_label else {"targets": task.names}
    return described | targets | {"bytes": (folder / FILE).stat().st_size} | check


def hashed_sentence(onnx: JsonObject) -> str:
    crcs = ", and its CRC-32 for the hashed rows" if onnx["crc_inputs"] else ""
    return (
        f"{FILE} takes {size_text(onnx['bytes'])} with its lookup, and needs each value's XXH3-64 hash{crcs}. "
        f"It was checked on {onnx['rows']:,} {SOURCES[onnx['source']]}."
    )


def _predictions(folder: Path, described: JsonObject, rows: Rows) -> np.ndarray:
    """From the written files, in the steps that the docs give another language."""
    session, parts = session_of(folder / FILE), []
    fields = {field.rule["name"]: field for field in read_fields((folder / SCHEMA).read_bytes())}
    reader = ColumnReader([field.column for field in fields.values()])
    for chunk in reader.chunks(rows):
        columns = {column.name: column for column in chunk}
        values = {name: _by_row(*field.values(columns[field.column])) for name, field in fields.items()}
        by_input = {
            name: [[value for cell in row for value in cell] for row in zip(*map(values.get, names), strict=True)]
            for name, names in described["inputs"].items()
        }
        count = len(chunk[0].cells)
        for start, end in pairwise([*range(min(SINGLE_ROWS, count)), *range(SINGLE_ROWS, count, BATCH_ROWS), count]):
            feed = {name: _padded(texts[start:end], value_keys) for name, texts in by_input.items()}
            for name in described["crc_inputs"]:
                feed[name] = _padded(by_input[name.removesuffix("_crc")][start:end], _crcs)
            parts.append(session.run(None, feed)[0])
    return np.concatenate(parts)


def _by_row(values: Sequence[str], lengths: list[int] | None) -> list[Sequence[str]]:
    ends = accumulate(lengths or [1] * len(values), initial=0)
    return [values[start:end] for start, end in pairwise(ends)]


def _padded(rows: list[list[str]], hashes_of: Callable[[Iterable[str]], np.ndarray]) -> np.ndarray:
    padded = np.full((len(rows), max(map(len, rows))), PADDING, np.int64)
    for hashes, values in zip(padded, rows, strict=True):
        hashes[: len(values)] = hashes_of(values).view(np.int64)
    return padded


def _crcs(values: Iterable[str]) -> np.ndarray:
    return np.array([zlib.crc32(value.encode()) for value in values], np.int64)
