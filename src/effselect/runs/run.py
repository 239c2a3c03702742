"""A finished run, and what can be done with it."""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
import polars as pl

from effselect import progress
from effselect.dataset import Batch, Layout, Split
from effselect.errors import look_up, require
from effselect.files import expanded
from effselect.reading.encoder import Encoder
from effselect.reading.options import Data, as_sources
from effselect.reading.schema import Schema
from effselect.runs.coverage import Coverage
from effselect.runs.outputs import write_rows
from effselect.runs.record import (
    CONFIG,
    INTERACTIONS,
    MODEL,
    OWN_FILES,
    REPORT,
    RESULTS,
    SCHEMA,
    SCORES,
    VOCABULARY,
    checked_file,
    checksum,
    read_record,
)
from effselect.runs.workspace import claim

if TYPE_CHECKING:
    from effselect.runs.predictor import Predictor

Place = str | os.PathLike[str]
BATCH_ROWS = 2048
BATCHES_PER_WRITE = 128


class FileOptions(TypedDict, total=False):
    """How the given files are written, where that differs from the training files."""

    encoding: str | None
    separator: str | None
    quoting: str | None
    decimal: str | None
    time_format: str | None
    multi_valued: Sequence[str]


class Result:
    """A folder that a job wrote, checked whole."""

    def __init__(self, path: Place, *kinds: str) -> None:
        self.path = expanded(path).resolve()
        self.record = read_record(self.path)
        """The content of `run.json`."""
        found = self.record["kind"]
        require(found in kinds, f"{self.path} was written by {found}. Name a folder written by {' or '.join(kinds)}.")
        self.temporary: tempfile.TemporaryDirectory[str] | None = None
        """Where no `out` was given, the folder lives only as long as this."""

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def report(self) -> Path:
        return self.path / REPORT

    def save(self, path: Place, *, overwrite: bool = False) -> None:
        """Copy the folder to `path`, under the same rules as `--out`."""
        with claim(Path(path), self.record["kind"], self.record["settings"], [], overwrite=overwrite) as workspace:
            if not workspace.holds(self.record["fingerprint"]):
                with workspace.publishing(self.record["fingerprint"]) as draft:
                    for name in {*OWN_FILES, *self.record["files"]}:
                        if (self.path / name).exists():
                            shutil.copy(self.path / name, draft)
                    require(read_record(draft) == self.record, f"{self.path} was replaced after this run was loaded.")

    @property
    def checksum(self) -> str:
        """Differs between any two runs."""
        return checksum(self.record)

    def file(self, name: str) -> Path:
        return checked_file(self.path, name, self.record)


class Comparison(Result):
    def __init__(self, path: Place) -> None:
        super().__init__(path, "compare", "study")

    @cached_property
    def results(self) -> pl.DataFrame:
        """One row per trained model."""
        return pl.read_csv(self.file(RESULTS), schema_overrides={"keep": pl.String}, glob=False)


