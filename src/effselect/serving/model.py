"""Rows to values, values to vectors, and vectors to predictions."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from effselect.lookup.keys import value_keys
from effselect.lookup.table import Lookup
from effselect.serving.dense import DenseModel
from effselect.serving.fields import read_fields
from effselect.serving.keyed_model import KeyedModel
from effselect.serving.rows import Rows, as_rows
from effselect.serving.values import Chunk, ValueReader

_BLOCK_ROWS = 512
"""Rows whose values are looked up at once. More would share more of them, but take memory."""

Block = tuple[np.ndarray, np.ndarray]
"""The distinct vectors of some rows, and `[rows, fields]` places among them."""


class Model(Protocol):
    def predict(self, rows: Rows) -> np.ndarray: ...


def served_model(described: Mapping[str, Any], schema: bytes, lookup: Lookup, graph: bytes) -> Model:
    """`described` is what `run.json` has under `bundle`."""
    return (
        KeyedModel(described, lookup, graph) if "inputs" in described else ServedModel(described, schema, lookup, graph)
    )


class ServedModel:
    """A built-in model. It never changes."""

    def __init__(self, described: Mapping[str, Any], schema: bytes, lookup: Lookup, graph: bytes) -> None:
        fields = read_fields(schema)
        self._reader, self._lookup, self._dense = ValueReader(fields), lookup, DenseModel(graph)
        self._vocabularies = np.array([field.vocabulary for field in fields])
        self._fields = np.arange(len(fields))
        self._hashed = np.array(described["hashed"]) if any(described["hashed"]) else None

    def predict(self, rows: Rows) -> np.ndarray:
        parts = []
        for chunk in self._reader.chunks(as_rows(rows)):
            if chunk.rows == 1 and not chunk.others:
                vectors = self._vectors(self._vocabularies, value_keys(chunk.shared), chunk.shared, self._fields)
                parts.append(self._dense.of_vectors(vectors[None]))
            else:
                parts += [part for block in self._blocks(chunk) for part in self._dense.of_places(*block)]
        return parts[0].astype(np.float64) if len(parts) == 1 else np.concatenate(parts, dtype=np.float64)

    def _blocks(self, chunk: Chunk) -> Iterator[Block]:
        fields = [chunk.others.get(number) or ([value], None) for number, value in enumerate(chunk.shared)]
        starts = [lengths and [0, *accumulate(lengths)] for _, lengths in fields]
        for start in range(0, chunk.rows, _BLOCK_ROWS):
            texts: list[str] = []
            end, counts, bounds = min(start + _BLOCK_ROWS, chunk.rows), [], []
            for (values, lengths), offsets in zip(fields, starts, strict=True):
                low, high = (0, 1) if len(lengths or values) == 1 else (start, end)
                bounds.append(offsets and offsets[low : high + 1])
                texts += values[offsets[low] : offsets[high]] if offsets else values[low:high]
                counts.append(len(texts))
            yield self._block(end - start, texts, np.array([0, *counts]), bounds)

    def _block(self, rows: int, texts: list[str], cuts: np.ndarray, bounds: Sequence[list[int] | None]) -> Block:
        """`cuts` part the texts by field, and a list field's `bounds` part its texts by row."""
        counts, keys = np.diff(cuts), value_keys(texts)
        vocabularies = self._vocabularies.repeat(counts)
        firsts, places = _distinct(vocabularies, keys)
        vectors = self._vectors(vocabularies[firsts], keys[firsts], texts, firsts)
        cells, parts = places.take(cuts[:-1] + np.arange(rows)[:, None] * (counts == rows)), [vectors]
        for number, offsets in enumerate(bounds):
            if offsets:
                cells[:, number] = sum(map(len, parts)) + np.arange(len(offsets) - 1)
                parts.append(_means(vectors.take(places[cuts[number] : cuts[number + 1]], 0), offsets))
        return np.concatenate(parts, dtype=np.float32) if parts[1:] else vectors, cells

    def _vectors(
        self, vocabularies: np.ndarray, keys: np.ndarray, texts: Sequence[str], places: np.ndarray
    ) -> np.ndarray:
        """The keys are those of `texts[places]`. Only hashed rows need more than the keys."""
        lookup = self._lookup
        if self._hashed is None:
            return lookup.vectors(vocabularies, keys)
        rows, hashed = lookup.rows(vocabularies, keys), self._hashed[vocabularies]
        if len(unknown := np.flatnonzero((rows == 0) & (hashed > 0))):
            hashes = np.array([zlib.crc32(texts[place].encode()) for place in places[unknown].tolist()]) & 0x7FFFFFFF
            buckets, sizes = hashes % (hashed[unknown] + 1), lookup.row_counts[vocabularies[unknown]]
            rows[unknown] = (buckets > 0) * (sizes - 1 - hashed[unknown] + buckets)
        return lookup.table_rows(vocabularies, rows)


def _distinct(vocabularies: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions that hold every pair of vocabulary and key, and for each pair, which of those positions holds it.

    It is a hash table without probing: a pair that lost its slot to another stands for itself, also if it is repeated.
    """
    positions, size = np.arange(len(keys)), 2 << len(keys).bit_length()
    slots, owners = (keys.view(np.int64) + vocabularies) & (size - 1), np.empty(size, np.int64)
    owners[slots] = positions
    owners = owners.take(slots)
    owners = np.where((keys.take(owners) == keys) & (vocabularies.take(owners) == vocabularies), owners, positions)
    firsts = np.flatnonzero(owners == positions)
    positions[firsts] = np.arange(len(firsts))
    return firsts, positions.take(owners)


def _means(vectors: np.ndarray, offsets: Sequence[int]) -> np.ndarray:
    bounds = np.array(offsets) - offsets[0]
    return np.add.reduceat(vectors, bounds[:-1]) / (bounds[1:] - bounds[:-1])[:, None]
