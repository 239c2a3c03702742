"""`true`, `True` and `TRUE` as one value, and `false` likewise."""

import numpy as np

from effselect.reading.cells.texts import Texts
from effselect.reading.cells.value_table import ValueTable

LOWER_CASE = ("false", "true")
SPELLINGS = (LOWER_CASE, ("False", "True"), ("FALSE", "TRUE"))

_WORDS = Texts.from_strings([word for pair in SPELLINGS for word in pair])


def spellings_in(table: ValueTable) -> list[tuple[str, str]]:
    """Those of `SPELLINGS` of which the table holds a word."""
    is_held = table.find(_WORDS, np.zeros(len(table), np.int32)) == 0
    return [pair for pair, held in zip(SPELLINGS, is_held.reshape(-1, 2).any(axis=1), strict=True) if held]


class BooleanSpeller:
    """Gives every boolean among some texts one spelling."""

    def __init__(self, spelling: tuple[str, str]) -> None:
        self._spelled, self._words = Texts.from_strings(spelling), ValueTable()
        self._truths = self._words.add(_WORDS) % 2

    def __call__(self, texts: Texts) -> Texts:
        truths = self._words.find(texts, self._truths)
        if not len(found := np.flatnonzero(truths >= 0)):
            return texts
        spans = texts.spans.copy()
        spans[found] = self._spelled.spans[truths[found]] + len(texts.data)
        return Texts(np.concatenate([texts.data, self._spelled.data]), spans)
