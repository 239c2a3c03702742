"""From provisional numbers on disk to a dataset's folder."""

import io
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path

import numba
import numpy as np
import polars as pl

from effselect.dataset.storage import PER_ID_ARRAYS, SPLITS, shard_folder, write_description
from effselect.errors import require
from effselect.reading.counting import Vocabulary
from effselect.reading.scan import Scan, ScannedField
from effselect.reading.schema import Schema
from effselect.reading.spool import Spool

BLOCK_CELLS = 1 << 21
ROWS_DIGEST = "rows.txt"
SPLIT_OF_ROWS = "splits.npy"
"""For each input row, the position of its split in `SPLITS`."""


def write_dataset(
    folder: Path,
    schema: Schema,
    scan: Scan,
    splits: np.ndarray,
    vocabularies: Mapping[str, Vocabulary],
    fingerprint: str,
    pool: Executor,
) -> None:
    layout = schema.layout(tuple(len(own.values) for own in vocabularies.values()))
    require(layout.table_rows < 2**31, "There are more than 2^31 candidate values. Raise --min-count.")
    for vocabulary, start in zip(vocabularies.values(), layout.starts, strict=True):
        vocabulary.stored[vocabulary.stored > 0] += start
    shards = [shard_folder(folder, name, 0) for name in SPLITS]
    for shard in shards:
        shard.mkdir()
    fields = [(field, vocabularies[field.rule.vocabulary].stored) for field in scan.fields]
    values = pool.submit(_write_values, folder / "values.parquet", vocabularies)
    _write_singles(shards, splits, [fields[number] for number in layout.single_fields], pool)
    for number, position in enumerate(layout.list_fields):
        _write_lists(shards, splits, number, *fields[position])
    for number, shard in enumerate(shards):
        np.save(shard / "labels.npy", scan.labels[splits == number])
    for name, dtype, spool in (("weights", np.float32, scan.weights), ("groups", np.int32, scan.groups)):
        for number, shard in enumerate(shards if spool is not None else ()):
            assert spool is not None
            out = Spool(shard / f"{name}.npy", dtype)
            for rows, block in spool.blocks():
                out.append(block[splits[rows] == number])
            out.finish()
    values.result()
    (folder / ROWS_DIGEST).write_text(scan.digest(), encoding="utf-8")
    np.save(folder / SPLIT_OF_ROWS, splits)
    schema.save(folder / "schema.json")
    per_id = {name: np.concatenate([getattr(own, name) for own in vocabularies.values()]) for name in PER_ID_ARRAYS}
    write_description(folder, layout, fingerprint, **per_id)


def _write_values(path: Path, vocabularies: Mapping[str, Vocabulary]) -> None:
    parts = (
        own.values.to_frame("value").select(pl.lit(name, pl.String).alias("field"), "value")
        for name, own in vocabularies.items()
    )
    # Through memory, so that a full disk is Python's OSError and not one of Polars' errors.
    pl.concat(parts).write_parquet(buffer := io.BytesIO(), compression="lz4")
    path.write_bytes(buffer.getbuffer())


def _write_singles(
    shards: Sequence[Path],
    splits: np.ndarray,
    fields: Sequence[tuple[ScannedField, np.ndarray]],
    pool: Executor,
) -> None:
    outs = [Spool(shard / "ids.npy", np.int32, (len(fields),)) for shard in shards]
    size = max(1024, BLOCK_CELLS // max(1, len(fields)))

    def block_at(start: int) -> list[np.ndarray]:
        own = splits[start : start + size]
        columns, ids = (
            np.empty((len(fields), len(own)), np.int32),
            np.empty((len(own), len(fields)), np.int32),
        )
        for column, (field, stored) in zip(columns, fields, strict=True):
            stored.take(field.codes.read(start, len(own)), out=column, mode="clip")
        _gather_rows(columns, own.argsort(kind="stable"), ids)
        return np.split(ids, np.bincount(own, minlength=len(SPLITS)).cumsum()[:-1])

    # Two blocks are prepared while a third is written; more would only hold memory.
    starts = range(0, len(splits), size)
    coming = [pool.submit(block_at, start) for start in starts[:2]]
    for start in starts:
        parts = coming.pop(0).result()
        if start + 2 * size < len(splits):
            coming.append(pool.submit(block_at, start + 2 * size))
        for out, part in zip(outs, parts, strict=True):
            out.append(part)
    for out in outs:
        out.finish()


def _write_lists(
    shards: Sequence[Path], splits: np.ndarray, number: int, field: ScannedField, stored: np.ndarray
) -> None:
    for split, shard in enumerate(shards):
        offsets = Spool(shard / f"list-{number}-offsets.npy", np.int64)
        ids = Spool(shard / f"list-{number}-ids.npy", np.int32)
        offsets.append(np.zeros(1))
        for rows, codes, lengths in field.blocks():
            assert lengths is not None
            chosen = splits[rows] == split
            offsets.append(len(ids) + lengths[chosen].cumsum(dtype=np.int64))
            ids.append(stored[codes[chosen.repeat(lengths)]])
        offsets.finish()
        ids.finish()


@numba.njit(cache=True, nogil=True, _nrt=False)
def _gather_rows(columns: np.ndarray, order: np.ndarray, ids: np.ndarray) -> None:
    for row in range(len(order)):
        source = np.uint64(order[row])
        for field in range(len(columns)):
            ids[row, field] = columns[field, source]
