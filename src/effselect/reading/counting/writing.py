"""From the scan's codes on disk to the ids in a dataset's folder."""

import io
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import xxhash

from effselect import ranks
from effselect.dataset.storage import PER_ID_ARRAYS, SPLITS, shard_folder, write_description
from effselect.errors import require
from effselect.kernels import kernel
from effselect.reading.cells.chunks import read_ahead
from effselect.reading.cells.value_table import stable_hashes
from effselect.reading.counting.counts import Candidates, CountedVocabulary
from effselect.reading.scanning.rank_offsets import RankOffsets
from effselect.reading.scanning.scan import Scan, ScannedField
from effselect.reading.scanning.spool import Spool
from effselect.reading.schema import Schema
from effselect.reading.splits.events import ORDERED_BY_TIME, TIMES

BLOCK_CELLS = 1 << 21
"""Ids that are put in order at a time: 8 MB, however many fields there are."""
DIGEST_ROWS = 2000
"""The first rows, whose cells are part of the rows' digest. Runs store that digest, so this must never change."""
ROWS_DIGEST = "rows.txt"
SPLIT_OF_ROWS = "splits.npy"
"""For each input row, the position of its split in `SPLITS`; one past those for a copy, which is in no split."""


def write_dataset(
    folder: Path,
    schema: Schema,
    scan: Scan,
    rank_offsets: RankOffsets,
    all_splits: np.ndarray,
    counted: Mapping[str, CountedVocabulary],
    fingerprint: str,
    pool: Executor,
) -> None:
    """Each rank has a shard of each split. Of other ranks' shards, all but the ids is written."""
    vocabularies, splits = (
        {name: vocabulary for name, (vocabulary, _) in counted.items()},
        rank_offsets.local(all_splits),
    )
    layout = schema.layout(tuple(len(vocabulary.values) for vocabulary in vocabularies.values()))
    require(layout.table_rows < 2**31, "There are more than 2^31 candidate values. Raise --min-count.")
    for (_, stored), start in zip(counted.values(), layout.starts, strict=True):
        stored[stored > 0] += start
    writes = [pool.submit(_write_values, folder / "values.parquet", vocabularies)]
    per_row = {"labels": schema.stored_targets(scan.labels)}
    if scan.weights is not None:
        per_row["weights"] = scan.weights.read()
    if schema.time:
        per_row[TIMES] = scan.times.read()
    if scan.schema.split == "time":
        (folder / ORDERED_BY_TIME).touch()
    if scan.groups is not None:
        per_row["groups"] = scan.targets.shared_group_numbers()[scan.groups.read()]
    for split, rank in product(SPLITS, range(ranks.count())):
        shard_folder(folder, split, rank).mkdir()
    for name, local in per_row.items():
        writes.append(pool.submit(_write_per_row, folder, name, rank_offsets.whole(local), rank_offsets, all_splits))
    (folder / ROWS_DIGEST).write_text(" ".join(_rows_digests(scan, rank_offsets, vocabularies)), encoding="utf-8")
    shards = [shard_folder(folder, name, ranks.own()) for name in SPLITS]
    fields = [(field, counted[field.rule.vocabulary].stored) for field in scan.fields]
    _write_singles(shards, splits, [fields[number] for number in layout.single_fields])
    for number, position in enumerate(layout.list_fields):
        _write_lists(shards, splits, number, *fields[position])
    for write in writes:
        write.result()
    np.save(folder / SPLIT_OF_ROWS, all_splits)
    schema.save(folder / "schema.json")
    per_id = {
        name: np.concatenate([getattr(vocabulary, name) for vocabulary in vocabularies.values()])
        for name in PER_ID_ARRAYS
    }
    write_description(folder, layout, schema.task, fingerprint, **per_id)


def _write_per_row(
    folder: Path, name: str, whole: np.ndarray, rank_offsets: RankOffsets, all_splits: np.ndarray
) -> None:
    for rank in range(ranks.count()):
        entries, splits = rank_offsets.of_rank(whole, rank), rank_offsets.of_rank(all_splits, rank)
        for number, split in enumerate(SPLITS):
            np.save(shard_folder(folder, split, rank) / f"{name}.npy", entries.compress(splits == number, axis=0))


def _rows_digests(scan: Scan, rank_offsets: RankOffsets, vocabularies: Mapping[str, Candidates]) -> tuple[str, str]:
    """Of all rows and of DATA's, from labels, values and the first rows' cells. Splits and ranks change neither."""
    labels = rank_offsets.whole(scan.labels)
    rows = max(min(DIGEST_ROWS - rank_offsets.first, rank_offsets.local_data_rows), 0)
    positions = rank_offsets.first + 1 + np.arange(rows)

    def first_cells(field: ScannedField) -> int:
        factors = positions if field.lengths is None else positions.repeat(field.lengths.read(0, rows))
        return int((stable_hashes(field.table.texts.take(field.codes.read(0, len(factors)))) * factors).sum())

    cells = ranks.summed(np.array([first_cells(field) for field in scan.fields]))
    sums = np.append(cells, [vocabulary.digest for vocabulary in vocabularies.values()])
    of_data = labels[: rank_offsets.rows["train"]].tobytes() + cells.tobytes()
    return xxhash.xxh3_128_hexdigest(labels.tobytes() + sums.tobytes()), xxhash.xxh3_128_hexdigest(of_data)


def _write_values(path: Path, vocabularies: Mapping[str, Candidates]) -> None:
    parts = (
        vocabulary.values.to_frame("value").select(pl.lit(name, pl.String).alias("field"), "value")
        for name, vocabulary in vocabularies.items()
    )
    # Through memory, so that a full disk is Python's OSError and not one of Polars' errors.
    pl.concat(parts).write_parquet(buffer := io.BytesIO(), compression="lz4")
    path.write_bytes(buffer.getbuffer())


def _write_singles(
    shards: Sequence[Path], splits: np.ndarray, fields: Sequence[tuple[ScannedField, np.ndarray]]
) -> None:
    outs = [Spool(shard / "ids.npy", np.int32, (len(fields),)) for shard in shards]
    size = max(1024, BLOCK_CELLS // max(1, len(fields)))

    def block_at(start: int) -> list[np.ndarray]:
        block = splits[start : start + size]
        columns = np.empty((len(fields), len(block)), np.int32)
        for column, (field, stored) in zip(columns, fields, strict=True):
            _look_up(field.codes.read(start, len(block)), stored, column)
        ends = np.bincount(block, minlength=len(SPLITS)).cumsum()[: len(SPLITS)]
        ids = np.empty((ends[-1], len(fields)), np.int32)
        _take_rows(columns, block.argsort(kind="stable"), ids)
        return np.split(ids, ends[:-1])

    for parts in read_ahead(map(block_at, range(0, len(splits), size))):
        for out, part in zip(outs, parts, strict=True):
            out.append(part)
    for out in outs:
        out.finish()


@kernel(_nrt=False)
def _look_up(codes: np.ndarray, stored: np.ndarray, ids: np.ndarray) -> None:
    for row in range(len(codes)):
        ids[row] = stored[np.uint32(codes[row])]


@kernel(_nrt=False)
def _take_rows(columns: np.ndarray, rows: np.ndarray, ids: np.ndarray) -> None:
    """`ids[:] = columns.T[rows]`, a few rows at a time, so that what is read and written stays in the nearest cache."""
    for first in range(0, len(ids), 64):
        for field in range(len(columns)):
            for row in range(first, min(first + 64, len(ids))):
                ids[np.uint64(row), field] = columns[field, np.uint64(rows[np.uint64(row)])]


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
