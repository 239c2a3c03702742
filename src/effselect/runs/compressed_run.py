"""A finished run of `compress`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from effselect.dataset import Batch, Shard, Split
from effselect.errors import require
from effselect.lookup.table import Lookup
from effselect.options import Place
from effselect.reading.key_encoder import KeyedShard, KeyEncoder
from effselect.reading.options import Data
from effselect.runs.decoding import decoded_batches, in_table_ids
from effselect.runs.encoding import FileOptions
from effselect.runs.record import EVIDENCE, FULL_MODEL, FULL_VOCABULARY, LEARNED, LOOKUP, MODEL
from effselect.runs.record_types import CompressRunRecord
from effselect.runs.result import snapshot_of
from effselect.runs.run import Run
from effselect.runs.snapshot import Snapshot

CARRIED_FILES = (FULL_MODEL, FULL_VOCABULARY, EVIDENCE, LEARNED)
"""They are there for the next day, and may be many times the size of all that predicts."""


class UncompressedRun(Run):
    """The model that a run of `compress` was made from, which `--previous` carries forward."""

    KINDS = ("compress",)
    CHECKED_WHEN_READ = CARRIED_FILES
    VOCABULARY_FILE, MODEL_FILE = FULL_VOCABULARY, FULL_MODEL
    typed_record: CompressRunRecord

    def __init__(self, snapshot: Snapshot, *, device: str, precision: str) -> None:
        super().__init__(snapshot, device=device, precision=precision)
        self.typed_record = replace(self.typed_record, **vars(self.typed_record.uncompressed))
        self.layout = self.typed_record.layout


class CompressedRun(Run):
    """A model whose values find their vectors through `lookup`. Predicting uses no vocabulary."""

    KINDS = ("compress",)
    CHECKED_WHEN_READ = (LOOKUP, MODEL, *CARRIED_FILES)
    typed_record: CompressRunRecord

    def __init__(self, path: Place | Snapshot, *, device: str = "auto", precision: str = "fp32") -> None:
        snapshot = snapshot_of(path)
        require(
            "layout" in snapshot.record,
            f"{snapshot.path} holds a model of your own, from compress_model. Open it with effselect.load_shrunk.",
        )
        self.lookup = Lookup(snapshot.read(LOOKUP), str(snapshot.path / LOOKUP))
        super().__init__(snapshot, device=device, precision=precision)

    @cached_property
    def uncompressed(self) -> Run:
        """The model before it was compressed, with its `predict`, `encode` and `vocabulary`."""
        return UncompressedRun(self.snapshot, device=self._device, precision=self._precision)

    def require_rows(self, action: str) -> None:
        require(
            self.lookup.form == "rows",
            f"{action} needs table rows, and {self.path} has codes in their place. Compress with --form rows.",
        )

    def labelled_rows(self, data: Data) -> Split:
        rows = super().labelled_rows(data)
        return replace(rows, shards=tuple(in_table_ids(cast(KeyedShard, shard), self.lookup) for shard in rows.shards))

    @cached_property
    def encoder(self) -> KeyEncoder:
        return KeyEncoder(self.schema)

    def _table(self) -> np.ndarray:
        """In the form `codes` it is never read, since each batch brings its vectors."""
        if self.lookup.form == "rows":
            return self.lookup.table
        return np.zeros((self.layout.table_rows, self.lookup.columns), np.float32)

    def _shard_batches(self, shard: Shard, size: int) -> tuple[Iterator[Batch], np.ndarray]:
        assert isinstance(shard, KeyedShard)
        if self.lookup.form == "rows":
            return super()._shard_batches(in_table_ids(shard, self.lookup), size)
        has_code = self.lookup.tiers(shard.vocabularies, shard.keys) > 0
        return decoded_batches(shard, self.lookup, self.layout, size), has_code

    def _encoded(self, data: Data, options: FileOptions) -> Iterator[Batch]:
        self.require_rows("encode")
        return super()._encoded(data, options)
