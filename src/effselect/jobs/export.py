"""`export`: a run in a form that another stack reads."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from effselect.dataset import Split
from effselect.dataset.metrics import auc_drop
from effselect.dataset.storage import SPLITS
from effselect.errors import look_up, require
from effselect.files import save_tensors
from effselect.forks import require_polars
from effselect.jobs.config import with_config
from effselect.jobs.settings import picked, versions
from effselect.reading.counting.writing import SPLIT_OF_ROWS
from effselect.reading.options import Data, DataOptions
from effselect.reading.read import input_files, read, rows_digest
from effselect.reading.sources import inputs_by_split
from effselect.runs.exports.fuxictr import write_fuxictr
from effselect.runs.exports.int8 import Int8Table
from effselect.runs.exports.onnx_model import write_onnx
from effselect.runs.exports.vocabulary import write_vocabulary
from effselect.runs.inputs import named_sources
from effselect.runs.record import MODEL, Record, seal
from effselect.runs.run import Place, Result, Run
from effselect.runs.workspace import claim
from effselect.training.evaluation import evaluate

logger = logging.getLogger(__name__)

FORMATS = ("onnx", "fuxictr", "vocabulary")
TABLE = "table.safetensors"


def export(run: Place | None = None, data: Data = None, *, config: Place | None = None, **options: Any) -> Result:
    """Write `run` to the folder `out`, as `to="onnx"`, `"fuxictr"` or `"vocabulary"`.

    `data` holds labelled rows: those to split and encode for FuxiCTR, or to measure `int8=True` on.
    Without it, the run's own files are read again. Other exports refuse it.
    """
    options = with_config("export", options | {"run": run, "data": data}, config)
    for name in ("run", "to", "out"):
        require(name in options, f"{'RUN' if name == 'run' else '--' + name} is missing. See effselect export --help.")
    target, int8 = options["to"], options.get("int8", False)
    look_up(dict.fromkeys(FORMATS), target, "format")
    require(not (int8 and target == "fuxictr"), "--int8 does not apply to fuxictr, which gets no weights.")
    needs_rows = int8 or target == "fuxictr"
    require(
        needs_rows or "data" not in options,
        f"--to {target} reads no DATA. Leave it out, or add --int8 to measure a quantised table on it.",
    )
    for name in ("valid", "test"):
        require(target == "fuxictr" or name not in options, f"--{name} applies only to --to fuxictr. Leave it out.")
    require_polars("export")
    loaded = Run(options["run"], device="cpu")
    sources, data_options = _sources(loaded, options) if needs_rows else (None, None)
    inputs = [loaded.path, *(input_files(sources, data_options) if data_options else [])]
    settings = {"to": target, "int8": int8}
    with claim(
        Path(options["out"]), "export", settings, inputs, overwrite=options.get("overwrite", False)
    ) as workspace:
        require(
            not workspace.out.is_relative_to(loaded.path),
            f"--out lies inside the run {loaded.path}. Name a folder beside it.",
        )
        splits: list[Split] = []
        fingerprint = loaded.checksum
        if data_options:
            are_given = not options.keys().isdisjoint(("data", "valid", "test"))
            splits, rows_fingerprint = _rows(loaded, sources, data_options, are_given, whole=int8)
            fingerprint += f" on {rows_fingerprint}"
        if target == "fuxictr":
            fingerprint += f" at {workspace.out}"  # its files name their folder
        if workspace.holds(fingerprint):
            logger.info("%s already holds this export.", workspace.out)
        else:
            with workspace.publishing(fingerprint) as draft:
                record = {"kind": "export", "settings": settings, "versions": versions(), "fingerprint": fingerprint}
                record |= write_vocabulary(loaded, draft)
                if target == "fuxictr":
                    record |= write_fuxictr(loaded, splits, draft, workspace.out)
                elif target == "onnx" or int8 or MODEL in loaded.record["files"]:
                    record |= _write_weights(loaded, target, splits[-1] if int8 else None, draft)
                seal(draft, record | {"summary": _sentence(record)})
        return Result(workspace.out, "export")


def _write_weights(run: Run, target: str, int8_rows: Split | None, folder: Path) -> Record:
    model, device = run.predictor.model, run.predictor.device
    table, figures = None, {}
    if int8_rows is not None:
        table = Int8Table.of(model)
        exact, rounded = (evaluate(each, int8_rows, device).only for each in (model, table.in_copy_of(model)))
        sizes = {"bytes_before": model.table.nbytes, "bytes_after": table.codes.nbytes + table.scales.nbytes}
        figures = {
            "int8": {"rows": len(int8_rows), "auc": rounded.auc(), "auc_drop": asdict(auc_drop(exact, rounded))} | sizes
        }
    if target == "onnx":
        return figures | write_onnx(model, table, folder)
    save_tensors(folder / TABLE, table._asdict() if table else {"table": model.table})
    return figures


def _sources(run: Run, options: dict[str, Any]) -> tuple[Data, DataOptions]:
    if "data" not in options:
        stored = named_sources(run.snapshot)
        require(
            "data" in stored, f"{run.path} does not name the files that it was made from. Give labelled rows as DATA."
        )
        options = stored | options
    return options["data"], picked(
        DataOptions, run.record["settings"] | options | {"time": None, "seed": run.split_seed}
    )


def _rows(run: Run, sources: Data, options: DataOptions, are_given: bool, *, whole: bool) -> tuple[list[Split], str]:
    """The rows under the run's vocabulary, split as the run's own were; or, given and `whole`, as one split."""
    inputs = [item for own in inputs_by_split(sources, options).values() for item in own]
    shards = run.encoder.encode(inputs, labelled=True)
    rows = Split(run.layout, tuple(shards))
    if whole and are_given:
        require(0 < rows.labels.sum() < len(rows), "DATA holds one class only, so no AUC can be measured on it.")
        return [rows], _digest(rows)
    dataset = read(sources, options, run.schema)
    assert dataset.folder is not None
    split_of_rows = np.load(dataset.folder / SPLIT_OF_ROWS)
    splits = [rows.subset(np.flatnonzero(split_of_rows == number)) for number in range(len(SPLITS))]
    require(
        are_given or rows_digest(dataset) == run.record["days"][-1],
        f"The files that {run.path} was made from have changed. Give labelled rows as DATA.",
    )
    return splits, dataset.fingerprint


def _digest(rows: Split) -> str:
    digest = xxhash.xxh3_128(rows.labels.tobytes() + (b"" if rows.weights is None else rows.weights.tobytes()))
    for batch in rows.batches(65_536):
        digest.update(batch.ids.data)
    return digest.hexdigest()


def _sentence(record: Record) -> str:
    sentence = f"Exported to {record['settings']['to']}."
    if onnx := record.get("onnx"):
        table = ", on the int8 table," if record.get("int8") else ""
        sentence += f" onnxruntime agrees with PyTorch{table} to {onnx['largest_difference']:.1e}."
    if int8 := record.get("int8"):
        sentence += (
            f" In int8 the table takes {int8['bytes_after']:,} bytes instead of {int8['bytes_before']:,}, and AUC on "
            f"{int8['rows']:,} rows changes by {-int8['auc_drop']['value']:+.5f}."
        )
    return sentence
