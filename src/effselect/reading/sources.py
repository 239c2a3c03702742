"""From what the user names to files and tables that can be read."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from effselect import progress
from effselect.errors import require
from effselect.files import expanded
from effselect.reading.cells.chunks import Chunk, Source, read_ahead
from effselect.reading.formats.data_files import DataFile, Partitioned, with_varying_keys_listed
from effselect.reading.formats.delimited import TextFormat
from effselect.reading.formats.dict_rows import DictRows
from effselect.reading.formats.folders import FileFinder, empty_parts, glob_matches
from effselect.reading.formats.suffixes import JsonLinesTable, file_source, format_of
from effselect.reading.formats.tables import table_source
from effselect.reading.formats.vectors import WithoutVectors
from effselect.reading.options import Data, DataOptions, as_sources
from effselect.reading.presets.catalog import PRESETS, Preset
from effselect.reading.presets.split_files import files_of_split

Input = Any
"""A `DataFile`, a table, or a tuple of dicts. Each is valid as `Data` again."""


def inputs_by_split(data: Data, options: DataOptions) -> dict[str, list[Input]]:
    """DATA as `train`, and `valid` and `test` where the user or a preset's folder gives them."""
    preset = PRESETS.get(options.preset or "")
    named = {"train": data, "valid": options.valid, "test": options.test}
    inputs = {split: expand(given, preset, split) for split, given in named.items() if as_sources(given)}
    require("train" in inputs, "No data was given. Name a file, a folder or a table.")
    folders = [expanded(item) for item in as_sources(data) if isinstance(item, str)]
    for split in named.keys() - inputs.keys():
        found = expand([path for folder in folders for path in files_of_split(folder, preset, split)], preset)
        # The test files of the Criteo and Avazu challenges have no labels.
        if labelled := [file for file in found if _has_label(file, options)]:
            inputs[split] = labelled
    training = {path.resolve() for path in _paths(inputs["train"])}
    for split in inputs.keys() - {"train"}:
        for path in _paths(inputs[split]):
            require(
                path.resolve() not in training,
                f"{path} is both in DATA and in --{split}, so the model would be judged on rows that it "
                "has learned. Name it in one place only.",
            )
    return {split: inputs[split] for split in named if split in inputs}


def expand(data: Data, preset: Preset | None, split: str | None = None) -> list[Input]:
    """Each file and table in `data`, in order. `split` says what the rows are for, unless they are to be predicted."""
    items = as_sources(data)
    if items and all(isinstance(item, Mapping) for item in items):
        return [items]
    if not any(isinstance(item, str) for item in items):
        return list(items)
    finder = FileFinder()
    inputs = [
        found for item in items for found in (_files(item, preset, split, finder) if isinstance(item, str) else [item])
    ]
    paths, seen = _paths(inputs), set[Path]()
    require(bool(inputs), f"{items[0]} is no longer part of its Delta table. Name the table's folder.")
    for path in paths:
        require(path.resolve() not in seen, f"{path} is named twice, so its rows would count twice.")
        seen.add(path.resolve())
    # A file that is named by itself is expected to hold rows, unless a shell's glob listed a table's parts.
    named = {expanded(item) for item in items if isinstance(item, str)}
    skipped = {path.resolve() for path in empty_parts(paths) if path not in named or path.name.startswith("part-")}
    skipped |= {details.resolve() for path in paths if (details := companion(path, preset))}
    inputs = [item for item in inputs if not isinstance(item, DataFile) or item.path.resolve() not in skipped]
    files = iter(_as_one_table([item for item in inputs if isinstance(item, DataFile)]))
    return [next(files) if isinstance(item, DataFile) else item for item in inputs]


def files_behind(inputs: Sequence[Input], preset: Preset | None) -> list[Path]:
    return [file for path in _paths(inputs) for file in (path, companion(path, preset)) if file]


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
        return DictRows(item, form.nesting)
    if not isinstance(item, DataFile):
        return table_source(item, form.nesting)
    if preset and preset.pair and (details := companion(item.path, preset)):
        return preset.pair.open(item.path, details, form.encoding, training)
    source = file_source(item, replace(form, training=training))
    return Partitioned(source, item) if item.partition else source


def training_sources(
    inputs: Mapping[str, Sequence[Input]], options: DataOptions, stored_columns: Sequence[str] = ()
) -> dict[str, list[Source]]:
    """Each split's inputs, opened. `stored_columns` are those of an earlier run, whose roles are settled."""
    preset, form = PRESETS.get(options.preset or ""), _training_format(options)
    form = replace(form, expected=[*form.expected, *stored_columns])
    lists = [name for text in options.multi_valued for name in (text, text.partition("=")[0])]
    ids = [*stored_columns, *lists, *_each_name(options.categorical)]
    return {
        split: [WithoutVectors(open_source(item, form, preset, training=True), ids) for item in items]
        for split, items in inputs.items()
    }


def all_chunks(sources: Sequence[Source], names: Sequence[str], advance: progress.Advance) -> Iterator[Chunk]:
    """The sources' rows in order. Progress advances by 1 for each source."""
    for source in sources:
        done = 0.0
        chunks = source.chunks(names)
        for chunk in chunks if isinstance(source, DictRows) else read_ahead(chunks):
            yield chunk
            advance(chunk.progress - done)
            done = chunk.progress


def _training_format(options: DataOptions) -> TextFormat:
    preset = PRESETS.get(options.preset or "")
    targets = _named_targets(options) or (preset.labels[:1] if preset else ())
    expected = [*targets, *(rule.column for rule in (preset.fields if preset else ()))]
    headerless = preset.headerless if preset else {}
    return TextFormat(
        options.encoding, options.separator, expected, targets, headerless, options.quoting, _each_name(options.ignore)
    )


def _named_targets(options: DataOptions) -> list[str]:
    return _each_name([*options.labels, *options.regression])


def _each_name(texts: Sequence[str]) -> list[str]:
    """An option's text is one name, or several with commas between."""
    return list(dict.fromkeys(name for text in texts for name in (text, *text.split(","))))


def _has_label(file: DataFile, options: DataOptions) -> bool:
    preset = PRESETS[options.preset or ""]
    header = open_source(file, _training_format(options), preset, training=True).header
    return any(map(header.match, _named_targets(options) or preset.labels))


def _files(name: str, preset: Preset | None, split: str | None, finder: FileFinder) -> list[DataFile]:
    require("://" not in name, f"{name} is no local path. Download the data first.")
    require(bool(name), "There is no file, folder or match for ''.")
    path = expanded(name)
    matches = (files_of_split(path, preset, split) or [path]) if path.exists() else glob_matches(path)
    files = finder.files(path, matches)
    require(bool(files) or path.is_file(), f"{name} holds no data files.")
    return files


def _as_one_table(files: Sequence[DataFile]) -> list[DataFile]:
    json_paths = dict.fromkeys(file.path for file in files if format_of(file.path) == "JSON Lines")
    table = JsonLinesTable(list(json_paths))
    return [replace(file, table=table) if file.path in json_paths else file for file in with_varying_keys_listed(files)]


def _paths(inputs: Sequence[Input]) -> list[Path]:
    return [item.path for item in inputs if isinstance(item, DataFile)]
