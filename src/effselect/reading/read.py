"""Files and tables to an encoded dataset."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xxhash

from effselect import ranks
from effselect.dataset import Dataset
from effselect.dataset.storage import open_dataset
from effselect.errors import require
from effselect.reading.building import Builder
from effselect.reading.cache import CacheEntry, Lease, folder_digests, scratch
from effselect.reading.counting.writing import ROWS_DIGEST
from effselect.reading.digests import file_digests
from effselect.reading.formats.data_files import DataFile
from effselect.reading.formats.delta import DeltaTable
from effselect.reading.formats.suffixes import data_suffix
from effselect.reading.options import Data, DataOptions
from effselect.reading.presets.catalog import PRESETS
from effselect.reading.roles.declared import log_roles
from effselect.reading.schema import Schema
from effselect.reading.sources import Input, files_behind, inputs_by_split, training_sources

logger = logging.getLogger(__name__)


def read(data: Data, options: DataOptions, frozen: Schema | None = None, *, every_value: bool = False) -> Dataset:
    """Split, count and encode `data`. The result is memory-mapped from `dataset.folder`.

    That folder also holds `schema.json` and `values.parquet`. It stays while any of the dataset's
    arrays is in use, and for files it stays in the cache afterwards.

    With an earlier run's `frozen` schema, roles and bins are that run's. With `every_value`,
    even those that no training row holds get an id.
    """
    inputs = inputs_by_split(data, options)
    min_count = 0 if every_value else options.min_count
    if all(isinstance(item, DataFile) for items in inputs.values() for item in items):
        dataset = _read_files(inputs, options, frozen, min_count)
    else:
        # Tables are known by what they were encoded to, which spares a pass over them.
        lease = _build(inputs, options, frozen, min_count, "")
        fingerprint = _digest(ranks.gathered(folder_digests(lease.folder)), _settings(options))
        dataset = replace(_open(lease), fingerprint=fingerprint)
    sizes = (f"{len(split):,}" for split in (dataset.train, dataset.valid, dataset.test))
    logger.info("Rows: %s for training, %s for validation and %s for testing.", *sizes)
    return dataset


def rows_digest(dataset: Dataset, *, of_data: bool = False) -> str:
    """The same for the same rows, whatever the seed. `of_data` leaves out those given for validation and testing."""
    assert dataset.folder is not None
    return (dataset.folder / ROWS_DIGEST).read_text(encoding="utf-8").split()[of_data]


def input_files(data: Data, options: DataOptions) -> list[Path]:
    """Every file that `read` would read."""
    inputs = [item for items in inputs_by_split(data, options).values() for item in items]
    return files_behind(inputs, PRESETS.get(options.preset or ""))


def _read_files(
    inputs: Mapping[str, Sequence[Input]], options: DataOptions, frozen: Schema | None, min_count: int
) -> Dataset:
    files = {split: files_behind(items, PRESETS.get(options.preset or "")) for split, items in inputs.items()}
    states = {path: _state(path) for paths in files.values() for path in paths}
    # The bytes themselves, since sizes and times can stay the same through a rewrite.
    contents = {
        split: [*zip(file_digests(paths, shared=True), map(_suffixes, paths), strict=True)]
        for split, paths in files.items()
    }
    partitions = [(file.partition, sorted(file.unlisted)) for items in inputs.values() for file in items]
    logged = {file.table for items in inputs.values() for file in items if isinstance(file.table, DeltaTable)}
    schemas = sorted(str(table.schema) for table in logged)
    rules = frozen and [*map(asdict, frozen.fields), *map(asdict, frozen.targets)]
    fingerprint = _digest(contents, partitions, schemas, _settings(options), rules)
    # A rank has hashed only some of its own copies' bytes, so their times count too.
    share = ranks.count() > 1 and (ranks.own(), ranks.count(), [*states.values()])
    entry = CacheEntry(_digest(fingerprint, min_count, _reader_version(), share))
    if all(ranks.gathered(entry.is_whole())):
        log_roles(Schema.load(entry.folder / "schema.json"))
        logger.info("Reusing the encoded rows in %s.", entry.folder)
    else:
        built = _build(inputs, options, frozen, min_count, fingerprint)
        try:
            for path, state in states.items():
                require(_state(path) == state, f"{path} changed while it was read. Try again once it is complete.")
            entry.fill(built.folder)
        finally:
            built.release()
    entry.trim_cache()
    return _open(entry)


def _build(
    inputs: Mapping[str, Sequence[Input]], options: DataOptions, frozen: Schema | None, min_count: int, fingerprint: str
) -> Lease:
    sources = training_sources(inputs, options, frozen.columns(labelled=True) if frozen else ())
    builder = Builder(inputs, sources, options, frozen, min_count)
    lease = scratch()
    try:
        builder.write(lease.folder, fingerprint)
    except BaseException:
        lease.release()
        raise
    return lease


def _open(lease: Lease) -> Dataset:
    dataset = open_dataset(lease.folder)
    arrays = [dataset.occurrences, dataset.counts, dataset.hashes]
    for split in (dataset.train, dataset.valid, dataset.test):
        arrays += [shard.ids for shard in split.shards]
    for array in arrays:
        while isinstance(array.base, np.ndarray):  # views keep this one alive
            array = array.base
        lease.keep_while_alive(array)
    return dataset


def _settings(options: DataOptions) -> dict[str, object]:
    names = (option.name for option in fields(options) if option.name not in ("valid", "test"))
    return {name: getattr(options, name) for name in names} | {"version": _version("effselect")}


@cache
def _reader_version() -> list[str]:
    """The code behind an entry, which can change without a new version number in a checkout."""
    package = Path(__file__).parents[1]
    code = sorted([*package.glob("reading/**/*.py"), *package.glob("dataset/*.py")])
    return [*file_digests(code), *map(_version, ("numpy", "polars", "clevercsv"))]


_version = cache(version)


def _suffixes(path: Path) -> tuple[str, str]:
    """What decides how a file's bytes are read."""
    return data_suffix(path), path.suffix.lower()


def _state(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(*facts: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
