"""Raw rows to the 64-bit keys by which a compressed table knows their values."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from effselect.dataset import Shard
from effselect.lookup.keys import value_keys
from effselect.reading.cells.value_table import ValueTable
from effselect.reading.encoder import BaseEncoder, FieldValues, shard_of
from effselect.reading.schema import Schema


@dataclass(frozen=True, kw_only=True)
class KeyedShard(Shard):
    """Its ids are its own: positions among the distinct values of its rows."""

    keys: np.ndarray
    vocabularies: np.ndarray
    """Both are per id."""


class KeyEncoder(BaseEncoder):
    """Gives `KeyedShard`s. It needs no vocabulary, and hashes each distinct value of a chunk's field once."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._vocabularies = schema.layout((0,) * len(schema.vocabularies)).field_vocabularies

    def _identified(self, fields: Iterable[FieldValues], rows: int) -> KeyedShard:
        ids, keys, count = [], [], 0
        for values, lengths in fields:
            distinct = ValueTable()
            ids.append((count + distinct.add(values), lengths))
            keys.append(value_keys(distinct.texts.to_strings()))
            count += len(distinct)
        vocabularies = self._vocabularies.repeat([*map(len, keys)])
        return KeyedShard(**vars(shard_of(ids, rows)), keys=np.concatenate(keys), vocabularies=vocabularies)