class Run(Result):
    """What predicting needs is read at once, so that replacing the folder later cannot mix two runs."""

    def __init__(self, path: Place, *, device: str = "auto", precision: str = "fp32") -> None:
        super().__init__(path, "select", "interactions")
        self.layout = Layout.from_dict(self.record["layout"])
        self.schema = Schema.load(self.path / SCHEMA)
        self.vocabulary = pl.read_parquet(self.path / VOCABULARY, glob=False)
        """The kept values: `field`, `value`, `row`."""
        self._weights = (self.path / MODEL).read_bytes() if MODEL in self.record["files"] else None
        self._device, self._precision = device, precision

    def __repr__(self) -> str:
        return f"<Run at {self.path}: {self.record['summary']}>"

    @property
    def metrics(self) -> dict[str, Any]:
        return self.record["metrics"]

    @cached_property
    def scores(self) -> pl.DataFrame:
        """Every candidate: `field`, `value`, `count`, `score`, `kept`."""
        return pl.read_parquet(self.file(SCORES), glob=False)

    @cached_property
    def interactions(self) -> pl.DataFrame:
        """Combinations of fields, best first in each order: `order`, `fields`, `weight`, `score`, `kept`."""
        require(
            INTERACTIONS in self.record["files"], f"{self.path} was written by select, which ranks no interactions."
        )
        return pl.read_parquet(self.file(INTERACTIONS), glob=False)

    @property
    def split_seed(self) -> int:
        return self.record.get("split_seed", self.record["settings"]["seed"])

    def predict(self, data: Data, **options: Unpack[FileOptions]) -> np.ndarray:
        """The probability of a click for each row of files, a table, or one row as a dict."""
        return np.concatenate([np.empty(0), *self._probabilities(data, options)])

    def encode(self, data: Data, **options: Unpack[FileOptions]) -> pl.DataFrame:
        """A column per field, holding each value's row in its vocabulary."""
        return pl.concat(self._encoded(data, options))

    def write_predictions(self, data: Data, out: Place, **options: Unpack[FileOptions]) -> int:
        """Stream `predict` to a CSV, TSV or Parquet file, and return the number of rows."""
        parts = self._probabilities(data, options)
        pieces = iter(lambda: list(islice(parts, BATCHES_PER_WRITE)), [])
        frames = (pl.DataFrame({"probability": np.concatenate(piece)}) for piece in pieces)
        return write_rows(Path(out), frames, self._protected(data))

    def write_encoded(self, data: Data, out: Place, **options: Unpack[FileOptions]) -> int:
        """Stream `encode` to a CSV, TSV or Parquet file, and return the number of rows."""
        return write_rows(Path(out), self._encoded(data, options), self._protected(data))

    @cached_property
    def predictor(self) -> "Predictor":
        # Imported here so that encoding, which needs no model, does not wait for PyTorch.
        from effselect.runs.predictor import Predictor

        require(
            self._weights is not None,
            f"{self.path} was made with --no-retrain and has no model. Select again without it to predict.",
        )
        assert self._weights is not None
        predictor = Predictor(self.layout, self.record, self._weights, self._device, self._precision)
        self._weights = None
        return predictor

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.schema, self.layout, self.vocabulary)

    @cached_property
    def _known_ids(self) -> np.ndarray:
        return self.layout.value_mask()

    def _protected(self, data: Data) -> list[Path]:
        """These inputs, and the files that the run was trained on."""
        stored = {}
        with suppress(OSError, ValueError):
            stored = tomllib.loads((self.path / CONFIG).read_text(encoding="utf-8"))
        trained_on = (source for name in ("data", "valid", "test") for source in as_sources(stored.get(name)))
        return [*self.encoder.input_files(data), *(self.path / source for source in trained_on)]

    def _batches(self, data: Data, options: FileOptions, description: str, size: int | None) -> Iterator[Batch]:
        """Without a size, each piece of the input is one."""
        for name in options:
            look_up(FileOptions.__annotations__, name, "option")
        coverage = Coverage(self.layout, self._known_ids)
        with progress.task(description, 1) as advance:
            for shard in self.encoder.encode(data, advance=advance, **options):
                for batch in Split(self.layout, (shard,)).batches(size or len(shard)):
                    coverage.add(batch)
                    yield batch
        coverage.warn_of_jumps([field["valid_oov_share"] for field in self.record["fields"]])

    def _probabilities(self, data: Data, options: FileOptions) -> Iterator[np.ndarray]:
        return self.predictor.probabilities(self._batches(data, options, "Predicting", BATCH_ROWS))

    def _encoded(self, data: Data, options: FileOptions) -> Iterator[pl.DataFrame]:
        return (_rows_frame(batch, self.layout) for batch in self._batches(data, options, "Encoding", None))


def _rows_frame(batch: Batch, layout: Layout) -> pl.DataFrame:
    starts = layout.starts[layout.field_vocabularies].astype(np.int32)
    singles = batch.single_ids(len(layout.single_fields)) - starts[layout.single_fields]
    columns = {field: pl.Series(rows) for field, rows in zip(layout.single_fields, singles.T, strict=True)}
    for field in layout.list_fields:
        ids, rows, _ = batch.list_ids(field)
        elements = pl.DataFrame({"row": rows, "id": ids - starts[field]})
        columns[field] = elements.group_by("row", maintain_order=True).agg("id")["id"]
    return pl.DataFrame({field.name: columns[number] for number, field in enumerate(layout.fields)})


def load(path: Place, *, device: str = "auto", precision: str = "fp32") -> Run:
    """Open the run at `path`. In fp32, the hardware and a row's neighbours change only its last digits."""
    return Run(path, device=device, precision=precision)
