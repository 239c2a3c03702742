"""Raw rows to ids under a vocabulary that is already fixed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from effselect import progress
from effselect.dataset import IdLists, Layout, Shard
from effselect.errors import look_up, require
from effselect.reading.cells.booleans import spellings_in
from effselect.reading.cells.chunks import Chunk, Header
from effselect.reading.cells.targets import TargetReader
from effselect.reading.cells.texts import Texts
from effselect.reading.cells.transforms import Transform
from effselect.reading.cells.value_table import ValueTable
from effselect.reading.formats.delimited import TextFormat
from effselect.reading.options import Data, DataOptions
from effselect.reading.presets.catalog import PRESETS
from effselect.reading.roles.declared import list_separators
from effselect.reading.schema import FieldRule, Schema
from effselect.reading.sources import all_chunks, expand, files_behind, open_source

FieldValues = tuple[Texts, np.ndarray | None]
"""What a `Transform` gives."""


class BaseEncoder(ABC):
    """Reads raw rows by a schema. A subclass says which id each value gets. One encoder may serve several threads."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        """The one to read further rows with."""
        self._preset = look_up(PRESETS, schema.preset, "preset") if schema.preset else None
        self._columns = schema.columns()
        self._transforms = [Transform(rule) for rule in schema.fields]

    @abstractmethod
    def _identified(self, fields: Iterable[FieldValues], rows: int) -> Shard:
        """One chunk's ids, without its targets."""

    def encode(
        self,
        data: Data,
        *,
        labelled: bool = False,
        encoding: str | None = None,
        separator: str | None = None,
        quoting: str | None = None,
        decimal: str | None = None,
        time_format: str | None = None,
        multi_valued: Sequence[str] = (),
        advance: progress.Advance | None = None,
    ) -> Iterator[Shard]:
        """Every row of `data`, in order. `data` may also be one row as a dict, or a list of such.

        With `labelled`, the shards also have labels, and weights and groups where the schema names them.
        The other options describe these files, where they differ from the training files.
        `advance` is called with shares of the input, which add up to 1.
        """
        schema, transforms = self.schema, self._transforms
        if encoding or separator or quoting or decimal or time_format or multi_valued:
            schema = self._adjusted(
                DataOptions(
                    encoding=encoding or schema.encoding,
                    separator=separator or schema.separator,
                    quoting=quoting or schema.quoting,
                    decimal=decimal,
                    time_format=time_format,
                    multi_valued=multi_valued,
                )
            )
            transforms = [Transform(rule) for rule in schema.fields]
        names = schema.columns(labelled=True) if labelled else self._columns
        headerless = self._preset.headerless if self._preset else {}
        form = TextFormat(schema.encoding, schema.separator, names, schema.target_columns, headerless, schema.quoting)
        sources = [open_source(item, form, self._preset, training=labelled) for item in expand(data, self._preset)]
        require(bool(sources), "No rows were given. Name a file, a folder or a table.")
        for source in sources[1:]:  # refused now, and not after hours on the files before it
            source.header.positions(names)
        targets = TargetReader(schema) if labelled else None
        for chunk in all_chunks(sources, names, lambda done: advance(done / len(sources)) if advance else None):
            yield self._shard(chunk, transforms, targets)

    def input_files(self, data: Data) -> list[Path]:
        """Every file that `encode` would read."""
        return files_behind(expand(data, self._preset), self._preset)

    def _adjusted(self, options: DataOptions) -> Schema:
        schema = self.schema
        lists = Header("The model", [rule.column for rule in schema.fields if rule.multi_valued])
        separators = list_separators(options, lists)
        fields = tuple(
            replace(
                rule,
                separator=separators.get(rule.column) or rule.separator,
                decimal=options.decimal or rule.decimal,
                thousands=bool(options.decimal) or rule.thousands,
                time_format=options.time_format or rule.time_format,
            )
            for rule in schema.fields
        )
        return replace(
            schema,
            fields=fields,
            targets=tuple(replace(rule, decimal=options.decimal or rule.decimal) for rule in schema.targets),
            weight_decimal=options.decimal or schema.weight_decimal,
            encoding=options.encoding,
            separator=options.separator,
            quoting=options.quoting,
        )

    def _shard(self, chunk: Chunk, transforms: Sequence[Transform], targets: TargetReader | None) -> Shard:
        shard = self._identified((transform(chunk) for transform in transforms), chunk.rows)
        if targets is None:
            return shard
        labels, weight, group = self.schema.stored_targets(targets.labels(chunk)), self.schema.weight, self.schema.group
        weights = targets.weights(chunk, weight) if weight else None
        return replace(shard, labels=labels, weights=weights, groups=targets.groups(chunk, group) if group else None)


class Encoder(BaseEncoder):
    """Gives a known value the id `layout.starts[vocabulary] + row`, and any other `~hash`.

    `vocabulary` has the columns `field`, `value` and `row`. Its `schema` also says how that spells booleans.
    """

    def __init__(self, schema: Schema, layout: Layout, vocabulary: pl.DataFrame) -> None:
        require(
            replace(schema.layout(layout.values), hashed=layout.hashed) == layout,
            "The schema and the model name different fields, so they come from different runs.",
        )
        self.layout = layout
        parts = vocabulary.with_columns(pl.col("field", "value").cast(pl.String)).partition_by("field", as_dict=True)
        tables = [
            _lookup(parts.pop((name,), vocabulary.clear()), name, start, size)
            for name, start, size in zip(layout.vocabularies, layout.starts, layout.values, strict=True)
        ]
        require(not parts, f"The vocabulary has fields that the model lacks: {[name for (name,) in parts]}.")
        self._tables = [tables[field.vocabulary] for field in layout.fields]
        rules = (_with_booleans(rule, table) for rule, (table, _) in zip(schema.fields, self._tables, strict=True))
        super().__init__(replace(schema, fields=tuple(rules)))

    def _identified(self, fields: Iterable[FieldValues], rows: int) -> Shard:
        pairs = zip(fields, self._tables, strict=True)
        return shard_of([(table.find(values, known), lengths) for (values, lengths), (table, known) in pairs], rows)


def shard_of(fields: Sequence[tuple[np.ndarray, np.ndarray | None]], rows: int) -> Shard:
    """From each field's ids and, if it is multi-valued, how many each row has."""
    singles = [ids for ids, lengths in fields if lengths is None]
    lists = (IdLists(np.concatenate([[0], lengths.cumsum()]), ids) for ids, lengths in fields if lengths is not None)
    return Shard(np.array(singles, np.int32).reshape(len(singles), rows).T.copy(), tuple(lists))


def _with_booleans(rule: FieldRule, vocabulary: ValueTable) -> FieldRule:
    """A schema of format 1 names no spelling. If the vocabulary has just one, every boolean is read as that."""
    spellings = spellings_in(vocabulary)
    return replace(rule, booleans=spellings[0]) if len(spellings) == 1 and not rule.booleans else rule


def _lookup(entries: pl.DataFrame, name: str, start: int, size: int) -> tuple[ValueTable, np.ndarray]:
    """A vocabulary's values, and the id of each."""
    table, rows = ValueTable(), entries["row"].to_numpy().astype(np.int64)
    table.add(Texts.from_series(entries["value"].cast(pl.String)))
    require(
        len(table) == len(rows) and bool(((rows >= 0) & (rows <= size)).all()),
        f"The vocabulary of {name!r} repeats a value or does not fit the model, so the run is damaged.",
    )
    return table, (start + rows).astype(np.int32)
