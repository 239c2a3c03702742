"""The raw files of MovieLens and Ali-CCP, whose rows refer to the rows of a second file."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from effselect.reading.cells.chunks import Chunk, Column, Header, Source
from effselect.reading.cells.numbers import numbers_in
from effselect.reading.cells.texts import Texts
from effselect.reading.cells.value_table import ValueTable
from effselect.reading.formats.delimited import DelimitedFile, TextFormat

logger = logging.getLogger(__name__)

ALI_CCP_FIELDS = tuple(
    "101 121 122 124 125 126 127 128 129 205 206 207 210 216 508 509 702 853 301 "  # noqa: SIM905
    "109_14 110_14 127_14 150_14".split()
)


class _Details:
    """The second file, held as numbers of values and looked up by a key column."""

    def __init__(self, path: Path, chunks: Iterator[Chunk], key: str, names: Sequence[str]) -> None:
        self._path, self._key, self._names = path, key, names
        self._keys, self._values = ValueTable(), ValueTable()
        parts = []
        for chunk in chunks:
            expected = np.arange(len(self._keys), len(self._keys) + chunk.rows)
            if len(again := np.flatnonzero(self._keys.add(chunk.columns[key].texts) != expected)):
                raise chunk.refusal(key, int(again[0]), "for the second time. Remove one of the two rows.")
            parts.append(np.stack([self._values.add(chunk.columns[name].texts) for name in names]))
        self._numbers = np.concatenate(parts, axis=1)
        self._rows = np.arange(len(self._keys), dtype=np.int32)

    def of(self, chunk: Chunk) -> dict[str, Column]:
        rows = self._keys.find(chunk.columns[self._key].texts, self._rows)
        if rows.min() < 0:
            problem = f"which {self._path} does not list. Use the two files of one release."
            raise chunk.refusal(self._key, int(np.argmax(rows < 0)), problem)
        return {
            name: Column(self._values.texts.take(numbers[rows]))
            for name, numbers in zip(self._names, self._numbers, strict=True)
        }


class MovieLensFiles(Source):
    """ratings.dat with users.dat."""

    RATINGS = ("user", "movie", "rating", "time")
    USERS = ("user", "gender", "age", "occupation", "zip")

    def __init__(self, ratings: Path, users: Path, encoding: str) -> None:
        self._users_path = users
        # `::` is two colons around a column without a name.
        self._ratings, self._users = (
            _headerless(path, encoding, ":", "::".join(names).split(":"))
            for path, names in ((ratings, self.RATINGS), (users, self.USERS))
        )
        self.header = Header(str(ratings), self.RATINGS + self.USERS[1:])

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        users = _Details(self._users_path, self._users.chunks(self.USERS), "user", self.USERS[1:])
        for chunk in self._ratings.chunks(self.RATINGS):
            columns = chunk.columns | users.of(chunk)
            yield replace(chunk, columns={name: columns[self.header.find(name)] for name in names})


class AliCcpFiles(Source):
    """A sample skeleton with its common features. Training leaves out conversions that had no click."""

    SKELETON = ("sample", "click", "conversion", "common_index", "feature_count", "features")
    COMMON = SKELETON[3:]

    def __init__(self, skeleton: Path, common: Path, encoding: str, training: bool) -> None:
        self._common_path, self._training = common, training
        self._skeleton = _headerless(skeleton, encoding, ",", self.SKELETON)
        self._common = _headerless(common, encoding, ",", self.COMMON)
        self.header = Header(str(skeleton), self.SKELETON[:4] + ALI_CCP_FIELDS)
        self._fields = ValueTable()
        self._field_numbers = self._fields.add(Texts.from_strings(ALI_CCP_FIELDS))

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        dropped = 0
        for chunk in map(self._unpacked, self._skeleton.chunks(self.SKELETON)):
            columns = {name: column.texts for name, column in chunk.columns.items()}
            for name, common in self._details.of(chunk).items():
                columns[name] = _either(columns[name], common.texts)
            kept = np.arange(chunk.rows)
            if self._training:
                click, conversion = (numbers_in(chunk, name, ".", "Correct it.") for name in self.SKELETON[1:3])
                kept = np.flatnonzero((click != 0) | (conversion != 1))
                dropped += chunk.rows - len(kept)
            if len(kept):
                wanted = {name: Column(columns[self.header.find(name)].take(kept)) for name in names}
                yield Chunk(wanted, len(kept), partial(_place_among, chunk.place, kept), chunk.progress)
        if dropped:
            logger.info("%s: dropped rows with a conversion and no click: %d.", self.header.source, dropped)

    @cached_property
    def _details(self) -> _Details:
        chunks = map(self._unpacked, self._common.chunks(self.COMMON))
        return _Details(self._common_path, chunks, "common_index", ALI_CCP_FIELDS)

    def _unpacked(self, chunk: Chunk) -> Chunk:
        """The chunk with a column for each field, which holds the field's last id in the row."""
        triples, counts = chunk.columns["features"].texts.split("\x01")
        filled = triples.lengths() > 0
        triples, rows = triples.take(filled), np.repeat(np.arange(chunk.rows), counts)[filled]
        halves, pieces = triples.split("\x02")
        if (pieces == 2).all():
            rests, pieces = halves.take(np.arange(1, len(halves), 2)).split("\x03")
        if (pieces != 2).any():
            problem = r"where each feature should be field\x02id\x03value. The row is cut off or broken."
            raise chunk.refusal("features", int(rows[np.argmax(pieces != 2)]), problem)
        fields = self._fields.find(halves.take(np.arange(0, len(halves), 2)), self._field_numbers)
        known = np.flatnonzero(fields >= 0)
        last = np.full((len(ALI_CCP_FIELDS), chunk.rows), -1)
        np.maximum.at(last, (fields[known], rows[known]), known)
        spans = np.concatenate([rests.spans[::2], np.zeros((1, 2), np.uint32)])[last]
        ids = {name: Column(Texts(triples.data, cells)) for name, cells in zip(ALI_CCP_FIELDS, spans, strict=True)}
        return replace(chunk, columns=chunk.columns | ids)


def _headerless(path: Path, encoding: str, separator: str, names: Sequence[str]) -> DelimitedFile:
    return DelimitedFile(path, TextFormat(encoding, separator, targets=names[:1], headerless={len(names): names}))


def _either(preferred: Texts, other: Texts) -> Texts:
    """Row by row, the first text that is not empty."""
    given = preferred.lengths() > 0
    if not given.any() or not other.lengths().any():
        return preferred if given.any() else other
    return Texts.from_series(preferred.to_series().fill_null(other.to_series()))


def _place_among(place: Callable[[int], str], kept: np.ndarray, row: int) -> str:
    return place(int(kept[row]))
