"""The columns that say how much a row counts and what it should predict."""

import numpy as np

from effselect import ranks
from effselect.errors import require
from effselect.reading.cells.chunks import Chunk, Column
from effselect.reading.cells.numbers import numbers_in, parse_numbers
from effselect.reading.cells.transforms import ids_in
from effselect.reading.cells.value_table import ValueTable
from effselect.reading.schema import Schema

_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
_LABEL_FIX = (
    "Labels are 0/1, -1/1, true/false or yes/no: remove rows without one, "
    "and turn ratings or fractions into two classes first, as with rating > 3."
)


class TargetReader:
    """Reads labels, weights and groups from successive chunks."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._spellings, self._meanings = ValueTable(), np.empty(0, np.int8)
        self._groups = ValueTable()

    def labels(self, chunk: Chunk) -> np.ndarray:
        name, threshold = self._schema.label, self._schema.positive_above
        if threshold is not None:
            numbers = numbers_in(chunk, name, ".", "Correct or remove the row.")
            if np.isnan(numbers).any():
                raise chunk.refusal(name, int(np.isnan(numbers).argmax()), "so the row has no label. Remove it.")
            return (numbers > threshold).astype(np.uint8)
        column = chunk.single(name)
        codes = self._spellings.add(column.texts)
        for code in range(len(self._meanings), len(self._spellings)):
            position = int(np.argmax(codes == code))
            number = parse_numbers(Column(column.texts.take(slice(position, position + 1))), ".")[0][0]
            meaning = _WORDS.get(self._spellings.texts[code].lower(), number)
            if meaning not in (-1, 0, 1):
                raise chunk.refusal(name, position, f"which is no label. {_LABEL_FIX}")
            if meaning < 1 and -1 - meaning in self._meanings:
                raise chunk.refusal(name, position, f"so that it has three classes: -1, 0 and 1. {_LABEL_FIX}")
            self._meanings = np.append(self._meanings, np.int8(meaning))
        return (self._meanings == 1).view(np.uint8)[codes]

    def require_one_convention(self) -> None:
        """Refuse negatives that are written as -1 on one rank and as 0 on another."""
        meanings = set(np.concatenate(ranks.gathered(self._meanings)).tolist())
        require(not meanings >= {-1, 0}, f"The label {self._schema.label!r} holds both -1 and 0. {_LABEL_FIX}")

    def shared_group_numbers(self) -> np.ndarray:
        """For each number that `groups` gave, one that means the same on every rank."""
        table = ValueTable()
        return [table.add(texts) for texts in ranks.gathered(self._groups.texts)][ranks.own()]

    def weights(self, chunk: Chunk, name: str) -> np.ndarray:
        weights = numbers_in(chunk, name, self._schema.weight_decimal, "Correct or remove the row.")
        if len(wrong := np.flatnonzero(~((weights >= 0) & (weights <= np.finfo(np.float32).max)))):
            raise chunk.refusal(name, int(wrong[0]), "but a weight is a finite number from 0 up. Correct it.")
        return weights.astype(np.float32)

    def groups(self, chunk: Chunk, name: str) -> np.ndarray:
        return self._groups.add(ids_in(chunk, name))
