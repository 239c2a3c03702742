"""The lookup of a bundle: from the hash of each raw id to the very vector that a user's model gives its old row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from effselect.compression.packing import packed_lookup
from effselect.compression.plan import CodedVocabulary, Plan
from effselect.jobs.own_model.served_columns import KeyedGroup
from effselect.learners.module.coded_tables import CodedTable
from effselect.learners.module.shrunk import ShrunkTable
from effselect.lookup.code_map import CodeMap
from effselect.lookup.codebooks import MAX_PREFIX_BITS, AxisCodebook, RowCodebook
from effselect.lookup.table import Lookup
from effselect.lookup.varints import ByteReader
from effselect.runs.record import JsonObject
from effselect.serving.keyed_model import EDGE_SALT, raw_keys

# An unknown raw id is taken for a known one about once in a million times. Each bit more costs a bit per raw id.
CHECK_BITS = 20
DECODED_AT_ONCE = 16_384


def vectors_of(table: Any, old_ids: Tensor) -> Tensor:
    """Before any pooling or hook."""
    old_ids = old_ids.to(table.weight.device)
    if isinstance(table, CodedTable):
        return table.vectors(old_ids)
    return table.weight.detach()[table.id_map(old_ids) if isinstance(table, ShrunkTable) else old_ids]


def keyed_lookup(
    model: nn.Module, groups: Sequence[KeyedGroup], is_masked: Callable[[KeyedGroup, int, int], bool]
) -> tuple[Lookup, list[JsonObject]]:
    """With each vocabulary's description. `is_masked` tells whether the model treats two old ids differently.

    Tier 0 is the unknown row. Each compared id has the next tier to itself, and the codes keep their own tiers.
    """
    keys, vocabularies, described = list[np.ndarray](), [], []
    columns = max(sum(_table(model, name).embedding_dim for name in group.tables.tables) for group in groups)
    for group in groups:
        tables, first_key = [_table(model, name) for name in group.tables.tables], sum(map(len, keys))
        is_named = np.array([raw is not None for raw in group.raw_ids])
        keys.append(raw_keys(raw or "" for raw in group.raw_ids))
        if len(group.tables.field_starts) > 1:
            keys.append(keys[-1] ^ EDGE_SALT)
        bounds = pairwise([*group.tables.field_starts, len(is_named)])
        numbers = range(group.first_vocabulary, group.first_vocabulary + len(group.tables.field_starts))
        fields = _coded_fields(tables[0]) if isinstance(tables[0], CodedTable) else _row_fields(tables, group, columns)
        for number, (start, end), unknown, (book, tiers, codes) in zip(
            numbers, bounds, group.unknown_ids(), fields, strict=True
        ):
            old_ids = np.arange(start, end)
            compared = [old_id for old_id in sorted(group.compared_ids) if start <= old_id < end and is_named[old_id]]
            # Raw ids that fare just as unknown ones need one bit each, and no check. Those are often most.
            is_plain = (tiers == 0) & ~np.isin(old_ids, [*group.compared_ids, *group.tables.padding])
            if len(numbers) > 1 or (unknown is not None and not _alike(tables, group, unknown, is_plain, is_masked)):
                is_plain[:] = False
            used, places = np.unique(tiers, return_inverse=True)
            new_tiers = np.where(is_plain, 0, 1 + len(compared) + places)
            new_tiers[np.array(compared, np.int64) - start] = 1 + np.arange(len(compared))
            named = is_named[start:end]
            book = _with_tiers(book, np.append(np.zeros(1 + len(compared), int), used), new_tiers[named])
            codes = codes * (new_tiers > len(compared))[:, None]
            # After this field's last id that was seen, the next field may have begun.
            last_seen = np.flatnonzero(group.tables.counts[start:end]).max(initial=-1)
            at_edge = np.flatnonzero(named & (old_ids > start + last_seen) & (number < numbers[-1]))
            stored = np.append(np.flatnonzero(named), at_edge)
            key_places = first_key + np.append(old_ids[named], len(is_named) + old_ids[at_edge])
            vocabularies.append(CodedVocabulary(book, key_places, new_tiers[stored].astype(np.uint8), codes[stored]))
            # Without a row of their own, unknown ids get the vector of the ids without a code, and a made-up old id.
            described.append(
                {
                    "table": group.name,
                    "old_ids": [len(is_named) + number - numbers[0] if unknown is None else unknown, *compared],
                    "neighbours": [number - 1] if number > numbers[0] else [],
                }
            )
    return packed_lookup(Plan(vocabularies), np.concatenate(keys)), described


def _table(model: nn.Module, name: str) -> Any:
    return model.get_submodule(name)


Field = tuple[AxisCodebook | RowCodebook, np.ndarray, np.ndarray]
"""A codebook, and the tier and the numbers of each old id of its field."""


def _coded_fields(table: Any) -> Iterator[Field]:
    """As the model decodes them, chance hits included."""
    decoder = table.vectors.decoder
    code_map = CodeMap(ByteReader(decoder.stored.cpu().numpy()))
    bounds = pairwise([*decoder.field_starts.tolist(), decoder.num_embeddings])
    for book, first_tier, (start, end) in zip(code_map.codebooks, code_map.layout.first_tiers, bounds, strict=True):
        assert isinstance(book, AxisCodebook)
        tiers, numbers = [], []
        for old_ids in torch.arange(start, end, device=decoder.stored.device).split(DECODED_AT_ONCE):
            _, found_tiers, found_numbers = decoder(old_ids)
            tiers.append(found_tiers.cpu().numpy() - first_tier)
            numbers.append(found_numbers[:, : book.widths.shape[1]].int().cpu().numpy())
        yield book, np.concatenate(tiers), np.concatenate(numbers)


def _row_fields(tables: Sequence[Any], group: KeyedGroup, columns: int) -> Iterator[Field]:
    """Tier 0 is the field's row for ids without one of their own, and tier 1 has the others."""
    first, weights = tables[0], torch.cat([table.weight.detach().float().cpu() for table in tables], 1).numpy()
    weights, rows = np.pad(weights, [(0, 0), (0, columns - weights.shape[1])]), np.arange(len(group.raw_ids))
    if isinstance(first, ShrunkTable):
        rows = first.id_map(torch.from_numpy(rows).to(first.weight.device)).cpu().numpy()
    for field, field_rows in enumerate(np.split(rows, group.tables.field_starts[1:])):
        shared = _shared_row(first, field)
        used, numbers = np.unique(field_rows, return_inverse=True)
        vector = weights[used].mean(0) if shared is None else weights[shared]
        widths = np.array([[0], [(len(used) - 1).bit_length()]], np.uint8)
        book = RowCodebook(np.zeros(2, np.uint8), widths, np.vstack([vector, weights[used]]))
        is_own = field_rows != shared
        yield book, is_own.astype(np.int64), (numbers * is_own).astype(np.int32)[:, None]


