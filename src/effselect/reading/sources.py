"""From what the user names to files and tables that can be read."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from effselect import progress
from effselect.errors import InputError, require
from effselect.files import expanded
from effselect.reading.chunks import Chunk, Source, read_ahead
from effselect.reading.delimited import DelimitedFile, TextFormat
from effselect.reading.options import Data, DataOptions, as_sources
from effselect.reading.presets import PRESETS, Preset
from effselect.reading.tables import DictRows, parquet_source, table_source

Input = Any
"""A `Path` to one file, a table, or a list of dicts."""


def inputs_by_split(data: Data, options: DataOptions) -> dict[str, list[Input]]:
    """DATA as `train`, and `valid` and `test` where the user or a preset's folder gives them."""
    preset = PRESETS.get(options.preset or "")
    named = {"train": data, "valid": options.valid, "test": options.test}
    inputs = {split: expand(given, preset, split) for split, given in named.items() if as_sources(given)}
    require("train" in inputs, "No data was given. Name a file, a folder or a table.")
    folders = [expanded(item) for item in as_sources(data) if isinstance(item, str)]
    for split in ("valid", "test"):
        if found := [path for folder in folders for path in _preset_files(folder, preset, split)]:
            inputs.setdefault(split, found)
    training = {item.resolve() for item in inputs["train"] if isinstance(item, Path)}
    for split in inputs.keys() - {"train"}:
        for item in inputs[split]:
            require(
                not isinstance(item, Path) or item.resolve() not in training,
                f"{item} is both in DATA and in --{split}, so the model would be judged on rows that it "
                "has learned. Name it in one place only.",
            )
    return {split: inputs[split] for split in named if split in inputs}


def expand(data: Data, preset: Preset | None, split: str = "train") -> list[Input]:
    """Each file and table in `data`, in order."""
    items = as_sources(data)
    if items and all(isinstance(item, Mapping) for item in items):
        return [items]
    inputs = [own for item in items for own in (_files(item, preset, split) if isinstance(item, str) else [item])]
    paths = [item for item in inputs if isinstance(item, Path)]
    seen: set[Path] = set()
    for path in paths:
        require(path.resolve() not in seen, f"{path} is named twice, so its rows would count twice.")
        seen.add(path.resolve())
    details = {own.resolve() for path in paths if (own := companion(path, preset))}
    return [item for item in inputs if not isinstance(item, Path) or item.resolve() not in details]


def files_behind(inputs: Sequence[Input], preset: Preset | None) -> list[Path]:
    paths = (item for item in inputs if isinstance(item, Path))
    return [own for path in paths for own in (path, companion(path, preset)) if own]


def companion(path: Path, preset: Preset | None) -> Path | None:
    """The second file of a preset's raw pair, if this is the first."""
    pair = preset.pair if preset else None
    if not pair or not path.name.startswith(pair.rows) or pair.suffix not in path.name:
        return None
    stem = path.name.replace(pair.rows, pair.details, 1).partition(pair.suffix)[0] + pair.suffix
    found = sorted(path.parent.glob(glob.escape(stem) + "*"))
    require(bool(found), f"{path} needs {stem} in the same folder.")
    return found[0]


def open_source(item: Input, form: TextFormat, preset: Preset | None, *, training: bool) -> Source:
    if isinstance(item, tuple):
        return DictRows(item)
    if not isinstance(item, Path):
        return table_source(item)
    if preset and preset.pair and (details := companion(item, preset)):
        return preset.pair.open(item, details, form.encoding, training)
    with item.open("rb") as file:
        start = file.read(5)
    require(bool(start), f"{item} is empty.")
    # The magic is followed by binary data, unlike a column that is named PAR1.
    if item.suffix.lower() == ".parquet" or (start[:4] == b"PAR1" and start[4:] not in b",\t;|_\r\n"):
        return parquet_source(item)
    return DelimitedFile(item, form)


def all_chunks(sources: Sequence[Source], names: Sequence[str], advance: progress.Advance) -> Iterator[Chunk]:
    """The sources' rows in order. Progress advances by 1 for each source."""
    for source in sources:
        done = 0.0
        chunks = source.chunks(names)
        for chunk in chunks if isinstance(source, DictRows) else read_ahead(chunks):
            yield chunk
            advance(chunk.progress - done)
            done = chunk.progress


def _files(name: str, preset: Preset | None, split: str) -> list[Path]:
    require("://" not in name, f"{name} is no local path. Download the data first.")
    path = expanded(name)
    if name and path.exists():
        files = _preset_files(path, preset, split) or _files_under(path)
    else:
        matches = [Path(match) for match in glob.glob(str(path), recursive=True) if name]  # noqa: PTH207
        require(bool(matches), f"There is no file, folder or match for {name!r}.")
        # `**` matches a folder as well as the files in it.
        shown = (match for match in matches if not _is_marker(match.name) or match.name.startswith(path.name[0]))
        files = sorted({file for match in shown for file in _files_under(match)}, key=_natural_order)
    require(bool(files), f"{name} holds no data files.")
    for file in files:
        require(file.is_file(), f"{file} is no regular file. Data is read more than once, so save it first.")
        try:
            file.open("rb").close()
        except OSError as error:
            raise InputError(f"{file} cannot be opened: {error.strerror}.") from None
    return files


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "run.json").is_file() and (path / "effselect.toml").is_file():
        return []  # a run that was written inside the data's folder
    children = sorted((child for child in path.iterdir() if not _is_marker(child.name)), key=_natural_order)
    return [file for child in children for file in _files_under(child)]


def _preset_files(folder: Path, preset: Preset | None, split: str) -> list[Path]:
    if not preset or not folder.is_dir():
        return []
    files = sorted((path for path in folder.iterdir() if not _is_marker(path.name)), key=_natural_order)
    matches = ([path for path in files if fnmatch(path.name, own)] for own in preset.files.get(split, ()))
    # A file that was unpacked often lies beside its archive.
    found = next(filter(None, matches), [])
    return [path for path in found if path.with_suffix("") not in found]


def _is_marker(name: str) -> bool:
    """What Spark, Hadoop and operating systems leave beside the data."""
    return name.startswith(("_", ".")) or name.endswith(".crc")


def _natural_order(path: Path) -> list[str | int]:
    """part-2 comes before part-10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", str(path)))]
