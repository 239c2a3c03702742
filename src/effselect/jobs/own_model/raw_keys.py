"""From the raw ids that a user's tables were built for, to the rows of the compressed ones."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch

from effselect.errors import look_up, require
from effselect.jobs.own_model.packing import PackedModel, by_group
from effselect.learners.module.embedding_hooks import HookedModel
from effselect.learners.module.module_ids import ModuleIds
from effselect.learners.module.replacing import SmallerTable
from effselect.lookup.codebooks import RowCodebook

Keys = Mapping[str, Iterable[str | int | None]]
"""By table, the raw id of each old row. None is for a row that has none, such as padding."""
Texts = dict[str, list[str | None]]


@dataclass(frozen=True, kw_only=True)
class KeyFile:
    """One table's, with a field's name as its key in the file."""

    table: str
    table_rows: int
    unknown_rows: list[int]
    """For each field of the table, the row of a raw id that is not listed. Empty where the table is the original."""
    padding_rows: dict[int, int]
    """From old row to new."""
    rows: dict[str, int]

    def name(self, number: int) -> str:
        # Numbered, since names may differ only in case or in what a file name cannot hold.
        plain = re.sub(r"\W", "_", self.table, flags=re.ASCII)
        return f"keys-{number}-{plain[-60:]}.json"


def as_texts(keys: Keys, hooked: HookedModel) -> Texts:
    """Checked against the tables, and copied."""
    require(isinstance(keys, Mapping), "keys must be a dict from a table's name to its raw ids by old row.")
    require_compressed(keys, hooked)
    return {
        name: _texts(name, raw_ids, look_up(hooked.tables, name, "table").num_embeddings)
        for name, raw_ids in keys.items()
    }


def require_compressed(names: Iterable[str], hooked: HookedModel) -> None:
    for name in names:
        require(
            name not in hooked.unscored,
            f"{name!r} is left whole, and keeps its rows: {hooked.unscored.get(name)}. Take it out of keys.",
        )


def key_files(texts: Texts, ids: ModuleIds, packed: PackedModel[Any] | None) -> Iterator[KeyFile]:
    for name, raw_ids in texts.items():
        number, group = next((number, group) for number, group in enumerate(ids.groups) if name in group.tables)
        rows, table_rows, unknown = np.arange(len(raw_ids)), len(raw_ids), list[int]()
        if packed:
            table = packed.tables[name]
            assert isinstance(table, SmallerTable)
            books = [vocabulary.codebook for vocabulary in by_group(packed.plan, ids)[number]]
            sizes = [len(book.rows) for book in books if isinstance(book, RowCodebook)]
            rows, table_rows = table.row_numbers(), len(table.weights)
            unknown = np.cumsum([len(group.padding), *sizes[:-1]]).tolist()
        # Among several fields, only its entry tells which one a raw id belongs to.
        listed = np.flatnonzero(rows != unknown[0]) if len(unknown) == 1 else np.arange(len(rows))
        pairs = zip((raw_ids[old] for old in listed.tolist()), rows[listed].tolist(), strict=True)
        yield KeyFile(
            table=name,
            table_rows=table_rows,
            unknown_rows=unknown,
            padding_rows={old: int(rows[old]) for old in group.padding},
            rows={text: row for text, row in pairs if text is not None},
        )


def _texts(name: str, raw_ids: Any, rows: int) -> list[str | None]:
    require(
        isinstance(raw_ids, Iterable) and not isinstance(raw_ids, str | bytes | Mapping | set | frozenset),
        f"keys[{name!r}] is a {type(raw_ids).__name__}. Give a list, an array or a Series, in the order of the rows.",
    )
    values = raw_ids.tolist() if isinstance(raw_ids, np.ndarray | torch.Tensor) else list(raw_ids)
    require(
        len(values) == rows,
        f"keys[{name!r}] has {len(values):,} raw ids, and the table has {rows:,} rows. "
        "Give one for each row, with None for a row that has none, such as padding.",
    )
    for kind in set(map(type, values)) - {type(None)}:
        require(
            issubclass(kind, str | Integral) and not issubclass(kind, bool),
            f"keys[{name!r}] holds a {kind.__name__}. Give texts or integers, and None for a row that has no raw id.",
        )
    texts = [None if value is None else str(value) for value in values]
    repeated = next((text for text, count in Counter(texts).items() if count > 1 and text is not None), None)
    require(
        repeated is None,
        f"keys[{name!r}] has {repeated!r:.80} more than once, and a raw id can have only one row. "
        "In a fused table, put the field's name before each.",
    )
    return texts
