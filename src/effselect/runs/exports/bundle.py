"""A bundle: all that `effselect.serving` needs to predict from raw rows, and none of the run's values."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from effselect.dataset.task import NumericHead, Task
from effselect.errors import EffselectError, GateError
from effselect.lookup.table import Lookup
from effselect.runs import coverage
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.exports.codes import write_dense_onnx
from effselect.runs.exports.exact_lookup import lookup_of
from effselect.runs.exports.int8 import Int8Table
from effselect.runs.exports.onnx_model import TOLERANCE, quiet, write_onnx_of_vectors
from effselect.runs.record import LOOKUP, SCHEMA, JsonObject
from effselect.runs.record_types import ExportRecord
from effselect.runs.run import Run
from effselect.runs.wording import size_text
from effselect.serving.files import FILES, FORMAT, GRAPH
from effselect.serving.model import served_model

# Rows that are also predicted one by one, which takes another path and gives the latency.
SINGLE_ROWS = 200
SOURCES = {
    "data": "rows of DATA",
    "run_files": "rows of its own files",
    "run_values": "rows made of its values",
    "held_out": "held-out rows",
}


@dataclass(frozen=True, kw_only=True)
class BundleRecord(ExportRecord):
    bundle: JsonObject


def write_bundle(
    run: Run, int8: Int8Table | None, rows: Sequence[Mapping[str, Any]], source: str, folder: Path
) -> JsonObject:
    """Write all but `run.json`, and return what that has under `bundle`. `source` is a key of `SOURCES`."""
    task = run.schema.task
    expected = run_predictions(run, int8, rows)
    if isinstance(run, CompressedRun) and run.lookup.form == "codes":
        write_dense_onnx(run, folder)
    else:
        write_onnx_of_vectors(run.predictor.model, task, folder)
    (folder / LOOKUP).write_bytes(lookup_of(run, int8).to_bytes())
    run.encoder.schema.save(folder / SCHEMA)  # the encoder knows how a run of the first format spells booleans
    described = {"targets": task.names, "hashed": list(run.layout.hashed)}
    return checked_bundle(folder, described, rows, expected, source, target_scales(task))


def checked_bundle(
    folder: Path,
    described: JsonObject,
    rows: Sequence[Mapping[str, Any]],
    expected: np.ndarray,
    source: str,
    scales: np.ndarray | float = 1.0,
) -> JsonObject:
    """Serve the folder's files, and add what that measures to `described`. Differences count in units of `scales`."""
    lookup = Lookup.open(folder / LOOKUP)
    model = served_model(described, (folder / SCHEMA).read_bytes(), lookup, (folder / GRAPH).read_bytes())
    singles, seconds = [], []
    try:
        together = model.predict(rows)
        for row in rows[:SINGLE_ROWS]:
            started = time.perf_counter()
            singles.append(model.predict(row))
            seconds.append(time.perf_counter() - started)
    except EffselectError as error:
        raise GateError(f"The bundle refuses a row that the run takes, so nothing was written. {error}") from error
    errors = np.concatenate([together - expected, np.concatenate(singles) - expected[:SINGLE_ROWS]])
    difference = float(np.abs(errors / scales).max())
    check = {"source": source, "rows": len(rows), "largest_difference": difference if np.isfinite(difference) else None}
    if not difference <= TOLERANCE:
        raise GateError(
            f"The bundle differs from the run by {difference:.2g}, so nothing was written. Try another onnxruntime.",
            {"bundle": {"check": check}},
        )
    sizes = {name: (folder / name).stat().st_size for name in FILES}
    return {
        "format": FORMAT,
        **described,
        "bytes": {"lookup": sizes[LOOKUP], "model": sizes[GRAPH], "total": sum(sizes.values())},
        "row_seconds": float(np.median(seconds)),
        "check": check,
    }


def bundle_sentence(bundle: JsonObject) -> str:
    sizes, check = bundle["bytes"], bundle["check"]
    return (
        f"Serving takes {size_text(sizes['total'])}: {size_text(sizes['lookup'])} for the lookup and "
        f"{size_text(sizes['model'])} for the dense part. One raw row took {1000 * bundle['row_seconds']:.2g} ms here. "
        f"It agrees with the run to {check['largest_difference']:.1e} on {check['rows']:,} "
        f"{SOURCES.get(check['source'], 'rows')}."
    )


def target_scales(task: Task) -> np.ndarray:
    """The units in which differences count, so that a number's own do not matter."""
    return np.array([2 * head.deviation if isinstance(head, NumericHead) else 1.0 for head in task.heads])


def run_predictions(run: Run, int8: Int8Table | None, rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """The run's own, or with `int8`, those of the run with the rounded table."""
    if int8:
        run = copy.copy(run)
        run.predictor = copy.copy(run.predictor)
        run.predictor.model = int8.in_copy_of(run.predictor.model)
    with quiet(coverage.logger):  # so few rows, which may be made up, say nothing about the traffic
        return run.predict(list(rows))