def _shared_row(table: Any, field: int) -> int | None:
    """None for an exact copy of the original table."""
    if not isinstance(table, ShrunkTable):
        return None
    decoder: Any = table.id_map.get_submodule("coded.decoder")
    return len(decoder.padding) + int(decoder.row_starts[field])


def _alike(
    tables: Sequence[Any],
    group: KeyedGroup,
    unknown: int,
    is_plain: np.ndarray,
    is_masked: Callable[[KeyedGroup, int, int], bool],
) -> bool:
    if not is_plain.any():
        return False
    pair = torch.tensor([unknown, int(is_plain.argmax())])
    return all(torch.equal(*vectors_of(table, pair)) for table in tables) and not is_masked(group, *pair.tolist())


def _with_tiers(book: AxisCodebook | RowCodebook, sources: np.ndarray, tiers: np.ndarray) -> AxisCodebook | RowCodebook:
    """Each new tier is a copy of its source. Its prefix is `CHECK_BITS` longer than its share of `tiers` needs."""
    counts = np.maximum(np.bincount(tiers, minlength=len(sources))[1:], 1)
    lengths = np.minimum(CHECK_BITS + np.ceil(np.log2(counts.sum() / counts)), MAX_PREFIX_BITS)
    prefix_bits, widths = np.append(1, lengths).astype(np.uint8), book.widths[sources]
    if isinstance(book, RowCodebook):
        parts = [book.rows[1:] if source else book.rows[:1] for source in sources]
        return RowCodebook(prefix_bits, widths, np.vstack(parts))
    by_tier = {name: getattr(book, name)[sources] for name in ("step_exponents", "centre_signs", "centre_exponents")}
    return replace(book, prefix_bits=prefix_bits, widths=widths, **by_tier)
