"""From the keys of some rows' values to what a compressed model takes: table rows, or the vectors themselves."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from effselect.dataset import Batch, IdLists, Layout, Shard, Split
from effselect.lookup.table import Lookup
from effselect.reading.key_encoder import KeyedShard


@dataclass(frozen=True, kw_only=True)
class DecodedBatch(Batch):
    vectors: np.ndarray
    """Per id. These take the place of the model's table."""


def decoded_batches(shard: KeyedShard, lookup: Lookup, layout: Layout, size: int) -> Iterator[Batch]:
    vectors = lookup.vectors(shard.vocabularies, shard.keys)
    return (DecodedBatch(**vars(batch), vectors=vectors) for batch in Split(layout, (shard,)).batches(size))


def in_table_ids(shard: KeyedShard, lookup: Lookup) -> Shard:
    """For the form `rows`."""
    ids = (lookup.row_starts[shard.vocabularies] + lookup.rows(shard.vocabularies, shard.keys)).astype(np.int32)
    lists = tuple(IdLists(offsets, ids[elements]) for offsets, elements in shard.lists)
    return Shard(ids[shard.ids], lists, shard.labels, shard.weights, shard.groups)
