"""The one pass over the input. It leaves each field on disk as codes.

A value's code is its position in a `ValueTable`. Codes become ids once the training rows have been counted.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from effselect import progress, ranks
from effselect.errors import InputError
from effselect.reading.cells.chunks import Chunk, Column, Source
from effselect.reading.cells.numbers import FORMS, parse_numbers
from effselect.reading.cells.targets import TargetReader
from effselect.reading.cells.texts import Texts
from effselect.reading.cells.times import readable_times, times_in
from effselect.reading.cells.transforms import Transform, require_exact
from effselect.reading.cells.value_table import ValueTable
from effselect.reading.scanning.quantiles import quantile_edges
from effselect.reading.scanning.spool import CodeSpool, Spool, blocks_of
from effselect.reading.schema import BINNED, FieldRule, Schema
from effselect.reading.sources import all_chunks

BLOCK_ELEMENTS = 1 << 22
"""Elements of lists that are in memory at a time: 16 MB of codes, however long the lists are."""
MAX_NUMBERS_FOR_BINS = 1 << 21
"""Bins are fitted to at most this many evenly spaced numbers, which puts a quantile within about 0.1% of the rows."""


class ScannedField:
    """One field's values in every row, as codes of its vocabulary's table."""

    def __init__(self, rule: FieldRule, table: ValueTable, folder: Path, undecided: bool) -> None:
        """An `undecided` column is kept as text, so that it can be given another role without being read again."""
        self.rule, self.table, self._undecided = rule, table, undecided
        self._transform = Transform(rule)
        folder.mkdir()
        self.codes = CodeSpool(folder)
        self.lengths = Spool(folder / "lengths", np.int32) if rule.multi_valued else None
        self.inexact_error: InputError | None = None
        """Why an undecided column cannot be ids. It stands only if the training rows make it ids."""
        self.from_floats = self._from_texts = False
        # Bins are fitted to the training rows, so numbers are stored as they are until the rows have been split.
        self.needs_bins = rule.transform in BINNED and rule.edges is None
        if self.needs_bins:
            self.numbers, self._forms = Spool(folder / "numbers", float), Spool(folder / "forms", np.uint8)

    def add(self, chunk: Chunk) -> None:
        name = self.rule.column
        if self.needs_bins and self.rule.transform == "bins":
            numbers, forms, _ = parse_numbers(chunk.single(name), self.rule.decimal)
            self.numbers.append(numbers)
            self._forms.append(forms)
        elif self.needs_bins:
            self.numbers.append(self._transform.numbers(chunk))
        elif self._undecided:
            column = chunk.single(name)
            self.from_floats |= column.from_floats
            self._from_texts = self._from_texts or (not column.from_floats and bool(column.texts.lengths().any()))
            self._number(self._transform.respelled(column.texts))
            try:
                require_exact(chunk, name)
            except InputError as error:
                self.inexact_error = self.inexact_error or error
        else:
            values, lengths = self._transform(chunk)
            self._number(values)
            if self.lengths is not None and lengths is not None:
                self.lengths.append(lengths)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray | None]]:
        """Runs of rows, with their codes and, for lists, how many of those each row has."""
        if self.lengths is None:
            yield from ((rows, codes, None) for rows, codes in blocks_of(self.codes))
            return
        done = 0
        for rows, lengths in blocks_of(self.lengths):
            start, runs = rows.start, lengths.cumsum() // BLOCK_ELEMENTS
            for part in np.split(lengths, 1 + np.flatnonzero(np.diff(runs))):
                codes = self.codes.read(done, int(part.sum()))
                yield slice(start, start + len(part)), codes, part
                start, done = start + len(part), done + len(codes)

    def number_forms(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """Of a field that needs bins, how many cells of each form the chosen rows hold; by default, all rows."""
        parts = (forms if chosen is None else forms[chosen[rows]] for rows, forms in blocks_of(self._forms))
        return sum((np.bincount(part, minlength=FORMS) for part in parts), np.zeros(FORMS, np.int64))

    def with_rule(self, rule: FieldRule, folder: Path) -> "ScannedField | None":
        """The same cells under another rule, or None if that takes more than what was kept of them."""
        if replace(self.rule, thousands=rule.thousands) == rule:
            self.rule = rule
            return self
        if not self._undecided or (self.from_floats and self._from_texts and rule.decimal == ","):
            return None
        field = ScannedField(rule, ValueTable(), folder, _is_plain_text(rule))
        field.inexact_error, from_floats = self.inexact_error, self.from_floats and not self._from_texts
        if rule.transform == "bins":  # each distinct value is parsed once
            numbers, forms = parse_numbers(Column(self.table.texts, from_floats=from_floats), rule.decimal)[:2]
            for _, codes, _ in self.blocks():
                field.numbers.append(numbers[codes])
                field._forms.append(forms[codes])
            return field
        try:
            for _, codes, _ in self.blocks():
                column = Column(self.table.texts.take(codes), from_floats=from_floats)
                field.add(Chunk({rule.column: column}, len(codes), str))
        except InputError:
            return None  # only the input knows the cell's place
        return field

    def learn_bins(self, training: np.ndarray, bins: int) -> None:
        """Fit bins to the training rows' numbers, and put every row into its bin."""
        by_rank = ranks.gathered(int(np.count_nonzero(training)))
        step, seen, sample = -(-sum(by_rank) // MAX_NUMBERS_FOR_BINS), sum(by_rank[: ranks.own()]), [np.empty(0)]
        for rows, numbers in blocks_of(self.numbers):
            chosen = numbers[training[rows]]
            sample.append(chosen[-seen % step :: step].copy())
            seen += len(chosen)
        self.rule = replace(
            self.rule, edges=quantile_edges(np.concatenate(ranks.gathered(np.concatenate(sample))), bins)
        )
        transform = Transform(self.rule)
        for _, numbers in blocks_of(self.numbers):
            self._number(transform.binned(numbers))
        self.numbers.remove()

    def _number(self, values: Texts) -> None:
        codes = self.table.add(values)
        self.codes.append(codes, len(self.table))


class Scan:
    """This rank's rows of DATA, then of those given for validation, then of those given for testing."""

    def __init__(
        self,
        sources: Mapping[str, Sequence[Source]],
        schema: Schema,
        undecided: set[str],
        folder: Path,
        pool: Executor,
        threads: int,
    ) -> None:
        self.sources, self.schema, self._folder = sources, schema, folder
        tables = {name: ValueTable() for name in schema.vocabularies}
        self.fields = [
            ScannedField(
                rule, tables[rule.vocabulary], folder / str(number), rule.column in undecided and _is_plain_text(rule)
            )
            for number, rule in enumerate(schema.fields)
        ]
        self.weights = Spool(folder / "weights", np.float32) if schema.weight else None
        self.groups = Spool(folder / "groups", np.int32) if schema.group else None
        self.times = Spool(folder / "times", float)
        """If the schema has a time, every row's: NaN where it is absent or unreadable."""
        self.rows = dict.fromkeys(sources, 0)
        self.targets = TargetReader(schema)
        labels = Spool(folder / "labels", np.uint8 if schema.has_one_label else float)
        with progress.task("Reading", sum(map(len, sources.values()))) as advance:
            for split, source in [(name, source) for name, of_split in sources.items() for source in of_split]:
                is_split_by_time = split == "train" and schema.split == "time"
                names = schema.columns(labelled=True)
                if schema.time and schema.time not in names and (is_split_by_time or source.header.match(schema.time)):
                    names.append(schema.time)
                for chunk in all_chunks([source], names, advance):
                    self.rows[split] += chunk.rows
                    labels.append(self.targets.labels(chunk))
                    if self.weights is not None:
                        self.weights.append(self.targets.weights(chunk, str(schema.weight)))
                    if self.groups is not None:
                        self.groups.append(self.targets.groups(chunk, str(schema.group)))
                    if schema.time:
                        self.times.append(_times(chunk, schema.time, schema.time_format, required=is_split_by_time))
                    self._add(chunk, pool, threads)
        self.labels = labels.read() if schema.has_one_label else labels.read().reshape(-1, len(schema.targets))
        """As `TargetReader.labels` gives them."""

    @property
    def by_vocabulary(self) -> dict[str, list[ScannedField]]:
        """The fields of each vocabulary. They share a table, and so stay in one thread."""
        groups: dict[str, list[ScannedField]] = {}
        for field in self.fields:
            groups.setdefault(field.rule.vocabulary, []).append(field)
        return groups

    def field(self, name: str) -> ScannedField:
        return next(field for field in self.fields if field.rule.name == name)

    def adopt(self, schema: Schema, pool: Executor) -> bool:
        """Turn into the scan of a revised schema. If that fails, the input must be scanned again."""
        if schema.time and not self.schema.time:
            times = self.field(schema.time).numbers.read()
            if schema.split == "time" and not np.isfinite(times[: self.rows["train"]]).all():
                return False  # only the input knows the row's place, for the refusal
            self.times.append(times)
        folder, earlier = Path(mkdtemp(dir=self._folder)), {field.rule.name: field for field in self.fields}
        fields = list(
            pool.map(lambda n, rule: earlier[rule.name].with_rule(rule, folder / str(n)), count(), schema.fields)
        )
        self.fields, self.schema = [field for field in fields if field], schema
        return all(fields)

    def _add(self, chunk: Chunk, pool: Executor, threads: int) -> None:
        # Largest first, and each to whichever thread is free, so that the threads finish together.
        waiting = iter(sorted(self.by_vocabulary.values(), key=lambda fields: -len(fields[0].table)))
        faults: dict[int, InputError] = {}

        def work(_: int) -> None:
            for field in chain.from_iterable(waiting):
                try:
                    field.add(chunk)
                except InputError as fault:
                    faults[self.fields.index(field)] = fault

        list(pool.map(work, range(threads)))
        if faults:
            raise faults[min(faults)]


def _is_plain_text(rule: FieldRule) -> bool:
    return rule.transform == "text" and not rule.multi_valued


def _times(chunk: Chunk, name: str, time_format: str | None, *, required: bool) -> np.ndarray:
    if name not in chunk.columns:
        return np.full(chunk.rows, np.nan)
    if not required:
        return readable_times(chunk.columns[name], time_format)
    times = times_in(chunk, name, time_format)
    if len(missing := np.flatnonzero(~np.isfinite(times))):
        problem = "so the row has no place in time. Remove such rows, or give --split random."
        raise chunk.refusal(name, int(missing[0]), problem)
    return times
