"""A finished run, and what can be done with it."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
import polars as pl

from effselect import progress
from effselect.dataset import Batch, Shard, Split
from effselect.errors import require
from effselect.files import expanded
from effselect.forks import call_with_polars, polars_hangs, require_polars
from effselect.options import Place
from effselect.reading.encoder import BaseEncoder, Encoder
from effselect.reading.options import Data, as_sources
from effselect.runs.carried_columns import CarriedColumns, repeatable
from effselect.runs.coverage import Coverage
from effselect.runs.encoding import (
    FileOptions,
    encoded_shards,
    joined_rows,
    needs_polars,
    read_table,
    rows_frame,
    shards_from_subprocess,
)
from effselect.runs.outputs import write_rows
from effselect.runs.overwriting import OverwriteRule, could_be_predictions
from effselect.runs.record import INTERACTIONS, MODEL, RESULTS, SCORES, VOCABULARY
from effselect.runs.record_types import (
    CompareRecord,
    CompressRunRecord,
    InteractionsRecord,
    TableRecord,
)
from effselect.runs.result import Result
from effselect.runs.snapshot import Snapshot

if TYPE_CHECKING:
    from effselect.runs.predictor import Predictor

__all__ = ["Comparison", "Result", "Run"]

PROBABILITY = "probability"
BATCH_ROWS = 2048
BATCHES_PER_WRITE = 128
_loaded: "weakref.WeakSet[Run]" = weakref.WeakSet()


class Comparison(Result):
    typed_record: CompareRecord

    def __init__(self, path: Place) -> None:
        super().__init__(path, "compare", "study")

    @cached_property
    def results(self) -> pl.DataFrame:
        """One row per trained model."""
        return call_with_polars(partial(pl.read_csv, schema_overrides={"keep": pl.String}), self.file(RESULTS))


class Run(Result):
    """A kept vocabulary and, unless it was made with `--no-retrain`, the model that predicts with it."""

    KINDS: ClassVar[tuple[str, ...]] = ("select", "interactions")
    CHECKED_WHEN_READ: ClassVar[tuple[str, ...]] = (VOCABULARY, MODEL)
    VOCABULARY_FILE, MODEL_FILE = VOCABULARY, MODEL
    typed_record: TableRecord

    def __init__(self, path: Place | Snapshot, *, device: str = "auto", precision: str = "fp32") -> None:
        super().__init__(path, *self.KINDS)
        assert self.snapshot.schema is not None
        self.layout, self.schema = self.typed_record.layout, self.snapshot.schema
        if self.VOCABULARY_FILE in self.CHECKED_WHEN_READ:
            _ = self.vocabulary
        self._weights = self.snapshot.read(self.MODEL_FILE) if self.has(MODEL) else None
        self._device, self._precision = device, precision
        _loaded.add(self)

    def __repr__(self) -> str:
        return f"<Run at {self.path}: {self.typed_record.summary}>"

    @property
    def metrics(self) -> dict[str, Any]:
        return self.record["metrics"]

    @property
    def targets(self) -> list[str]:
        """The columns that it predicts: the labels, then the numbers, each as they were given."""
        return self.schema.task.names

    @cached_property
    def vocabulary(self) -> pl.DataFrame:
        """The kept values: `field`, `value`, `row`. After `compress`, those with a code, and also their `bits`."""
        return read_table(self.file(self.VOCABULARY_FILE))

    @cached_property
    def scores(self) -> pl.DataFrame:
        """Every candidate: `field`, `value`, `count`, `score`, `kept`."""
        require(self.has(SCORES), f"{self.path} was written by compress, which scores no values. See its vocabulary.")
        return read_table(self.file(SCORES))

    @cached_property
    def interactions(self) -> pl.DataFrame:
        """Combinations of fields, best first in each order: `order`, `fields`, `weight`, `score`, `kept`."""
        kind = self.typed_record.kind
        require(self.has(INTERACTIONS), f"{self.path} was written by {kind}, which ranks no interactions.")
        return read_table(self.file(INTERACTIONS))

    @property
    def split_seed(self) -> int:
        record = self.typed_record
        inherited = record.split_seed if isinstance(record, InteractionsRecord | CompressRunRecord) else None
        return record.settings["seed"] if inherited is None else inherited

    def predict(self, data: Data, **options: Unpack[FileOptions]) -> np.ndarray:
        """For each row of files, a table, or one row as a dict: a label's probability, or a number in its own units.

        With several targets the result is `[rows, targets]`, in the order of `targets`.
        """
        heads = len(self.targets)
        predictions = np.concatenate([np.empty((0, heads)), *self._predictions(data, options)])
        return predictions[:, 0] if heads == 1 else predictions

    def encode(self, data: Data, **options: Unpack[FileOptions]) -> pl.DataFrame:
        """A column per field, holding each value's row in its vocabulary."""
        batches = self._encoded(data, options)
        return call_with_polars(joined_rows, list(batches) if polars_hangs() else batches, self.layout)

    def write_predictions(
        self,
        data: Data,
        out: Place,
        *,
        carry: str | Sequence[str] = (),
        overwrite: bool = False,
        protect: Sequence[Place] = (),
        **options: Unpack[FileOptions],
    ) -> int:
        """Stream `predict` to a CSV, TSV or Parquet file, and return the number of rows.

        `carry` names columns of `data` to write before the predictions, each as `COLUMN` or `COLUMN=NAME`.
        An existing file that holds no predictions needs `overwrite`. Inputs, and the files in `protect`,
        are never replaced.
        """
        rule = self._overwrite_rule(data, protect, overwrite, self._are_predictions)
        names = [PROBABILITY] if self.schema.task.is_one_label else self.targets
        if not carry:
            return write_rows(Path(out), self._prediction_frames(data, options, names), rule)
        with tempfile.TemporaryDirectory(prefix="effselect-") as folder:
            data = repeatable(data, Path(folder))
            carried = CarriedColumns([carry] if isinstance(carry, str) else carry, data, self.schema, options)
            carried.require_other_names(names)
            frames = carried.before(self._prediction_frames(data, options, names))
            return write_rows(Path(out), frames, replace(rule, carried=carried.names))

    def write_encoded(
        self,
        data: Data,
        out: Place,
        *,
        overwrite: bool = False,
        protect: Sequence[Place] = (),
        **options: Unpack[FileOptions],
    ) -> int:
        """Stream `encode` to a file, as `write_predictions` does."""
        rule = self._overwrite_rule(data, protect, overwrite, self._are_rows)
        frames = (rows_frame(batch, self.layout) for batch in self._encoded(data, options))
        return write_rows(Path(out), frames, rule)

    def labelled_rows(self, data: Data) -> Split:
        """With their targets, in the ids of `layout`."""
        return Split(self.layout, tuple(self.encoder.encode(data, labelled=True)), task=self.schema.task)

    @cached_property
    def predictor(self) -> "Predictor":
        # Imported here so that encoding, which needs no model, does not wait for PyTorch.
        from effselect.runs.predictor import Predictor

        require(
            self.has(MODEL),
            f"{self.path} was made with --no-retrain and has no model. Select again without it to predict.",
        )
        weights = self._weights or self.snapshot.read(self.MODEL_FILE)  # another thread may have let go of them
        predictor = Predictor(
            self.typed_record, self.schema.task, weights, self._table(), self._device, self._precision
        )
        self._weights = None
        return predictor

    @cached_property
    def encoder(self) -> BaseEncoder:
        require_polars("Building an encoder")
        return Encoder(self.schema, self.layout, self.vocabulary)

    @cached_property
    def _known_ids(self) -> np.ndarray:
        return self.layout.value_mask()

    def _table(self) -> np.ndarray | None:
        """The model's table, where its weights hold none."""
        return None

    def _overwrite_rule(
        self, data: Data, protect: Sequence[Place], overwrite: bool, could_be_written: Callable[[pl.Series], bool]
    ) -> OverwriteRule:
        require_polars("Writing a file")
        named = [expanded(source) for source in (*as_sources(data), *as_sources(protect)) if isinstance(source, str)]
        return OverwriteRule(self.snapshot, [*self.encoder.input_files(data), *named], overwrite, could_be_written)

    def _are_predictions(self, numbers: pl.Series) -> bool:
        return could_be_predictions(numbers, self.schema.task)

    def _are_rows(self, numbers: pl.Series) -> bool:
        field = next(field for field in self.layout.fields if field.name == numbers.name)
        rows = numbers.to_numpy()
        return bool(((rows >= 0) & (rows < self.layout.sizes[field.vocabulary]) & (rows == rows.round())).all())

    def _shards(self, data: Data, options: FileOptions, advance: progress.Advance) -> Iterable[Shard]:
        if polars_hangs() and ("encoder" not in vars(self) or needs_polars(self.schema, data)):
            return shards_from_subprocess(self.snapshot, self.layout, self.VOCABULARY_FILE, data, options)
        return encoded_shards(self.encoder, data, options, advance)

    def _batches(self, data: Data, options: FileOptions, description: str, size: int | None) -> Iterator[Batch]:
        """Without a size, each piece of the input is one."""
        coverage = Coverage(self.layout)
        with progress.task(description, 1) as advance:
            for shard in self._shards(data, options, advance):
                batches, known_ids = self._shard_batches(shard, size or len(shard))
                for batch in batches:
                    coverage.add(batch, known_ids)
                    yield batch
        coverage.warn_of_jumps([field.valid_oov_share for field in self.typed_record.fields])

    def _shard_batches(self, shard: Shard, size: int) -> tuple[Iterator[Batch], np.ndarray]:
        """With, for each of their ids, whether it stands for a known value."""
        return Split(self.layout, (shard,)).batches(size), self._known_ids

    def _encoded(self, data: Data, options: FileOptions) -> Iterator[Batch]:
        return self._batches(data, options, "Encoding", None)

    def _predictions(self, data: Data, options: FileOptions) -> Iterator[np.ndarray]:
        return self.predictor.predictions(self._batches(data, options, "Predicting", BATCH_ROWS))

    def _prediction_frames(self, data: Data, options: FileOptions, names: list[str]) -> Iterator[pl.DataFrame]:
        parts = self._predictions(data, options)
        pieces = iter(lambda: list(islice(parts, BATCHES_PER_WRITE)), [])
        return (pl.DataFrame(dict(zip(names, np.concatenate(piece).T, strict=True))) for piece in pieces)


def _build_encoders() -> None:
    """Before a fork, while Polars still works. The children then share each encoder's memory."""
    for run in () if polars_hangs() else list(_loaded):
        _ = run.encoder


os.register_at_fork(before=_build_encoders)
