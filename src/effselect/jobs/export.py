"""`export`: a run in a form that another stack reads."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from effselect.dataset import Split
from effselect.dataset.metrics import quality_drop
from effselect.dataset.storage import SPLITS
from effselect.errors import look_up, require
from effselect.files import save_tensors
from effselect.forks import require_polars
from effselect.jobs.export_own_model import OwnModelExport, is_own_model
from effselect.jobs.head_metrics import by_head, of_lone_label, quality
from effselect.jobs.job import Job
from effselect.jobs.options import ExportArguments
from effselect.jobs.signatures import takes
from effselect.options import Given, picked
from effselect.reading.counting.writing import SPLIT_OF_ROWS
from effselect.reading.options import Data, DataOptions
from effselect.reading.read import input_files, read, rows_digest
from effselect.reading.sources import inputs_by_split
from effselect.runs.compressed_run import CompressedRun
from effselect.runs.exports.bundle import BundleRecord, bundle_sentence, write_bundle
from effselect.runs.exports.codes import write_dense_onnx, write_lookup
from effselect.runs.exports.fuxictr import require_every_target, write_fuxictr
from effselect.runs.exports.int8 import Int8Table
from effselect.runs.exports.onnx_hashed import hashed_sentence, write_hashed_onnx
from effselect.runs.exports.onnx_model import require_onnx, write_onnx
from effselect.runs.exports.real_rows import checked_rows
from effselect.runs.exports.vocabulary import write_vocabulary
from effselect.runs.figures import (
    Int8Figures,
    Quality,
)
from effselect.runs.inputs import named_sources
from effselect.runs.loading import opened
from effselect.runs.record import MODEL, JsonObject
from effselect.runs.record_types import (
    ExportRecord,
)
from effselect.runs.run import Result, Run
from effselect.runs.summary import summarised
from effselect.runs.wording import for_head
from effselect.training.evaluation import evaluate

FORMATS = ("bundle", "onnx", "onnx-hashed", "fuxictr", "vocabulary")
CHECKED_ON_ROWS = ("bundle", "onnx-hashed")
TABLE = "table.safetensors"


@takes(ExportArguments)
def export(options: Given) -> Result:
    """Write `run` to the folder `out`, as `to="bundle"`, `"onnx"`, `"onnx-hashed"`, `"fuxictr"` or `"vocabulary"`.

    `data` holds labelled rows: those to split and encode for FuxiCTR, or to measure `int8=True` on.
    A bundle or a graph of hashes is checked on its first rows, which need no labels. Without it, the run's own files
    are read again. Other exports refuse it.
    """
    return (OwnModelExport if is_own_model(options) else _ExportJob)(options).run(lambda path: Result(path, "export"))


class _ExportJob(Job[tuple[Int8Table, Int8Figures] | None]):
    kind = noun = "export"

    def __init__(self, options: Given) -> None:
        super().__init__(options)
        for name, shown in (("run", "RUN"), ("to", "--to"), ("out", "--out")):
            require(name in options, f"{shown} is missing. See effselect export --help.")
        to, int8 = options["to"], options.get("int8", False)
        look_up(dict.fromkeys(FORMATS), to, "format")
        require(not (int8 and to == "fuxictr"), "--int8 does not apply to fuxictr, which gets no weights.")
        needs_rows = int8 or to == "fuxictr"
        require(
            needs_rows or to in CHECKED_ON_ROWS or "data" not in options,
            f"--to {to} reads no DATA. Leave it out, or add --int8 to measure a quantised table on it.",
        )
        for name in ("valid", "test"):
            require(to == "fuxictr" or name not in options, f"--{name} applies only to --to fuxictr. Leave it out.")
        require_polars("export")
        if to in (*CHECKED_ON_ROWS, "onnx"):
            require_onnx(to)
        self.to, self.int8, self.recorded = to, int8, {"to": to, "int8": int8}
        self.source = opened(options["run"], device="cpu")
        self.coded = _coded(self.source, to, int8)
        self.data = _sources(self.source, options) if needs_rows else None
        self.is_data_given = not options.keys().isdisjoint(("data", "valid", "test"))
        self.checked_data = options.get("data") if to in CHECKED_ON_ROWS else None

    def inputs(self) -> list[Path]:
        checked = [] if self.checked_data is None else self.source.encoder.input_files(self.checked_data)
        return [self.source.path, *checked, *(input_files(*self.data) if self.data else [])]

    def read(self) -> str:
        out, fingerprint = self.workspace.out, self.source.checksum
        require(
            not out.is_relative_to(self.source.path),
            f"--out lies inside the run {self.source.path}. Name a folder beside it.",
        )
        if self.data:
            self.splits, rows_fingerprint = _rows(self.source, *self.data, self.is_data_given, whole=self.int8)
            fingerprint += f" on {rows_fingerprint}"
        if self.to in CHECKED_ON_ROWS:
            self.checked_rows = checked_rows(self.source, self.checked_data)
            if self.checked_data is not None:
                fingerprint += f" checked on {xxhash.xxh3_128_hexdigest(ascii(self.checked_rows).encode())}"
        return f"{fingerprint} at {out}" if self.to == "fuxictr" else fingerprint  # FuxiCTR's files name their folder

    def check(self) -> None:
        if self.to == "fuxictr":
            require_every_target(self.splits[0].shards, self.source.schema.task)  # the splits share their shards

    def compute(self) -> tuple[Int8Table, Int8Figures] | None:
        """With `--int8`, the quantised table and what it costs."""
        if not self.int8:
            return None
        model, device, rows = self.source.predictor.model, self.source.predictor.device, self.splits[-1]
        table = Int8Table.of(model)
        exact, rounded = (evaluate(each, rows, device) for each in (model, table.in_copy_of(model)))
        drops, measured = list(map(quality_drop, exact.heads, rounded.heads)), quality(rounded, None)
        return table, Int8Figures(
            rows=len(rows),
            auc=measured.auc if isinstance(measured, Quality) else None,
            auc_drop=of_lone_label(rows.task, drops),
            heads=by_head(rows.task, list(measured.heads.values())),
            drops=by_head(rows.task, drops),
            bytes_before=model.table.nbytes,
            bytes_after=table.codes.nbytes + table.scales.nbytes,
        )

    def write(self, outcome: tuple[Int8Table, Int8Figures] | None, folder: Path) -> ExportRecord:
        run, (table, int8) = self.source, outcome or (None, None)
        if self.to == "bundle":
            return self._bundle(table, int8, folder)
        if self.to == "onnx-hashed":
            return self._hashed_onnx(table, int8, folder)
        if coded := self.coded:
            lookup, onnx = write_lookup(coded, folder), write_dense_onnx(coded, folder) if self.to == "onnx" else None
            numbers = _numbers(coded)
            return summarised(ExportRecord(**vars(self.base_record()), vocabularies=numbers, lookup=lookup, onnx=onnx))
        record = ExportRecord(
            **vars(self.base_record()),
            vocabularies=write_vocabulary(run, folder),
            fuxictr=write_fuxictr(run, self.splits, folder, self.workspace.out) if self.to == "fuxictr" else None,
            int8=int8,
            onnx=write_onnx(run.predictor.model, run.schema.task, table, folder) if self.to == "onnx" else None,
        )
        if self.to == "vocabulary" and run.has(MODEL):
            save_tensors(folder / TABLE, table._asdict() if table else {"table": run.predictor.model.table})
        return summarised(record)

    def _bundle(self, table: Int8Table | None, int8: Int8Figures | None, folder: Path) -> BundleRecord:
        bundle = write_bundle(self.source, table, *self.checked_rows, folder)
        record = BundleRecord(**vars(self.base_record()), vocabularies=_numbers(self.source), int8=int8, bundle=bundle)
        return replace(record, summary=f"{summarised(record).summary} {bundle_sentence(bundle)}")

    def _hashed_onnx(self, table: Int8Table | None, int8: Int8Figures | None, folder: Path) -> ExportRecord:
        onnx = write_hashed_onnx(self.source, table, *self.checked_rows, folder)
        record = ExportRecord(**vars(self.base_record()), vocabularies=_numbers(self.source), int8=int8, onnx=onnx)
        return replace(record, summary=f"{summarised(record).summary} {hashed_sentence(onnx)}")


def _numbers(run: Run) -> JsonObject:
    return {name: {"number": number} for number, name in enumerate(run.layout.vocabularies)}


def _coded(run: Run, to: str, int8: bool) -> CompressedRun | None:
    """The run, if it has codes in place of a table. Refuses what a compressed model cannot be exported as."""
    if not isinstance(run, CompressedRun):
        return None
    require(
        to != "fuxictr",
        f"{run.path} was written by compress. FuxiCTR trains a new model, and its codes and shared rows were learned "
        "from the training labels, which would leak into that model. Export a run of select.",
    )
    if int8:
        run.require_rows("--int8")
    return run if run.lookup.form == "codes" else None


def _sources(run: Run, options: dict[str, Any]) -> tuple[Data, DataOptions]:
    if "data" not in options:
        stored = named_sources(run.snapshot)
        require(
            "data" in stored, f"{run.path} does not name the files that it was made from. Give labelled rows as DATA."
        )
        options = stored | options
    return options["data"], picked(
        DataOptions, run.typed_record.settings | options | {"time": None, "seed": run.split_seed}
    )


def _rows(run: Run, sources: Data, options: DataOptions, are_given: bool, *, whole: bool) -> tuple[list[Split], str]:
    """The rows under the run's vocabulary, split as the run's own were; or, given and `whole`, as one split."""
    inputs = [item for items in inputs_by_split(sources, options).values() for item in items]
    rows = run.labelled_rows(inputs)
    if whole and are_given:
        _require_measurable(rows)
        return [rows], _digest(rows)
    dataset = read(sources, options, run.schema)
    assert dataset.folder is not None
    split_of_rows = np.load(dataset.folder / SPLIT_OF_ROWS)
    splits = [rows.subset(np.flatnonzero(split_of_rows == number)) for number in range(len(SPLITS))]
    require(
        are_given or rows_digest(dataset) == run.typed_record.days[-1],
        f"The files that {run.path} was made from have changed. Give labelled rows as DATA.",
    )
    return splits, dataset.fingerprint


def _require_measurable(rows: Split) -> None:
    for number, head in enumerate(rows.task.heads):
        targets = rows.targets.of_head(number)
        known = targets.values if targets.weights is None else targets.values[targets.weights > 0]
        require(len(known) > 0, f"DATA has no row with {head.name!r}, so nothing can be measured for it. Give others.")
        name = "" if rows.task.is_one_label else repr(head.name)
        require(
            not head.is_label or known.min() < known.max(),
            f"DATA holds one class only{for_head(name)}, so no AUC can be measured on it.",
        )


def _digest(rows: Split) -> str:
    values, weights = rows.targets.values, rows.targets.weights
    digest = xxhash.xxh3_128(values.tobytes() + (b"" if weights is None else weights.tobytes()))
    for batch in rows.batches(65_536):
        digest.update(batch.ids.data)
    return digest.hexdigest()
