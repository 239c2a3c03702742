"""Turning a plan into the bytes that ship: its codebooks, and a map from keys to codes that stores no keys."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from effselect.compression.plan import CodedVocabulary, Plan
from effselect.compression.shards import Words, solved_shard
from effselect.learners.module.module_ids import ModuleIds
from effselect.lookup.code_layout import CodeLayout
from effselect.lookup.code_map import stored_codebooks
from effselect.lookup.id_ranges import IdRanges
from effselect.lookup.static_function import Hashes, StaticFunction, salts_of
from effselect.lookup.table import Lookup

_SHARD_BITS = 6000
"""A shard's header takes 24 bits, and the time to solve it grows with the cube of its size."""
_BATCH_SHARDS = 2000
"""Shards whose words are in memory at once: some 200 MB for codes of 10 bits."""
_HASHED_KEYS = 1 << 16


def packed_lookup(plan: Plan, keys: np.ndarray) -> Lookup:
    """`keys` is uint64, per id of the layout. Of values with equal keys in one vocabulary, the first counts."""
    return Lookup.of(_code_map(plan.vocabularies, keys), [vocabulary.codebook for vocabulary in plan.vocabularies])


def packed_groups(plan: Plan, ids: ModuleIds) -> list[bytes]:
    """For each group of a user's tables, what its `IdDecoder` takes. The key of an id is its row in the table."""
    keys, packed, first = np.zeros(ids.layout.table_rows, np.uint64), [], 0
    for group in ids.groups:
        keys[ids.of_rows[group.tables[0]]] = np.arange(len(group.counts))
        vocabularies = plan.vocabularies[first : (first := first + len(group.field_starts))]
        ranges = IdRanges(len(group.counts), group.field_starts, group.padding)
        packed.append(_code_map(vocabularies, keys) + ranges.to_bytes())
    return packed


def _code_map(vocabularies: Sequence[CodedVocabulary], keys: np.ndarray) -> bytes:
    """What `CodeMap` reads. Shards are solved from the last to the first, as each one's windows reach into the next."""
    codebooks = [vocabulary.codebook for vocabulary in vocabularies]
    layout, salts = CodeLayout(codebooks), salts_of(len(codebooks)).T[:, :, None]
    bits = sum(int(coded.codebook.code_bits[coded.tiers].sum()) for coded in vocabularies)
    count = max(1, round(bits / _SHARD_BITS))
    shards = [_shards_of(coded.ids, keys, salt, count) for coded, salt in zip(vocabularies, salts, strict=True)]

    following = stored_codebooks(codebooks)
    parts, seeds = [following], []
    for first in reversed(range(0, count, _BATCH_SHARDS)):
        end, found = min(first + _BATCH_SHARDS, count), []
        for coded, salt, first_tier, own_shards in zip(vocabularies, salts, layout.first_tiers, shards, strict=True):
            chosen = np.flatnonzero((own_shards >= first) & (own_shards < end))
            distinct, places = np.unique(keys[coded.ids[chosen]], return_index=True)
            chosen = chosen[places]
            words, lengths = layout.words(first_tier + coded.tiers[chosen], coded.numbers[chosen])
            found.append(_hashed_words(Hashes.of(distinct, salt), words, lengths, count))
        word_shards, *columns = (np.concatenate(column) for column in zip(*found, strict=True))
        order = np.argsort(word_shards, kind="stable")
        bounds = word_shards[order].searchsorted(np.arange(first, end + 1))
        for stop, start in pairwise(bounds[::-1]):
            solved, seed = solved_shard(Words(*(column.take(order[start:stop], 0) for column in columns)), following)
            following = solved + following[:8]
            parts.append(solved)
            seeds.append(seed)
    sizes = np.array([len(part) for part in parts[:0:-1]])
    return b"".join([StaticFunction.header(np.array(seeds[::-1]), sizes), *parts[::-1]])


def _shards_of(ids: np.ndarray, keys: np.ndarray, salt: np.ndarray, count: int) -> np.ndarray:
    shards = np.empty(len(ids), np.int32)
    for start in range(0, len(ids), _HASHED_KEYS):
        shards[start : start + _HASHED_KEYS] = Hashes.of(keys[ids[start : start + _HASHED_KEYS]], salt).shards(count)
    return shards


def _hashed_words(hashes: Hashes, words: np.ndarray, lengths: np.ndarray, shards: int) -> tuple[np.ndarray, ...]:
    """For each word that has bits: its shard, and then the fields of `Words`."""
    keys, places = np.nonzero(lengths)
    strides, targets = hashes.squares.T[keys], words[keys, places] ^ hashes.masks()[keys]
    offsets = hashes.cubes.T[keys] + places[:, None] * strides
    return hashes.shards(shards)[keys], offsets, strides, targets, lengths[keys, places]
