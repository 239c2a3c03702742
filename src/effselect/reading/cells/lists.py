"""The elements of a multi-valued field, whether its cells are lists, text, or some of each."""

import numpy as np
import polars as pl

from effselect.reading.cells.brackets import BRACKETED, list_elements
from effselect.reading.cells.chunks import Chunk, Column
from effselect.reading.cells.texts import Texts
from effselect.reading.schema import FieldRule


def elements_in(chunk: Chunk, rule: FieldRule) -> tuple[Texts, np.ndarray]:
    """The elements of all cells, and how many each has."""
    column = chunk.columns[rule.column]
    if column.lengths is not None:
        has_texts = column.text_rows is not None and len(column.text_rows)
        return _with_texts_cut(chunk, rule) if has_texts else (column.texts, column.lengths)
    if rule.separator is not None and not rule.brackets:
        return column.texts.split(rule.separator)
    if not column.texts.lengths().any():
        return column.texts, np.ones(chunk.rows, np.int64)
    return list_elements(chunk, rule.column, rule.separator)


def _with_texts_cut(chunk: Chunk, rule: FieldRule) -> tuple[Texts, np.ndarray]:
    """A text among lists is read as it would be alone. If nothing says how to cut it, it is one element."""
    column = chunk.columns[rule.column]
    assert column.lengths is not None
    assert column.text_rows is not None
    rows, owners = column.text_rows, np.arange(chunk.rows).repeat(column.lengths)
    if rule.separator is None:
        cells = column.texts.take(owners.searchsorted(rows)).values().to_series()
        rows = rows[cells.str.contains(BRACKETED).fill_null(value=False).to_numpy()]
    texts = Column(column.texts.take(owners.searchsorted(rows)))
    cut, lengths = elements_in(Chunk({rule.column: texts}, len(rows), lambda n: chunk.place(int(rows[n]))), rule)
    kept = np.flatnonzero(~np.isin(owners, rows))
    elements = Texts.from_series(pl.concat([column.texts.take(kept).to_series(), cut.to_series()]))
    owners = np.append(owners[kept], rows.repeat(lengths))
    return elements.take(owners.argsort(kind="stable")), np.bincount(owners, minlength=chunk.rows)
